"""A batch's lines as records, files and DataFrames, with their values unchanged."""

import csv
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from msgspec import Struct

from node_engine.batch.request import flow_path
from node_engine.core.errors import StoreError, missing_extra
from node_engine.core.events import Error
from node_engine.core.record import RunInfo
from node_engine.core.values import Json, Values, decode, encode
from node_engine.store.batches import SUCCEEDED, BatchInfo, BatchStore
from node_engine.store.database import Row

if TYPE_CHECKING:
    import pandas

    from node_engine.inspect.exports import Export

COLUMNS = "inputs, outputs, error, seconds, tokens"

# What a spreadsheet would run as a formula. A number with a sign is only a number.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?![-+]?[0-9.,]*\s*\Z)[-+=@\uff0b\uff0d\uff1d\uff20]")


class LineResult(Struct):
    line: int
    inputs: Values
    outputs: Values | None  # None if it failed
    error: Values | None  # `type`, `message` and, where it came from a file, the row's `place`
    seconds: float
    tokens: int

    @classmethod
    def of(cls, row: Row) -> "LineResult":
        line, inputs, outputs, error, seconds, tokens = row
        return cls(line, decode(inputs), outputs and decode(outputs), error and decode(error), seconds, tokens)

    def record(self) -> Values:
        """One flat row, named as Prompt flow names its details."""
        flat = {f"inputs.{name}": value for name, value in self.inputs.items()} | {"inputs.line_number": self.line}
        flat |= {f"outputs.{name}": value for name, value in (self.outputs or {}).items()}
        return flat | {"error": self.error["message"]} if self.error else flat


def columns_of(records: Iterable[Values]) -> list[str]:
    """Inputs, outputs and then `error`, each in the order that they were first seen."""
    names: Values = {}
    for record in records:
        names |= record
    return sorted(names, key=lambda name: ("inputs", "outputs", "error").index(name.partition(".")[0]))


def describe_batch(info: BatchInfo) -> Values:
    """Prompt flow's run object, and the counts of lines."""
    request, labels = info.request, info.labels
    usage = dict.fromkeys(("total_tokens", "prompt_tokens", "completion_tokens"), 0) | info.usage
    shown: Values = {
        "name": info.name,
        "created_on": datetime.fromtimestamp(info.created).astimezone().isoformat(),
        "status": info.status,
        "display_name": labels.display_name or info.name,
        "description": labels.description,
        "tags": labels.tags,
        "properties": {
            "flow_path": flow_path(request),
            "output_path": info.folder,
            "init_kwargs": request.get("init", {}).get("init"),
            "system_metrics": usage | {"duration": round(info.seconds, 6)},
        },
        "flow_name": info.flow_name,
        "data": request.get("data"),
        "output": info.folder,
        "lines": {name: getattr(info, name) for name in ("total", "done", "failed", "copied")},
    }
    shown |= {name: request[name] for name in ("run", "resume_from", "variant") if name in request}
    if info.error:
        shown["error"] = {"message": info.error, "code": "UserError", "innerError": None}
    return shown


def line_trace(store: BatchStore, info: BatchInfo, line: int) -> "Export":
    from node_engine.batch.line import trace_events
    from node_engine.inspect.exports import Export

    events = list(trace_events(store.trace(info, line), store.definition(info)))
    result = LineResult.of(next(store.pick(info, COLUMNS, [line])))
    began, name = events[0].timestamp / 1000 if events else info.created, f"{info.name}:{line}"
    run = RunInfo(name, name, "batch", began, began + result.seconds, info.flow_name, info.kind, info.url)
    run.status, run.error = ("failed", result.error["message"]) if result.error else ("completed", None)
    if result.error and not (events and isinstance(events[-1], Error)):  # it was cut short, or never began
        events.append(Error(1000 * run.updated, {"error": result.error}))
    run.root, run.usage = info.request.get("root"), {"total_tokens": result.tokens} if result.tokens else {}
    return Export(run, events, {})


def write_output(store: BatchStore, info: BatchInfo) -> None:
    """The file that Prompt flow's users read: each successful line's outputs, with its number."""
    try:
        with Path(info.folder, "output.jsonl").open("wb") as file:
            for line, outputs in store.scan(info, "outputs", SUCCEEDED):
                file.write(b'{"line_number":%d%b\n' % (line, b"," + outputs[1:] if len(outputs) > 2 else b"}"))
    except OSError as error:
        raise StoreError(f"Cannot write {info.folder}/output.jsonl: {error.strerror}. The lines are saved.") from None


def write_jsonl(records: Iterator[Values], file: TextIO) -> None:
    file.writelines(encode(record).decode() + "\n" for record in records)


def write_csv(records: Iterator[Values], columns: list[str], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([_cell(record.get(name)) for name in columns] for record in records)


def _cell(value: Json) -> str:
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    return "" if value is None else encode(value).decode()


def frame_of(records: list[Values], columns: list[str]) -> "pandas.DataFrame":
    """A column gets a type only if all its values have it, so that no whole number turns into a float."""
    try:
        import pandas
    except ImportError:
        raise missing_extra("A DataFrame", "pandas") from None

    def series(values: list[Json]) -> "pandas.Series":
        typed = set(map(type, values)) in ({int}, {float}, {bool}, {str})
        return pandas.Series(values, dtype=None if typed else object)

    return pandas.DataFrame({name: series([record.get(name) for record in records]) for name in columns})
