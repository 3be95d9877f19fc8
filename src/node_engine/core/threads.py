"""Plain functions run in threads, and reach the event loop from there.

The pool has no upper size, so a thread parked on a question or stuck past its timeout starves nobody.
Its threads are daemons, because one that is stuck cannot be killed and must not keep the process alive.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 30

_Job = tuple[Context, Callable[..., Any], tuple[Any, ...], "asyncio.Future[Any]"]


class Worker:
    """One thread. Hold on to one where an object must always be used from the same thread."""

    def __init__(self, *, pooled: bool = False) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._pooled = pooled
        threading.Thread(target=self._serve, name="node-engine-worker", daemon=True).start()

    def call(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((copy_context(), function, args, future))
        return future

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=IDLE_SECONDS if self._pooled else None)
            except Empty:
                with suppress(ValueError):  # taken from the pool just now, so a job is on its way
                    return _idle.remove(self)
                continue
            if job is None:
                return None
            self._do(*job)
            del job

    def _do(self, context: Context, function: Callable[..., Any], args: Any, future: "asyncio.Future[Any]") -> None:
        result, error = None, None
        try:
            result = context.run(function, *args)
        except StopIteration as raised:  # a future refuses this one
            error = RuntimeError(f"the function raised {raised!r}")
        except BaseException as raised:
            error = raised  # type: ignore[assignment]
        if self._pooled:
            _idle.append(self)
        with suppress(RuntimeError):  # the loop has closed
            future.get_loop().call_soon_threadsafe(_settle, future, result, error)


def _settle(future: "asyncio.Future[Any]", result: object, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


_idle: list[Worker] = []
_loops: list[asyncio.AbstractEventLoop] = []
_loops_lock = threading.Lock()


def in_thread(function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
    """Call a plain function in a pooled thread, with the caller's context variables."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker(pooled=True)
    return worker.call(function, *args)


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def wait_for(coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Block until `coroutine` has run on `loop`, or on a loop of ours. Works inside Jupyter too."""
    future = asyncio.run_coroutine_threadsafe(coroutine, loop or _spare_loop())
    try:
        return future.result()
    except CancelledError:
        raise asyncio.CancelledError from None  # a BaseException, so user code cannot swallow it
    except KeyboardInterrupt:
        future.cancel()
        raise


def _spare_loop() -> asyncio.AbstractEventLoop:
    """A long-lived loop, so connections are kept between blocking calls. Never one that is waiting on us."""
    caller = running_loop()
    with _loops_lock:
        index = _loops.index(caller) + 1 if caller in _loops else 0
        if index == len(_loops):
            _loops.append(asyncio.new_event_loop())
            threading.Thread(target=_loops[index].run_forever, name="node-engine-loop", daemon=True).start()
        return _loops[index]


if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_loops.clear)
