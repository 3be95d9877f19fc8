"""The flows as MCP tools, over streamable HTTP. No state is kept between requests, so any worker takes any."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from node_engine.core.errors import missing_extra
from node_engine.core.threads import in_thread
from node_engine.core.values import Values
from node_engine.service.routing import Call, Routes
from node_engine.service.state import Service
from node_engine.service.wire import Refusal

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
    def __init__(self, tools: "Tools") -> None:
        self._tools = tools

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._tools.serve_request(scope, receive, send)


@routes.add("POST", "/mcp", takes=Values, gives=Values, fails=Values, headers=("X-Session-Id",))
async def mcp(call: Call) -> Response:
    """A JSON-RPC message of the Model Context Protocol. Each flow is a tool."""
    return _Exchange(await in_thread(tools_of, call.service))  # the first call's imports take half a second
