"""A background flow is a run of its own, which shares its starter's session, secrets and limits."""

import asyncio

from msgspec.structs import replace

from node_engine.core import events as ev
from node_engine.core.errors import ConflictError, LimitError
from node_engine.core.flow import Flow
from node_engine.core.run import Run
from node_engine.core.runner import Runner
from node_engine.core.scope import Scope
from node_engine.core.values import Values, clone, digest

_alive: set[asyncio.Task[bool]] = set()  # the event loop holds tasks only weakly


async def spawn(scope: Scope, flow: Flow, inputs: Values) -> str:
    """Start `flow` and return its run id at once. It is started once, however often this is replayed."""

    async def start(call: Scope) -> str:
        runner = _descendant(call, flow)
        run = runner.current
        runner.add_event_listener("*", lambda event: _report(run, event))
        runner.start(clone(inputs))
        if run.options.on_runner:
            run.options.on_runner(runner)
        task = asyncio.create_task(runner.settled())
        run.background.append(task)
        _alive.add(task)
        task.add_done_callback(_alive.discard)
        await asyncio.sleep(0)  # its first commit goes ahead of ours, so a crash cannot lose it
        return runner.id

    return await scope.call("background", flow.name, None, start)


def _descendant(call: Scope, flow: Flow) -> Runner:
    parent, limits = call.run, call.run.options.limits
    parent.budget.background -= 1
    if parent.budget.background < 0 or call.frame.depth >= limits.depth:
        raise LimitError(
            f"A run may start {limits.background:,} background flows, nested {limits.depth} deep. "
            f"Does '{flow.name}' start itself without end?"
        )
    options = replace(
        parent.options, inputs=None, first_values="inputs", origin="background", session_id=parent.info.session_id
    )
    runner = Runner(flow, options)
    run = runner.current
    # The same id on a second try makes that try's first commit conflict.
    run.info.id = parent.info.id[:13] + digest(call.idempotency_key.encode(), 6)
    run.info.parent, run.depth, run.trusted = parent.info.id, call.frame.depth + 1, call.trusted
    run.budget, run.background, run.info.asked = parent.budget, parent.background, parent.info.asked
    for name, secret in parent.vault.values.items():
        run.vault.add(name, secret)
    return runner


def _report(run: Run, event: ev.Event) -> None:
    """Progress goes to the session's stream, as `background` events."""
    news: Values
    match event:
        case ev.Start():
            news = {"status": "started"}
        case ev.NodeEnd(path=(_,), node=node) if node:
            news = {"status": "running", "step": node["id"]}
        case ev.Pause():
            news = {"status": "paused"}
        case ev.End():
            news = {"status": "completed"}
        case ev.Error() if not isinstance(run.error, ConflictError):
            import logging

            news = {"status": run.info.status, "error": run.vault.mask(run.info.error)}
            logging.getLogger("node_engine").error("Background run %s: %s", run.info.id, news["error"])
        case _:
            return
    run.publish("background", {"run": run.info.id, "flow": run.info.flow, "parent": run.info.parent} | news)
