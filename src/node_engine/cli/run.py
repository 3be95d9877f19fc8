"""The `run` commands, for batches. Those for single runs are in runs.py."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec

from node_engine.batch.api import FORMATS, Batches
from node_engine.batch.request import read_run_file
from node_engine.batch.results import columns_of, describe_batch
from node_engine.cli import runs
from node_engine.cli.options import Group, ListOption, nested, pairs, print_json, store_option, values_from
from node_engine.core.errors import InputError, NotFoundError
from node_engine.core.values import Values, encode
from node_engine.files import load_env

MAX_RESULTS = click.IntRange(1)


@click.group(cls=Group, commands=runs.COMMANDS)
def run() -> None:
    """Run a flow over many rows, and look after batches and single runs."""
    load_env(Path.cwd())


def named(command: Callable[..., None]) -> Callable[..., None]:
    """The batch's name, as an argument or after --name, and its store."""

    def call(argument: str | None, name: str | None, store: str | None, **options: Any) -> None:
        if not (name := argument or name):
            raise click.UsageError("Give the batch's name.")
        command(Batches(store), name, **options)

    wrapped = click.option("--name", "-n")(store_option(wraps(command)(call)))
    return click.argument("argument", metavar="[NAME]", required=False)(wrapped)


@run.command()
@click.option("--file", "-f", type=click.Path(path_type=Path), help="A run.yml. Flags override it.")
@click.option("--flow", help="A file, a folder, a URL or module:Name.")
@click.option("--data", help="JSONL, JSON, CSV, TSV, xlsx or parquet, or a folder of them.")
@click.option("--column-mapping", cls=ListOption, metavar="INPUT='${data.COLUMN}'...")
@click.option("--run", metavar="NAME", help="An earlier batch to evaluate, as ${run.outputs.KEY}.")
@click.option("--resume-from", metavar="NAME", help="Copy that batch's successful lines, and run the rest.")
@click.option("--name", "-n")
@click.option("--init", cls=ListOption, metavar="K=V... | FILE", help="Arguments of the class's __init__.")
@click.option("--environment-variables", cls=ListOption, metavar="K=V...")
@click.option("--variant", metavar="'${NODE.VARIANT}'")
@click.option("--connections", cls=ListOption, metavar="NODE.KEY=V...", help="Redirect a DAG's llm nodes.")
@click.option(
    "--set",
    "changes",
    cls=ListOption,
    metavar="K=V...",
    help="Fields of run.yml, such as description=Nightly tags.team=a.",
)
@click.option("--concurrency", type=int, help="The most lines at once. [default: 32]")
@click.option("--one-per-process", is_flag=True, default=None, help="For code that is not thread-safe.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each line. [default: 600]")
@click.option("--cluster", metavar="ADDRESS", help="Run the lines on this Dask scheduler's workers.")
@click.option("--root", help="The folder that has registry.json.")
@click.option("--stream", "-s", is_flag=True, expose_value=False, help="Accepted; the log is always shown.")
@store_option
def create(file: Path | None, changes: tuple[str, ...], store: str | None, **flags: Any) -> None:
    """Run a flow on each row, and print the batch. Exits 1 if a line or the aggregation failed."""
    from node_engine.batch.job import Job
    from node_engine.batch.request import Request

    init = flags["init"]
    flags["init"] = init[0] if len(init) == 1 and "=" not in init[0] else values_from(init, "--init")
    flags["column_mapping"] = _mapping(flags["column_mapping"])
    flags["environment_variables"] = pairs(flags["environment_variables"], "--environment-variables")
    flags["connections"] = nested(flags["connections"], "--connections")
    fields = read_run_file(file) if file else {}
    for name, value in flags.items():
        if value not in (None, {}):
            both = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | value if both else value
    job = Job(Batches(store).store, Request.of(nested(changes, "--set", fields)), show=True)
    try:
        job.run()
    except KeyboardInterrupt:
        if hasattr(job, "info"):
            print_json(describe_batch(job.info))
        sys.exit(130)
    print_json(describe_batch(job.info))
    sys.exit(1 if job.info.error else 0)


def _mapping(items: tuple[str, ...]) -> Values:
    """Prompt flow's guides put quotes around references, which cmd.exe passes on."""
    found = pairs(items, "--column-mapping")
    return {
        name: text[1:-1] if text.startswith("'${") and text.endswith("}'") else text for name, text in found.items()
    }


@run.command(name="list")
@click.option("--max-results", "-r", type=MAX_RESULTS, default=50, show_default=True)
@click.option("--all-results", is_flag=True)
@click.option("--archived-only", is_flag=True)
@click.option("--include-archived", is_flag=True)
@click.option("--runs", "--single", "single", is_flag=True, help="List single runs, and not batches.")
@click.option("--output", "-o", type=click.Choice(["json", "table"]), default="json", show_default=True)
@store_option
def list_batches(
    max_results: int,
    all_results: bool,
    archived_only: bool,
    include_archived: bool,
    single: bool,
    output: str,
    store: str | None,
) -> None:
    """List batches, newest first."""
    limit = 2**62 if all_results else min(max_results, 2**62)
    if single:
        runs.list_runs(store, limit, output)
        return
    found = Batches(store).list(limit, archived=None if include_archived and not archived_only else archived_only)
    if output == "json":
        print_json(list(map(describe_batch, found)))
    else:
        from node_engine.cli.tables import print_batches

        print_batches(found)


@run.command()
@named
def show(batches: Batches, name: str) -> None:
    """Print a batch, or a single run by its id."""
    if found := _single_run(batches, name):
        runs.show_run(batches.home, found)
    else:
        print_json(describe_batch(batches.get(name)))


def _single_run(batches: Batches, name: str) -> str | None:
    try:
        return None if batches.store.find(name) else batches.home.info(runs.whole_id(batches.home, name)).id
    except NotFoundError:
        return None


@run.command(name="show-details")
@named
@click.option("--max-results", "-r", type=MAX_RESULTS, default=100, show_default=True)
@click.option("--all-results", is_flag=True)
@click.option("--failed", is_flag=True, help="Only the lines that failed.")
def show_details(batches: Batches, name: str, max_results: int, all_results: bool, failed: bool) -> None:
    """Print a batch's lines as a table."""
    from node_engine.cli.tables import print_table

    records = list(batches.records(name, None if all_results else max_results, failed=failed))
    columns = columns_of(records)
    print_table(columns, ([record.get(column, "") for column in columns] for record in records), lines=True)


@run.command(name="show-metrics")
@named
def show_metrics(batches: Batches, name: str) -> None:
    """Print a batch's metrics."""
    print_json(batches.get(name).metrics)


@run.command()
@named
def stream(batches: Batches, name: str) -> None:
    """Show a batch's log until it ends. Exits 1 unless it completed."""
    info = batches.follow(name)
    print_json(describe_batch(info))
    sys.exit(0 if info.status == "Completed" else 1)


@run.command()
@named
@click.option("--set", "changes", cls=ListOption, metavar="display_name=V description=V tags.K=V")
def update(batches: Batches, name: str, changes: tuple[str, ...]) -> None:
    """Change a batch's display name, description or tags."""
    from node_engine.files import as_type
    from node_engine.store.batches import Labels

    labels = as_type(nested(changes, "--set"), Labels, "--set")
    print_json(describe_batch(batches.update(name, **msgspec.structs.asdict(labels))))


@run.command()
@named
def archive(batches: Batches, name: str) -> None:
    """Hide a batch from the list."""
    print_json(describe_batch(batches.update(name, archived=True)))


@run.command()
@named
def restore(batches: Batches, name: str) -> None:
    """Show an archived batch in the list again."""
    print_json(describe_batch(batches.update(name, archived=False)))


@run.command()
@named
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def delete(batches: Batches, name: str, yes: bool) -> None:
    """Delete a batch, with its lines, traces and log."""
    info = batches.get(name)
    if not yes:
        click.confirm(f"Delete the batch '{name}' and its {info.done:,} lines?", abort=True, err=True)
    batches.delete(info)


@run.command()
@named
@click.option("--output", "--file", "-o", "file", help="The file to write. [default: stdout]")
@click.option("--format", type=click.Choice(FORMATS), help="[default: by the file's ending, or jsonl]")
@click.option("--line", type=click.IntRange(0), help="Export that line's trace, to inspect or replay.")
def export(batches: Batches, name: str, file: str | None, format: str | None, line: int | None) -> None:
    """Write a batch's lines as JSONL or CSV, or a single run or line as JSON."""
    if found := _single_run(batches, name):
        runs.export_run(batches.home, found, file)
    elif line is not None:
        trace = msgspec.json.format(encode(batches.trace(name, line)), indent=1)
        click.File("wb").convert(file or "-", None, click.get_current_context()).write(trace + b"\n")
    else:
        batches.export(name, file if file and file != "-" else sys.stdout, format)


@run.command()
@click.argument("a")
@click.argument("b")
@click.option("--max-results", "-r", type=click.IntRange(0), default=20, show_default=True, help="Of changed rows.")
@click.option("--all-results", is_flag=True)
@click.option("--output", "-o", type=click.Choice(["json", "table"]), default="table", show_default=True)
@store_option
def compare(a: str, b: str, max_results: int, all_results: bool, output: str, store: str | None) -> None:
    """Set two batches side by side: metrics, paired differences, and the rows that changed."""
    comparison = Batches(store).compare(a, b, rows=None if all_results else max_results)
    if output == "json":
        print_json(msgspec.to_builtins(comparison))
    else:
        from node_engine.cli.tables import print_comparison

        print_comparison(comparison)


@run.command()
@click.argument("arguments", metavar="[NAME]...", nargs=-1)
@click.option("--names", "-n", metavar="A,B")
@click.option("--port", type=click.IntRange(0, 65535), default=0, envvar="NODE_ENGINE_PORT", help="[default: any]")
@store_option
def visualize(arguments: tuple[str, ...], names: str | None, port: int, store: str | None) -> None:
    """Open one batch in the browser, or two side by side. Serves the pages until Ctrl-C."""
    from node_engine.service.main import serve

    if not (chosen := [*arguments, *filter(None, map(str.strip, (names or "").split(",")))]):
        raise InputError("Give the name of a batch, or of two to compare.")
    serve(port=port, store=store, open_path=Batches(store).page(*chosen))
