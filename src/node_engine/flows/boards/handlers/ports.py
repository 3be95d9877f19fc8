"""Reads a handler's input ports. A wrong one is named."""

import re
from typing import TypeVar

from node_engine.core.values import Values
from node_engine.flows.boards.failures import PortError

T = TypeVar("T")

_KINDS: dict[type, str] = {str: "text", dict: "an object", list: "a list", int: "a whole number"}


def port(ports: Values, name: str, kind: type[T], default: T | None = None) -> T:
    """Without a default, it is required."""
    value = default if ports.get(name) is None else ports[name]
    if value is None:
        raise PortError(f"It has no value for the port '{name}'. Wire or configure it.")
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, kind):
        raise PortError(f"The port '{name}' must be {_KINDS[kind]}, not {value!r:.80}.")
    return value


def last_fence(text: str, languages: str) -> str | None:
    """What the last Markdown fence holds, if it is bare or in one of these languages."""
    end = text.rfind("\n```")
    opened = [match.end() for match in re.compile(rf"```(?:{languages})?\r?\n").finditer(text, 0, max(end, 0))]
    return text[opened[-1] : end] if opened else None
