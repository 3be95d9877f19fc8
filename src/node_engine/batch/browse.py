"""Sorts, filters and summarises a batch's lines for the pages.

A question that needs every line is answered in one pass, and the answer is kept until the batch has more lines.
"""

import threading
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import fsum
from typing import Any, Literal, TypeVar

from msgspec import Struct

from node_engine.batch.columns import NUMBERS, column, numeric_names, objects
from node_engine.batch.compare import Comparison, compare
from node_engine.core.errors import InputError
from node_engine.core.values import Json, encode
from node_engine.store.batches import ALL, FAILED, SUCCEEDED, BatchInfo, BatchStore

T = TypeVar("T")

REMEMBERED = 16  # answers
BINS = 20
MAX_HISTOGRAMS = 50
SORT_PREFIX = 64  # characters of a text that decide its place

Status = Literal["all", "succeeded", "failed"]
_ONLY = {"all": ALL, "succeeded": SUCCEEDED, "failed": FAILED}


class Histogram(Struct):
    """`counts[i]` values lie from `edges[i]` up to `edges[i + 1]`. True counts as 1."""

    count: int
    mean: float
    min: float
    median: float
    p95: float
    max: float
    edges: list[float]
    counts: list[int]


class Histograms(Struct):
    seconds: Histogram | None
    outputs: dict[str, Histogram]


class Browser:
    """Safe to use from several threads."""

    def __init__(self) -> None:
        self._answers: dict[object, Any] = {}
        self._lock = threading.Lock()

    def lines(
        self, store: BatchStore, info: BatchInfo, status: Status, search: str, sort: str, page: slice, descending: bool
    ) -> tuple[Sequence[int], int]:
        """The numbers of the lines on that page, and how many match in all."""
        if sort not in ("line", "seconds", "tokens") and not sort.startswith(("inputs.", "outputs.")):
            raise InputError(f"Lines sort by line, seconds, tokens, inputs.NAME or outputs.NAME, not '{sort:.60}'.")
        if not search and "." not in sort:
            total = {"all": info.done, "failed": info.failed, "succeeded": info.done - info.failed}[status]
            order = f"{sort} {'DESC' if descending else 'ASC'}" + ", line" * (sort != "line")
            return store.ordered(info, _ONLY[status], order, page.start, page.stop - page.start), total
        found = self._once([info], _sorted_lines, store, info, _ONLY[status], search, sort, descending)
        return found[page], len(found)

    def histograms(self, store: BatchStore, info: BatchInfo) -> Histograms:
        return self._once([info], _histograms, store, info)

    def comparison(self, store: BatchStore, a: BatchInfo, b: BatchInfo) -> tuple[Comparison, "array[int]"]:
        return self._once([a, b], compare, store, a, b)

    def _once(self, about: list[BatchInfo], work: Callable[..., T], *args: Any) -> T:
        states = [(info.id, info.created, info.done, info.status) for info in about]
        key = (work, *states, *(each for each in args if isinstance(each, (str, bool))))
        answer: T = self._answers.get(key) or work(*args)
        with self._lock:
            self._answers.pop(key, None)
            self._answers[key] = answer
            if len(self._answers) > REMEMBERED:
                del self._answers[next(iter(self._answers))]
        return answer


def _sorted_lines(
    store: BatchStore, info: BatchInfo, only: str, search: str, sort: str, descending: bool
) -> "array[int]":
    stored, _, name = sort.partition(".")
    wanted = encode(search).decode()[1:-1].casefold()  # as it stands inside JSON
    lines: list[int] = []
    values: list[Json] = []
    for page in store.pages(info, stored + ", inputs, outputs, error" * bool(search), only):
        if search:
            page = [row for row in page if wanted in b"\n".join(filter(None, row[2:])).decode().casefold()]
        lines += [row[0] for row in page]
        cells = (row[1] for row in page)
        found = [each.get(name) for each in objects(cells)] if name else cells
        values += [value if type(value) in NUMBERS or value is None else _text_key(value) for value in found]
    # Numbers, then text, and then the lines that have no value, whichever way it is sorted.
    numbers = [index for index, value in enumerate(values) if type(value) in NUMBERS]
    texts = [index for index, value in enumerate(values) if type(value) is str] if len(numbers) < len(values) else []
    order = [index for part in (numbers, texts) for index in sorted(part, key=values.__getitem__, reverse=descending)]
    order += [index for index, value in enumerate(values) if value is None]
    return array("q", map(lines.__getitem__, order))


def _text_key(value: Json) -> str:
    return (value if isinstance(value, str) else encode(value).decode())[:SORT_PREFIX].casefold()


def _histograms(store: BatchStore, info: BatchInfo) -> Histograms:
    seconds = array("d")
    outputs: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for page in store.pages(info, "seconds, outputs", ALL):
        seconds.extend([row[1] for row in page])
        rows = objects(row[2] for row in page)
        for name in numeric_names(rows):
            if name in outputs or len(outputs) < MAX_HISTOGRAMS:
                outputs[name].extend([value for value in column(rows, name) if value is not None])
    return Histograms(
        _histogram(seconds) if seconds else None, {name: _histogram(found) for name, found in outputs.items() if found}
    )


def _histogram(found: "array[float]") -> Histogram:
    values, count = sorted(found), len(found)
    low, high = values[0], values[-1]
    if high - low < BINS and all(map(float.is_integer, values)):  # a bar for each whole number
        edges = [low + step for step in range(int(high - low) + 2)]
    else:
        edges = [low + (high - low) * step / BINS for step in range(BINS if high > low else 1)] + [high]
    starts = [bisect_left(values, edge) for edge in edges[:-1]] + [count]
    counts = [after - before for before, after in pairwise(starts)]
    median = (values[(count - 1) // 2] + values[count // 2]) / 2
    return Histogram(count, fsum(values) / count, low, median, values[-(count // 20) - 1], high, edges, counts)
