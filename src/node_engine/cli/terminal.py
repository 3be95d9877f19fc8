"""Drives a run from a terminal: asks its questions there, and shows its logs."""

import asyncio
import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import click

from node_engine.core import events as ev
from node_engine.core.errors import EngineError, InputError, PausedError
from node_engine.core.flow import Flow
from node_engine.core.forms import fields_of, typed
from node_engine.core.options import Options
from node_engine.core.record import Request
from node_engine.core.run import Run
from node_engine.core.runner import Runner
from node_engine.core.threads import in_thread
from node_engine.core.values import Values
from node_engine.runs import answers

T = TypeVar("T")
R = TypeVar("R")


async def run_once(flow: Flow, inputs: Values | None, options: Options, verbose: bool) -> Run:
    await flow.prepare()
    for problem in flow.problems():  # a board with a loose wire still runs, and gives nothing
        click.echo(f"[warning] {problem}", err=True)
    runner = Runner(flow, options)
    await drive(runner, inputs, verbose)
    return runner.current


async def drive(runner: Runner, inputs: Values | None, verbose: bool) -> None:
    """Run to the end. Logs are shown, and so is an output that a question follows, as in a board that loops."""
    unshown: list[Values] = []

    def show(event: ev.Event) -> None:
        mask = runner.current.vault.mask
        if isinstance(event, ev.Log) and (verbose or event.level != "debug"):
            click.echo(f"[{event.level}] {event.namespace}: {mask(event.message)}", err=True)
        elif isinstance(event, ev.Output):
            unshown.append(event.outputs)
        while unshown and isinstance(event, ev.Pause):
            click.echo(json.dumps(mask(unshown.pop(0)), indent=2, ensure_ascii=False), err=True)

    runner.add_event_listener("*", show)
    runner.start(inputs)
    await converse(runner)


def explained(run: Run) -> EngineError:
    """A failed run's error, masked, with the place in the user's own code that raised it."""
    from traceback import extract_tb, format_list

    cause: BaseException | None = run.error
    while cause and cause.__cause__ and isinstance(cause, EngineError):
        cause = cause.__cause__
    library = Path(json.__file__).parents[1]
    ours = tuple(map(str, (Path(__file__).parents[1], library / "asyncio", library / "concurrent")))
    frames = [each for each in extract_tb(cause.__traceback__ if cause else None) if not each.filename.startswith(ours)]
    return EngineError(run.vault.mask("".join([f"{run.error}\n", *format_list(frames[-8:])]).rstrip()))


async def ask_line(label: str) -> str:
    """Raises `click.Abort` at the end of the input."""
    return await _interruptible(_read, label)


async def _interruptible(read: Callable[[T], R], argument: T) -> R:
    """Ctrl-C counts as the end of the input. It never reaches the thread, so that cannot switch echo back on."""
    with ExitStack() as stack:
        if sys.platform != "win32" and sys.stdin.isatty():
            import termios

            stack.callback(termios.tcsetattr, sys.stdin, termios.TCSANOW, termios.tcgetattr(sys.stdin))
        try:
            return await in_thread(read, argument)
        except asyncio.CancelledError:
            click.echo(err=True)
            raise click.Abort from None


async def converse(runner: Runner) -> None:
    """Answer a started run's questions until it is over. With no more input, a recorded run stays paused."""
    while not await runner.settled():
        request = runner.pending()[0]
        try:
            values = await _interruptible(prompt, request)
        except click.Abort:
            recorded = runner.current.journal is not None
            await (runner.suspend() if recorded else runner.cancel())
            later = f" Answer later with: node-engine run resume {runner.id}" if recorded else ""
            raise PausedError(f"The flow waits for {', '.join(fields_of(request)) or 'input'}.{later}") from None
        runner.answer(values, request=request.id)
    await runner.join()


def prompt(request: Request) -> Values:
    """One field at a time, until the whole answer fits."""
    if request.keys is not None:
        return {key: _read(key, hidden=True) for key in request.keys}
    required = request.schema.get("required", ()) if isinstance(request.schema, dict) else ()
    while True:
        values: Values = {}
        for name, field in fields_of(request).items():
            text = _read(_label(name, field), optional="default" in field or name not in required)
            if text:
                values[name] = typed(text, field)
        if not fields_of(request):
            given = typed(_read("Input, as a JSON object", optional=True) or "{}", {"type": "object"})
            values = given if isinstance(given, dict) else {}
        try:
            return answers.checked(request, values)
        except InputError as error:
            click.echo(error, err=True)


def _label(name: str, field: Values) -> str:
    label = str(field.get("title") or field.get("description") or name)
    if isinstance(field.get("enum"), list):
        label += f" ({', '.join(map(str, field['enum']))})"
    elif field.get("type") == "boolean":
        label += " (y/n)"
    return label + (f" [{field['default']}]" if "default" in field else "")


def _read(label: str, *, optional: bool = False, hidden: bool = False) -> str:
    if hidden and sys.stdin.isatty():
        return str(click.prompt(label, hide_input=True, err=True))
    while True:
        click.echo(f"{label} " if label.endswith(("?", ":")) else f"{label}: ", nl=False, err=True)
        if not (line := sys.stdin.readline()):
            click.echo(err=True)
            raise click.Abort
        if (text := line.rstrip("\r\n")) or optional:
            return text
