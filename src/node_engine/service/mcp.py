"""The flows as MCP tools, over streamable HTTP. No state is kept between requests, so any worker takes any."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from node_engine.core.errors import DefinitionError, LimitError, missing_extra
from node_engine.core.threads import in_thread
from node_engine.core.values import Values
from node_engine.service.routing import Call, Routes
from node_engine.service.state import Service
from node_engine.service.wire import Refusal, parse_json, read_body

if TYPE_CHECKING:
    from node_engine.service.mcp_tools import Tools

routes = Routes()


@cache
def tools_of(service: Service) -> "Tools":
    try:
        import_module("mcp.server.streamable_http_manager")
    except ImportError:
        raise Refusal(501, str(missing_extra("MCP", "mcp"))) from None
    from node_engine.service.mcp_tools import Tools

    return Tools(service)


class _Exchange(Response):
    def __init__(self, tools: "Tools", body: bytes) -> None:
        self._tools, self._unread = tools, [{"type": "http.request", "body": body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            return self._unread.pop() if self._unread else await receive()

        await self._tools.serve_request(scope, receive_again, send)


@routes.add("POST", "/mcp", takes=Values, gives=Values, fails=Values, headers=("X-Session-Id",))
async def mcp(call: Call) -> Response:
    """A JSON-RPC message of the Model Context Protocol. Each flow is a tool."""
    body = await read_body(call)
    with suppress(DefinitionError, LimitError):  # only for its limit on size: the protocol has its own parse errors
        await parse_json(body)
    return _Exchange(await in_thread(tools_of, call.service), body)  # the first call's imports take half a second
