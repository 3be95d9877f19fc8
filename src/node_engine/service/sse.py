"""Server-sent events. A stream ends with its source, when its client leaves, or when the service stops."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from node_engine.client.messages import EVENTS

PING_SECONDS = 15
PING = b": ping\n\n"

_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_LINE_END = re.compile("\r\n|\r|\n")


def text_frame(event: str, data: str) -> bytes:
    """Line breaks stay inside their field, so that no text can pose as an event of its own."""
    lines = _LINE_END.sub("\ndata: ", data)
    return f"event: {_LINE_END.sub(' ', event)}\ndata: {lines}\n\n".encode()


def json_frame(data: bytes, number: int | None = None) -> bytes:
    return b"data: %b\n\n" % data if number is None else b"id: %d\ndata: %b\n\n" % (number, data)


class EventStream(Response):
    """Sends what `frames` yields, as fast as the client takes it. `on_close` is called however it ends."""

    media_type = EVENTS

    def __init__(
        self,
        frames: AsyncGenerator[bytes, None],
        headers: Mapping[str, str] | None = None,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        self.status_code, self._frames, self._on_close = 200, frames, on_close
        self.init_headers({**_HEADERS, **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        streams: set[asyncio.Task[None]] = scope["service"].streams
        tasks: list[asyncio.Task[None]] = []
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] == "HEAD":
                await send({"type": "http.response.body"})
                return
            tasks += [asyncio.create_task(self._pump(send)), asyncio.create_task(_attend(receive, send))]
            streams.add(tasks[0])
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            streams.difference_update(tasks)
            for task in tasks:
                task.cancel()
            if self._on_close:
                self._on_close()
        for task in done:
            if not task.cancelled():
                task.result()  # a stream that broke must not look complete
        await send({"type": "http.response.body"})

    async def _pump(self, send: Send) -> None:
        async with aclosing(self._frames) as frames:
            async for frame in frames:
                await _write(send, frame)


async def _attend(receive: Receive, send: Send) -> None:
    """Ping the client until it leaves."""
    while True:
        try:
            async with asyncio.timeout(PING_SECONDS):
                if (await receive())["type"] == "http.disconnect":
                    return
        except TimeoutError:
            await _write(send, PING)


async def _write(send: Send, data: bytes) -> None:
    await send({"type": "http.response.body", "body": data, "more_body": True})
