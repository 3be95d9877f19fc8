"""Brings a recorded run back into memory, on the definition that it began with."""

import time
from functools import partial
from typing import Any, Unpack

from msgspec.structs import replace

from node_engine.api import Settings, load_flow, make_options
from node_engine.core import events as ev
from node_engine.core.errors import ConflictError, InputError, NotFoundError, StoreError
from node_engine.core.flow import Flow, Origin
from node_engine.core.history import History
from node_engine.core.options import Options
from node_engine.core.record import FINISHED, Commit, RunInfo
from node_engine.core.run import new_id
from node_engine.core.runner import Runner
from node_engine.core.values import Json, Values, encode
from node_engine.flows.load import build
from node_engine.store import Store, default_url


def stored_flow(info: RunInfo, history: History, options: Options) -> Flow:
    """As it was recorded, so with any secret in it masked."""
    if info.origin == "component":
        raise ConflictError(f"Run {info.id} is one step of another service's flow. Resume or fork it there.")
    if history.graph is None:
        raise ConflictError(f"Run {info.id} never loaded its flow: {info.error}")
    return _build(info, options, history.graph.graph)


def _build(info: RunInfo, options: Options, definition: Json) -> Flow:
    return build(definition, Origin(info.url, info.root, info.trusted or info.kind in ("code", "dag")), options)


def restore(info: RunInfo, history: History, options: Options, flow: Flow | None = None) -> Runner:
    """A runner that has not started. `flow` stands in for code that cannot be found again by name."""
    began_with = history.start.options or {}
    options = replace(
        options,
        session_id=info.session_id,
        origin=info.origin,
        remote=info.remote,
        start=began_with.get("start"),
    )

    runner = Runner(flow or stored_flow(info, history, options), options)
    runner.current.restore(info, history)
    if not flow and history.graph and history.secrets_in(history.graph):
        runner.current.rebuild = partial(_build, info, options)
    return runner


def read_history(store: Store, run: str) -> tuple[RunInfo, History]:
    """The run's summary and events, as of one moment."""
    while True:
        info = store.info(run)
        page = store.read(info)
        if store.info(run) == info:
            return info, History(page.events, page.references)


def open_run(run: str, *, flow: Any = None, **settings: Unpack[Settings]) -> Runner:
    """A runner for a paused or interrupted run of the store. `run()` then answers it, or continues it."""
    options = make_options({**settings, "store": settings.get("store") or default_url()})
    if not isinstance(store := options.record, Store):
        raise StoreError("A run can be opened only from a store.")
    info, history = read_history(store, run)
    require_resumable(store, info)
    return restore(info, history, options, flow if flow is None else load_flow(flow, **settings))


def require_resumable(store: Store, info: RunInfo) -> None:
    if info.status in FINISHED:
        raise ConflictError(f"Run {info.id} is {info.status}, and waits on nothing. To run it again, fork it.")
    if info.status == "running" and store.owner_of(info.id) not in (None, store.database.owner()):
        raise ConflictError(f"Another process is executing run {info.id}. Try again when it has paused.")


def parse_path(path: object) -> ev.Path:
    """From a list, from text such as `2-1`, or from an inspector's id such as `e-2-1`."""
    parts = path.removeprefix("e-").split("-") if isinstance(path, str) else path
    if not isinstance(parts, (list, tuple)) or not all(type(part) in (int, str) for part in parts):
        raise InputError(f"A path is a list such as [2, 1], or text such as '2-1', not {path!r:.80}.")
    return tuple(int(part) if isinstance(part, str) and part.isdecimal() else part for part in parts)


def fork(store: Store, source: RunInfo, path: ev.Path, values: Values) -> RunInfo:
    """A new run that shares all that came before the node or call at `path`. It is left to be continued."""
    page = store.read(source)
    cut = _find(page.events, path, source)
    start = page.events[cut]
    assert isinstance(start, (ev.NodeStart, ev.CallStart))
    if values and isinstance(start, ev.CallStart):
        raise InputError(f"{start.name} is a call, whose arguments come from code. Change values at a node.")
    kept = page.events[:cut]
    earlier = {event.path for event in kept if isinstance(event, ev.NodeStart)}
    changes = [(place, change) for place, change in source.changes if place in earlier or place == start.path]
    if values:
        changes.append((start.path, dict(changes).get(start.path, {}) | values))
    moment, outputs = time.time(), [n for n, event in enumerate(kept, 1) if isinstance(event, ev.Output)]
    info = replace(
        source, id=new_id(), origin="fork", parent=source.id, created=moment, updated=moment, status="running",
        pending=[], error=None, usage={}, attempts=0, key=None, changes=changes, output_at=max(outputs, default=0),
    )  # fmt: skip
    references = {number: found for number, found in page.references.items() if number <= cut}
    store.add(Commit(info, 1, encode(kept), references, info))
    return info


def _find(events: list[ev.Event], path: ev.Path, source: RunInfo) -> int:
    """By path, or by the id of a node where that names its first execution."""
    starts = [(n, e) for n, e in enumerate(events) if isinstance(e, (ev.NodeStart, ev.CallStart))]
    wanted = ev.path_text(path)
    for number, event in starts:
        if ev.path_text(event.path) == wanted:
            return number
    for number, event in starts:
        if (event.node["id"] if isinstance(event, ev.NodeStart) else event.name) == wanted:
            return number
    nodes = [f"{ev.path_text(e.path)} ({e.node['id']})" for _, e in starts if isinstance(e, ev.NodeStart)]
    raise NotFoundError(f"Run {source.id} has no node at '{wanted}'. It has: {', '.join(nodes[:20]) or 'none'}.")
