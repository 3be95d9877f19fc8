"""Handlers that convert between XML, JSON and schemas."""

from xml.parsers import expat

from node_engine.core.scope import Scope
from node_engine.core.threads import in_thread
from node_engine.core.values import MAX_NESTING, Json, Values
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.handlers.ports import port
from node_engine.flows.boards.values import as_text, bounded
from node_engine.flows.boards.wiring import fields_of

MAX_XML_DEPTH = MAX_NESTING // 2 - 4  # each element is an object in a list

_TYPES = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "string"}


async def xml_to_json(scope: Scope, ports: Values) -> Values:
    return {"json": ["$doc", await in_thread(_parse_xml, port(ports, "xml", str))]}


def _parse_xml(text: str) -> Values:
    document: Values = {}
    opened: list[tuple[Values, Values]] = [(document, {})]
    run: list[str] = []

    def end_text() -> None:
        if run:
            opened[-1][0].setdefault("$t", []).append("".join(run))
            run.clear()

    def start(name: str, attributes: Values) -> None:
        end_text()
        if len(opened) > MAX_XML_DEPTH:
            raise PortError(f"The XML is nested more than {MAX_XML_DEPTH} deep.")
        element: Values = {}
        opened[-1][0].setdefault(name.replace(":", "$"), []).append(element)
        opened.append((element, attributes))

    def end(_: str) -> None:
        end_text()
        element, attributes = opened.pop()
        element.update(attributes)

    def refuse_entity(name: str, *_: object) -> None:
        raise PortError(f"The XML declares the entity '{name}'. Entities are not expanded: write the text in place.")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, run.append
    parser.EntityDeclHandler, parser.specified_attributes = refuse_entity, True
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise PortError(f"This is not valid XML ({error}).") from None
    return {name: elements[0] for name, elements in document.items()}


async def schemish(scope: Scope, ports: Values) -> Values:
    return {"schemish": _schemish(port(ports, "schema", dict))}


def _schemish(schema: Json) -> Json:
    match schema.get("type") if isinstance(schema, dict) else None:
        case None:
            return "Any JSON object"
        case "object":
            return {name: _schemish(field) for name, field in fields_of(schema).items()}
        case "array":
            return [_schemish(schema.get("items"))]
        case "string" | "number" as kind:
            choices = ", ".join(f'"{as_text(each)}"' for each in schema.get("enum") or ())
            return f"{kind}, {schema.get('description', 'undefined')}" + (f" (one of: {choices})" if choices else "")
        case other:
            raise PortError(f"schemish knows objects, arrays, strings and numbers, not the type {as_text(other)}.")


async def object_to_schema(scope: Scope, ports: Values) -> Values:
    return bounded(_infer(ports.get("object")), scope)


def _infer(value: Json) -> Values:
    if isinstance(value, dict):
        return {"type": "object", "properties": {name: _infer(item) for name, item in value.items()}}
    if not isinstance(value, list):
        return {"type": _TYPES[type(value)]}
    items = [_infer(item) for item in value]
    return {"type": "array"} | ({"items": items[0]} if items and items.count(items[0]) == len(items) else {})


HANDLERS = {"xmlToJson": xml_to_json, "schemish": schemish, "objectToSchema": object_to_schema}
