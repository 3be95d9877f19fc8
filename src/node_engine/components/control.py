"""Set values, branch, loop and ask, without writing Python."""

import operator
import re
from collections.abc import Callable, Iterable
from typing import ClassVar

from msgspec import Struct

from node_engine.components.config import as_list, is_true, read_config
from node_engine.components.contract import EXIT, Component, FlowComponent, FlowDefinition
from node_engine.components.placeholders import MISSING, look_up
from node_engine.context import ask
from node_engine.core.errors import DefinitionError, InputError, LimitError, suggest
from node_engine.core.values import Json, Values

Targets = Iterable[tuple[str, Json]]


class SetValues(Component):
    """Sets, adds to, appends to and removes context values."""

    sample_input: ClassVar = {
        "context": {"n": 1},
        "config": {"values": {"twice": "{{n}}{{n}}"}, "add": {"n": 1}},
    }

    class Config(Struct):
        values: Values = {}
        add: dict[str, int | float] = {}
        append: Values = {}
        remove: list[str] = []

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config, context = read_config(component, self.Config), flow.context
        context.update(config.values)
        for key, amount in config.add.items():
            if type(context.setdefault(key, 0)) not in (int, float):
                raise InputError(f"Cannot add to context.{key}, which is not a number: {context[key]!r:.80}")
            context[key] += amount
        for key, item in config.append.items():
            context[key] = as_list(context.get(key))
            context[key].append(item)
        for key in config.remove:
            context.pop(key, None)


def _equal(left: Json, right: Json) -> bool:
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


_EXPRESSION = re.compile(r"[<>=!(]|&&|\|\||^not | (and|or|in|is) ")
_TESTS: dict[str, Callable[[Json, Json], object]] = {
    "equals": _equal,
    "not_equals": lambda value, other: not _equal(value, other),
    "less_than": operator.lt,
    "at_most": operator.le,
    "greater_than": operator.gt,
    "at_least": operator.ge,
    "contains": lambda value, part: value is not None and part in value,
    "one_of": lambda value, choices: value in choices,
}


class Branch(Component):
    """Goes to `then` if the context value at `if` passes every test given, and otherwise to `else`."""

    sample_input: ClassVar = {"context": {"n": 3}, "config": {"if": "n", "less_than": 5, "then": EXIT}}

    @staticmethod
    def targets(config: Values) -> Targets:
        return [(name, config.get(name)) for name in ("then", "else")]

    @staticmethod
    def falls_through(config: Values) -> bool:
        return not (config.get("then") and config.get("else"))

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> Json:
        config = component.config
        if not isinstance(path := config.get("if"), str):
            raise DefinitionError('config needs "if": the path of a context value, such as "order.total".')
        for name in config.keys() - _TESTS.keys() - {"if", "then", "else"}:
            # Elsewhere an unknown key is harmless. Here a misspelt one would pick a branch in silence.
            if hint := suggest(name, [*_TESTS, *({"then", "else"} - config.keys())]):
                raise DefinitionError(f"There is no test or target '{name}'.{hint}")
        if (value := look_up(flow.context, path)) is MISSING and _EXPRESSION.search(path):
            example = '{"if": "n", "less_than": 3}'
            raise DefinitionError(f'"if" is the path of a value, and {path!r:.80} is an expression. Write {example}.')
        value = None if value is MISSING else value
        tests = [name for name in config if name in _TESTS]
        try:
            passed = all(_TESTS[name](value, config[name]) for name in tests) if tests else is_true(value)
        except TypeError:
            tried = ", ".join(f"{name} {config[name]!r:.80}" for name in tests)
            raise InputError(f"Cannot test context.{path}, which is {value!r:.80}, by {tried}.") from None
        return config.get("then" if passed else "else")


class _Limit(Struct):
    max: int
    key: str = "NextComponent_limit"


class NextComponent(Component):
    """Jumps to `next`, and with a `limit` fails once it has jumped too often."""

    sample_input: ClassVar = {"config": {"next": EXIT, "limit": {"max": 3}}}

    class Config(Struct):
        next: str | None = None
        limit: _Limit | None = None

    @staticmethod
    def targets(config: Values) -> Targets:
        return [("", config.get("next"))]

    @staticmethod
    def falls_through(config: Values) -> bool:
        return not config.get("next")

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> str | None:
        config = read_config(component, self.Config)
        if limit := config.limit:
            count = flow.context[limit.key] = int(flow.context.get(limit.key) or 0) + 1
            if count > limit.max:
                raise LimitError(f"The limit of {limit.max} jumps, counted in context.{limit.key}, is passed.")
        return config.next


class Repeat(Component):
    """Falls through `times` times, and then goes to `next`."""

    sample_input: ClassVar = {"config": {"times": 2}}

    class Config(Struct):
        times: int = 1
        next: str = EXIT

    @staticmethod
    def targets(config: Values) -> Targets:
        return [("done", config.get("next") or EXIT)]

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> str | None:
        config, counter = read_config(component, self.Config), f"{component.key}_times"
        left = config.times if flow.context.get(counter) is None else int(flow.context[counter]) - 1
        if left < 1:
            flow.context.pop(counter, None)
            return config.next
        flow.context[counter] = left
        return None


class EvaluateContinue(Component):
    """Goes to `outputs.yes` if `context.continued` is true, and otherwise to `outputs.no`."""

    sample_input: ClassVar = {"context": {"continued": False}, "config": {"outputs": {"no": EXIT}}}

    class Config(Struct):
        outputs: dict[str, str | None] = {}

    @staticmethod
    def targets(config: Values) -> Targets:
        outputs = config.get("outputs")
        return [(name, outputs.get(name)) for name in ("yes", "no")] if isinstance(outputs, dict) else []

    @staticmethod
    def falls_through(config: Values) -> bool:
        return sum(bool(key) for _, key in EvaluateContinue.targets(config)) < 2

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> str | None:
        outputs = read_config(component, self.Config).outputs
        return outputs.get("yes" if is_true(flow.context.get("continued")) else "no")


class AskUser(Component):
    """Pauses for an answer to `question`, or for the fields of an object `schema`."""

    sample_input: ClassVar = {"config": {"question": "What is your name?", "target": "name"}}

    class Config(Struct):
        question: str | None = None
        target: str = "answer"
        schema: Values | None = None

    async def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        config = read_config(component, self.Config)
        if config.question:
            flow.context[config.target] = await ask(config.question, config.schema, name=config.target)
        elif config.schema and isinstance(fields := config.schema.get("properties"), dict):
            # Only what was asked for, so that an answer cannot overwrite the rest of the context.
            answer = await ask(config.schema)
            flow.context.update({name: value for name, value in answer.items() if name in fields})
        else:
            raise DefinitionError('config needs a "question", or a "schema" with "properties".')
