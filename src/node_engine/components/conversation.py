"""What the components that use a model share: their settings, and the session's recent messages."""

from msgspec import Struct

from node_engine.components.config import as_list
from node_engine.components.contract import FlowDefinition
from node_engine.components.placeholders import as_text
from node_engine.context import storage
from node_engine.core.values import Json, Values
from node_engine.models.calls import ModelCall
from node_engine.models.replies import message_of

RECENT = 40  # messages

SAMPLE: Values = {"context": {"messages": [{"sender": "user", "content": "I am Ada, and I keep bees in Kent."}]}}


class Prompt(Struct):
    role: str
    content: Json


class ModelConfig(Struct, kw_only=True):
    """`service` is only ever a name, so a caller's definition cannot say where a key is sent."""

    service: str | None = None
    model: str | None = None
    parameters: Values = {}

    @property
    def settings(self) -> Values:
        return self.parameters | ({"model": self.model} if self.model else {})


class PromptConfig(ModelConfig, kw_only=True):
    """`prompts` take the place of a component's own instructions. They are plain text, not templates."""

    prompts: list[Prompt] | str = []
    storage_key: str = "messages"
    include_debug: bool = False

    def request(self, instructions: str, messages: list[Values], **more: Json) -> ModelCall:
        prompts = [Prompt("system", self.prompts)] if isinstance(self.prompts, str) else self.prompts
        own = [] if prompts else [{"role": "system", "content": instructions}]
        listed = own + messages + [{"role": each.role, "content": as_text(each.content)} for each in prompts]
        # Many local models take only one system message, and only at the start.
        while len(listed) > 1 and listed[0]["role"] == listed[1]["role"] == "system":
            listed[:2] = [{"role": "system", "content": f"{listed[0]['content']}\n\n{listed[1]['content']}"}]
        return ModelCall(more | self.settings | {"messages": listed}, self.service)

    def debug(self, call: ModelCall, text: str) -> Values:
        if not self.include_debug:
            return {}
        asked = call.body["messages"]
        return {"debug": {"completion_service": self.service, "completion_request": asked, "completion_response": text}}


async def text_of(call: ModelCall) -> str:
    return str(message_of(await call.reply())["content"] or "").strip()


async def recent_messages(flow: FlowDefinition, key: str, count: int = RECENT) -> list[Values]:
    """The last stored `{sender, content}` messages. With none stored, those in the context."""
    items = as_list(await storage.get(key, last=count)) or as_list(flow.context.get(key))[-count:]
    messages = [item if isinstance(item, dict) else {"content": item} for item in items]
    return [
        {"sender": as_text(each.get("sender") or each.get("role") or "user"), "content": as_text(each["content"])}
        for each in messages
        if each.get("content")
    ]


def material(**parts: Json) -> list[Values]:
    """What a model is to work on, as one message. It is JSON, so no one's words can pose as another's."""
    return [{"role": "user", "content": as_text({name: part for name, part in parts.items() if part})}]
