"""Makes the processes on one store one service: each hears of the others' commits and session events."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable

import msgspec
from msgspec import Struct

from node_engine.core.errors import StoreError
from node_engine.store.database import Channel

GATHER = 0.01  # seconds for which news is gathered into one message
MESSAGE = 2**18  # characters, after which further events wait for the next message
MAX_UNSENT = 32 * 2**20  # characters of session events, while the store is away

SessionEvent = tuple[str, str, str, str | None]  # the session, the event, its data, and the one connection it is for


class News(Struct, array_like=True):
    runs: set[str] = set()  # those with new commits
    events: list[SessionEvent] = []
    gap: bool = False  # some were lost


def _size(event: SessionEvent) -> int:
    return len(event[2]) + 200


class Relay:
    """Nothing waits for it, and nothing that is stored depends on it."""

    def __init__(self, channel: Channel, hear: Callable[[News], None]) -> None:
        self._channel, self._hear, self._loop = channel, hear, asyncio.get_running_loop()
        self._news, self._size = News(), 0
        self._events: deque[SessionEvent] = deque()
        self._lock, self._waiting = threading.Lock(), threading.Event()
        self._open = True
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._send, self._receive)]
        for thread in self._threads:
            thread.start()

    def announce(self, run: str) -> None:
        with self._lock:
            self._news.runs.add(run)
        if not self._waiting.is_set():
            self._waiting.set()

    def publish(self, event: SessionEvent) -> None:
        with self._lock:
            if self._size > MAX_UNSENT:
                self._news.gap = True
            else:
                self._size += _size(event)
                self._events.append(event)
        if not self._waiting.is_set():
            self._waiting.set()

    def close(self) -> None:
        """Sends what is left. Blocks for a moment."""
        self._open = False
        self._waiting.set()
        for thread in self._threads:
            thread.join(0.5)
        if not any(thread.is_alive() for thread in self._threads):
            self._channel.close()

    def _send(self) -> None:
        while self._open or self._events:
            if self._size < MESSAGE:
                self._waiting.wait(0 if self._events else None)
                time.sleep(GATHER)
            self._waiting.clear()
            with self._lock:
                news, self._news, left = self._news, News(), self._size - MESSAGE
                while self._events and self._size > left:
                    news.events.append(self._events.popleft())
                    self._size -= _size(news.events[-1])
            while True:
                try:
                    self._channel.send(msgspec.msgpack.encode(news))
                    break
                except StoreError:
                    if not self._open:
                        return
                    time.sleep(0.2)

    def _receive(self) -> None:
        gap = False
        while self._open:
            try:
                heard = [msgspec.msgpack.decode(message, type=News) for message in self._channel.receive(0.2)]
            except StoreError:
                gap = True
                time.sleep(0.2)
                continue
            for news in [News(gap=True), *heard] if gap else heard:
                self._loop.call_soon_threadsafe(self._hear, news)
            gap = False
