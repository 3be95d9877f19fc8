"""Which node waits for which. Made from the definition alone, so no file is read and no code is run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from node_engine.core.errors import DefinitionError, suggest
from node_engine.core.flow import Outline
from node_engine.core.values import Values
from node_engine.flows.common.manifest import read_manifest
from node_engine.flows.dag.references import Reference, parse
from node_engine.flows.dag.spec import NodeSpec, Spec, chosen_nodes


class Node:
    def __init__(self, index: int, spec: NodeSpec) -> None:
        self.index, self.name, self.spec = index, spec.name, spec
        self.label: Values = {"id": spec.name, "type": spec.type}
        self.inputs: Values = {name: parse(value) for name, value in (spec.inputs or {}).items()}
        self.when = parse(spec.activate.when) if spec.activate else None
        self.references = [each for each in (*self.inputs.values(), self.when) if isinstance(each, Reference)]
        self.reads = nodes_in(self.inputs.values())
        self.needs = nodes_in(self.references)
        self.followers: list[Node] = []  # of its own phase: lines, or aggregation


class Tool(ABC):
    """What a node runs."""

    connections: Sequence[Any] = ()  # as the node names them
    returns: Any = Any

    @abstractmethod
    async def __call__(self, inputs: Values, skipped: list[str], stream: bool) -> Any:
        """`skipped` names the inputs that are None because their node was. With `stream`, pieces are wanted."""


class Graph:
    def __init__(self, spec: Spec, place: str) -> None:
        self.nodes: dict[str, Node] = {}
        for index, each in enumerate(chosen_nodes(spec, place), 1):
            if each.name in self.nodes:
                raise DefinitionError(f"{place}: two nodes are named '{each.name}'. Rename one.")
            self.nodes[each.name] = Node(index, each)
        self.outputs: dict[str, Reference] = {}
        for node in self.nodes.values():
            for reference in node.references:
                self._check(reference, spec, f"{place}: the node '{node.name}'", bool(node.spec.aggregation))
            if node.spec.aggregation and node.spec.activate:
                raise DefinitionError(f"{place}: the aggregation node '{node.name}' cannot have `activate`.")
            for name in node.needs:
                if bool(self.nodes[name].spec.aggregation) == bool(node.spec.aggregation):
                    self.nodes[name].followers.append(node)
        for name, output in (spec.outputs or {}).items():
            reference = parse(output.reference)
            if not isinstance(reference, Reference):
                raise DefinitionError(f"{place}: the output '{name}' needs a `reference`, such as ${{node.output}}.")
            self._check(reference, spec, f"{place}: the output '{name}'", True)
            # As in Prompt flow, an output that points at an aggregation node is left out of the lines.
            if reference.is_input or not self.nodes[reference.name].spec.aggregation:
                self.outputs[name] = reference
        try:
            TopologicalSorter({name: node.needs for name, node in self.nodes.items()}).prepare()
        except CycleError as error:
            loop = " → ".join(error.args[1])
            raise DefinitionError(f"{place}: these nodes wait for each other: {loop}. Remove a reference.") from None

    def _check(self, reference: Reference, spec: Spec, holder: str, may_aggregate: bool) -> None:
        name, known = reference.name, (spec.inputs or {}) if reference.is_input else self.nodes
        if name not in known:
            what = "flow input" if reference.is_input else "node"
            raise DefinitionError(
                f"{holder} reads {reference.text}, and there is no {what} '{name}'.{suggest(name, known)}"
            )
        if not (reference.is_input or may_aggregate) and self.nodes[name].spec.aggregation:
            raise DefinitionError(f"{holder} reads '{name}', an aggregation node, which runs only after all lines.")

    def outline(self) -> Outline:
        edges = [
            {"from": name, "to": node.name} | ({} if name in node.reads else {"label": "activate"})
            for node in self.nodes.values()
            for name in node.needs
        ]
        return Outline([node.label for node in self.nodes.values()], edges)


def nodes_in(values: Iterable[Any]) -> list[str]:
    return list({each.name: None for each in values if isinstance(each, Reference) and not each.is_input})


def outline(definition: Values) -> Outline:
    return Graph(read_manifest(definition, Spec, "The definition"), "The definition").outline()
