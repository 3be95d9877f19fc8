"""Batches as tables for a terminal."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from rich import box
from rich.console import Console
from rich.table import Column, Table

from node_engine.batch.compare import Change, Comparison
from node_engine.batch.progress import as_text
from node_engine.core.values import Json, Values, encode, encode_sorted
from node_engine.store.batches import BatchInfo

MAX_CELL = 2000  # characters

_console = Console(markup=False, emoji=False, highlight=False)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Json]], *, lines: bool = False) -> None:
    headers = (Column(as_text(name), overflow="fold") for name in columns)
    table = Table(*headers, box=box.SQUARE if lines else box.SIMPLE_HEAD, show_lines=lines)
    for row in rows:
        table.add_row(*map(_cell, row))
    _console.print(table)


def _cell(value: Json) -> str:
    text = value if isinstance(value, str) else encode(value).decode()
    return as_text(text if len(text) <= MAX_CELL else text[:MAX_CELL] + "…")


def print_batches(batches: Iterable[BatchInfo]) -> None:
    def row(info: BatchInfo) -> list[Json]:
        created = f"{datetime.fromtimestamp(info.created):%Y-%m-%d %H:%M}"
        return [info.name, info.flow_name, info.status, f"{info.done:,}/{info.total:,}", info.failed, created]

    print_table(["name", "flow", "status", "lines", "failed", "created"], map(row, batches))


def print_comparison(found: Comparison) -> None:
    if found.metrics:
        rows = [[name, each["a"], each["b"], _number(each.get("difference"))] for name, each in found.metrics.items()]
        print_table(["metric", found.a, found.b, "difference"], rows)
    if found.outputs:
        rows = [
            [name, d.pairs, f"{d.mean_a:.4g}", f"{d.mean_b:.4g}", _number(d.difference), _interval(d.low, d.high)]
            for name, d in found.outputs.items()
        ]
        print_table(["output", "pairs", f"mean of {found.a}", f"mean of {found.b}", "difference", "95% interval"], rows)
    if found.rows:
        rows = [[change.line, change.inputs, *_sides(change)] for change in found.rows]
        print_table(["line", "inputs", found.a, found.b], rows, lines=True)
    shown = f" The first {len(found.rows):,} are shown." if 0 < len(found.rows) < found.changed else ""
    _console.print(f"{found.changed:,} of {found.paired:,} lines changed.{shown}")
    if found.only_a or found.only_b:
        _console.print(f"Left out: {found.only_a:,} lines only in {found.a}, and {found.only_b:,} only in {found.b}.")
    if found.other_inputs:
        _console.print(f"Lines are paired by number, and {found.other_inputs:,} pairs have different inputs.")


def _sides(change: Change) -> list[str]:
    """Only the outputs that differ."""

    def side(own: Values | None, other: Values | None, error: str | None) -> str:
        if own is None:
            return f"(Failed) {error}"
        same = {
            name for name, v in (other or {}).items() if name in own and encode_sorted(own[name]) == encode_sorted(v)
        }
        return "\n".join(f"{name}: {encode(value).decode()}" for name, value in own.items() if name not in same)

    return [side(change.a, change.b, change.error_a), side(change.b, change.a, change.error_b)]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:+.4g}"


def _interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{_number(low)} to {_number(high)}"
