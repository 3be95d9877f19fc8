"""Components that turn a conversation into facts, and facts into vectors."""

import json
import re
from contextlib import suppress
from typing import ClassVar

from msgspec import field

from node_engine.components.config import as_list, read_config
from node_engine.components.contract import Component, FlowComponent, FlowDefinition
from node_engine.components.conversation import SAMPLE, ModelConfig, PromptConfig, material, recent_messages, text_of
from node_engine.components.placeholders import as_text
from node_engine.context import log, storage
from node_engine.core.background import spawn
from node_engine.core.bridge import here
from node_engine.core.errors import InputError
from node_engine.core.values import Json, Values
from node_engine.models.api import vectors_of
from node_engine.models.endpoints import ModelError
from node_engine.models.shapes import Shape

KNOWN = 100  # stored memories that the model is told not to repeat

_INSTRUCTIONS = (
    "You are given a conversation. List the facts in it that are worth remembering, leaving out those already known. "
    "Answer in JSON, with a list of memories. Each has a short label, and details that make sense alone."
)
_FIELDS = {"label": {"type": "string", "maxLength": 60}, "details": {"type": "string", "maxLength": 300}}
_MEMORY = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS), "additionalProperties": False}
_MEMORIES = {
    "type": "object",
    "properties": {"memories": {"type": "array", "items": _MEMORY, "maxItems": 20}},
    "required": ["memories"],
    "additionalProperties": False,
}


async def _extract(flow: FlowDefinition, config: PromptConfig, known: list[Json]) -> list[Json]:
    if not (history := await recent_messages(flow, config.storage_key)):
        return []
    shape = {} if config.prompts else {"response_format": Shape(_MEMORIES).response_format()}
    text = await text_of(config.request(_INSTRUCTIONS, material(known=known, conversation=history), **shape))
    seen = set(map(as_text, known))
    found = [each for key, each in {as_text(each): each for each in _items(text) if each}.items() if key not in seen]
    log(f"Memories: {as_text(found)}")
    return found


def _items(text: str) -> list[Json]:
    """A JSON list, bare or in an object, as far as it is whole. Or else the lines of a list in words."""
    if not (start := re.match(r'(?:```\w*\s*)?(?:\{\s*"[^"]*"\s*:\s*)?\[', text)):
        if text.startswith(("{", "```")):
            raise ModelError(f'The model must answer {{"memories": [...]}}, and answered: {text[:200]!r}')
        return [re.sub(r"^\s*(?:[-*•]|\d+[.)])\s+", "", line).strip() for line in text.splitlines()]
    items, position, gap, decoder = list[Json](), start.end(), re.compile(r"[^\s,]"), json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while following := gap.search(text, position):
            if following[0] == "]":
                return items
            item, position = decoder.raw_decode(text, following.start())
            items.append(item)
    log(f"The model's list of memories broke off after {len(items)}. Raise parameters.max_tokens.", "warning")
    return items


async def _embedded(items: list[Json], service: str | None, settings: Values) -> list[Values]:
    vectors = await vectors_of([as_text(item) for item in items], service, settings)
    return [{"item": item, "embedding": vector} for item, vector in zip(items, vectors, strict=True)]


class ExtractMemories(Component):
    """Lists the facts in recent history, and adds them to `target`."""

    sample_input: ClassVar = SAMPLE

    class Config(PromptConfig):
        target: str = "memories"

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config = read_config(component, self.Config)
        known = as_list(flow.context.get(config.target))
        flow.context[config.target] = known + await _extract(flow, config, known[-KNOWN:])


class ExtractEmbeddings(Component):
    """Sets `target` to an `{item, embedding}` for each item of `source`."""

    sample_input: ClassVar = {"context": {"notes": ["Ada keeps bees."]}, "config": {"source": "notes"}}

    class Config(ModelConfig):
        source: str
        target: str | None = None

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config = read_config(component, self.Config)
        if config.source not in flow.context:
            raise InputError(f"There is no context.{config.source} to embed.")
        rows = await _embedded(as_list(flow.context[config.source]), config.service, config.settings)
        flow.context[config.target or f"{config.source}_embeddings"] = rows


class ProcessMemories(Component):
    """Extracts new memories, embeds them, and stores `memories` and `memories_embeddings`."""

    sample_input: ClassVar = SAMPLE

    class Config(PromptConfig):
        wait: bool = field(default=True, name="await")
        embedding_service: str | None = None

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config, scope = read_config(component, self.Config), here("ProcessMemories")
        if not config.wait:
            # The settings go by way of the context, so that what was put into them is not expanded again.
            names = [name for name in self.Config.__struct_encode_fields__ if name in component.config]
            again = {name: f"{{{{settings.{name}}}}}" for name in names} | {"await": True}
            child = {"key": component.key, "flow": [{"key": "start", "name": component.name, "config": again}]}
            inputs = {config.storage_key: flow.context.get(config.storage_key), "settings": component.config}
            await spawn(scope, await scope.load(child), inputs)
        elif found := await _extract(flow, config, as_list(await storage.get("memories", last=KNOWN))):
            rows = await _embedded(found, config.embedding_service, {})
            await storage.append("memories", *found)
            await storage.append("memories_embeddings", *rows)
