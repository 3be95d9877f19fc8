"""Exports, comparisons, the commands that show them, and the routes for the pages."""

import csv
import json
from pathlib import Path

import pytest
from service_support import Server
from support import cli, steps, wait_until

from node_engine import Batches, EngineError, Inspector
from node_engine.batch.pfclient import PFClient, Run, load_run

VALUES = ["007", 0.3, None, 2**70, True, {"a": [1]}, 'é\n,"', "=1+1", "@SUM(A1)", " +cmd|x", "-5", -5, "[red]x[/]"]

GRADE = """
def grade(n: int):
    bonus = int(os.environ.get("BONUS", 0))
    if bonus and n == 9:
        raise ValueError("nine")
    return {"score": n + bonus * (n % 3), "even": n % 2 == 0, "word": ["Pear", "apple", "Fig"][n % 3]}
"""


def graded(folder, batches):
    folder.code(GRADE)
    for name, bonus in (("a", 0), ("b", 1)):
        batches.run("flow:grade", folder.rows(10), name=name, environment_variables={"BONUS": bonus})


def test_exports_keep_values_and_text_stays_text(folder, batches):
    def pick(n: int):
        return {"value": VALUES[n], "n": n}

    batch = batches.run(pick, folder.rows(len(VALUES) + 1), name="a")
    exported = [json.loads(line) for line in cli("run", "export", "a").stdout.splitlines()]
    assert json.dumps([row["outputs.value"] for row in exported[:-1]]) == json.dumps(VALUES)
    assert "IndexError" in exported[-1]["error"]

    frame = batches.frame(batch)
    assert list(frame) == ["inputs.n", "inputs.line_number", "outputs.value", "outputs.n", "error"]
    assert json.dumps([list(frame["outputs.value"]), frame["outputs.n"][1]]) == json.dumps([[*VALUES, None], 1])

    cli("run", "export", "a", "-o", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["outputs.value"] for row in csv.DictReader(file)]
    assert cells[:7] == ["007", "0.3", "", str(2**70), "true", '{"a":[1]}', 'é\n,"']
    assert cells[7:12] == ["'=1+1", "'@SUM(A1)", "' +cmd|x", "-5", "-5"]
    assert "[red]x[/]" in cli("run", "show-details", "a", env={"COLUMNS": "200"}).stdout

    for target, message in (("data.jsonl", "the batch's data"), ("out.xlsx", ".jsonl or .csv"), ("no/o.csv", "Cannot")):
        with pytest.raises(EngineError, match=message):
            batches.export(batch, target)


def test_a_comparison_pairs_lines(folder, batches):
    graded(folder, batches)
    found = json.loads(cli("run", "compare", "a", "b", "-o", "json").stdout)
    # The differences are 0, 1 and 2, three times each: t(8) = 2.306, and the standard error is 0.2887.
    wanted = {"pairs": 9, "mean_a": 4, "mean_b": 5, "difference": 1, "low": 0.3343, "high": 1.6657}
    assert found["outputs"]["score"] == pytest.approx(wanted, abs=1e-4)
    assert found["outputs"]["even"]["high"] == 0 and "word" not in found["outputs"]
    assert [row["line"] for row in found["rows"]] == [1, 2, 4, 5, 7, 8, 9] and "nine" in found["rows"][-1]["error_b"]

    table = cli("run", "compare", "a", "b", "-r", "2", env={"COLUMNS": "200"}).stdout
    assert "+0.3343 to +1.666" in table and "7 of 10 lines changed. The first 2 are shown." in table


def test_a_step_flow_run_twice_has_not_changed(batches):
    first, second = (batches.run(steps(), [{"a": 1}, {"a": last}]) for last in (2, 3))
    found = batches.compare(first, second)
    assert ([row.line for row in found.rows], found.other_inputs) == ([1], 1)


def test_the_routes(folder, store, store_url):
    graded(folder, Batches(store))
    with Server("serve", "--store", store_url) as server:

        def lines(query):
            page = server.get(f"/batches/b/lines?{query}").json
            return page["total"], [line["line"] for line in page["lines"]]

        (newest,) = server.get("/batches?limit=1").json
        assert newest == server.get("/batches/b").json and (newest["done"], newest["failed"]) == (10, 1)
        assert [each["name"] for each in server.get(f"/batches?before={newest['id']}").json] == ["a"]

        assert lines("offset=8") == (10, [8, 9]) and lines("status=failed") == (1, [9])
        assert lines("descending=true&limit=2&status=succeeded") == (9, [8, 7])
        assert lines("sort=outputs.score&descending=true") == (10, [8, 7, 5, 6, 4, 2, 3, 1, 0, 9])
        assert lines("sort=outputs.word&offset=2&limit=2") == (10, [7, 2])
        assert lines("search=PEAR") == (3, [0, 3, 6]) and lines("search=nine&sort=seconds") == (1, [9])
        seconds = [line["seconds"] for line in server.get("/batches/b/lines?sort=seconds").json["lines"]]
        assert seconds == sorted(seconds)

        spread = server.get("/batches/b/histograms").json
        assert list(spread["outputs"]) == ["score", "even"] and spread["outputs"]["even"]["counts"] == [4, 5]
        assert sum(spread["seconds"]["counts"]) == 10 and spread["outputs"]["score"]["median"] == 5

        trace = Inspector().load(server.get("/batches/b/lines/9/export").json)
        assert trace.info.status == "failed" and "nine" in trace.events[0].error["message"]

        changed, every = (
            server.get(f"/batches/a/compare/b?offset=1&limit=2&changed={c}").json for c in ("true", "false")
        )
        assert changed["changed"] == 7 and [[row["line"] for row in e["rows"]] for e in (changed, every)] == [
            [2, 4],
            [1, 2],
        ]

        for path in ("c", "b/lines/10/export", "b/lines/x/export", "a/compare/c", "%00/histograms"):
            assert server.get(f"/batches/{path}").status == 404
        for query in ("sort=line;DROP", "limit=0", "status=odd"):
            assert server.get(f"/batches/b/lines?{query}").status == 422


def test_visualize_serves_the_page_of_a_comparison(folder, batches):
    graded(folder, batches)
    folder.write("browser", f'#!/bin/sh\necho "$1" > {folder.path}/opened\n')
    Path("browser").chmod(0o700)
    with Server("run", "visualize", "-n", "a,b", env={"BROWSER": str(folder.path / "browser")}) as server:
        assert wait_until(lambda: folder.noted("opened"))[0].endswith("/#/batches/a/compare/b")
        assert server.get("/batches/a").json["total"] == 10


def test_single_runs_share_the_commands(folder):
    cli("flow", "test", folder.write("flow.json", steps()), "--inputs", "a=1")
    assert json.loads(cli("run", "list").stdout) == []
    (run,) = json.loads(cli("run", "list", "--runs").stdout)
    assert json.loads(cli("run", "show", run["id"]).stdout)["outputs"]["a"] == "1"
    assert Inspector().load(json.loads(cli("run", "export", run["id"]).stdout)).info.id == run["id"]


def test_prompt_flows_client(folder, batches):
    folder.code(GRADE, "app/flow.py")
    folder.write("app/flow.flex.yaml", "entry: flow:grade\nsample: {inputs: {n: 4}}")
    folder.write("runs/run.yml", "name: 2024\nflow: ../app\ndata: ../data.jsonl\nenvironment_variables: {BONUS: 1}")
    folder.rows(10)
    client = PFClient()
    assert client.test("app", environment_variables={"BONUS": "2"})["score"] == 6

    run = client.runs.create_or_update(load_run("runs/run.yml", [{"tags": {"a": "1"}}]))
    assert (run.name, run.status) == ("2024", "Completed") and "nine" in run.error["message"]
    assert list(client.get_details(run)["outputs.score"])[-2:] == [10, "(Failed)"]
    assert client.runs.update(run, tags={"b": "2"}).tags == {"a": "1", "b": "2"}
    assert client.runs.archive(run).name == "2024" and client.runs.list() == []

    empty = client.runs.create_or_update(Run(flow="app", data=folder.write("empty.jsonl", "")))
    assert client.get_details(empty).empty
    with pytest.raises(EngineError, match="has no rows"):
        client.stream(empty)
