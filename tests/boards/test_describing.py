"""Signatures, pictures and validation: what is known of a board before it runs."""

import pytest
from boards_support import OUT, asks, board, node, save, single
from hypothesis import given
from hypothesis import strategies as st
from support import cli, json_values

from node_engine import EngineError, Limits, invoke, load_flow
from node_engine.core.flow import Chat
from node_engine.flows.boards.kits import STANDARD
from node_engine.inspect import mermaid

A = node("a", "passthrough")


@pytest.mark.parametrize(
    ("flow", "said"),
    [
        (board(A, OUT, "a.x>ouy"), "edges[0] goes to 'ouy', and no node has that id. Did you mean 'out'?"),
        (board(A, OUT, "b.x>out"), "comes from 'b'"),
        (board(A, OUT, "a>out.x"), "nothing ever arrives at the port 'x'"),
        (board(A, OUT, "a.*>out.*"), "wait for a port that is called '*'"),
        (board(A, OUT) | {"edges": [{"from": "a", "to": "out", "out": "x"}]}, "goes nowhere"),
        (board(node("a", "urlTemplate"), OUT, "a.text>out"), "outputs only: url"),
        (board(A, A), "2 nodes have the id 'a'"),
        (board(A, "a>a"), "nowhere to start"),
        (board(A, OUT, "a>a"), "leads to 'a'"),
        (single("jsonta"), "no node type 'jsonta'. Did you mean 'jsonata'?"),
        (single("map", board="#gone"), "no subgraph '#gone'"),
        (single("invoke", {"$board": {"kind": "board", "path": "gone.json"}}), "gone.json"),
        (board(A, graphs={"f": single("nope")}), "#f: Node 'it'"),
        (board(A, graphs={"f": {"nodes": 1}}), "graphs.f"),
    ],
)
def test_broken_wiring_is_found(flow, said):
    assert said in "\n".join(load_flow(flow).problems())


def test_the_command_line_validates_and_draws():
    path = save("b.json", board(A, OUT, "a.x>out.y", "a>gone"))
    assert "'gone'" in cli("flow", "validate", path, check=False).stderr
    assert "[warning]" in cli("flow", "test", path, check=False).stderr
    assert '-->|"x → y"|' in cli("flow", "show", path).stdout


def test_a_malformed_board_is_refused_with_the_place():
    with pytest.raises(EngineError, match=r"`to`.*edges\[0\]"):
        load_flow({"nodes": [], "edges": [{"from": "a"}]})


def test_the_signature_comes_from_the_first_input_and_the_outputs():
    first = node("in", "input", schema={"properties": {"a": {"type": "number"}}, "required": ["a"]})
    signature = load_flow(board(asks("later", "c"), first, OUT, "in.b>out.x", "in>later")).signature()
    assert signature.inputs == {"type": "object", "properties": {"a": {"type": "number"}, "b": {}}, "required": ["a"]}
    assert (signature.outputs["properties"], signature.chat) == ({"x": {}}, None)


def test_a_board_that_takes_a_message_is_a_chat():
    flow = board(asks("in", "message", chat_history={"type": "array"}), OUT, "in.message>out.response")
    assert load_flow(flow).signature().chat == Chat("message", "chat_history", "response")
    assert load_flow(board(asks("in", "message"))).signature().chat == Chat("message", None, None)


IDS = st.sampled_from("abc")
PORTS = st.sampled_from(["", "*", "$error", "$board", "board", "list", "schema", "keys", "template", "data", "size"])
OFFLINE = ["input", "output", "#f", *sorted(STANDARD.keys() - {"fetch", "service", "model"})]
VALUES = json_values | st.just("#f") | st.fixed_dictionaries({"properties": json_values, "required": json_values})
NODES = st.fixed_dictionaries(
    {"id": IDS, "type": st.sampled_from(OFFLINE), "configuration": st.dictionaries(PORTS, VALUES, max_size=3)},
    optional={"metadata": st.fixed_dictionaries({"tags": json_values | st.just(["start"])})},
)
EDGES = st.fixed_dictionaries({"from": IDS, "to": IDS}, optional={"out": PORTS, "in": PORTS, "constant": st.booleans()})
GRAPHS = st.fixed_dictionaries({"nodes": st.lists(NODES, max_size=4), "edges": st.lists(EDGES, max_size=4)})


@given(GRAPHS, GRAPHS)
def test_any_board_is_described_and_ends_with_a_result_or_an_error_of_ours(top, inner):
    flow = load_flow(top | {"graphs": {"f": inner}})
    assert all(isinstance(problem, str) for problem in flow.problems())
    assert flow.signature().inputs["type"] == "object"
    assert mermaid(flow).startswith("flowchart")
    try:
        invoke(flow, limits=Limits(steps=200))
    except EngineError as error:
        assert error.__cause__ is None or isinstance(error.__cause__, EngineError), error.__cause__
