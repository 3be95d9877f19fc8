"""Reads a standard component's config. Unknown keys are tolerated; a wrong type names its key."""

from typing import TypeVar

from node_engine.components.contract import FlowComponent
from node_engine.core.values import Json
from node_engine.files import as_type

T = TypeVar("T")


def read_config(component: FlowComponent, kind: type[T]) -> T:
    given = {key: value for key, value in component.config.items() if value is not None}
    return as_type(given, kind, "config", strict=False)  # existing definitions write "3" and "true"


def as_list(value: Json) -> list[Json]:
    """A list as it is, a missing value as nothing, and anything else as one item."""
    return value if isinstance(value, list) else [] if value is None else [value]


def is_true(value: Json) -> bool:
    """Truth as people and models write it in a context."""
    return value.strip().lower() not in ("", "false", "no", "0") if isinstance(value, str) else bool(value)
