"""The `run` commands for single runs. They work on the store directly, so no service is needed."""

import asyncio
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from datetime import datetime
from pathlib import Path
from urllib.parse import urljoin

import click
from msgspec.structs import replace

from node_engine.api import make_options
from node_engine.cli import terminal
from node_engine.cli.options import Command, ListOption, print_json, store_option, values_from
from node_engine.core.errors import InputError, StoreError
from node_engine.core.forms import fields_of, typed
from node_engine.core.history import History
from node_engine.core.record import RunInfo
from node_engine.core.values import Values
from node_engine.files import load_env, read_document
from node_engine.flows.dedicated import dedicated
from node_engine.runs import answers
from node_engine.runs.host import Host
from node_engine.runs.restore import parse_path, read_history
from node_engine.runs.view import view
from node_engine.store import Store, default_url, open_store

values_option = click.option("--values", cls=ListOption, metavar="K=V... | FILE", help="Values, or a JSON file.")


def _open(store: str | Store | None) -> Store:
    if not (opened := open_store(store if isinstance(store, Store) else default_url(store))):
        raise StoreError("This command needs a store, and the store is 'none'.")
    return opened


def whole_id(store: Store, run: str) -> str:
    """The pages show only the last eight characters of an id."""
    ending = [info.id for info in store.runs(search=run) if info.id.endswith(run)] if len(run) == 8 else []
    return ending[0] if len(ending) == 1 else run


def _with_host(
    store: str | Store | None, run: str, act: Callable[[Host, str], Awaitable[RunInfo]], *, drive: bool = True
) -> None:
    """Print the run as `act` leaves it, and exit non-zero if it failed. A terminal can answer its questions."""

    async def main() -> RunInfo:
        try:
            info = await act(host, began.id)
            if drive and (runner := host.live.get(info.id)) and sys.stdin.isatty():
                await terminal.converse(runner)
            return replace(info)  # closing the host empties what is pending in memory
        finally:
            await host.close(float("inf"))

    load_env(Path.cwd())
    host = Host(_open(store), make_options({}, origin="cli"))
    began = host.store.info(whole_id(host.store, run))
    with _as_it_began(began, read_history(host.store, began.id)[1]) if drive else nullcontext():
        info = asyncio.run(main())
    print_json(view(info, host.store.outputs(info)))
    if drive and info.status in ("failed", "interrupted"):
        sys.exit(1)


@contextmanager
def _as_it_began(info: RunInfo | None, history: History) -> Iterator[None]:
    """A Python flow gets the folder and variables that it had under `flow test`, and prints to stderr."""
    with ExitStack() as stack:
        if info and info.kind in ("code", "dag") and info.url and history.graph:
            variables = history.graph.graph.get("environment_variables") or {}
            kept = {name: value for name, value in variables.items() if value is not None}
            stack.enter_context(dedicated(info.url, kept))
        with redirect_stdout(sys.stderr):
            yield


def list_runs(store: str | Store | None, limit: int, output: str) -> None:
    infos = _open(store).runs(limit=limit)
    if output == "json":
        print_json([view(info) for info in infos])
        return
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(Column("id", no_wrap=True), "flow", "status", "session", "started", box=None)
    for info in infos:
        started = datetime.fromtimestamp(info.created).strftime("%Y-%m-%d %H:%M:%S")
        table.add_row(info.id, info.flow, info.status, "" if info.session_id == info.id else info.session_id, started)
    Console(markup=False).print(table)


def show_run(store: str | Store | None, run: str) -> None:
    _with_host(store, run, Host.info, drive=False)


def export_run(store: str | Store | None, run: str, file: str | Path | None) -> None:
    import json

    from node_engine.inspect import export_stored

    text = json.dumps(export_stored(_open(store), run), indent=1, ensure_ascii=False)
    if file and str(file) != "-":
        Path(file).write_text(text + "\n", encoding="utf-8")
    else:
        click.echo(text)


@click.command(cls=Command)
@click.argument("run")
@click.option("--request", help="The question to answer, where several are pending.")
@values_option
@store_option
def resume(run: str, request: str | None, values: tuple[str, ...], store: str | None) -> None:
    """Answer a paused run, or continue an interrupted one. Without --values, it asks here."""

    async def act(host: Host, run: str) -> RunInfo:
        info, given = await host.info(run), values_from(values, "--values")
        if info.status == "paused" or request or given:
            question = answers.choose(info, request or (None if given else next((q.id for q in info.pending), None)))
            if not values:
                given = terminal.prompt(question)
            elif "=" in values[0]:
                fields = fields_of(question)
                given = {name: typed(text, fields.get(name, {})) for name, text in given.items()}
            return await host.resume(run, question.id, given)
        return await host.resume(run, None, None)

    _with_host(store, run, act)


@click.command(cls=Command)
@click.argument("run")
@store_option
def cancel(run: str, store: str | None) -> None:
    """Stop a run for good. What it has done stays in its record."""
    _with_host(store, run, Host.cancel, drive=False)


@click.command(cls=Command)
@click.argument("run")
@click.option(
    "--path", "--at", "path", required=True, help="The node to run again from: a path such as 2-1, or its id."
)
@values_option
@store_option
def fork(run: str, path: str, values: tuple[str, ...], store: str | None) -> None:
    """Start a new run that reuses all that came before one node. A value that spells JSON is taken as that."""
    changed: Values = values_from(values, "--values")
    if values and "=" in values[0]:
        changed = {name: typed(text, {"type": "object"}) for name, text in changed.items()}
    _with_host(store, run, lambda host, run: host.fork(run, parse_path(path), changed))


@click.command(cls=Command)
@click.option("--older-than", required=True, metavar="AGE", help="Such as 30d, 12h, 15m or 0s.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@store_option
def prune(older_than: str, yes: bool, store: str | None) -> None:
    """Delete finished runs. Paused and interrupted runs, batches and session storage are kept."""
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
    if not (age := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhdw])", older_than.strip().lower())):
        raise InputError(f"--older-than takes a number and a unit, such as 30d, 12h or 15m, not '{older_than}'.")
    if not yes:
        click.confirm(f"Delete every finished run older than {older_than}?", abort=True, err=True)
    print_json({"deleted": _open(store).prune(time.time() - float(age[1]) * units[age[2]])})


@click.command(cls=Command, name="replay")
@click.argument("file")
@click.option("--flow", help="Run this flow, and not the one that the recording names.")
def replay_command(file: str, flow: str | None) -> None:
    """Run today's code against an exported run's model replies and answers, offline."""
    from node_engine.inspect.exports import read_export
    from node_engine.runs.replay import replay

    export = read_export(read_document(Path(file), None), file)
    if info := export.info:  # an export's places are relative to here, which is about to change
        info.url = info.url and urljoin(Path.cwd().as_uri() + "/", info.url)
        info.root = info.root and str(Path(info.root).absolute())
    with _as_it_began(None if flow else info, History(export.events)), dedicated(flow) as reference:
        outputs = replay(export.to_json(), reference)
    print_json({"result": "Matched", "outputs": outputs})


COMMANDS = [resume, cancel, fork, prune, replay_command]
