"""Turns what a command line, a table or a request holds into what a type hint asks for."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from node_engine.core.errors import EngineError
from node_engine.core.values import Json, Values, clone

ABSENT: Any = Parameter.empty  # no annotation, or no default
REFUSALS = (ValueError, TypeError, OverflowError, RecursionError)

# The types of a flow's YAML.
TYPES: dict[str, Any] = {"string": str, "int": int, "double": float, "bool": bool, "list": list, "object": dict}

Converter = Callable[[Any], Any]


def members(hint: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or else the hint alone."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def without_none(hint: Any) -> Any:
    others = [each for each in members(hint) if each is not NoneType]
    return others[0] if len(others) == 1 else hint


def is_model(hint: Any) -> bool:
    """Whether it is a pydantic model. We never import pydantic."""
    return isinstance(hint, type) and hasattr(hint, "model_validate")


def converter(hint: Any) -> Converter:
    """A function that raises one of `REFUSALS` for a value that does not fit."""
    hint = without_none(hint)
    if simple := next((convert for kind, convert in _SIMPLE if hint is kind), None):
        return simple
    if len(members(hint)) > 1:
        return partial(_first_fit, [each for each in members(hint) if each is not NoneType])
    if get_origin(hint) is Annotated and not any(isinstance(each, msgspec.Meta) for each in get_args(hint)):
        return converter(get_args(hint)[0])
    return partial(_structured, hint)


def same(value: Any) -> Any:
    return value


def parsed(value: Any) -> Any:
    """Text that spells JSON is taken as that."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value


def _integer(value: Any) -> int:
    with suppress(ValueError):
        if isinstance(value, (int, str)):
            return int(value)
    if not _number(value).is_integer():
        raise ValueError("it is not a whole number")
    return int(float(value))


def _number(value: Any) -> float:
    with suppress(*REFUSALS):
        if (number := float(value)) - number == 0:
            return number
    raise ValueError("it is not a number")


def _boolean(value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "false"):
        raise ValueError("it is neither true nor false")
    return text == "true"


def _list(value: Any) -> list[Any]:
    if not isinstance(value := parsed(value), (list, tuple)):
        raise ValueError('it is not a list, such as ["a", "b"]')
    return list(value)


_SIMPLE: list[tuple[Any, Converter]] = [
    (str, str),
    (int, _integer),
    (float, _number),
    (bool, _boolean),
    (list, _list),
    *((hint, parsed) for hint in (dict, object, Any, ABSENT)),
]


def _first_fit(hints: list[Any], value: Any) -> Any:
    """A value that is one of the alternatives already stays as it is. Text is the last resort."""
    for hint in hints:
        with suppress(*REFUSALS):
            return msgspec.convert(value, hint, dec_hook=_custom)
    for hint in sorted(hints, key=lambda each: (each is str) + 2 * (each in (dict, Any))):
        with suppress(*REFUSALS):
            return converter(hint)(value)
    raise ValueError(f"it is none of {', '.join(map(name_of, hints))}")


def _structured(hint: Any, value: Any) -> Any:
    with suppress(TypeError):  # most hints are not classes
        if isinstance(value, hint):
            return value
    if is_model(hint):
        return hint.model_validate(parsed(value))
    convert = partial(msgspec.convert, type=hint, strict=False, str_keys=True, dec_hook=_custom)
    try:
        try:
            return convert(value)
        except msgspec.ValidationError:
            if (inner := parsed(value)) is value:
                raise
            return convert(inner)
    except msgspec.ValidationError as error:
        message = naming_keys(str(error), convert, parsed(value))
        choices = f": use one of {json.dumps(get_args(hint), default=str)}" if get_origin(hint) is Literal else ""
        raise ValueError(f"{message}{choices}".replace("`$.", "`").replace("`$[", "`[")) from None
    except (TypeError, NameError):
        return _piecewise(hint, parsed(value))


def naming_keys(message: str, convert: Converter, value: Any) -> str:
    """msgspec writes `[...]` for any key of a dict. The one meant ends the shortest part of it that fails so."""
    if not (place := re.search(r"at `\$?([^`]*\[\.\.\.\][^`]*)`", message)):
        return message

    def fails_up_to(holder: Values, items: list[tuple[str, Any]], last: int) -> bool:
        holder.clear()
        holder.update(items[: last + 1])
        try:
            convert(whole)
        except (msgspec.ValidationError, EngineError) as error:
            return str(error) == message
        return False

    named, whole = message, clone(value)
    part = whole
    with suppress(LookupError, TypeError, AttributeError):  # the value is not plain JSON
        for index, field in re.findall(r"\[(\d+|\.\.\.)\]|([^.\[]+)", place[1]):
            if index == "...":
                items = list(part.items())  # halved, since each try converts all of `whole`
                field, item = items[bisect_left(range(len(items)), True, key=partial(fails_up_to, part, items))]
                part.clear()
                part[field] = item
                named = named.replace("[...]", f"[{field!r:.60}]", 1)
            part = part[int(index) if index.isdecimal() else field]
    return named


def _piecewise(hint: Any, value: Any) -> Any:
    """For hints that msgspec refuses whole, such as a list of two kinds of dataclass."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is list and arguments:
        return [item if item is None else converter(arguments[0])(item) for item in _list(value)]
    if origin is dict and arguments and isinstance(value, dict):
        return {key: item if item is None else converter(arguments[1])(item) for key, item in value.items()}
    return value


def _custom(kind: Any, value: Any) -> Any:
    if is_model(kind):
        return kind.model_validate(value)
    if isinstance(value, str) and issubclass(kind, (str, PurePath)):
        return kind(value)
    return value  # msgspec refuses it, unless it is an instance


def name_of(hint: Any) -> str:
    return str(hint.__name__) if isinstance(hint, type) else str(hint).replace("typing.", "")


def schema_of(hint: Any, definitions: Values) -> Values:
    """A JSON Schema. What it refers to is added to `definitions`, and a hint that has none allows anything."""

    def custom(kind: Any) -> Json:
        if is_model(kind):
            return kind.model_json_schema()
        return {"type": "string"} if issubclass(kind, (str, PurePath)) else {"title": name_of(kind)}

    def hoist(schema: Json) -> Json:
        if isinstance(schema, list):
            return [hoist(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        if "$defs" in schema:
            definitions.update(hoist(schema["$defs"]))
        return {key: hoist(each) for key, each in schema.items() if key != "$defs"}

    if hint is ABSENT:
        return {}
    try:
        schema: Values = hoist(msgspec.json.schema(without_none(hint), schema_hook=custom))
    except Exception:  # pydantic has errors of its own
        return {}
    if "$ref" in schema:
        return dict(definitions[schema["$ref"].rpartition("/")[2]])
    if schema.get("enum") and all(isinstance(each, str) for each in schema["enum"]):
        schema["type"] = "string"
    return schema
