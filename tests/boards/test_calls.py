"""Boards that call boards, Python and other kinds of flow, and are called by them."""

import asyncio
import os
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest
from boards_support import OUT, asks, board, finish, node, save, single
from support import collect, of_type, steps

from node_engine import EngineError, FlowError, ainvoke, ask, call_flow, create_runner, emit, handler, load_flow

ECHO = board(node("in", "input"), OUT, "in.*>out")


def calls(reference, **ports):
    return single("invoke", {"$board": reference}, **ports)


def says(word):
    return single("passthrough", word=word)


async def test_a_fragment_means_the_subgraph_of_its_own_file():
    for word in ("one", "two"):
        save(f"lib/{word}.json", calls("#f") | {"graphs": {"f": single("#g"), "g": says(word)}})
    both = [node(word, "invoke", {"$board": f"lib/{word}.json"}) for word in ("one", "two")]
    path = save("top.json", board(*both, OUT, "one.word>out.a", "two.word>out.b"))
    assert await ainvoke(path) == {"a": "one", "b": "two"}
    assert await ainvoke(calls("lib/two.json#f")) == await ainvoke("lib/two.json#f") == {"word": "two"}


async def test_a_curried_board_keeps_its_folder_and_siblings_wherever_it_goes():
    save("lib/word.json", says("near"))
    graphs = {"f": board(node("in", "input"), node("g", "#g"), OUT, "in.n>out", "g.word>out"), "g": calls("word.json")}
    save("lib/tools.json", says("") | {"graphs": graphs})
    save("other/apply.json", board(node("in", "input"), node("go", "invoke"), OUT, "in.f>go.$board", "go.*>out"))
    bind, apply = (
        node("bind", "curry", {"$board": "lib/tools.json#f"}, n=1),
        node("apply", "invoke", path="other/apply.json"),
    )
    assert await ainvoke(board(bind, apply, OUT, "bind.board>apply.f", "apply.*>out")) == {"n": 1, "word": "near"}


async def test_the_start_label_is_for_the_top_board_only():
    def tagged(name, kind, label, **ports):
        return node(name, kind, ports) | {"metadata": {"tags": [{"type": "start", "label": label}]}}

    inner = board(tagged("a", "output", "other", by="other"), tagged("b", "output", "default", by="default"))
    top = board(tagged("call", "invoke", "other", board=inner), OUT, "call.*>out")
    assert await ainvoke(top, start="other") == {"by": "default"}


async def test_defaults_may_be_text_or_values():
    inner = board(
        asks("in", a={"type": "object", "default": {"k": 1}}, b={"type": "array", "default": "[2]"}), OUT, "in.*>out"
    )
    assert await ainvoke(calls(inner)) == {"a": {"k": 1}, "b": [2]}


@pytest.mark.parametrize(
    "failing", [single("promptTemplate", template="{{gone}}"), node("x", "output", {"$error": "no"})]
)
async def test_a_failed_item_fails_reduce(failing):
    with pytest.raises(FlowError, match=r"gone|no"):
        await ainvoke(single("reduce", list=[1], board=failing if "nodes" in failing else board(failing)))


async def test_a_failure_names_the_innermost_node_and_overlays_the_inputs():
    inner = board(node("deep", "promptTemplate", template="{{gone}}", both="inner"))
    with pytest.raises(FlowError, match="'deep'") as raised:
        await ainvoke(calls(calls(inner), outer=1, both="outer"))
    assert raised.value.record["inputs"].items() >= {"outer": 1, "both": "inner"}.items()


async def test_an_unknown_type_is_named():
    with pytest.raises(EngineError, match=r"node 'it'.*no node type 'promtTemplate'.*'promptTemplate'"):
        await ainvoke(single("promtTemplate"))


@pytest.mark.parametrize(("ports", "most"), [({}, 6), ({"concurrency": 2}, 2)])
async def test_map_runs_items_at_once_up_to_its_limit(ports, most):
    meeting, active = asyncio.Barrier(most), [0]

    @handler
    async def meet(item):
        active.append(active[-1] + 1)
        await meeting.wait()
        active.append(active[-1] - 1)
        return item * 2

    each = board(node("in", "input"), node("m", "meet"), OUT, "in.item>m", "m.result>out.n")
    result = await ainvoke(single("map", ports, list=list(range(6)), board=each), kits=[meet])
    assert ([item["n"] for item in result["list"]], max(active)) == ([0, 2, 4, 6, 8, 10], most)


async def test_one_item_goes_on_while_another_waits_at_a_gate():
    gate = asyncio.Event()

    async def first(item):
        if item == "waits":
            await gate.wait()

    async def second():
        gate.set()

    each = board(node("in", "input"), node("a", "first"), node("b", "second"), "in.item>a", "a>b")
    flow = single("map", list=["waits", "opens"], board=each)
    assert await ainvoke(flow, kits=[{"first": first, "second": second}]) == {"list": [{}, {}]}


async def test_cancelling_a_map_leaves_no_task():
    arrived, before = asyncio.Barrier(4), asyncio.all_tasks()

    async def stall():
        await arrived.wait()
        await asyncio.Event().wait()

    runner = create_runner(single("map", list=[1, 2, 3], board=single("stall")), kits=[{"stall": stall}])
    events = collect(runner)
    runner.start()
    await arrived.wait()
    await runner.cancel()
    assert (runner.status, events[-1].type, asyncio.all_tasks()) == ("cancelled", "error", before)


async def test_a_handler_gets_copies_and_a_plain_one_gets_a_thread():
    @handler(name="grow")
    def grow_list(items, step=1, **rest):
        items.append(step)
        return {"items": items, "rest": rest, "on_loop": threading.current_thread() is threading.main_thread()}

    flow = load_flow(single("grow", items=[], other=[1]), kits=[grow_list])
    for _ in range(2):
        result = await ainvoke(flow)
        assert result == {"items": [1], "rest": {"other": [1]}, "on_loop": False}
        result["rest"]["other"].clear()
    with pytest.raises(FlowError, match="no value for items"):
        await ainvoke(single("grow"), kits=[grow_list])


async def test_the_earliest_kit_wins_and_a_module_is_a_kit():
    module = types.ModuleType("kit")
    module.mine = handler(name="passthrough")(lambda: "module")
    assert await ainvoke(single("passthrough"), kits=[module, {"passthrough": lambda: "dict"}]) == {"result": "module"}
    with pytest.raises(EngineError, match=r"@node_engine\.handler"):
        await ainvoke(ECHO, kits=[len])


def test_an_installed_package_brings_its_kit():
    Path("shouting-1.dist-info").mkdir()
    Path("shouting-1.dist-info/METADATA").write_text("Name: shouting\nVersion: 1\n")
    Path("shouting-1.dist-info/entry_points.txt").write_text("[node_engine.kits]\nloud = shouting\n")
    Path("shouting.py").write_text("import node_engine\n@node_engine.handler\ndef shout(text): return text.upper()")
    command = [sys.executable, "-m", "node_engine", "flow", "test", save("b.json", single("shout", text="hi"))]
    assert '"HI"' in subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(Path.cwd())})


async def test_registered_components_and_handlers_are_node_types():
    Path("mine.py").write_text(
        "from node_engine import handler\n"
        "def add(flow, component): flow.context['n'] += component.config['by']\n"
        "@handler\n"
        "def double(n): return {'n': 2 * n}\n"
    )
    entries = [{"key": key, "type": "module", "config": {"module": "mine", "class": key}} for key in ("add", "double")]
    save("registry.json", entries)
    nodes = [node("in", "input"), node("a", "add", by=1), node("d", "double"), OUT]
    label = node("s", "SetValues", values={"said": "{{text}}: {{n}}"})
    edges = ["in.n>a", "in.by>a", "a.n>d", "d.n>s", "in.text>s", "s.said>out"]
    path = save("top.json", board(*nodes, label, *edges))
    assert await ainvoke(path, {"n": 1, "by": 4, "text": "{{n}}"}) == {"said": "{{n}}: 10"}
    assert load_flow(path).problems() == []


async def test_a_board_calls_a_code_flow_and_a_dag():
    Path("py").mkdir()
    Path("py/tools.py").write_text("def twice(n: int):\n    return {'n': 2 * n}\n")
    Path("py/flow.flex.yaml").write_text("entry: tools:twice\n")
    Path("dag").mkdir()
    Path("dag/add.py").write_text("from promptflow.core import tool\n@tool\ndef add(n: int):\n    return n + 1\n")
    dag = {
        "inputs": {"n": {"type": "int"}},
        "outputs": {"n": {"type": "int", "reference": "${add.output}"}},
        "nodes": [
            {
                "name": "add",
                "type": "python",
                "source": {"type": "code", "path": "add.py"},
                "inputs": {"n": "${inputs.n}"},
            }
        ],
    }
    save("dag/flow.dag.yaml", dag)
    first, second = node("a", "invoke", {"$board": "py"}, n=3), node("b", "invoke", {"$board": "dag"})
    assert await ainvoke(save("top.json", board(first, second, OUT, "a.n>b", "b.n>out"))) == {"n": 7}


async def test_questions_and_events_pass_up_through_every_kind():
    @handler
    def confirm(city):
        emit("confirming", city)
        return {"city": city, "sure": ask("Sure?")}

    save("inner.json", board(asks("in", "city"), node("c", "confirm"), OUT, "in.city>c", "c.*>out"))
    save("steps.json", steps(("call", "InvokeFlow", {"flow_definition": "inner.json"})))
    runner = create_runner(calls("steps.json", given=1), kits=[confirm])
    events = collect(runner)
    assert [await runner.run(values) for values in (None, {"city": "Oslo"}, {"answer": "yes"})] == [False, False, True]
    assert runner.outputs.items() >= {"given": 1, "city": "Oslo", "sure": "yes"}.items()
    assert [event.path for event in of_type(events, "input")] == [(1, 1, 1), (1, 1, 2)]
    assert [event.data for event in of_type(events, "message")] == ["Oslo"]


async def test_what_user_code_does_with_a_boards_result_changes_no_event():
    async def meddle():
        given = {"items": [1]}
        result = await call_flow(ECHO, given)
        given["items"].clear()
        result["items"].clear()

    _, events = await finish(single("meddle"), kits=[{"meddle": meddle}])
    assert [event.outputs for event in of_type(events, "nodeend")[:2]] == [{"items": [1]}] * 2
