"""How a port names another flow: by URL, by `#id`, inline, or as a capability."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urljoin
from weakref import WeakKeyDictionary

from node_engine.core.errors import EngineError
from node_engine.core.flow import Flow
from node_engine.core.run import Run
from node_engine.core.scope import Scope
from node_engine.core.sources import Reading
from node_engine.core.values import Json, Values, clone, plain
from node_engine.flows.boards.failures import PortError
from node_engine.flows.boards.survey import is_board, same_board

if TYPE_CHECKING:
    from node_engine.flows.boards.board import Board

# A run reads each board once. The key holds the trust that it was asked for with.
_loaded: WeakKeyDictionary[Run, dict[tuple[str, str, bool], Board]] = WeakKeyDictionary()


def with_absolute_paths(ports: Values, board: Board) -> Values:
    """A `path` capability must keep its meaning when it travels to a board in another folder."""
    for name, value in ports.items():
        if type(value) is dict and value.get("kind") == "board" and isinstance(value.get("path"), str):
            ports = ports | {name: {"kind": "board", "url": urljoin(board.base, value["path"])}}
    return ports


def is_literal(scope: Scope, ports: Values, name: str) -> bool:
    """Whether the port holds what the board's author wrote there."""
    graph = scope.frame.state
    return bool(ports.get(name) == with_absolute_paths(graph.node.configuration, graph.board).get(name))


async def flow_at(scope: Scope, ports: Values, *names: str) -> Flow:
    """The flow of any kind on the first of these ports that has one."""
    for name in names:
        if ports.get(name):
            return await resolve(scope, ports[name], is_literal(scope, ports, name))
    raise PortError(f"It has no board. Give one on the port '{names[0]}'.")


async def resolve(scope: Scope, reference: Json, literal: bool) -> Flow:
    if isinstance(reference, dict) and reference.get("kind") == "board":
        reference = reference.get("board") or reference.get("url") or reference.get("path")
    if isinstance(reference, str):
        return await _named(scope, reference, literal)
    if not isinstance(reference, dict):
        raise PortError(f"A board is a URL, '#id', a board object or a capability, not {reference!r:.80}.")
    if is_board(reference) and isinstance(reference.get("args"), dict) and isinstance(reference.get("url"), str):
        # What `curry` made. If it is unaltered, it keeps its file's siblings, folder and trust.
        with suppress(EngineError):
            original: Any = await _named(scope, reference["url"], literal)
            if original.kind == "board" and same_board(original.definition, reference):
                return original.bound(reference["args"])  # type: ignore[no-any-return]
    if not scope.trusts(literal):
        literal = scope.frame.state.board.contents.holds(reference)
    return await scope.load(reference, literal=literal)


async def _named(scope: Scope, reference: str, literal: bool) -> Flow:
    graph = scope.frame.state
    file, _, fragment = reference.partition("#")
    base = graph.board.base
    while graph and fragment:  # a board that is running needs no loading, and its file may have changed since
        if not file or urljoin(base, file) == graph.board.base:
            found: Flow = graph.board.subgraph(unquote(fragment))
            return found
        graph = graph.outer
    loaded, key = _loaded.setdefault(scope.run, {}), (base, reference, scope.trusts(literal))
    if known := loaded.get(key):
        Reading(known.base, called=True).keep(known.family()[-1])  # a resumed run may meet this call first
        return known
    flow: Any = await scope.load(reference, literal=literal)
    return loaded.setdefault(key, flow) if flow.kind == "board" else flow


async def call(scope: Scope, flow: Flow, arguments: Values, *index: int) -> Values:
    if flow.kind == "board":
        return await scope.run_flow(flow, arguments, *index)
    outputs = await scope.run_flow(flow, clone(arguments), *index)
    result: Values = plain(outputs, f"The result of '{flow.name}'") if scope.run.strict else clone(outputs)
    return result
