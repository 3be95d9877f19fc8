"""Handlers that fill in text."""

import re
from urllib.parse import quote

from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.handlers.ports import port
from node_engine.flows.boards.values import as_text, charge, require_room
from node_engine.flows.boards.wiring import rest

_PLACEHOLDER = re.compile(r"\{\{([A-Za-z0-9_-]+)\}\}")
_EXPRESSION = re.compile(r"\{([^{}]+)\}")


async def prompt_template(scope: Scope, ports: Values) -> Values:
    """One pass: a value that is put in is never expanded again."""
    pieces = _PLACEHOLDER.split(port(ports, "template", str))
    names = dict.fromkeys(pieces[1::2])
    if missing := [name for name in names if name not in ports]:
        raise PortError(f"The template has {{{{{missing[0]}}}}}, and that port has no value. Wire or configure it.")
    texts = {name: as_text(ports[name], "  ") for name in names}
    pieces[1::2] = [texts[name] for name in pieces[1::2]]
    charge(sum(map(len, pieces)), scope)
    text = "".join(pieces)
    return {"prompt": text, "text": text}


async def url_template(scope: Scope, ports: Values) -> Values:
    # Port names often have a dash, which RFC 6570 allows in a name only if it is encoded.
    values = {name.replace("-", "%2D"): _variable(value) for name, value in rest(ports, "template").items()}
    pieces, size = _EXPRESSION.split(port(ports, "template", str)), 0
    for number, piece in enumerate(pieces):
        if number % 2 == 0:
            pieces[number] = quote(piece, safe="%:/?#[]@!$&'()*+,;=")
        else:
            pieces[number] = _expand(piece, values)
            require_room(size := size + len(pieces[number]), scope)
    charge(size, scope)
    return {"url": "".join(pieces)}


def _expand(expression: str, values: Values) -> str:
    from uri_template import URITemplate

    try:
        template = URITemplate(f"{{{expression.replace('-', '%2D')}}}")
        text = "".join(part.expand(values) or "" for part in template.expansions)
    except Exception as error:  # the library's errors share no base class
        raise PortError(f"{{{expression}}} cannot be expanded in a URL template ({error}).") from None
    return text.replace("%2D", "-") if "-" in expression else text


def _variable(value: Json) -> Json:
    if isinstance(value, list):
        return [as_text(item) for item in value if item is not None]
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items() if item is not None}
    return None if value is None else as_text(value)


HANDLERS = {"promptTemplate": prompt_template, "urlTemplate": url_template}
