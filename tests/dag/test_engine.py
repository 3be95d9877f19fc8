"""A DAG gets recovery, forks, replay, batches and serving from the engine."""

import json
from pathlib import Path

import pytest
from flow_support import dag, node, pause, printed, write
from service_support import Server
from support import cli, steps

import node_engine as ne

STORE = "sqlite:///runs.db"
NOTE = "def note(text): print(text, file=open('notes', 'a'))\n"


def notes(folder):
    return (folder / "notes").read_text().split()


async def test_parallel_questions_survive_a_restart_and_each_branch_goes_on_alone():
    files = {
        "ask.py": "@tool\ndef f(): return ne.ask('Word?')",
        "up.py": "@tool\nasync def f(word): return word.upper()",
    }
    nodes = [node(name, "ask.py") for name in "abc"]
    nodes += [node(name * 2, "up.py", {"word": f"${{{name}.output}}"}) for name in "abc"]
    runner = ne.create_runner(dag(nodes, {name: f"${{{name * 2}.output}}" for name in "abc"}, files), store=STORE)
    assert not await runner.run()
    requests = sorted(request.id for request in runner.pending())
    for request, word in reversed(list(zip(requests, "xyz", strict=True))):
        await runner.suspend()
        runner, ended = ne.open_run(runner.id, store=STORE), []
        runner.add_event_listener("nodeend", lambda event, ended=ended: ended.append(event.outputs["output"]))
        assert await runner.run({"answer": word}, request=request) == (word == "x")
        assert ended == [word, word.upper()]
    assert runner.outputs == {"a": "X", "b": "Y", "c": "Z"}


def test_a_killed_run_repeats_only_the_node_in_flight_on_its_own_definition():
    files = {
        "first.py": NOTE + "@tool\ndef f(): note('first'); return 1",
        "dies.py": NOTE
        + "import os\n@tool\ndef f(n): note('dies'); return n + 1 if os.getenv('LIVE') else os._exit(9)",
    }
    folder = dag([node("first"), node("dies", inputs={"n": "${first.output}"})], {"n": "${dies.output}"}, files)
    assert cli("flow", "test", folder, check=False).returncode == 9
    file = folder / "flow.dag.yaml"
    file.write_text(file.read_text().replace("name: first", "name: renamed"))
    [run] = printed("run", "list", "--single")
    assert printed("run", "resume", run["id"], env={"LIVE": "1"})["outputs"] == {"n": 2}
    assert notes(folder) == ["first", "dies", "dies"]


@pytest.mark.parametrize(
    ("hint", "value", "times"),
    [
        ("", "{'a': [1.0, None]}", 1),
        ("-> Point", "Point(1)", 1),
        ("-> tuple", "(1, 2)", 1),
        ("-> date", "date(2024, 1, 2)", 1),
        ("", "{'a': (1, 2), 3: {b'x'}}", 2),
        ("-> dict", "Counter('aa')", 2),
        ("-> float", "float('nan')", 2),
    ],
)
async def test_any_object_looks_the_same_live_and_resumed(hint, value, times):
    make = f"""
        from collections import Counter
        from dataclasses import dataclass
        from datetime import date

        @dataclass
        class Point:
            x: int

        @ne.step
        def costly(): ne.emit("paid")

        @tool
        def f() {hint}:
            print("made", file=open("notes", "a"))
            costly()
            return {value}
    """
    files = {"make.py": make, "show.py": "@tool\ndef f(value): return [repr(value), ne.ask(repr(value))]"}
    folder = dag([node("make"), node("show", inputs={"value": "${make.output}"})], {"seen": "${show.output}"}, files)
    runner, paid = ne.create_runner(folder, store=STORE), []
    await runner.run()
    live = runner.input_schema()["properties"]["answer"]["title"]
    await runner.suspend()
    runner = ne.open_run(runner.id, store=STORE)
    runner.add_event_listener("callstart", paid.append)
    assert await runner.run({"answer": "ok"})
    assert runner.outputs == {"seen": [live, "ok"]}
    assert notes(Path()) == ["made"] * times and not paid


def varied(files):
    variants = {
        name: {"node": node("", "add.py", {"n": "${first.output}", "k": k})} for name, k in (("a", 1), ("b", 10))
    }
    return dag(
        [node("first", inputs={"n": "${inputs.n}"}), {"name": "add", "use_variants": True}],
        {"sum": "${add.output}"},
        {"first.py": NOTE + "@tool\ndef f(n): note(n); return n"} | files,
        {"n": "int"},
        node_variants={"add": {"default_variant_id": "a", "variants": variants}},
    )


def test_the_variant_holds_through_resume_fork_and_replay():
    folder = varied({"add.py": "@tool\ndef f(n, k): return n + k + int(ne.ask('More?'))"})
    run = pause(folder, "--variant", "${add.b}", "--inputs", "n=1")
    assert printed("run", "resume", run, "--values", "answer=100")["outputs"] == {"sum": 111}
    fork = printed("run", "fork", run, "--at", "add", "--values", "n=5")["id"]
    assert printed("run", "resume", fork[-8:], "--values", "answer=200")["outputs"] == {"sum": 215}
    assert printed("run", "show", fork[-8:])["id"] == fork
    assert notes(folder) == ["1"]
    Path("run.json").write_text(cli("run", "export", run).stdout)
    assert printed("run", "replay", "run.json")["outputs"] == {"sum": 111}
    assert notes(folder) == ["1", "1"]
    file = folder / "flow.dag.yaml"
    file.write_text(file.read_text().replace("k: 10", "k: 20"))
    assert "121" in cli("run", "replay", "run.json", check=False).stderr


def test_a_dag_nests_and_is_served_from_a_root():
    varied({"add.py": "@tool\ndef f(n, k): return n + k"})
    write({"parent.json": json.dumps(steps(("call", "InvokeFlow", {"flow_definition": "dag"})))})
    with Server("serve", ".", "--store", STORE) as server:
        assert server.post("/runs", {"flow": "dag/flow.dag.yaml", "inputs": {"n": "2"}}).json["outputs"] == {"sum": 3}
        assert server.post("/runs", {"flow": "parent.json", "inputs": {"n": 5}}).json["outputs"]["sum"] == 6


def test_aggregation_sees_skips_and_other_aggregations_and_covers_a_resume():
    files = {
        "half.py": NOTE
        + "import os\n@tool\ndef f(n): note(n); assert n != 6 or os.getenv('FIXED'); return {'n': n // 2}",
        "even.py": "@tool\ndef f(n): return n % 2 == 0",
        "listed.py": "@tool\ndef f(halves, inputs): return [halves, inputs]",
        "report.py": "@tool\nasync def f(both, label: str): log_metric(label, both)",
    }
    nodes = [
        node("report", inputs={"both": "${listed.output}", "label": 7}, aggregation=True),
        node("listed", inputs={"halves": "${half.output.n}", "inputs": "${inputs.n}"}, aggregation=True),
        node("even", inputs={"n": "${inputs.n}"}),
        node("half", inputs={"n": "${inputs.n}"}, activate={"when": "${even.output}", "is": True}),
    ]
    folder = dag(nodes, {"half": "${half.output.n}"}, files, {"n": "int"})
    write({"data.csv": "n\n6\n3\n4\n"})
    assert cli("run", "create", "--flow", folder, "--data", "data.csv", "--name", "a", check=False).returncode == 1
    assert printed("run", "show-metrics", "--name", "a") == {"7": [[None, 2], [3, 4]]}
    cli("run", "create", "--resume-from", "a", "--name", "b", env={"FIXED": "1"})
    assert printed("run", "show-metrics", "--name", "b") == {"7": [[3, None, 2], [6, 3, 4]]}
    assert sorted(notes(folder)) == ["4", "6", "6"]
