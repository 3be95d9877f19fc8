"""Every kind of flow through every interface, small, long and large, and at ten times those sizes.

Prints a Markdown table of milliseconds. Give kinds or interfaces to run only those. Each result is checked.
"""

import json
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import chains
from http_load import ENGINE, call, check, serving

from node_engine import invoke, load_flow

# name: nodes, and characters in the message
SIZES = {
    "5 nodes": (5, 101),
    "500 nodes": (500, 5003),
    "5,000 nodes": (5000, 5003),
    "1 MB": (5, 10**6),
    "10 MB": (5, 10**7),
}


@contextmanager
def library(path, **options):
    flow = load_flow(path, root=".")
    yield lambda text: invoke(flow, {"message": text}, **options)["response"]


def recorded(path):
    return library(path, store="sqlite:///runs.db")


def command(*arguments):
    return subprocess.run([*ENGINE, *arguments], capture_output=True, check=True).stdout


@contextmanager
def flow_test(path):
    def run(text):
        Path("inputs.json").write_text(json.dumps({"message": text}))
        return json.loads(command("flow", "test", "--flow", path, "--inputs", "inputs.json"))["response"]

    yield run


@contextmanager
def batch(path):
    def run(text):
        Path("data.jsonl").write_text(json.dumps({"message": text}))
        name = json.loads(command("run", "create", "--flow", path, "--data", "data.jsonl"))["name"]
        command("run", "export", "--name", name, "--output", "out.jsonl")
        return json.loads(Path("out.jsonl").read_text())["outputs.response"]

    yield run


@contextmanager
def runs(path):
    with serving(".", *ENGINE, "serve") as (url, _):
        yield lambda text: call(f"{url}/runs", {"flow": path, "inputs": {"message": text}})["outputs"]["response"]


@contextmanager
def score(path):
    with serving(".", *ENGINE, "flow", "serve", "--source", path, "--skip-open-browser") as (url, _):
        yield lambda text: call(f"{url}/score", {"message": text})["response"]


@contextmanager
def openai(path):
    def run(text):
        body = {"model": path, "messages": [{"role": "user", "content": text}]}
        return call(f"{url}/v1/chat/completions", body)["choices"][0]["message"]["content"]

    with serving(".", *ENGINE, "serve") as (url, _):
        yield run


@contextmanager
def mcp(path):
    def ask(method, **parameters):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}).encode()
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        with urlopen(Request(f"{url}/mcp", body, headers)) as reply:
            text = reply.read().decode()
        return json.loads(text[text.index("{") :])["result"]

    with serving(".", *ENGINE, "serve") as (url, _):
        name = next(tool["name"] for tool in ask("tools/list")["tools"] if tool["name"].startswith(path[:3]))
        yield lambda text: ask("tools/call", name=name, arguments={"message": text})["structuredContent"]["response"]


INTERFACES = {
    "library": library,
    "recorded": recorded,
    "flow test": flow_test,
    "batch": batch,
    "/runs": runs,
    "/score": score,
    "/v1": openai,
    "/mcp": mcp,
}


def measure(interface, path, nodes, length):
    """The median of three runs, after one that loads the flow. Each has a message of its own."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        chains.write(folder, nodes)
        with interface(path) as run:
            times = []
            for seed in range(4):
                text = "".join(random.Random(seed).choices(string.ascii_letters, k=min(length, 5003)))
                text = (text * (length // len(text) + 1))[:length]
                began = time.perf_counter()
                reply = run(text)
                times.append(1000 * (time.perf_counter() - began))
                check(reply == chains.turned(text, nodes), f"{path} through {interface.__name__}")
    return statistics.median(times[1:])


def chosen(names):
    return [name for name in names if name in sys.argv] or list(names)


if __name__ == "__main__":
    print(f"| interface | kind | {' | '.join(SIZES)} |\n|---|---|{'--:|' * len(SIZES)}")
    for name in chosen(INTERFACES):
        for kind in chosen(chains.KINDS):
            times = (measure(INTERFACES[name], chains.KINDS[kind], *size) for size in SIZES.values())
            print(f"| {name} | {kind} | {' | '.join(f'{ms:,.{int(ms < 10)}f}' for ms in times)} |", flush=True)
