"""A component that runs in another process, in any language, behind `POST /invoke_component`."""

import asyncio
from ipaddress import ip_address
from urllib.parse import urlsplit

import msgspec

from node_engine import net
from node_engine.components.contract import FlowComponent, FlowDefinition
from node_engine.components.registry import Registration
from node_engine.core.bridge import here
from node_engine.core.errors import EngineError, TrustError
from node_engine.core.values import Json, Values, encode, plain


class _Status(msgspec.Struct):
    error: str | None = None
    log: list[Json] | None = None


class _Definition(msgspec.Struct):
    flow: list[FlowComponent]
    context: Values | None = None
    status: _Status | None = None


class _Reply(msgspec.Struct):
    flow_definition: _Definition
    next: str | None = None


class Remote:
    def __init__(self, entry: Registration) -> None:
        self.config, self.description = entry.config, entry.description
        self.url = f"{(entry.config.endpoint or '').rstrip('/')}/invoke_component"

    async def execute(self, definition: FlowDefinition, component: FlowComponent) -> str | None:
        scope = here("A remote component")
        # The log and trace stay behind: they grow with every step.
        sent = definition.to_dict() | {"context": plain(definition.context, "context")}
        sent["status"] = {
            "current_component": definition.status.current_component,
            "error": None,
            "log": [],
            "trace": [],
        }
        reply = await self._post(sent, component, scope.idempotency_key, scope.run.options.headers or {})
        returned, status = reply.flow_definition, reply.flow_definition.status or _Status()
        for line in status.log or ():
            if isinstance(line, dict):
                scope.log(str(line.get("message")), str(line.get("level", "info")).lower())
        definition.context = returned.context or {}
        if status.error:
            raise EngineError(status.error)
        definition.flow = returned.flow
        component.config = next((each.config for each in returned.flow if each.key == component.key), {})
        return reply.next

    async def _post(self, sent: Values, component: FlowComponent, key: str, incoming: Json) -> _Reply:
        await _require_private_or_tls(self.url)
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        if tunnel := incoming.get("x-tunnel-authorization"):
            headers["X-Tunnel-Authorization"] = f"tunnel {tunnel}"
        query = {
            "component_name": self.config.component_name or component.name,
            "class_name": self.config.class_name or component.name,
            "component_key": component.key,
        }
        options: Values = {
            "params": query,
            "data": encode(sent),
            "headers": headers,
            "allow_redirects": False,
        }
        async with net.request("POST", self.url, **options) as response:
            body = await net.read_body(response)
        if response.status != 200:
            raise EngineError(f"{self.url} answered {response.status}: {body[:300].decode(errors='replace')}")
        try:
            return msgspec.json.decode(body, type=_Reply)
        except msgspec.DecodeError as error:
            raise EngineError(f"{self.url} must answer with {{flow_definition, next}}: {error}") from None


async def _require_private_or_tls(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme != "http":
        return
    try:
        addresses = [ip_address(parts.hostname or "")]
    except ValueError:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(parts.hostname, None)
        except OSError as error:
            raise net.NetworkError(f"Cannot find the host {parts.hostname}: {error}") from None
        addresses = [ip_address(each[4][0]) for each in found]
    if not all(address.is_private for address in addresses):
        raise TrustError(f"{url} is plain http to a public address. Use https.")
