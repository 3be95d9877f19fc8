"""Handlers that only rearrange values, and `secrets`."""

from urllib.parse import urljoin

from node_engine.core.errors import TrustError
from node_engine.core.scope import Scope
from node_engine.core.values import Values
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.handlers.ports import port
from node_engine.flows.boards.references import is_literal
from node_engine.flows.boards.values import as_text, bounded
from node_engine.flows.boards.wiring import rest


async def passthrough(scope: Scope, ports: Values) -> Values:
    return ports


async def cast(scope: Scope, ports: Values) -> Values:
    return {"value": ports["value"]} if "value" in ports else {}


async def unnest(scope: Scope, ports: Values) -> Values:
    return port(ports, "nested", dict)


async def append(scope: Scope, ports: Values) -> Values:
    accumulator, added = ports.get("accumulator"), bounded(rest(ports, "accumulator"), scope)
    if not added:
        return ports
    if isinstance(accumulator, dict):
        accumulator = accumulator | added
    elif isinstance(accumulator, list):
        flat = isinstance(added.get("$flatten"), dict)
        accumulator = [*accumulator, rest(added, "$flatten") | added["$flatten"] if flat else added]
    else:
        lines = [] if accumulator is None else [as_text(accumulator)]
        accumulator = "\n".join(lines + [f"{name}: {as_text(value)}" for name, value in added.items()])
    return {"accumulator": bounded(accumulator, scope)}


async def batch(scope: Scope, ports: Values) -> Values:
    items, size = port(ports, "list", list), port(ports, "size", int)
    if size < 1:
        raise PortError(f"The port 'size' must be at least 1, not {size}.")
    return bounded({"list": [items[start : start + size] for start in range(0, len(items) or 1, size)]}, scope)


async def reflect(scope: Scope, ports: Values) -> Values:
    return {"graph": scope.frame.flow.definition}


async def resolve(scope: Scope, ports: Values) -> Values:
    base = port(ports, "$base", str, scope.frame.state.board.base)
    return bounded({name: urljoin(base, port(ports, name, str)) for name in rest(ports, "$base")}, scope)


async def secrets(scope: Scope, ports: Values) -> Values:
    keys = port(ports, "keys", list, [])
    if not all(isinstance(key, str) for key in keys):
        raise PortError(f"The port 'keys' must be a list of names, not {keys!r:.80}.")
    if scope.trusted and not scope.trusts(is_literal(scope, ports, "keys")):
        for key in set(keys) - scope.frame.state.board.contents.texts:
            raise TrustError(f"A caller may not choose the secret '{key}'. Write its name in the board.")
    return await scope.secrets(keys)


async def unsupported(scope: Scope, ports: Values) -> Values:
    instead = "invoke" if scope.node["type"] == "slot" else "runJavascript"
    raise PortError(f"{scope.node['type']} does not run in Breadboard's core kit either. Use {instead}.")


HANDLERS = {each.__name__: each for each in (passthrough, cast, unnest, append, batch, reflect, resolve, secrets)}
HANDLERS |= {"slot": unsupported, "runModule": unsupported}
