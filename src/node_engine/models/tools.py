"""What an agent can call: a Python function, or a flow of any kind."""

import inspect
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, get_type_hints

import msgspec

from node_engine.core.bridge import here
from node_engine.core.errors import DefinitionError
from node_engine.core.flow import Flow
from node_engine.core.threads import in_thread
from node_engine.core.values import Json, Values
from node_engine.models.shapes import Shape

Action = Callable[[], Awaitable[Json]]


class Offer(NamedTuple):
    """One tool as a model sees it. `prepare` raises ValueError for arguments that do not fit."""

    name: str
    description: str
    parameters: Values
    approval: bool
    prepare: Callable[[Values], Action]

    def to_wire(self) -> Values:
        described = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": described}


@dataclass(frozen=True)
class Tool:
    """`target` is a function, or a flow: a path, definition, class or `Flow`. With `approval`, each call pauses."""

    target: Any
    _: KW_ONLY
    name: str | None = None
    description: str | None = None
    approval: bool = False

    async def offers(self, stack: AsyncExitStack) -> list[Offer]:
        if callable(self.target) and not inspect.isclass(self.target):
            offer = _function(self.target)
        else:
            offer = _flow(await here("A flow as a tool").load(self.target))
        name, description = wire_name(self.name or offer.name), self.description or offer.description
        return [offer._replace(name=name, description=description, approval=self.approval)]


def wire_name(name: str) -> str:
    """Providers take up to 64 letters, digits, `_` and `-`."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64]


def _function(function: Callable[..., Any]) -> Offer:
    inner = getattr(function, "func", function)  # of a partial, whose own arguments are not the model's to choose
    name, fixed = getattr(inner, "__name__", type(inner).__name__), getattr(function, "keywords", {})
    try:
        hints = get_type_hints(inner if inspect.isroutine(inner) else type(inner).__call__, include_extras=True)
    except NameError as error:
        raise DefinitionError(f"The tool '{name}' has an annotation that cannot be read: {error}.") from None
    fields: list[Any] = [
        (each.name, hints.get(each.name, Any), *([] if each.default is each.empty else [msgspec.UNSET]))
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in fixed
    ]
    shape = Shape(msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True))

    def prepare(arguments: Values) -> Action:
        typed = msgspec.structs.asdict(shape.convert(arguments))
        given = {key: value for key, value in typed.items() if value is not msgspec.UNSET}

        async def act() -> Json:
            is_async = inspect.iscoroutinefunction(function)
            result = function(**given) if is_async else await in_thread(lambda: function(**given))
            return await result if inspect.isawaitable(result) else result

        return act

    schema = {key: value for key, value in shape.schema.items() if key != "title"}
    return Offer(name, inspect.getdoc(inner) or "", schema, False, prepare)


def _flow(flow: Flow) -> Offer:
    signature = flow.signature()
    inputs = {"type": "object", "properties": {}} | signature.inputs
    # A step flow takes any key into its context, and only those that it declares are the model's to set.
    shape = Shape(inputs | {"additionalProperties": False})

    def prepare(arguments: Values) -> Action:
        shape.convert(arguments)

        async def act() -> Json:
            outputs = await here("A flow as a tool").run_flow(flow, arguments)
            if signature.chat:
                return signature.chat.reply(outputs)
            return {key: value for key, value in outputs.items() if key != "session_id"}

        return act

    return Offer(flow.name, flow.description, inputs, False, prepare)
