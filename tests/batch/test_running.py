"""Batches of every kind of flow, from Python."""

import json
import threading
from pathlib import Path

import pytest
from support import cli, steps

import node_engine
from node_engine import Batches, EngineError, Inspector

NUMBERS = [{"n": n} for n in range(6)]

SQUARES = """
class Squares:
    def __init__(self, offset: int = 0):
        self.offset, self.lines = offset, 0

    def __call__(self, n: int):
        note("ran", n)
        self.lines += 1
        if n % 2 and not noted("mended"):
            raise ValueError(f"{n} is odd")
        return {"square": n * n + self.offset}

    def __aggregate__(self, results):
        return {"squares": [each.square for each in results], "lines": self.lines}
"""


def outputs(batches, batch):
    return [line.outputs for line in batches.lines(batch)]


def test_a_resume_runs_only_what_failed_and_aggregates_all(folder, store):
    folder.code(SQUARES)
    batches = Batches(store)
    first = batches.run("flow:Squares", NUMBERS, init={"offset": 1})
    assert (first.status, first.done, first.failed) == ("Completed", 6, 3)
    assert first.metrics == {"squares": [1, 5, 17], "lines": 0}
    assert "3 of 6 lines failed" in first.error and "1 is odd" in first.error
    assert [line.error["type"] for line in batches.lines(first, failed=True)] == ["ValueError"] * 3

    folder.write("mended", "yes")
    second = batches.run(resume_from=first, name="second")
    assert (second.error, second.copied, second.metrics["squares"]) == (None, 3, [1, 2, 5, 10, 17, 26])
    assert sorted(folder.noted("ran")) == list("011233455")
    assert batches.get(first).failed == 3

    batches.delete(first)
    assert [each.name for each in batches.list()] == ["second"] and not Path(first.folder).exists()
    assert Inspector().load(batches.trace(second, 4)).events[0].outputs == {"square": 17}


def test_a_failed_aggregation_keeps_the_rows(folder, batches):
    """Also: after a fix and a resume no row repeats, and the metrics cover all of them."""
    source = "class Count:\n def __call__(self, n: int): note('ran', n)\n def __aggregate__(self, results): return {}"
    folder.code(source.format("1 / 0"))
    failed = cli("run", "create", "--flow", "flow:Count", "--data", folder.rows(5), "-n", "a", check=False)
    assert failed.returncode == 1 and "ZeroDivisionError" in json.loads(failed.stdout)["error"]["message"]
    assert outputs(batches, "a") == [{"output": None}] * 5

    folder.code(source.format("{'results': results}"))
    cli("run", "create", "--resume-from", "a", "-n", "b")
    assert batches.get("b").metrics == {"results": [None] * 5} and len(folder.noted("ran")) == 5


def test_a_resume_runs_again_the_rows_that_were_edited(folder, batches):
    folder.code("def double(n: int): note('ran', n); return 2 * n")
    first = batches.run("flow:double", folder.write("d.csv", "n\n1\n2\nthree\n"))
    assert "d.csv, line 4" in first.error
    folder.write("d.csv", "n\n1\n20\n3\n4\n")
    assert [each["output"] for each in outputs(batches, batches.run(resume_from=first))] == [2, 40, 6, 8]
    assert folder.noted("ran").count("1") == 1


def test_a_step_flow_takes_every_column_and_a_session_for_each_line(batches):
    async def add(flow, component):
        await node_engine.storage.append("seen", flow.context["count"])
        flow.context.update(count=flow.context["count"] + 1, seen=await node_engine.storage.get("seen"))

    flow = steps(("add", "add"), context={"count": 0}, session_id="shared")
    batch = batches.run(flow, [{"Count": "1", "note": "a"}, {"Count": "2", "note": "b"}], components={"add": add})
    found = [(each["count"], each["note"], each["seen"]) for each in outputs(batches, batch)]
    assert found == [(2, "a", [1]), (3, "b", [2])]
    assert Inspector().load(batches.trace(batch, 1)).graph_id == "0|test"


def test_a_board(folder, batches):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    nodes = [{"id": "in", "type": "input", "configuration": {"schema": schema}}, {"id": "out", "type": "output"}]
    folder.write("echo.json", {"nodes": nodes, "edges": [{"from": "in", "to": "out", "out": "text", "in": "said"}]})
    assert outputs(batches, batches.run("echo.json", [{"Text": "a"}, {"Text": "b"}])) == [{"said": "a"}, {"said": "b"}]


def test_a_question_fails_its_line_alone(batches):
    def ask_once(n: int):
        return node_engine.ask("Sure?") if n == 2 else n

    (failed,) = batches.lines(batches.run(ask_once, NUMBERS), failed=True)
    assert failed.line == 2 and "nobody is there to answer" in failed.error["message"]


class Guarded:
    """It cannot be pickled or copied."""

    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, n: int):
        with self.lock:
            return n + 1


def negate(n: int):
    return -n


@pytest.mark.parametrize(("flow", "last"), [(Guarded(), 6), (negate, -5), (lambda n: n * 2, 10)])
def test_objects_that_another_process_cannot_import(batches, flow, last):
    batch = batches.run(flow, NUMBERS)
    assert batch.error is None and outputs(batches, batch)[-1] == {"output": last}


def test_an_evaluation_skips_failed_lines_and_reads_the_bases_columns(folder, batches):
    folder.code(SQUARES + "def judge(got: int, truth: int, label: str): return {'ok': got == truth, 'label': label}")
    data = folder.write("d.csv", "N,Ground Truth\n0,0\n1,1\n2,5\n")
    base = batches.run("flow:Squares", data)
    mapping = {"got": "${run.outputs.square}", "truth": "${run.inputs.ground_truth}", "label": "fixed"}
    judged = batches.run("flow:judge", run=base, column_mapping=mapping)
    assert [(line.line, line.outputs["ok"]) for line in batches.lines(judged)] == [(0, True), (2, False)]

    short = batches.run("flow:judge", [{"truth": 0}], run=base, column_mapping=mapping | {"truth": "${data.truth}"})
    assert short.status == "Failed" and "has 1 rows" in short.error and not short.done


def test_defaults_fill_missing_and_empty_cells(folder, batches):
    folder.code("def f(text: str, n: int = 7, note: str = 'none'): return [text, n, note]")
    rows = [{"text": "a"}, {"text": "b", "n": "", "note": ""}, {"n": 1}]
    lines = list(batches.lines(batches.run("flow:f", rows)))
    assert [line.outputs for line in lines] == [{"output": ["a", 7, "none"]}, {"output": ["b", 7, ""]}, None]
    assert lines[0].inputs == {"text": "a", "n": 7, "note": "none"}
    assert lines[2].error["message"] == "The row has no column 'text'." and lines[2].error["place"].endswith("line 3")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column_mapping": {"n": "${dta.n}"}}, "refers to nothing"),
        ({"column_mapping": {"n": "${run.outputs.n}"}}, "needs --run"),
        ({"column_mapping": {"n": ""}}, "single quotes"),
        ({"concurency": 2}, "Did you mean 'concurrency'"),
        ({"concurrency": 0}, "concurrency"),
        ({"name": "../up"}, "no slash"),
        ({"run": "ghost"}, "no batch 'ghost'"),
        ({"flow": "flow:missing"}, "missing"),
        ({"data": "dta.jsonl"}, "Did you mean 'data.jsonl'"),
    ],
)
def test_a_bad_request_stores_nothing(folder, batches, options, message):
    folder.code("def f(n: int): return n")
    with pytest.raises(EngineError, match=message):
        batches.run(**{"flow": "flow:f", "data": folder.rows(1)} | options)
    assert batches.list() == []


def test_a_bad_row_stops_the_batch_before_any_line_runs(folder, batches):
    folder.code("def f(n: int): note('ran', n)")
    batch = batches.run("flow:f", folder.write("d.jsonl", '{"n": 1}\n\n{"n": 2}\n{"n": }\n'))
    assert batch.status == "Failed" and "d.jsonl, line 4" in batch.error and not folder.noted("ran")


def test_secrets_are_never_stored_or_shown_and_a_resume_asks_for_them(folder, tmp_path):
    folder.code("""
        class Leaky:
            def __init__(self, api_key: str, label: str = "unset"):
                self.key = api_key
                note("labels", label)

            def __call__(self, n: int):
                print("using", self.key, os.environ["SHOP_TOKEN"])
                if n and not noted("mended"):
                    raise ValueError(self.key)
                return {"key": self.key, "token": os.environ["SHOP_TOKEN"]}
    """)
    key, token = "sk-first-0123456789", "tok-second-0123456789"
    given = ["--init", f"api_key={key}", "label=kept", "--environment-variables", f"SHOP_TOKEN={token}"]
    first = cli("run", "create", "--flow", "flow:Leaky", "--data", folder.rows(2), "-n", "a", *given, check=False)
    folder.write("mended", "yes")
    assert "give `init` again" in cli("run", "create", "--resume-from", "a", check=False).stderr
    second = cli("run", "create", "--resume-from", "a", *given[:2], env={"SHOP_TOKEN": token})

    stored = b"".join(file.read_bytes() for file in (tmp_path / ".node-engine").rglob("*") if file.is_file())
    everything = stored.decode(errors="replace") + first.stdout + first.stderr + second.stdout + second.stderr
    assert set(folder.noted("labels")) == {"kept"}
    assert "using [secret" in first.stderr and key not in everything and token not in everything


def test_a_lines_trace_holds_its_prints_and_calls_and_can_be_replayed(folder, batches):
    folder.code("""
        from node_engine import step

        @step
        def fetch(n):
            return "x" * 3000

        def f(n: int):
            print("fetching", n)
            return len(fetch(n))
    """)
    batch = batches.run("flow:f", NUMBERS[:2], name="traced")
    (node,) = Inspector().load(batches.trace(batch, 1)).events
    assert [line.message for line in node.logs] == ["fetching 1"] and node.calls[0].name == "fetch"

    cli("run", "export", "traced", "--line", "1", "-o", "line.json")
    assert node_engine.replay("line.json") == {"output": 3000}


def test_tokens_are_counted_on_the_real_model(batches, model):
    def answer(question: str):
        return node_engine.chat(question, max_tokens=8)

    batch = batches.run(answer, [{"question": "Say hello."}, {"question": "Name a colour."}])
    lines = list(batches.lines(batch))
    assert batch.error is None and all(line.outputs["output"] and line.tokens for line in lines)
    assert batch.usage["total_tokens"] == sum(line.tokens for line in lines)


def test_an_entry_names_its_batch_and_may_take_the_line_number(folder, batches):
    folder.code("""
        class Numbered:
            def __call__(self, line_number: int):
                return line_number
    """)
    batch = batches.run("flow:Numbered", folder.rows(2))
    assert batch.flow_name == "Numbered" and batch.name.startswith("Numbered_")
    assert outputs(batches, batch) == [{"output": 0}, {"output": 1}]
