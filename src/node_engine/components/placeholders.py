"""Fills `{{a.b[0].c}}` from the context, in one pass: a value that is put in is never expanded again."""

import re
from collections.abc import Callable
from functools import lru_cache

from node_engine.core.errors import LimitError
from node_engine.core.values import Json, Values, clone, encode, sketch

MISSING = object()

_PLACEHOLDER = re.compile(r"\{\{([^{}]{1,500})\}\}")
_PATH = re.compile(r"[^.\[\]]+(?:\.[^.\[\]]+|\[-?\d{1,18}\])*")
_PART = re.compile(r"([^.\[\]]+)|\[(-?\d+)\]")


def has_placeholder(value: Json) -> bool:
    if isinstance(value, str):
        return "{{" in value
    if isinstance(value, dict):
        return any(map(has_placeholder, value.values()))
    return isinstance(value, list) and any(map(has_placeholder, value))


@lru_cache(maxsize=4096)
def _parts(path: str) -> tuple[str | int, ...]:
    return tuple(key or int(index) for key, index in _PART.findall(path)) if _PATH.fullmatch(path) else ()


def look_up(context: Values, path: str) -> Json:
    """The value at `path`, or MISSING. Only dicts and lists are entered, never attributes."""
    if path in context:
        return context[path]
    value: Json = context if (parts := _parts(path)) else MISSING
    for part in parts:
        if isinstance(value, dict) and isinstance(part, str):
            value = value.get(part, MISSING)
        elif isinstance(value, (list, tuple)) and isinstance(part, int) and -len(value) <= part < len(value):
            value = value[part]
        else:
            return MISSING
    return value


def as_text(value: Json) -> str:
    if isinstance(value, str):
        return value
    from json import dumps

    return dumps(value, ensure_ascii=False, default=sketch)


def filler(context: Values, limit: int) -> Callable[[Json], Json]:
    """Fills values from `context`, and puts in no more than `limit` bytes in all."""
    room = limit

    def spend(size: int) -> None:
        nonlocal room
        room -= size
        if room < 0:
            raise LimitError(f"The placeholders of one step would put in more than {limit >> 20} MB.")

    def replace(match: re.Match[str]) -> str:
        found = look_up(context, match[1].strip())
        text = match[0] if found is MISSING else as_text(found)
        spend(len(text))
        return text

    def fill(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [fill(item) for item in value]
        if not isinstance(value, str) or "{{" not in value:
            return value
        if not (lone := _PLACEHOLDER.fullmatch(value)):
            return _PLACEHOLDER.sub(replace, value)
        found = look_up(context, lone[1].strip())
        spend(_size(found))
        return value if found is MISSING else clone(found)

    return fill


def _size(value: Json) -> int:
    if not isinstance(value, (dict, list)):
        return len(value) if isinstance(value, str) else 0
    try:
        # Weighted, because a small item takes far more memory and time than its few bytes of JSON.
        data = encode(value)
        return len(data) + 32 * data.count(b",")
    except (TypeError, ValueError):
        return 0
