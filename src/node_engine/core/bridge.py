"""Lets one async implementation serve async code, plain functions in threads, and scripts."""

from collections.abc import Callable, Coroutine, Generator
from typing import Any, NoReturn, TypeVar

from node_engine.core.errors import EngineError
from node_engine.core.scope import Scope, current
from node_engine.core.threads import running_loop, wait_for

T = TypeVar("T")


def here(what: str) -> Scope:
    """The place in a run that the calling code is at."""
    if scope := current.get():
        return scope
    raise EngineError(f"{what} works only inside a running flow. Run yours with invoke() or create_runner().")


def on_run_loop(scope: Scope) -> bool:
    return running_loop() is scope.run.loop


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work`. It is part of the caller's run, unless the caller is blocking that run's own loop."""
    scope = current.get()
    if scope and not on_run_loop(scope):
        return wait_for(_within(scope, work), scope.run.loop)
    return wait_for(_outside(work))


def either(work: Coroutine[Any, Any, T]) -> Any:
    """In async code, something to await. In a plain function, the result."""
    if not running_loop():
        return blocking(work)
    scope = current.get()
    if scope and not on_run_loop(scope):  # user code has started a loop of its own
        from asyncio import run_coroutine_threadsafe, wrap_future

        return wrap_future(run_coroutine_threadsafe(_within(scope, work), scope.run.loop))
    return _Unawaited(work)


class _Unawaited(Coroutine[Any, Any, T]):
    """A coroutine that cannot pass for its result. A plain one is true, so `if ask(…)` would approve anything."""

    __slots__ = ("_work",)

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, None, T]:
        return self._work.__await__()

    def send(self, value: Any) -> Any:
        return self._work.send(value)

    def throw(self, *error: Any) -> Any:
        return self._work.throw(*error)

    def close(self) -> None:
        self._work.close()

    def _refuse(self, *_: object) -> NoReturn:
        self.close()
        raise EngineError("In async code, put `await` before ask(), secret(), chat(), storage.get() and the like.")

    __bool__ = __str__ = __format__ = _refuse


def tell(scope: Scope, function: Callable[..., object], *args: Any) -> None:
    """Call `function` on the run's loop, from any thread, without waiting."""
    if on_run_loop(scope):
        function(*args)
    elif not scope.run.over:
        scope.run.loop.call_soon_threadsafe(function, *args)


async def _within(scope: Scope, work: Coroutine[Any, Any, T]) -> T:
    task = scope.run.start_task(work, in_order=True)
    if scope.closed or scope.run.stopping:
        task.cancel()
    return await task


async def _outside(work: Coroutine[Any, Any, T]) -> T:
    current.set(None)
    return await work
