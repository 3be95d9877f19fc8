"""`node-engine serve`, and the options that every command which serves shares."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from node_engine.cli.options import Command, store_option

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = [
    store_option,
    click.option(
        "--allow-host",
        "allowed_hosts",
        multiple=True,
        metavar="HOST[:PORT]",
        help="A host that callers' definitions may reach. Takes *.domain, and may be repeated.",
    ),
    click.option("--allow-code", is_flag=True, help="Let callers' definitions register code, which runs as you."),
    click.option(
        "--allow-origin",
        "allowed_origins",
        multiple=True,
        metavar="URL",
        help="A site whose pages may call the service, such as http://localhost:3000. May be repeated.",
    ),
    click.option(
        "--server-name",
        "server_names",
        multiple=True,
        metavar="NAME",
        help="A name that the service is reached by, as through a proxy or tunnel. May be repeated.",
    ),
    click.option(
        "--workers",
        type=click.IntRange(1, 256),
        default=1,
        help="Processes that serve the port; up to one for each core.",
    ),
    click.option(
        "--grace",
        type=click.FloatRange(0, 86_400),
        default=30,
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for the runs under way when told to stop.",
    ),
]


def service_options(command: F) -> F:
    """Each arrives under the name that `service.main.serve` takes it by."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command(cls=Command)
@click.argument("root", required=False)
@click.option("--registry-root", "--local-files-root", metavar="ROOT", help="Another way to give ROOT.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs NODE_ENGINE_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, envvar="NODE_ENGINE_PORT", show_default=True)
@service_options
def serve(root: str | None, registry_root: str | None, **options: Any) -> None:
    """Serve the flows and components of the folder ROOT, by default this one."""
    from node_engine.service import main

    main.serve(root or registry_root or ".", **options)
