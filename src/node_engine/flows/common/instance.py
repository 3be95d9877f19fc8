"""An object of the user's class, and the thread that it is called on."""

import asyncio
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
    """Built on first use, and on a thread, since an `__init__` may take as long as loading a model does."""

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

    async def build(self, make: Callable[[], Any], is_async: bool) -> None:
        loop = asyncio.get_running_loop() if is_async else None

        def once() -> None:
            with self._lock:
                if not self.built:
                    asyncio.set_event_loop(loop)  # for clients that look up the loop that they will be used on
                    try:
                        self.value = Context().run(make)  # it outlives the run that happens to come first
                    finally:
                        asyncio.set_event_loop(None)

        await self.in_thread(once)

    async def call(self, function: Callable[[], Any], is_async: bool) -> Any:
        result = function() if is_async else await self.in_thread(function)
        return await result if isawaitable(result) else result
