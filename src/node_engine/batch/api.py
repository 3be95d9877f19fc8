"""Batches from Python. The `run` commands, `PFClient` and the HTTP routes are thin layers over this."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypedDict, Unpack

from msgspec.structs import replace

from node_engine.batch import results
from node_engine.batch.progress import LOG, as_text
from node_engine.batch.request import Request
from node_engine.batch.results import LineResult
from node_engine.core.errors import ConflictError, InputError
from node_engine.core.values import Values, plain
from node_engine.store import Store, default_url, memory_store, open_store
from node_engine.store.batches import ALL, FAILED, BatchInfo, BatchStore

if TYPE_CHECKING:
    import pandas

    from node_engine.batch.compare import Comparison

Batch = str | BatchInfo
FORMATS = ("jsonl", "csv")


class RunOptions(TypedDict, total=False):
    """docs/batches.md describes each."""

    column_mapping: Values | None
    run: Batch | None
    resume_from: Batch | None
    init: Any
    environment_variables: Values | None
    variant: str | None
    connections: Values | None
    name: str | None
    display_name: str | None
    description: str | None
    tags: Values | None
    concurrency: int | None
    one_per_process: bool
    timeout: float | None
    cluster: Any
    root: str | os.PathLike[str] | None
    components: Any
    kits: Any


class Batches:
    """The batches of one store: by default, that of the command line and the service. Every method blocks."""

    def __init__(self, store: str | Store | None = None) -> None:
        opened = open_store(store if isinstance(store, Store) else default_url(store))
        self.home = opened or memory_store()
        self.store = BatchStore(self.home.database)

    def run(
        self, flow: Any = None, data: Any = None, *, progress: bool = True, **options: Unpack[RunOptions]
    ) -> BatchInfo:
        """Run `flow` on each row of `data`. Failed lines and a failed aggregation are in the result's `error`."""
        from node_engine.batch.job import Job

        return Job(self.store, Request.of({"flow": flow, "data": data, **options}), progress).run()

    def get(self, batch: Batch) -> BatchInfo:
        return self.store.get(batch if isinstance(batch, str) else batch.name)

    def list(self, limit: int | None = 50, *, archived: bool | None = False) -> "list[BatchInfo]":
        """Newest first. With `archived=None`, archived ones too."""
        return self.store.newest(limit, archived)

    def update(
        self,
        batch: Batch,
        *,
        display_name: str | None = None,
        description: str | None = None,
        tags: Values | None = None,
        archived: bool | None = None,
    ) -> BatchInfo:
        """Change what is given. Tags are added to those that it has."""
        info = self.get(batch)
        merged = tags and (info.labels.tags or {}) | plain(tags, "tags")
        given = {"display_name": display_name, "description": description, "tags": merged or None}
        info.labels = replace(info.labels, **{name: value for name, value in given.items() if value is not None})
        info.archived = info.archived if archived is None else archived
        self.store.relabel(info)
        return info

    def delete(self, batch: Batch) -> None:
        if (info := self.get(batch)).status == "Running":
            raise ConflictError(f"The batch '{info.name}' is still running. Stop it first.")
        self.store.delete(info)
        if Path(info.folder, LOG).is_file():  # a shared store may name a folder on another machine
            shutil.rmtree(info.folder, ignore_errors=True)

    def follow(self, batch: Batch) -> BatchInfo:
        """Copy its log to stderr until it ends."""
        info = self.get(batch)
        if not (log := Path(info.folder, LOG)).is_file():
            log = Path(os.devnull)
        with log.open(encoding="utf-8", errors="replace") as file:
            while True:
                while text := file.readlines(2**16):
                    print(as_text("".join(text)), end="", file=sys.stderr, flush=True)
                if info.status != "Running":
                    return info
                time.sleep(0.2)
                info = self.get(batch)

    # Results.

    def lines(self, batch: Batch, *, failed: bool = False) -> Iterator[LineResult]:
        """Those that have ended, in order. With `failed`, only those."""
        return map(LineResult.of, self.store.scan(self.get(batch), results.COLUMNS, FAILED if failed else ALL))

    def records(self, batch: Batch, limit: int | None = None, *, failed: bool = False) -> Iterator[Values]:
        """Each line as `inputs.*`, `outputs.*` and, if it failed, `error`."""
        return islice(map(LineResult.record, self.lines(batch, failed=failed)), limit)

    def frame(self, batch: Batch, limit: int | None = None) -> "pandas.DataFrame":
        records = [*self.records(batch, limit)]
        return results.frame_of(records, results.columns_of(records))

    def export(self, batch: Batch, to: str | os.PathLike[str] | TextIO, format: str | None = None) -> None:
        """Write the records as JSONL or CSV: by the file's ending, unless `format` says."""
        info = self.get(batch)
        named = isinstance(to, (str, os.PathLike))
        format = format or (Path(to).suffix[1:].lower() if isinstance(to, (str, os.PathLike)) else "jsonl")
        if format not in FORMATS:
            raise InputError(f"A batch exports to .jsonl or .csv, not to '{to if named else format}'.")
        if not isinstance(to, (str, os.PathLike)):
            if format == "csv":
                results.write_csv(self.records(info), results.columns_of(self.records(info)), to)
            else:
                results.write_jsonl(self.records(info), to)
            return
        if (data := info.request.get("data")) and Path(to).resolve() == Path(data).resolve():
            raise InputError(f"{to} is the batch's data. Export to another file.")
        try:  # without the mark at its start, Excel does not read a CSV file as UTF-8
            with Path(to).open("w", encoding="utf-8-sig" if format == "csv" else "utf-8", newline="") as file:
                self.export(info, file, format)
        except OSError as error:
            raise InputError(f"Cannot write {to}: {error.strerror}.") from None

    def trace(self, batch: Batch, line: int) -> Values:
        """One line's run, for `Inspector.load` and `replay`."""
        return results.line_trace(self.store, self.get(batch), line).to_json()

    def compare(self, a: Batch, b: Batch, *, rows: int | None = 100) -> "Comparison":
        """Pairs their lines by number. The result holds the first `rows` that changed."""
        from node_engine.batch.compare import changes, compare

        first, second = self.get(a), self.get(b)
        comparison, changed = compare(self.store, first, second)
        comparison.rows = [*changes(self.store, first, second, changed[:rows].tolist())]
        return comparison

    def page(self, *batches: Batch) -> str:
        """The path of the service's page for one batch, or for two side by side."""
        from urllib.parse import quote

        names = [quote(self.get(batch).name, safe="") for batch in batches]
        return "/#/batches" + ("/" + "/compare/".join(names) if len(names) in (1, 2) else "")
