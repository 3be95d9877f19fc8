"""Components that have a model read the conversation, and answer or sum it up."""

import re
from typing import ClassVar

from msgspec import Struct

from node_engine.components.config import as_list, read_config
from node_engine.components.contract import Component, FlowComponent, FlowDefinition
from node_engine.components.conversation import SAMPLE, PromptConfig, material, recent_messages, text_of
from node_engine.components.placeholders import as_text
from node_engine.context import log, now, storage
from node_engine.core.bridge import here
from node_engine.core.errors import InputError
from node_engine.core.values import Json, Values
from node_engine.files import as_type
from node_engine.models.api import STREAMED, is_read
from node_engine.models.calls import ModelCall

SILENCE = "{{silence}}"


class IntentExtraction(Component):
    """Restates the last stored message so that it can be understood alone."""

    sample_input: ClassVar = SAMPLE
    INSTRUCTIONS = (
        "You are given a conversation. In one sentence, say what the sender of its last message wants. "
        "Name whatever that message only refers to, so that your sentence makes sense alone. Do not answer it."
    )

    class Config(PromptConfig):
        target: str = "intent"

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config = read_config(component, self.Config)
        if not (history := await recent_messages(flow, config.storage_key)):
            raise _nothing_stored(config.storage_key)
        intent = await text_of(config.request(self.INSTRUCTIONS, material(conversation=history)))
        flow.context[config.target] = intent
        log(f"Intent: {intent}")


class Persona(Struct):
    name: str = "Agent"
    description: str = ""


class GenerateResponse(Component):
    """Answers from recent history, the intent, the whiteboard and the agent's persona."""

    sample_input: ClassVar = SAMPLE
    INSTRUCTIONS = "Reply to the last message. If you do not know something, say so."
    TAKE_TURNS = f" Others are in this conversation. If one of them should answer instead, reply only {SILENCE}"

    class Config(PromptConfig):
        agent: Values | str | None = None
        target: str = "messages"

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config, context = read_config(component, self.Config), flow.context
        given = config.agent or context.get("agent") or {}
        agent = Persona(given) if isinstance(given, str) else as_type(given, Persona, "agent")
        history = await recent_messages(flow, config.storage_key)
        if not history and not config.prompts:
            raise _nothing_stored(config.storage_key)
        notes = {
            "Your name": agent.name if given else None,
            "About you": agent.description,
            "Notes on the conversation so far": await _whiteboard(context),
            "What the last message asks for": context.get("intent"),
        }
        briefing = "\n".join(f"{label}: {as_text(note)}" for label, note in notes.items() if note)
        crowd = len({each["sender"] for each in history} - {agent.name}) > 1
        messages = [{"role": "system", "content": briefing}] if briefing else []
        messages += [_as_heard(each, agent.name, crowd) for each in history]
        call = config.request(self.INSTRUCTIONS + self.TAKE_TURNS * crowd, messages, **STREAMED if is_read() else {})
        text = await _speak(call)
        if text is None:
            context["response"] = None
            log(f"{agent.name} passes.")
            return
        message = {"sender": agent.name, "timestamp": int(await now()), "content": text} | config.debug(call, text)
        context[config.target] = [*as_list(context.get(config.target)), message]
        context["response"] = dict(message)
        log(f"{agent.name}: {text}")


def _as_heard(message: Values, listener: str, crowd: bool) -> Values:
    if message["sender"] == listener:
        return {"role": "assistant", "content": message["content"]}
    return {"role": "user", "content": f"{message['sender']}: " * crowd + message["content"]}


async def _speak(call: ModelCall) -> str | None:
    """Stream the answer, holding it back while it may yet turn out to be a pass. None for a pass."""
    scope, held, said = here("GenerateResponse"), "", list[str]()
    async for piece in call.pieces():
        held += piece
        if said or not (SILENCE.startswith(start := held.lstrip().lower()) or start.startswith(SILENCE)):
            said.append(held if said else held.lstrip())
            scope.chunk(said[-1], "response")
            held = ""
    if held.lstrip().lower().startswith(SILENCE):
        return None
    if held := held.strip():
        scope.chunk(held, "response")
    return "".join(said) + held


async def _whiteboard(context: Values) -> Json:
    boards = as_list(context.get("whiteboard")) or as_list(await storage.get("whiteboard", last=1))
    return boards and (boards[-1].get("content") if isinstance(boards[-1], dict) else boards[-1])


class GenerateWhiteboard(Component):
    """Brings a running summary of the conversation up to date, in `context.whiteboard`."""

    sample_input: ClassVar = SAMPLE
    INSTRUCTIONS = (
        "You keep a whiteboard for a conversation: its goals, facts, decisions and open questions, in short lines. "
        "You are given the whiteboard as it stands and the latest messages. Reply with only the new whiteboard."
    )

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config = read_config(component, PromptConfig)
        history, earlier = await recent_messages(flow, config.storage_key, 100), await _whiteboard(flow.context)
        call = config.request(self.INSTRUCTIONS, material(whiteboard=earlier, conversation=history))
        text = await text_of(call) if history else earlier or ""
        # Prompts written for Microsoft's Node Engine ask for it between these tags.
        content = re.split("</?WHITEBOARD>", text)[1].strip() if "<WHITEBOARD>" in text else text
        flow.context["whiteboard"] = {"timestamp": int(await now()), "content": content} | config.debug(call, text)
        log(f"Whiteboard: {content}", "debug")


class DebugAgentResponse(Component):
    """Explains the failure that `context.debug_agent` describes."""

    sample_input: ClassVar = {"context": {"debug_agent": {"error": "There is no component 'StoreContents'."}}}
    INSTRUCTIONS = (
        "A flow of steps has failed, and you are given what is known about it. "
        "In a few sentences, say what most likely went wrong and what its author should change."
    )

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config = read_config(component, PromptConfig)
        if not (failure := flow.context.get("debug_agent")):
            raise InputError("context.debug_agent must describe the failure to explain.")
        call = config.request(self.INSTRUCTIONS, material(failure=here("DebugAgentResponse").run.vault.mask(failure)))
        flow.context["debug_agent_response"] = await text_of(call)


def _nothing_stored(key: str) -> InputError:
    return InputError(f"The session has no '{key}' to read. Store one first, with StoreContent.")
