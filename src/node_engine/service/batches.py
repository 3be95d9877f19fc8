"""Batches, for the pages: their progress, lines, traces, histograms and comparisons. Nothing here starts one."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from node_engine.batch import results
from node_engine.batch.browse import Browser, Histograms, Status
from node_engine.batch.compare import Comparison, changes
from node_engine.batch.results import LineResult
from node_engine.core.threads import in_thread
from node_engine.core.values import Values
from node_engine.service.routing import Call, Routes
from node_engine.store.batches import ALL, BatchInfo, BatchStore

routes = Routes()
_browser = Browser()

Limit = Annotated[int, Meta(ge=1, le=1000)]
Offset = Annotated[int, Meta(ge=0, lt=10**15)]


class Batch(Struct):
    id: int
    name: str
    display_name: str
    description: str | None
    tags: Values | None
    archived: bool
    status: Literal["Running", "Completed", "Failed", "Canceled"]
    flow_name: str
    kind: str
    created: float
    seconds: float
    total: int
    done: int
    failed: int
    copied: int
    usage: dict[str, int]
    metrics: Values
    error: str | None
    data: str | None
    run: str | None
    resume_from: str | None


class BatchFilter(Struct):
    limit: Limit = 50
    before: Offset = 0  # the last `id` of the previous page
    archived: bool = False


class LineFilter(Struct):
    offset: Offset = 0
    limit: Limit = 50
    status: Status = "all"
    search: Annotated[str, Meta(max_length=1000)] = ""
    sort: str = "line"
    descending: bool = False


class Lines(Struct):
    total: int  # that match
    lines: list[LineResult]


class PairFilter(Struct):
    offset: Offset = 0
    limit: Limit = 50
    changed: bool = True


def _store(call: Call) -> BatchStore:
    return BatchStore(call.service.store.database)


def _view(info: BatchInfo) -> Batch:
    labels = info.labels
    fields = {name: getattr(info, name) for name in Batch.__struct_fields__ if hasattr(info, name)}
    fields |= {name: info.request.get(name) for name in ("data", "run", "resume_from")}
    return Batch(
        display_name=labels.display_name or info.name, description=labels.description, tags=labels.tags, **fields
    )


@routes.add("GET", "/batches")
async def list_batches(call: Call, query: BatchFilter) -> list[Batch]:
    """Batches, newest first.

    For the next page, give the last one's `id` as `before`.
    """
    return [_view(info) for info in await in_thread(_store(call).newest, query.limit, query.archived, query.before)]


@routes.add("GET", "/batches/{name}")
async def get_batch(call: Call, name: str) -> Batch:
    """One batch. While it runs, its counts follow its lines."""
    return _view(await in_thread(_store(call).get, name))


@routes.add("GET", "/batches/{name}/lines")
async def batch_lines(call: Call, name: str, query: LineFilter) -> Lines:
    """A page of the lines that have ended.

    `sort` is `line`, `seconds`, `tokens`, `inputs.NAME` or `outputs.NAME`.
    `search` is text in a line's inputs, outputs or error, in any letter case.
    """

    def read(store: BatchStore) -> Lines:
        info, page = store.get(name), slice(query.offset, query.offset + query.limit)
        numbers, total = _browser.lines(store, info, query.status, query.search, query.sort, page, query.descending)
        return Lines(total, [LineResult.of(row) for row in store.pick(info, results.COLUMNS, numbers)])

    return await in_thread(read, _store(call))


@routes.add("GET", "/batches/{name}/lines/{line}/export")
async def export_line(call: Call, name: str, line: str) -> Values:
    """One line's run as one document, to inspect or replay elsewhere."""
    store = _store(call)
    return await in_thread(lambda: results.line_trace(store, store.get(name), _number(line)).to_json())


@routes.add("GET", "/batches/{name}/histograms")
async def batch_histograms(call: Call, name: str) -> Histograms:
    """How the lines' times and numeric outputs are spread."""
    store = _store(call)
    return await in_thread(lambda: _browser.histograms(store, store.get(name)))


@routes.add("GET", "/batches/{name}/compare/{other}")
async def compare_batches(call: Call, name: str, other: str, query: PairFilter) -> Comparison:
    """Two batches side by side, with a page of the rows that changed.

    With `changed=false`, the page is of all the first batch's rows.
    """

    def read(store: BatchStore) -> Comparison:
        a, b = store.get(name), store.get(other)
        comparison, changed = _browser.comparison(store, a, b)
        if query.changed:
            lines = changed[query.offset : query.offset + query.limit].tolist()
        else:
            lines = store.ordered(a, ALL, "line", query.offset, query.limit)
        return replace(comparison, rows=list(changes(store, a, b, lines)))

    return await in_thread(read, _store(call))


def _number(line: str) -> int:
    return int(line) if line.isascii() and line.isdecimal() and len(line) < 19 else -1
