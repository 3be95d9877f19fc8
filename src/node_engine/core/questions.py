"""A run's open questions, for input or for secrets. They queue by id, oldest first."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING, TypeVar, cast

from node_engine.core import events as ev
from node_engine.core.errors import ConflictError, Halt, InputError, PausedError
from node_engine.core.forms import lacking, with_defaults
from node_engine.core.record import Request
from node_engine.core.values import Values, clone, plain

if TYPE_CHECKING:
    from node_engine.core.run import Run
    from node_engine.core.scope import Scope

E = TypeVar("E", bound=ev.Event)


class Questions:
    __slots__ = ("_open_until", "_run", "_waiting", "first", "pending")

    def __init__(self, run: Run) -> None:
        self._run = run
        self.pending: dict[str, Request] = {}
        self.first: Values | None = None  # given at the start, to answer whatever is asked first
        self._waiting: dict[str, asyncio.Future[Values]] = {}
        self._open_until: dict[ev.Path, float] = {}

    async def ask(self, scope: Scope, request: Request, event: ev.Input | ev.Secret) -> Values:
        run = self._run
        if run.history and (answer := run.history.answer(request.id, request.schema or request.keys)):
            return cast(Values, clone((await self.refill(answer, scope)).values))
        if self.first is not None and (first := self._take_first(scope, request, self.first)) is not None:
            run.emit(event)
            values = self._accept(request, first)
        elif run.options.interactive:
            values = await self._wait(scope, request, event)
        else:
            raise Halt(_cannot_pause(request, scope))
        await run.commit()
        return cast(Values, clone(values))

    def _take_first(self, scope: Scope, request: Request, values: Values) -> Values | None:
        """A board that lacks an input would skip its nodes and give nothing, so it is better to ask."""
        options = self._run.options
        if options.first_values != "exact":
            if request.keys and values.keys().isdisjoint(request.keys):
                return None  # they are meant for the question after this one
            values = with_defaults(request, values)
        self.first = None
        if options.first_values == "exact" or not (fault := lacking(request, values)):
            return values
        if not options.interactive:
            raise InputError(fault)
        scope.log(fault, "warning")
        return None

    async def secrets(self, scope: Scope, keys: list[str], request: str) -> Values:
        mode = self._run.options.secrets
        if not keys:
            return {}
        if mode != "ask" and scope.trusted:
            unset = [key for key in keys if not os.environ.get(key)]
            if not unset:
                for key in keys:
                    self._run.vault.add(key, os.environ[key])
                return {key: os.environ[key] for key in keys}
            if mode == "env":
                raise InputError(f"The secret {unset[0]} is not set. Set that environment variable.")
        return await self._ask_secrets(scope, keys, request)

    async def _ask_secrets(self, scope: Scope, keys: list[str], request: str) -> Values:
        self.note_asked(keys, scope.trusted)
        return await self.ask(scope, Request(request, "secret", keys=keys), ev.Secret(ev.now(), keys, request))

    def note_asked(self, names: Iterable[str], trusted: bool) -> None:
        """A caller can give a secret any name, and must not get the operator's of that name after a restart."""
        info = self._run.info
        info.asked = info.asked | {name: trusted and info.asked.get(name, True) for name in names}
        self._run.info_changed()

    def _known(self, name: str) -> str | None:
        vault = self._run.vault
        return vault.values.get(name) if name in self._run.info.asked else vault.get(name)

    async def refill(self, event: E, scope: Scope) -> E:
        """A recorded event with its secrets put back. They are asked for again if need be."""
        history = self._run.history
        if not history or not (names := history.secrets_in(event)):
            return event
        if unknown := [name for name in names if self._known(name) is None]:
            # The number keeps this request apart from any that an earlier process made.
            request = scope.name_call("secret", [unknown, history.count])
            trusted = all(self._run.info.asked.get(name, True) for name in unknown)
            await (self.secrets if trusted else self._ask_secrets)(scope, unknown, ev.path_text(request))
        return self.refill_at_once(event)

    def refill_at_once(self, event: E) -> E:
        history = self._run.history
        if not history or not (names := history.secrets_in(event)):
            return event
        known = {name: secret for name in names if (secret := self._known(name))}
        if unknown := [name for name in names if name not in known]:
            raise Halt(InputError(f"The run cannot go on without the secret {', '.join(unknown)}."))
        return cast(E, history.refilled(event, known))

    def find(self, request: str | None) -> Request:
        found = self.pending.get(request) if request else next(iter(self.pending.values()), None)
        if not found:
            waiting = ", ".join(self.pending) or "nothing"
            raise ConflictError(f"The run is not waiting on '{request}'. It is waiting on: {waiting}.")
        return found

    def answer(self, request: Request, values: Values | None) -> None:
        run = self._run
        answer = plain(values or {}, "values") if run.strict else clone(values or {})
        del self.pending[request.id]
        self._publish()
        self._accept(request, answer, given=values is not None)
        if waiter := self._waiting.pop(request.id, None):
            run.busy += 1
            waiter.set_result(answer)
        elif run.history:  # restored, and not yet back at this question
            run.history.answers[request.id] = ev.Answer(0, request.id, answer)

    def open_until(self, path: ev.Path) -> float:
        """When, by the loop's clock, a question at or below `path` was last open. Timeouts allow for it."""
        return max((at for asker, at in self._open_until.items() if asker[: len(path)] == path), default=0)

    def forget_unasked(self) -> None:
        """Drop restored questions that the run did not come back to."""
        if len(self.pending) != len(self._waiting):
            self.pending = {name: each for name, each in self.pending.items() if name in self._waiting}
            self._publish()

    def _accept(self, request: Request, values: Values, *, given: bool = True) -> Values:
        run = self._run
        if request.kind == "secret":
            for name, value in values.items():
                run.vault.add(name, value)
        if run.info.status == "paused":
            run.set_status("running")
            run.emit(ev.Resume(ev.now(), values if given else None))
        run.emit(ev.Answer(ev.now(), request.id, values))
        return values

    async def _wait(self, scope: Scope, request: Request, event: ev.Event) -> Values:
        run = self._run
        waiter: asyncio.Future[Values] = run.loop.create_future()
        self._waiting[request.id] = waiter
        self._open_until[scope.path] = inf
        self.pending[request.id] = request
        self._publish()
        scope.attach()
        run.rest()
        try:
            run.emit(event)  # a listener may answer at once
            return await waiter
        finally:
            self._open_until[scope.path] = run.loop.time()
            if self._waiting.pop(request.id, None):  # cancelled, or timed out
                run.busy += 1
                del self.pending[request.id]
                self._publish()
            scope.detach()

    def _publish(self) -> None:
        self._run.info.pending = list(self.pending.values())
        self._run.info_changed()


def _cannot_pause(request: Request, scope: Scope) -> PausedError:
    if request.keys:
        return PausedError(
            f"The flow needs the secret {', '.join(request.keys)}. Set it in the environment, "
            "or run the flow with create_runner or `node-engine flow test`, which can ask for it."
        )
    fields = request.schema.get("properties") if isinstance(request.schema, dict) else None
    return PausedError(
        f"'{scope.node['id']}' asks for {', '.join(fields or ['input'])}, and nobody is there to answer. "
        "Run the flow with create_runner or `node-engine flow test`, which can pause."
    )
