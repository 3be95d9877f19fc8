"""Finds broken wiring without running a board."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin, urlsplit

from node_engine.core.errors import DefinitionError, suggest
from node_engine.core.values import Json
from node_engine.flows.boards.failures import NO_ENTRY
from node_engine.flows.boards.kits import is_address
from node_engine.flows.boards.survey import reachable
from node_engine.flows.boards.wiring import ERROR, EdgeSpec, Node

if TYPE_CHECKING:
    from node_engine.flows.boards.board import Board

# The standard handlers whose output ports are always the same.
OUTPUTS = {
    "append": "accumulator",
    "batch": "list",
    "cast": "value",
    "curry": "board",
    "deflate": "data",
    "fetch": "response status statusText contentType responseHeaders stream",
    "inflate": "data",
    "jsonata": "result",
    "map": "list",
    "model": "text json",
    "promptTemplate": "prompt text",
    "reduce": "accumulator",
    "runJavascript": "result",
    "urlTemplate": "url",
    "validateJson": "json",
    "xmlToJson": "json",
}
BOARD_PORTS = {
    "curry": "$board",
    "import": "path",
    "include": "board path $ref",
    "invoke": "$board board path",
    "map": "board",
    "reduce": "board",
}


def problems(board: Board) -> Iterator[str]:
    yield from _in_graph(board)
    for name in board.graphs:
        try:
            yield from (f"#{name}: {problem}" for problem in problems(board.subgraph(name)))
        except DefinitionError as error:
            yield str(error)


def _in_graph(board: Board) -> Iterator[str]:
    wiring = board.wiring
    for name, count in Counter(node.id for node in wiring.spec.nodes).items():
        if count > 1:
            yield f"{count} nodes have the id '{name}', and only the last would run. Rename the others."
    rawness = {edge.to for edge in wiring.spec.edges if edge.into == "raw" or edge.out == "*"}
    for number, edge in enumerate(wiring.spec.edges):
        yield from (f"edges[{number}] {problem}" for problem in _in_edge(board, edge, edge.source in rawness))
    for node in wiring.nodes.values():
        try:
            _check_node(board, node)
        except DefinitionError as error:
            yield f"Node '{node.id}': {error}"
    entries = [node.id for node in wiring.tagged] or wiring.entries()
    if not entries:
        yield f"It has nowhere to start. {NO_ENTRY}"
    elif not wiring.tagged:  # with start tags, editors leave unused nodes lying about
        reached = {node.id for node in reachable(wiring, entries)}
        if stranded := [name for name in wiring.nodes if name not in reached]:
            yield f"No path from a start leads to {', '.join(map(repr, stranded))}. Wire them in, or remove them."


def _in_edge(board: Board, edge: EdgeSpec, may_be_raw: bool) -> Iterator[str]:
    nodes = board.wiring.nodes
    for verb, name in (("comes from", edge.source), ("goes to", edge.to)):
        if name not in nodes:
            yield f"{verb} '{name}', and no node has that id.{suggest(name, nodes)}"
    if edge.into and not edge.out:
        yield f"has no `out`, so nothing ever arrives at the port '{edge.into}' of '{edge.to}'. Name a port."
    elif edge.out and edge.out != "*" and not edge.into:
        yield f"has no `in`, so the port '{edge.out}' of '{edge.source}' goes nowhere. Name a port."
    elif edge.out == edge.into == "*" and not edge.optional:
        yield f"makes '{edge.to}' wait for a port that is called '*'. Remove its `in`."
    source = nodes.get(edge.source)
    if not source or source.type not in OUTPUTS or board.kits.replaces(source.type):
        return
    ports = OUTPUTS[source.type].split()
    is_open = ports == ["result"] and (may_be_raw or source.configuration.get("raw"))
    if edge.out and edge.out not in ("*", ERROR, *ports) and not is_open:
        yield f"reads '{edge.out}' from '{source.id}', but {source.type} outputs only: {', '.join(ports)}."


def _check_node(board: Board, node: Node) -> None:
    if is_address(node.type):
        _check_reference(board, node.type)
    elif node.type not in ("input", "output"):
        board.kits.named(node.type, board.root)
    for port in BOARD_PORTS.get(node.type, "").split():
        if port in node.configuration:
            return _check_reference(board, node.configuration[port])
    return None


def _check_reference(board: Board, reference: Json) -> None:
    """Nothing is fetched, and a board that is not the operator's learns nothing about the disk."""
    from pathlib import Path
    from urllib.request import url2pathname

    if isinstance(reference, dict) and reference.get("kind") == "board":
        reference = reference.get("url") or reference.get("path")
    if not isinstance(reference, str):
        return
    address = urlsplit(urljoin(board.base, reference))
    if reference.startswith("#"):
        board.subgraph(unquote(reference[1:]))
    elif board.trusted and address.scheme == "file" and not (path := Path(url2pathname(address.path))).exists():
        raise DefinitionError(f"There is no file {path}.")
