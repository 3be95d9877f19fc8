"""Any exported run is an offline regression test: today's code meets the recorded replies and answers."""

import os
from itertools import takewhile
from pathlib import Path
from typing import Any, Unpack
from urllib.parse import urljoin

from msgspec.structs import replace

from node_engine.api import Settings, make_options
from node_engine.core import events as ev
from node_engine.core.bridge import blocking
from node_engine.core.errors import DefinitionError, EngineError, Halt, MismatchError, PausedError
from node_engine.core.flow import Flow, Origin
from node_engine.core.history import OWN_CODE, History
from node_engine.core.listeners import Listeners
from node_engine.core.options import Options
from node_engine.core.record import RunInfo
from node_engine.core.run import Run
from node_engine.core.values import Json, Values, encode
from node_engine.files import read_document
from node_engine.flows.load import build, load, path_of, read_definition
from node_engine.inspect.exports import Export, read_export
from node_engine.runs.restore import stored_flow


class ReplayError(MismatchError, AssertionError):
    """Today's code differs from the recording. It is an AssertionError so that test runners call it a failure."""


def replay(recording: str | os.PathLike[str] | Values, flow: Any = None, **settings: Unpack[Settings]) -> Values:
    """Run a recording against today's code, and return the outputs. Raises `ReplayError` where they differ."""
    name = "The recording" if isinstance(recording, dict) else str(recording)
    export = read_export(recording if isinstance(recording, dict) else read_document(Path(recording), None), name)
    if not export.info or export.info.status not in ("completed", "failed", "paused"):
        raise DefinitionError(f"{name} cannot be replayed: export a run of ours that has ended or paused.")
    return blocking(_replay(export, export.info, flow, make_options(settings)))


async def _replay(export: Export, info: RunInfo, reference: Any, options: Options) -> Values:
    recording = _Recording(export)
    began = recording.refilled(recording.start, recording.secrets)
    assert isinstance(began, ev.Start)
    flow = await (load(reference, options) if reference else _todays_flow(info, recording, options))
    fixed: Values = {"record": None, "interactive": False, "strict": True, "secrets": "ask", "first_values": "exact"}
    fixed |= began.options or {}
    listeners, outputs = Listeners(), list[ev.Output]()
    listeners.add("output", outputs.append)
    run = Run(flow, replace(options, session_id=info.session_id, **fixed), listeners)
    run.history, run.changes, run.info.id = recording, dict(info.changes), info.id
    for name, value in recording.secrets.items():
        run.vault.add(name, value)
    recording.mask = run.vault.mask
    await run.execute(began.inputs)
    if isinstance(run.error, ReplayError):
        raise run.error
    error = None if isinstance(run.error, PausedError) else run.vault.mask(run.info.error)
    if error != info.error:
        raise ReplayError(f"The run's error differs.{_contrast(info.error, error, 'error')}") from run.error
    expected = [event for event in export.events if isinstance(event, ev.Output)]
    for old, new in zip(expected, outputs, strict=False):
        if found := _contrast(old.outputs, run.vault.mask(new.outputs), "outputs"):
            raise ReplayError(f"An output differs.{found}")
    if len(expected) != len(outputs):
        raise ReplayError(f"The recording has {len(expected)} outputs, and today's code gives {len(outputs)}.")
    for unused in recording.requests.values():
        if unused:
            raise ReplayError(f"Today's code never makes the recorded request {_describe(unused[0])}.")
    return run.outputs or {}


async def _todays_flow(info: RunInfo, recording: History, options: Options) -> Flow:
    url = info.url and urljoin(Path.cwd().as_uri() + "/", info.url)
    info = replace(info, url=url, root=info.root and str(Path(info.root).absolute()))
    if not url or not url.startswith("file:") or not (file := path_of(url)).is_file() or file.suffix == ".py":
        return stored_flow(info, recording, options)
    if info.kind in ("steps", "board") or not recording.graph:
        return await load(url, options)
    bound = {name: value for name, value in recording.graph.graph.items() if name == "bound"}  # its init
    return build(read_definition(file) | bound, Origin(url, info.root, True), options)


class _Recording(History):
    """Has no outcome for any of the user's own code. Requests are matched by content, wherever they moved to."""

    def __init__(self, export: Export) -> None:
        super().__init__(export.events, export.references)
        self.count, self.sources = 0, {}  # the run starts afresh, on today's files
        self.secrets = {name: f"stand-in-for-{name}" for name in export.secret_names()}
        self.mask: Any = None
        self.requests: dict[str, list[ev.CallStart | ev.Input]] = {}
        self._ends = {event.path: event for event in export.events if isinstance(event, ev.CallEnd)}
        outside: set[ev.Path] = set()
        for event in export.events:
            if isinstance(event, ev.Input) or (isinstance(event, ev.CallStart) and event.kind not in OWN_CODE):
                # What happened inside a request, such as a tool's own calls, is not done again.
                if not any(event.path[:end] in outside for end in range(len(event.path) + 1)):
                    self.requests.setdefault(_content(_address(event)), []).append(event)
                if isinstance(event, ev.CallStart):
                    outside.add(event.path)

    def repeats(self, event: ev.Event) -> bool:
        return False

    def node(self, path: ev.Path, name: str) -> None:
        return None

    def reached(self, path: ev.Path) -> bool:
        return False

    def refilled(self, event: ev.Event, secrets: Any) -> ev.Event:
        return super().refilled(event, secrets) if self.secrets_in(event) else event

    def call(self, path: ev.Path, kind: str, name: str, arguments: Json, in_order: bool) -> ev.CallEnd | None:
        if kind in OWN_CODE:
            return None
        end = self._ends.get(self._match(ev.path_text(path), f"{kind} '{name}'", arguments).path)
        if not end or end.error:
            raise EngineError(end.error["message"] if end and end.error else f"'{name}' never finished.")
        return end

    def answer(self, request: str, question: Json) -> ev.Answer | None:
        if _content(request).startswith("secret."):
            return ev.Answer(0, request, {key: self.secrets.get(key, f"stand-in-for-{key}") for key in question})
        return self.answers.get(_address(self._match(request, "input", {"schema": question})))

    def _match(self, address: str, label: str, arguments: Json) -> ev.CallStart | ev.Input:
        if same := self.requests.get(_content(address)):
            return same.pop(next((n for n, each in enumerate(same) if _address(each) == address), 0))
        waiting = [each for listed in self.requests.values() for each in listed if _describe(each).startswith(label)]
        if not waiting:
            raise Halt(ReplayError(f"Today's code makes a request that the recording lacks: {label} at {address}."))
        near = min(waiting, key=lambda each: each.timestamp)
        old = near.arguments if isinstance(near, ev.CallStart) else near.input_arguments
        found = _contrast(old, self.mask(arguments), "request")
        raise Halt(ReplayError(f"A request differs: {_describe(near)}.{found}"))


def _address(event: ev.CallStart | ev.Input) -> str:
    return event.request if isinstance(event, ev.Input) else ev.path_text(event.path)


def _content(address: str) -> str:
    """The name and the hash of the arguments, without the place or the count."""
    return address.rpartition("-")[2].rpartition(".")[0]


def _describe(event: ev.CallStart | ev.Input) -> str:
    place = ev.path_text(tuple(part for part in event.path if isinstance(part, int)))
    return f"input at node {place}" if isinstance(event, ev.Input) else f"{event.kind} '{event.name}' at node {place}"


_ABSENT = "(absent)"


def _contrast(old: Json, new: Json, place: str) -> str:
    """The first place where two values differ, or nothing."""
    if isinstance(old, dict) and isinstance(new, dict):
        parts = (_contrast(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{place}.{key}") for key in old | new)
    elif isinstance(old, list) and isinstance(new, list):
        pairs = zip([*old, _ABSENT], [*new, _ABSENT], strict=False)
        parts = (_contrast(*pair, f"{place}[{index}]") for index, pair in enumerate(pairs))
    elif (before := encode(old).decode()) == (after := encode(new).decode()):
        return ""
    else:
        same = sum(1 for _ in takewhile(bool, map(str.__eq__, before, after)))
        start = max(same - 60, 0)
        before, after = ("…" * bool(start) + text[start : start + 300] for text in (before, after))
        return f"\nAt {place}\n  recorded: {before}\n  today:    {after}"
    return next(filter(None, parts), "")
