"""Batches and their lines. Every method blocks."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any, Literal, cast

import msgspec
from msgspec import Struct

from node_engine.core.display import as_html
from node_engine.core.errors import ConflictError, NotFoundError, suggest
from node_engine.core.values import Json, Values, decode, encode
from node_engine.store import sessions
from node_engine.store.database import PATIENCE, BusyError, Cursor, Database, Row

PAGE = 2000  # lines read, copied or deleted at a time
PAGE_BYTES = 8 * 2**20

SUCCEEDED, FAILED, ALL = "error IS NULL", "error IS NOT NULL", "1 = 1"

_LINE = "line, inputs, outputs, error, seconds, tokens, fingerprint"
_BATCH = "SELECT id, archived, owner, labels, info FROM batches"


class Labels(Struct, forbid_unknown_fields=True):
    display_name: str | None = None
    description: str | None = None
    tags: Values | None = None


class BatchInfo(Struct, kw_only=True, dict=True):
    """A batch at a glance. While it runs, the counts are saved together with the lines."""

    name: str
    created: float
    # Failed means that it could not run its lines. Canceled means that it was stopped, or its process died.
    status: Literal["Running", "Completed", "Failed", "Canceled"] = "Running"
    flow_name: str = ""
    kind: str = ""
    url: str | None = None  # of its flow
    folder: str = ""  # of its log and its output files
    request: Values = {}  # what it was asked to do, without secrets
    data_digest: str | None = None
    columns: list[str] = []  # that it looked for in its data, which is how the header was found
    rows: int = 0  # in its data; a line that failed in its base run is a row, and no line
    total: int = 0
    planned: bool = False  # its data is read, and it has all that it takes from the batch that it resumes
    done: int = 0  # failed and copied lines too
    failed: int = 0
    copied: int = 0  # from the batch that it resumes
    usage: dict[str, int] = {}
    seconds: float = 0
    metrics: Values = {}
    error: str | None = None

    id: int = 0
    archived: bool = False
    labels: Labels = msgspec.field(default_factory=Labels)

    source = cast("BatchStore | None", None)  # not a field: where a notebook reads its lines
    _repr_html_ = as_html


class Finished(Struct, array_like=True, gc=False):
    """A line as it is saved. Its bytes are scrubbed JSON."""

    line: int
    inputs: bytes
    outputs: bytes | None
    error: bytes | None
    seconds: float = 0
    usage: dict[str, int] = {}
    fingerprint: int = 0  # of its inputs, before they were scrubbed
    kept: bytes | None = None
    trace: bytes = b"[]"


class BatchStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    # Batches.

    def add(self, info: BatchInfo, definition: Json) -> None:
        row = (info.name, self.database.owner(), encode(info.labels), encode(info), encode(definition))
        sql = "INSERT INTO batches (name, archived, owner, labels, info, definition) VALUES (?, 0, ?, ?, ?, ?)"
        try:
            self.database.write(lambda cursor: cursor.execute(sql, row))
        except ConflictError:
            raise taken(info.name) from None
        info.id, info.source = self.get(info.name).id, self

    def find(self, name: str) -> BatchInfo | None:
        rows = self.database.query(f"{_BATCH} WHERE name = ?", (sessions.name(name),))
        return self._info(rows[0]) if rows else None

    def get(self, name: str) -> BatchInfo:
        if info := self.find(name):
            return info
        hint = suggest(name, (each.name for each in self.newest(200, None)))
        raise NotFoundError(f"There is no batch '{name}' in this store.{hint} `node-engine run list` lists them.")

    def newest(self, limit: int | None, archived: bool | None, before: int | None = None) -> list[BatchInfo]:
        wanted = (0, 1) if archived is None else (int(archived),) * 2
        sql = f"{_BATCH} WHERE archived IN (?, ?) AND id < ? ORDER BY id DESC LIMIT ?"
        rows = self.database.query(sql, (*wanted, before or 2**62, 2**62 if limit is None else max(limit, 0)))
        return [self._info(row) for row in rows]

    def _info(self, row: Row) -> BatchInfo:
        number, archived, owner, labels, data = row
        info = msgspec.json.decode(data, type=BatchInfo)
        if info.status == "Running" and not self.database.is_alive(owner):
            # It may have ended, and its process too, since the row was read.
            for (data,) in self.database.query("SELECT info FROM batches WHERE id = ?", (number,)):
                info = msgspec.json.decode(data, type=BatchInfo)
            if info.status == "Running":
                info.status, info.error = "Canceled", f"Its process died after {info.done:,} of {info.total:,} lines."
        info.id, info.archived, info.labels = number, bool(archived), msgspec.json.decode(labels, type=Labels)
        info.source = self
        return info

    def definition(self, info: BatchInfo) -> Json:
        return decode(self.database.query("SELECT definition FROM batches WHERE id = ?", (info.id,))[0][0])

    def relabel(self, info: BatchInfo) -> None:
        row = (int(info.archived), encode(info.labels), info.id)
        self.database.write(
            lambda cursor: cursor.execute("UPDATE batches SET archived = ?, labels = ? WHERE id = ?", row)
        )

    def delete(self, info: BatchInfo) -> None:
        def delete_lines(start: int, cursor: Cursor) -> None:
            for table in ("batch_lines", "batch_traces"):
                cursor.execute(f"DELETE FROM {table} WHERE batch = ? AND line < ?", (info.id, start + PAGE))

        last = self.database.query("SELECT COALESCE(MAX(line), 0) FROM batch_lines WHERE batch = ?", (info.id,))
        for start in range(0, last[0][0] + 1, PAGE):  # in parts, so that live runs get their turn
            self.database.write(partial(delete_lines, start))
        self.database.write(lambda cursor: cursor.execute("DELETE FROM batches WHERE id = ?", (info.id,)))

    # Lines.

    def save(self, info: BatchInfo, lines: Sequence[Finished] = ()) -> None:
        """Add lines, and the counts that include them. Saving a line twice keeps the first."""
        batch = info.id
        rows = [
            (batch, f.line, f.inputs, f.outputs, f.error, f.seconds, f.usage.get("total_tokens", 0), f.fingerprint)
            for f in lines
        ]
        traces = [(batch, f.line, f.kept, f.trace) for f in lines]

        def add(cursor: Cursor) -> None:
            cursor.executemany("INSERT INTO batch_lines VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)
            cursor.executemany("INSERT INTO batch_traces VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", traces)

        self._with_info(info, add)

    def copy(self, source: BatchInfo, info: BatchInfo, lines: Sequence[int]) -> None:
        """Give `info` these lines of `source`. They are in order."""
        spans = ([line for _, line in span] for _, span in groupby(enumerate(lines), lambda each: each[1] - each[0]))
        rows = [(info.id, source.id, span[0], span[-1]) for span in spans]

        def add(cursor: Cursor) -> None:
            for table, columns in (("batch_lines", _LINE), ("batch_traces", "line, kept, trace")):
                chosen = f"SELECT ?, {columns} FROM {table} WHERE batch = ? AND line BETWEEN ? AND ?"
                cursor.executemany(f"INSERT INTO {table} {chosen} ON CONFLICT DO NOTHING", rows)

        self._with_info(info, add)

    def _with_info(self, info: BatchInfo, work: Callable[[Cursor], None]) -> None:
        def both(cursor: Cursor) -> None:
            work(cursor)
            cursor.execute("UPDATE batches SET info = ? WHERE id = ?", (encode(info), info.id))

        deadline = time.monotonic() + PATIENCE
        while True:  # doing it twice does no harm, so a commit of unknown fate can be tried again
            try:
                return self.database.write(both)
            except BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def scan(self, info: BatchInfo, columns: str, only: str = ALL, table: str = "batch_lines") -> Iterator[Row]:
        """`line` and then `columns`, in line order and in flat memory. Both arguments are SQL of our own."""
        return chain.from_iterable(self.pages(info, columns, only, table))

    def pages(self, info: BatchInfo, columns: str, only: str, table: str = "batch_lines") -> Iterator[list[Row]]:
        """As `scan`, a page at a time."""
        return self._pages(f"SELECT line, {columns} FROM {table} AS a WHERE {only}", a=info)

    def paired(self, a: BatchInfo, b: BatchInfo) -> Iterator[list[Row]]:
        """Pages of the lines that both have: the number, the outputs of each, and whether their inputs differ."""
        columns = "a.line, a.outputs, b.outputs, a.fingerprint <> b.fingerprint"
        both = "batch_lines AS a CROSS JOIN batch_lines AS b WHERE b.line = a.line"
        return self._pages(f"SELECT {columns} FROM {both}", a=a, b=b)

    def _pages(self, select: str, **batches: BatchInfo) -> Iterator[list[Row]]:
        """After the first, pages are sized so that long lines do not fill the memory."""
        tests = "".join(f" AND {table}.batch = ? AND {table}.line > ?" for table in batches)
        sql = f"{select}{tests} ORDER BY a.line LIMIT ?"
        last, size = -1, 20
        while rows := self.database.query(
            sql, [*(each for info in batches.values() for each in (info.id, last)), size]
        ):
            yield rows
            longest = max(len(cell) if type(cell) is bytes else 1 for row in rows[:: size // 20 + 1] for cell in row)
            last, size = rows[-1][0], max(min(PAGE, PAGE_BYTES // longest), 1)

    def ordered(self, info: BatchInfo, only: str, order: str, offset: int, limit: int) -> list[int]:
        sql = f"SELECT line FROM batch_lines WHERE batch = ? AND {only} ORDER BY {order} LIMIT ? OFFSET ?"
        return [line for (line,) in self.database.query(sql, (info.id, limit, offset))]

    def pick(self, info: BatchInfo, columns: str, lines: Sequence[int]) -> Iterator[Row]:
        """As `scan`, for those lines and in their order."""
        for start in range(0, len(lines), 500):
            part = lines[start : start + 500]
            sql = f"SELECT line, {columns} FROM batch_lines WHERE batch = ? AND line IN ({', '.join('?' * len(part))})"
            found = {row[0]: row for row in self.database.query(sql, (info.id, *part))}
            yield from (found[line] for line in part if line in found)

    def trace(self, info: BatchInfo, line: int) -> Any:
        sql = "SELECT trace FROM batch_traces WHERE batch = ? AND line = ?"
        if 0 <= line < 2**62 and (rows := self.database.query(sql, (info.id, line))):
            return rows[0][0]
        raise NotFoundError(f"The batch '{info.name}' has no finished line {line}.")


def taken(name: str) -> ConflictError:
    return ConflictError(f"There is already a batch '{name}'. Choose another name, or delete that one.")
