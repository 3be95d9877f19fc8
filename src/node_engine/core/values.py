"""Recorded values are JSON, so that a run looks the same live and resumed."""

from collections.abc import Mapping
from enum import Enum
from math import isfinite
from typing import Any

import msgspec

from node_engine.core.errors import NotJsonError

Json = Any
Values = dict[str, Any]

MAX_NESTING = 128
SCALARS = frozenset({str, int, bool, float, type(None)})

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
encode_sorted = msgspec.json.Encoder(order="sorted").encode


class _Refused(Exception):
    """Collects the way to the offending value while it unwinds."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.trail: list[str] = []


def plain(value: Any, name: str = "value") -> Json:
    """A deep copy made of JSON's own types. Tuples become lists; what JSON would alter is refused."""
    try:
        return _plain(value, MAX_NESTING)
    except _Refused as refused:
        place = name + "".join(refused.trail[:-9:-1])
        raise NotJsonError(
            f"{place} is {refused.what}, which JSON cannot hold. "
            "Use text, numbers, booleans, None, lists and dicts with text keys."
        ) from None


def _plain(value: Any, room: int) -> Json:
    kind = type(value)
    if (kind is str and value.isascii()) or kind is int or kind is bool or value is None:
        return value
    if not room:
        raise _Refused(f"circular, or nested more than {MAX_NESTING} deep")
    key: Any = None
    if isinstance(value, dict):
        members = {}
        for key, item in value.items():
            if not isinstance(key, str):
                raise _Refused(f"a dict with the {type(key).__name__} key {key!r}")
            try:
                members[_plain(key, room)] = _plain(item, room - 1)
            except _Refused as refused:
                refused.trail.append(f".{key!a}".replace("'", ""))
                raise
        return members
    if isinstance(value, (list, tuple)):
        items: list[Json] = []
        try:
            for item in value:
                items.append(_plain(item, room - 1))
        except _Refused as refused:
            refused.trail.append(f"[{len(items)}]")
            raise
        return items
    return _scalar(value)


def _scalar(value: Any) -> Json:
    if isinstance(value, str):
        try:
            return value.encode().decode()
        except UnicodeEncodeError:
            raise _Refused("text with a lone surrogate") from None
    if isinstance(value, float):
        if isfinite(value):
            return float(value)
        raise _Refused(str(value))
    if isinstance(value, int):
        return int(value)
    raise _Refused(f"of type {type(value).__name__}")


def clone(value: Json) -> Json:
    """A deep copy of the dicts and lists in `value`. Anything else is shared."""
    kind = type(value)
    if kind is dict:
        return {key: item if type(item) in SCALARS else clone(item) for key, item in value.items()}
    if kind is list:
        return [item if type(item) in SCALARS else clone(item) for item in value]
    return value


def sketch(value: Any, room: int = 32) -> Json:
    """JSON that shows any value, and is the same in every process. It cannot be turned back."""
    kind = type(value)
    if (kind is str and value.isascii()) or kind is int or kind is bool or value is None:
        return value
    if kind is dict and room:
        return {sketch(str(key)): sketch(item, room - 1) for key, item in value.items()}
    if isinstance(value, Enum):
        return sketch(value.value, room)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, float):
        return float(value) if isfinite(value) else str(value)
    if room:
        if isinstance(value, Mapping):
            return sketch(dict(value), room)
        if isinstance(value, (list, tuple)):
            return [sketch(item, room - 1) for item in value]
        if isinstance(value, (set, frozenset)):
            return sorted((sketch(item, room - 1) for item in value), key=encode)
        try:
            dump = getattr(value, "model_dump", None)
            return sketch(dump() if dump else msgspec.to_builtins(value), room - 1)
        except (TypeError, ValueError, RecursionError):
            pass
    return f"<{type(value).__name__}>"


def digest(data: bytes, size: int = 8) -> str:
    from hashlib import sha256

    return sha256(data).hexdigest()[: 2 * size]
