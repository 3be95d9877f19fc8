"""Handlers that evaluate what a board's author wrote. They do it in the sandbox."""

import re

from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values, decode
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.handlers.ports import last_fence, port
from node_engine.flows.boards.sandbox import evaluate
from node_engine.flows.boards.values import truthy
from node_engine.flows.boards.wiring import ERROR, rest

_NAME = re.compile(r"(?!\d)[\w$]+")
_FENCED = re.compile(r"\s*```(?:js|javascript)?\r?\n(.*)\n```\s*", re.DOTALL)


async def run_javascript(scope: Scope, ports: Values) -> Values:
    code, name = port(ports, "code", str), port(ports, "name", str, "run") or "run"
    if not _NAME.fullmatch(name):
        raise PortError(f"The port 'name' must be the name of a function, not {name!r:.80}.")
    if fenced := _FENCED.fullmatch(code):
        code = fenced[1]
    argument = rest(ports, "code", "name", "raw", "schema", "inputSchema", "outputSchema")
    return await evaluate(scope, "javascript", code, name, argument, truthy(ports.get("raw")))


async def jsonata(scope: Scope, ports: Values) -> Values:
    document = rest(ports, "expression", "json", "raw") if ports.get("json") is None else ports["json"]
    return await evaluate(scope, "jsonata", port(ports, "expression", str), document, truthy(ports.get("raw")))


async def validate_json(scope: Scope, ports: Values) -> Values:
    schema, strict = ports.get("schema"), truthy(ports.get("strictSchema"))
    if strict and not truthy(schema):
        raise PortError("With `strictSchema`, it needs a value for the port 'schema'.")
    try:
        value = _parse(port(ports, "json", str))
    except (ValueError, PortError) as error:
        return _failure("parsing", f"The text is not valid JSON. {error}")
    if not truthy(schema):
        return {"json": value}
    try:
        schema = _parse(schema) if isinstance(schema, str) else schema
    except ValueError as error:
        return _failure("schema", f"The schema is not valid JSON. {error}")
    return await evaluate(scope, "validate", value, schema, strict)


def _parse(text: str) -> Json:
    return decode(last_fence(text, "json") or text)


def _failure(kind: str, message: str) -> Values:
    return {ERROR: {"error": {"type": kind, "message": message}}}


HANDLERS = {"runJavascript": run_javascript, "jsonata": jsonata, "validateJson": validate_json}
