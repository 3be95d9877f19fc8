"""The `flow` commands, for every kind of flow."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import click

from node_engine.api import load_flow, make_options
from node_engine.cli import terminal
from node_engine.cli.options import Group, ListOption, nested, pairs, print_json, store_option, values_from
from node_engine.cli.serve import service_options
from node_engine.core.errors import DefinitionError, InputError
from node_engine.core.flow import Flow
from node_engine.core.forms import typed
from node_engine.core.values import Json, Values, encode
from node_engine.files import load_env, parse_document
from node_engine.flows.dedicated import dedicated, root_of
from node_engine.store import default_url, open_store

F = TypeVar("F", bound=Callable[..., Any])
Items = tuple[str, ...]

INIT_VARIABLE = "PF_FLOW_INIT_CONFIG"


@click.group(cls=Group)
def flow() -> None:
    """Test, check, draw and serve one flow."""


def _names_a_flow(command: F) -> F:
    text = "A file, a folder, a URL or module:Name. The same as FLOW. [default: .]"
    command = click.option("--flow", "--source", "option", metavar="FLOW", help=text)(command)
    return click.argument("argument", metavar="[FLOW]", required=False)(command)


def _sets_it_up(command: F) -> F:
    options = [
        click.option("--init", cls=ListOption, metavar="K=V... | FILE", help="Arguments of the class's __init__."),
        click.option("--variant", metavar="'${NODE.ID}'", help="A variant of one node of a DAG."),
        click.option("--connections", cls=ListOption, metavar="NODE.K=V...", help="Redirect a DAG's llm nodes."),
        click.option("--environment-variables", "variables", cls=ListOption, metavar="K=V..."),
        click.option("--root", type=click.Path(True, False, resolve_path=True), help="The folder of registry.json."),
        click.option("--verbose", "--debug", "verbose", is_flag=True, help="Show debug logs too."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _init(init: Items, connections: Items, **choices: str | None) -> Values | None:
    chosen = {"connections": nested(connections, "--connections"), **choices}
    return values_from(init, "--init") | {name: value for name, value in chosen.items() if value} or None


@contextmanager
def _entered(argument: str | None, option: str | None, variables: Items = ()) -> Iterator[Any]:
    """The flow's reference, in the flow's own folder and environment. What its code prints goes to stderr."""
    if argument and option:
        raise click.UsageError(f"Both '{argument}' and '{option}' name a flow. Quote values that hold spaces.")
    load_env(Path.cwd())
    given = pairs(variables, "--environment-variables")
    with dedicated(argument or option or ".", given) as reference, redirect_stdout(sys.stderr):
        load_env(Path.cwd())
        yield reference


def _store(given: str | None) -> str:
    """Fixed before the working directory changes."""
    url = default_url(given)
    return f"sqlite:///{Path(url[10:]).expanduser().absolute()}" if url.startswith("sqlite:///") else url


@flow.command()
@_names_a_flow
@click.option("--inputs", cls=ListOption, metavar="K=V... | FILE", help="A JSON file, or the first row of a JSONL.")
@_sets_it_up
@click.option("--node", help="Run only this node of a DAG. Give what it reads as --inputs other.output=…")
@click.option("--interactive", is_flag=True, help="Chat with the flow here.")
@click.option("--ui", is_flag=True, help="Chat with the flow in a browser.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="For --ui. [default: a free one]")
@click.option("--skip-open-browser", is_flag=True, help="For --ui.")
@click.option("--session-id", help="Share session storage with other runs.")
@click.option("--collection", hidden=True, expose_value=False)
@store_option
def test(
    argument: str | None,
    option: str | None,
    inputs: Items,
    init: Items,
    variant: str | None,
    connections: Items,
    variables: Items,
    root: str | None,
    verbose: bool,
    node: str | None,
    interactive: bool,
    ui: bool,
    port: int,
    skip_open_browser: bool,
    session_id: str | None,
    store: str | None,
) -> None:
    """Run a flow once, and print its result. Its questions are asked here."""
    load_env(Path.cwd())
    given, store, out = values_from(inputs, "--inputs"), _store(store), sys.stdout
    settings: Values = {"root": root, "init": _init(init, connections, variant=variant, node=node)}
    with _entered(argument, option, variables) as reference:
        if ui:
            from urllib.parse import quote

            page = "/#/chat" + (f"?inputs={quote(encode(given), safe='')}" if given else "")
            return _serve(reference, **settings, store=store, port=port, open_path=None if skip_open_browser else page)
        loaded = load_flow(reference, **settings)
        if (variant or node or connections) and loaded.kind != "dag":
            raise InputError(f"--variant, --node and --connections are for DAGs, and '{loaded.name}' is not one.")
        if init and loaded.kind != "code":
            raise InputError(f"--init is for classes, and '{loaded.name}' is not one.")
        given = _typed(loaded, given) if inputs and "=" in inputs[0] else given or loaded.sample() or {}
        options = make_options(
            {"root": root, "session_id": session_id},
            record=open_store(store), origin="cli", strict=True, streaming=interactive,
        )  # fmt: skip
        if interactive:
            from node_engine.cli.chat import chat

            sys.exit(not asyncio.run(chat(loaded, given, options, out, verbose)))
        run = asyncio.run(terminal.run_once(loaded, given or None, options, verbose))
    if run.error:
        raise terminal.explained(run)
    return _print_result(run.vault.mask(loaded.result(run)))


def _typed(loaded: Flow, given: Values) -> Values:
    if loaded.kind in ("code", "dag"):  # they convert their own
        return given
    fields = loaded.signature().inputs.get("properties", {})
    return {name: typed(text, fields.get(name, {})) if isinstance(text, str) else text for name, text in given.items()}


def _print_result(result: Json) -> None:
    if isinstance(result, dict):
        print_json(result)
    else:
        click.echo(str(result))


@flow.command()
@_names_a_flow
@_sets_it_up
@click.option("--host", default="localhost", show_default=True, help="Any but loopback needs NODE_ENGINE_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, envvar="NODE_ENGINE_PORT", show_default=True)
@click.option("--skip-open-browser", is_flag=True)
@click.option("--engine", type=click.Choice(["flask", "fastapi"], False), hidden=True, expose_value=False)
@service_options
def serve(
    argument: str | None,
    option: str | None,
    init: Items,
    variant: str | None,
    connections: Items,
    variables: Items,
    verbose: bool,
    skip_open_browser: bool,
    store: str | None,
    **options: Any,
) -> None:
    """Serve a flow at POST /score, beside the service's other routes."""
    load_env(Path.cwd())
    values, store = _init(init, connections, variant=variant), _store(store)
    with _entered(argument, option, variables) as reference:
        if not values and os.environ.get(INIT_VARIABLE):
            values = parse_document(os.environ[INIT_VARIABLE], INIT_VARIABLE)
        page = None if skip_open_browser or not sys.stderr.isatty() else "/#/chat"
        _serve(reference, init=values, store=store, open_path=page, **options)


def _serve(reference: Any, root: str | None, **options: Any) -> None:
    from node_engine.service import main

    main.serve(root or root_of(reference), flow=reference, **options)


@flow.command()
@_names_a_flow
def validate(argument: str | None, option: str | None) -> None:
    """Find broken wiring, without running the flow."""
    with _entered(argument, option) as reference:
        if problems := load_flow(reference).problems():
            raise DefinitionError("\n".join(problems))
    print_json({"result": "Succeeded"})


@flow.command()
@_names_a_flow
def show(argument: str | None, option: str | None) -> None:
    """Print a flow as Mermaid."""
    from node_engine.inspect import mermaid

    with _entered(argument, option) as reference:
        diagram = mermaid(load_flow(reference))
    click.echo(diagram)


@flow.command()
@click.option("--entry", required=True, metavar="MODULE:NAME", help="The function or class.")
@click.option("--code", type=click.Path(True, False, path_type=Path), default=".", help="Its folder. [default: .]")
@click.option("--path", type=click.Path(path_type=Path), help="Copy the code to this new folder, and write there.")
def save(entry: str, code: Path, path: Path | None) -> None:
    """Write flow.flex.yaml for a function or class."""
    from node_engine.flows.code import saving

    code, path = code.absolute(), path and path.absolute()
    with _entered(str(code), None):
        try:
            file = saving.save(entry, code, path)
        except OSError as error:
            raise InputError(f"Cannot save the flow: {error}") from None
    print_json({"path": str(file)})
