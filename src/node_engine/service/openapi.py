"""Describes the routes in OpenAPI 3.1, from the same types that check their requests."""

import re
from collections.abc import Callable, Iterable
from inspect import getdoc
from typing import Any

import msgspec

from node_engine import __version__
from node_engine.client.messages import EVENTS, JSON, Frame
from node_engine.core.values import Values
from node_engine.service.routing import Endpoint


def describe(endpoints: Iterable[Endpoint]) -> Values:
    wanted: list[tuple[Any, Values]] = []

    def schema(kind: Any) -> Values:
        """Filled in at the end, when all types are named together."""
        wanted.append((kind, {}))
        return wanted[-1][1]

    paths: dict[str, Values] = {}
    for each in endpoints:
        if each.documented:
            paths.setdefault(each.path.replace(":path}", "}"), {})[each.method.lower()] = _operation(each, schema)
    kinds = [kind for kind, _ in wanted]
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    for (_, blank), found in zip(wanted, schemas, strict=True):
        blank.update(found)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Node Engine", "version": __version__},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
    }


def _operation(endpoint: Endpoint, schema: Callable[[Any], Values]) -> Values:
    hints = endpoint.hints
    summary, _, description = (getdoc(endpoint.handler) or "").partition("\n\n")
    gives = endpoint.gives or hints["return"]
    content = {media: {"schema": schema({JSON: gives, EVENTS: Frame}.get(media, str))} for media in endpoint.media}
    operation: Values = {
        "operationId": endpoint.handler.__name__,
        "summary": summary,
        "description": description,
        "tags": [endpoint.handler.__module__.rpartition(".")[2]],
        "parameters": list(_parameters(endpoint, schema)),
        "responses": {
            "200": {"description": "Done.", "content": content},
            "default": {"description": "An error.", "content": {JSON: {"schema": schema(endpoint.fails)}}},
        },
    }
    if takes := endpoint.takes or hints.get("body"):
        operation["requestBody"] = {"required": True, "content": {JSON: {"schema": schema(takes)}}}
    return operation


def _parameters(endpoint: Endpoint, schema: Callable[[Any], Values]) -> Iterable[Values]:
    for name in re.findall(r"{(\w+)", endpoint.path):
        yield {"name": name, "in": "path", "required": True, "schema": schema(str)}
    for field in msgspec.structs.fields(endpoint.hints["query"]) if "query" in endpoint.hints else ():
        yield {"name": field.name, "in": "query", "required": field.required, "schema": schema(field.type)}
    for name in endpoint.headers:
        yield {"name": name, "in": "header", "schema": schema(str)}
