"""A recorded run as the pages show it: flows hold nodes, and nodes hold calls and further flows."""

from msgspec import convert

from node_engine.client.messages import CallTree, FlowTree, LogLine, NodeTree, Run, RunTree
from node_engine.core.events import path_text
from node_engine.core.record import RunInfo
from node_engine.inspect.tree import CallEvent, GraphRun, NodeEvent, Tree
from node_engine.runs.view import view
from node_engine.store import Store


def run_tree(store: Store, info: RunInfo) -> RunTree:
    tree, events = Tree(show_all=True), store.read(info).events
    for event in events:
        tree.add(event)
    return RunTree(convert(view(info, store.outputs(info)), Run), tree.top.graph, _flow(tree.top), len(events))


def _flow(graph: GraphRun) -> FlowTree:
    name = graph.graph_id.partition("|")[2]
    return FlowTree(path_text(graph.path), name, graph.start, graph.end, list(map(_node, graph.nodes)))


def _node(node: NodeEvent) -> NodeTree:
    return NodeTree(
        path_text(node.path),
        node.node["id"],
        node.node["type"],
        node.start,
        node.end,
        node.inputs,
        node.outputs,
        node.error,
        [LogLine(line.namespace, line.level, line.message) for line in node.logs],
        list(map(_call, node.calls)),
        list(map(_flow, node.runs)),
    )


def _call(call: CallEvent) -> CallTree:
    path, inner = call.id.removeprefix("e-"), list(map(_call, call.calls))
    return CallTree(
        path, call.kind, call.name, call.start, call.end, call.arguments, call.result, call.error, call.usage, inner
    )
