"""The commands that talk to a running service."""

import asyncio
import json
import sys
from collections import deque
from pathlib import Path
from uuid import uuid4

import click
import msgspec

from node_engine.cli.options import Command, ListOption, pairs, print_json, values_from
from node_engine.client import AsyncClient, Stream
from node_engine.client.messages import Definition, Frame
from node_engine.context import LEVELS
from node_engine.core.errors import DefinitionError, EngineError
from node_engine.core.forms import typed
from node_engine.core.values import Json, Values
from node_engine.files import load_env, read_document

_url = click.option("--url", help="The service's address. [default: NODE_ENGINE_URL, or http://127.0.0.1:8000]")
_level = click.option(
    "--log-level", type=click.Choice(LEVELS, case_sensitive=False), default="info", help="The lowest level to show."
)


@click.command(cls=Command)
@click.argument("file", type=Path)
@click.option("--inputs", cls=ListOption, metavar="K=V... | FILE", help="Values to lay over the context.")
@click.option("--session-id", help="Share storage and events with other calls. [default: a new session]")
@click.option("--child-flows", cls=ListOption, metavar="NAME=FILE...", help="Definitions to put in context.flows.")
@click.option("--stream-log", is_flag=True, help="Show log lines and events as they happen.")
@_level
@click.option("--dry-run", is_flag=True, help="Print the definition, and do not send it.")
@_url
def invoke(
    file: Path,
    inputs: tuple[str, ...],
    session_id: str | None,
    child_flows: tuple[str, ...],
    stream_log: bool,
    log_level: str,
    dry_run: bool,
    url: str | None,
) -> None:
    """Send the step flow in FILE to a running service, and print it as its run left it."""
    definition = _read(file)
    context = definition["context"] = definition.get("context") or {}
    context |= _typed_like(context, inputs)
    if children := pairs(child_flows, "--child-flows"):
        earlier = context["flows"] if isinstance(context.get("flows"), dict) else {}
        context["flows"] = earlier | {name: read_document(Path(path)) for name, path in children.items()}
    if session_id or stream_log:
        definition["session_id"] = session_id or definition.get("session_id") or uuid4().hex
    if stream_log:
        context["stream_log"] = True
    if dry_run:
        print_json(definition)
        return
    result = asyncio.run((_send_and_follow if stream_log else _send)(_client(url), definition, log_level))
    print_json(msgspec.to_builtins(result))
    status = result.status
    if status.state == "paused":
        ways = f"POST /runs/{status.run_id}/resume, or on the service's store: node-engine run resume {status.run_id}"
        click.echo(f"The flow waits for an answer. Give it with {ways}", err=True)
    elif status.error:
        click.echo(f"Error: {status.error}", err=True)
        sys.exit(1)


def _read(file: Path) -> Values:
    definition = read_document(file)
    if not isinstance(definition, dict) or "flow" not in definition:
        raise DefinitionError(f"{file} has no `flow`, so it is not a step flow. `node-engine flow test` runs any kind.")
    if not isinstance(definition.get("context") or {}, dict):
        raise DefinitionError(f"{file}: `context` must be an object.")
    return definition


def _typed_like(context: Values, inputs: tuple[str, ...]) -> Values:
    """What is typed stays text, unless it replaces a value of another type."""
    values = values_from(inputs, "--inputs")
    for name, value in values.items() if inputs and "=" in inputs[0] else ():
        if isinstance(value, str) and not isinstance(context.get(name), str | None):
            values[name] = typed(value, {"type": "boolean" if type(context[name]) is bool else "object"})
    return values


def _client(url: str | None) -> AsyncClient:
    load_env(Path.cwd())
    return AsyncClient(url)


async def _send(client: AsyncClient, definition: Values, level: str) -> Definition:
    result = await client.invoke(definition)
    for line in result.status.log:
        _show_log(line, level, err=True)
    return result


async def _send_and_follow(client: AsyncClient, definition: Values, level: str) -> Definition:
    async def show(frames: Stream[Frame]) -> None:
        async for frame in frames:
            if frame.event == us:
                return
            _show(frame, level, err=True)

    session, us = str(definition["session_id"]), uuid4().hex
    async with client.watch(session, connection_id=us) as frames:
        showing = asyncio.create_task(show(frames))
        try:
            result = await client.invoke(definition)
            # The last lines may still be on their way. An event to ourselves arrives after them.
            await asyncio.gather(client.emit(session, us, connection_id=us), return_exceptions=True)
            await asyncio.wait([showing], timeout=5)
        finally:
            showing.cancel()
            await asyncio.gather(showing, return_exceptions=True)
    return result


@click.command(cls=Command)
@click.argument("session")
@_level
@click.option("--explain/--no-explain", default=True, help="Have the service's model explain each failure.")
@_url
def watch(session: str, log_level: str, explain: bool, url: str | None) -> None:
    """Follow the events of SESSION, and the log of its flows whose context has `stream_log`."""
    asyncio.run(_watch(_client(url), session, log_level, explain))


async def _watch(client: AsyncClient, session: str, level: str, explain: bool) -> None:
    recent: deque[str] = deque(maxlen=20)
    async with client.watch(session) as frames:
        click.echo(f"Watching session {session} at {client.url}. Ctrl-C stops.", err=True)
        async for frame in frames:
            _show(frame, level, err=False)
            if frame.event == "overflow":
                raise EngineError("The service let go of this client, which had fallen too far behind.")
            if explain and (error := _failure_in(frame)):
                explain = await _explain(client, error, list(recent))
            recent.append(f"{frame.event}: {frame.data:.500}")
    click.echo("The service has stopped.", err=True)


def _failure_in(frame: Frame) -> Json:
    data = _fields(frame)
    if frame.event == "log" and data.get("level") in ("error", "critical"):
        return data.get("message")
    return data.get("error") if frame.event == "background" else None


async def _explain(client: AsyncClient, error: Json, log: list[str]) -> bool:
    """False if the service cannot, as when it has no model."""
    steps = [{"key": "explain", "name": "DebugAgentResponse"}]
    context = {"debug_agent": {"error": error, "log": log}}
    result = await client.invoke({"key": "explain-failure", "flow": steps, "context": context})
    if result.status.error:
        click.echo(f"Failures will not be explained: {result.status.error}", err=True)
    else:
        _echo(f"[explanation] {result.context.get('debug_agent_response')}", err=False)
    return not result.status.error


def _fields(frame: Frame) -> Values:
    try:
        return data if isinstance(data := json.loads(frame.data), dict) else {}
    except (ValueError, RecursionError):
        return {}


def _show(frame: Frame, level: str, *, err: bool) -> None:
    if frame.event == "log" and "message" in (line := _fields(frame)):
        _show_log(line, level, err=err)
    else:
        _echo(f"[event] {frame.event}: {frame.data}" if frame.data else f"[event] {frame.event}", err=err)


def _show_log(line: Json, level: str, *, err: bool) -> None:
    if isinstance(line, dict) and line.get("level") not in LEVELS[: LEVELS.index(level)]:
        _echo(f"[{line.get('level')}] {line.get('namespace')}: {line.get('message')}", err=err)


def _echo(text: str, *, err: bool) -> None:
    """Anyone in the session may have written it, so it must not control the terminal."""
    click.echo("".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text), err=err)
