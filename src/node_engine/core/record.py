"""What the core asks of a store. A run's record is its events, written a commit at a time."""

from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from node_engine.core.errors import ConflictError
from node_engine.core.events import AnyEvent, Event, NodeEnd, NodeStart, Path
from node_engine.core.secrets import Reference
from node_engine.core.values import Json, Values

Status = Literal["running", "paused", "completed", "failed", "cancelled", "interrupted"]
FINISHED = ("completed", "failed", "cancelled")

References = dict[str, list[Reference]]  # of one event, by field


class Request(Struct, frozen=True, omit_defaults=True):
    """A question that a run waits on."""

    id: str
    kind: Literal["input", "secret"]
    schema: Json = None
    keys: list[str] | None = None


class RunInfo(Struct):
    """A run at a glance, as listings show it."""

    id: str
    session_id: str
    origin: str
    created: float
    updated: float
    flow: str = ""
    kind: str = ""
    url: str | None = None
    root: str | None = None
    trusted: bool = True
    remote: bool = False
    status: Status = "running"
    pending: list[Request] = []
    error: str | None = None
    usage: dict[str, int] = {}
    output_at: int = 0  # the id of the last `output` event
    attempts: int = 0  # at recovery, since it last paused
    parent: str | None = None  # the run that started it in the background, or that it is a fork of
    key: str | None = None  # the caller's idempotency key
    changes: list[tuple[Path, Values]] = []  # what forks changed, and at which nodes
    asked: dict[str, bool] = {}  # the secrets that a person gave, and whether only trusted flows asked for each


class SessionWrite(Struct, frozen=True):
    key: str
    action: Literal["append", "set", "delete"]
    value: Json = None


class Commit(Struct):
    """Saved whole or not at all. Two commits with one `first` conflict: that fences off a stale writer."""

    run: RunInfo
    first: int  # the id of its first event; a run's events count from 1
    events: bytes  # a JSON list, scrubbed
    references: dict[int, References] | None = None  # by event id
    info: RunInfo | None = None  # a scrubbed copy of `run`, if that changed
    writes: list[SessionWrite] | None = None


def taken_over(run: str) -> ConflictError:
    return ConflictError(f"Someone else has answered, cancelled or taken over run {run}.")


class Record(Protocol):
    active: int  # runs being executed now: one alone commits at once, many share a transaction

    def commit(self, commit: Commit, done: Callable[[Exception | None], None], loop: AbstractEventLoop) -> None:
        """Call `done` on that loop once the commit is saved or given up, perhaps at once."""

    async def read_session(self, session: str, key: str, last: int | None = None) -> Json: ...

    async def write_session(self, session: str, write: SessionWrite) -> None: ...


@cache
def _decoder() -> msgspec.json.Decoder[list[Event]]:
    return msgspec.json.Decoder(list[AnyEvent])


def decode_events(data: bytes) -> list[Event]:
    return _decoder().decode(data)


def restore_nodes(events: Iterable[Event], started: dict[Path, NodeStart]) -> Iterator[Event]:
    """Recorded events as they were emitted. `started` carries the open nodes from one call to the next."""
    for event in events:
        if isinstance(event, NodeStart):
            started[event.path] = event
        elif isinstance(event, NodeEnd) and (start := started.pop(event.path, None)):
            event = msgspec.structs.replace(event, node=start.node, inputs=start.inputs)
        yield event
