"""Lays a flow out from top to bottom, in layers. A node may hold further graphs, which stand side by side in it.

Edges that close a cycle are turned round. Every edge then gets a bend in each layer that it crosses,
and between any two layers of nodes is a layer of bends alone, which makes room for labels.
"""

from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean

from msgspec import Struct, field

from node_engine.core.errors import LimitError

MAX_PARTS = 60_000  # nodes and edges in one drawing
MAX_BENDS = 40_000  # for edges that skip a layer; the longest of the rest run in lanes at the side

WIDTH, HEIGHT = 164, 46  # of a plain node
GAP, RISE, PADDING = 18, 14, 12
LETTER, LINE = 6, 14  # of a label
LANES = 4

Point = tuple[float, float]


class Node(Struct):
    """Its `id` is unique in the whole drawing."""

    id: str
    inner: list["Graph"] = []


class Edge(Struct):
    source: str
    target: str
    label: str = ""


class Graph(Struct):
    nodes: list[Node]
    edges: list[Edge] = []


class Box(Struct):
    id: str
    x: float
    y: float
    width: float
    height: float


class Link(Struct):
    """`points` run from source to target, and the label is centred `at` one. An edge to itself has only that one."""

    source: str
    target: str
    label: str
    points: list[Point]
    at: Point


class Drawing(Struct):
    """A box comes before those that it holds."""

    width: float
    height: float
    boxes: list[Box] = []
    links: list[Link] = []

    def add(self, other: "Drawing", left: float, top: float) -> None:
        self.boxes += [Box(box.id, box.x + left, box.y + top, box.width, box.height) for box in other.boxes]
        for link in other.links:
            at, *points = [(x + left, y + top) for x, y in (link.at, *link.points)]
            self.links.append(Link(link.source, link.target, link.label, points, at))


class _Spot(Struct, eq=False):
    """A node or a bend."""

    width: float
    height: float = 0
    layer: int = 0
    x: float = 0  # of its middle
    top: float = 0
    weight: float = 1  # long edges weigh little, so they give way and the main line stays straight
    above: list["_Spot"] = field(default_factory=list)
    below: list["_Spot"] = field(default_factory=list)


class _Route(Struct):
    edge: Edge
    spots: list[_Spot]  # from the upper end to the lower
    turned: bool

    @property
    def span(self) -> int:
        return self.spots[-1].layer - self.spots[0].layer


def layout(graph: Graph) -> Drawing:
    if _size(graph) > MAX_PARTS:
        raise LimitError(f"This flow has more than {MAX_PARTS:,} nodes and edges, which is too many to draw.")
    return _draw(graph)


def _size(graph: Graph) -> int:
    return len(graph.nodes) + len(graph.edges) + sum(_size(inner) for node in graph.nodes for inner in node.inner)


def _draw(graph: Graph) -> Drawing:
    frames = {node.id: _frame(node) for node in graph.nodes}
    spots = {name: _Spot(frame.width, frame.height) for name, frame in frames.items()}
    edges = [edge for edge in graph.edges if edge.source in spots and edge.target in spots]
    loops = [edge for edge in edges if edge.source == edge.target]
    routes = _stratify(spots, [edge for edge in edges if edge.source != edge.target])
    for name in {edge.source for edge in loops}:
        spots[name].width += 2 * GAP
    layers = _layers(list(spots.values()), routes)
    _order(layers)
    drawing = _place(layers)
    for name, spot in spots.items():
        drawing.add(frames[name], spot.x - frames[name].width / 2, spot.top)
    for edge in loops:
        spot = spots[edge.source]
        side = (spot.x + frames[edge.source].width / 2, spot.top + HEIGHT / 2)
        drawing.links.append(Link(edge.source, edge.target, "", [side], side))
    margin = drawing.width + GAP
    for number, route in enumerate(routes):
        drawing.links.append(link := _link(route, layers, margin + number % LANES * GAP / 2))
        drawing.width = max(drawing.width, link.at[0])
    return drawing


def _frame(node: Node) -> Drawing:
    inner = [_draw(graph) for graph in node.inner if graph.nodes]
    width = sum(each.width + PADDING for each in inner) + PADDING
    height = HEIGHT + max((each.height + PADDING for each in inner), default=0)
    frame = Drawing(max(width, WIDTH), height, [Box(node.id, 0, 0, max(width, WIDTH), height)])
    left: float = PADDING
    for each in inner:
        frame.add(each, left, HEIGHT)
        left += each.width + PADDING
    return frame


def _stratify(spots: dict[str, _Spot], edges: list[Edge]) -> list[_Route]:
    """Give each node the first layer that is below all that lead to it."""
    order = _in_order(list(spots), edges)
    position = {name: number for number, name in enumerate(order)}
    routes, following = [], {spot: list[_Spot]() for spot in spots.values()}
    for edge in edges:
        upper, lower = sorted((edge.source, edge.target), key=position.__getitem__)
        routes.append(_Route(edge, [spots[upper], spots[lower]], upper != edge.source))
        following[spots[upper]].append(spots[lower])
    for spot in map(spots.__getitem__, order):
        for lower_spot in following[spot]:
            lower_spot.layer = max(lower_spot.layer, spot.layer + 2)
    for spot, targets in following.items():
        if not spot.layer and targets:  # a constant or a secret sits just above its first use
            spot.layer = min(target.layer for target in targets) - 2
    return routes


def _in_order(names: list[str], edges: list[Edge]) -> list[str]:
    """Depth first, so that only edges which close a cycle point backwards."""
    targets: dict[str, list[str]] = {name: [] for name in names}
    for edge in edges:
        targets[edge.source].append(edge.target)
    reached = {edge.target for edge in edges}
    entries = sorted(names, key=lambda name: name != names[0] and name in reached)
    finished: list[str] = []
    stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(entries))]
    while stack:
        if (name := next((each for each in stack[-1][1] if each in targets), None)) is not None:
            stack.append((name, iter(targets.pop(name))))
        elif (name := stack.pop()[0]) is not None:
            finished.append(name)
    return finished[::-1]


def _layers(nodes: list[_Spot], routes: list[_Route]) -> list[list[_Spot]]:
    layers: list[list[_Spot]] = [[] for _ in range(max((spot.layer + 1 for spot in nodes), default=0))]
    for spot in nodes:
        layers[spot.layer].append(spot)
    room = MAX_BENDS
    for route in sorted(routes, key=lambda each: (each.span, each.turned)):
        if (room := room - (route.span - 2)) < 0:
            break
        (upper, lower), weight = route.spots, 1 if route.span == 2 and not route.turned else 0.001
        bends = [_Spot(0, layer=layer, weight=weight) for layer in range(upper.layer + 1, lower.layer)]
        if label := route.edge.label:
            labelled = bends[-1 if route.turned else 0]
            labelled.width, labelled.height = LETTER * len(label), LINE
        route.spots[1:1] = bends
        for bend in bends:
            layers[bend.layer].append(bend)
        for higher, deeper in pairwise(route.spots):
            higher.below.append(deeper)
            deeper.above.append(higher)
    return layers


def _sweeps(layers: list[list[_Spot]], count: int) -> Iterator[tuple[list[_Spot], list[list[_Spot]]]]:
    """Each layer, with its spots' neighbours in the layer before: downwards, upwards, and so on."""
    for number in range(count):
        for layer in reversed(layers) if number % 2 else layers:
            yield layer, [spot.below if number % 2 else spot.above for spot in layer]


def _order(layers: list[list[_Spot]]) -> None:
    """Few edges cross when each spot is ranked by where its neighbours are."""
    for layer, neighbours in _sweeps([layer for layer in layers if len(layer) > 1], 5):
        ranks = {
            spot: fmean([each.x for each in near]) if near else spot.x
            for spot, near in zip(layer, neighbours, strict=True)
        }
        layer.sort(key=ranks.__getitem__)
        for number, spot in enumerate(layer):
            spot.x = number - (len(layer) - 1) / 2


def _place(layers: list[list[_Spot]]) -> Drawing:
    for number, (layer, neighbours) in enumerate(_sweeps(layers, 3)):
        if number >= len(layers):  # a long edge that has been pushed aside stays there from end to end
            pairs = zip(layer, neighbours, strict=True)
            neighbours = [[] if spot.weight < 1 and near[0].weight == 1 else near for spot, near in pairs]
        _spread(layer, [_middle(near or [spot]) for spot, near in zip(layer, neighbours, strict=True)])
    spots = [spot for layer in layers for spot in layer]
    left = min((spot.x - spot.width / 2 for spot in spots), default=0)
    top: float = 0
    for layer in layers:
        for spot in layer:
            spot.x, spot.top = round(spot.x - left), top
        top += max((spot.height for spot in layer), default=0) + RISE
    return Drawing(max((spot.x + spot.width / 2 for spot in spots), default=0), max(top - RISE, 0))


def _middle(spots: list[_Spot]) -> float:
    return sum(spot.x * spot.weight for spot in spots) / sum(spot.weight for spot in spots)


def _spread(layer: list[_Spot], wanted: list[float]) -> None:
    """As near to `wanted` as can be, in order and apart: spots that would collide move as one block."""
    offsets = [0.0]
    for before, spot in pairwise(layer):
        offsets.append(offsets[-1] + (before.width + spot.width) / 2 + GAP)
    blocks: list[tuple[float, float, int]] = []  # position, weight and number of spots
    for spot, x, offset in zip(layer, wanted, offsets, strict=False):
        at, weight, count = x - offset, spot.weight, 1
        while blocks and blocks[-1][0] > at:
            other, more, members = blocks.pop()
            at, weight, count = (at * weight + other * more) / (weight + more), weight + more, count + members
        blocks.append((at, weight, count))
    positions = (at for at, _, count in blocks for _ in range(count))
    for spot, at, offset in zip(layer, positions, offsets, strict=False):
        spot.x = at + offset


def _link(route: _Route, layers: list[list[_Spot]], lane: float) -> Link:
    upper, *bends, lower = route.spots
    start = upper.top + upper.height
    middle: list[Point] = [(lane, layers[upper.layer][0].top + _depth(layers, upper.layer) + RISE)]
    middle.append((lane, lower.top - RISE))
    at = middle[-1 if route.turned else 0]
    if bends:
        middle = [(bend.x, bend.top + down) for bend in bends for down in (0, _depth(layers, bend.layer))]
        labelled = bends[-1 if route.turned else 0]
        at = (labelled.x, labelled.top + LINE / 2)
    leaves, below = _port(upper, middle[0][0]), upper.top + _depth(layers, upper.layer)
    points = [(leaves, start), (leaves, below), *middle, (_port(lower, middle[-1][0]), lower.top)]
    points = list(dict.fromkeys(reversed(points) if route.turned else points))
    return Link(route.edge.source, route.edge.target, route.edge.label, points, at)


def _depth(layers: list[list[_Spot]], number: int) -> float:
    """The height of a layer that is not the last. The next is empty only if all its edges run in lanes."""
    if following := layers[number + 1]:
        return following[0].top - RISE - layers[number][0].top
    return max(spot.height for spot in layers[number])


def _port(spot: _Spot, towards: float) -> float:
    """Edges meet a node on the side that they come from."""
    reach = spot.width / 2 - GAP - PADDING
    return round(spot.x + max(-reach, min(reach, (towards - spot.x) / 2)))
