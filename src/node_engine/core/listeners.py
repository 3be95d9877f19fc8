"""Delivers events in order. A listener may be sync or async, and one that raises harms nobody."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from inspect import isawaitable
from typing import Any

from node_engine.core.errors import InputError, suggest
from node_engine.core.events import TYPES, Event

Listener = Callable[[Any], object]


class Listeners:
    __slots__ = ("_backlog", "_by_type", "_calling", "entries", "pump")

    def __init__(self) -> None:
        self.entries: list[tuple[str, Listener]] = []
        self._by_type: dict[str, list[Listener]] = {}
        self._backlog: deque[Event] = deque()
        self._calling = False
        self.pump: asyncio.Task[None] | None = None  # exists while an async listener is behind

    def __bool__(self) -> bool:
        return bool(self.entries)

    def add(self, kind: str, listener: Listener, *, first: bool = False) -> None:
        if kind != "*" and kind not in TYPES:
            raise InputError(f"There is no event '{kind}'.{suggest(kind, TYPES)} Use '*' for all.")
        self.entries.insert(0 if first else len(self.entries), (kind, listener))
        self._by_type = {}

    def remove(self, kind: str, listener: Listener) -> None:
        self.entries = [entry for entry in self.entries if entry != (kind, listener)]
        self._by_type = {}

    def inside(self) -> bool:
        """Whether the caller is one of these listeners."""
        return self._calling or (self.pump is not None and self.pump is asyncio.current_task())

    def emit(self, event: Event) -> None:
        if self._calling or self.pump:
            self._backlog.append(event)
            return
        while True:
            listeners = iter(self._by_type.get(event.type) or self._select(event.type))
            if waiting := self._call(listeners, event):
                self.pump = asyncio.ensure_future(self._pump(waiting, listeners, event))
                return
            if not self._backlog:
                return
            event = self._backlog.popleft()

    async def drain(self) -> None:
        while self.pump and not self.inside():
            await asyncio.wait([self.pump])

    def _select(self, kind: str) -> list[Listener]:
        if kind not in self._by_type:
            self._by_type[kind] = [listener for wanted, listener in self.entries if wanted in (kind, "*")]
        return self._by_type[kind]

    def _call(self, listeners: Iterator[Listener], event: Event) -> Awaitable[object] | None:
        """Call listeners until one has to be awaited."""
        self._calling = True
        try:
            for listener in listeners:
                try:
                    result = listener(event)
                except Exception:
                    _report(event)
                else:
                    if result is not None and isawaitable(result):
                        return result
            return None
        finally:
            self._calling = False

    async def _pump(self, waiting: Awaitable[object] | None, rest: Iterator[Listener], event: Event) -> None:
        try:
            while waiting or self._backlog:
                if waiting:
                    try:
                        await waiting
                    except Exception:
                        _report(event)
                else:
                    event = self._backlog.popleft()
                    rest = iter(self._select(event.type))
                waiting = self._call(rest, event)
        finally:
            self.pump = None


def _report(event: Event) -> None:
    import logging

    logging.getLogger("node_engine").exception("A listener for '%s' raised. The run goes on.", event.type)
