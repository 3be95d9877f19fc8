"""Handlers that call other flows, of any kind."""

from contextlib import suppress
from typing import Any

from node_engine.core.flow import Flow
from node_engine.core.scope import Scope
from node_engine.core.values import Values, decode, encode
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.handlers.ports import port
from node_engine.flows.boards.references import call, flow_at
from node_engine.flows.boards.values import bounded, truthy
from node_engine.flows.boards.wiring import ERROR, rest

# Every item of a map is given the whole list. Past this many bytes in all, a record leaves it out where it is unused.
BULKY = 2**20


async def invoke(scope: Scope, ports: Values) -> Values:
    names = ("$board",) if ports.get("$board") else ("$board", "board", "graph", "path")
    return await call(scope, await flow_at(scope, ports, *names), rest(ports, *names))


async def include(scope: Scope, ports: Values) -> Values:
    names = ("board", "graph", "path", "$ref")
    return await call(scope, await flow_at(scope, ports, *names), rest(ports, *names))


async def map_list(scope: Scope, ports: Values) -> Values:
    if isinstance(ports.get("list"), str):
        with suppress(ValueError):
            ports = ports | {"list": decode(ports["list"])}
    items, limit, graph = port(ports, "list", list), port(ports, "concurrency", int, 0), scope.frame.state
    if limit < 0:
        raise PortError(f"The port 'concurrency' must be at least 1, not {limit}.")
    if not ports.get("board"):
        return {"list": items}
    flow = await flow_at(scope, ports, "board")

    async def one(place: Scope, index: int) -> Values:
        if limit == 1:
            graph.memory.share()
        return await call(place, flow, {"item": items[index], "index": index, "list": items})

    graph.unshown = "list" if scope.run.strict and len(encode(items)) * len(items) > BULKY else None
    try:
        return bounded({"list": await scope.parallel(len(items), one, limit)}, scope)
    finally:
        graph.unshown = None


async def reduce_list(scope: Scope, ports: Values) -> Values:
    items = port(ports, "list", list)
    carried = {"accumulator": ports["accumulator"]} if "accumulator" in ports else {}
    if not ports.get("board"):
        return carried
    flow = await flow_at(scope, ports, "board")
    for index, item in enumerate(items):
        scope.frame.state.memory.share()
        result = await call(scope, flow, {"item": item} | carried, index)
        if truthy(result.get(ERROR)):
            return {ERROR: result[ERROR]}
        carried = {"accumulator": result["accumulator"]} if "accumulator" in result else {}
    return carried


async def curry(scope: Scope, ports: Values) -> Values:
    return {"board": _bind(scope, await flow_at(scope, ports, "$board"), rest(ports, "$board"))}


async def import_board(scope: Scope, ports: Values) -> Values:
    board = _bind(scope, await flow_at(scope, ports, "graph", "path"), rest(ports, "graph", "path"))
    return {"board": {"kind": "board", "board": board}}


def _bind(scope: Scope, flow: Flow, args: Values) -> Any:
    if flow.kind != "board":
        raise PortError(f"Only a board can have bound arguments. Call '{flow.name}' from a subgraph, and bind that.")
    return flow.definition | {"args": bounded(args, scope)}


HANDLERS = {
    "invoke": invoke,
    "include": include,
    "map": map_list,
    "reduce": reduce_list,
    "curry": curry,
    "import": import_board,
}
