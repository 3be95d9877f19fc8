"""What can be told about a board without running it."""

import re
from collections.abc import Iterator
from functools import cached_property

from node_engine.core.flow import Chat, Outline, Signature
from node_engine.core.values import Json, Values
from node_engine.flows.boards.wiring import DEFAULT, EdgeSpec, Node, Wiring, fields_of, lists, rest

_HOST = re.compile(r"(https?)://([a-z0-9.-]+)(?::(\d+))?(?=[/?#]|\{[/?#]|$)")


def is_board(value: Json) -> bool:
    return isinstance(value, dict) and isinstance(value.get("nodes"), list) and isinstance(value.get("edges"), list)


class Contents:
    """All that is written in one file: the board, its subgraphs, and the boards in its nodes' ports."""

    def __init__(self, definition: Values) -> None:
        self._boards = list(filter(is_board, _walk({"edges": []} | definition)))

    def holds(self, board: Values) -> bool:
        return any(same_board(board, each) for each in self._boards)

    @cached_property
    def secret_keys(self) -> set[str]:
        listed = (ports.get("keys") for kind, ports in self._nodes() if kind == "secrets")
        return {key for keys in listed if isinstance(keys, list) for key in keys if isinstance(key, str)}

    @cached_property
    def input_ports(self) -> set[str]:
        return {name for kind, ports in self._nodes() if kind == "input" for name in fields_of(ports.get("schema"))}

    @cached_property
    def texts(self) -> set[str]:
        """What is written in the ports of its handlers. An example in an input's schema does not count."""
        written = [ports for kind, ports in self._nodes() if kind not in ("input", "output")]
        return {each for each in _walk(written) if isinstance(each, str)}

    @cached_property
    def hosts(self) -> list[str]:
        """Each `host:port` that those spell out in full, as a URL template does."""
        found = (match for text in self.texts for match in _HOST.findall(text))
        return [f"{host}:{port or (80 if scheme == 'http' else 443)}" for scheme, host, port in found]

    def _nodes(self) -> Iterator[tuple[Json, Values]]:
        for node in (node for board in self._boards for node in board["nodes"]):
            if isinstance(node, dict) and isinstance(node.get("configuration"), dict):
                yield node.get("type"), node["configuration"]


def same_board(one: Values, other: Values) -> bool:
    """Whether one is the other, or a copy of it with other bound arguments."""
    return rest(one, "args", "url") == rest(other, "args", "url")


def _walk(value: Json) -> Iterator[Json]:
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _walk(item)


def opens_with_input(wiring: Wiring) -> bool:
    """Whether the first node to run is an `input`, whichever `start` is chosen."""
    labels = {label for node in wiring.tagged for label in node.labels if isinstance(label, str)} or {DEFAULT}
    first = [wiring.nodes[name] for label in labels for name in wiring.entries(label)[:1]]
    return all(node.type == "input" and not node.required for node in first)


def reachable(wiring: Wiring, entries: list[str]) -> list[Node]:
    """Nearest first."""
    order, seen = list(entries), set(entries)
    for name in order:
        for wire in wiring.nodes[name].on_success.wires:
            if wire.to in wiring.nodes and wire.to not in seen:
                seen.add(wire.to)
                order.append(wire.to)
    return [wiring.nodes[name] for name in order]


def signature(wiring: Wiring) -> Signature:
    """The first `input` node gives the inputs. A board whose first input has a text `message` is a chat."""
    nodes = reachable(wiring, wiring.entries())
    asks = [node for node in nodes if node.type == "input"][:1]
    answers = [node for node in nodes if node.type == "output"]
    asked = _described(asks, [wire.out for node in asks for wire in node.on_success.wires])
    sinks = {node.id for node in answers}
    sent = _described(answers, [edge.into for edge in wiring.spec.edges if edge.to in sinks])
    required = [name for name in asked if lists(asks[0].configuration.get("schema"), "required", name)]
    chat = None
    if "message" in asked and asked["message"].get("type", "string") == "string":
        history = "chat_history" if "chat_history" in asked else None
        chat = Chat("message", history, "response" if "response" in sent else None)
    inputs = {"type": "object", "properties": asked} | ({"required": required} if required else {})
    return Signature.of(inputs, {"type": "object", "properties": sent}, chat)


def _described(nodes: list[Node], wired: list[str | None]) -> dict[str, Values]:
    """The ports in the nodes' schemas, and then those that are only wired."""
    fields = {name: each for node in nodes for name, each in fields_of(node.configuration.get("schema")).items()}
    return fields | {name: {} for name in wired if name and name not in ("*", "$error", "schema", *fields)}


def outline(wiring: Wiring) -> Outline:
    nodes = [{"id": node.id, "type": node.type} for node in wiring.nodes.values()]
    return Outline(nodes, [{"from": edge.source, "to": edge.to, "label": _label(edge)} for edge in wiring.spec.edges])


def _label(edge: EdgeSpec) -> str:
    ports = f"{edge.out} → {edge.into}" if edge.out and edge.into and edge.out != edge.into else edge.out or ""
    return (ports + " (optional)" * bool(edge.optional) + " (constant)" * bool(edge.constant)).strip()
