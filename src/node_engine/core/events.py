"""What a run tells its listeners, and all that its record holds. An event never changes."""

import time
from typing import Any, ClassVar

import msgspec

from node_engine.core.values import Json, Values

# Numbers count the nodes and items of a flow. Text names a call made from inside a node.
Path = tuple[int | str, ...]

_EPOCH = time.time() - time.perf_counter()


def now() -> float:
    """Milliseconds since 1970, by a clock that never steps back within a process."""
    return (time.perf_counter() + _EPOCH) * 1000


def path_text(path: Path) -> str:
    return "-".join(map(str, path))


class Event(msgspec.Struct, frozen=True, tag=str.lower, rename="camel", omit_defaults=True):
    type: ClassVar[str]
    timestamp: float

    def __init_subclass__(cls) -> None:
        cls.type = cls.__name__.lower()

    def to_dict(self) -> dict[str, Any]:
        """The wire form, `{"type", "data"}`, with absent fields left out."""
        fields = zip(self.__struct_encode_fields__, msgspec.structs.astuple(self), strict=True)
        data = {name: list(v) if isinstance(v, tuple) else v for name, v in fields if v is not None}
        return {"type": self.type, "data": data}


class Start(Event, frozen=True):
    inputs: Values | None = None
    options: Values | None = None  # those that a resumed run must be given again


class Pause(Event, frozen=True):
    pass


class Resume(Event, frozen=True):
    inputs: Values | None = None


class GraphStart(Event, frozen=True):
    path: Path
    graph: Json  # the flow's definition
    kind: str = ""


class GraphEnd(Event, frozen=True):
    path: Path


class NodeStart(Event, frozen=True):
    path: Path
    node: Values  # at least `id` and `type`
    inputs: Values


class NodeEnd(Event, frozen=True):
    """A node's outcome. The record leaves out `node` and `inputs`, which its `nodestart` holds."""

    path: Path
    node: Values | None = None
    inputs: Values | None = None
    outputs: Values | None = None
    error: Values | None = None
    effects: Values | None = None  # whatever else this kind of flow needs in order to go on
    new_opportunities: tuple[Values, ...] = ()


class Skip(Event, frozen=True):
    path: Path
    node: Values
    inputs: Values
    missing_inputs: list[str]


class Input(Event, frozen=True):
    path: Path
    node: Values
    input_arguments: Values
    bubbled: bool
    request: str


class Secret(Event, frozen=True):
    keys: list[str]
    request: str


class Output(Event, frozen=True):
    path: Path
    node: Values
    outputs: Values
    bubbled: bool = False


class End(Event, frozen=True):
    last: Values | None = None


class Error(Event, frozen=True):
    error: Values


class CallStart(Event, frozen=True):
    """A call from inside a node: to a model, a tool, storage, or a `@step` or `@trace` function."""

    path: Path
    kind: str
    name: str
    arguments: Json


class CallEnd(Event, frozen=True):
    path: Path
    kind: str
    name: str
    result: Json = None
    error: Values | None = None
    usage: dict[str, int] | None = None


class Answer(Event, frozen=True):
    request: str
    values: Values


class Log(Event, frozen=True):
    path: Path
    namespace: str
    level: str
    message: str


class Chunk(Event, frozen=True):
    """A piece of streamed text. `field` names the flow's output that it is part of, if any."""

    path: Path
    text: str
    field: str | None = None


class Preview(Event, frozen=True):
    """The outputs that are ready, sent before the chunks of those in `streams`."""

    path: Path
    outputs: Values
    streams: list[str]


class Message(Event, frozen=True):
    """An event of the user's own. It also goes to the session's stream."""

    path: Path
    event: str
    data: Json


class Source(Event, frozen=True):
    """A flow's file or web page, as the run read it. Only the record has this."""

    path: Path
    url: str
    definition: Json = None  # None: as it was the last time


AnyEvent = (
    Start | Pause | Resume | GraphStart | GraphEnd | NodeStart | NodeEnd | Skip | Input | Secret | Output
    | End | Error | CallStart | CallEnd | Answer | Log | Chunk | Preview | Message | Source
)  # fmt: skip

TYPES: dict[str, type[Event]] = {kind.type: kind for kind in AnyEvent.__args__}


def from_dict(wire: Values) -> Event:
    """The inverse of `Event.to_dict`."""
    return msgspec.convert(wire["data"], TYPES[wire["type"]])
