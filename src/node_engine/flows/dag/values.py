"""What one node hands another, and how the record keeps it. As in Prompt flow, it may be any object."""

from contextlib import suppress
from typing import Any

from node_engine.core.errors import NotJsonError
from node_engine.core.scope import Outcome
from node_engine.core.values import SCALARS, Values, clone, plain, sketch
from node_engine.flows.common.conversion import converter
from node_engine.flows.common.results import joined

SKIPPED: Any = object()
LOST: Any = object()  # the record only shows it


class Prompt(str):
    """A prompt node's text. In an llm node's template its own role lines count, and those of its values do not."""

    offsets: list[int]

    @classmethod
    def of(cls, text: str, offsets: list[int]) -> "Prompt":
        prompt = cls(text)
        prompt.offsets = offsets
        return prompt


class Items:
    """All that a generator gave. Each node that reads it gets a generator of its own."""

    def __init__(self, items: list[Any], is_async: bool) -> None:
        self.items, self.is_async = items, is_async

    def again(self) -> Any:
        async def later() -> Any:
            for item in clone(self.items):
                yield item

        return later() if self.is_async else (item for item in clone(self.items))


def final(value: Any) -> Any:
    """As a flow's output or an aggregation gets it."""
    return None if value is SKIPPED else joined(value.items) if type(value) is Items else value


def recorded(value: Any, returns: Any) -> Outcome:
    """`effects` is absent for plain JSON. Otherwise it says how to get the value back, or that there is no way."""
    effects: Values | None = None
    if type(value) is Prompt:
        value, effects = str(value), {"roles": value.offsets}
    elif type(value) is Items:
        value, effects = value.items, {"generator": "async" if value.is_async else "sync"}
    with suppress(NotJsonError):
        stored = plain(value)
        if _is_json(value):
            return Outcome({"output": stored}, effects=effects)
    stored, effects = sketch(value), {"object": "lost"}
    with suppress(Exception):  # the user's own constructor and `__eq__` run here
        again = converter(returns)(clone(stored))
        if type(again) is type(value) and again == value and not isinstance(value, (dict, str)):
            effects = {"object": "annotated"}
    return Outcome({"output": stored}, effects=effects)


def restored(outcome: Outcome, returns: Any) -> Any:
    value, effects = (outcome.outputs or {}).get("output"), outcome.effects or {}
    if "roles" in effects:
        return Prompt.of(str(value), effects["roles"])
    if "generator" in effects:
        return Items(value or [], effects["generator"] == "async")
    if effects.get("object") == "annotated":
        with suppress(Exception):
            return converter(returns)(clone(value))
    return LOST if effects else value


def _is_json(value: Any) -> bool:
    """Whether it would come back from the record as the same types: a tuple or a Counter would not."""
    kind = type(value)
    if kind is dict or kind is list:
        return all(type(each) in SCALARS or _is_json(each) for each in (value.values() if kind is dict else value))
    return kind in SCALARS or kind is Prompt
