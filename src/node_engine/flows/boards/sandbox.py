"""Runs a board's JavaScript, JSONata and schema checks in worker processes.

A thread would not do: a regular expression can hold the interpreter for ever, and only a process can be killed.
"""

import asyncio
import atexit
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from node_engine.core.errors import LimitError
from node_engine.core.options import Limits
from node_engine.core.run import Run
from node_engine.core.scope import Scope
from node_engine.core.threads import in_thread
from node_engine.core.values import Json, Values, decode, encode, plain
from node_engine.flows.boards.values import STEP_BYTES

CORES = os.cpu_count() or 2
MAX_WORKERS = max(8, 2 * CORES)  # one run gets no more than CORES of them, so it cannot hold up the others
MAX_OVERRUNS = 3  # in one run: a map or a retry loop must not multiply the time limit
# The worker counts its own CPU time where the system can. The clock is a backstop, and allows for a busy machine.
PATIENCE = 12 if os.name == "posix" else 1
START_SECONDS = 5
EXTRA_STEPS = 2  # a script is far slower than other nodes, and an endless loop of them must end in seconds too

_Worker = subprocess.Popen[bytes]

_idle: list[_Worker] = []
_slots = threading.Semaphore(MAX_WORKERS)


class _Share:
    """One run's use of the workers."""

    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(min(CORES, MAX_WORKERS // 2))
        self.overruns = 0


_shares: WeakKeyDictionary[Run, _Share] = WeakKeyDictionary()


async def evaluate(scope: Scope, task: str, *arguments: Json) -> Values:
    """Call a function of `worker.py`, and return its reply: the node's output ports."""
    limits, share = scope.run.options.limits, _shares.get(scope.run) or _shares.setdefault(scope.run, _Share())
    async with share.slots:
        if share.overruns >= MAX_OVERRUNS:
            raise LimitError(f"It was not started, because {MAX_OVERRUNS} scripts of this run have had to be stopped.")
        job = _Job([task, arguments, limits.script_seconds, limits.script_bytes], limits.value_bytes)
        reply = await job.run(limits.script_seconds * PATIENCE + START_SECONDS)
    scope.run.budget.steps -= EXTRA_STEPS + job.reply_bytes // STEP_BYTES
    if reply is None:
        share.overruns += 1
        raise LimitError(
            f"It was stopped at the limit of {limits.script_seconds:g} seconds or {limits.script_bytes >> 20} MB. "
            "Look for an endless loop, or raise the `script_seconds` or `script_bytes` limit."
        )
    for level, line in reply["log"]:
        scope.log(line, level)
    outputs: Values = reply["outputs"]
    return outputs


def evaluate_now(seconds: float, task: str, *arguments: Json) -> Values | None:
    """The same outside a run, and blocking. None if it had to be stopped."""
    limits = Limits()
    job = _Job([task, arguments, seconds, limits.script_bytes], limits.value_bytes)
    deadline = threading.Timer(seconds * PATIENCE + START_SECONDS, job.abandon)
    deadline.start()
    try:
        reply = job.exchange()
    finally:
        deadline.cancel()
    return reply["outputs"] if reply else None


class _Job:
    def __init__(self, request: Json, most_bytes: int) -> None:
        self._request, self._most_bytes = request, most_bytes
        self._lock = threading.Lock()
        self._worker: _Worker | None = None
        self._abandoned = False
        self.reply_bytes = 0

    async def run(self, seconds: float) -> Values | None:
        """None if the worker had to be stopped."""
        deadline = asyncio.get_running_loop().call_later(seconds, self.abandon)
        try:
            return await in_thread(self.exchange)
        finally:
            deadline.cancel()
            self.abandon()

    def abandon(self) -> None:
        with self._lock:
            self._abandoned = True
            if self._worker:
                self._worker.kill()

    def exchange(self) -> Values | None:
        try:
            request = encode(self._request)
        except TypeError:
            request = encode(plain(self._request, "The input"))  # says where the value is that JSON cannot hold
        line = b""
        with _slots:
            worker = _take()
            assert worker.stdin and worker.stdout
            with self._lock:
                self._worker = None if self._abandoned else worker
            if self._worker:
                with suppress(OSError):
                    worker.stdin.write(request + b"\n")
                    worker.stdin.flush()
                    line = worker.stdout.readline(self._most_bytes)
            with self._lock:
                self._worker, is_sound = None, line.endswith(b"\n") and not self._abandoned
            _idle.append(worker) if is_sound else _end(worker)
        self.reply_bytes = len(line)
        if len(line) == self._most_bytes:
            raise LimitError(f"Its result is larger than {self._most_bytes:,} bytes. Raise the `value_bytes` limit.")
        return plain(decode(line), "The reply") if is_sound else None


def _take() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _end(worker)
        return worker
    command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _end(worker: _Worker) -> None:
    with suppress(OSError), worker:
        worker.kill()


@atexit.register
def _end_all() -> None:
    while _idle:
        _end(_idle.pop())


if hasattr(os, "register_at_fork"):  # the workers belong to the parent
    os.register_at_fork(after_in_child=_idle.clear)
