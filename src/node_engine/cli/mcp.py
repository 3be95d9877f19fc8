"""`node-engine mcp`."""

import asyncio
import os
from pathlib import Path

import click

from node_engine.cli.options import Command, store_option


@click.command(cls=Command)
@click.argument("root", default=".", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--session-id", help="Let all calls share this session's storage.")
@click.option("--allow-host", multiple=True, metavar="HOST[:PORT]", help="A host that a tool's arguments may name.")
@store_option
def mcp(root: Path, session_id: str | None, allow_host: tuple[str, ...], store: str | None) -> None:
    """Offer the flows of the folder ROOT as MCP tools, over stdin and stdout."""
    from node_engine.api import make_options
    from node_engine.files import load_env
    from node_engine.service.mcp import tools_of
    from node_engine.service.state import Service
    from node_engine.store import default_url, open_store

    os.chdir(root)  # a client starts its servers in any folder, often one that is read-only
    load_env(root)
    service = Service(make_options({"root": root, "allowed_hosts": allow_host}), open_store(default_url(store)))
    asyncio.run(tools_of(service).serve_stdio(session_id))
