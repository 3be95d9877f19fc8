"""The fields that a question asks for."""

import json

from node_engine.core.errors import suggest
from node_engine.core.record import Request
from node_engine.core.values import Json, Values, decode


def fields_of(request: Request) -> Values:
    """The schema of each field of the answer."""
    if request.keys is not None:
        return {key: {"type": "string", "minLength": 1} for key in request.keys}
    fields = request.schema.get("properties") if isinstance(request.schema, dict) else None
    return {name: each for name, each in fields.items() if isinstance(each, dict)} if isinstance(fields, dict) else {}


def default_of(field: Values) -> Json:
    """Boards write every default as text, whatever its type."""
    default = field["default"]
    try:
        return decode(default) if isinstance(default, str) and field.get("type", "string") != "string" else default
    except ValueError:
        return default


def typed(text: str, field: Json) -> Json:
    """What a person typed, as the type that the field's schema asks for. What does not fit stays text."""
    kind = field.get("type", "string")
    if kind == "string" or (isinstance(kind, list) and "string" in kind):
        return text
    if kind == "boolean" and text.lower() in ("y", "yes", "true", "n", "no", "false"):
        return text[0].lower() in "yt"
    try:
        return json.loads(text)
    except ValueError:
        return text


def with_defaults(request: Request, values: Values) -> Values:
    return {name: default_of(each) for name, each in fields_of(request).items() if "default" in each} | values


def lacking(request: Request, values: Values) -> str | None:
    """What is required and absent, or seems to be misspelt."""
    fields, required = fields_of(request), request.schema.get("required") if isinstance(request.schema, dict) else None
    absent = [name for name in fields if name not in values]
    for name in values.keys() - fields if absent else ():
        if hint := suggest(name, absent):
            return f"There is no input '{name}'.{hint}"
    absent = [name for name in absent if isinstance(required, list) and name in required]
    return f"The input '{absent[0]}' is required, and was not given." if absent else None
