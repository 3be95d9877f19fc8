"""References, the faults that are found at load, and the order that nodes run in."""

import asyncio
import threading

import pytest
from flow_support import dag, node
from hypothesis import given
from hypothesis import strategies as st
from support import collect, json_values, of_type

from node_engine import EngineError, FlowError, create_runner, invoke, load_flow
from node_engine.core.errors import DefinitionError
from node_engine.flows.dag import outline
from node_engine.flows.dag.references import Reference, parse

ECHO = {"echo.py": "@tool\ndef echo(value=None, **others): return value"}
names = st.from_regex(r"[a-z_][\w-]{0,6}", fullmatch=True).filter(lambda name: name not in ("inputs", "flow"))


def echo(name, value=None, **more):
    return node(name, "echo.py", {"value": value}, **more)


@given(json_values | st.lists(st.sampled_from([*"${}.[]'\"a0 \n", "output", "inputs"])).map("".join), st.booleans())
def test_any_value_is_a_literal_a_reference_or_a_clear_error(value, wrapped):
    value = f"${{{value}}}" if wrapped else value
    try:
        found = parse(value)
    except DefinitionError as error:
        assert "is not a reference" in str(error) and value.startswith("${")
    else:
        assert found is value or (isinstance(found, Reference) and found.name and found.name in value)


@given(names, st.lists(names | st.integers(0, 3) | st.text("a. [", max_size=3)), json_values)
def test_a_reference_reaches_what_it_spells(name, trail, value):
    whole = value
    for step in reversed(trail):
        whole = [None] * step + [whole] if isinstance(step, int) else {step: whole}
    spelt = "".join(f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in trail)
    reference = parse(f"${{{name}.output{spelt}}}")
    assert reference.name == name and reference.follow(whole) is value


@pytest.mark.parametrize("text", ["see ${inputs.x}", "${a.output} ${b.output}", "$", "${unclosed", "{inputs.x}"])
def test_only_a_whole_value_is_a_reference(text):
    assert invoke(dag([echo("a", text)], {"out": "${a.output}"}, ECHO)) == {"out": text}


PACKAGE = {"name": "find", "source": {"type": "package", "tool": "promptflow_vectordb.tool.common_index_lookup.search"}}


@pytest.mark.parametrize(
    ("nodes", "says"),
    [
        ([echo("a", "${b.output}"), echo("b", "${c.output}"), echo("c", "${b.output}")], "b → c → b|c → b → c"),
        ([echo("a", activate={"when": "${a.output}", "is": 1})], "a → a"),
        ([echo("a", "${bee.output}"), echo("been")], "no node 'bee'. Did you mean 'been'"),
        ([echo("a", "${inputs.txt}")], "no flow input 'txt'. Did you mean 'text'"),
        ([echo("a", "${b.result}"), echo("b")], "not a reference"),
        ([echo("b")], "the output 'out'.*no node 'a'"),
        ([echo("a"), echo("a")], "two nodes are named 'a'"),
        ([echo("a", "${b.output}"), echo("b", aggregation=True)], "'b', an aggregation node"),
        ([echo("a", activte={})], "Did you mean 'activate'"),
        ([echo("a", type="pyhton")], "Did you mean 'python'"),
        ([echo("a", use_variants=True)], "node_variants"),
        ([node("a", "ecko.py")], "Did you mean 'echo.py'"),
        ([node("a", "none.py")], "Put @tool above"),
        ([node("a", "two.py")], "It has one, two"),
        ([node("a", "typed.py")], "needs 'n'"),
        ([node("a", "typed.py", {"n": 1, "m": 1})], "no parameter 'm'"),
        ([node("a", "typed.py", {"n": "many"})], "node 'a'.*'many'"),
        ([node("a", "crash.py"), PACKAGE], "'find'.*common_index_lookup.search.*Write a python node"),
    ],
)
def test_a_fault_is_named_at_load(nodes, says):
    files = ECHO | {
        "none.py": "def f(): ...",
        "two.py": "@tool\ndef one(): ...\n@tool\ndef two(): ...",
        "typed.py": "@tool\ndef f(n: int): ...",
        "crash.py": "1 / 0",
    }
    with pytest.raises(EngineError, match=says):
        load_flow(dag(nodes, {"out": "${a.output}"}, files, {"text": "string"}))


def test_a_missing_field_names_the_node_that_reads_it():
    nodes = [echo("a", {"colour": 1}), echo("b", "${a.output.color}")]
    with pytest.raises(FlowError, match=r"'b'.*Did you mean 'colour'"):
        invoke(dag(nodes, {}, ECHO))


def test_the_outline_needs_no_files():
    nodes = [node("a"), node("b", inputs={"x": "${a.output}"}), node("c", activate={"when": "${b.output}", "is": 1})]
    assert outline({"nodes": nodes}).edges == [{"from": "a", "to": "b"}, {"from": "b", "to": "c", "label": "activate"}]


def test_a_node_starts_while_an_unrelated_one_is_still_at_work():
    files = ECHO | {"wait.py": "@tool\ndef f(gate): return gate.wait(30)", "open.py": "@tool\ndef f(gate): gate.set()"}
    nodes = [node("wait", inputs={"gate": "${inputs.gate}"}), echo("a", "${inputs.gate}"), echo("b", "${a.output}")]
    nodes.append(node("open", inputs={"gate": "${b.output}"}))
    folder = dag(nodes, {"opened": "${wait.output}"}, files, {"gate": "object"})
    assert invoke(folder, {"gate": threading.Event()}) == {"opened": True}


async def test_a_failure_cancels_the_other_nodes():
    files = {
        "wait.py": "import asyncio\n@tool\nasync def f(): await asyncio.Event().wait()",
        "bad.py": "@tool\ndef f(): 1/0",
    }
    for order in (1, -1):
        before = asyncio.all_tasks()
        runner = create_runner(dag([node("wait"), node("bad"), node("wait2", "wait.py")][::order], {}, files))
        assert await runner.run()
        assert "'bad' (python) failed: ZeroDivisionError" in str(runner.error)
        assert all(task.done() for task in asyncio.all_tasks() - before)


@st.composite
def graphs(draw):
    """For each node: the earlier nodes that it reads, and what its `activate` compares, if it has one."""
    made = [([], None)]
    for index in range(1, draw(st.integers(1, 9))):
        earlier = st.sampled_from(range(index))
        made.append(
            (sorted(draw(st.sets(earlier, max_size=3))), draw(st.none() | st.tuples(earlier, st.integers(1, 2))))
        )
    return made, draw(st.permutations(range(len(made))))


@given(graphs())
async def test_any_graph_agrees_with_the_rules_applied_in_order(graph):
    made, order = graph
    nodes, expected = [], {}
    for index, (reads, activate) in enumerate(made):
        more = {"activate": {"when": f"${{n{activate[0]}.output}}", "is": activate[1]}} if activate else {}
        nodes.append(node(f"n{index}", f"add{index % 2}.py", {f"v{n}": f"${{n{n}.output}}" for n in reads}, **more))
        values = [expected[f"n{n}"] for n in reads]
        runs = expected[f"n{activate[0]}"] == activate[1] if activate else not reads or any(values)
        expected[f"n{index}"] = 1 + sum(filter(None, values)) if runs else None
    add = "def add(**values): return 1 + sum(filter(None, values.values()))"
    files = {"add0.py": f"@tool\n{add}", "add1.py": f"@tool\nasync {add}"}
    runner = create_runner(dag([nodes[n] for n in order], {name: f"${{{name}.output}}" for name in expected}, files))
    events = collect(runner)
    assert await runner.run()
    assert runner.outputs == expected
    ended = [(event.node["id"], event.type, event.path) for event in events if event.type in ("skip", "nodeend")]
    assert sorted(ended) == [
        (name, "nodeend" if value else "skip", (order.index(n) + 1,))
        for n, (name, value) in enumerate(expected.items())
    ]
    assert len(of_type(events, "end")) == 1


def test_a_long_chain_and_a_node_named_like_a_library():
    files = {"json.py": "import json\n@tool\nasync def f(n: int): return json.loads(str(n)) + 1"}
    nodes = [node(f"n{n}", "json.py", {"n": f"${{n{n - 1}.output}}" if n else "0"}) for n in range(2000)]
    assert invoke(dag(nodes, {"n": "${n1999.output}"}, files)) == {"n": 2000}
