"""The protocol of Prompt flow's server, for the one flow of any kind that the service was given."""

import asyncio
from collections.abc import AsyncGenerator

from msgspec import Struct
from starlette.responses import PlainTextResponse, Response

from node_engine.client.messages import EVENTS, JSON, Acknowledgement, Failure
from node_engine.core import events as ev
from node_engine.core.errors import EngineError, LimitError, NotFoundError
from node_engine.core.flow import Flow
from node_engine.core.forms import with_defaults
from node_engine.core.journal import ChunkGuard
from node_engine.core.record import Request
from node_engine.core.run import Run
from node_engine.core.runner import Runner
from node_engine.core.secrets import SHARED
from node_engine.core.values import Json, Values
from node_engine.runs.answers import first_fault
from node_engine.service import sse
from node_engine.service.routing import Call, Routes
from node_engine.service.state import fault_of, run_header
from node_engine.service.swagger import describe
from node_engine.service.wire import Refusal, failure, logger, parse_json, read_body, reply, scrubbed

routes = Routes()


class Session(Struct):
    session_id: str | None = None


def _served(call: Call) -> Flow:
    if not call.service.flow:
        raise NotFoundError("No flow is served at /score. Use POST /runs, or start `node-engine flow serve`.")
    return call.service.flow


@routes.add("POST", "/score", takes=Values, gives=Json, media=(JSON, EVENTS))
async def score(call: Call, query: Session) -> Response:
    """Run the served flow on an object of inputs, and answer with its result.

    A result with a generator in it is streamed if `Accept` names text/event-stream. /swagger.json has the schemas.
    """
    flow, headers = _served(call), call.passed_headers
    takes_json, takes_events = _accepted(headers.get("accept"))
    inputs = await _inputs(flow, await read_body(call))
    if flow.converses:  # other kinds check their own inputs
        form = Request("", "input", flow.signature().inputs)
        if misfit := first_fault(form.schema, with_defaults(form, inputs)):
            raise Refusal(400, f"The inputs do not fit: {misfit}.")
    options: Values = {"headers": headers, "streaming": takes_events, "session_id": query.session_id}
    runner = call.service.foreground(flow, "score", **options)
    if not takes_events:
        await call.service.start(runner, inputs)
    elif response := await _Stream(runner).open(call, inputs):
        return response
    run = runner.current
    if fault := _fault(run):
        return reply(fault[1], fault[0], run_header(run), run.vault)
    if not takes_json:
        raise Refusal(406, f"The flow's result has no generator to stream. Put {JSON} in Accept.", run_header(run))
    return reply(flow.result(run), headers=run_header(run), vault=run.vault)


@routes.add("GET", "/score", documented=False)
async def no_score(call: Call) -> Response:
    return PlainTextResponse("Send the flow's inputs with POST /score. /swagger.json describes them.", 404)


@routes.add("GET", "/swagger.json")
async def swagger(call: Call) -> Values:
    """The served flow's inputs and outputs, in OpenAPI 3.0."""
    return describe(_served(call))


@routes.add("POST", "/feedback", takes=Json)
async def feedback(call: Call) -> Acknowledgement:
    """Write a caller's feedback to the service's log."""
    text = SHARED.mask((await read_body(call)).decode(errors="replace"))
    logger.info("Feedback: %.10000r", text)  # quoted, so that it cannot pose as further lines of the log
    return Acknowledgement("Feedback received.")


def _accepted(accept: str | None) -> tuple[bool, bool]:
    """Whether the caller takes JSON, and whether it asks for events."""
    kinds = {part.partition(";")[0].strip() for part in (accept or JSON).lower().split(",")}
    takes = not kinds.isdisjoint((JSON, "application/*", "*/*")), EVENTS in kinds
    if not any(takes):
        raise Refusal(406, f"Accept is '{accept}', and the result can be sent as {JSON} or {EVENTS}.")
    return takes


async def _inputs(flow: Flow, body: bytes) -> Values:
    """A JSON object. For a flow with one input, any other body is that input."""
    try:
        value = await parse_json(body or b"{}")
        if isinstance(value, dict):
            return value
        fault = "The request body must be a JSON object of inputs."
    except LimitError as error:
        raise Refusal(400, str(error)) from None
    except EngineError as error:
        value, fault = None, str(error)
    fields = flow.signature().inputs.get("properties", {})
    if len(fields) != 1:
        raise Refusal(400, f"{fault} The flow takes: {', '.join(fields) or 'no inputs'}.")
    try:
        return dict.fromkeys(fields, value if isinstance(value, (str, list)) else body.decode())
    except UnicodeDecodeError:
        raise Refusal(400, "The request body is not UTF-8 text.") from None


def _fault(run: Run) -> tuple[int, Failure] | None:
    info = run.info
    if info.status == "completed":
        return None
    if info.status == "paused":
        return 409, failure(409, f"The flow waits for an answer. Give it with POST /runs/{info.id}/resume.")
    fault = fault_of(run)
    return fault.status, failure(fault.status, str(fault))


class _Stream:
    """The plain outputs, then one event for each chunk. It holds no more than the result itself does."""

    def __init__(self, runner: Runner) -> None:
        self._run, self._guard = runner.current, ChunkGuard(runner.current.vault)
        self._events: asyncio.Queue[ev.Preview | ev.Chunk | None] = asyncio.Queue()
        runner.add_event_listener("*", self._hear)
        self._runner = runner

    def _hear(self, heard: ev.Event) -> None:
        for event in self._guard(heard):
            if isinstance(event, ev.Preview) or (isinstance(event, ev.Chunk) and event.field):
                self._events.put_nowait(event)

    async def open(self, call: Call, inputs: Values) -> Response | None:
        """Start the run. None if it ends with nothing to stream, so that an early error still gets its status."""
        self._task = asyncio.create_task(call.service.start(self._runner, inputs))
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))
        first = await self._events.get()
        if first is None or (isinstance(first, ev.Preview) and not first.streams):
            await self._task
            return None
        if isinstance(first, ev.Preview) and len(first.streams) > 1:
            self._abandon()
            raise Refusal(400, f"One output can be streamed, not {' and '.join(first.streams)}. Ask for {JSON}.")
        return sse.EventStream(self._frames(first), run_header(self._run), self._abandon)

    async def _frames(self, event: ev.Preview | ev.Chunk | None) -> AsyncGenerator[bytes, None]:
        sent: set[str] = set()
        previewed = isinstance(event, ev.Preview)
        while event:
            if fields := event.outputs if isinstance(event, ev.Preview) else {str(event.field): event.text}:
                sent.update(fields)
                yield self._frame(fields)
            event = await self._events.get()
        if isinstance(error := self._task.exception(), EngineError):
            yield b"event: error\n" + self._frame(failure(503, str(error)))
        elif fault := _fault(self._run):
            yield b"event: error\n" + self._frame(fault[1])
        elif not previewed and (rest := {k: v for k, v in (self._run.outputs or {}).items() if k not in sent}):
            yield self._frame(rest)

    def _frame(self, value: object) -> bytes:
        return sse.json_frame(scrubbed(value, self._run.vault))

    def _abandon(self) -> None:
        """Nobody reads the rest, so no more is spent on it. A paused run can still be answered."""
        if self._runner.status == "running":
            self._run.stop("cancelled")
