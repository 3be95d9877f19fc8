"""Handlers that make HTTP requests. Each is a recorded call, so a replay needs no network."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any

from node_engine import net
from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values, decode
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.handlers.data import inflated, store_blob
from node_engine.flows.boards.handlers.ports import port
from node_engine.flows.boards.references import is_literal
from node_engine.flows.boards.values import as_text, truthy
from node_engine.flows.boards.wiring import ERROR, rest

FORM = "multipart/form-data"


async def fetch(scope: Scope, ports: Values) -> Values:
    method, body = port(ports, "method", str, "GET").upper(), ports.get("body")
    if method == "GET" and truthy(body):
        raise PortError("A GET request cannot have a body. Set the port 'method'.")
    request = {
        "method": method,
        "url": port(ports, "url", str),
        "headers": {name: as_text(value) for name, value in port(ports, "headers", dict, {}).items()},
        "body": await inflated(scope, body) if truthy(body) else None,
    }
    reply = await _send(scope, request, is_literal(scope, ports, "url"))
    outputs, content_type = rest(reply, "text", "base64"), reply["contentType"] or ""
    if not 200 <= reply["status"] < 300:
        return outputs | _refusal(reply)
    if ports.get("stream"):
        return {"stream": list(_server_sent(reply.get("text", "")))}
    if "base64" in reply:
        return {"response": await store_blob(reply["base64"], content_type)} | outputs
    is_json = "application/json" in content_type and not ports.get("raw")
    return {"response": _json(reply["text"]) if is_json else reply["text"]} | outputs


async def service(scope: Scope, ports: Values) -> Values:
    url = port(ports, "$service", str).removesuffix("/") + "/invoke"
    request = {"method": "POST", "url": url, "headers": {"Content-Type": "application/json"}}
    reply = await _send(scope, request | {"body": rest(ports, "$service")}, is_literal(scope, ports, "$service"))
    if not 200 <= reply["status"] < 300:
        return _refusal(reply)
    if not isinstance(outputs := _json(reply.get("text", "")), dict):
        raise PortError(f"The service must reply with a JSON object, not {outputs!r:.80}.")
    return outputs


def _allowed_hosts(scope: Scope, literal: bool) -> list[str] | None:
    """None for any. An address that a caller may have shaped can still go to a host that the operator's board names."""
    if scope.trusts(literal):
        return None
    hosts, graph = list(scope.run.options.allowed_hosts), scope.frame.state
    while graph and scope.trusted:
        hosts, graph = hosts + graph.board.contents.hosts, graph.outer
    return hosts


async def _send(scope: Scope, request: Values, literal: bool) -> Values:
    allowed, limit = _allowed_hosts(scope, literal), scope.run.options.limits.value_bytes

    async def exchange(_: Scope) -> Values:
        options = _payload(request["headers"], request["body"])
        async with net.request(request["method"], request["url"], allowed=allowed, **options) as response:
            data, headers = await net.read_body(response, limit), response.headers
        kind = headers.get("Content-Type")
        reply: Values = {
            "status": response.status,
            "statusText": response.reason or "",
            "contentType": kind,
            "responseHeaders": {name.lower(): ", ".join(headers.getall(name)) for name in headers},
        }
        if not kind or not response.ok or kind.startswith("text/") or "application/json" in kind:
            return reply | {"text": data.decode("utf-8-sig", errors="replace")}
        return reply | {"base64": b64encode(data).decode()}

    return await scope.call("http", request["method"], request, exchange)


def _payload(headers: Values, body: Json) -> Values:
    others = {name: value for name, value in headers.items() if (name.lower(), value) != ("content-type", FORM)}
    if others != headers and isinstance(body, dict):
        return {"headers": others, "data": _form(body)}
    data = None if body is None else as_text(body).encode()
    return {"headers": headers, "data": data, "skip_auto_headers": ["Content-Type"]}


def _form(fields: Values) -> Any:
    from aiohttp import FormData

    form = FormData(default_to_multipart=True)
    for name, value in fields.items():
        if isinstance(value, dict) and isinstance(blob := value.get("inlineData"), dict):
            form.add_field(name, b64decode(blob["data"]), content_type=blob.get("mimeType"), filename="blob")
        else:
            form.add_field(name, as_text(value))
    return form


def _refusal(reply: Values) -> Values:
    message = reply.get("text") or f"{reply['status']} {reply['statusText']}"
    return {ERROR: {"error": {"type": "HttpError", "message": message, "status": reply["status"]}}}


def _json(text: str) -> Json:
    try:
        return decode(text)
    except ValueError as error:
        raise PortError(f"The reply is not valid JSON ({error}). It begins {text!r:.80}.") from None


def _server_sent(text: str) -> Iterator[Json]:
    for line in text.replace("\r", "\n").split("\n"):
        if line.startswith("data:") and (data := line[5:].removeprefix(" ")) != "[DONE]":
            try:
                yield decode(data)
            except ValueError:
                yield data


HANDLERS = {"fetch": fetch, "service": service}
