"""Components that keep values for the session, and talk to its clients."""

from typing import ClassVar

from msgspec import Struct

from node_engine.components.config import as_list, read_config
from node_engine.components.contract import Component, FlowComponent, FlowDefinition
from node_engine.context import emit, storage
from node_engine.core.errors import DefinitionError
from node_engine.core.values import Json, plain


class StoreContent(Component):
    """Appends a context value to a list in session storage."""

    sample_input: ClassVar = {"context": {"note": "Buy milk"}, "config": {"source": "note", "key": "notes"}}

    class Config(Struct):
        source: str
        key: str | None = None
        overwrite: bool = False
        raw: bool = False
        clear_source: bool = False

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config = read_config(component, self.Config)
        key, value = config.key or config.source, flow.context.get(config.source)
        if config.raw:
            await storage.set(key, value)
        elif config.overwrite:
            await storage.set(key, as_list(value))
        elif items := as_list(value):
            await storage.append(key, *items)
        if config.clear_source:
            flow.context.pop(config.source, None)


class RetrieveContent(Component):
    """Appends a list from session storage to one in the context."""

    sample_input: ClassVar = {"config": {"key": "notes"}}

    class Config(Struct):
        key: str
        target: str | None = None
        overwrite: bool = False

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config = read_config(component, self.Config)
        target, stored = config.target or config.key, await storage.get(config.key)
        if config.overwrite or flow.context.get(target) is None:
            flow.context[target] = [] if stored is None else stored
        else:
            flow.context[target] = as_list(flow.context[target]) + as_list(stored)


class EmitEvents(Component):
    """Sends the events in `context.events`, then those in its config, to the session's clients."""

    sample_input: ClassVar = {"config": {"events": ["ready", {"event": "status", "data": "thinking"}]}}

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        for event in as_list(flow.context.get("events")) + as_list(component.config.get("events")):
            emit(*_name_and_data(event, flow))
        flow.context["events"] = []


def _name_and_data(event: Json, flow: FlowDefinition) -> tuple[str, Json]:
    if isinstance(event, str):
        return event, ""
    if not isinstance(event, dict) or not isinstance(event.get("event"), str):
        raise DefinitionError(f"An event is a name, {{event, data}} or {{event, source}}, not {event!r:.80}.")
    if source := event.get("source"):
        from json import dumps

        return event["event"], dumps(plain(flow.context.get(source), f"context.{source}"), ensure_ascii=False)
    return event["event"], event.get("data", "")
