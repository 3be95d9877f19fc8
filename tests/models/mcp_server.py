"""A real MCP server for the agent's tests: over stdio, or over HTTP with --port."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    with Path("added.log").open("a") as log:
        log.write(f"{a}+{b}\n")
    return a + b


@server.tool()
def settings() -> str:
    return f"{os.environ.get('SHOP_TOKEN')} {os.environ.get('OPENAI_API_KEY')}"


@server.tool()
def fail() -> str:
    raise ToolError("out of stock")


if __name__ == "__main__":
    with Path("started.log").open("a") as started:
        started.write(f"{os.getpid()}\n")
    if "--port" in sys.argv:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[-1]))
    else:
        server.run()
