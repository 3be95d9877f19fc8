"""`node-engine connection`: the user's stored connections. Secrets are never printed."""

import sys
from pathlib import Path

import click

from node_engine.cli.options import Group, ListOption, nested, print_json
from node_engine.core.values import Values
from node_engine.models import stored

name_option = click.option("-n", "--name", required=True, help="The connection's name.")
set_option = click.option(
    "--set", "changes", cls=ListOption, metavar="KEY=VALUE…", help="Fields, such as api_key=… or secrets.token=…"
)


@click.group(cls=Group)
def connection() -> None:
    """Store the addresses and keys of models and other services."""


@connection.command()
@click.option("-f", "--file", type=click.Path(path_type=Path), help="A YAML or JSON connection, or a .env file.")
@click.option("-n", "--name", help="Replaces the name in the file.")
@set_option
def create(file: Path | None, name: str | None, changes: tuple[str, ...]) -> None:
    """Store a connection, in place of any with its name."""
    fields = nested(changes, "--set", stored.read_connection_file(file) if file else {})
    _save(fields | ({"name": name} if name else {}), str(file or "--set"))


@connection.command()
@name_option
@set_option
def update(name: str, changes: tuple[str, ...]) -> None:
    """Change some fields, and keep the others."""
    _save(nested(changes, "--set", stored.get_connection(name).to_dict(reveal=True)) | {"name": name}, "--set")


@connection.command()
@name_option
def show(name: str) -> None:
    """Print one connection."""
    print_json(stored.get_connection(name).to_dict())


@connection.command("list")
@click.option("-r", "--max-results", type=click.IntRange(1), help="The most to print. [default: all]")
@click.option("--all-results", is_flag=True, hidden=True, expose_value=False)
def list_(max_results: int | None) -> None:
    """Print all connections."""
    print_json([each.to_dict() for each in stored.list_connections()[:max_results]])


@connection.command()
@name_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def delete(name: str, yes: bool) -> None:
    """Remove a connection and its secrets."""
    if not yes and name in stored.connection_names():
        click.confirm(f"Delete the connection '{name}'?", abort=True, err=True)
    stored.delete_connection(name)


def _save(fields: Values, place: str) -> None:
    from node_engine.models.references import resolve

    given = stored.parse_connection(resolve(fields), place)
    if sys.stdin.isatty():
        for key in stored.stand_ins(given):
            setattr(given, key, click.prompt(key, hide_input=True, err=True))
    print_json(stored.save_connection(given).to_dict())
