"""A step component as a node type: it runs as a flow of one step."""

from msgspec.structs import replace

from node_engine.core.scope import Scope
from node_engine.core.values import Values
from node_engine.flows.boards.references import call, with_absolute_paths
from node_engine.flows.boards.wiring import rest


async def run_component(scope: Scope, ports: Values) -> Values:
    """The node's configuration is the config, and what is wired to it is the context. It outputs the context."""
    graph = scope.frame.state
    written = with_absolute_paths(graph.node.configuration, graph.board)
    wired = {name: value for name, value in ports.items() if name not in written or written[name] != value}
    # A wired value gets into the config only by a placeholder, so it is never taken for a template or trusted.
    config = written | {name: f"{{{{{name}}}}}" for name in wired if name in written}
    definition = {"key": graph.node.id, "flow": [{"key": "start", "name": graph.node.type, "config": config}]}
    options = replace(scope.run.options, components=graph.kits.components)
    flow = await options.load(definition, options, graph.board, scope.trusted)
    return rest(await call(scope, flow, wired), "session_id")
