"""The inputs of a called board: its arguments, then defaults, then the boards above it, then the user."""

from __future__ import annotations

from typing import TYPE_CHECKING

from node_engine.core.errors import DefinitionError, InputError
from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values, decode, encode, sketch
from node_engine.flows.boards.wiring import fields_of, lists, rest

if TYPE_CHECKING:
    from node_engine.flows.boards.traversal import Traversal


class Memory:
    """What one run of a board can tell the boards below it.

    An answer is `fresh` until the node that it came up through has ended, and is then part of that node's outcome.
    So a resumed run remembers it too, and what one item of a map is asked never depends on another's timing.
    """

    __slots__ = ("answers", "arguments", "fresh")

    def __init__(self, arguments: Values) -> None:
        self.arguments = arguments  # at the top, the run option `inputs`
        self.answers: Values = {}
        self.fresh: Values = {}

    def take_fresh(self) -> Values:
        self.remember(fresh := self.fresh)
        self.fresh = {}
        return fresh

    def remember(self, answers: Values) -> None:
        self.answers.update(answers)

    def share(self) -> None:
        """Between calls that run one after another: the next may use what the last was told."""
        self.remember(self.fresh)

    def pass_to(self, caller: Memory) -> None:
        caller.fresh.update(self.answers | self.fresh)


async def gather_inputs(graph: Traversal, scope: Scope, schema: Json) -> Values:
    values = graph.memory.arguments.copy()
    for name, field in fields_of(schema).items():
        if name in values:
            continue
        if lists(schema, "required", name):
            raise InputError(f"'{graph.board.name}' requires the input '{name}'. Pass it from the node that calls it.")
        values[name] = _default(name, field) if "default" in field else await _bubble(graph, scope, name, field)
    bulky = graph.outer.unshown if graph.outer and graph.direct else None
    if bulky and not any(wire.out in ("*", bulky) for wire in graph.node.on_success.wires):
        return rest(values, bulky)
    return values


def _default(name: str, field: Values) -> Json:
    default = field["default"]
    if not isinstance(default, str) or field.get("type", "string") == "string":
        return default
    try:
        return decode(default)
    except ValueError:
        raise DefinitionError(
            f"The default of '{name}' must be JSON text, because its type is {field['type']}. It is {default!r:.80}."
        ) from None


async def _bubble(graph: Traversal, scope: Scope, name: str, field: Values) -> Json:
    above: Traversal | None = graph
    while above:
        for known in (above.memory.answers, above.memory.arguments):
            if name in known and (scope.trusted or above is graph or not _is_secret(known[name], scope)):
                return known[name]
        above = above.outer
    reply = await scope.ask({"schema": {"type": "object", "properties": {name: field}}}, bubbled=True)
    if name not in reply:
        raise InputError(f"'{graph.board.name}' asked for '{name}', and the answer has only {list(reply)}.")
    if not lists(field, "behavior", "transient"):
        graph.memory.fresh[name] = reply[name]
    return reply[name]


def _is_secret(value: Json, scope: Scope) -> bool:
    """An untrusted board gets a secret only if it is handed one."""
    return scope.run.vault.occurs_in(encode(sketch(value)))
