"""The engine's rows: Node Engine beside its peers, on the workloads of peers.py.

Each cell runs in a fresh process, goes through the public API with default settings, and checks its result.
Prints one JSON line for each row. Give row names to run only those.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
from peers import SHORT, SLEEP, STEPS, Workload, check, count_messages, message


async def increment(flow, component):
    flow.context["n"] += 1


def again(flow, component):
    context = flow.context
    context["n"] += 1
    return "step" if context["n"] < context["limit"] else None


async def again_async(flow, component):
    context = flow.context
    context["n"] += 1
    return "step" if context["n"] < context["limit"] else None


async def say(flow, component):
    messages = flow.context["messages"]
    messages.append(message(len(messages)))
    return "step" if len(messages) < flow.context["limit"] else None


class NodeEngine(peers.Peer):
    imports = (
        "from node_engine import ainvoke\n"
        "async def f(flow, component): flow.context['n'] += 1\n"
        "flow = {'key': 'k', 'flow': [{'key': str(i), 'name': 'f'} for i in range(5)]}\n"
        "assert asyncio.run(ainvoke(flow, {'n': 0}, components={'f': f}))['n'] == 5"
    )
    packages = ("node-engine",)

    def __init__(self, folder, stack):
        import node_engine

        super().__init__(folder, stack)
        self.engine = node_engine
        self.options = {"store": f"sqlite:///{self.db}"} if folder else {}

    def flow(self, **components):
        listed = [{"key": key, "name": key} for key in components]
        return self.engine.load_flow({"key": "bench", "flow": listed}, components=components)

    def loop(self, n, stream=False, component=again_async):
        flow = self.flow(step=component)

        async def job():
            return (await self.engine.ainvoke(flow, {"n": 0, "limit": n}, **self.options))["n"]

        async def streamed():
            runner = self.engine.create_runner(flow, inputs={"n": 0, "limit": n})
            ends = [event async for event in runner if event.type == "nodeend"]
            check(len(ends), n)
            return ends[-1].outputs["n"]

        return streamed if stream else job

    def in_thread(self, n):
        return self.loop(n, component=again)

    def chain(self):
        flow = self.flow(**dict.fromkeys("abcde"[:SHORT], increment))

        async def job():
            return (await self.engine.ainvoke(flow, {"n": 0}, **self.options))["n"]

        return job

    def chat(self, n):
        flow = self.flow(step=say)

        async def job():
            outputs = await self.engine.ainvoke(flow, {"messages": [], "limit": n}, **self.options)
            return count_messages(outputs["messages"])

        return job

    def board(self, n):
        @self.engine.handler
        async def count(value):
            return {"value": value + 1} if value + 1 < n else {"total": n}

        nodes = [{"id": "zero", "type": "passthrough", "configuration": {"value": 0}}, {"id": "count", "type": "count"}]
        edges = [{"from": node["id"], "to": "count", "out": "value", "in": "value"} for node in nodes]
        board = {"nodes": nodes, "edges": edges}
        flow = self.engine.load_flow(board, kits=[count])

        async def job():
            runner, events = self.engine.create_runner(flow, kits=[count]), []
            runner.add_event_listener("*", events.append)
            await runner.run()
            return [event for event in events if event.type == "nodeend"][-1].outputs["total"]

        return job

    def fanout(self, n):
        @self.engine.handler
        async def nap():
            return {"n": await asyncio.sleep(SLEEP, 1)}

        def wired(*nodes, port):
            return {"nodes": list(nodes), "edges": [{"from": "a", "to": "b", "out": port, "in": port}]}

        out = {"id": "b", "type": "output"}
        each = wired({"id": "a", "type": "nap"}, out, port="n")
        board = wired(
            {"id": "a", "type": "map", "configuration": {"list": list(range(n)), "board": each}}, out, port="list"
        )
        flow = self.engine.load_flow(board, kits=[nap])

        async def job():
            return sum(item["n"] for item in (await self.engine.ainvoke(flow, kits=[nap]))["list"])

        return job

    def pausing_flow(self):
        async def add(flow, component):
            flow.context["n"] += await self.engine.ask("number?", {"type": "integer"})

        return self.flow(first=increment, add=add)

    def pause(self):
        flow = self.pausing_flow()

        async def begin():
            runner = self.engine.create_runner(flow, **self.options)
            check(await runner.run({"n": 0}), False)

            async def resume(answer):
                await runner.run({"answer": answer})
                return runner.outputs["n"]

            return resume

        return begin


class NodeEngineReloading(NodeEngine):
    """The paused run is dropped from memory, and comes back from the store."""

    def pause(self):
        flow = self.pausing_flow()

        async def begin():
            first = self.engine.create_runner(flow, **self.options)
            check(await first.run({"n": 0}), False)
            await first.suspend()

            async def resume(answer):
                runner = self.engine.open_run(first.id, flow=flow, **self.options)
                await runner.run({"answer": answer})
                return runner.outputs["n"]

            return resume

        return begin


class LangGraphThreads(peers.LangGraph):
    def fn(self, body):
        return body

    def in_thread(self, n):
        return self.loop(n)


peers.PEERS |= {"ours": NodeEngine, "ours-reloading": NodeEngineReloading, "langgraph-threads": LangGraphThreads}
peers.TIMED |= {
    "thread": Workload(lambda peer: peer.in_thread(STEPS), STEPS, "step"),
    "board": Workload(lambda peer: peer.board(STEPS), STEPS, "step"),
}

BURR = ["burr", "burr-blocking"]
ALL = [name for name in peers.PEERS if name not in ("floor", "pocketflow")]  # those two have no events

# row: our cell, the peers' workload, the peers to beat, the figure, the ratio to reach
ROWS = {
    "loop": (("ours", "loop"), "loop", BURR, "wall_us", 5),
    "stream": (("ours", "stream"), "stream", BURR, "wall_us", 4),
    "thread": (("ours", "thread"), "thread", ["langgraph-threads"], "wall_us", 2),
    "board": (("ours", "board"), "stream", BURR, "wall_us", 3),
    "short": (("ours", "short"), "short", BURR, "wall_us", 4),
    "build": (("ours", "build"), "build", ALL, "wall_us", 6),
    "fanout": (("ours", "fanout"), "fanout", [name for name in ALL if name != "dbos"], "cpu_us", 3),
    "durable-loop": (("ours", "durable-loop"), "durable-loop", BURR, "wall_us", 2),
    "durable-100": (("ours", "durable-100"), "durable-100", BURR, "wall_us", 3),
    "chat": (("ours", "chat"), "chat", ["dbos", "dbos-blocking"], "wall_us", 3),
    "chat-space": (("ours", "chat"), "chat", ["dbos", "dbos-blocking"], "disk_mb", 1),
    "pause": (("ours", "pause"), "pause", BURR, "wall_us", 2),
    "pause-reloaded": (("ours-reloading", "pause"), "pause", BURR, "wall_us", None),
    "footprint": (("ours", "footprint"), "footprint", ALL, "wall_us", 1),
}


def cell(name, workload):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--cell", name, workload, folder]
        output = subprocess.check_output(command, env=os.environ | peers.TELEMETRY_OFF, timeout=300)
    return json.loads(output.splitlines()[-1])


def offers(name, workload):
    return workload == "thread" if name == "langgraph-threads" else workload in peers.PEERS[name].workloads.split()


def main(rows):
    for row in rows:
        ours, workload, rivals, figure, target = ROWS[row]
        best, name = min((cell(name, workload)[figure], name) for name in rivals if offers(name, workload))
        unit = {"wall_us": "µs", "cpu_us": "µs CPU", "disk_mb": "MB"}[figure]
        line = {"row": row, "ours": cell(*ours)[figure], "peer": best, "peer_name": name, "unit": unit}
        print(json.dumps(line | {"target": target}), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--cell"]:
        print(json.dumps(peers.run_cell(sys.argv[2], sys.argv[3], "normal", Path(sys.argv[4]))))
    else:
        main([row for row in ROWS if row in sys.argv[1:] or len(sys.argv) == 1])
