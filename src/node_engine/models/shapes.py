"""JSON Schemas for what a model is to produce, and its JSON turned back into the type that was asked for."""

import re
from typing import Any

import msgspec

from node_engine.core.errors import DefinitionError
from node_engine.core.values import Json, Values
from node_engine.models.endpoints import ModelError
from node_engine.models.replies import message_of
from node_engine.models.transport import OUR_FORMAT

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_WRAPPER = "value"
_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items"),
}


class Shape:
    """A JSON Schema, or any type that msgspec or pydantic can describe."""

    def __init__(self, wanted: Any) -> None:
        self.wanted = wanted
        try:
            self.schema: Values = wanted if isinstance(wanted, dict) else _schema_of(wanted)
        except (TypeError, NameError) as error:
            raise DefinitionError(f"There is no JSON Schema for {wanted!r}: {error}") from None

    def convert(self, value: Json) -> Any:
        """Raises ValueError, saying where, if `value` does not fit."""
        if not isinstance(self.wanted, dict):
            return msgspec.convert(value, self.wanted, strict=False, dec_hook=_from_json)
        from jsonschema.exceptions import best_match
        from jsonschema.validators import validator_for
        from referencing import Registry

        # With an empty registry, a `$ref` is never fetched.
        if error := best_match(validator_for(self.schema)(self.schema, registry=Registry()).iter_errors(value)):
            raise ValueError(f"{error.message[:300]} - at `{error.json_path}`")
        return value

    def response_format(self) -> Values:
        schema = self.schema if isinstance(self.wanted, dict) else _closed(self.schema)
        if self._wrapped:  # providers take only an object at the top
            inner = {key: value for key, value in schema.items() if key != "$defs"}
            wrapper = {"type": "object", "properties": {_WRAPPER: inner}, "required": [_WRAPPER]}
            schema = wrapper | {"additionalProperties": False} | {key: schema[key] for key in schema.keys() - inner}
        return {"type": "json_schema", "json_schema": {"name": OUR_FORMAT, "schema": schema, "strict": _strict(schema)}}

    def read(self, reply: Values) -> Any:
        value = json_of(reply)
        try:
            return self.convert(value.get(_WRAPPER, value) if self._wrapped and isinstance(value, dict) else value)
        except ValueError as error:
            raise ModelError(f"The model's answer does not fit the schema: {error}") from None

    @property
    def _wrapped(self) -> bool:
        return self.schema.get("type") != "object"


def json_of(reply: Values) -> Json:
    text = (message_of(reply)["content"] or "").strip()
    try:
        return msgspec.json.decode(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except (ValueError, RecursionError):
        if reply["choices"][0].get("finish_reason") == "length":
            raise ModelError("The model's JSON was cut off at its limit of tokens. Raise max_tokens.") from None
        raise ModelError(f"The model was asked for JSON, and answered: {text[:200]!r}") from None


def _schema_of(wanted: Any) -> Values:
    definitions: Values = {}

    def of_pydantic(kind: Any) -> Values:
        if not hasattr(kind, "model_json_schema"):
            raise NotImplementedError
        schema: Values = kind.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    schema = msgspec.json.schema(wanted, schema_hook=of_pydantic)
    definitions |= schema.pop("$defs", {})
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        recursive = msgspec.json.encode(reference) in msgspec.json.encode(definitions)
        schema = definitions[name] if recursive else definitions.pop(name)
    return schema | {"$defs": definitions} if definitions else schema


def _from_json(kind: Any, value: Json) -> Any:
    return kind.model_validate(value)


def _parts(schema: Values) -> list[Values]:
    """The schemas directly inside this one."""
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    return [part for part in (*inner, schema.get("items")) if isinstance(part, dict)]


def _closed(schema: Values) -> Values:
    """With every field required and no others allowed, which is what lets a provider guarantee the shape."""
    todo = [copy := msgspec.json.decode(msgspec.json.encode(schema))]
    while todo:
        todo += _parts(part := todo.pop())
        part.pop("default", None)
        if all(isinstance(choice, str) for choice in part.get("enum", [None])):
            part["type"] = "string"
        if "properties" in part:
            part |= {"required": list(part["properties"]), "additionalProperties": False}
    return dict(copy)


def _strict(schema: Values) -> bool:
    """Whether the strict mode of both OpenAI and Azure takes it."""
    if not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if schema.get("type") == "object" and not (
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == set(schema.get("properties", ()))
    ):
        return False
    if schema.get("type") == "array" and "items" not in schema:
        return False
    return bool(schema.keys() & {"type", "$ref", "anyOf"}) and all(map(_strict, _parts(schema)))
