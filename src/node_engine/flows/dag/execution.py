"""One pass through a DAG. Each node starts as soon as those that it reads have ended."""

import asyncio
from collections.abc import Mapping, Sequence
from inspect import isasyncgen, isgenerator
from typing import Any

from node_engine.core.errors import FAILURES, FlowError, InputError, describe
from node_engine.core.scope import Outcome, Scope, current, leave
from node_engine.core.threads import in_thread
from node_engine.core.values import Values, sketch
from node_engine.flows.common.results import drain, is_stream, joined
from node_engine.flows.dag.graph import Node, Tool
from node_engine.flows.dag.outlet import Outlet
from node_engine.flows.dag.references import Reference
from node_engine.flows.dag.values import LOST, SKIPPED, Items, final, recorded, restored


class Execution:
    def __init__(
        self, scope: Scope, tools: Mapping[str, Tool], outlet: Outlet, inputs: Values, given: Values | None = None
    ) -> None:
        self.scope, self.tools, self.outlet, self.inputs = scope, tools, outlet, inputs
        self.results: Values = {}  # by node
        self.given = given  # outside a line: by the text of a reference, what stands in for it
        self._objects: set[str] = set()  # nodes whose result is not JSON
        self._waiting: dict[str, int] = {}

    async def run(self, nodes: Sequence[Node]) -> None:
        names = {node.name for node in nodes}
        waiting = self._waiting = {node.name: len(names.intersection(node.needs)) for node in nodes}
        try:
            async with asyncio.TaskGroup() as self._group:  # the first failure cancels the other nodes
                if first := self._start([node for node in nodes if not waiting[node.name]]):
                    self.scope.attach()
                    try:
                        await self._strand(first)
                    finally:
                        self.scope.detach()
        except BaseExceptionGroup as failures:
            failure = failures.exceptions[0]
        else:
            if names <= self.results.keys():
                return
            failure = asyncio.CancelledError()
        raise failure

    def _start(self, ready: list[Node]) -> Node | None:
        """The caller goes on with the first itself, so a chain of nodes costs no task."""
        for node in ready[1:]:
            self.scope.attach()
            self._group.create_task(self._strand(node)).add_done_callback(lambda _: self.scope.detach())
        return ready[0] if ready else None

    async def _strand(self, node: Node | None) -> None:
        scope, waiting = self.scope.below(), self._waiting
        while node:
            result = self.results[node.name] = await self._visit(scope, node)
            self.outlet.offer(node.name, final(result), skipped=result is SKIPPED)
            ready = []
            for follower in node.followers:
                if follower.name in waiting:
                    waiting[follower.name] -= 1
                    if not waiting[follower.name]:
                        ready.append(follower)
            node = self._start(ready)

    def read(self, source: Any) -> Any:
        if type(source) is not Reference:
            return source
        if self.given and source.text in self.given:
            return self.given[source.text]
        if source.is_input:
            return self.inputs[source.name]
        result = self.results[source.name]
        return source.follow(result) if source.trail and result is not SKIPPED else result

    def _is_skipped(self, node: Node) -> bool:
        if node.spec.activate and self.given is None:
            return (when := self.read(node.when)) is SKIPPED or bool(when != node.spec.activate.is_)
        return bool(node.reads) and all(self.results.get(name) is SKIPPED for name in node.reads)

    async def _visit(self, scope: Scope, node: Node) -> Any:
        try:
            if self._is_skipped(node):
                missing = [name for name in node.needs if self.results[name] is SKIPPED]
                await scope.skip(node.index, node.label, {}, missing)
                return SKIPPED
            inputs = {name: self.read(source) for name, source in node.inputs.items()}
        except InputError as error:
            raise FlowError.at(node.label, {}, describe(error)) from None
        skipped = [name for name, value in inputs.items() if value is SKIPPED]
        inputs |= dict.fromkeys(skipped)
        watched, returns = scope.run.watched, self.tools[node.name].returns
        shown = inputs if self._objects.isdisjoint(node.reads) else {k: sketch(final(v)) for k, v in inputs.items()}
        result: Any = None

        async def work(place: Scope, given: Values) -> Outcome:
            nonlocal result
            # They differ where a fork has changed them.
            changed = {} if given is shown else {k: v for k, v in given.items() if k not in shown or v is not shown[k]}
            try:
                result = await self._call(place, node, inputs | changed, [k for k in skipped if k not in changed])
                return recorded(result, returns) if watched else Outcome()
            except FAILURES as error:
                return Outcome(error=describe(error), cause=error)

        outcome = await scope.run_node(node.index, node.label, shown, work)
        if outcome.replayed and (result := restored(outcome, returns)) is LOST:
            place = Scope(scope.run, scope.frame, (*scope.path, node.index), node.label)
            token = current.set(place)
            try:  # the node makes it again, with the calls that it has recorded
                outcome = await work(place, shown | (scope.run.changes or {}).get(place.path, {}))
            finally:
                leave(token)
        if outcome.error:
            raise FlowError.at(node.label, shown, outcome.error) from outcome.cause
        if outcome.effects:
            self._objects.add(node.name)
        return outcome.outputs["output"] if outcome.outputs and not outcome.effects else result

    async def _call(self, scope: Scope, node: Node, inputs: Values, skipped: list[str]) -> Any:
        run, is_last = scope.run, not node.followers
        inputs = {name: value.again() if type(value) is Items else value for name, value in inputs.items()}
        wanted = is_last and run.watched and run.options.streaming and not scope.frame.caller
        result = await self.tools[node.name](inputs, skipped, wanted and self.outlet.shows(node.name))
        if isgenerator(result) or isasyncgen(result) or (is_last and is_stream(result)):
            send = self.outlet.channel(node.name, ())
            self.outlet.offer(node.name, result)
            items = await drain(scope, result, send, in_thread)
            return joined(items) if is_last else Items(items, isasyncgen(result))
        if isinstance(result, dict) and (keys := [k for k, v in result.items() if isgenerator(v) or isasyncgen(v)]):
            channels = {key: self.outlet.channel(node.name, (key,)) for key in keys}
            self.outlet.offer(node.name, result)
            return result | {key: joined(await drain(scope, result[key], channels[key], in_thread)) for key in keys}
        return result
