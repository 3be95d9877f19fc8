"""The /runs and /flows routes."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from service_support import on_sqlite
from support import steps, wait_until

from node_engine import Inspector

QUESTION = ("ask", "AskUser", {"question": "How many?", "schema": {"type": "integer"}})


def test_a_run_is_answered_at_once_or_when_it_has_settled(server):
    run = server.run(steps(("open", "gate"), ("b", "shout")), {"text": "hi"}, wait=False, session_id="s")
    assert (run["status"], run["outputs"], run["session_id"]) == ("running", None, "s")
    stream = server.stream(f"/runs/{run['id']}/events")
    past = stream.until("nodestart")
    Path("open").touch()
    frames = [*past, *stream]
    assert [frame.id for frame in frames] == list(range(1, len(frames) + 1))
    assert [frame.json["type"] for frame in frames[-3:]] == ["output", "graphend", "end"]
    assert server.settled(run)["outputs"]["loud"] == "HI"


def test_an_idempotency_key_gives_the_first_run(server, calls):
    def start(key):
        return server.post("/runs", {"flow": steps(("a", "mark"))}, {"Idempotency-Key": key}).json

    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(start, ["k"] * 8))
    server.restart()
    assert runs == [start("k")] * 8 and runs[0]["status"] == "completed"
    assert start("other")["id"] != runs[0]["id"]
    assert calls() == ["a", "a"]


def test_a_bad_answer_is_refused_and_changes_nothing(server):
    branches = [steps(("ask", "AskUser", QUESTION[2] | {"target": name}))["flow"] for name in "xy"]
    run = server.run(steps(("both", "Parallel", {"branches": branches})))
    first, second = (each["id"] for each in run["pending"])
    before = server.events(run)
    for body, status, words in [
        ({"request": "nonsense", "values": {"x": 1}}, 409, [first, second]),
        ({"values": {"x": 1}}, 422, [first, second]),
        ({"request": first, "values": {"x": "one"}}, 422, [first, "integer"]),
        ({"request": first, "value": {"x": 1}}, 422, ["Did you mean 'values'?"]),
    ]:
        reply = server.post(f"/runs/{run['id']}/resume", body)
        assert reply.status == status and all(word in reply.message for word in words), reply.text
    assert (server.get(f"/runs/{run['id']}").json, server.events(run)) == (run, before)


def test_what_is_unknown_or_over_says_so(server):
    for route in ("", "/events", "/export", "/tree", "/outline"):
        assert server.get(f"/runs/nothing{route}").status == 404
    for route, body in (("resume", {}), ("cancel", {}), ("fork", {"path": "1"})):
        assert server.post(f"/runs/nothing/{route}", body).status == 404
    run = server.run(steps(("a", "mark")))
    assert [server.post(f"/runs/{run['id']}/{route}", {}).status for route in ("resume", "cancel")] == [409, 409]
    assert "It has: 1 (a)" in server.post(f"/runs/{run['id']}/fork", {"path": "7"}).message
    assert server.get(f"/runs/{run['id']}/events", {"Last-Event-ID": "x"}).status == 422


def test_a_fork_reuses_what_came_before_and_asks_afresh(server, calls):
    inner = steps(("a", "mark"), ("b", "mark"), QUESTION, ("c", "mark", {"as": "c {{answer}} {{unit}}"}))
    first = server.run(steps(("child", "InvokeFlow", {"flow_definition": inner})), {"unit": "kg"})
    first = server.answer(first, {"answer": 1})
    events = server.events(first)
    nodes = server.restart().get(f"/runs/{first['id']}/tree").json["flow"]["nodes"][0]["flows"][0]["nodes"]
    fork = server.post(f"/runs/{first['id']}/fork", {"path": nodes[2]["path"], "values": {"unit": "g"}}).json
    assert (fork["status"], fork["parent"]) == ("paused", first["id"])
    assert server.answer(fork, {"answer": 2})["outputs"]["seen"] == ["a", "b", "c 2 g"]
    assert calls() == ["a", "b", "c 1 kg", "c 2 g"]
    assert (server.get(f"/runs/{first['id']}").json, server.events(first)) == (first, events)


def test_a_cancelled_run_keeps_its_chunks_and_ends_once(server):
    run = server.run(steps(("talk", "speak")), wait=False)
    stream = server.stream(f"/runs/{run['id']}/events")
    for _ in range(5):
        stream.until("chunk")
    assert [server.post(f"/runs/{run['id']}/cancel").json["status"] for _ in range(2)] == ["cancelled"] * 2
    assert [frame.json["type"] for frame in stream] == ["error"]
    assert [event["type"] for event in server.restart().events(run)[-7:]] == ["nodestart", *["chunk"] * 5, "error"]


def test_a_run_goes_on_when_its_caller_leaves(server, calls):
    connection = server.send("POST", "/runs", {"flow": steps(("open", "gate"), ("b", "mark"))})
    wait_until(calls)
    connection.close()
    Path("open").touch()
    assert server.settled(server.get("/runs").json[0])["outputs"]["seen"] == ["b"]


def test_runs_are_listed_in_pages_and_filtered(server):
    kinds = [("a", "mark"), QUESTION, ("a", "fail")]
    runs = [server.run(steps(kinds[n % 3], key=f"Flow_{n % 2}"), session_id=f"user {n // 6}") for n in range(12)]

    def listed(query):
        return [runs.index(run) for run in server.get(f"/runs?{query}").json]

    assert listed("status=paused") == [10, 7, 4, 1]
    assert listed("flow=Flow_0&session_id=user+1") == listed("search=W_0+USER+1") == [10, 8, 6]
    assert (listed(f"search={runs[5]['id'][-12:]}"), listed("search=%25")) == ([5], [])
    pages, link = [], "</runs?limit=3&status=failed>"
    while link:
        reply = server.get(re.match("<(.*?)>", link)[1])
        pages, link = [*pages, [runs.index(run) for run in reply.json]], reply.headers["Link"]
    assert pages == [[11, 8, 5], [2]]
    assert [server.get(f"/runs?{query}").status for query in ("limit=0", "status=done", "sesion=1")] == [422] * 3


def test_a_run_as_a_tree_an_outline_and_an_export(server):
    run = server.run(steps(("a", "mark"), ("talk", "interview")))
    tree = server.get(f"/runs/{run['id']}/tree").json
    done, waiting = tree["flow"]["nodes"]
    assert (tree["run"], tree["last_event"]) == (run, len(server.events(run)))
    assert (done["outputs"], done["logs"][0]["message"]) == ({"seen": ["a"]}, "marked a")
    assert (waiting["end"], waiting["calls"][0]["result"]) == (None, "idea 0")
    assert server.get(f"/runs/{run['id']}/outline").json["edges"] == [{"from": "a", "to": "talk", "label": ""}]
    exported = Inspector().load(server.get(f"/runs/{run['id']}/export").json)
    assert [event.node["id"] for event in exported.events] == ["a", "talk"]


@on_sqlite
def test_flows_are_found_in_all_subfolders(server, root):
    (root / "sub dir").mkdir()
    (root / "sub dir" / "chat.yaml").write_text("key: talk\ncontext: {message: ''}\nflow: [{key: a, name: mark}]")
    (root / "broken.json").write_text('{"flow": [')
    (root / "data.json").write_text('{"rows": []}')
    (root / ".hidden.json").write_text(json.dumps(steps()))
    broken, chat = server.get("/flows").json
    assert (broken["path"], "not valid JSON" in broken["error"]) == ("broken.json", True)
    assert (chat["path"], chat["kind"], chat["signature"]["chat"]["input"]) == ("sub dir/chat.yaml", "steps", "message")
    assert server.get("/flows/sub%20dir/chat.yaml").json["outline"]["nodes"] == [{"id": "a", "type": "mark"}]
    assert server.run(chat["path"])["outputs"]["seen"] == ["a"]
    reply = server.post("/runs", {"flow": "sub dir/chat.yml"})
    assert (reply.status, "Did you mean 'sub dir/chat.yaml'?" in reply.message) == (404, True)
