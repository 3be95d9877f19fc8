"""The settings of a run. Its descendants share them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from node_engine.core.values import Json, Values

if TYPE_CHECKING:
    from node_engine.core.flow import Flow
    from node_engine.core.record import Record
    from node_engine.core.runner import Runner


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    steps: int = 100_000  # nodes visited by a run and all its descendants
    depth: int = 40  # flows inside flows
    nested: int = 60_000  # flows in progress at once, each counted as often as it is deep
    background: int = 1_000  # background flows started by a run and all its descendants
    concurrency: int = 1_000  # branches or items of one node in progress at once
    value_bytes: int = 64 * 2**20  # one value that a flow builds
    script_seconds: float = 5  # of CPU, for one JavaScript, JSONata or schema check of a board
    script_bytes: int = 256 * 2**20  # of memory, for one JavaScript


class Options(Struct, frozen=True, kw_only=True):
    # What the user chooses.
    root: str | None = None
    kits: Sequence[Any] = ()
    components: Mapping[str, Any] | None = None
    init: Any = None
    inputs: Values | None = None
    start: str | None = None
    secrets: Literal["ask", "env", "fallback"] = "fallback"
    loader: Callable[[str], Awaitable[Json]] | None = None
    session_id: str | None = None
    limits: Limits = Limits()

    # What an untrusted definition may do.
    allowed_hosts: Sequence[str] = ()
    allow_code: bool = False

    # What surrounds the run.
    # Takes a reference, these options, the flow that holds the reference, and whether it is trusted.
    load: Callable[[Any, Options, Flow | None, bool], Awaitable[Flow]]
    record: Record | None = None
    sessions: Callable[[], Record] | None = None  # where session storage is, if not in the record
    origin: str = "library"  # what started the run
    remote: bool = False  # its inputs came in a request, so a definition found in them is untrusted
    headers: Mapping[str, str] | None = None  # of that request; never stored
    interactive: bool = True  # someone can answer a question
    streaming: bool = True  # someone may be reading chunks as they come
    # A board's first values answer its first question: "exact"ly, or as an "answer" that gets defaults and may not
    # lack a field, or also as "inputs" for whatever its subgraphs ask.
    first_values: Literal["exact", "answer", "inputs"] = "inputs"
    strict: bool = False  # values must be JSON even if nothing is recorded
    publish: Callable[[str, str, str], None] | None = None  # session, event, data: scrubbed already
    on_runner: Callable[[Runner], None] | None = None  # hears of each background run before it starts
