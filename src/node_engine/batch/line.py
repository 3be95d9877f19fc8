"""One line of a batch: a run whose record is kept in memory, to be sent to the coordinator when it ends."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from node_engine.batch.messages import Done
from node_engine.core import events as ev
from node_engine.core.errors import EngineError, LimitError, describe
from node_engine.core.flow import Flow
from node_engine.core.options import Options
from node_engine.core.record import Commit, Record, SessionWrite, decode_events
from node_engine.core.run import Run
from node_engine.core.values import Json, Values, decode, encode, plain
from node_engine.store.batches import Finished

COMPRESS_FROM = 2000  # bytes

this_line: ContextVar["Line | None"] = ContextVar("line", default=None)


class Line:
    """Also its run's `Record`. Its session storage starts empty, so that no line depends on another."""

    active = 0
    timed_out = False
    prints = 0

    def __init__(self, number: int | None, flow: Flow, options: Options) -> None:
        self.number, self.started = number, perf_counter()
        record: Record = self
        self.run = Run(flow, replace(options, record=record))
        self._commits: list[bytes] = []
        self._session: dict[tuple[str, str], Json] = {}

    async def execute(self, inputs: Values) -> None:
        this_line.set(self)
        await self.run.execute(inputs)
        if self.run.background:
            await self.run.join()

    def time_out(self, limit: float) -> None:
        self.timed_out = True
        self.run.error = too_slow(limit)
        self.run.stop("interrupted")

    def result(self, inputs: Values, definition: bytes) -> Done:
        """`definition` is left out of the trace, since the batch keeps it once for all its lines."""
        run, seconds = self.run, perf_counter() - self.started
        trace = b"[%b]" % b",".join(self._commits).replace(b'"graph":' + definition, b'"graph":null', 1)
        line = Finished(self.number or 0, self._scrubbed(inputs), None, None, seconds, run.info.usage)
        line.trace = zlib.compress(trace, 1) if len(trace) > COMPRESS_FROM else trace
        error = run.error
        if not error:
            try:
                line.kept = self._scrubbed(plain(run.kept, "The result"))
                line.outputs = self._scrubbed(run.outputs or {})
                return Done(line)
            except EngineError as refused:
                error = refused
        cause = getattr(error, "record", {}).get("error", {})
        line.error = self._scrubbed(describe(error) | ({"type": cause["type"]} if "type" in cause else {}))
        return Done(line, self.timed_out, _rate_limit(error))

    def _scrubbed(self, value: Json) -> bytes:
        data, vault = encode(value), self.run.vault
        return encode(vault.mask(value)) if vault.occurs_in(data) else data

    def commit(self, commit: Commit, done: Callable[[Exception | None], None], loop: object) -> None:
        if commit.run is self.run.info:  # not a background run's
            self._commits.append(commit.events[1:-1])
        for write in commit.writes or ():
            self._write(commit.run.session_id, write)
        done(None)

    async def read_session(self, session: str, key: str, last: int | None = None) -> Json:
        value = self._session.get((session, key))
        if isinstance(value, list):
            value = value[0 if last is None else max(len(value) - last, 0) :] or None
        return decode(encode(value))

    async def write_session(self, session: str, write: SessionWrite) -> None:
        self._write(session, write)

    def _write(self, session: str, write: SessionWrite) -> None:
        value, earlier = write.value, self._session.get((session, write.key))
        if write.action == "append" and earlier is not None:
            value = (earlier if isinstance(earlier, list) else [earlier]) + value
        self._session[session, write.key] = value


def too_slow(limit: float) -> LimitError:
    return LimitError(f"The line timed out after {limit:g} seconds. Raise --timeout if it needs longer.")


def trace_events(trace: bytes, definition: Json) -> Iterator[ev.Event]:
    """A stored trace as the events of a run's record."""
    for event in decode_events(trace if trace.startswith(b"[") else zlib.decompress(trace)):
        yield replace(event, graph=definition) if type(event) is ev.GraphStart and event.graph is None else event


def _rate_limit(error: BaseException | None) -> float | None:
    """How long to wait, if a model client of the user's own gave up on a 429. Ours has waited already."""
    for _ in range(10):
        response = getattr(error, "response", None)
        reply: Any = error if response is None else response
        status = getattr(reply, "status_code", None) or getattr(reply, "status", None)
        if status == 429 and not isinstance(error, EngineError) and "insufficient_quota" not in str(error):
            with suppress(AttributeError, KeyError, TypeError, ValueError):
                return min(max(0, float(reply.headers["Retry-After"])), 60)
            return 0
        error = error and error.__cause__
    return None
