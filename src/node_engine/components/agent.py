"""The agent as a step, or as a board's node."""

from typing import Annotated, ClassVar

from msgspec import Meta

from node_engine.components.config import as_list, read_config
from node_engine.components.contract import Component, FlowComponent, FlowDefinition
from node_engine.components.conversation import ModelConfig
from node_engine.core.errors import InputError
from node_engine.models.agents import TURNS, Loop
from node_engine.models.api import as_messages

MAX_TURNS = 200


class Agent(Component):
    """A model answers `prompt`, calling the registered `tools` as it needs them."""

    sample_input: ClassVar = {"context": {"message": "Name one colour."}}

    class Config(ModelConfig):
        prompt: str | None = None
        system: str | None = None
        tools: tuple[str, ...] = ()  # only names, so a caller's definition can reach nothing but what is registered
        approval: tuple[str, ...] = ()
        memory: str | None = None
        max_turns: Annotated[int, Meta(ge=1, le=MAX_TURNS)] = TURNS
        target: str = "response"

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config, context = read_config(component, self.Config), flow.context
        if not isinstance(prompt := config.prompt or context.get("message"), str) or not prompt:
            raise InputError("The agent has nothing to answer. Give it config.prompt, or text in context.message.")
        earlier = [] if config.memory else as_list(context.get("chat_history"))
        loop = Loop(
            tools=config.tools,
            system=config.system,
            target=config.service,
            parameters=config.settings,
            memory=config.memory,
            max_turns=config.max_turns,
            field=config.target,
            approval=config.approval,
        )
        context[config.target] = (await loop.run(as_messages(earlier) + as_messages(prompt))).text
