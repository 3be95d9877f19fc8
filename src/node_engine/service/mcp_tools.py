"""The flows as the tools of an MCP server. A flow's question goes to the client's user, and never to its model."""

import asyncio
import re
import sys
from collections import Counter
from collections.abc import Awaitable
from pathlib import PurePosixPath
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import Receive, Scope, Send

from node_engine import __version__
from node_engine.client.messages import FlowInfo
from node_engine.core.errors import InputError, suggest
from node_engine.core.flow import Flow
from node_engine.core.forms import default_of, fields_of, typed
from node_engine.core.record import Request, RunInfo
from node_engine.core.run import Run
from node_engine.core.runner import Runner
from node_engine.core.values import Values, decode, digest, encode
from node_engine.files import MAX_BYTES
from node_engine.flows.load import FOLDER_FILES
from node_engine.runs import answers
from node_engine.service.offers import SESSION_HEADER, flow_at, label, offered, waiting, wants_message
from node_engine.service.state import Service, fault_of
from node_engine.service.wire import error_reply, scrubbed

MAX_NAME = 64  # what models take as the name of a tool
GRACE = 1.0  # seconds that background flows get once the client has gone, before it kills us

Context = ServerRequestContext[Any]
Result = types.CallToolResult | types.InputRequiredResult


class Tools:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._paths: dict[str, str] = {}
        self._session: str | None = None
        self._server: Server[Any] = Server(
            "node-engine",
            version=__version__,
            on_list_tools=self._list,
            on_call_tool=self._call,
            get_tool_input_schema=lambda name: None,  # or else each call would list all the flows first
        )

    async def serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        manager = StreamableHTTPSessionManager(
            self._server,
            json_response=True,
            stateless=True,
            max_request_body_size=MAX_BYTES,
            json_cancel_on_disconnect=True,
        )
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    async def serve_stdio(self, session: str | None) -> None:
        """Until the client closes stdin."""
        self._session = session
        async with stdio_server() as (reading, writing):
            sys.stdout = sys.stderr  # for good: a buffered print must not reach the client later either
            try:
                await self._server.run(reading, writing, self._server.create_initialization_options())
            finally:
                await self._service.stop(GRACE)

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        flows = {each.path: each for each in await offered(self._service)}
        await self._name_flows()
        tools = [_tool(name, flows[path]) for name, path in self._paths.items() if path in flows]
        return types.ListToolsResult(tools=tools)

    async def _name_flows(self) -> None:
        self._paths = tool_names(
            [each.path for each in await offered(self._service, signatures=False)], self._service.catalog.root.name
        )

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> Result:
        if params.name not in self._paths:
            await self._name_flows()
        if params.name not in self._paths:
            raise MCPError(
                types.INVALID_PARAMS, f"There is no tool '{params.name:.200}'.{suggest(params.name, self._paths)}"
            )
        try:
            call = _Call(self._service, await flow_at(self._service, self._paths[params.name]), context)
            if params.request_state:
                return await call.go_on(params.request_state, params.input_responses or {})
            return await call.start(params.arguments or {}, self._session)
        except MCPError:
            raise
        except Exception as error:
            return _failure(decode(error_reply(error).body)["error"]["message"])


class _Call:
    """One call of a tool. If the client gives it up, the run is cancelled."""

    _run: Run | None = None

    def __init__(self, service: Service, flow: Flow, context: Context) -> None:
        self._service, self._flow, self._context = service, flow, context
        self._headers = dict(context.request.headers.items()) if context.request else {}

    async def start(self, inputs: Values, session: str | None) -> Result:
        if fault := answers.first_fault(self._flow.signature().inputs, inputs):
            raise InputError(f"The arguments do not fit: {fault}.")
        options = {
            "session_id": session or self._headers.get(SESSION_HEADER),
        }
        runner = self._service.foreground(self._flow, "mcp", headers=self._headers, streaming=False, **options)
        self._opened(runner)
        return await self._settle(self._service.start(runner, inputs))

    async def go_on(self, run: str, responses: Values) -> Result:
        info = await self._service.host.info(run)
        if (info.origin, info.url) != ("mcp", self._flow.url):
            raise InputError(f"Run {run} is not a call of this tool.")
        name = next(iter(responses), None)
        return await self._answer(info, answers.choose(info, name), responses.get(name or ""))

    def _opened(self, runner: Runner) -> None:
        self._run = runner.current

    async def _settle(self, work: Awaitable[RunInfo]) -> Result:
        try:
            info = await work
        except asyncio.CancelledError:
            if self._run:
                self._run.stop("cancelled")
            raise
        assert self._run
        vault = self._run.vault
        if info.status == "paused" and not (self._run.outputs and wants_message(self._flow, info.pending[0])):
            stored = await self._service.host.info(info.id)  # which is scrubbed
            return await self._ask(stored, stored.pending[0])
        if info.status not in ("completed", "paused"):
            return _failure(str(fault_of(self._run)))
        result, outputs = decode(scrubbed([self._flow.result(self._run), self._run.outputs or {}], vault))
        text = result if isinstance(result, str) else encode(result).decode()
        # A client rejects the whole result if a value belies its declared type. The text still has that value.
        schema = _outputs(self._flow.signature().outputs)
        declared = outputs.keys() & schema.get("properties", {})
        misfits = {name for name in declared if answers.first_fault(schema, {name: outputs[name]})}
        fitting = {name: value for name, value in outputs.items() if name not in misfits}
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=fitting)

    async def _ask(self, info: RunInfo, request: Request, fault: str = "") -> Result:
        session = self._context.session
        can = session.client_capabilities and session.client_capabilities.elicitation
        if request.kind == "input" and can and (can.form is not None or can.url is None):
            form = _form(request, fault)
            if self._context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                asked: Values = {request.id: types.ElicitRequest(params=form)}
                return types.InputRequiredResult(input_requests=asked, request_state=info.id)
            if session.can_send_request:
                response = await session.elicit_form(form.message, form.requested_schema, self._context.request_id)
                return await self._answer(info, request, response)
        return _failure(waiting(info, request))

    async def _answer(self, info: RunInfo, request: Request, response: object) -> Result:
        if not isinstance(response, types.ElicitResult) or response.action == "cancel" or request.keys:
            return _failure(waiting(info, request))
        if response.action == "decline":
            await self._service.host.cancel(info.id)
            return _failure(f"The user declined to answer, so run {info.id} was cancelled.")
        fields = fields_of(request)
        values = {
            name: typed(value, fields.get(name, {})) if isinstance(value, str) else value
            for name, value in (response.content or {}).items()
        }
        try:
            answers.checked(request, values)
        except InputError as error:
            return await self._ask(info, request, f"{error}\n\n")
        options: Values = {"headers": self._headers, "streaming": False, "on_open": self._opened}
        return await self._settle(self._service.resume(info.id, request.id, values, **options))


def tool_names(paths: list[str], root: str) -> dict[str, str]:
    """`text/sum up.json` is `text_sum_up`. Names that would clash or be too long end in a digest of the path."""

    def plain(path: PurePosixPath) -> str:
        short = str(path.parent) if path.name in FOLDER_FILES else str(path.with_suffix(""))
        return re.sub(r"[^A-Za-z0-9_-]", "_", root if short == "." else short)

    names = [plain(PurePosixPath(path)) for path in paths]
    counts = Counter(names)
    return {
        name
        if counts[name] == 1 and 0 < len(name) <= MAX_NAME
        else f"{name[9 - MAX_NAME :]}_{digest(path.encode(), 4)}": path
        for name, path in zip(names, paths, strict=True)
    }


def _tool(name: str, flow: FlowInfo) -> types.Tool:
    assert flow.signature
    inputs, outputs = decode(scrubbed([flow.signature.inputs, _outputs(flow.signature.outputs)]))
    return types.Tool(
        name=name,
        title=flow.name,
        description=flow.description or f"Runs the flow '{flow.name}'.",
        input_schema=_valid(inputs | {"type": "object"}),
        output_schema=_valid(outputs) if outputs.get("properties") else None,
    )


def _valid(schema: Values) -> Values:
    """Nothing checks a board's schemas, and some clients refuse all the tools if one is malformed."""
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError:
        return schema | {"properties": {name: {} for name in schema.get("properties", ())}}
    return schema


def _outputs(schema: Values) -> Values:
    """Nothing makes a flow give every output that it declares."""
    return {key: value for key, value in schema.items() if key in ("properties", "$defs")} | {"type": "object"}


def _form(request: Request, fault: str) -> types.ElicitRequestFormParams:
    """Forms hold only plain values, so any other is typed in as JSON."""
    fields, properties = fields_of(request), {}
    for name, field in fields.items():
        kind = field.get("type", "string")
        if kind in ("string", "number", "integer", "boolean"):
            kept = {key: field[key] for key in ("description", "minimum", "maximum") if key in field}
            kept |= {"enum": field["enum"]} if kind == "string" and "enum" in field else {}
            kept |= {"default": default_of(field)} if "default" in field else {}
        else:
            kind, kept = "string", {"description": "As JSON."}
        properties[name] = {"type": kind, "title": label(name, field)} | kept
    required = [name for name in fields if name in request.schema.get("required", ())]
    message = label(*fields.popitem()) if len(fields) == 1 else "The flow needs your answer."
    schema = {"type": "object", "properties": properties, "required": required}
    return types.ElicitRequestFormParams(message=fault + message, requested_schema=schema)


def _failure(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)
