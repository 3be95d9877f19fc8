"""Tries the limits of docs/limits.md, and how cost grows below them. Each try is a `node-engine` process of its own.

usage: limits.py [WORD...]    only the rows with one of these words in their names

A limit is tried just past it and far past it, and must be refused each time, by name. A job is done at 10 and at 100
times a usual size, and must cost at most GROWTH times more. Every process is held to the caps below.
"""

import http.client
import multiprocessing
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from limit_inputs import JOBS, LIMITS, MB, Post

REFUSAL_SECONDS = 20  # of CPU, start-up included
PEAK_MB = 1024
GROWTH = 20  # for ten times the job
KILL_SECONDS, KILL_BYTES = 90, 6 * 2**30  # so that a missing limit cannot take the machine down

PROGRAM = Path(sys.executable).with_name("node-engine")


class Result(NamedTuple):
    accepted: bool
    text: str
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:5.1f} s {self.megabytes:5.0f} MB"

    @property
    def last_words(self):
        return " ".join(self.text.split())[-200:]


class Remote(BaseHTTPRequestHandler):
    """/bytes/N sends that many. /hops/N redirects N times. /events/N streams a model's text. /wait/N answers 429."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        what, number = re.match(r"/(\w+)/(\d+)", self.path).groups()
        status, headers, piece, count = 200, {}, b" " * 2**16, -(-int(number) // 2**16)
        if what == "hops" and int(number):
            status, headers, count = 302, {"Location": f"/hops/{int(number) - 1}"}, 0
        elif what == "wait":
            status, headers, count = 429, {"Retry-After": number}, 0
        elif what == "events":
            headers = {"Content-Type": "text/event-stream"}
            piece = b'data: {"choices": [{"index": 0, "delta": {"content": "%b"}}]}\n\n' % piece
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        with suppress(ConnectionError):
            self.end_headers()
            for _ in range(count):
                self.wfile.write(piece)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def apart(function, *arguments):
    """In another process: a child's peak memory starts at its parent's, so that must stay small."""
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        multiprocessing.get_context("fork").Process(target=lambda: theirs.send(function(*arguments))).start()
    return ours.recv()


def write_input(build, size, folder):
    with chdir(folder):
        return build(size)


def attempt(build, size):
    with tempfile.TemporaryDirectory() as folder, Path(folder, ".log").open("w+", errors="replace") as log:
        action, port = apart(write_input, build, size, folder), free_port()
        arguments = ["serve", "--port", str(port)] if isinstance(action, Post) else action.split()
        process = subprocess.Popen(
            [PROGRAM, *arguments],
            cwd=folder,
            env=os.environ | {"NODE_ENGINE_HOME": f"{folder}/.home", "NODE_ENGINE_STORE": f"sqlite:///{folder}/.db/db"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        resource.prlimit(process.pid, resource.RLIMIT_AS, (KILL_BYTES, KILL_BYTES))
        killer = threading.Timer(KILL_SECONDS, os.killpg, (process.pid, signal.SIGKILL))
        killer.start()
        if isinstance(action, Post):
            status, text = send(action, port, Path(folder, ".body"))
            os.kill(process.pid, signal.SIGTERM)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        killer.cancel()
        if isinstance(action, Post):
            accepted = status == 200 and '"status":"failed"' not in text
        else:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2**16))
            accepted, text = process.returncode == 0, log.read()
        return Result(accepted, text, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MB)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def send(post, port, body):
    with closing(http.client.HTTPConnection("127.0.0.1", port, blocksize=MB)) as connection, body.open("rb") as data:
        for _ in range(KILL_SECONDS * 20):
            with suppress(ConnectionRefusedError):
                connection.connect()
                break
            time.sleep(0.05)
        with suppress(ConnectionError):  # a refusal may come before the whole request is sent
            connection.request("POST", post.path, data, post.headers)
        try:
            response = connection.getresponse()
            return response.status, response.read(2**16).decode(errors="replace")
        except ConnectionError as error:
            return None, str(error)


def fault_in_refusal(result, words):
    if result.accepted:
        return "it was accepted"
    if not re.search(words, result.text) or "RecursionError" in result.text or "MemoryError" in result.text:
        return f"no '{words}' in: {result.last_words}"
    if result.seconds > REFUSAL_SECONDS or result.megabytes > PEAK_MB:
        return "it cost too much"
    return None


def fault_in_growth(small, large):
    if not (small.accepted and large.accepted):
        return f"it failed: {(large if small.accepted else small).last_words}"
    if large.seconds > GROWTH * small.seconds or large.megabytes > GROWTH * small.megabytes:
        return "its cost grows faster than the job"
    return None


def lines(wanted):
    for name, (build, just, far, words) in LIMITS.items():
        for size in (just, far) if wanted(f"limit {name}") else ():
            result = apart(attempt, build, size)
            yield f"limit  {name:34} {size:>14,} {result}", fault_in_refusal(result, words)
    for name, (build, usual) in JOBS.items():
        if wanted(f"growth {name}"):
            small, large = apart(attempt, build, 10 * usual), apart(attempt, build, 100 * usual)
            yield f"growth {name:34} {100 * usual:>14,} {large}, and a tenth: {small}", fault_in_growth(small, large)


def main(words):
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "OTEL_", "NODE_ENGINE_", "PF_"))]:
        del os.environ[name]
    faults = 0
    with ThreadingHTTPServer(("127.0.0.1", 0), Remote) as remote:
        threading.Thread(target=remote.serve_forever, daemon=True).start()
        os.environ["REMOTE"] = f"http://127.0.0.1:{remote.server_port}"
        for line, fault in lines(lambda name: not words or any(word in name for word in words)):
            print(line, f" FAULT: {fault}" if fault else " ok", flush=True)
            faults += bool(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
