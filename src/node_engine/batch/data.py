"""Reads rows from the files, folders and tables that users bring, one row at a time."""

import datetime as dt
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import chain, islice
from math import isfinite
from pathlib import Path
from typing import Any, TextIO
from uuid import UUID

from node_engine.batch.tables import Row, column_key, read_delimited, read_workbook, require_small
from node_engine.core.errors import InputError, LimitError, NotJsonError, missing_extra, suggest
from node_engine.core.values import SCALARS, Json, plain

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
DELIMITED = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
ENDINGS = (".jsonl", ".ndjson", ".json", ".parquet", *DELIMITED, *WORKBOOKS)

_GAP = re.compile(r"[\s,\ufeff]*")


def data_files(path: Path) -> list[Path]:
    """The file itself, or those on the shallowest level of a folder that has any."""
    if not path.exists():
        near = (each.name for each in path.parent.glob("*"))
        raise InputError(f"There is no data file {path}.{suggest(path.name, near)}")
    level = [path]
    while path.is_dir():
        inside = (each for folder in level if folder.is_dir() for each in folder.iterdir())
        level = sorted((each for each in inside if not each.name.startswith((".", "~$", "__MACOSX"))), key=_natural)
        if found := [each for each in level if each.suffix.lower() in ENDINGS and each.is_file()]:
            return found
        if not level:
            raise InputError(f"The folder {path} holds no data: no file ends in {', '.join(ENDINGS)}.")
    return level


def _natural(path: Path) -> list[Any]:
    """Puts part2 before part10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split("([0-9]+)", str(path)))]


def digest_of(path: Path) -> str:
    from hashlib import file_digest, sha256

    total = sha256()
    for file in data_files(path):
        with file.open("rb") as opened:
            total.update(file_digest(opened, "sha256").digest())
    return total.hexdigest()[:32]


def read_rows(path: Path, wanted: Collection[str] = ()) -> Iterator[Row]:
    """The rows of a file or folder. The names of the `wanted` columns help to find a table's header."""
    keys = {column_key(name) for name in wanted}
    for file in data_files(path):
        try:
            yield from _read_file(file, keys)
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from None
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror or error}.") from None


def _read_file(file: Path, wanted: set[str]) -> Iterator[Row]:
    ending = file.suffix.lower()
    if ending in WORKBOOKS:
        for row in read_workbook(file, wanted):
            yield row._replace(values=_as_json(row.values, row.place))
    elif ending == ".parquet":
        yield from rows_in_memory(_read_parquet(file), f"{file}, row")
    else:
        with file.open(encoding="utf-8-sig", newline="" if ending in DELIMITED else None) as text:
            if ending in DELIMITED:
                yield from read_delimited(text, str(file), DELIMITED[ending], wanted)
            else:
                rows = _read_json(text, f"{file}, line")
                yield from _unwrapped(rows, wanted) if ending == ".json" else rows


def _read_json(text: TextIO, source: str) -> Iterator[Row]:
    """Objects, one after another or in a list. A list is never held whole."""
    parse = json.JSONDecoder(parse_constant=lambda _: None).raw_decode  # Python writes an empty cell as NaN
    buffer, at, counted, line, in_list = "", 0, 0, 1, False
    while True:
        at = _GAP.match(buffer, at).end()  # type: ignore[union-attr]
        line, counted = line + buffer.count("\n", counted, at), at
        if buffer.startswith("]" if in_list else "[", at):
            at, in_list = at + 1, not in_list
            continue
        try:
            value, end = parse(buffer, at)
        except json.JSONDecodeError as error:
            require_small(len(buffer) - at, source, line)
            cut_short = error.pos > len(buffer) - 16 or error.msg.startswith("Unterminated")
            if cut_short and (more := text.read(max(2**18, len(buffer) - at))):
                buffer, at, counted = buffer[at:] + more, 0, 0
                continue
            if at == len(buffer) and not in_list:
                return
            reached = line + buffer.count("\n", at, error.pos)
            detail = error.msg.removesuffix(" at") + (f", on line {reached}" if reached != line else "")
            raise InputError(f"{source} {line}: this is not valid JSON ({detail}).") from None
        except (RecursionError, ValueError):
            raise LimitError(f"{source} {line}: this row is nested too deep, or holds a huge number.") from None
        require_small(end - at, source, line)
        at = end
        if type(value) is not dict:
            raise InputError(
                f'{source} {line}: a row must be an object such as {{"name": "value"}}, not {value!r:.40}.'
            )
        yield Row(source, line, value)


def _unwrapped(rows: Iterator[Row], wanted: set[str]) -> Iterator[Row]:
    """A file that is one object may hold its rows under a key, or column by column as pandas saves them."""
    first = list(islice(rows, 2))
    if len(first) != 1:
        return chain(first, rows)
    source, whole = first[0].source.removesuffix("line") + "row", first[0].values
    columns = list(whole.values())
    if columns and all(type(c) is dict and c and c.keys() == columns[0].keys() for c in columns):
        if all(map(str.isdigit, columns[0])):
            return rows_in_memory(({name: whole[name][index] for name in whole} for index in columns[0]), source)
    elif not wanted & set(map(column_key, whole)):
        tables = [c for c in columns if type(c) is list and c and all(type(item) is dict for item in c)]
        if len(tables) == 1:
            return rows_in_memory(tables[0], source)
    return iter(first)


def _read_parquet(file: Path) -> Iterator[Any]:
    try:
        import pyarrow  # type: ignore[import-untyped]
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        raise missing_extra(f"Reading {file.name}", "parquet") from None
    try:
        with pyarrow.parquet.ParquetFile(file) as table:
            for part in table.iter_batches(1000):
                yield from part.to_pylist(maps_as_pydicts="strict")
    except pyarrow.ArrowException as error:
        raise InputError(f"{file} is not a parquet file that can be read: {error}") from None


def rows_in_memory(data: Iterable[Any], source: str = "The data, row") -> Iterator[Row]:
    """Any iterable of mappings, or a DataFrame."""
    if isinstance(data, Mapping):
        raise InputError("The data is one mapping. Give a list of them, one for each row.")
    for number, row in enumerate(_frame_rows(data) if hasattr(data, "itertuples") else data, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"{source} {number}: a row must be a dict of columns, not {row!r:.40}.")
        yield Row(source, number, _as_json(row, f"{source} {number}"))


def _frame_rows(frame: Any) -> Iterator[Any]:
    if any(frame.index.names):  # a named index is a column to its owner
        frame = frame.reset_index(allow_duplicates=True)
    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise InputError(f"The DataFrame has two columns named '{max(names, key=names.count)}'. Rename one.")
    return (dict(zip(names, cells, strict=True)) for cells in frame.itertuples(index=False, name=None))


def _as_json(row: Mapping[Any, Any], place: str) -> Json:
    try:
        return plain({str(name): _cell(value) for name, value in row.items()}, "row")
    except (NotJsonError, RecursionError) as error:
        raise InputError(f"{place}: {error}") from None


def _cell(value: Any) -> Any:
    """A table's own types as JSON: what is missing is None, and dates are ISO 8601."""
    if isinstance(value, float):
        return None if value != value else value if isfinite(value) else str(value)
    if type(value) in SCALARS:
        return value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Mapping):
        return {key: _cell(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_cell(item) for item in value]
    if isinstance(value, (dt.date, dt.time)):
        return value.isoformat()
    if isinstance(value, (Decimal, UUID, dt.timedelta)):
        return str(value)
    return _cell(value.tolist()) if hasattr(value, "tolist") else value  # numpy's scalars and arrays
