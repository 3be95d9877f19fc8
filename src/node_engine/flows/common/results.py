"""What users' functions return: objects to unpack into JSON, and generators to drain."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from enum import Enum
from io import IOBase
from typing import Any

from msgspec import Struct, structs

from node_engine.core.bridge import tell
from node_engine.core.errors import LimitError, NotJsonError
from node_engine.core.scope import Scope
from node_engine.core.values import MAX_NESTING, SCALARS, Json, Values, plain

InThread = Callable[..., "asyncio.Future[Any]"]


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a dict, dataclass, struct or pydantic model."""
    if isinstance(value, Mapping):
        return value
    if type(value) in SCALARS or isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Struct):
        return structs.asdict(value)
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else None


def to_json(value: Any, name: str, strict: bool = True) -> Json:
    """A copy made of JSON's types. Unless `strict`, what JSON cannot hold is left in it as it is."""
    try:
        return plain(value, name)
    except NotJsonError:
        unpacked = _unpacked(value, MAX_NESTING, set())
        return plain(unpacked, name) if strict else unpacked


def _unpacked(value: Any, room: int, above: set[int]) -> Any:
    if type(value) in SCALARS or not room or id(value) in above:
        return value
    above.add(id(value))
    try:
        if isinstance(value, Enum):
            return _unpacked(value.value, room - 1, above)
        if isinstance(value, (list, tuple)):
            return [_unpacked(item, room - 1, above) for item in value]
        if (fields := fields_of(value)) is not None:
            return {key: _unpacked(item, room - 1, above) for key, item in fields.items()}
        return value.tolist() if type(value).__module__ == "numpy" else value
    finally:
        above.remove(id(value))


def is_stream(value: Any) -> bool:
    kind = type(value)
    if kind in SCALARS or kind is dict or kind is list:
        return False
    return isinstance(value, (Iterator, AsyncIterator)) and not isinstance(value, IOBase)


def joined(items: list[Any]) -> str:
    return "".join(map(str, items))


async def drain(scope: Scope, stream: Any, on_text: Callable[[str], None], in_thread: InThread) -> list[Any]:
    """All its items. `on_text` hears of each as it comes, on the run's loop."""
    items: list[Any] = []
    room = scope.run.options.limits.value_bytes

    def take(item: Any) -> None:
        nonlocal room
        if scope.closed or scope.run.stopping:
            raise asyncio.CancelledError
        text = str(item)
        room -= len(text) + 8  # the list's own slot, so that endless empty pieces count too
        if room < 0:
            limit = scope.run.options.limits.value_bytes
            raise LimitError(f"A generator gave more than {limit:,} bytes. Does it end? The limit is `value_bytes`.")
        items.append(item)
        if text and scope.run.watched:
            tell(scope, on_text, text)

    def take_all() -> None:
        try:
            for item in stream:
                take(item)
        finally:
            if close := getattr(stream, "close", None):
                close()

    if not isinstance(stream, AsyncIterator):
        await in_thread(take_all)
        return items
    try:
        async for item in stream:
            take(item)
            await scope.checkpoint()
    finally:
        if close := getattr(stream, "aclose", None):
            await close()
    return items


class Row(dict[str, Any]):
    """A line's result, whose fields can be read as attributes too, as if it were still a dataclass."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The result has no '{name}'. It has: {', '.join(self)}.")
        return self[name]


def as_rows(value: Json) -> Any:
    if isinstance(value, dict):
        members: Values = {key: as_rows(item) for key, item in value.items()}
        return Row(members)
    return [as_rows(item) for item in value] if isinstance(value, list) else value
