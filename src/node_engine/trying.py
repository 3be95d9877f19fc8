"""Try one component alone, in a notebook or a test, with the code that the service runs."""

from typing import Any, NamedTuple, Unpack

from node_engine.api import Settings, load_flow, make_options
from node_engine.components.registry import Implementation, registry_at
from node_engine.core.bridge import blocking
from node_engine.core.run import Run
from node_engine.core.values import Json, Values
from node_engine.flows.steps import StepFlow


class Trial(NamedTuple):
    context: Values
    next: str
    log: list[Json]


def try_component(
    component: Any, context: Values | None = None, config: Values | None = None, **settings: Unpack[Settings]
) -> Trial:
    """Run a class, a function or a registered name once. What is not given comes from its `sample_input`."""
    name = component if isinstance(component, str) else getattr(component, "__name__", type(component).__name__)
    if isinstance(component, str):
        found = registry_at(make_options(settings).root or ".").find(name, settings.get("components"))
    else:
        found, settings["components"] = Implementation(name, component), {name: component}
    sample = found.says("sample_input") or {}
    # A whole definition, as the original's components give, has the config in the step of this name.
    written = next((each for each in sample.get("flow", ()) if each.get("name") == name), sample)
    step = {"key": "start", "name": name, "config": written.get("config") if config is None else config}
    flow = load_flow({"key": name, "flow": [], "session_id": sample.get("session_id")}, **settings)
    assert isinstance(flow, StepFlow)
    flow.plan, flow.only = flow.plan.edited([step]), "start"
    run = Run(flow, make_options(settings, interactive=False, strict=True))

    async def execute() -> None:
        await run.execute(sample.get("context") if context is None else context)
        await run.join()

    blocking(execute())
    if run.error:
        raise run.error
    return Trial(run.outputs or {}, run.state.next, run.state.definition.status.log)
