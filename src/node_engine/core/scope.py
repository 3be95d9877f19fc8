"""A place in a run, and all that a flow or a node can do from there.

One rule gives durability: if the record holds an outcome for this path, use it; otherwise do the work
and commit its outcome before anything that depends on it starts. `run_node` and `call` apply it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar, Token
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from node_engine.core import events as ev
from node_engine.core.errors import LimitError, describe
from node_engine.core.events import Path, now, path_text
from node_engine.core.record import Request
from node_engine.core.values import Json, Values, clone, digest, encode, encode_sorted, plain, sketch

if TYPE_CHECKING:
    from node_engine.core.flow import Flow
    from node_engine.core.run import Run

T = TypeVar("T")

TURN = 0.002  # seconds that a run may keep the event loop to itself

current: ContextVar[Scope | None] = ContextVar("scope", default=None)


def leave(token: Token[Scope | None]) -> None:
    try:  # noqa: SIM105 (hot)
        current.reset(token)
    except ValueError:  # a paused run that its owner has dropped is unwound by the garbage collector, from anywhere
        pass


class Outcome(Struct):
    """What a node did. All of it must be JSON when `run.strict` is set, and must not change afterwards."""

    outputs: Values | None = None
    error: Values | None = None  # as `errors.describe` gives it
    effects: Values | None = None
    edges: tuple[Values, ...] = ()
    cause: BaseException | None = None  # for a traceback; not recorded
    replayed: bool = False


class Frame(Struct):
    """One flow being run."""

    flow: Flow
    caller: Scope | None  # None at the top of a run
    depth: int
    trusted: bool
    state: Any = None  # the kind's own


class Scope(Struct, eq=False):
    run: Run
    frame: Frame
    path: Path
    node: Values  # the nearest node at or above this place
    children: int = 0  # nodes, calls, branches and questions in progress directly below
    closed: bool = False  # what still runs here, such as a thread past its timeout, has no more effect
    counts: dict[str, int] | None = None  # of identical calls made from here
    usage: dict[str, int] | None = None  # a model call sets this to the tokens that it used

    @property
    def trusted(self) -> bool:
        return self.frame.trusted

    @property
    def idempotency_key(self) -> str:
        """The same each time this place is executed, whether retried or recovered."""
        place = [part for part in self.path if str(part).rpartition(".")[0] != "retry"]
        return f"{self.run.info.id}-{digest(encode(place))}"

    # Nodes and flows.

    async def run_node(
        self, index: int, node: Values, inputs: Values, work: Callable[[Scope, Values], Awaitable[Outcome]]
    ) -> Outcome:
        """Run one node. `work` reports a failure in its outcome; what it raises leaves no `nodeend`.

        Events hold `inputs` and the outcome as they are, so user code must be given copies.
        """
        run, path = self.run, (*self.path, index)
        run.budget.steps -= 1
        if run.budget.steps < 0 or run.stopping or self.closed or perf_counter() > run.turn_ends:
            await self.checkpoint()
        if run.history and (past := run.history.node(path, node["id"])):
            past = await run.questions.refill(past, self)
            return Outcome(past.outputs, past.error, past.effects, past.new_opportunities, None, True)
        if run.changes and path in run.changes:
            inputs = inputs | run.changes[path]
        if run.watched:
            run.emit(ev.NodeStart(now(), path, node, inputs))
        scope = Scope(run, self.frame, path, node)
        self.attach()
        token = current.set(scope)
        try:
            outcome = await work(scope, inputs)
            if run.stopping:  # the node swallowed its cancellation
                raise asyncio.CancelledError
            if run.watched and (waiting := run.end_node(path, node, inputs, outcome)):
                await waiting
                run.turn_ends = perf_counter() + TURN  # others have just had theirs
            return outcome
        finally:
            scope.closed = True
            leave(token)
            self.detach()

    async def skip(self, index: int, node: Values, inputs: Values, missing: list[str]) -> None:
        self.run.budget.steps -= 1
        await self.checkpoint()
        self.run.note(ev.Skip(now(), (*self.path, index), node, inputs, missing))

    async def run_flow(self, flow: Flow, inputs: Values, *index: int) -> Values:
        """Run another flow here. A node that runs several tells them apart by `index`."""
        frame, budget = self.frame, self.run.budget
        inner = Frame(flow, self, frame.depth + 1, frame.trusted and flow.trusted)
        self._nest(inner, inner.depth)
        self.attach()
        try:
            return await Scope(self.run, inner, (*self.path, *index), self.node).run_graph(inputs)
        finally:
            budget.nested += inner.depth
            self.detach()

    def _nest(self, frame: Frame, cost: int) -> None:
        self._require_steps()  # so that a run past its limit records and queues nothing more
        budget, limit = self.run.budget, self.run.options.limits.depth
        if frame.depth > limit or cost > budget.nested:
            how = f"more than {limit} deep" if frame.depth > limit else "too deep and too many at once"
            budget.spent_on = f"Flows are nested {how} at '{frame.flow.name}'. Does one call itself without end?"
            budget.steps = -1  # so that every other branch of it stops too
            raise LimitError(budget.spent_on)
        budget.nested -= cost

    async def run_graph(self, inputs: Values) -> Values:
        run, flow = self.run, self.frame.flow
        if run.watched and self.path:
            run.emit(ev.GraphStart(now(), self.path, flow.definition, flow.kind))
        outputs = await flow.run(self, inputs)
        if not self.path and not flow.converses:
            self.output(outputs)
        if run.watched:
            run.emit(ev.GraphEnd(now(), self.path))
        return outputs

    async def load(self, reference: Any, *, literal: bool = True) -> Flow:
        """A flow of any kind. The reference is `literal` if it is written in this flow, not passed to it."""
        options = self.run.options
        return await options.load(reference, options, self.frame.flow, self.trusts(literal))

    def trusts(self, literal: bool) -> bool:
        """Whether a value may name any file, host or code. One that may have come in a request may not."""
        return self.frame.trusted and (literal or not self.run.options.remote)

    async def parallel(self, count: int, work: Callable[[Scope, int], Awaitable[T]], limit: int = 0) -> list[T]:
        """`work(scope, i)` for each i, at path + [i]. All run to the end; then the first failure is raised."""
        results: list[Any] = [None] * count
        failures: dict[int, Exception] = {}
        todo = iter(range(count))
        budget, ceiling = self.run.budget, self.run.options.limits.concurrency
        # Strands count before they start, or a flow that branches into itself would queue millions of them.
        unstarted = min(count, limit or ceiling, ceiling)

        async def strand() -> None:
            nonlocal unstarted
            unstarted, budget.nested = unstarted - 1, budget.nested + 1
            self.attach()
            try:
                for index in todo:
                    try:
                        results[index] = await work(self.below(index), index)
                    except Exception as error:
                        failures[index] = error
            finally:
                self.detach()

        self._nest(self.frame, unstarted)
        try:
            await self.run.together([strand() for _ in range(unstarted)])
        finally:
            budget.nested += unstarted
        if failures:
            raise failures[min(failures)]
        return results

    def below(self, *index: int | str) -> Scope:
        return Scope(self.run, self.frame, (*self.path, *index), self.node)

    def attempt(self, number: int) -> Scope:
        """A retry has a path of its own, so that it makes its calls afresh."""
        return self.below(f"retry.{number}") if number else self.below()

    # Calls from inside a node.

    def name_call(self, name: str, arguments: Json) -> Path:
        """The path of the next such call. It does not depend on timing, so results cannot be swapped."""
        if self.closed or self.run.stopping:
            raise asyncio.CancelledError
        data, vault = encode_sorted(arguments), self.run.vault
        key = f"{name}.{digest(encode_sorted(vault.mask(arguments)) if vault.occurs_in(data) else data)}"
        counts = self.counts = self.counts or {}
        counts[key] = counts.get(key, 0) + 1
        return (*self.path, f"{key}.{counts[key]}")

    async def call(
        self,
        kind: str,
        name: str,
        arguments: Json,
        work: Callable[[Scope], Awaitable[T]],
        *,
        wait: bool = True,
    ) -> T:
        """Do something that must not repeat. Its result is JSON. A failure is not kept, so it is retried.

        A call that changes nothing outside need not `wait`: what depends on it is committed after it.
        """
        call = Call(self, kind, name, arguments)
        if call.past:
            return clone((await self.run.questions.refill(call.past, self)).result)  # type: ignore[no-any-return]
        token = current.set(call.scope)
        try:
            result: T = call.end(await work(call.scope))
        except BaseException as error:
            call.fail(error)
            raise
        finally:
            leave(token)
        if wait:
            await self.run.commit()
        return result

    async def ask(self, arguments: Values, *, bubbled: bool = False) -> Values:
        """Wait for input. `arguments["schema"]`, if any, describes the answer."""
        shown = sketch(arguments)
        request = path_text(self.name_call("input", shown))
        event = ev.Input(now(), self.path, self.node, shown, bubbled, request)
        self.run.last = event
        return await self.run.questions.ask(self, Request(request, "input", shown.get("schema")), event)

    async def secrets(self, keys: Sequence[str]) -> Values:
        names = list(keys)
        return await self.run.questions.secrets(self, names, path_text(self.name_call("secret", names)))

    # Telling the outside.

    def output(self, outputs: Values, *, bubbled: bool = False) -> None:
        run = self.run
        run.outputs = outputs
        if run.watched or run.strict:
            outputs = plain(outputs, "outputs") if run.strict else clone(outputs)
        run.note(ev.Output(now(), self.path, self.node, outputs, bubbled))

    def preview(self, outputs: Values, streams: list[str]) -> None:
        if self.run.watched and not self.frame.caller:
            self.run.emit(ev.Preview(now(), self.path, plain(outputs, "outputs"), streams))

    def chunk(self, text: str, field: str | None = None) -> None:
        if self.run.watched and not self.closed:
            # Only the top flow's outputs are the run's.
            self.run.emit(ev.Chunk(now(), self.path, sketch(text), None if self.frame.caller else field))

    def log(self, message: str, level: str = "info") -> None:
        if not self.closed:
            self.run.remark(ev.Log(now(), self.path, self.node["type"], level, sketch(message)))

    def send(self, event: str, data: Json = "") -> None:
        if not self.closed:
            self.run.remark(ev.Message(now(), self.path, sketch(event), plain(data, "data")))

    # Bookkeeping.

    def attach(self) -> None:
        """Something starts below. The run is busy while any place with nothing below it is at work."""
        if self.children:
            self.run.busy += 1
        self.children += 1

    def detach(self) -> None:
        self.children -= 1
        if self.children:
            self.run.rest()

    async def checkpoint(self) -> None:
        """Enforce the step limit, and let other runs have a turn."""
        run = self.run
        self._require_steps()
        if perf_counter() > run.turn_ends:
            await run.take_turns()
        if run.stopping or self.closed:
            raise asyncio.CancelledError

    def _require_steps(self) -> None:
        run = self.run
        if run.budget.steps < 0:
            raise LimitError(
                run.budget.spent_on
                or f"The run passed its limit of {run.options.limits.steps:,} steps "
                f"in '{self.frame.flow.name}'. A step with a large context counts as several. "
                "Give the loop an exit, or raise the limit with NODE_ENGINE_LIMITS=steps=N."
            )


class Call:
    """One call, for code that cannot hand its work to `Scope.call`. Unless `past` is set, end or fail it."""

    __slots__ = ("_caller", "_kind", "_name", "past", "scope")

    def __init__(self, caller: Scope, kind: str, name: str, arguments: Json) -> None:
        run, arguments = caller.run, sketch(arguments)
        path = caller.name_call(name, arguments)
        self._caller, self._kind, self._name = caller, kind, name
        self.scope = Scope(run, caller.frame, path, caller.node)
        self.past = run.history.call(path, kind, name, arguments, run.in_order()) if run.history else None
        if not self.past:
            caller.attach()
            run.emit(ev.CallStart(now(), path, kind, name, arguments))

    def end(self, result: Any) -> Any:
        """Returns the result as a resumed run would see it."""
        run = self.scope.run
        if run.strict:
            result = plain(result, f"The result of {self._name}")
        if self.scope.usage:
            run.add_usage(self.scope.usage)
        self._close(clone(result) if run.watched else None, None)
        return result

    def fail(self, error: BaseException) -> None:
        self._close(None, describe(error))

    def _close(self, result: Json, error: Values | None) -> None:
        scope = self.scope
        if not scope.closed:
            scope.closed = True
            scope.run.emit(ev.CallEnd(now(), scope.path, self._kind, self._name, result, error, scope.usage))
            self._caller.detach()
