"""The writing side of a run's record: events are gathered, scrubbed and committed in order."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from node_engine.core.errors import EngineError, Halt, StoreError
from node_engine.core.events import CallEnd, Chunk, End, Error, Event, NodeEnd, Output, Path
from node_engine.core.record import Commit, Record, References, RunInfo, SessionWrite, taken_over
from node_engine.core.secrets import Vault
from node_engine.core.values import Values, sketch

LINGER = 0.01  # seconds that an event which nothing waits on may stay unsaved, to share a commit

_NEVER_SECRET = frozenset({"type", "path", "request", "kind", "level"})
_NEVER_A_PORT = frozenset({"node", "graph", "keys", "name", "namespace", "newOpportunities", "text", "field"})


def scrub_event(event: Event, vault: Vault) -> tuple[Values, References]:
    """The event's stored form, and where its secrets were."""
    fields: Values = msgspec.to_builtins(event, enc_hook=sketch)
    references: References = {}
    for name in fields.keys() - _NEVER_SECRET:
        fields[name], found = vault.scrub(fields[name], short=name not in _NEVER_A_PORT)
        if found:
            references[name] = found
    return fields, references


class ChunkGuard:
    """Holds back the end of streamed text while it may be the first half of a secret."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._held: dict[tuple[Path, str | None], Chunk] = {}

    def __call__(self, event: Event) -> Iterator[Event]:
        """The events to pass on in place of this one. They still need scrubbing."""
        if isinstance(event, Chunk):
            held = self._held.pop((event.path, event.field), None)
            safe, rest = self._vault.split(held.text + event.text if held else event.text)
            if rest:
                self._held[event.path, event.field] = replace(event, text=rest)
            if safe:
                yield replace(event, text=safe)
            return
        if self._held and isinstance(event, (NodeEnd, CallEnd, End, Error)):
            within = getattr(event, "path", ())
            for key in [key for key in self._held if key[0][: len(within)] == within]:
                yield self._held.pop(key)
        yield event


class Journal:
    """One commit is in flight at a time, so the record never has a gap."""

    def __init__(self, record: Record, info: RunInfo, vault: Vault, saved: int, on_failure: Callable[[], None]) -> None:
        self.record, self.info, self.vault = record, info, vault
        self.added = self.saved = saved  # counts of events
        self.info_changed = False
        self.failure: EngineError | None = None
        self._on_failure = on_failure
        self._events: list[Event] = []
        self._writes: list[SessionWrite] | None = None
        self._sent = saved
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._guard: ChunkGuard | None = None
        self._lingering = False
        self.sources: dict[str, bytes] = {}  # the last definition recorded for each URL

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # which is a system call in Python 3.11

    def add(self, event: Event) -> None:
        if self._guard is None and type(event) is Chunk and self.vault:
            self._guard = ChunkGuard(self.vault)
        if self._guard is None:
            self._events.append(event)
        else:
            self._events.extend(self._guard(event))
        self.added = self._sent + len(self._events)
        if type(event) is Output:
            self.info.output_at, self.info_changed = self.added, True

    def add_write(self, write: SessionWrite) -> None:
        """Make a change to session storage part of the next commit."""
        self._writes = [*(self._writes or ()), replace(write, value=self.vault.mask(write.value))]

    def linger(self) -> None:
        """See that what was added is saved soon, without waiting for it."""
        if not self._lingering:
            self._lingering = True
            self.loop.call_later(LINGER, self._stop_lingering)

    def commit(self) -> asyncio.Future[None] | None:
        """Save all that was added. Returns what to await, or None if that is done already."""
        self._send()
        if self.failure:
            raise Halt(self.failure)
        if self.saved == self.added:
            return None
        waiter = self.loop.create_future()
        self._waiters.append((self.added, waiter))
        return waiter

    def commit_now(self) -> None:
        """For a plain function on the loop, which cannot await: save at once if the store can."""
        active, self.record.active = self.record.active, 1
        try:
            self._send()
        finally:
            self.record.active += active - 1

    def lose(self) -> None:
        """Someone else has written to the record, so our next commit could only conflict."""
        if not self.failure:
            self._done(taken_over(self.info.id))

    def _stop_lingering(self) -> None:
        self._lingering = False
        self._send()

    def _send(self) -> None:
        if self._sent != self.saved or not self._events or self.failure:
            return
        commit = Commit(self.info, self._sent + 1, _encode(self._events), None, None, self._writes)
        if self.vault.occurs_in(commit.events):
            stored, found = zip(*(scrub_event(event, self.vault) for event in self._events), strict=True)
            commit.events = _encode(stored)
            commit.references = {number: each for number, each in enumerate(found, commit.first) if each}
        if self.info_changed:
            commit.info = self._scrubbed_info()
        self._events, self._writes, self.info_changed, self._sent = [], None, False, self.added
        self.record.commit(commit, self._done, self.loop)

    def _scrubbed_info(self) -> RunInfo:
        info, mask = self.info, self.vault.mask
        info.updated = time.time()
        pending = [replace(request, schema=mask(request.schema)) for request in info.pending]
        return replace(info, pending=pending, error=mask(info.error))

    def _done(self, error: Exception | None) -> None:
        if error:
            self.failure = error if isinstance(error, EngineError) else StoreError(str(error))
        else:
            self.saved = self._sent
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for needed, waiter in waiters:
                if waiter.done():
                    continue
                if self.failure:
                    waiter.set_exception(Halt(self.failure))
                elif needed <= self.saved:
                    waiter.set_result(None)
                else:
                    self._waiters.append((needed, waiter))
        if error:
            self._on_failure()
        elif self._events:
            self._send()


_encoder = msgspec.json.Encoder(enc_hook=sketch)


def _encode(events: Sequence[object]) -> bytes:
    """Outcomes are checked where they are made. What is only shown, such as a node's inputs, may be anything."""
    try:
        return _encoder.encode(events)
    except (TypeError, ValueError, RecursionError):
        return _encoder.encode(sketch(events))
