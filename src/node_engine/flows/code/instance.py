"""The object that a code flow calls, and the thread that it is called on."""

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import Context
from inspect import isawaitable
from typing import Any

from node_engine.core.threads import Worker, in_thread
from node_engine.flows.common.results import InThread

_UNBUILT: Any = object()


class Instance:
    """Built on first use, where it will be called: on the loop if it is async, and else on a thread."""

    turn: AbstractAsyncContextManager[Any] = nullcontext()  # held for each run

    def __init__(self, *, own_thread: bool = False) -> None:
        self.value = _UNBUILT
        self.used = False
        self.in_thread: InThread = in_thread
        self._lock = threading.Lock()
        if own_thread:
            worker = Worker()
            self.in_thread = worker.call
            weakref.finalize(self, worker.close)

    @property
    def built(self) -> bool:
        return self.value is not _UNBUILT

    async def build(self, make: Callable[[], Any], on_loop: bool) -> None:
        def once() -> None:
            with self._lock:
                if not self.built:
                    self.value = Context().run(make)  # it outlives the run that happens to come first

        await self.call(once, on_loop)

    async def call(self, function: Callable[[], Any], on_loop: bool) -> Any:
        result = function() if on_loop else await self.in_thread(function)
        return await result if isawaitable(result) else result
