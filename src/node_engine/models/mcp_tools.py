"""The tools of an MCP server, through the `mcp` package."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from node_engine.core.errors import DefinitionError, EngineError, missing_extra, suggest
from node_engine.core.scope import current
from node_engine.core.threads import in_thread
from node_engine.core.values import Json, Values
from node_engine.models.connections import guard
from node_engine.models.references import resolve
from node_engine.models.tools import Action, Offer, wire_name

START_SECONDS = 60
CALL_SECONDS = 600
MAX_TOOLS = 1000


@dataclass(frozen=True)
class McpServer:
    """A `command` to start and talk to over stdio, or a `url`. It serves one call of an agent, and then stops.

    `tools` picks some of its tools. `approval` is True for all, or names those that need it.
    A value of `env` or `headers` may be `${env:NAME}`, and is then treated as a secret.
    """

    command: str | None = None
    args: Sequence[str] = ()
    _: KW_ONLY
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    name: str | None = None
    tools: Sequence[str] | None = None
    approval: bool | Sequence[str] = False

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise DefinitionError(f"The MCP server '{self.label}' needs either a `command` or a `url`.")

    @property
    def label(self) -> str:
        return self.name or Path(self.command or "mcp").name

    async def offers(self, stack: AsyncExitStack) -> list[Offer]:
        link, scope = _Link(self), current.get()
        stack.push_async_callback(link.close)
        # Recorded, so a resumed run offers the same tools, and starts the server only if it has a new call for it.
        listing = scope.call("mcp", "list_tools", self.label, lambda _: link.tools()) if scope else link.tools()
        listed = {tool["name"]: tool for tool in await listing}
        asks = (listed if self.approval else ()) if isinstance(self.approval, bool) else self.approval
        for name in {*(self.tools or ()), *asks} - listed.keys():
            raise DefinitionError(f"The MCP server '{self.label}' has no tool '{name}'.{suggest(name, listed)}")
        return [
            Offer(wire_name(name), tool["description"], tool["schema"], name in asks, partial(link.prepare, name))
            for name, tool in listed.items()
            if self.tools is None or name in self.tools
        ]


class _Link:
    """A client, opened on first use. It lives in a task of its own, because it must close where it opened."""

    def __init__(self, server: McpServer) -> None:
        self.server = server
        self.opened: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.task: asyncio.Task[None] | None = None

    async def tools(self) -> list[Values]:
        client, found, cursor = await self._client(), list[Values](), None
        while len(found) < MAX_TOOLS:
            page = await client.list_tools(cursor=cursor)
            found += [
                {"name": t.name, "description": t.description or "", "schema": t.input_schema} for t in page.tools
            ]
            if not page.tools or not (cursor := page.next_cursor):
                return found
        raise EngineError(f"The MCP server '{self.server.label}' lists more than {MAX_TOOLS:,} tools.")

    def prepare(self, name: str, arguments: Values) -> Action:
        async def act() -> Json:
            result = await (await self._client()).call_tool(name, arguments)
            text = "\n".join(_as_text(part) for part in result.content)
            if result.is_error:
                raise EngineError(text)
            return text or result.structured_content

        return act

    async def close(self) -> None:
        if self.task:
            self.task.cancel()
            await asyncio.wait([self.task])

    async def _client(self) -> Any:
        self.task = self.task or asyncio.create_task(self._hold())
        either: list[asyncio.Future[Any]] = [self.opened, self.task]
        await asyncio.wait(either, timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if self.task.done():
            self.task.result()
        if not self.opened.done():
            raise EngineError(f"The MCP server '{self.server.label}' did not answer within {START_SECONDS} s.")
        return self.opened.result()

    async def _hold(self) -> None:
        try:
            await in_thread(import_module, "mcp")  # slow enough to hold up other runs
        except ImportError:
            raise missing_extra("An MCP server's tools", "mcp") from None
        from mcp import Client

        try:
            async with AsyncExitStack() as stack:
                client = Client(await self._transport(stack), read_timeout_seconds=CALL_SECONDS)
                self.opened.set_result(await stack.enter_async_context(client))
                await asyncio.Future()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            raise EngineError(f"The MCP server '{self.server.label}' cannot be used: {cause}") from error

    async def _transport(self, stack: AsyncExitStack) -> Any:
        server = self.server
        if server.command:
            from mcp import StdioServerParameters, stdio_client

            start = StdioServerParameters(
                command=server.command, args=list(server.args), env=_filled(server.env), cwd=server.cwd
            )
            return stdio_client(start, sys.__stderr__ or sys.stderr)  # a notebook's own is not a real file
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        http = httpx2.AsyncClient(headers=_filled(server.headers), timeout=CALL_SECONDS)
        return streamable_http_client(server.url or "", http_client=await stack.enter_async_context(http))


def _filled(given: Mapping[str, str]) -> dict[str, str]:
    values: dict[str, str] = resolve(dict(given))
    for key, value in values.items():
        if value != given[key]:
            guard(value)
    return values


def _as_text(part: Any) -> str:
    return str(getattr(getattr(part, "resource", part), "text", None) or getattr(part, "uri", f"[{part.type}]"))
