"""The reading side of a run's record: what a resumed, forked or replayed run has already done."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property

import msgspec
from msgspec.structs import astuple

from node_engine.core import events as ev
from node_engine.core.errors import Halt, MismatchError
from node_engine.core.events import Event, Path, path_text
from node_engine.core.record import References
from node_engine.core.secrets import refill
from node_engine.core.values import Json, Values

# Calls that are the user's own code. Every other kind reaches outside the flow.
OWN_CODE = ("step", "trace", "flow")

_ONCE = (ev.GraphStart, ev.GraphEnd, ev.NodeStart, ev.Skip, ev.Output, ev.Preview, ev.CallStart)
_REMARKS = (ev.Log, ev.Chunk, ev.Message)


class History:
    def __init__(self, events: Iterable[Event] = (), references: Mapping[int, References] | None = None):
        self.count = 0
        self.start = ev.Start(0)
        self.graph: ev.GraphStart | None = None
        self.last: ev.Input | ev.Output | ev.Skip | None = None
        self.outputs: Values | None = None
        self.nodes: dict[Path, ev.NodeEnd] = {}
        self.calls: dict[Path, ev.CallEnd] = {}
        self.answers: dict[str, ev.Answer] = {}
        self.sources: dict[Path, ev.Source] = {}  # each is the event that holds the definition
        self._latest: dict[str, ev.Source] = {}
        self._started: dict[Path, ev.NodeStart] = {}
        self._unmet: dict[Path, dict[Path, ev.CallStart]] = {}  # calls not yet made again, by caller
        self._names: set[tuple[Path, str]] = set()
        self._said: set[tuple[str, Path] | str] = set()
        self._remarks: dict[Hashable, deque[Event]] = {}
        self._masked: dict[int, tuple[Event, References]] = {}  # by identity, which holding it keeps
        for self.count, event in enumerate(events, 1):
            self._take(event)
            if references and self.count in references:
                self._masked[id(event)] = (event, references[self.count])

    def _take(self, event: Event) -> None:
        if isinstance(event, _REMARKS):
            self._remarks.setdefault((event.type, event.path), deque()).append(event)
        elif key := _identity(event):
            self._said.add(key)
        match event:
            case ev.Start():
                self.start = event
            case ev.GraphStart(path=()):
                self.graph = event
            case ev.NodeStart():
                self._started[event.path] = event
            case ev.NodeEnd():
                self.nodes[event.path] = event
            case ev.CallStart() if event.kind != "trace":
                self._unmet.setdefault(event.path[:-1], {})[event.path] = event
                self._names.add((event.path[:-1], event.name))
            case ev.CallEnd() if event.kind not in ("trace", "flow") and not event.error:
                self.calls[event.path] = event
            case ev.Source():
                if event.definition is not None:
                    self._latest[event.url] = event
                self.sources[event.path] = self._latest[event.url]
            case ev.Answer():
                self.answers[event.request] = event
            case ev.Output():
                self.last, self.outputs = event, event.outputs
            case ev.Input() | ev.Skip():
                self.last = event

    def repeats(self, event: Event) -> bool:
        """Whether the record has this event already. Replay is silent."""
        if not isinstance(event, _REMARKS):
            return _identity(event) in self._said
        said = self._remarks.get((event.type, event.path))
        if said and astuple(said.popleft())[1:] == astuple(event)[1:]:
            return True
        self._remarks.pop((event.type, event.path), None)  # from here on, it says something new
        return False

    def node(self, path: Path, name: str) -> ev.NodeEnd | None:
        """The recorded outcome of the node at `path`, if it has one."""
        start = self._started.get(path)
        if start and start.node["id"] != name and id(start) not in self._masked:
            raise _mismatch(path, start.node["id"], name)
        return self.nodes.get(path)

    def call(self, path: Path, kind: str, name: str, arguments: Json, in_order: bool) -> ev.CallEnd | None:
        """The recorded outcome of a call. `in_order` is false where its caller may overtake others."""
        unmet = self._unmet.get(path[:-1], {})
        is_new = unmet.pop(path, None) is None and (path[:-1], name) not in self._names
        if is_new and in_order and kind == "step":
            for skipped in unmet.values():
                if skipped.kind == "step":
                    raise _mismatch(path[:-1], skipped.name, name)
        return self.calls.get(path)

    def reached(self, path: Path) -> bool:
        """Whether the run did anything at or below `path`."""
        return path_text(path) in self._places

    @cached_property
    def _places(self) -> set[str]:
        places: set[str] = set()
        for said in self._said:
            place = said if isinstance(said, str) else path_text(said[1])
            while place and place not in places:
                places.add(place)
                place = place.rpartition("-")[0]
        return places

    def answer(self, request: str, question: Json) -> ev.Answer | None:
        return self.answers.get(request)

    def secrets_in(self, event: Event) -> list[str]:
        _, fields = self._masked.get(id(event), (event, {}))
        return sorted({name for found in fields.values() for _, _, name, _ in found})

    def refilled(self, event: Event, secrets: Mapping[str, str]) -> Event:
        fields = msgspec.to_builtins(event)
        for name, found in self._masked[id(event)][1].items():
            fields[name] = refill(fields[name], found, secrets)
        return msgspec.convert(fields, type(event))


def _identity(event: Event) -> tuple[str, Path] | str | None:
    if isinstance(event, _ONCE):
        return event.type, event.path
    if isinstance(event, ev.CallEnd) and not event.error:
        return event.type, event.path
    return event.request if isinstance(event, (ev.Input, ev.Secret)) else None


def _mismatch(path: Path, recorded: str, found: str) -> Halt:
    return Halt(
        MismatchError(
            f"The code no longer matches this run: at {path_text(path) or 'the top'} the record has "
            f"'{recorded}', but the code now runs '{found}'. The run is kept. "
            "Put the code back and resume it, or fork it from that point."
        )
    )
