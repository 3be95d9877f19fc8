"""Hands each session's events to the clients that follow it now. Publishing never waits for one."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable

from node_engine.runs.relay import SessionEvent
from node_engine.service.sse import PING, text_frame

MAX_BACKLOG = 32 * 2**20  # bytes that a client may fall behind
_OVERHEAD = 64  # what Python spends on each waiting event, beyond its text
_WRITE = 2**16

_OVERFLOW = text_frame("overflow", f"This client fell more than {MAX_BACKLOG >> 20} MB behind, and has missed events.")


class Subscriber:
    def __init__(self, session: str, connection: str | None) -> None:
        self.session, self.connection = session, connection
        self._backlog: deque[bytes] = deque()
        self._size = 0
        self._arrived = asyncio.Event()

    def put(self, frame: bytes) -> None:
        if self._size > MAX_BACKLOG:
            self._backlog.clear()
        else:
            self._backlog.append(frame)
            self._size += len(frame) + _OVERHEAD
        self._arrived.set()

    async def frames(self) -> AsyncGenerator[bytes, None]:
        """A client that falls too far behind is told so and let go, since a silent gap would mislead it."""
        yield PING
        while self._backlog or not self._size:
            if not self._backlog:
                self._arrived.clear()
                await self._arrived.wait()
            taken = bytearray()
            while self._backlog and len(taken) < _WRITE:
                self._size -= len(self._backlog[0]) + _OVERHEAD
                taken += self._backlog.popleft()
            yield bytes(taken)
        yield _OVERFLOW


class Hub:
    """All session events pass through `publish`, on the service's loop."""

    def __init__(self) -> None:
        self._sessions: dict[str, set[Subscriber]] = {}
        self.forward: Callable[[SessionEvent], None] | None = None  # to the other replicas

    def publish(self, session: str, event: str, data: str, connection: str | None = None) -> None:
        if self.forward:
            self.forward((session, event, data, connection))
        self.deliver(session, event, data, connection)

    def report_gap(self) -> None:
        for session in self._sessions:
            self.deliver(session, "gap", "The store was away, and events from other replicas may be missing.", None)

    def deliver(self, session: str, event: str, data: str, connection: str | None) -> None:
        if subscribers := self._sessions.get(session):
            frame = text_frame(event, data)
            for subscriber in subscribers:
                if not connection or connection == subscriber.connection:
                    subscriber.put(frame)

    def subscribe(self, session: str, connection: str | None = None) -> Subscriber:
        subscriber = Subscriber(session, connection)
        self._sessions.setdefault(session, set()).add(subscriber)
        return subscriber

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._sessions[subscriber.session].remove(subscriber)
        if not self._sessions[subscriber.session]:
            del self._sessions[subscriber.session]
