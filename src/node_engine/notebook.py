"""How flows, runs and batches show in a notebook: plain HTML and SVG, with no script and nothing from elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import islice
from math import atan2, degrees
from typing import Any
from weakref import WeakKeyDictionary

from node_engine.batch.results import COLUMNS, LineResult, columns_of
from node_engine.core import events as ev
from node_engine.core.flow import Flow
from node_engine.core.runner import Runner
from node_engine.core.secrets import SHARED, Vault
from node_engine.core.values import Json, Values, encode, sketch
from node_engine.inspect import InspectedRun, Inspector
from node_engine.inspect.tree import CallEvent, ErrorEvent, NodeEvent, SecretEvent
from node_engine.store import Store
from node_engine.store.batches import ALL, BatchInfo
from node_engine.web.layout import Box, Edge, Graph, Link, Node, layout

# A notebook is saved with all that it shows.
MAX_NODES = 300
MAX_ENTRIES = 500
MAX_ROWS = 25
MAX_TEXT = 2_000
MAX_CELL = 200

_QUIET, _BAD = 'style="opacity:.65"', 'style="color:#d9363e"'

_heard: WeakKeyDictionary[Runner, list[ev.Event]] = WeakKeyDictionary()


def remember(runner: Runner) -> None:
    """Keep the events of its latest run, which a runner itself does not."""
    events = _heard[runner] = []

    def hear(event: ev.Event) -> None:
        if isinstance(event, ev.Start):
            events.clear()
        events.append(event)

    runner.add_event_listener("*", hear)


def html(subject: Flow | Runner | InspectedRun | BatchInfo) -> str:
    if isinstance(subject, Flow):
        body = _flow(subject)
    elif isinstance(subject, BatchInfo):
        body = _batch(subject)
    else:
        body = _Tree(_inspected(subject) if isinstance(subject, Runner) else subject).html()
    # Jupyter would typeset whatever stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{body}</div>'


def _text(value: Json, limit: int = MAX_CELL, vault: Vault = SHARED) -> str:
    """Every text of the user's passes through here. It is masked first, since half a secret would not be found."""
    value = vault.mask(sketch(value))
    text = value if isinstance(value, str) else encode(value).decode()
    return escape(text if len(text) <= limit else f"{text[: limit - 1]}…")


def _heading(name: str, *facts: object) -> str:
    return f"<p><b>{_text(name)}</b> <span {_QUIET}>{' · '.join(_text(fact) for fact in facts if fact)}</span></p>"


def _tokens(usage: dict[str, int] | None) -> str:
    return f"{usage['total_tokens']:,} tokens" if usage and usage.get("total_tokens") else ""


# A flow, as a graph.


def _flow(flow: Flow) -> str:
    outline, inputs = flow.outline(), ", ".join(flow.signature().inputs.get("properties", {}))
    heading = _heading(flow.name, flow.kind, flow.description, inputs and f"inputs: {inputs}")
    if len(outline.nodes) > MAX_NODES or len(outline.edges) > 10 * MAX_NODES:
        return f"{heading}<p>{len(outline.nodes):,} nodes and their edges are too many to draw here.</p>"
    types = {node["id"]: node["type"] for node in outline.nodes}
    edges = [Edge(edge["from"], edge["to"], SHARED.mask(str(edge.get("label") or ""))[:40]) for edge in outline.edges]
    drawing = layout(Graph([Node(name) for name in types], edges))
    shapes = [*map(_link, drawing.links), *(_box(box, types[box.id]) for box in drawing.boxes)]
    width, height = drawing.width + 40, drawing.height + 4
    return (
        f'{heading}<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{_text(flow.name)}" '
        f'width="{width:g}" height="{height:g}" viewBox="-20 -2 {width:g} {height:g}" fill="currentColor" '
        f'font-family="sans-serif" text-anchor="middle">{"".join(shapes)}</svg>'
    )


def _box(box: Box, kind: str) -> str:
    return (
        f'<g transform="translate({box.x:g} {box.y:g})"><title>{_text(box.id)}</title>'
        f'<rect width="{box.width:g}" height="{box.height:g}" rx="8" fill="#4c8bf5" fill-opacity=".12" '
        f'stroke="#4c8bf5"/><text x="{box.width / 2:g}" y="20" font-size="13">{_text(box.id, 22)}</text>'
        f'<text x="{box.width / 2:g}" y="36" font-size="11" opacity=".65">{_text(kind, 26)}</text></g>'
    )


def _link(link: Link) -> str:
    (x, y), points = link.at, link.points
    if len(points) == 1:  # to itself
        points = [(x, y - 8), (x + 14, y - 8), (x + 14, y + 8), (x, y + 8)]
    (before_x, before_y), (tip_x, tip_y) = points[-2:]
    angle = degrees(atan2(tip_y - before_y, tip_x - before_x))
    return (
        f'<polyline points="{" ".join(f"{a:g},{b:g}" for a, b in points)}" fill="none" stroke="#999"/>'
        f'<path d="M0 0L-7 -3.5V3.5Z" fill="#999" transform="translate({tip_x:g} {tip_y:g}) rotate({angle:.0f})"/>'
        f'<text x="{x:g}" y="{y + 4:g}" font-size="11">{_text(link.label)}</text>'
    )


# A run, as a tree.


def _inspected(runner: Runner) -> InspectedRun:
    run, store = runner.current, runner.current.options.record
    if runner not in _heard and isinstance(store, Store) and run.journal and run.journal.saved:
        return Inspector("debug").open(runner.id, store)
    inspected = InspectedRun(True, run.info, run.vault)
    inspected.add(_heard.get(runner, ()))
    return inspected


class _Tree:
    def __init__(self, run: InspectedRun) -> None:
        self._run, self._room = run, MAX_ENTRIES

    def html(self) -> str:
        info, entries = self._run.info, self._entries(self._run.events)
        heading = _heading(info.flow, info.status if entries else "", info.id, _tokens(info.usage)) if info else ""
        questions = (self._value("waits for", each.keys or each.schema) for each in (info.pending if info else ()))
        return heading + entries + "".join(questions)

    def _entries(self, events: Sequence[NodeEvent | CallEvent | SecretEvent | ErrorEvent]) -> str:
        shown = []
        for event in events:
            if self._room or isinstance(event, ErrorEvent):
                self._room = max(self._room - 1, 0)
                shown.append(self._entry(event))
        return "".join(shown) + (f"<p {_QUIET}>{left:,} more</p>" if (left := len(events) - len(shown)) else "")

    def _entry(self, event: NodeEvent | CallEvent | SecretEvent | ErrorEvent) -> str:
        if isinstance(event, SecretEvent):
            return ""
        if isinstance(event, ErrorEvent):
            return self._failure(event.error.get("error") or event.error)
        inner: list[Any] = [*event.calls]
        values: list[tuple[str, Json]]
        if isinstance(event, NodeEvent):
            name, facts = event.node["id"], [event.node["type"]]
            values = [("inputs", event.inputs), ("outputs", event.outputs)]
            values += [(line.level, line.message) for line in event.logs[:MAX_ROWS]]
            inner += (each for graph in event.runs for each in graph.events)
        else:
            name, facts = event.name, [event.kind, _tokens(event.usage)]
            values = [("arguments", event.arguments), ("result", event.result)]
        facts.append("unfinished" if event.end is None else f"{event.end - event.start:,.1f} ms")
        body = "".join(self._value(label, value) for label, value in values if value not in (None, {}))
        return (
            f'<details{" open" if event.error else ""}><summary style="cursor:pointer;display:list-item">'
            f"<b {_BAD if event.error else ''}>{self._text(name)}</b> "
            f"<span {_QUIET}>{' · '.join(self._text(fact) for fact in facts if fact)}</span></summary>"
            f'<div style="margin-left:.3em;padding-left:1em;border-left:1px solid #9996">'
            f"{body}{self._entries(inner)}{self._failure(event.error) if event.error else ''}</div></details>"
        )

    def _value(self, label: str, value: Json) -> str:
        text = f'<code style="white-space:pre-wrap">{self._text(value)}</code>'
        return f"<div><span {_QUIET}>{self._text(label)}</span> {text}</div>"

    def _failure(self, error: Json) -> str:
        return f"<div {_BAD}>{self._text(error.get('message', error) if isinstance(error, dict) else error)}</div>"

    def _text(self, value: Json) -> str:
        return _text(value, MAX_TEXT, self._run.vault)


# A batch, as a table.


def _batch(batch: BatchInfo) -> str:
    lines = f"{batch.done:,} of {batch.total:,} lines", batch.failed and f"{batch.failed:,} failed"
    parts = [_heading(batch.labels.display_name or batch.name, batch.status, *lines, _tokens(batch.usage))]
    if batch.error:
        parts.append(f"<p {_BAD}>{_text(batch.error, MAX_TEXT)}</p>")
    if batch.metrics:
        parts.append(_table(list(batch.metrics), [batch.metrics]))
    if records := [*islice(_records(batch), MAX_ROWS)]:
        names = [name for name in columns_of(records) if name != "inputs.line_number"]
        parts.append(_table(["line", *names], [each | {"line": each["inputs.line_number"]} for each in records]))
    if batch.done > len(records) > 0:
        parts.append(f"<p {_QUIET}>The first {len(records)}. <code>Batches().frame(batch)</code> has all.</p>")
    return "".join(parts)


def _records(batch: BatchInfo) -> Iterator[Values]:
    for row in batch.source.scan(batch, COLUMNS, ALL) if batch.source else ():
        yield LineResult.of(row).record()


def _table(columns: list[str], rows: Iterable[Values]) -> str:
    def cells(tag: str, values: Iterable[Json]) -> str:
        return "".join(f'<{tag} style="text-align:left">{"" if v is None else _text(v)}</{tag}>' for v in values)

    body = "".join(f"<tr>{cells('td', map(row.get, columns))}</tr>" for row in rows)
    return f"<table><thead><tr>{cells('th', columns)}</tr></thead><tbody>{body}</tbody></table>"
