"""Finds the header and the rows in CSV files and workbooks, as people save them."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO
from zipfile import BadZipFile, ZipFile

from node_engine.core.errors import InputError, LimitError
from node_engine.core.values import Values

MAX_ROW = 64 * 2**20  # characters
MAX_SHEET = 512 * 2**20  # bytes of XML
HEAD = 50  # rows among which the header is looked for

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|summe|gesamt|totale?):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+0-9.,%$€£ ]*")

Cells = tuple[int, Sequence[Any]]  # with the number of the line that they start on


class Row(NamedTuple):
    source: str
    number: int
    values: Values

    @property
    def place(self) -> str:
        return f"{self.source} {self.number}"


def column_key(name: str) -> str:
    """What two spellings of a column's name have in common: 'Chat History' is `chat_history`."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name)).casefold()


def require_small(size: int, source: str, number: int) -> None:
    if size > MAX_ROW:
        advice = "Keep large data in files, and name them."
        raise LimitError(f"{source} {number}: a row may hold up to {MAX_ROW >> 20} MB. {advice}")


def _lines(text: TextIO, source: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
        require_small(len(line), source, number)
        yield line


def _require_small_parts(file: Path) -> None:
    """The reader holds a sheet whole, and a small file can unpack to any size."""
    with suppress(BadZipFile), ZipFile(file) as book:  # .xls is not packed
        if any(part.file_size > MAX_SHEET for part in book.infolist()):
            raise LimitError(f"{file} has a sheet of over {MAX_SHEET >> 20} MB when unpacked. Save it as CSV.")


def read_delimited(text: TextIO, name: str, usual: str, wanted: set[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    source = f"{name}, line"
    lines = _lines(text, source)
    head = list(islice(lines, 4 * HEAD))
    if head and (declared := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)):  # Excel's hint
        head[0], separator = "\n", declared[1]
    else:
        separator = max(dict.fromkeys(usual + ",;\t|"), key=lambda each: _fit(head, each, wanted))
    return _table(_split(chain(head, lines), separator, name), source, wanted)


def _fit(head: list[str], separator: str, wanted: set[str]) -> tuple[int, int]:
    """How many wanted columns this separator finds, and how many rows it cuts as it does the header."""
    rows: list[Cells] = []
    with suppress(csv.Error):
        rows += _filled(enumerate(csv.reader(head, delimiter=separator, skipinitialspace=True)))
    if not rows:
        return 0, 0
    header = rows[_header_at(rows, wanted)][1]
    return _matches(header, wanted), sum(len(cells) == len(header) > 1 for _, cells in rows)


def _split(lines: Iterator[str], separator: str, name: str) -> Iterator[Cells]:
    head = list(islice(lines, HEAD))
    # Spaces after separators are padding only in a file that has them on every line.
    padded = all(line.count(separator) == line.count(f"{separator} ") for line in head) and len(head) > 1
    reader = csv.reader(chain(head, lines), delimiter=separator, strict=True, skipinitialspace=padded)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {start}: a quoted cell is not closed where it should be ({error}). "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def read_workbook(file: Path, wanted: set[str]) -> Iterator[Row]:
    """The first visible sheet among those that have the most of the wanted columns."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

    def cells_of(sheet: str) -> Iterator[Cells]:
        found = book.get_sheet_by_name(sheet, load_merged_cells=False)
        rows: Iterable[Any] = found.iter_rows(preserve_errors=True) if found.start else ()
        source = f"{file}, sheet '{sheet}', row"
        for number, row in enumerate(rows, 1):
            require_small(sum(len(each) for each in row if type(each) is str), source, number)
            yield number, [each.value if type(each) is CellError else _whole(each) for each in row]

    def fit(sheet: str) -> int:
        return max((_matches(cells, wanted) for _, cells in islice(_filled(cells_of(sheet)), HEAD)), default=-1)

    _require_small_parts(file)
    try:
        with CalamineWorkbook.from_path(file) as book:
            sheets = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            for sheet in [max(sheets, key=fit)] if len(sheets) > 1 else sheets:
                yield from _table(cells_of(sheet), f"{file}, sheet '{sheet}', row", wanted)
    except CalamineError as error:
        raise InputError(f"{file} is not a workbook that can be read: {error}. Save it again as .xlsx.") from None


def _whole(cell: Any) -> Any:
    """A workbook holds 3 as 3.0."""
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell


def _table(cells: Iterable[Cells], source: str, wanted: set[str]) -> Iterator[Row]:
    rows = _filled(cells)
    if not (head := list(islice(rows, HEAD))):
        return
    at = _header_at(head, wanted)
    header = head[at][1]
    names = _names(header, f"{source} {head[at][0]}", wanted)
    width, last = len(names), head[at]
    for number, row in chain(head[at + 1 :], rows):
        if row == header and width > 1:  # files joined end to end
            continue
        last = number, row
        if len(row) < width or (len(row) > width and _count(row[width:])):
            raise InputError(
                f"{source} {number}: the header has {width} columns, and this row has {len(row)}. "
                "Put a cell that holds the separator in quotes, and remove any notes below the table."
            )
        values = dict(zip(names, row, strict=False))
        values.pop("", None)
        yield Row(source, number, values)
    label, *figures = (str(cell).strip() for cell in last[1] if cell != "")
    if last != head[at] and _TOTAL.fullmatch(label) and figures and all(map(_FIGURE.fullmatch, figures)):
        raise InputError(
            f"{source} {last[0]}: the last row looks like a total ('{label}'). Remove it, or if it is data, move it up."
        )


def _names(header: Sequence[Any], place: str, wanted: set[str]) -> list[str]:
    names = [str(cell).strip() for cell in header]
    while not names[-1]:
        names.pop()
    seen: set[str] = set()
    for name in filter(None, names):
        if name in seen and (not wanted or column_key(name) in wanted):
            raise InputError(f"{place}: two columns are named '{name}'. Rename one.")
        seen.add(name)
    return names


def _header_at(head: Sequence[Cells], wanted: set[str]) -> int:
    """The first row with the most wanted names. Failing that, the first that is more than a title."""
    matches = [_matches(cells, wanted) for _, cells in head]
    counts, best = [_count(cells) for _, cells in head], matches.index(max(matches))
    # One matching cell below rows that are just as full is a value, which happens to spell a wanted name.
    if matches[best] > 1 or (matches[best] and (counts[best] == 1 or max(counts[:best], default=0) < counts[best])):
        return best
    usual = max(counts[-10:], key=counts.count)
    return next(index for index, count in enumerate(counts) if count >= usual or 2 * count > usual + 1)


def _matches(cells: Sequence[Any], wanted: set[str]) -> int:
    return len(wanted.intersection(column_key(cell) for cell in cells if isinstance(cell, str) and len(cell) < 500))


def _count(cells: Sequence[Any]) -> int:
    return sum(not isinstance(cell, str) or bool(cell.strip()) for cell in cells)


def _filled(rows: Iterable[Cells]) -> Iterator[Cells]:
    return (row for row in rows if any(not isinstance(cell, str) or cell.strip() for cell in row[1]))
