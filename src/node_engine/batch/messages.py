"""What a coordinator and its workers say to each other, over a pipe or through a cluster."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from node_engine.batch.gauge import State
from node_engine.core.values import Json, Values
from node_engine.store.batches import Finished


class Message(Struct, tag=True, array_like=True):
    pass


# To a worker.


class Setup(Message):
    """The first message. It may hold secrets, so it is never written to disk."""

    payload: bytes  # the flow and its settings, pickled; empty for a forked worker, which has them already
    variables: dict[str, str]
    secrets: dict[str, str]
    path: list[str]
    timeout: float | None
    remote: bool = False  # it has no connections of its own, and asks for each


class Assign(Message):
    """More lines, to be started in this order, and how many may run at once from now on."""

    slots: int
    lines: list[tuple[int, bytes]]  # each one's number, and its inputs as JSON


class Kept(Message):
    """Part of what `Aggregate` is to work on."""

    values: list[bytes]


class Aggregate(Message):
    pass


class Granted(Message):
    """The answer to `Wanted`."""

    name: str
    connection: Json
    error: str | None = None


class Stop(Message):
    pass


# From a worker.


class Loaded(Message):
    name: str
    kind: str
    url: str | None
    definition: Json
    inputs: Values  # a JSON Schema
    aggregates: bool
    timeout: float
    concurrency: int  # as the flow's environment sets it, or 0

    @property
    def takes_any(self) -> bool:
        """Whether the flow may use columns that it does not declare."""
        return self.kind in ("steps", "board")


class Ready(Message):
    pass


class Broken(Message):
    """The flow cannot be loaded or built."""

    error: str
    unpickling: bool = False  # it may yet work in a forked process


class Done(Message):
    line: Finished
    spent: bool = False  # the line may have left a thread running, so this process should be replaced
    retry_in: float | None = None  # it failed on a rate limit, and may be tried again


class Said(Message):
    line: int | None
    text: str
    throttled: bool = False


class Pulse(Message):
    """A sign of life, and what has held the lines up since the last one."""

    state: State
    slots: int


class Wanted(Message):
    """Asks for a connection."""

    name: str


class Metrics(Message):
    metrics: Values
    usage: dict[str, int]
    error: str | None


class Gone(Message):
    """Said on a worker's behalf. It is `lost` if its machine is, which is seldom the fault of a line."""

    reason: str
    lost: bool = False


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(
    Setup | Assign | Kept | Aggregate | Granted | Stop
    | Loaded | Ready | Broken | Done | Said | Pulse | Wanted | Metrics | Gone
).decode  # fmt: skip


def frame(message: Struct) -> bytes:
    data = _encode(message)
    return len(data).to_bytes(4) + data


def frames(read: Callable[[], bytes]) -> Iterator[list[bytearray]]:
    """The bodies of all the frames that have arrived, each time that some have, until `read` gives nothing."""
    buffer = bytearray()
    while data := read():
        buffer += data
        bodies, start = [], 0
        while (end := start + 4 + int.from_bytes(buffer[start : start + 4])) <= len(buffer):
            bodies.append(buffer[start + 4 : end])
            start = end
        del buffer[:start]
        if bodies:
            yield bodies


def read_messages(read: Callable[[], bytes]) -> Iterator[list[Any]]:
    return (list(map(_decode, bodies)) for bodies in frames(read))
