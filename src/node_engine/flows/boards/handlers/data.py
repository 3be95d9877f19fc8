"""Handlers for the data store, which is the session's storage."""

from collections.abc import Awaitable, Callable

from node_engine.context import storage
from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values, digest
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.values import bounded, require_room
from node_engine.flows.boards.wiring import fields_of, rest


async def store_blob(base64: str, mime_type: Json) -> Values:
    handle = f"blob:{digest(base64.encode(), 16)}"  # by content, so that a replay makes the same one
    await storage.set(handle, base64)
    return {"storedData": {"handle": handle, "mimeType": mime_type}}


async def inflated(scope: Scope, value: Json) -> Json:
    size = 0

    async def read(part: Values) -> Values:
        nonlocal size
        handle = part["handle"]
        if not handle.startswith("blob:") or not isinstance(data := await storage.get(handle), str):
            raise PortError(f"This session's data store has no '{handle:.80}'. A handle comes from deflate or fetch.")
        require_room(size := size + len(data), scope)
        return {"inlineData": {"data": data, "mimeType": part.get("mimeType")}}

    return await _replace(value, "storedData", "handle", read)


async def _replace(value: Json, key: str, member: str, change: Callable[[Values], Awaitable[Values]]) -> Json:
    if isinstance(value, list):
        return [await _replace(item, key, member, change) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(part := value.get(key), dict) and isinstance(part.get(member), str):
        return await change(part)
    return {name: await _replace(item, key, member, change) for name, item in value.items()}


async def deflate(scope: Scope, ports: Values) -> Values:
    def save(part: Values) -> Awaitable[Values]:
        return store_blob(part["data"], part.get("mimeType"))

    return {"data": await _replace(ports["data"], "inlineData", "data", save)} if "data" in ports else {}


async def inflate(scope: Scope, ports: Values) -> Values:
    return {"data": await inflated(scope, ports["data"])} if "data" in ports else {}


async def store_data(scope: Scope, ports: Values) -> Values:
    for name in _named(ports, "$schema"):
        await storage.set(name, ports.get(name))
    return rest(ports, "$schema", "$scope")


async def retrieve_data(scope: Scope, ports: Values) -> Values:
    fields = _named(ports, "schema")
    found = {name: value for name in fields if (value := await storage.get(name)) is not None}
    absent = rest(fields, *found)
    return bounded(found | ({"$notFound": {"type": "object", "properties": absent}} if absent else {}), scope)


def _named(ports: Values, name: str) -> Values:
    if not (fields := fields_of(ports.get(name))):
        raise PortError(f"The port '{name}' must be a schema whose `properties` name the values.")
    return fields


HANDLERS = {"deflate": deflate, "inflate": inflate, "storeData": store_data, "retrieveData": retrieve_data}
