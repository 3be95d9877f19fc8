"""Reads all of a batch's data before any line runs, so that a bad row costs nothing.

The lines to run wait in a temporary file. Memory stays flat, and an edit of the data changes nothing under way.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec

from node_engine.batch.data import digest_of, read_rows
from node_engine.batch.mapping import DATA, INPUTS, OUTPUTS, Mapper, Work
from node_engine.batch.messages import frame, frames
from node_engine.core.errors import InputError, NotJsonError
from node_engine.core.values import Values, decode, encode, plain
from node_engine.store.batches import PAGE, SUCCEEDED, BatchInfo, BatchStore, Finished
from node_engine.store.database import Row

Sources = tuple[int, str, dict[str, Values]]  # a line's number, its place in the data, and its columns by source


class Plan:
    def __init__(self, store: BatchStore, info: BatchInfo, say: Callable[[str], None]) -> None:
        self._store, self._info, self._say = store, info, say
        self._spool = tempfile.TemporaryFile(dir=info.folder)  # noqa: SIM115

    def make(self, mapper: Mapper, data: Path | None, base: BatchInfo | None, earlier: BatchInfo | None) -> None:
        """Count the lines, and copy those that `earlier` has done already with the same inputs."""
        info, changed = self._info, 0
        done = _Cursor(self._store.scan(earlier, "fingerprint", SUCCEEDED) if earlier else iter(()))
        info.data_digest = digest_of(data) if data else None
        same: list[int] = []
        for number, place, sources in self._sources(mapper, data, base):
            try:
                inputs, lacking = mapper.inputs(number, sources)
                work = Work.of(number, encode(plain(inputs, "row")), place, lacking)
            except (InputError, NotJsonError) as error:
                raise InputError(f"{place or f'Line {number}'}: {error}") from None
            info.total += 1
            if (found := done.at(number)) and found[1] == work.fingerprint:
                same.append(number)
                if len(same) == PAGE:
                    self._copy(earlier, same)
            else:
                changed += bool(found)
                self._spool.write(frame(work))
        mapper.check()
        if not info.total:
            raise InputError(f"The batch '{base.name}' has no line that succeeded." if base else f"{data} has no rows.")
        self._copy(earlier, same)
        if changed:
            self._say(f"{changed:,} finished lines have other inputs now, so they run again.")
        info.planned = True
        self._store.save(info)

    def lines(self, refuse: Callable[[Work, Finished], None]) -> Iterator[Work]:
        """Those that can run. The rest are given to `refuse`."""
        self._spool.seek(0)
        bodies = chain.from_iterable(frames(partial(self._spool.read, 2**16)))
        for work in map(msgspec.msgpack.Decoder(Work).decode, bodies):
            if work.lacking is None:
                yield work
            else:
                refuse(work, work.failure(InputError(f"The row has no column '{work.lacking}'.")))

    def close(self) -> None:
        self._spool.close()

    def _copy(self, earlier: BatchInfo | None, lines: list[int]) -> None:
        if earlier and lines:
            self._info.done = self._info.copied = self._info.copied + len(lines)
            self._store.copy(earlier, self._info, lines)
            lines.clear()

    def _sources(self, mapper: Mapper, data: Path | None, base: BatchInfo | None) -> Iterator[Sources]:
        info = self._info
        rows = enumerate(read_rows(data, mapper.wanted(DATA)) if data else ())
        if not base:
            for number, row in rows:
                info.rows += 1
                yield number, row.place, {DATA: row.values}
            return
        own, theirs = _Cursor(rows), _Cursor(enumerate(self._data_of(base, mapper.wanted(INPUTS))))
        for number, inputs, outputs in self._store.scan(base, "inputs, outputs", SUCCEEDED):
            sources, place = {INPUTS: decode(inputs), OUTPUTS: decode(outputs)}, ""
            if found := theirs.at(number):
                sources[INPUTS] |= found[1]
            if data:
                if not (found := own.at(number)):
                    break
                sources[DATA], place = found[1].values, found[1].place
            yield number, place, sources
        own.at(2**62)
        info.rows = base.rows
        if data and own.last + 1 != base.rows:
            raise InputError(
                f"{data} has {own.last + 1:,} rows, and the batch '{base.name}' had {base.rows:,}. "
                "They are joined by line number, so give it the data that the batch ran on."
            )

    def _data_of(self, base: BatchInfo, wanted: list[str]) -> Iterator[Values]:
        """`run.inputs` is the columns of the base's data. Where that has changed, it is only what was saved."""
        if wanted and (name := base.request.get("data")):
            if Path(name).exists() and digest_of(Path(name)) == base.data_digest:
                yield from (row.values for row in read_rows(Path(name), base.columns))
            else:
                self._say(f"{name} has changed, so run.inputs holds only the inputs that '{base.name}' saved.")


class _Cursor:
    """Walks rows that are in order of their first item."""

    def __init__(self, rows: Iterator[Row]) -> None:
        self._rows = rows
        self._row: Row | None = None
        self.last = -1

    def at(self, number: int) -> Row | None:
        while self.last < number and (row := next(self._rows, None)):
            self._row, self.last = row, row[0]
        return self._row if self.last == number else None
