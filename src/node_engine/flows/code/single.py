"""A flow of one node, whose result is the flow's."""

from abc import abstractmethod
from functools import partial
from typing import Any

from node_engine.core.errors import FAILURES, FlowError, describe
from node_engine.core.flow import Flow, Outline
from node_engine.core.run import Run
from node_engine.core.scope import Outcome, Scope
from node_engine.core.threads import in_thread
from node_engine.core.values import Json, Values, clone
from node_engine.flows.common.parameters import Parameter, bind
from node_engine.flows.common.results import InThread, drain, fields_of, is_stream, joined, to_json

BARE = "output"  # the name of a result that has no fields


class SingleNode(Flow):
    kind = "code"
    node: Values
    inputs: dict[str, Parameter]

    @abstractmethod
    async def work(self, scope: Scope, arguments: Values) -> Outcome: ...

    async def run(self, scope: Scope, inputs: Values) -> Values:
        arguments = self.bind(inputs)  # a bad input is the caller's fault, and not the node's
        shown = {name: inputs[name] for name in arguments if name in inputs}

        async def attempt(place: Scope, given: Values) -> Outcome:
            try:
                return await self.work(place, arguments if given is shown else self.bind(given))
            except FAILURES as error:
                return Outcome(error=describe(error), cause=error)

        shown = clone(shown) if scope.run.watched else shown
        outcome = await scope.run_node(1, self.node, shown, attempt)
        if outcome.error:
            raise FlowError.at(self.node, shown, outcome.error) from outcome.cause
        outputs: Values = clone(outcome.outputs) if scope.run.watched else outcome.outputs or {}
        if not scope.frame.caller:
            scope.run.kept = outputs[BARE] if outcome.effects else outputs
        return outputs

    def bind(self, inputs: Values) -> Values:
        return bind(self.inputs.values(), inputs)

    async def outcome(self, scope: Scope, returned: Any, thread: InThread = in_thread) -> Outcome:
        """Drains the generators in what was returned, and turns the rest into JSON."""
        fields, strict = fields_of(returned), scope.run.strict
        outputs = {BARE: returned} if fields is None else dict(fields)
        if streams := [name for name, value in outputs.items() if is_stream(value)]:
            if scope.run.watched and not scope.frame.caller:
                scope.preview(to_json({k: v for k, v in outputs.items() if k not in streams}, "outputs"), streams)
            for name in streams:
                outputs[name] = joined(await drain(scope, outputs[name], partial(scope.chunk, field=name), thread))
            returned = outputs[BARE] if fields is None else outputs
        if not scope.frame.caller:
            scope.run.state = returned  # as the function gave it, for `PFClient.test`
        return Outcome(to_json(outputs, "outputs", strict), effects={"bare": True} if fields is None else None)

    def result(self, run: Run) -> Json:
        return run.kept

    def outline(self) -> Outline:
        return Outline([self.node], [])
