"""A DAG, loaded: its lines, its aggregation, and one node tried alone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from node_engine.core.errors import DefinitionError, EngineError, InputError, suggest
from node_engine.core.flow import Origin, Outline, Signature
from node_engine.core.options import Options
from node_engine.core.run import Run
from node_engine.core.scope import Scope
from node_engine.core.values import Json, Values
from node_engine.files import as_type
from node_engine.flows.common.conversion import ABSENT, parsed
from node_engine.flows.common.flow import PythonFlow, read_init
from node_engine.flows.common.manifest import place_of, read_manifest
from node_engine.flows.common.metrics import collecting
from node_engine.flows.common.parameters import Parameter, bind, object_schema
from node_engine.flows.common.results import as_rows, to_json
from node_engine.flows.dag.execution import Execution
from node_engine.flows.dag.graph import Graph, Node, Tool
from node_engine.flows.dag.keys import with_keys, without_keys
from node_engine.flows.dag.outlet import Outlet
from node_engine.flows.dag.references import Reference
from node_engine.flows.dag.spec import Choices, Spec
from node_engine.flows.dag.tools import refuse_unknown, tool_for
from node_engine.flows.dag.values import final
from node_engine.importing import Folder


class DagFlow(PythonFlow):
    kind = "dag"

    def __init__(self, definition: Values, origin: Origin, options: Options) -> None:
        self._place = place_of(origin)
        definition = with_keys(definition, origin)
        spec = read_manifest(definition, Spec, self._place)
        if init := read_init(options.init):
            spec = replace(spec, bound=as_type(init, Choices, "A DAG's init has `variant`, `connections` and `node`"))
        super().__init__(spec, origin)
        self.spec, self.graph = spec, Graph(spec, self._place)
        self.definition = {"inputs": {}} | without_keys(definition, origin) | self.stored_variables
        self.definition["bound"] = msgspec.to_builtins(spec.bound)
        self.inputs = {name: field.parameter(name) for name, field in (spec.inputs or {}).items()}
        self._chat = spec.chat(self.inputs, "turns")
        if self._chat and (history := self.inputs.get(self._chat.history or "")) and history.default is ABSENT:
            history.default = history.fallback = []

        nodes = self.graph.nodes
        if (name := spec.bound.node) and name not in nodes:
            raise InputError(f"There is no node '{name}'.{suggest(name, nodes)} The nodes are: {', '.join(nodes)}.")
        self._only = nodes[name] if name else None
        used = [self._only] if self._only else list(nodes.values())
        self._lines = [node for node in used if not node.spec.aggregation]
        self._totals = [node for node in used if node.spec.aggregation]
        self.aggregates = bool(self._totals) and not self._only
        # What aggregation needs of each line.
        wanted = (each for node in self._totals for each in node.references)
        self._kept = {each.text: each for each in wanted if each.is_input or not nodes[each.name].spec.aggregation}

        self._tools: dict[str, Tool] = {}
        for node in used:  # before any of the user's code is imported
            with self._about(node):
                refuse_unknown(node)
        folder = Folder.at(str(self.home))
        for node in used:
            with self._about(node):
                self._tools[node.name] = tool_for(node, folder)

    @contextmanager
    def _about(self, node: Node) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            raise DefinitionError(f"{self._place}, node '{node.name}': {error}") from error.__cause__

    async def prepare(self) -> None:
        """Connections are looked up here and not at load, since a replay needs none."""
        for name, tool in self._tools.items():
            for connection in tool.connections:
                if connection and isinstance(connection, str):
                    from node_engine.models.stored import get_connection

                    with self._about(self.graph.nodes[name]):
                        get_connection(connection)

    def problems(self) -> Sequence[str]:
        try:
            self.signature()
        except EngineError as error:
            return [str(error)]
        return ()

    async def run(self, scope: Scope, inputs: Values) -> Values:
        self.check_environment(scope)
        if self._only:
            return await self._run_alone(scope, self._only, inputs)
        values = bind(self.inputs.values(), inputs)
        execution = Execution(scope, self._tools, Outlet(scope, self.graph.outputs, values), values)
        await execution.run(self._lines)
        if self._kept and not scope.frame.caller and scope.run.options.origin == "batch":
            scope.run.kept = {text: to_json(final(execution.read(each)), text) for text, each in self._kept.items()}
        return execution.outlet.outputs()

    async def _run_alone(self, scope: Scope, node: Node, inputs: Values) -> Values:
        given = {each.text: self._stand_in(each, inputs) for each in node.inputs.values() if type(each) is Reference}
        outputs = {"output": Reference(f"${{{node.name}.output}}", node.name)}
        execution = Execution(scope, self._tools, Outlet(scope, outputs, {}), {}, given)
        await execution.run([node])
        return execution.outlet.outputs()

    def _stand_in(self, reference: Reference, inputs: Values) -> Json:
        """For a node that is tried alone: a flow input by its name, or another node's result as `node.output`."""
        whole, name = reference.text[2:-1].strip(), reference.name
        if reference.is_input:
            parameter = Parameter(name) if self._totals else self.inputs[name]  # an aggregation node takes lists
            return bind([parameter], inputs | ({name: inputs[whole]} if whole in inputs else {})).get(name)
        for key, follow in ((whole, False), (f"{name}.output", True), (name, True)):
            if key in inputs:
                # Text stays text, unless it spells a list or an object.
                value = parsed(inputs[key]) if str(inputs[key]).lstrip()[:1] in "[{" else inputs[key]
                return reference.follow(value) if follow else value
        raise InputError(f"The node reads {reference.text}. Give that with --inputs {name}.output=…")

    async def aggregate(self, scope: Scope, lines: Iterable[Json]) -> Values:
        columns: dict[str, list[Json]] = {text: [] for text in self._kept}
        for line in lines:
            for text, column in columns.items():
                if text not in (line or ()):
                    raise DefinitionError(
                        f"Aggregation now reads {text}, which earlier lines did not keep. Start anew."
                    )
                column.append(as_rows(line[text]))
        with collecting(scope) as metrics:
            await Execution(scope, self._tools, Outlet(scope, {}, {}), {}, columns).run(self._totals)
        return metrics

    def result(self, run: Run) -> Json:
        return (run.outputs or {}).get("output") if self._only else run.outputs or {}

    def signature(self) -> Signature:
        fields = {
            name: field.schema(name) for name, field in (self.spec.outputs or {}).items() if name in self.graph.outputs
        }
        return Signature(object_schema(self.inputs.values()), {"type": "object", "properties": fields}, self._chat)

    def outline(self) -> Outline:
        return self.graph.outline()
