"""Components that run other flows: in line, side by side, or in the background."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from node_engine.components import changes
from node_engine.components.config import read_config
from node_engine.components.contract import Component, FlowComponent, FlowDefinition
from node_engine.core.background import spawn
from node_engine.core.bridge import here
from node_engine.core.errors import ConflictError
from node_engine.core.flow import Flow
from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values, encode_sorted, sketch

_SAMPLE = [{"key": "set", "name": "SetValues", "config": {"values": {"done": True}}}]


async def _load(scope: Scope, reference: Json, name: str, key: str) -> Flow:
    """A list of steps, a definition, or the path of a flow of any kind."""
    if isinstance(reference, list):
        reference = {"key": name, "flow": reference}
    return await scope.load(reference, literal=scope.frame.state.is_literal(key))


class InvokeFlow(Component):
    """Runs another flow of any kind in this session, and takes its result into the context."""

    nested_config = ("flow_definition",)
    sample_input: ClassVar = {"config": {"flow_definition": {"key": "child", "flow": _SAMPLE}}}

    class Config(Struct):
        flow_definition: str | Values | list[Json]
        context: Values = {}
        next: str | None = None

    @staticmethod
    def targets(config: Values) -> Iterable[tuple[str, Json]]:
        return [("", config.get("next"))]

    @staticmethod
    def falls_through(config: Values) -> bool:
        return not config.get("next")

    @staticmethod
    def nested_flows(config: Values) -> Iterable[Json]:
        child = config.get("flow_definition")
        return [child.get("flow") if isinstance(child, dict) and not child.get("registry") else child]

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> str | None:
        config, scope = read_config(component, self.Config), here("InvokeFlow")
        child = await _load(scope, config.flow_definition, component.key, "flow_definition")
        outputs = await scope.run_flow(child, flow.context | config.context)
        # A step flow returns the whole context. Other kinds return only what they made.
        flow.context = outputs if child.kind == "steps" else flow.context | outputs
        return config.next


class Parallel(Component):
    """Runs `branches` at once, each on a copy of the context, and merges their changes in order."""

    nested_config = ("branches",)
    sample_input: ClassVar = {"config": {"branches": {"only": _SAMPLE}}}

    class Config(Struct):
        branches: list[Json] | Values
        limit: Annotated[int, Meta(ge=0)] = 0

    @staticmethod
    def nested_flows(config: Values) -> Iterable[Json]:
        branches = config.get("branches")
        return branches.values() if isinstance(branches, dict) else branches if isinstance(branches, list) else []

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config, scope = read_config(component, self.Config), here("Parallel")
        named = config.branches if isinstance(config.branches, dict) else dict(enumerate(config.branches, 1))
        paths = dict.fromkeys(each for each in named.values() if isinstance(each, str))
        files = {path: await _load(scope, path, component.key, "branches") for path in paths}  # each is read once
        branches = [
            files[each] if isinstance(each, str) else await _load(scope, each, f"{component.key}.{name}", "branches")
            for name, each in named.items()
        ]
        base = flow.context | {"session_id": flow.session_id}

        async def run(place: Scope, index: int) -> tuple[Values, Values]:
            watch, branch = changes.Changes(base, strict=False), branches[index]
            outputs = await place.run_flow(branch, base)
            return watch.take(outputs if branch.kind == "steps" else base | outputs)

        _merge(flow.context, zip(named, await scope.parallel(len(branches), run, config.limit), strict=True))


def _merge(context: Values, results: Iterable[tuple[object, tuple[Values, Values]]]) -> None:
    """Appends concatenate, also to a list that is new. Other writes to one key must agree."""
    writes: dict[str, tuple[object, bytes]] = {}
    before = set(context)
    for name, (changed, effects) in results:
        appended = effects.setdefault("appended", [])
        appended += [key for key, value in changed.items() if key not in before and type(value) is list]
        for key in [*changed, *effects.get("removed", ())]:
            how = b"append" if key in appended else encode_sorted(sketch(changed[key])) if key in changed else b""
            first, expected = writes.setdefault(key, (name, how))
            if how != expected:
                raise ConflictError(
                    f"The branches '{first}' and '{name}' both change context.{key}, in different ways. "
                    "Give each a key of its own, or have both append to a list."
                )
        context.update({key: [] for key in appended if key not in context})
        changes.apply(context, changed, effects)


class BackgroundProcess(Component):
    """Starts `flow` on a copy of the context, and goes on at once."""

    nested_config = ("flow",)
    sample_input: ClassVar = {"config": {"flow": _SAMPLE}}

    class Config(Struct):
        flow: str | Values | list[Json]

    @staticmethod
    def nested_flows(config: Values) -> Iterable[Json]:
        return [config.get("flow")]

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config, scope = read_config(component, self.Config), here("BackgroundProcess")
        await spawn(scope, await _load(scope, config.flow, component.key, "flow"), flow.context)
