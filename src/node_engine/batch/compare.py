"""Two batches, line by line: their metrics, the paired differences of their numbers, and what changed."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from math import fsum, sqrt

from msgspec import Struct

from node_engine.core.values import Json, Values, decode, encode_sorted
from node_engine.store.batches import BatchInfo, BatchStore
from node_engine.store.database import Row

NUMBERS = (int, float, bool)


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
    firsts: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    seconds: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for page in store.paired(a, b):
        result.paired += len(page)
        for line, left, right, other_inputs in page:
            result.other_inputs += other_inputs
            if left is None or right is None:
                if left is not right:
                    changed.append(line)
                continue
            before = decode(left)
            after = before if left == right else decode(right)
            if a.kind == b.kind == "steps":  # its context names its session, which is new for each line
                before.pop("session_id", None)
                after.pop("session_id", None)
            if before is not after and (before != after or encode_sorted(before) != encode_sorted(after)):
                changed.append(line)
            for name, value in before.items():
                if (
                    type(value) in NUMBERS
                    and type(other := after.get(name)) in NUMBERS
                    and abs(value) + abs(other) < 1e150
                ):
                    firsts[name].append(value)
                    seconds[name].append(other)
    result.outputs = {name: _difference(firsts[name], seconds[name]) for name in firsts}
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
    gaps = array("d", map(float.__sub__, b, a))
    mean = fsum(gaps) / count
    found = Difference(count, fsum(a) / count, fsum(b) / count, mean, None, None)
    if count > 1:
        margin = _student(count - 1) * sqrt(fsum((gap - mean) ** 2 for gap in gaps) / (count - 1) / count)
        found.low, found.high = mean - margin, mean + margin
    return found


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t: exact where its series in 1/freedom is not yet good to four digits."""
    if freedom <= 4:
        return (12.706205, 4.302653, 3.182446, 2.776445)[freedom - 1]
    return sum(term / freedom**power for power, term in enumerate((1.959964, 2.372271, 2.822499, 2.555850, 1.589534)))
