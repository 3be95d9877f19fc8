"""The service's rows, measured with wrk on loopback against real processes with default settings.

Prints one JSON line for each row. Give row names to run only those. `score` needs PF_VENV, as with_promptflow.sh does.
"""

import asyncio
import json
import os
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

HERE = Path(__file__).resolve().parent
ENGINE = [sys.executable, "-m", "node_engine"]
SECONDS, ROUNDS = 3, 3
PAUSED, STREAMS, STORED = 10_000, 2_000, 100_000

FILES = {
    "registry.json": '[{"key": "Add", "type": "module", "config": {"module": "parts", "class": "Add"}}]',
    "parts.py": "class Add:\n    async def execute(self, flow, component):\n        flow.context['n'] += 1\n",
    "flow.flex.yaml": "entry: greet:greet\n",
    "greet.py": "def greet(name: str) -> str:\n    return f'Hello {name}'\n",
    "echo.py": """
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

async def echo(request):
    return JSONResponse(await request.json())

app = Starlette(routes=[Route("/invoke", echo, methods=["POST"])])
""",
}
FIVE = {"key": "five", "context": {"n": 0}, "flow": [{"key": f"s{n}", "name": "Add"} for n in range(5)]}
ASKS = FIVE | {"key": "asks", "flow": [*FIVE["flow"], {"key": "q", "name": "AskUser", "config": {"question": "Go?"}}]}


@contextmanager
def project():
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        yield folder


@contextmanager
def serving(folder, *command):
    """The server's address and process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if not name.startswith("NODE_ENGINE_")}
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not listening(port):
                check(server.poll() is None, f"{' '.join(command)} did not start")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}", server.pid
        finally:
            server.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def check(holds, fault):
    if not holds:
        sys.exit(f"Wrong result: {fault}")


def call(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url, data, {"Content-Type": "application/json"}), timeout=60) as reply:
        return json.load(reply)


def load(url, body, connections, seconds=SECONDS):
    """Requests a second, and how many were answered. Each must have been a 200."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(f'wrk.method = "POST"\nwrk.body = [==[{json.dumps(body)}]==]\n')
        script.write('wrk.headers["Content-Type"] = "application/json"\n')
        script.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", script.name, url]
        report = subprocess.check_output(command, text=True)
    check("Non-2xx" not in report and "Socket errors" not in report, report)
    return float(re.search(r"Requests/sec:\s*(\S+)", report)[1]), int(re.search(r"(\d+) requests in", report)[1])


def rate(url, body, connections):
    load(url, body, connections, 1)
    return statistics.median(load(url, body, connections)[0] for _ in range(ROUNDS))


def check_none_failed(url):
    check(call(f"{url}/runs?status=completed") and not call(f"{url}/runs?status=failed"), "runs failed")


def invoke():
    with project() as folder:
        with serving(folder, *ENGINE, "serve") as (url, _):
            ours = rate(f"{url}/invoke", FIVE, 32)
            check(call(f"{url}/invoke", FIVE)["context"]["n"] == 5, "/invoke")
            check_none_failed(url)
        with serving(folder, sys.executable, "-m", "uvicorn", "echo:app", "--no-access-log") as (url, _):
            return ours, rate(f"{url}/invoke", FIVE, 32), "bare Starlette echo", "requests/s", 0.35


def score_rate(*program):
    command = *program, "flow", "serve", "--source", ".", "--skip-open-browser"
    with project() as folder, serving(folder, *command) as (url, _):
        check(call(f"{url}/score", {"name": "Ada"}) == "Hello Ada", "/score")
        return rate(f"{url}/score", {"name": "Ada"}, 16)


def score():
    """Prompt flow runs in a network namespace of its own, so wrk has to be started in there too."""
    peer = float(subprocess.check_output([HERE / "with_promptflow.sh", sys.executable, __file__, "--promptflow"]))
    return score_rate(*ENGINE), peer, "Prompt flow", "requests/s", 6


def paused():
    """The service's peak memory. Half the streams follow paused runs, and half follow sessions."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * STREAMS), hard))
    with project() as folder, serving(folder, *ENGINE, "serve") as (url, pid), ExitStack() as stack:
        runs = asyncio.run(start_paused(url))
        paths = [f"/runs/{run.id}/events" for run in runs[: STREAMS // 2]]
        paths += [f"/sse?session_id={number}" for number in range(STREAMS // 2)]
        streams = [stack.enter_context(socket.create_connection(("127.0.0.1", url.split(":")[2]), 60)) for _ in paths]
        for stream, path in zip(streams, paths, strict=True):
            stream.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        for stream, path in zip(streams, paths, strict=True):
            read_until(stream, b'"pause"' if path.startswith("/runs") else b": ping")
        answered = call(f"{url}/runs/{runs[0].id}/resume", {"values": {"answer": "yes"}})
        check(answered["outputs"]["n"] == 5, answered)
        read_until(streams[0], b'"end"')
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(peak) / 1024, None, None, "MB", 300


async def start_paused(url):
    from node_engine import AsyncClient

    client, runs = AsyncClient(url), []
    while len(runs) < PAUSED:
        runs += await asyncio.gather(*(client.start(ASKS) for _ in range(50)))
    check(all(run.status == "paused" for run in runs), "not every run paused")
    return runs


def read_until(stream, wanted):
    seen = b""
    while wanted not in seen:
        check(piece := stream.recv(2**16), f"a stream ended before {wanted}")
        seen += piece


def listing():
    """The slowest kind of listing. The run that the filters look for is the oldest."""
    with project() as folder, serving(folder, *ENGINE, "serve") as (url, _):
        oldest, stored = call(f"{url}/runs", {"flow": ASKS, "session_id": "The needle"}), 1
        while stored < STORED:
            stored += load(f"{url}/invoke", FIVE, 32)[1]
        check_none_failed(url)
        queries = dict.fromkeys(["status=paused", "flow=asks", "session_id=The+needle", "search=NEEDLE"], 1)
        queries |= {"": 50, "limit=1000": 1000, "search=absent": 0, f"before={oldest['id']}": 0}
        slowest = 0
        for query, count in queries.items():
            times = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                check(len(call(f"{url}/runs?{query}")) == count, query)
                times.append(1000 * (time.perf_counter() - began))
            print(f"/runs?{query}: {statistics.median(times):.0f} ms with {stored:,} runs", file=sys.stderr)
            slowest = max(slowest, statistics.median(times))
    return slowest, None, None, "ms", 200


ROWS = {"invoke": invoke, "score": score, "paused": paused, "listing": listing}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--promptflow"]:
        print(score_rate("pf"))
    else:
        for row in [row for row in ROWS if row in sys.argv[1:] or len(sys.argv) == 1]:
            fields = zip(("ours", "peer", "peer_name", "unit", "target"), ROWS[row](), strict=True)
            print(json.dumps({"row": row, **dict(fields)}), flush=True)
