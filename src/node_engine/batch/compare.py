"""Two batches, line by line: their metrics, the paired differences of their numbers, and what changed."""

from array import array
from collections.abc import Iterator
from itertools import compress
from math import dist, fsum, sqrt
from operator import sub

from msgspec import Struct

from node_engine.batch.columns import column, numeric_names, objects
from node_engine.core.values import Json, Values, decode, encode_sorted
from node_engine.store.batches import BatchInfo, BatchStore
from node_engine.store.database import Row


class Difference(Struct):
    """Of one numeric output, over the lines that have it in both batches. True counts as 1."""

    pairs: int
    mean_a: float
    mean_b: float
    difference: float  # b - a
    low: float | None  # the 95% confidence interval, by Student's t; None for a single pair
    high: float | None


class Change(Struct):
    line: int
    inputs: Values
    a: Values | None  # the outputs; None where the line failed, or did not run
    b: Values | None
    error_a: str | None
    error_b: str | None


class Comparison(Struct):
    a: str
    b: str
    metrics: dict[str, dict[str, Json]]  # each has `a`, `b` and, for numbers, `difference`
    outputs: dict[str, Difference]
    paired: int  # lines that ended in both
    only_a: int
    only_b: int
    other_inputs: int  # paired lines whose inputs differ: usual in evaluations, and else a sign of other data
    changed: int
    rows: list[Change] = []


def compare(store: BatchStore, a: BatchInfo, b: BatchInfo) -> tuple[Comparison, "array[int]"]:
    """Also gives the numbers of the lines that changed."""
    result, changed = Comparison(a.name, b.name, _metrics(a.metrics, b.metrics), {}, 0, 0, 0, 0, 0), array("q")
    numbers: dict[str, tuple[array[float], array[float]]] = {}
    for page in store.paired(a, b):
        lines, left, right, other_inputs = zip(*page, strict=True)
        result.paired += len(lines)
        result.other_inputs += sum(other_inputs)
        before, after = objects(left), objects(right)
        if a.kind == b.kind == "steps":  # its context names its session, which is new for each line
            for outputs in before + after:
                outputs.pop("session_id", None)
        changed.extend(
            line
            for line, one, other, x, y in zip(lines, left, right, before, after, strict=True)
            # To Python, 1 and True are equal.
            if one != other and (x != y or not one or not other or encode_sorted(x) != encode_sorted(y))
        )
        for name in numeric_names(before):
            xs, ys = column(before, name), column(after, name)
            both = [x is not None and y is not None for x, y in zip(xs, ys, strict=True)]
            firsts, seconds = numbers.setdefault(name, (array("d"), array("d")))
            firsts.extend(compress(xs, both))
            seconds.extend(compress(ys, both))
    result.outputs = {name: _difference(*pairs) for name, pairs in numbers.items() if pairs[0]}
    result.only_a, result.only_b = max(a.done - result.paired, 0), max(b.done - result.paired, 0)
    result.changed = len(changed)
    return result, changed


def changes(store: BatchStore, a: BatchInfo, b: BatchInfo, lines: list[int]) -> Iterator[Change]:
    def parts(row: Row | None) -> tuple[Values | None, str | None]:
        return (row[2] and decode(row[2]), row[3] and decode(row[3])["message"]) if row else (None, None)

    left, right = ({row[0]: row for row in store.pick(each, "inputs, outputs, error", lines)} for each in (a, b))
    for line in lines:
        if row := right.get(line) or left.get(line):
            (before, error_a), (after, error_b) = parts(left.get(line)), parts(right.get(line))
            yield Change(line, decode(row[1]), before, after, error_a, error_b)


def _metrics(a: Values, b: Values) -> dict[str, dict[str, Json]]:
    found: dict[str, Values] = {name: {"a": a.get(name), "b": b.get(name)} for name in a | b}
    for pair in found.values():
        if type(pair["a"]) in (int, float) and type(pair["b"]) in (int, float):
            pair["difference"] = pair["b"] - pair["a"]
    return found


def _difference(a: "array[float]", b: "array[float]") -> Difference:
    count = len(a)
    gaps = list(map(sub, b, a))
    mean = fsum(gaps) / count
    found = Difference(count, fsum(a) / count, fsum(b) / count, mean, None, None)
    if count > 1:
        margin = _student(count - 1) * dist(gaps, [mean] * count) / sqrt(count * (count - 1))
        found.low, found.high = mean - margin, mean + margin
    return found


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t: exact where its series in 1/freedom is not yet good to four digits."""
    if freedom <= 4:
        return (12.706205, 4.302653, 3.182446, 2.776445)[freedom - 1]
    return sum(term / freedom**power for power, term in enumerate((1.959964, 2.372271, 2.822499, 2.555850, 1.589534)))
