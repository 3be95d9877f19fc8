"""The `node-engine` command. Results go to stdout, and everything else to stderr."""

import sys
from importlib import import_module
from io import TextIOWrapper

import click

from node_engine import __version__
from node_engine.core.errors import EngineError

# Each is imported only when it is used, because start-up time counts in `flow test`.
COMMANDS = {
    "connection": "connection:connection",
    "flow": "flow:flow",
    "init": "init:init",
    "invoke": "remote:invoke",
    "mcp": "mcp:mcp",
    "run": "run:run",
    "serve": "serve:serve",
    "watch": "remote:watch",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"node_engine.cli.{module}"), name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "--version", "-v", message='{"node-engine": "%(version)s"}')
def cli() -> None:
    """Run, evaluate and serve LLM flows."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # results are JSON, which is UTF-8 whatever the locale says
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        cli(arguments)
    except EngineError as error:
        from node_engine.core.secrets import SHARED

        click.echo(f"Error: {SHARED.mask(str(error))}", err=True)
        sys.exit(1)
