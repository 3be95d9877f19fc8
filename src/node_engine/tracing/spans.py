"""Turns a run's events into spans: one for the run, and one for each node and each call.

A pause may last days, so it ends every open span. What follows the answer is a new trace with the same run id.
"""

from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from node_engine.core import events as ev
from node_engine.core.listeners import Listeners
from node_engine.core.run import Run
from node_engine.core.values import Values, encode, sketch
from node_engine.tracing import conventions

FLUSH_MS = 4_000

Begin = ev.NodeStart | ev.CallStart


class Tracing:
    def __init__(self, provider: Any, *, content: bool) -> None:
        self._provider, self.content = provider, content
        self.tracer: trace.Tracer = provider.get_tracer("node_engine")
        self.roots: dict[str, Span] = {}  # of the runs under way, for their background runs to go under

    def attach(self, run: Run) -> None:
        spans = _Spans(self, run)
        if not spans.open(ev.now()).is_recording():  # not sampled
            del self.roots[run.info.id]
            return
        if run.listeners is None:
            run.listeners = Listeners()
        run.listeners.add("*", spans.hear, first=True)
        run.watched = True
        if run.task:  # a run that is dropped from memory has no last event
            run.task.add_done_callback(lambda _: spans.finish(ev.now(), None))

    def flush(self) -> None:
        if flush := getattr(self._provider, "force_flush", None):
            flush(FLUSH_MS)


class _Spans:
    def __init__(self, tracing: Tracing, run: Run) -> None:
        self._tracing, self._run = tracing, run
        self._spans: dict[ev.Path, Span] = {}  # the run's own is at ()
        self._begun: dict[ev.Path, Begin] = {}  # outlasts a pause
        self._inputs: Values | None = None

    def open(self, at: float) -> Span:
        run, info = self._run, self._run.info
        parent = propagate.extract(run.options.headers or {}, context.get_current())
        if info.origin == "background" and (starter := self._tracing.roots.get(info.parent or "")):
            parent = trace.set_span_in_context(starter)
        self._opened = at
        root = self._tracing.roots[info.id] = self._start((), at, parent)
        for event in self._begun.values():
            self._begin(event, at)
        return root

    def hear(self, event: ev.Event) -> None:
        at = event.timestamp
        if not self._spans:
            if isinstance(event, (ev.Log, ev.Message, ev.Chunk)):  # from a thread, while the run is paused
                return
            self.open(at)
        match event:
            case ev.Start() | ev.Resume():
                self._inputs = event.inputs
            case ev.NodeStart() | ev.CallStart():
                self._begin(event, at)
            case ev.NodeEnd() | ev.CallEnd():
                if event.path not in self._begun:  # it began in an earlier process
                    self._begin(_beginning_of(event), self._opened)
                self._end(self._begun.pop(event.path), event, at)
            case ev.Log() if self._tracing.content:
                said = {"level": event.level, "message": self._run.vault.mask(event.message)}
                self._above((*event.path, 0)).add_event("log", said, _nanoseconds(at))
            case ev.Pause():
                self._close(at, None, "paused")
            case ev.End():
                self.finish(at, None)
            case ev.Error():
                cause = event.error.get("error")
                kind = cause.get("type") if isinstance(cause, dict) else None
                self.finish(at, {"type": kind, "message": str(self._run.error)})

    def finish(self, at: float, error: Values | None) -> None:
        if self._run.listeners:  # a runner keeps its listeners for its next run
            self._run.listeners.remove("*", self.hear)
        self._close(at, error, "interrupted" if self._run.info.status == "running" else self._run.info.status)

    def _close(self, at: float, error: Values | None, status: str) -> None:
        if not self._spans:
            return
        for event in reversed(self._begun.values()):
            self._end(event, None, at)
        self._tracing.roots.pop(self._run.info.id, None)
        described = conventions.of_run(self._run.info, status, self._inputs, self._run.outputs)
        self._send(self._spans.pop(()), described, error, at)

    def _begin(self, event: Begin, at: float) -> None:
        kind = SpanKind.CLIENT if isinstance(event, ev.CallStart) and event.kind == "model" else SpanKind.INTERNAL
        self._begun[event.path] = event
        self._start(event.path, at, trace.set_span_in_context(self._above(event.path)), kind)

    def _start(self, path: ev.Path, at: float, parent: context.Context, kind: SpanKind = SpanKind.INTERNAL) -> Span:
        attributes = {"node_engine.run.id": self._run.info.id}
        span = self._tracing.tracer.start_span("node-engine", parent, kind, attributes, start_time=_nanoseconds(at))
        self._spans[path] = span
        return span

    def _above(self, path: ev.Path) -> Span:
        return next(span for end in range(len(path) - 1, -1, -1) if (span := self._spans.get(path[:end])))

    def _end(self, start: Begin, end: Any, at: float) -> None:
        if isinstance(start, ev.NodeStart):
            described = conventions.of_node(start, end)
        else:
            described = conventions.of_call(start, end)
        self._send(self._spans.pop(start.path), described, end and end.error, at)

    def _send(self, span: Span, described: conventions.Description, error: Values | None, at: float) -> None:
        """All that a span says is set as it ends, when most is known of the run's secrets."""
        mask = self._run.vault.mask
        span.update_name(mask(described.name))
        span.set_attributes({name: mask(v) for name, v in described.attributes.items() if v not in (None, "", [])})
        for name, value in described.content.items() if self._tracing.content else ():
            if value is not None:
                span.set_attribute(name, encode(mask(sketch(value))).decode())
        if error:
            span.set_attribute("error.type", mask(str(error.get("type") or "_OTHER")))
            span.set_status(StatusCode.ERROR, mask(str(error.get("message", ""))))
        span.end(_nanoseconds(at))


def _beginning_of(end: ev.NodeEnd | ev.CallEnd) -> Begin:
    if isinstance(end, ev.CallEnd):
        return ev.CallStart(0, end.path, end.kind, end.name, None)
    return ev.NodeStart(0, end.path, end.node or {}, end.inputs or {})


def _nanoseconds(milliseconds: float) -> int:
    return int(milliseconds * 1e6)
