"""Timeouts and retries. Each attempt works on a copy, so one that fails or lingers leaves no mark."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from typing import TYPE_CHECKING, Any

from node_engine.components.contract import FlowComponent
from node_engine.core.errors import FAILURES, LimitError, describe
from node_engine.core.scope import Scope, current, leave
from node_engine.core.threads import in_thread
from node_engine.core.values import Values, clone

if TYPE_CHECKING:
    from node_engine.flows.steps.execution import Execution

MAX_BACKOFF = 60
THREAD_GRACE = 10  # seconds to wait, at least, for a timed-out thread to end before giving up on retries


async def with_policy(execution: Execution, scope: Scope, config: Values) -> tuple[FlowComponent, Any]:
    """The component as the successful attempt left it, and what that returned."""
    step, definition, policy = execution.step, execution.definition, execution.step.policy
    assert policy is not None
    number = _attempt_under_way(scope, policy.retries)
    while True:
        trial, thread = copy(definition), None
        trial.context = clone(definition.context)
        component = execution.component = FlowComponent(step.key, step.name, clone(config), step.component.type)
        try:
            async with _attempt(scope, number, policy.timeout):
                if step.component.is_async:
                    result = await step.component.call(trial, component)
                else:
                    thread = in_thread(step.component.call, trial, component)
                    result = await asyncio.shield(thread)
        except FAILURES as error:
            if number == policy.retries or scope.run.budget.steps < 0:
                raise
            scope.log(f"Attempt {number + 1} failed, and is retried: {describe(error)['message']}", "warning")
            if thread and (await asyncio.wait([thread], timeout=max(policy.timeout or 0, THREAD_GRACE)))[1]:
                raise
            await asyncio.sleep(min(policy.backoff * 2**number, max(MAX_BACKOFF, policy.backoff)))
            number += 1
        else:
            definition.context, definition.listed = trial.context, trial.listed
            return component, result
        finally:
            if thread:
                thread.cancel()  # so that a late result or error is dropped in silence


def _attempt_under_way(scope: Scope, retries: int) -> int:
    """A resumed step goes on in its last attempt, which is where its answers and calls are recorded."""
    history = scope.run.history
    return next((n for n in range(retries, 0, -1) if history.reached(scope.attempt(n).path)), 0) if history else 0


@asynccontextmanager
async def _attempt(scope: Scope, number: int, seconds: float | None) -> AsyncIterator[None]:
    loop, place = scope.run.loop, scope.attempt(number)
    timer = None

    def expire() -> None:
        nonlocal timer
        assert seconds is not None
        # Time spent waiting for a person does not count: the clock starts again at their answer.
        deadline = min(scope.run.questions.open_until(scope.path), loop.time()) + seconds
        if deadline > loop.time():
            timer = loop.call_at(deadline, expire)
        else:
            timeout.reschedule(loop.time())

    scope.attach()
    token = current.set(place)
    try:
        async with asyncio.timeout(None) as timeout:
            timer = loop.call_later(seconds, expire) if seconds else None
            yield
    except TimeoutError:
        if timeout.expired():
            raise LimitError(f"It timed out after {seconds:g} seconds. Raise $timeout if it needs longer.") from None
        raise
    finally:
        if timer:
            timer.cancel()
        place.closed = True
        leave(token)
        scope.detach()
