"""A model calls tools in a loop. Each call is recorded, and approval is an ordinary pause."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from msgspec import Struct

from node_engine.context import ask, log, storage
from node_engine.core.bridge import either, here
from node_engine.core.errors import FAILURES, DefinitionError, LimitError, describe, suggest
from node_engine.core.scope import current
from node_engine.core.secrets import SHARED
from node_engine.core.values import Json, Values, encode, sketch
from node_engine.models.api import STREAMED, as_messages, is_read
from node_engine.models.calls import ModelCall
from node_engine.models.endpoints import Target
from node_engine.models.mcp_tools import McpServer
from node_engine.models.replies import message_of, parse
from node_engine.models.toolbox import registered_tools
from node_engine.models.tools import Action, Offer, Tool

TURNS = 10
REMEMBERED = 200  # messages read back from `memory`


class AgentResult(NamedTuple):
    text: str
    messages: list[Values]  # the whole conversation, without `system`, ready to be continued


def agent(
    messages: str | Sequence[Values],
    *,
    tools: Sequence[Any] = (),
    system: str | None = None,
    connection: Target = None,
    memory: str | None = None,
    max_turns: int = TURNS,
    field: str | None = None,
    **parameters: Any,
) -> Any:
    """Let the model call `tools` until it answers in words. Gives an `AgentResult`; await it in async code.

    A tool is a function, a `Tool`, an `McpServer`, or a key of the root's `tools.json`.
    With `memory`, the conversation goes on from, and is added to, that key of the session's storage.
    """
    return either(Loop(tools, system, connection, parameters, memory, max_turns, field).run(as_messages(messages)))


class Loop(Struct):
    tools: Sequence[Any]
    system: str | None
    target: Target
    parameters: Values
    memory: str | None
    max_turns: int
    field: str | None
    approval: Sequence[str] = ()  # tools that need it here, though not everywhere

    async def run(self, messages: list[Values]) -> AgentResult:
        async with AsyncExitStack() as stack:
            offers = await self._offers(stack)
            earlier = await storage.get(self.memory, last=REMEMBERED) if self.memory else None
            history = _mended(as_messages([*(earlier or ()), *messages]))
            await self._remember(messages)
            for turn in range(self.max_turns):
                said = await self._ask_model(history, offers, turn)
                calls = said.get("tool_calls", [])
                for number, call in enumerate(calls):
                    call["id"] = call.get("id") or f"call_{len(history)}_{number}"
                # Kept only together, so that a cancelled turn never leaves a call without its result.
                await self._remember(exchange := [said, *await _use_all(calls, offers)])
                history += exchange
                if not calls:
                    return AgentResult(said["content"] or "", history)
        raise LimitError(f"The agent was still calling tools after {self.max_turns} turns. Raise `max_turns`.")

    async def _offers(self, stack: AsyncExitStack) -> dict[str, Offer]:
        scope, names = current.get(), [tool for tool in self.tools if isinstance(tool, str)]
        sources = registered_tools(names, (scope.run.options.root or scope.frame.flow.root) if scope else None)
        given = (tool for tool in self.tools if not isinstance(tool, str))
        sources += [tool if isinstance(tool, (Tool, McpServer)) else Tool(tool) for tool in given]
        offers: dict[str, Offer] = {}
        unmet = set(self.approval)
        for source in sources:
            for offer in await source.offers(stack):
                if offer.name in offers:
                    raise DefinitionError(f"Two tools are called '{offer.name}'. Rename one, or leave it out.")
                known_as = {offer.name, source.name}
                offers[offer.name] = offer._replace(approval=offer.approval or not known_as.isdisjoint(self.approval))
                unmet -= known_as
        for name in unmet:
            raise DefinitionError(f"`approval` names '{name}', which is not one of the tools.{suggest(name, offers)}")
        return offers

    async def _ask_model(self, history: list[Values], offers: dict[str, Offer], turn: int) -> Values:
        if scope := current.get():
            scope.run.budget.steps -= 1
            await scope.checkpoint()
        body = (STREAMED if is_read() else {}) | self.parameters | {"messages": as_messages(history, self.system)}
        body["tools"] = [offer.to_wire() for offer in offers.values()] or None
        if turn:  # a call that is forced each time would never end
            body.pop("tool_choice", None)
        return message_of(await ModelCall(body, self.target).reply(chunks=True, field=self.field))

    async def _remember(self, messages: list[Values]) -> None:
        if self.memory:
            await storage.append(self.memory, *messages)


async def _use_all(calls: list[Values], offers: dict[str, Offer]) -> list[Values]:
    results: dict[int, str] = {}

    async def use(number: int, function: Values) -> None:
        results[number] = await _use(function, offers)

    strands = [use(number, call.get("function") or {}) for number, call in enumerate(calls)]
    await (scope.run.together(strands) if (scope := current.get()) else asyncio.gather(*strands))
    return [_result(call["id"], results[number]) for number, call in enumerate(calls)]


async def _use(function: Values, offers: dict[str, Offer]) -> str:
    """What the model is told. A mistake of its own, or a tool's failure, is for it to deal with."""
    name, given = str(function.get("name")), function.get("arguments") or "{}"
    arguments = parse(given.encode()) if isinstance(given, str) else given
    try:
        if name not in offers:
            raise ValueError(f"there is no such tool. The tools are: {', '.join(offers)}")
        if not isinstance(arguments, dict):
            raise ValueError("its arguments must be a JSON object")
        action = offers[name].prepare(arguments)
    except ValueError as error:
        log(f"The model's call of {name} was refused: {error}.", "warning")
        return f"Error: {name} was not called: {error}."
    if scope := current.get():
        return await scope.call("tool", name, arguments, lambda _: _act(offers[name], arguments, action))
    return await _act(offers[name], arguments, action)


async def _act(offer: Offer, arguments: Values, action: Action) -> str:
    """A failure is a result like any other, so that a resumed run does not try it again."""
    if offer.approval and (refusal := await _refusal(offer.name, arguments)):
        return refusal
    try:
        result = sketch(await action())
    except LimitError:
        raise
    except FAILURES as error:
        result = f"Error: {describe(error)['message']}"
        log(f"The tool {offer.name} failed: {describe(error)['message']}", "warning")
    scope = current.get()
    return _text((scope.run.vault if scope else SHARED).mask(result))  # it goes to the provider


async def _refusal(name: str, arguments: Values) -> str | None:
    here("A tool that needs approval")
    fields = {
        "approve": {"type": "boolean", "title": f"Call {name} with {_text(arguments)}?"},
        "comment": {"type": "string", "title": "If not, what should the agent know?"},
    }
    answer = await ask({"type": "object", "properties": fields, "required": ["approve"]})
    if answer.get("approve") is True:
        return None
    return f"The user did not allow this call. {answer.get('comment') or ''}".strip()


def _mended(messages: list[Values]) -> list[Values]:
    """With one result after each tool call, and none without its call: providers refuse anything else."""
    mended: list[Values] = []
    waiting: list[str] = []
    for message in [*messages, {"role": "end"}]:
        if message["role"] != "tool":
            mended += [_result(call, "This call was cancelled. It may or may not have run.") for call in waiting]
            mended.append(message)
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
        elif message.get("tool_call_id") in waiting:
            waiting.remove(message["tool_call_id"])
            mended.append(message)
    return mended[:-1]


def _result(call: str, content: str) -> Values:
    return {"role": "tool", "tool_call_id": call, "content": content}


def _text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value).decode()
