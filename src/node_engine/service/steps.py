"""The protocol of Microsoft's Node Engine. Its clients reject any field that they do not know, except in `status`."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from node_engine.client import messages
from node_engine.client.messages import (
    EVENTS,
    Acknowledgement,
    ComponentResult,
    Definition,
    Step,
    StepStatus,
)
from node_engine.components.contract import EXIT
from node_engine.components.registry import registry_at
from node_engine.core import events as ev
from node_engine.core.errors import DefinitionError, InputError, suggest
from node_engine.core.flow import Flow
from node_engine.core.run import Run, new_id
from node_engine.core.values import Json, Values
from node_engine.files import as_type
from node_engine.flows.steps import StepFlow
from node_engine.flows.steps.plan import FlowSpec
from node_engine.service import sse
from node_engine.service.catalog import Elsewhere
from node_engine.service.routing import Call, Routes
from node_engine.service.state import Service, run_header
from node_engine.service.wire import parse_json, read_body, reply

routes = Routes()


class Target(Struct):
    """The two names come from a service that uses this one as a remote component."""

    component_key: str
    component_name: str | None = None
    class_name: str | None = None


class Recipient(Struct):
    connection_id: str | None = None


class Follower(Struct):
    session_id: str
    connection_id: str | None = None


@routes.add("POST", "/invoke", takes=FlowSpec, gives=Definition)
async def invoke(call: Call) -> Response:
    """Run a step flow, and answer with its definition as the run left it.

    A failure is a 200 too, with the message in `status.error` and `context.error`. A malformed definition is a 422.
    """
    definition = await parse_json(await read_body(call))
    if not isinstance(definition, dict) or "flow" not in definition:
        _well_formed(definition)
    try:
        flow = call.service.inline(definition)
    except DefinitionError as error:
        return reply(_unstarted(_well_formed(definition), str(error)))
    run = await _run(call, flow, "invoke")
    return reply(_after(run), headers=run_header(run), vault=run.vault)


@routes.add("POST", "/invoke_component", takes=FlowSpec, gives=ComponentResult)
async def invoke_component(call: Call, query: Target) -> Response:
    """Run one component of a step flow, and say which is next."""
    definition = await parse_json(await read_body(call))
    if isinstance(definition, dict) and (query.component_name or query.class_name):
        definition["registry"] = None  # it is the calling service's, and may well point back at this one
    spec, service = _well_formed(definition), call.service
    try:
        flow = service.inline(definition, replace(service.options, components=_components(service, spec, query)))
    except DefinitionError as error:
        return reply(ComponentResult(_unstarted(spec, str(error)), EXIT))
    assert isinstance(flow, StepFlow)
    flow.only = query.component_key
    run = await _run(call, flow, "component", interactive=False)  # the protocol has no way to pass a question on
    following = run.state.next if run.info.status == "completed" else EXIT
    return reply(ComponentResult(_after(run), following), headers=run_header(run), vault=run.vault)


@routes.add("GET", "/registry", gives=list[messages.Registered])
async def registry(call: Call) -> list[Values]:
    """The components that a definition may name, sorted by key."""
    return registry_at(call.service.options.root).listing()


@routes.add("GET", "/sse", media=(EVENTS,))
async def session_events(call: Call, query: Follower) -> Response:
    """A session's events from now on, as `event:` and `data:` lines."""
    hub = call.service.hub
    subscriber = hub.subscribe(query.session_id, query.connection_id)
    return sse.EventStream(subscriber.frames(), on_close=partial(hub.unsubscribe, subscriber))


@routes.add("POST", "/emit_sse_message")
async def emit_sse_message(call: Call, body: messages.SessionEvent, query: Recipient) -> Acknowledgement:
    """Send an event to every client of a session, or to one connection."""
    call.service.hub.publish(body.session_id, body.event, body.data, query.connection_id or body.connection_id)
    return Acknowledgement("ok")


def _well_formed(definition: Json) -> FlowSpec:
    """Raises for what is wrong whichever service is asked. An unknown component is a failure of the flow."""
    spec = as_type(definition, FlowSpec, "The definition")
    first: dict[str, int] = {}
    for number, step in enumerate(spec.flow):
        if first.setdefault(step.key, number) != number:
            raise InputError(f"flow[{first[step.key]}] and flow[{number}] have the same key, '{step.key}'. Rename one.")
    return spec


def _components(service: Service, spec: FlowSpec, target: Target) -> Values:
    """Only the one component has to be known here. The others may live with the caller."""
    names = {step.key: step.name for step in spec.flow}
    if not (name := names.get(target.component_key)):
        hint = suggest(target.component_key, names)
        raise InputError(f"component_key: no step has the key '{target.component_key}'.{hint}")
    known = registry_at(service.options.root)
    own = {entry.get("key") for entry in spec.registry or () if isinstance(entry, dict)}
    given: Values = {
        each: Elsewhere for each in names.values() if each != name and not (known.has(each) or each in own)
    }
    alias = next((each for each in (target.component_name, target.class_name) if each and known.has(each)), name)
    return given if alias == name else given | {name: known.find(alias).target}


async def _run(call: Call, flow: Flow, origin: str, **options: Json) -> Run:
    runner = call.service.foreground(flow, origin, headers=call.passed_headers, **options)
    info, run = await call.service.start(runner, None), runner.current
    if info.error and run.on_log:  # whoever follows the session's log learns of the failure too
        run.on_log(ev.Log(ev.now(), (), flow.name, "error", info.error))
    return run


def _after(run: Run) -> Definition:
    info = run.info
    if not run.state:
        assert isinstance(run.flow, StepFlow)
        return _unstarted(run.flow.spec, str(info.error))
    left, seen = run.state.definition, run.state.definition.status
    error, name = info.error or seen.error, info.id if run.journal else None
    return Definition(
        left.key,
        left.session_id,
        [Step(each.key, each.name, each.config) for each in left.flow],
        left.context | {"error": error} if error else left.context,
        left.registry,
        StepStatus(seen.current_component, error, seen.log, seen.trace, name, info.status, info.pending),
    )


def _unstarted(spec: FlowSpec, error: str) -> Definition:
    steps = [Step(each.key, each.name, each.config or {}) for each in spec.flow]
    context = (spec.context or {}) | {"error": error}
    return Definition(spec.key, spec.session_id or new_id(), steps, context, spec.registry, StepStatus(error=error))
