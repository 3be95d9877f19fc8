"""Runs outlive their process. Each restart here is a kill -9."""

import http.client
import json
import resource
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest
from service_support import on_sqlite
from support import steps, wait_until

from node_engine.runs.host import MAX_ATTEMPTS

CUT_OFF = (OSError, http.client.HTTPException)


def asks(name):
    return (name, "AskUser", {"question": f"{name}?", "target": name})


def asked(run):
    return [name for request in run["pending"] for name in request["schema"]["properties"]]


def patched(code):
    """The command line, with a fault put in."""
    return sys.executable, "-c", f"{code}\nfrom node_engine.cli import main\nmain()"


def test_each_call_happens_once_and_each_answer_reaches_its_round(server, calls):
    run = server.run(steps(("talk", "interview")))
    for answer in ("yes", "no", "maybe"):
        run = server.restart().answer(run, {"answer": answer}, run["pending"][0]["id"])
    assert run["outputs"]["answers"] == [["idea 0", "yes"], ["idea 1", "no"], ["idea 2", "maybe"]]
    assert calls() == ["think 0", "think 1", "think 2"]


# A session named "before 3" is killed once, just before its third write.
KILLER = """
import collections, os, pathlib
from node_engine.store import Store
commit, writes = Store.commit, collections.Counter()
def commit_or_die(self, each, done, loop):
    session = each.run.session_id
    writes[session] += 1
    def die_if(moment):
        if session == f"{moment} {writes[session]}" and not os.path.exists(session):
            pathlib.Path(session).touch()
            os.kill(os.getpid(), 9)
    die_if("before")
    commit(self, each, lambda error: die_if("after") or done(error), loop)
Store.commit = commit_or_die
"""


@pytest.mark.parametrize("moment", ["before", "after"])
def test_killed_at_each_write_a_run_ends_as_a_clean_one_does(serve, calls, moment):
    server = serve(command=patched(KILLER))
    keep, read = {"source": "seen"}, {"key": "seen", "target": "stored"}
    flow = steps(("a", "keyed"), ("keep", "StoreContent", keep), ("b", "keyed"), ("read", "RetrieveContent", read))
    for write in count(1):
        session = f"{moment} {write}"
        request = "/runs", {"flow": flow, "session_id": session}, {"Idempotency-Key": session}
        with suppress(*CUT_OFF):
            server.post(*request)
            break
        assert server.process.wait(30) == -signal.SIGKILL
        run = server.start().post(*request).json
        assert run["outputs"] == {"seen": ["a", "b"], "stored": ["a"], "session_id": session}
        done = [line for line in calls() if line.startswith(f"{session} ")]
        assert len(set(done)) == 2, "a step that repeats must get the same idempotency key"
        assert len(done) <= (3 if moment == "before" else 2)
        kinds = [event["type"] for event in server.events(run)]
        assert (kinds.count("nodeend"), kinds.count("end")) == (4, 1)
    assert write > 6


def test_parallel_questions_keep_their_ids_and_go_on_alone(server, calls):
    branches = [steps(asks(name), ("on", "mark", {"as": f"{name}={{{{{name}}}}}"}))["flow"] for name in "xyz"]
    run = server.run(steps(("all", "Parallel", {"branches": branches})))
    requests = dict(zip(asked(run), (each["id"] for each in run["pending"]), strict=True))
    assert len(set(requests.values())) == 3
    for name in "zyx":
        run = server.restart().answer(run, {name: name.upper()}, requests.pop(name))
        assert {each["id"] for each in run["pending"]} == set(requests.values())
        assert calls()[-1] == f"{name}={name.upper()}"
    assert (run["outputs"]["seen"], len(calls())) == (["x=X", "y=Y", "z=Z"], 3)


def test_only_the_second_question_of_a_child_is_pending_also_for_a_late_client(server):
    run = server.run(steps(("child", "InvokeFlow", {"flow_definition": steps(asks("q1"), asks("q2"))})))
    assert asked(server.restart().answer(run, {"q1": "one"})) == ["q2"]
    assert asked(late := server.restart().get(f"/runs/{run['id']}").json) == ["q2"]
    events = server.events(run)
    requests = {kind: [e["data"]["request"] for e in events if e["type"] == kind] for kind in ("input", "answer")}
    assert requests["input"] == [*requests["answer"], late["pending"][0]["id"]]


def test_the_second_pass_through_a_map_computes_fresh_results(server, calls):
    again = {"question": "Which next?", "target": "items", "schema": {"type": "array"}}
    flow = steps(("map", "twice_each"), ("ask", "AskUser", again), ("loop", "Branch", {"if": "items", "then": "map"}))
    run = server.run(flow, {"items": [1, 2]})
    for items in ([2, 3], []):
        run = server.restart().answer(run, {"items": items})
    assert run["outputs"]["doubled"] == [2, 4, 4, 6]
    assert calls() == ["double 1", "double 2", "double 2", "double 3"]


def test_a_run_ends_on_the_definition_that_it_began_with(server, root):
    (root / "flow.json").write_text(json.dumps(steps(asks("q"), ("old", "mark"))))
    run = server.run("flow.json")
    (root / "flow.json").write_text(json.dumps(steps(("renamed", "mark"))))
    assert server.restart().answer(run, {"q": "a"})["outputs"]["seen"] == ["old"]
    assert server.run("flow.json")["outputs"]["seen"] == ["renamed"]


def test_changed_code_stops_with_both_names_and_the_run_is_kept(server, root):
    run = server.run(steps(("talk", "interview")))
    code = (root / "parts.py").read_text()
    (root / "parts.py").write_text(code.replace("think(", "ponder("))
    stopped = server.restart().answer(run, {"answer": "yes"})
    assert stopped["status"] == "interrupted" and "think" in stopped["error"] and "ponder" in stopped["error"]
    (root / "parts.py").write_text(code)
    resumed = server.answer(run, None)
    assert resumed["pending"][0]["schema"]["properties"]["answer"]["title"] == "Is idea 1 good?"


def test_a_stream_rejoins_with_no_gap_and_no_duplicate(server, calls):
    run = server.run(steps(("a", "mark"), ("open", "gate"), asks("q"), ("b", "mark")), wait=False)
    address = f"/runs/{run['id']}/events"
    frames = server.stream(address).until("nodeend")
    wait_until(lambda: "at open" in calls())
    server.restart()
    Path("open").touch()
    frames += server.stream(address, headers={"Last-Event-ID": frames[-1].id}).until("pause")
    rest = server.restart().stream(address, headers={"Last-Event-ID": frames[-1].id})
    server.answer(run, {"q": "a"})
    frames += rest
    assert [frame.id for frame in frames] == list(range(1, len(frames) + 1))
    assert [frame.json for frame in frames] == server.events(run)
    ended = [frame.json["data"]["node"]["id"] for frame in frames if frame.json["type"] == "nodeend"]
    assert ended == ["a", "open", "q", "b"]
    assert list(server.stream(address, headers={"Last-Event-ID": frames[-1].id})) == []


def test_a_background_flow_is_finished_and_a_foreground_call_waits_to_be_resumed(server, calls):
    later = steps(("back", "gate"), ("behind", "mark"))["flow"]
    flow = steps(("a", "mark"), ("go", "BackgroundProcess", {"flow": later}), ("front", "gate"), ("ahead", "mark"))
    with closing(server.send("POST", "/invoke", flow)):
        wait_until(lambda: {"at back", "at front"} <= set(calls()))
        server.kill()
    Path("back").touch()
    Path("front").touch()
    runs = {run["origin"]: server.settled(run) for run in server.start().get("/runs").json}
    assert (runs["background"]["status"], runs["invoke"]["status"]) == ("completed", "interrupted")
    assert "ahead" not in calls()
    assert server.answer(runs["invoke"], None)["outputs"]["seen"] == ["a", "ahead"]
    assert [calls().count(name) for name in ("a", "behind", "ahead")] == [1, 1, 1]


def test_a_run_that_kills_its_process_is_given_up_after_a_few_attempts(server, calls):
    with suppress(*CUT_OFF):
        server.run(steps(("a", "mark"), ("b", "die")))
    for _ in range(MAX_ATTEMPTS):
        assert server.process.wait(60) == -signal.SIGKILL
        server.launch()
    server.process.wait(60)
    run = server.settled(server.start().get("/runs").json[0])
    assert (run["status"], f"{MAX_ATTEMPTS} attempts" in run["error"]) == ("interrupted", True)
    assert calls() == ["a", *["dying"] * (1 + MAX_ATTEMPTS)]
    Path("cured").touch()
    assert server.answer(run, None)["status"] == "completed"


def test_a_run_that_outlasts_the_grace_period_is_finished_by_the_next_process(serve, calls):
    server = serve("--grace", 0)
    run = server.run(steps(("a", "mark"), ("open", "gate"), ("b", "mark")), wait=False)
    wait_until(lambda: "at open" in calls())
    assert server.stop() == 0
    Path("open").touch()
    assert server.start().settled(run)["outputs"]["seen"] == ["a", "b"]


def test_a_process_takes_a_run_only_once_its_owner_has_died(serve, calls):
    owner, doomed = serve(), serve()
    kept = owner.run(steps(("kept", "gate"), ("b", "mark")), wait=False)
    lost = doomed.run(steps(("lost", "gate")), wait=False)
    wait_until(lambda: len(calls()) == 2)
    other = serve()
    assert other.post(f"/runs/{kept['id']}/resume", {}).status == 409
    stream = other.stream(f"/runs/{kept['id']}/events")
    doomed.kill()
    Path("lost").touch()
    assert other.settled(lost)["status"] == "completed"  # so both have looked for runs to take
    assert calls().count("at kept") == 1
    owner.kill()
    Path("kept").touch()
    assert stream.until("end") and calls().count("b") == 1


@pytest.mark.parametrize("processes", [1, 2])
def test_of_two_answers_to_one_question_one_wins(serve, calls, processes):
    servers = [serve() for _ in range(processes)]
    for number in range(8):
        run = servers[0].run(steps(asks("q"), ("b", "mark", {"as": "{{q}}"})))

        def answer(who, run=run):
            body = {"request": run["pending"][0]["id"], "values": {"q": f"from {who}"}}
            return servers[who % processes].post(f"/runs/{run['id']}/resume", body).status

        with ThreadPoolExecutor(2) as pool:
            statuses = list(pool.map(answer, (0, 1)))
        assert sorted(statuses) == [200, 409]
        assert calls()[number:] == servers[0].settled(run)["outputs"]["seen"] == [f"from {statuses.index(200)}"]


@on_sqlite
def test_a_lock_on_the_database_delays_a_run_and_nothing_else(server, store_url, calls):
    run = server.run(steps(("open", "gate"), ("b", "mark")), wait=False)
    with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"), timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        Path("open").touch()
        for _ in range(50):
            assert server.get(f"/runs/{run['id']}").json["status"] == "running"
        assert "b" not in calls()
    assert server.settled(run)["outputs"]["seen"] == ["b"]


@on_sqlite
@pytest.mark.skipif(sys.platform != "linux", reason="limits the file size of another process")
def test_with_a_full_disk_nothing_unsaved_is_reported_and_the_run_goes_on_later(serve, calls):
    impatient = patched("from node_engine.store import writer; writer.PATIENCE = 0.2")
    server = serve(command=impatient)
    with closing(server.send("POST", "/runs", {"flow": steps(("a", "mark"), ("open", "gate"), ("b", "mark"))})) as call:
        wait_until(lambda: "at open" in calls())
        before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        Path("open").touch()
        assert call.getresponse().status == 503
    assert server.post("/invoke", steps(("never", "mark"))).status == 503
    (run,) = server.get("/runs").json
    assert run["status"] != "completed" and "b" not in calls()
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)
    assert server.settled(run)["outputs"]["seen"] == ["a", "b"]
    assert "never" not in calls()
