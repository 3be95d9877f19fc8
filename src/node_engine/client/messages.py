"""What goes over the wire. The service checks requests against these, and describes itself with them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from node_engine.core.flow import Outline, Signature
from node_engine.core.record import Request, Status
from node_engine.core.values import Json, Values

JSON = "application/json"
EVENTS = "text/event-stream"
RUN_HEADER = "X-Run-Id"
TOKEN = "NODE_ENGINE_TOKEN"
MAX_PAGE = 1_000

Name = Annotated[str, Meta(min_length=1)]


class Problem(Struct):
    code: Literal["UserError", "SystemError"]
    message: str


class Failure(Struct):
    """The body of every error."""

    error: Problem


class Health(Struct, omit_defaults=True):
    status: str
    version: str
    build_info: Values | None = None


class Acknowledgement(Struct):
    status: str


class Frame(Struct):
    """One server-sent event."""

    event: str
    data: str
    id: str | None = None


# Step flows.


class Step(Struct):
    key: str
    name: str
    config: Values = {}


class LogLine(Struct):
    namespace: str
    level: str
    message: str


class StepStatus(Struct):
    """`run_id`, `state` and `pending` describe the run. They are here because no other place takes new fields."""

    current_component: Values | None = None
    error: str | None = None
    log: list[Json] = []
    trace: list[Json] = []
    run_id: str | None = None
    state: Status = "failed"
    pending: list[Request] = []


class Definition(Struct):
    """A step flow as its run left it."""

    key: str
    session_id: str
    flow: list[Step]
    context: Values
    registry: list[Json] | None
    status: StepStatus


class ComponentResult(Struct):
    flow_definition: Definition
    next: str | None


class Registered(Struct):
    key: str
    label: str
    description: str
    type: str


class SessionEvent(Struct):
    session_id: str
    event: Annotated[str, Meta(pattern=r"^[^\r\n]+$(?!\n)")]
    data: str
    connection_id: str | None = None


# Runs.


class Run(Struct):
    """`outputs` are those of the last `output` event. Times are seconds since 1970."""

    id: str
    status: Status
    outputs: Values | None
    pending: list[Request]
    error: str | None
    flow: str
    kind: str
    session_id: str
    origin: str
    parent: str | None
    created: float
    updated: float
    usage: dict[str, int]
    changes: list[tuple[list[int | str], Values]] = []  # what forks changed, and at which nodes


class StartRun(Struct, forbid_unknown_fields=True):
    """`flow` is a path under the root, or a step flow or board inline."""

    flow: Name | Values
    inputs: Values | None = None
    session_id: Name | None = None
    wait: bool = True


class ResumeRun(Struct, forbid_unknown_fields=True):
    """`request` may be left out while one question is pending. An interrupted run needs neither field."""

    request: str | None = None
    values: Values | None = None
    wait: bool = True


class ForkRun(Struct, forbid_unknown_fields=True):
    """`path` is a node's path, such as [2, 1] or "2-1", or its id."""

    path: str | list[int | str]
    values: Values | None = None
    wait: bool = True


class RunFilter(Struct, forbid_unknown_fields=True):
    """`before` is the last id of the previous page. `search` is part of an id, a flow's name or a session."""

    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 50
    before: str | None = None
    status: Status | None = None
    flow: str | None = None
    session_id: str | None = None
    search: str | None = None
    outputs: bool = True


# A run as a tree. Times are milliseconds since 1970, as in events, and `end` is null until then.


class CallTree(Struct):
    """A call to a model, a tool, storage, another flow, or a `@step` or `@trace` function."""

    path: str
    kind: str
    name: str
    start: float
    end: float | None
    arguments: Json
    result: Json
    error: Values | None
    usage: dict[str, int] | None
    calls: list["CallTree"]


class NodeTree(Struct):
    """One execution of a node. Its `path` can be given to /fork."""

    path: str
    id: str
    type: str
    start: float
    end: float | None
    inputs: Values
    outputs: Values | None
    error: Values | None
    logs: list[LogLine]
    calls: list[CallTree]
    flows: list["FlowTree"]


class FlowTree(Struct):
    path: str
    name: str
    start: float
    end: float | None
    nodes: list[NodeTree]


class RunTree(Struct):
    """To keep it up to date, follow the run's events from `last_event`."""

    run: Run
    definition: Json
    flow: FlowTree
    last_event: int


# Flows.


class FlowInfo(Struct):
    """A flow under the root. One that cannot be loaded has an `error` and no signature."""

    path: str
    name: str
    kind: str
    description: str = ""
    signature: Signature | None = None
    outline: Outline | None = None
    error: str | None = None
