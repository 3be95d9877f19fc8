"""Breadboard's Run Inspector, for every kind of flow: live, from the store, or from a file."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from node_engine.core import events as ev
from node_engine.core.display import as_html
from node_engine.core.errors import StoreError
from node_engine.core.record import RunInfo, restore_nodes
from node_engine.core.secrets import Vault
from node_engine.core.values import Json, Values, sketch
from node_engine.inspect.exports import Export, export_live, read_export
from node_engine.inspect.tree import ErrorEvent, NodeEvent, SecretEvent, Tree

if TYPE_CHECKING:
    from node_engine.core.run import Run
    from node_engine.store import Store


class InspectedRun:
    graph_version = 0
    _repr_html_ = as_html

    def __init__(self, show_all: bool, info: RunInfo | None = None, vault: Vault | None = None) -> None:
        self.info = info
        self._tree = Tree(show_all)
        self._timeline: list[ev.Event] = []
        self.vault = Vault() if vault is None else vault
        self._source: Export | None = None

    def add(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._timeline.append(event)
            self._tree.add(event)

    @property
    def start(self) -> float:
        return self._tree.top.start

    @property
    def end(self) -> float | None:
        """None while it is unfinished, and after an error."""
        return self._tree.top.end

    @property
    def graph_id(self) -> str:
        return self._tree.top.graph_id

    @property
    def events(self) -> list[NodeEvent | SecretEvent | ErrorEvent]:
        return self._tree.top.events

    @property
    def edges(self) -> list[Values]:
        return self._tree.top.edges

    def current_node_event(self) -> NodeEvent | None:
        """The latest node to start, at any depth."""
        return self._tree.latest

    def stack(self) -> list[NodeEvent]:
        return self._tree.top.nodes[-1:]

    def get_event_by_id(self, event_id: str) -> NodeEvent | SecretEvent | ErrorEvent | None:
        """At any depth, hidden ones too."""
        path = tuple(int(part) if part.isdecimal() else part for part in event_id.split("-")[1:])
        return self._tree.nodes.get(path) or next((each for each in self.events if each.id == event_id), None)

    def inputs(self) -> dict[str, list[Values]] | None:
        """The replies to each top-level node that asked."""
        asked = {each.request: each for each in self._timeline if isinstance(each, ev.Input) and not each.bubbled}
        replies: dict[str, list[Values]] = {}
        for event in self._timeline:
            if isinstance(event, ev.Answer) and event.request in asked:
                replies.setdefault(asked[event.request].node["id"], []).append(event.values)
        return replies or None

    def replay(self) -> Iterator[ev.Event]:
        """The events again, as Breadboard's inspector gives them. Nothing is executed."""
        shown = (ev.GraphStart, ev.GraphEnd, ev.NodeStart, ev.NodeEnd, ev.Input, ev.Output, ev.Error)
        return (event for event in self._timeline if isinstance(event, shown))

    def serialize(self, *, keep_secrets: bool = False) -> Values:
        """The run as JSON, for `Inspector.load` and `replay`."""
        if self._source:
            return self._source.to_json()
        return export_live(self.info, self._timeline, Vault() if keep_secrets else self.vault).to_json()

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps(self.serialize(), indent=1, default=sketch), encoding="utf-8")


class Inspector:
    """An observer: `runner.add_observer(inspector)`. At "info", a board shows only its marked nodes."""

    def __init__(self, log_level: Literal["debug", "info"] = "info") -> None:
        self._show_all = log_level == "debug"
        self._runs: list[InspectedRun] = []
        self._live: InspectedRun | None = None

    def runs(self) -> list[InspectedRun]:
        """Newest first, and then those that were loaded."""
        return list(self._runs)

    def begin(self, run: Run, start: ev.Start) -> None:
        self._live = InspectedRun(self._show_all, run.info, run.vault)
        self._live.add([start])
        self._runs.insert(0, self._live)

    def observe(self, event: ev.Event) -> None:
        if self._live:
            self._live.add([event])

    def load(self, source: Json, *, secret_replacer: Callable[[str, str], str | None] | None = None) -> InspectedRun:
        """An exported run, or its file. `secret_replacer(name, mask)` gives values to put back."""
        if isinstance(source, (str, os.PathLike)):
            from node_engine.files import read_document

            return self._take(read_export(read_document(Path(source), limit=None), str(source)), secret_replacer)
        return self._take(read_export(source), secret_replacer)

    def open(self, run: str, store: str | Store | None = None) -> InspectedRun:
        """A run from a store: by default, that of the command line and the service."""
        from node_engine.store import default_url, open_store

        if not (opened := open_store(store or default_url())):
            raise StoreError("There is no store to read the run from.")
        info = opened.info(run)
        page = opened.read(info)
        return self._take(Export(info, page.events, page.references), None)

    def _take(self, export: Export, replacer: Callable[[str, str], str | None] | None) -> InspectedRun:
        run = InspectedRun(self._show_all, export.info)
        run.add(restore_nodes(export.with_secrets(replacer) if replacer else export.events, {}))
        run._source = export
        self._runs.append(run)
        return run
