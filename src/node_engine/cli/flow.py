"""The `flow` commands, for every kind of flow."""

import asyncio
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from node_engine.api import load_flow, make_options
from node_engine.cli import terminal
from node_engine.cli.options import Group, ListOption, pairs, print_json, store_option, values_from
from node_engine.core.errors import DefinitionError
from node_engine.core.flow import Flow
from node_engine.core.options import Options
from node_engine.core.runner import Runner
from node_engine.core.values import Values
from node_engine.store import default_url


@click.group(cls=Group)
def flow() -> None:
    """Test, check, draw and serve one flow."""


def _named(argument: str | None, option: str | None) -> str:
    return argument or option or "."


@flow.command()
@click.argument("argument", metavar="[FLOW]", required=False)
@click.option("--flow", "option", help="A file, a folder, a URL or module:Name. [default: .]")
@click.option("--inputs", cls=ListOption, metavar="K=V... | FILE")
@click.option("--init", cls=ListOption, metavar="K=V... | FILE", help="Arguments of the class's __init__.")
@click.option("--environment-variables", cls=ListOption, metavar="K=V...")
@click.option("--root", type=click.Path(exists=True, file_okay=False, resolve_path=True), help="Has registry.json.")
@click.option("--session-id", help="Share session storage with other runs.")
@store_option
def test(
    argument: str | None,
    option: str | None,
    inputs: tuple[str, ...],
    init: tuple[str, ...],
    environment_variables: tuple[str, ...],
    root: str | None,
    session_id: str | None,
    store: str | None,
) -> None:
    """Run a flow once, and print its result. Its questions are asked here."""
    from node_engine.files import load_env
    from node_engine.flows.dedicated import dedicated
    from node_engine.store import open_store

    load_env(Path.cwd())
    given, record = values_from(inputs, "--inputs"), open_store(default_url(store))
    settings: Values = {"root": root, "init": values_from(init, "--init") or None, "session_id": session_id}
    variables = pairs(environment_variables, "--environment-variables")
    with dedicated(_named(argument, option), variables) as reference, redirect_stdout(sys.stderr):
        loaded = load_flow(reference, **settings)
        if inputs and "=" in inputs[0] and loaded.kind in ("steps", "board"):  # the others convert their own
            fields = loaded.signature().inputs.get("properties", {})
            given = {name: terminal.typed(text, fields.get(name, {})) for name, text in given.items()}
        options = make_options(settings, record=record, origin="cli", strict=True, streaming=False)
        runner = asyncio.run(_run(loaded, given if inputs else None, options))
    if runner.error:
        raise type(runner.error)(runner.current.vault.mask(str(runner.error)))
    result = runner.current.vault.mask(loaded.result(runner.current))
    if isinstance(result, str):
        click.echo(result)
    else:
        print_json(result)


async def _run(loaded: Flow, inputs: Values | None, options: Options) -> Runner:
    runner = Runner(loaded, options)
    terminal.show_logs(runner)
    runner.start(inputs)
    await terminal.converse(runner)
    return runner


@flow.command()
@click.argument("argument", metavar="[FLOW]", required=False)
@click.option("--source", "--flow", "option")
def validate(argument: str | None, option: str | None) -> None:
    """Find broken wiring, without running anything."""
    if problems := load_flow(_named(argument, option)).problems():
        raise DefinitionError("\n".join(problems))
    print_json({"result": "Succeeded"})


@flow.command()
@click.argument("argument", metavar="[FLOW]", required=False)
@click.option("--source", "--flow", "option")
def show(argument: str | None, option: str | None) -> None:
    """Print a flow as Mermaid."""
    from node_engine.inspect import mermaid

    click.echo(mermaid(load_flow(_named(argument, option))))
