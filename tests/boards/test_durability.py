"""Boards come back from the store as they were."""

import json
from pathlib import Path

import pytest
from boards_support import OUT, asks, board, node, save, single
from support import cli

from node_engine import Inspector, ainvoke, create_runner, handler, load_flow, secret
from node_engine.inspect import export_stored

KEY = "a-key-that-must-not-be-stored"


@pytest.fixture
def drive(restart, store):
    class Driver:
        """Every answer goes to a process that has just started."""

        def __init__(self):
            self.calls = []
            self.kits = [{"note": self.note}]

        async def note(self, **ports):
            self.calls.append(ports)
            return ports

        async def start(self, flow, values=None):
            host = await restart(kits=self.kits)
            self.info = await host.start(host.runner(load_flow(flow), first_values="answer"), values)

        async def answer(self, values, request=None):
            self.info = await (await restart(kits=self.kits)).resume(self.info.id, request, values)

        async def fork(self, path, values=None):
            self.info = await (await restart(kits=self.kits)).fork(self.info.id, path, values)

        @property
        def asked(self):
            return [name for request in self.info.pending for name in request.keys or request.schema["properties"]]

        @property
        def outputs(self):
            assert self.info.status == "completed", (self.info.error, self.info.pending)
            return store.outputs(store.info(self.info.id))

    return Driver()


def question(name, **more):
    return board(asks("in", **{name: {"type": "string"} | more}), node("n", "note"), OUT, "in.*>n", f"n.{name}>out")


async def test_items_ask_at_once_and_each_goes_on_alone(drive):
    await drive.start(single("map", list=["a", "b", "c"], board=question("colour")))
    requests = [request.id for request in drive.info.pending]
    assert len(set(requests)) == 3
    for left, (index, colour) in zip((2, 1, 0), [(2, "red"), (0, "green"), (1, "blue")], strict=True):
        await drive.answer({"colour": colour}, requests[index])
        assert (drive.calls[-1]["index"], drive.calls[-1]["colour"], len(drive.asked)) == (index, colour, left)
    assert drive.outputs == {"list": [{"colour": "green"}, {"colour": "blue"}, {"colour": "red"}]}
    assert len(drive.calls) == 3


async def test_only_the_second_question_of_a_child_is_pending_after_the_first(drive):
    await drive.start(single("invoke", board=single("invoke", board=board(asks("in", "one", "two"), OUT, "in.*>out"))))
    assert drive.asked == ["one"]
    await drive.answer({"one": "1"})
    assert drive.asked == ["two"]
    await drive.answer({"two": "2"})
    assert drive.outputs == {"one": "1", "two": "2"}


@pytest.mark.parametrize(("behavior", "times"), [([], 1), (["transient"], 3)])
async def test_an_answer_is_remembered_across_restarts_unless_it_is_transient(drive, behavior, times):
    inner = question("city", behavior=behavior)
    first, second = node("a", "reduce", list=[1, 2], board=inner), node("b", "invoke", board=inner)
    await drive.start(board(first, asks("wait", "go"), second, OUT, "a>wait", "wait>b", "b.city>out"))
    asked = []
    while drive.asked:
        asked += drive.asked
        await drive.answer({asked[-1]: "Oslo"})
    assert (asked.count("city"), drive.outputs) == (times, {"city": "Oslo"})


async def test_a_second_pass_through_a_map_computes_fresh_results(drive):
    each = board(node("in", "input"), node("n", "note"), OUT, "in.item>n", "n.item>out")
    start = asks("ask", list={"type": "array"}) | {"metadata": {"tags": ["start"]}}
    await drive.start(board(start, node("m", "map", board=each), OUT, "ask.list>m", "m.list>out", "out>ask"))
    await drive.answer({"list": [1, 2]})
    await drive.answer({"list": [3, 4]})
    await drive.answer({})
    assert drive.outputs == {"list": [{"item": 3}, {"item": 4}]}
    assert [call["item"] for call in drive.calls] == [1, 2, 3, 4]


async def test_a_join_runs_once_with_both_branches_and_a_caught_failure_stays_caught(drive):
    nodes = node("bad", "slot"), node("a", "note", long=1), asks("b", "go"), node("c", "note"), node("join", "note")
    edges = "bad.$error>join.short", "a>b", "a.long>c", "b.go>c", "c.long>join", "join.*>out"
    await drive.start(board(*nodes, OUT, *edges))
    await drive.answer({"go": "on"})
    assert (drive.outputs["long"], drive.outputs["short"]["descriptor"]["id"], len(drive.calls)) == (1, "bad", 3)


async def test_a_fork_inside_a_subgraph_shares_what_came_before(drive):
    nodes = node("a", "note", v=1), asks("ask", "word"), node("c", "note"), OUT
    await drive.start(single("invoke", board=board(*nodes, "a>ask", "ask.word>c", "c.*>out")))
    await drive.answer({"word": "first"})
    await drive.fork((1, 2))
    assert drive.asked == ["word"]
    await drive.answer({"word": "second"})
    await drive.fork((1, 3), {"word": "third"})
    assert drive.outputs == {"word": "third"}
    assert drive.calls == [{"v": 1}, {"word": "first"}, {"word": "second"}, {"word": "third"}]


async def test_a_subgraph_run_alone_resumes_with_its_siblings(drive):
    graphs = {"f": board(asks("in", "go"), node("g", "#g"), OUT, "in>g", "g.*>out"), "g": single("passthrough", v=1)}
    await drive.start(save("b.json", board(graphs=graphs)) + "#f")
    Path("b.json").unlink()
    await drive.answer({"go": "on"})
    assert drive.outputs == {"v": 1}


async def test_an_edit_to_a_called_file_does_not_break_a_run_paused_inside_it(drive):
    save("inner.json", question("city"))
    first, second = node("a", "invoke", path="inner.json", city="Rome"), node("b", "invoke", path="inner.json")
    await drive.start(save("top.json", board(first, second, OUT, "b.city>out")))
    save("inner.json", single("passthrough", city="edited"))
    await drive.answer({"city": "Oslo"})
    assert drive.outputs == {"city": "Oslo"}


def test_a_new_process_resumes_on_the_definition_that_the_run_began_with():
    flow = board(
        asks("one", "a"),
        asks("two", "b"),
        node("js", "runJavascript", code="({a, b}) => a + b"),
        OUT,
        "one>two",
        "one.a>js",
        "two.b>js",
        "js.result>out",
    )
    paused = cli("flow", "test", save("b.json", flow), input="x\n", check=False)
    save("b.json", single("passthrough"))
    resumed = cli("run", "resume", paused.stderr.split()[-1], input="y\n")
    assert json.loads(resumed.stdout)["outputs"] == {"result": "xy"}


@handler
def reads():
    return {"KEY": secret("KEY")}


@pytest.mark.parametrize(
    "flow",
    [
        single("secrets", keys=["KEY"]),
        board(node("k", "passthrough", keys=["KEY"]), node("it", "secrets"), OUT, "k.keys>it", "it.*>out"),
        single("invoke", path="other.json"),
        single("reads"),
    ],
    ids=["configured", "wired", "in another file", "in Python"],
)
async def test_first_values_that_answer_a_secret_are_never_stored(flow, tmp_path):
    save("other.json", single("secrets", keys=["KEY"]))
    settings = {"store": f"sqlite:///{tmp_path}/store/runs.db", "kits": [reads]}
    runner, inspector = create_runner(flow, **settings), Inspector()
    runner.add_observer(inspector)
    await runner.run({"KEY": KEY})
    assert runner.outputs == await ainvoke(flow, {"KEY": KEY}, **settings) == {"KEY": KEY}
    assert KEY not in json.dumps(inspector.runs()[0].serialize())
    assert not [path for path in (tmp_path / "store").iterdir() if path.is_file() and KEY.encode() in path.read_bytes()]


async def test_first_values_that_answer_an_input_are_not_masked(drive, store):
    save("other.json", question("city"))
    await drive.start(
        board(
            node("go", "invoke", path="other.json"), asks("wait", "go"), OUT, "go>wait", "go.city>out", "wait.go>out"
        ),
        {"city": "Amsterdam"},
    )
    await drive.answer({"go": "on"})
    assert drive.outputs == {"city": "Amsterdam", "go": "on"}
    assert export_stored(store, drive.info.id)["secrets"] == {}
