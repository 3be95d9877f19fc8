"""usage: soak.py [MINUTES [STORE]]

Mixed traffic on loopback against two replicas, one of which is killed at random. The other shows whether memory is
flat. At the end, every run and every write that was acknowledged must be there, once.
"""

import asyncio
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import chains
from http_load import ENGINE, check, serving

from node_engine import AsyncClient
from node_engine.net import NetworkError

CALLERS, NODES = 16, 5
NOTE = {"key": "note", "name": "StoreContent", "config": {"source": "n", "key": "notes"}}
ASK = {"key": "ask", "name": "AskUser", "config": {"question": "Go?"}}
READ = {"key": "read", "flow": [{"key": "read", "name": "RetrieveContent", "config": {"key": "notes"}}]}


class Traffic:
    def __init__(self):
        self.clients, self.numbers, self.counts = [None, None], count(), Counter()
        self.runs = {}  # acknowledged, each with the outputs that it must come to
        self.notes = defaultdict(set)  # acknowledged, by session

    def client(self):
        return random.choice(self.clients)

    async def chain(self, number):
        text, path = f"message {number}", random.choice(list(chains.KINDS.values()))
        run = await self.client().start(path, {"message": text}, wait=number % 2 == 0)
        self.runs[run.id] = {"response": chains.turned(text, NODES)}
        if number % 5 == 0:
            ids = [event_id async for event_id, _ in self.client().events(run.id, patience=0)]
            check(ids == list(range(1, len(ids) + 1)), f"a gap in the events of {run.id}")

    async def note(self, number):
        session = f"s{number // 500}"
        reply = await self.client().invoke(
            {"key": "note", "session_id": session, "context": {"n": number}, "flow": [NOTE]}
        )
        check(not reply.status.error, reply.status.error)
        self.notes[session].add(number)

    async def pause(self, number):
        session = f"s{number // 500}"
        run = await self.client().start({"key": "ask", "flow": [NOTE, ASK]}, {"n": number}, session_id=session)
        self.runs[run.id] = {"n": number}
        self.notes[session].add(number)
        if number % 10:  # the rest are left waiting
            await self.client().resume(run.id, {"answer": str(number)})
            self.runs[run.id] = {"n": number, "answer": str(number)}

    async def look(self, number):
        async with self.client().watch(f"s{number // 500}"):
            await self.client().runs(limit=20)

    async def call_until(self, deadline):
        while time.monotonic() < deadline:
            act = random.choice([self.chain, self.chain, self.note, self.pause, self.look])
            try:
                await act(next(self.numbers))
                self.counts[act.__name__] += 1
            except NetworkError:
                self.counts["cut off"] += 1
                await asyncio.sleep(0.05)

    async def verify(self):
        client = self.clients[0]
        while await client.runs(status="running"):
            await asyncio.sleep(1)
        before, missing = None, dict(self.runs)
        while page := await client.runs(limit=1000, before=before):
            before = page[-1].id
            for run in page:
                if (wanted := missing.pop(run.id, None)) and not (
                    run.status == "paused" and "answer" not in wanted and run.pending
                ):
                    check(run.status == "completed" and wanted.items() <= run.outputs.items(), run)
        check(not missing, f"{len(missing)} runs are lost")
        for session, wanted in self.notes.items():
            notes = (await client.start(READ, session_id=session)).outputs["notes"]
            check(wanted <= set(notes) and len(notes) == len(set(notes)), f"the notes of {session}")


def megabytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


async def main(minutes="10", store="sqlite:///runs.db"):
    traffic, seconds, memory = Traffic(), 60 * float(minutes), []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as steady, ExitStack() as doomed:
        chains.write(folder, NODES)

        def start(stack, place):
            url, pid = stack.enter_context(serving(folder, *ENGINE, "serve", "--store", store))
            traffic.clients[place] = AsyncClient(url)
            return pid

        async def kill_at_random():
            while time.monotonic() < deadline - 15:
                await asyncio.sleep(random.uniform(2, 15))
                doomed.close()
                traffic.counts["kills"] += 1
                await asyncio.to_thread(start, doomed, 1)

        async def watch_memory():
            for _ in range(10):
                await asyncio.sleep(seconds / 10)
                memory.append(megabytes(pid))

        pid, _, deadline = start(steady, 0), start(doomed, 1), time.monotonic() + seconds
        await asyncio.gather(kill_at_random(), watch_memory(), *(traffic.call_until(deadline) for _ in range(CALLERS)))
        await traffic.verify()
    notes = sum(map(len, traffic.notes.values()))
    print(json.dumps({**traffic.counts, "runs checked": len(traffic.runs), "notes checked": notes, "MB": memory}))
    check(max(memory[5:]) <= 1.1 * max(memory[:5]), "memory grew")


if __name__ == "__main__":
    random.seed(1)
    asyncio.run(main(*sys.argv[1:]))
