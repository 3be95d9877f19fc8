"""Reads a page of stored lines column by column, which is several times quicker than line by line."""

from collections.abc import Iterable
from itertools import chain, islice, repeat

from node_engine.core.values import Json, Values, decode

NUMBERS = frozenset({int, float, bool})
MAX_COLUMNS = 200  # looked at in one page, since each row may have names of its own
HUGE = 1e150  # beyond this, a sum of squares would overflow


def objects(cells: Iterable[bytes | None]) -> list[Values]:
    """Stored inputs or outputs. A failed line's are empty."""
    found: list[Values] = decode(b"[%b]" % b",".join([cell or b"{}" for cell in cells]))
    return found


def numeric_names(rows: list[Values]) -> list[str]:
    """Those that hold a number in some row, in the order that they were first seen."""
    names = islice(dict.fromkeys(chain.from_iterable(rows)), MAX_COLUMNS)
    return [name for name in names if not NUMBERS.isdisjoint(map(type, map(dict.get, rows, repeat(name))))]


def column(rows: list[Values], name: str) -> list[Json]:
    """Each row's number, or None where it has something else."""
    values: list[Json] = [row.get(name) for row in rows]
    if NUMBERS.issuperset(map(type, values)) and min(values) > -HUGE and max(values) < HUGE:
        return values
    return [value if type(value) in NUMBERS and -HUGE < value < HUGE else None for value in values]
