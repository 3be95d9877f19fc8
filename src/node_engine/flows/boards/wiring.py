"""A board's nodes and edges, arranged so that a visit has nothing to look up."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct, field

from node_engine.core.values import Json, Values
from node_engine.files import as_type

ERROR = "$error"
DEFAULT = "default"


class NodeSpec(Struct):
    id: str
    type: str
    configuration: Values | None = None
    metadata: Values | None = None


class EdgeSpec(Struct):
    source: str = field(name="from")
    to: str
    out: str | None = None
    into: str | None = field(default=None, name="in")
    optional: bool | None = None
    constant: bool | None = None


class BoardSpec(Struct):
    """A board."""

    nodes: list[NodeSpec]
    edges: list[EdgeSpec] = []
    graphs: Values | None = None
    args: Values | None = None


class Wire(NamedTuple):
    to: str
    out: str | None  # None where it carries nothing
    into: str
    constant: bool


class Exits(Struct):
    """The edges that a node follows: as they are written, for events, and as wires."""

    edges: tuple[Values, ...] = ()
    wires: list[Wire] = []


class Node:
    __slots__ = ("configuration", "descriptor", "id", "labels", "on_failure", "on_success", "required", "type")

    def __init__(self, spec: NodeSpec, descriptor: Values) -> None:
        self.id, self.type, self.descriptor = spec.id, spec.type, descriptor
        self.configuration = spec.configuration or {}
        self.labels = _start_labels((spec.metadata or {}).get("tags"))
        self.required: dict[str, None] = {}  # a set that keeps the order of the edges
        self.on_success, self.on_failure = Exits(), Exits()


class Wiring:
    def __init__(self, definition: Json, place: str) -> None:
        spec = self.spec = as_type(definition, BoardSpec, place)
        self.nodes = {each.id: Node(each, raw) for each, raw in zip(spec.nodes, definition["nodes"], strict=True)}
        leaving: dict[str, list[tuple[Values, EdgeSpec]]] = {}
        for raw, edge in zip(definition.get("edges", ()), spec.edges, strict=True):
            leaving.setdefault(edge.source, []).append((raw, edge))
            target = self.nodes.get(edge.to)
            if target and edge.into and not edge.optional and DEFAULT not in target.labels:
                target.required[edge.into] = None
        for name, edges in leaving.items():
            if node := self.nodes.get(name):
                node.on_success = _exits(edges)
                node.on_failure = _exits([(raw, edge) for raw, edge in edges if edge.out == ERROR])
        self.tagged = [node for node in self.nodes.values() if node.labels]
        targets = {edge.to for edge in spec.edges}
        self._sources = [name for name in self.nodes if name not in targets]

    def entries(self, label: str | None = None) -> list[str]:
        if not self.tagged:
            return self._sources
        return [node.id for node in self.tagged if (label or DEFAULT) in node.labels]


def _exits(edges: list[tuple[Values, EdgeSpec]]) -> Exits:
    wires = [
        Wire(edge.to, edge.out if edge.out == "*" or edge.into else None, edge.into or "", bool(edge.constant))
        for _, edge in edges
    ]
    return Exits(tuple(raw for raw, _ in edges), wires)


def _start_labels(tags: Json) -> list[str]:
    return [
        DEFAULT if tag == "start" else tag.get("label") or DEFAULT
        for tag in (tags if isinstance(tags, list) else ())
        if tag == "start" or (isinstance(tag, dict) and tag.get("type") == "start")
    ]


def fields_of(schema: Json) -> dict[str, Values]:
    """The schema of each port that `schema` names. Nothing in a board is validated, so it may be anything."""
    fields = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(fields, dict):
        return {}
    return {name: each if isinstance(each, dict) else {} for name, each in fields.items()}


def lists(schema: Json, key: str, item: str) -> bool:
    """Whether a list of the schema, such as `required` or `behavior`, holds `item`."""
    return isinstance(schema, dict) and isinstance(schema.get(key), list) and item in schema[key]


def rest(ports: Values, *named: str) -> Values:
    return {name: value for name, value in ports.items() if name not in named}
