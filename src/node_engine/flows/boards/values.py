"""Values as JavaScript tests and writes them, since that is what boards were made against."""

from decimal import Decimal
from typing import TypeVar

from node_engine.core.errors import LimitError
from node_engine.core.scope import Scope
from node_engine.core.values import MAX_NESTING, Json, encode, sketch

T = TypeVar("T")

STEP_BYTES = 2**14


def truthy(value: Json) -> bool:
    return isinstance(value, (dict, list)) or bool(value)


def as_text(value: Json, indent: str = "") -> str:
    return value if isinstance(value, str) else stringify(value, indent)


def stringify(value: Json, indent: str = "", margin: str = "\n") -> str:
    """`JSON.stringify`."""
    if isinstance(value, float):
        return _number(value)
    if not isinstance(value, (dict, list)) or not value:
        return encode(sketch(value)).decode()
    inner, outer = (margin + indent, margin) if indent else ("", "")
    if isinstance(value, list):
        return f"[{inner}{f',{inner}'.join(stringify(item, indent, inner) for item in value)}{outer}]"
    colon = ": " if indent else ":"
    members = (stringify(key) + colon + stringify(value[key], indent, inner) for key in sorted(value, key=_key_order))
    return f"{{{inner}{f',{inner}'.join(members)}{outer}}}"


def _number(value: float) -> str:
    if not value or 1e-6 <= abs(value) < 1e21:
        return format(Decimal(repr(value or 0)).normalize(), "f")
    return repr(value).replace("e-0", "e-") if abs(value) < float("inf") else "null"


def _key_order(key: str) -> int:
    """An object lists its index-like keys first, in numeric order."""
    is_index = key.isascii() and key.isdigit() and len(key) < 11 and key == str(int(key))
    return min(int(key), 2**32 - 1) if is_index else 2**32 - 1


def bounded(value: T, scope: Scope) -> T:
    """For a value built from others. Its parts are shared, so a loop can double it at almost no cost."""
    seen: dict[int, tuple[int, int]] = {}

    def measure(item: Json) -> tuple[int, int]:
        size = depth = 0
        for member in item.values() if type(item) is dict else item:
            if type(member) is dict or type(member) is list:
                weight, levels = seen.get(id(member)) or seen.setdefault(id(member), measure(member))
                size, depth = size + weight, max(depth, levels)
            elif type(member) is str:
                size += len(member)
        return size + 128 + 16 * len(item), depth + 1  # about what it takes in memory

    size, depth = measure([value])
    charge(size, scope)
    if depth > MAX_NESTING:
        raise LimitError(f"'{scope.node['id']}' built a value nested more than {MAX_NESTING} deep.")
    return value


def charge(size: int, scope: Scope) -> None:
    """A large value counts as several steps, or a loop that grows one would take hours to meet the limit."""
    require_room(size, scope)
    scope.run.budget.steps -= size // STEP_BYTES


def require_room(size: int, scope: Scope) -> None:
    if size > (limit := scope.run.options.limits.value_bytes):
        raise LimitError(
            f"'{scope.node['id']}' built a value of more than {limit:,} bytes. "
            "Give the loop an exit, or raise the `value_bytes` limit."
        )
