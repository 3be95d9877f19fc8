"""Event streams, as a client reads them."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from typing import Generic, Self, TypeVar

from node_engine.client.messages import Frame
from node_engine.core.threads import wait_for

T = TypeVar("T")


async def frames(pieces: AsyncIterable[bytes]) -> AsyncIterator[Frame]:
    """Reads our own service's streams, whose lines end in a line feed alone. Pings are left out."""
    unread = bytearray()
    async for piece in pieces:
        searched = max(len(unread) - 1, 0)
        unread += piece
        if (end := unread.rfind(b"\n\n", searched)) < 0:
            continue
        whole, unread = unread[:end].decode(), unread[end + 2 :]
        for block in whole.split("\n\n"):
            fields = [line.partition(": ")[::2] for line in block.split("\n")]
            if data := [value for name, value in fields if name == "data"]:
                named = dict(fields)
                yield Frame(named.get("event", "message"), "\n".join(data), named.get("id"))


class Stream(Generic[T]):
    """Read it with `for` or `async for`. Enter it first, with `with` or `async with`, to connect ahead of that."""

    def __init__(self, items: AsyncGenerator[T | None, None]) -> None:
        self._items = items  # gives None each time it has connected

    async def __aenter__(self) -> Self:
        await anext(self._items, None)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._items.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while (item := await anext(self._items)) is None:
            pass
        return item

    def __enter__(self) -> Self:
        return wait_for(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        if not self._items.ag_running:  # type: ignore[attr-defined]  # else Ctrl-C is ending it already
            wait_for(self.__aexit__())

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        try:
            return wait_for(self.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None
