"""The named values that a function or a flow takes: how each is converted, and how they are described."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import NoneType, SimpleNamespace
from typing import Any, get_type_hints

from node_engine.core.errors import InputError, NotJsonError, suggest
from node_engine.core.values import Values, clone, plain
from node_engine.flows.common.conversion import ABSENT, REFUSALS, TYPES, converter, members, name_of, schema_of

OPTIONAL: Any = object()  # as a value: leave it out, so that the function's own default applies


class Parameter:
    def __init__(
        self, name: str, hint: Any = ABSENT, default: Any = ABSENT, description: str = "", convert: Any = None
    ) -> None:
        self.declared = hint
        if hint is ABSENT and type(default) in TYPES.values():
            hint = type(default)
        self.name, self.hint, self.default, self.description = name, hint, default, description
        self.fallback: Any = OPTIONAL  # what is passed when nothing is given; a default from YAML goes here
        if hint is float and type(default) is int:
            self.default = self.fallback = float(default)
        self.takes_none = default is None or any(
            each in (NoneType, ABSENT, Any, object, dict) for each in members(hint)
        )
        self._takes_blank = any(each in (str, ABSENT, Any, object, dict) for each in members(hint))
        self._convert = convert or converter(hint)

    def convert(self, value: Any, role: str = "input") -> Any:
        """A copy of `value`, as the hint asks for it."""
        if type(value) is self.hint and type(value) in (str, int, bool):
            return value
        # An empty cell of a table says no more than a null does.
        if value is None or (type(value) is str and not self._takes_blank and not value.strip()):
            if self.takes_none and (value is None or self.default is ABSENT):
                return None
            if self.default is not ABSENT:
                return clone(self.fallback)
            raise InputError(
                f"The {role} '{self.name}' is {'null' if value is None else 'empty'}, and must be of type "
                f"{name_of(self.hint)}. Give it a value, or a default."
            )
        try:
            return self._convert(clone(value))
        except REFUSALS as error:
            shown = f" is {value!r:.60}, which" if role == "input" else ""  # others may be secrets
            raise InputError(f"The {role} '{self.name}'{shown} does not fit {name_of(self.hint)}: {error}.") from None

    def schema(self, definitions: Values) -> Values:
        schema = schema_of(self.hint, definitions)
        with suppress(NotJsonError):
            schema["default"] = plain(self.default)
        return schema | {"description": self.description} if self.description else schema


def bind(parameters: Iterable[Parameter], given: Mapping[str, Any], role: str = "input") -> Values:
    """Keyword arguments. What no parameter takes is dropped."""
    arguments, missing = {}, []
    for parameter in parameters:
        name = parameter.name
        if name in given:
            value = parameter.convert(given[name], role)
        else:
            value = clone(parameter.fallback)
            if parameter.default is ABSENT:
                missing.append(name)
        if value is not OPTIONAL:
            arguments[name] = value
    if missing:
        hint = suggest(missing[0], given.keys() - arguments.keys()).replace("Did you mean", "Is it misspelt as")
        among = "inputs" if role == "input" else "init"
        advice = f" Give it in `{among}`, or as --{among} {missing[0]}=…"
        raise InputError(f"The {role} '{missing[0]}' is missing.{hint or advice}")
    return arguments


def choices_for(unknown: str, parameters: Mapping[str, Parameter]) -> str:
    """The end of a message about a name that no parameter has."""
    return suggest(unknown, parameters) or f" It takes: {', '.join(parameters) or 'nothing'}."


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def object_schema(parameters: Iterable[Parameter]) -> Values:
    definitions: Values = {}
    listed = list(parameters)
    schema: Values = {"type": "object", "properties": {each.name: each.schema(definitions) for each in listed}}
    if required := [each.name for each in listed if each.default is ABSENT]:
        schema["required"] = required
    return schema | {"$defs": definitions} if definitions else schema


class Signature:
    """What a function, a method or a class's constructor takes and returns."""

    def __init__(self, function: Callable[..., Any], *, unbound: bool = False) -> None:
        found = inspect.signature(function)
        listed = list(found.parameters.values())[unbound:]
        names = _globals_of(function)
        self.returns = _resolved(found.return_annotation, names)
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in listed)
        self.positional = [each for each in listed if each.kind is each.POSITIONAL_ONLY]
        self.parameters = {
            each.name: Parameter(each.name, _resolved(each.annotation, names), each.default)
            for each in listed
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }

    def call(self, function: Callable[..., Any], arguments: Values) -> Any:
        if not self.positional:
            return function(**arguments)
        named = dict(arguments)
        return function(*[named.pop(each.name, each.default) for each in self.positional], **named)


def _globals_of(function: Any) -> Values:
    function = inspect.unwrap(getattr(function, "func", function))
    if isinstance(function, type):
        function = function.__init__ if inspect.isfunction(function.__init__) else function  # type: ignore[misc]
    names: Values | None = getattr(inspect.unwrap(function), "__globals__", None)
    return names or vars(sys.modules.get(function.__module__, sys))


def _resolved(annotation: Any, names: Values) -> Any:
    """One at a time, so that a name imported only for type checkers costs no other parameter its type."""
    if type(annotation) is type:
        return annotation
    try:
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        return get_type_hints(holder, names, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return ABSENT
