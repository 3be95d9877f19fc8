"""A step flow, loaded."""

from typing import Any

from node_engine.components.contract import EXIT
from node_engine.components.registry import registry_at
from node_engine.core.flow import Chat, Flow, Origin, Outline, Signature
from node_engine.core.options import Options
from node_engine.core.scope import Scope
from node_engine.core.values import Values, clone
from node_engine.files import as_type
from node_engine.flows.steps.execution import Execution
from node_engine.flows.steps.plan import FlowSpec, Plan

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


class StepFlow(Flow):
    kind = "steps"

    def __init__(self, definition: Values, origin: Origin, options: Options) -> None:
        inline = origin.holder is not None or origin.url is None
        spec = self.spec = as_type(definition, FlowSpec, "The definition" if inline else str(origin.url))
        self.name, self.session_id = spec.key, spec.session_id
        self.url, self.root, self.trusted = origin.url, origin.root, origin.trusted
        self.context: Values = clone(spec.context) if spec.context else {}
        given: Any = options.components
        if isinstance(origin.holder, StepFlow):
            registry, given = origin.holder.plan.registry, given or origin.holder.plan.given
        else:
            registry = registry_at(origin.root)
        if spec.registry:
            registry = registry.extended(spec.registry, options, origin.trusted)
        self.plan: Plan = Plan.bind(spec.key, spec.flow, registry, given)
        self.plan.check()
        self.only: str | None = None  # set to run just that step, as `/invoke_component` does

    @property
    def definition(self) -> Values:
        steps = [step.label | {"config": step.written} for step in self.plan.steps]
        kept = {"context": self.context, "registry": self.spec.registry}
        return {"key": self.name, "flow": steps} | {name: value for name, value in kept.items() if value}

    def run(self, scope: Scope, inputs: Values) -> Any:
        return Execution(self, scope, inputs).run()

    def signature(self) -> Signature:
        """The context's keys are the inputs. A flow with a text `message` is a chat, and replies in `response`."""
        fields = {
            key: ({"type": _TYPES[type(value)]} if type(value) in _TYPES else {}) | {"default": value}
            for key, value in self.context.items()
        }
        history = "chat_history" if "chat_history" in fields else None
        chat = Chat("message", history, "response") if isinstance(self.context.get("message"), str) else None
        return Signature({"type": "object", "properties": fields}, {"type": "object"}, chat)

    def outline(self) -> Outline:
        steps, edges = self.plan.steps, []
        for step, following in zip(steps, [*(step.key for step in steps[1:]), EXIT], strict=False):
            jumps = list(step.targets())
            if step.component.says("falls_through")(step.config):
                jumps.append(("", following))
            edges += [{"from": step.key, "to": key, "label": label} for label, key in jumps if key != EXIT]
        return Outline([step.node for step in steps], edges)
