"""The entry points of the library."""

import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import msgspec

from node_engine.core.bridge import blocking
from node_engine.core.display import notebook
from node_engine.core.errors import InputError, PausedError, suggest
from node_engine.core.flow import Flow
from node_engine.core.options import Limits, Options
from node_engine.core.run import HOOKS, Run
from node_engine.core.runner import Runner
from node_engine.core.values import Json, Values
from node_engine.flows.load import load, load_at_once, locate

if TYPE_CHECKING:
    from node_engine.tracing.spans import Tracing


class Settings(TypedDict, total=False):
    """The options that users pass. docs/run-api.md describes each."""

    root: str | os.PathLike[str] | None
    kits: Sequence[Any]
    components: Mapping[str, Any] | None
    init: Any
    start: str | None
    secrets: Literal["ask", "env", "fallback"]
    loader: Callable[[str], Awaitable[Json]] | None
    store: Any
    session_id: str | None
    limits: Limits
    allowed_hosts: Sequence[str]
    allow_code: bool


_NAMES = frozenset(Settings.__annotations__)


def make_options(settings: Mapping[str, Any], **more: Any) -> Options:
    """`settings` are the user's, and are checked. `more` are fields of `Options`, for hosts."""
    if (text := os.environ.get("NODE_ENGINE_LIMITS")) and "limits" not in settings:
        more = {"limits": _limits(text)} | more
    if not settings:
        return Options(load=load, **more)
    for name in settings.keys() - _NAMES:
        raise InputError(f"There is no option '{name}'.{suggest(name, _NAMES)}")
    if settings.get("secrets", "ask") not in ("ask", "env", "fallback"):
        raise InputError(f"The option secrets is 'ask', 'env' or 'fallback', not {settings['secrets']!r}.")
    given = {**settings, **more}
    if given.get("root") is not None:
        given["root"] = os.path.abspath(given["root"])  # noqa: PTH100 (hot)
        if not os.path.isdir(given["root"]):  # noqa: PTH112
            raise InputError(f"The root {given['root']} is not a folder.")
    if store := given.pop("store", None):
        from node_engine.store import open_store

        given["record"] = open_store(store)
    return Options(load=load, **given)


@cache
def _limits(text: str) -> Limits:
    given = {
        name.strip().lower(): value.strip() for name, _, value in (pair.partition("=") for pair in text.split(","))
    }
    try:
        return msgspec.convert(given, Limits, strict=False)
    except msgspec.ValidationError as error:
        names = ", ".join(Limits.__struct_fields__)
        raise InputError(f"NODE_ENGINE_LIMITS: {error}. Write it like steps=500000,depth=80, with: {names}.") from None


def load_flow(flow: Any, **settings: Unpack[Settings]) -> Flow:
    """Load and check a flow once, to run it many times: a path, URL, dict, "module:Name" or callable."""
    options = make_options(settings)
    found = load_at_once(flow, options)
    return found if isinstance(found, Flow) else blocking(load(found, options))


def create_runner(flow: Any, *, inputs: Values | None = None, **settings: Unpack[Settings]) -> Runner:
    """A runner for one flow. A file or URL is read when the run starts, so a bad one is an `error` event."""
    options = make_options(settings, inputs=inputs, first_values="exact")
    if isinstance(flow, os.PathLike):
        flow = locate(flow, options)
    runner = Runner(flow if isinstance(flow, str) else load_at_once(flow, options), options)
    if (ipython := sys.modules.get("IPython")) and hasattr(ipython.get_ipython(), "kernel"):
        notebook().remember(runner)
    return runner


async def ainvoke(flow: Any, inputs: Values | None = None, **settings: Unpack[Settings]) -> Values:
    """Run a flow and its background flows to the end, and return its outputs. Raises if it fails."""
    recorded = settings.get("store") not in (None, "none")
    options = make_options(settings, interactive=recorded)
    if not isinstance(flow, Flow):
        flow = await load(flow, options)
    if flow.converses:  # with no values, its first input takes its defaults
        inputs = inputs or {}
    if recorded:
        runner = Runner(flow, options)
        run = runner.current
        if not await runner.run(inputs):
            await runner.suspend()
            raise PausedError(f"Run {runner.id} waits for an answer. Give it with `node-engine run resume`.")
    else:
        run = Run(flow, options)  # in the caller's own task: with nobody to answer, it cannot pause
        await run.execute(inputs)
    if run.background:
        await run.join()
    if run.error:
        raise run.error
    return run.outputs or {}


def invoke(flow: Any, inputs: Values | None = None, **settings: Unpack[Settings]) -> Values:
    """`ainvoke` for code that is not async. It also works inside Jupyter."""
    return blocking(ainvoke(flow, inputs, **settings))


@cache
def _tracing() -> "Tracing | None":
    """Decided at the first run, so that a `.env` read before it counts."""
    if not any(name.startswith("OTEL_") for name in os.environ):
        return None
    from node_engine.tracing import from_environment

    return from_environment()


def _trace(run: Run) -> None:
    if tracing := _tracing():
        tracing.attach(run)


def flush_spans() -> None:
    """For a process that will end without running its exit handlers."""
    if _tracing.cache_info().currsize and (tracing := _tracing()):
        tracing.flush()


HOOKS.append(_trace)
