"""A definition's steps, checked and bound to their components before any of them runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from node_engine.components.contract import EXIT
from node_engine.components.placeholders import filler, has_placeholder
from node_engine.components.registry import Implementation, Registry
from node_engine.core.errors import DefinitionError, suggest
from node_engine.core.values import Json, Values, clone
from node_engine.files import as_type

Name = Annotated[str, Meta(min_length=1)]


class StepSpec(Struct, forbid_unknown_fields=True):
    key: Name
    name: Name
    config: Values | None = None


class StatusSpec(Struct):
    log: list[Json] | None = None
    trace: list[Json] | None = None


class FlowSpec(Struct, forbid_unknown_fields=True):
    """A step flow."""

    key: str
    flow: list[StepSpec]
    session_id: str | None = None
    context: Values | None = None
    registry: list[Json] | None = None
    status: StatusSpec | None = None
    schema: str | None = field(default=None, name="$schema")


class Policy(Struct, frozen=True, rename=lambda name: f"${name}"):
    """Config keys that any step may have. The `$` keeps them apart from the component's own."""

    timeout: Annotated[float, Meta(gt=0)] | None = None
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    backoff: Annotated[float, Meta(ge=0)] = 1.0
    on_error: str | None = None


POLICY_KEYS = frozenset(Policy.__struct_encode_fields__)


class Step:
    __slots__ = (
        "component",
        "config",
        "key",
        "label",
        "name",
        "node",
        "open",
        "policy",
        "settled",
        "written",
    )

    def __init__(self, spec: StepSpec, component: Implementation, settled: frozenset[str] = frozenset()) -> None:
        self.key, self.name, self.component = spec.key, spec.name, component
        self.node = {"id": spec.key, "type": spec.name}
        self.label = {"key": spec.key, "name": spec.name}
        self.written: Values = clone(spec.config) if spec.config else {}
        self.settled = settled  # keys that the component set itself, which are never filled again
        self.config = component.default_config | self.written
        self.policy: Policy | None = None
        self.open: list[str] = []  # the keys with placeholders to fill
        if self.config:
            if not POLICY_KEYS.isdisjoint(self.config):
                self.policy = as_type(self.config, Policy, "config")
                self.config = {key: value for key, value in self.config.items() if key not in POLICY_KEYS}
            self.open = [key for key in self.config if key not in settled and self._is_open(key)]

    def _is_open(self, key: str) -> bool:
        value = self.config[key]
        return has_placeholder(value) and (key not in self.component.nested_config or isinstance(value, str))

    def filled(self, context: Values, limit: int) -> Values:
        fill = filler(context, limit)
        return self.config | {key: fill(self.config[key]) for key in self.open}

    def targets(self) -> Iterator[tuple[str, str]]:
        """Where it may go, as far as can be known before it runs."""
        if self.policy and self.policy.on_error:
            yield "on error", self.policy.on_error
        for label, key in self.component.targets(self.config):
            if isinstance(key, str) and key and not has_placeholder(key):
                yield label, key


class Plan:
    """Never changed: a step that edits the flow gets a new one."""

    __slots__ = ("given", "index", "name", "registry", "steps")

    def __init__(self, name: str, registry: Registry, given: Mapping[str, Any] | None, steps: list[Step]) -> None:
        self.name, self.registry, self.given, self.steps = name, registry, given, steps
        self.index = {step.key: number for number, step in enumerate(steps)}

    @classmethod
    def bind(cls, name: str, specs: list[StepSpec], registry: Registry, given: Mapping[str, Any] | None) -> Plan:
        plan = cls(name, registry, given, [])
        for number, spec in enumerate(specs):
            try:
                if plan.index.setdefault(spec.key, number) != number:
                    raise DefinitionError(f"flow[{plan.index[spec.key]}] has the same key. Rename one of them.")
                plan.steps.append(Step(spec, registry.find(spec.name, given)))
            except DefinitionError as error:
                raise plan.fault(number, spec.key, error) from error.__cause__
        return plan

    def check(self) -> None:
        """Find dangling jumps, also in the flows written inside this one."""
        for number, step in enumerate(self.steps):
            if not step.config and not step.policy:
                continue
            try:
                for _, key in step.targets():
                    if key not in self.index and key != EXIT and not self.may_grow():
                        self.position(key)
                for nested in step.component.nested_flows(step.config):
                    if isinstance(nested, list):
                        specs = as_type(nested, list[StepSpec], "config")
                        Plan.bind(step.key, specs, self.registry, self.given).check()
            except DefinitionError as error:
                raise self.fault(number, step.key, error) from None

    def may_grow(self) -> bool:
        return any(step.component.says("adds_steps") for step in self.steps)

    def position(self, key: str) -> int:
        if key == EXIT:
            return len(self.steps)
        if key not in self.index:
            hint = suggest(key, [*self.index, EXIT]) or f" Use the key of a step, or '{EXIT}'."
            raise DefinitionError(f"It goes to '{key}', and no step has that key.{hint}")
        return self.index[key]

    def fault(self, number: int, key: str, error: Exception) -> DefinitionError:
        return DefinitionError(f"In '{self.name}', flow[{number}] ('{key}'): {error}")

    def edited(self, steps: list[Values]) -> Plan:
        """With the list that a component left: `{key, name, config, settled?}` for each step."""
        bare = [{name: each[name] for name in StepSpec.__struct_fields__} for each in steps]
        plan = Plan.bind(self.name, as_type(bare, list[StepSpec], "flow"), self.registry, self.given)
        for number, each in enumerate(steps):
            if settled := each.get("settled"):
                plan.steps[number] = Step(StepSpec(**bare[number]), plan.steps[number].component, frozenset(settled))
        return plan

    def with_step(self, step: Step) -> Plan:
        plan = Plan(self.name, self.registry, self.given, [])
        plan.steps, plan.index = self.steps.copy(), self.index
        plan.steps[self.index[step.key]] = step
        return plan
