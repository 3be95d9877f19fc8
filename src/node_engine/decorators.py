"""`@trace` shows a function in the run. `@step` also records its result, so that it never repeats.

Outside a run, both leave the function as it is.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast, get_type_hints

import msgspec

from node_engine.core.bridge import blocking, either, on_run_loop, tell
from node_engine.core.errors import DefinitionError, NotJsonError
from node_engine.core.scope import Call, Scope, current, leave
from node_engine.core.values import Json, clone, plain, sketch

F = TypeVar("F", bound=Callable[..., Any])


def trace(function: F) -> F:
    """Show each call, with its arguments and result, in the run that makes it."""
    return _wrap(function, _Traced(function))


def step(function: F) -> F:
    """Record each call's result. A resumed run gets that result, and the function is not called again.

    The result must be JSON, or else be what the return annotation says, such as a dataclass or a date.
    """
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"@step cannot record the generator {function.__name__}. Return a list instead.")
    return _wrap(function, _Recorded(function))


class _Traced:
    kind = "trace"

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = function.__qualname__.rpartition("<locals>.")[2]

    def applies(self, scope: Scope) -> bool:
        return scope.run.watched

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def arguments(self, args: Any, kwargs: Any) -> Json:
        given = self.signature.bind(*args, **kwargs).arguments
        return sketch({name: value for name, value in given.items() if name not in ("self", "cls")})

    def begin(self, scope: Scope, arguments: Json) -> Call:
        return Call(scope, self.kind, self.name, arguments)

    async def opened(self, scope: Scope, arguments: Json) -> Call:
        call = self.begin(scope, arguments)
        if call.past:
            call.past = await scope.run.questions.refill(call.past, scope)
        return call

    def store(self, result: Any) -> Json:
        return sketch(result)

    def give(self, stored: Json, result: Any) -> Any:
        return result


class _Recorded(_Traced):
    kind = "step"

    def applies(self, scope: Scope) -> bool:
        return True

    @functools.cached_property
    def returns(self) -> Any:
        try:
            return get_type_hints(self.function).get("return", Any)
        except NameError:
            return Any

    def store(self, result: Any) -> Json:
        name = f"The result of {self.name}"
        try:
            return plain(result, name)
        except NotJsonError as refusal:
            # Anything else is kept only if the annotation brings it back unchanged.
            try:
                stored = plain(msgspec.to_builtins(result, str_keys=True, enc_hook=_dump_model), name)
                if self.give(stored, None) == result:
                    return stored
            except (TypeError, ValueError, AttributeError, RecursionError, NotJsonError):
                pass
            raise NotJsonError(f"{refusal} Or annotate {self.name} with the type that it returns.") from None

    def give(self, stored: Json, result: Any) -> Any:
        try:
            return msgspec.convert(clone(stored), self.returns, str_keys=True, dec_hook=_load_model)
        except (TypeError, ValueError, AttributeError):
            return clone(stored)  # the annotation is only a hint


def _dump_model(value: Any) -> Json:
    return value.model_dump(mode="json")


def _load_model(kind: Any, value: Json) -> Any:
    return kind.model_validate(value)


@contextmanager
def _inside(call: Call) -> Iterator[None]:
    token = current.set(call.scope)
    try:
        yield
    except BaseException as error:
        tell(call.scope, call.fail, error)
        raise
    finally:
        leave(token)


async def _close(call: Call, stored: Json, wait: bool) -> None:
    call.end(stored)
    if wait:
        await call.scope.run.commit()


def _wrap(function: F, how: _Traced) -> F:
    recorded = how.kind == "step"

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        scope = current.get()
        if not scope or not how.applies(scope):
            return await function(*args, **kwargs)
        call = await either(how.opened(scope, how.arguments(args, kwargs)))
        if call.past:
            return how.give(call.past.result, None)
        with _inside(call):
            result = await function(*args, **kwargs)
            stored = how.store(result)
        await either(_close(call, stored, recorded))
        return how.give(stored, result)

    @functools.wraps(function)
    def called(*args: Any, **kwargs: Any) -> Any:
        scope = current.get()
        if not scope or not how.applies(scope):
            return function(*args, **kwargs)
        arguments, may_block = how.arguments(args, kwargs), not on_run_loop(scope)
        call = blocking(how.opened(scope, arguments)) if may_block else how.begin(scope, arguments)
        if call.past:
            past = call.past if may_block else scope.run.questions.refill_at_once(call.past)
            return how.give(past.result, None)
        with _inside(call):
            result = function(*args, **kwargs)
            stored = how.store(result)
        if may_block and recorded:
            blocking(_close(call, stored, True))
        else:
            tell(scope, call.end, stored)
            if recorded and scope.run.journal:
                scope.run.journal.commit_now()
        return how.give(stored, result)

    return cast(F, awaited if inspect.iscoroutinefunction(function) else called)
