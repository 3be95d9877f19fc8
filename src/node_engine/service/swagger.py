"""Describes the served flow as Prompt flow's server does, so that clients generated from that still fit."""

from node_engine import __version__
from node_engine.core.flow import Flow
from node_engine.core.values import Json, Values

_NULL = {"type": "null"}


def describe(flow: Flow) -> Values:
    signature = flow.signature()
    named: Values = {}
    inputs, outputs = _older(signature.inputs, named), _older(signature.outputs, named)
    inputs.pop("required", None)
    if fields := inputs.get("properties"):
        inputs["required"] = list(fields)  # even those with defaults, as Prompt flow has it
    score = {
        "summary": flow.description or f"Run {flow.name}",
        "requestBody": {"required": True, "content": {"application/json": {"schema": inputs}}},
        "responses": {
            "200": {"description": "The result.", "content": {"application/json": {"schema": outputs}}},
            "400": {"description": "An input is missing or does not fit."},
            "default": {"description": "The flow failed."},
        },
    }
    return {
        "openapi": "3.0.0",
        "info": {"title": flow.name, "version": __version__},
        "paths": {"/score": {"post": score}},
        "components": {"schemas": named},
    }


def _older(schema: Json, named: Values) -> Json:
    """A JSON Schema in the dialect of OpenAPI 3.0, with its definitions moved to `named`."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    named |= {name: _older(each, named) for name, each in schema.pop("$defs", {}).items()}
    if isinstance(schema.get("$ref"), str):
        schema["$ref"] = schema["$ref"].replace("#/$defs/", "#/components/schemas/")
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: _older(each, named) for name, each in schema["properties"].items()}
    for key in schema.keys() & {"items", "additionalProperties"}:
        schema[key] = _older(schema[key], named)
    if choices := schema.pop("anyOf", None):
        others = [_older(each, named) for each in choices if each != _NULL]
        schema |= others[0] if len(others) == 1 else {"anyOf": others}
        if _NULL in choices:
            schema["nullable"] = True
    return schema
