"""Folds a run's flat events into a tree: graphs hold nodes, and nodes hold calls and further graphs."""

from collections import deque
from dataclasses import dataclass, field
from typing import ClassVar

from node_engine.core import events as ev
from node_engine.core.values import Json, Values


@dataclass(eq=False)
class CallEvent:
    type: ClassVar[str] = "call"
    id: str
    kind: str
    name: str
    arguments: Json
    start: float
    end: float | None = None
    result: Json = None
    error: Values | None = None
    usage: dict[str, int] | None = None
    calls: list["CallEvent"] = field(default_factory=list)


@dataclass(eq=False)
class NodeEvent:
    type: ClassVar[str] = "node"
    id: str
    path: ev.Path
    node: Values
    graph: Json = field(repr=False)
    inputs: Values
    start: float
    end: float | None = None
    outputs: Values | None = None
    error: Values | None = None
    bubbled: bool = False
    hidden: bool = False
    runs: list["GraphRun"] = field(default_factory=list)
    calls: list[CallEvent] = field(default_factory=list)
    logs: list[ev.Log] = field(default_factory=list)
    beside: list["NodeEvent | SecretEvent"] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class SecretEvent:
    type: ClassVar[str] = "secret"
    id: ClassVar[str] = "e--2"
    keys: list[str]
    start: float
    end: float | None = None


@dataclass(eq=False)
class ErrorEvent:
    type: ClassVar[str] = "error"
    id: ClassVar[str] = "e--3"
    error: Values
    start: float


@dataclass(eq=False)
class GraphRun:
    """One run of one flow. `end` is None while it is unfinished, and after an error."""

    path: ev.Path = ()
    graph: Json = field(default=None, repr=False)
    start: float = 0
    end: float | None = None
    edges: list[Values] = field(default_factory=list, repr=False)  # one for each visit
    nodes: list[NodeEvent] = field(default_factory=list)  # hidden ones too
    failure: ErrorEvent | None = None
    offered: deque[tuple[Values, Values]] = field(default_factory=deque, repr=False)

    @property
    def graph_id(self) -> str:
        names = (self.graph.get(key) for key in ("url", "key", "title", "entry")) if self.graph else ()
        return f"0|{next(filter(None, names), '')}"

    @property
    def events(self) -> list[NodeEvent | SecretEvent | ErrorEvent]:
        """What ran, in path order. A question stands after its node while it is open, and then before it."""
        listed: list[NodeEvent | SecretEvent | ErrorEvent] = []
        for node in sorted(self.nodes, key=lambda each: _order(each.path)):
            if not node.hidden or node.end is None:
                listed += [each for each in node.beside if each.end is not None]
                listed += [node, *(each for each in node.beside if each.end is None)]
        return [*listed, self.failure] if self.failure else listed

    def visit(self, path: ev.Path, node: Values) -> None:
        edge, value = {"from": "$entry", "to": node["id"]}, Values()
        if self.offered and self.offered[0][0].get("to") == node["id"]:
            edge, value = self.offered.popleft()
        port = edge.get("out")
        sent = value if port == "*" else {port: value[port]} if port in value else {}
        self.edges.append({"edge": edge, "to": list(path), "value": sent})


class Tree:
    def __init__(self, show_all: bool) -> None:
        self.top = GraphRun()
        self.latest: NodeEvent | None = None
        self.nodes: dict[ev.Path, NodeEvent] = {}
        self._show_all = show_all
        self._graphs: dict[ev.Path, GraphRun] = {(): self.top}
        self._calls: dict[ev.Path, CallEvent] = {}
        self._open: dict[str, NodeEvent | SecretEvent] = {}
        self._plain = True  # only boards hide nodes

    def add(self, event: ev.Event) -> None:
        at = event.timestamp
        match event:
            case ev.GraphStart(path=()):
                self.top.graph, self.top.start, self._plain = event.graph, at, event.kind != "board"
            case ev.GraphStart():
                graph = self._graphs[event.path] = GraphRun(event.path, event.graph, at)
                if caller := self._node_over(event.path):
                    caller.runs.append(graph)
            case ev.GraphEnd() if event.path in self._graphs:
                self._graphs[event.path].end = at
            case ev.NodeStart():
                self._start_node(event)
            case ev.NodeEnd() if node := self.nodes.get(event.path):
                node.end, node.outputs, node.error = at, event.outputs or {}, event.error
                self._graph_of(event.path).offered += ((edge, node.outputs) for edge in event.new_opportunities)
            case ev.Skip():
                self._graph_of(event.path).visit(event.path, event.node)
            case ev.Input(bubbled=True):
                self._open[event.request] = self._bubble(event, event.input_arguments)
            case ev.Output(bubbled=True):
                self._bubble(event, event.outputs).end = at
            case ev.Secret():
                secret = self._open[event.request] = SecretEvent(event.keys, at)
                if self.top.nodes:
                    self.top.nodes[-1].beside.append(secret)
            case ev.Answer() if question := self._open.pop(event.request, None):
                question.end = at
                if isinstance(question, NodeEvent):
                    question.outputs = event.values
            case ev.CallStart():
                call = self._calls[event.path] = CallEvent(_id(event.path), event.kind, event.name, event.arguments, at)
                if maker := self._calls.get(event.path[:-1]) or self._node_over(event.path):
                    maker.calls.append(call)
            case ev.CallEnd() if ended := self._calls.get(event.path):
                ended.end, ended.result, ended.error, ended.usage = at, event.result, event.error, event.usage
            case ev.Log() if node := self._node_over(event.path):
                node.logs.append(event)
            case ev.Error():
                self.top.failure = ErrorEvent(event.error, at)

    def _start_node(self, event: ev.NodeStart) -> None:
        graph, metadata = self._graph_of(event.path), event.node.get("metadata")
        is_port = graph is self.top and event.node.get("type") in ("input", "output")
        marked = isinstance(metadata, dict) and metadata.get("logLevel") == "info"
        node = NodeEvent(_id(event.path), event.path, event.node, graph.graph, event.inputs, event.timestamp)
        node.hidden = not (self._show_all or self._plain or is_port or marked)
        self.latest = self.nodes[event.path] = node
        graph.nodes.append(node)
        graph.visit(event.path, event.node)

    def _bubble(self, event: ev.Input | ev.Output, values: Values) -> NodeEvent:
        graph = self._graph_of(event.path).graph
        node = NodeEvent(_id(event.path), event.path, event.node, graph, values, event.timestamp, bubbled=True)
        if top := self.nodes.get(event.path[:1]):
            top.beside.append(node)
        return node

    def _graph_of(self, path: ev.Path) -> GraphRun:
        return self._graphs.get(path[:-1], self.top)

    def _node_over(self, path: ev.Path) -> NodeEvent | None:
        return next((node for end in range(len(path), 0, -1) if (node := self.nodes.get(path[:end]))), None)


def _id(path: ev.Path) -> str:
    return f"e-{ev.path_text(path)}"


def _order(path: ev.Path) -> int:
    return path[-1] if isinstance(path[-1], int) else 0
