"""One run as one JSON file, with its secrets scrubbed. Breadboard's own exports can be read too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from node_engine.core import events as ev
from node_engine.core.errors import DefinitionError
from node_engine.core.history import History
from node_engine.core.journal import ChunkGuard, scrub_event
from node_engine.core.record import References, RunInfo
from node_engine.core.secrets import Vault, mask_of
from node_engine.core.values import Json, Values, decode, encode

if TYPE_CHECKING:
    from node_engine.store import Store

VERSION = "1"  # Breadboard's is "0"


class Export(Struct):
    """Events as the record has them: a `nodeend` leaves `node` and `inputs` to its `nodestart`."""

    info: RunInfo | None
    events: list[ev.Event]
    references: dict[int, References]

    def secret_names(self) -> list[str]:
        found = (name for fields in self.references.values() for each in fields.values() for _, _, name, _ in each)
        return sorted(set(found))

    def to_json(self) -> Values:
        info = self.info and msgspec.structs.replace(self.info, key=None)
        if info and info.url and info.url.startswith(here := Path.cwd().as_uri() + "/"):
            info.url = info.url.removeprefix(here) or "."  # so that it can be replayed in another checkout
        if info and info.root and Path(info.root).is_relative_to(Path.cwd()):
            info.root = os.path.relpath(info.root)
        document = {
            "$schema": "node-engine/run",
            "version": VERSION,
            "run": info,
            "secrets": {name: mask_of(name) for name in self.secret_names()},
            "references": self.references,
            "timeline": [(wire["type"], wire["data"]) for wire in (event.to_dict() for event in self.events)],
        }
        exported: Values = decode(encode(document))
        return exported

    def with_secrets(self, replacer: Callable[[str, str], str | None]) -> list[ev.Event]:
        history = History(self.events, self.references)
        secrets = {name: replacer(name, mask_of(name)) or mask_of(name) for name in self.secret_names()}
        return [history.refilled(event, secrets) if history.secrets_in(event) else event for event in self.events]


def export_stored(store: Store, run: str) -> Values:
    info = store.info(run)
    page = store.read(info)
    return Export(info, page.events, page.references).to_json()


def export_live(info: RunInfo | None, events: Iterable[ev.Event], vault: Vault) -> Export:
    export, guard = Export(None, [], {}), ChunkGuard(vault)
    if info:
        export.info = msgspec.convert(vault.mask(msgspec.to_builtins(info)), RunInfo)
    for event in (passed for each in events for passed in guard(each)):
        if isinstance(event, ev.NodeEnd):
            event = msgspec.structs.replace(event, node=None, inputs=None)
        fields, references = scrub_event(event, vault)
        export.events.append(msgspec.convert(fields, type(event)))
        if references:
            export.references[len(export.events)] = references
    return export


def read_export(document: Json, name: str = "This file") -> Export:
    if not isinstance(document, dict) or not isinstance(document.get("timeline"), list):
        raise DefinitionError(f"{name} is not an exported run. Make one with `node-engine run export`.")
    if (version := document.get("version")) not in ("0", VERSION):
        raise DefinitionError(f"{name} has format {version}, and this Node Engine reads up to {VERSION}. Upgrade it.")
    try:
        if version == "0":
            return Export(None, list(_breadboard_events(document["timeline"])), {})
        events = [ev.from_dict({"type": kind, "data": data}) for kind, data in document["timeline"]]
        info = msgspec.convert(document.get("run"), RunInfo | None)
        references = msgspec.convert(document.get("references", {}), dict[int, References], str_keys=True)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DefinitionError(f"{name} is a damaged export: {error!r}. Export the run again.") from None
    return Export(info, events, references)


def _breadboard_events(timeline: list[Json]) -> Iterable[ev.Event]:
    """There, a graph is written once and then named by its index, and a node by its id."""
    graphs: dict[int, Values] = {}
    request = ""
    for number, (kind, data) in enumerate(timeline):
        if kind == "graphstart":
            data = data | {"graph": graphs.setdefault(data["index"], data.get("graph")), "kind": "board"}
        elif kind == "nodestart":
            data = data | {"node": next(node for node in graphs[data["graph"]]["nodes"] if node["id"] == data["id"])}
        elif kind == "nodeend":
            data = data | {"node": None, "inputs": None}
            if request:
                yield ev.Answer(data["timestamp"], request, data.get("outputs") or {})
                request = ""
        elif kind in ("input", "secret"):
            request = str(number)
            data = {"bubbled": False, "path": [], "inputArguments": {}} | data | {"request": request}
        elif kind == "error" and not isinstance(data["error"], dict):
            data = data | {"error": {"error": {"message": str(data["error"])}}}
        if kind in ev.TYPES:
            yield ev.from_dict({"type": kind, "data": data})
