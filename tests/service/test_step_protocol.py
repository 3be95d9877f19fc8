"""The routes of Microsoft's Node Engine."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from service_support import on_sqlite
from support import steps, wait_until

FIELDS = {"key", "session_id", "flow", "context", "registry", "status"}


def test_a_reply_has_only_the_fields_that_the_original_client_knows_and_can_be_sent_again(server):
    reply = server.post("/invoke", steps(("a", "mark"), ("b", "mark", {"as": "{{who}}"}), context={"who": "Ada"}))
    result = reply.json
    assert result.keys() == FIELDS
    assert result["flow"][0] == {"key": "a", "name": "mark", "config": {}}
    assert result["context"] == {"who": "Ada", "seen": ["a", "Ada"], "session_id": result["session_id"]}
    assert [entry["component"]["key"] for entry in result["status"]["trace"]] == ["a", "b"]
    assert result["status"]["log"][0] == {"namespace": "mark", "level": "info", "message": "marked a"}
    assert server.get(f"/runs/{reply.headers['X-Run-Id']}").json["outputs"] == result["context"]
    assert server.post("/invoke", result).json["context"]["seen"] == ["a", "Ada"] * 2


def test_a_failure_is_a_200_with_the_context_as_it_stood(server):
    reply = server.post("/invoke", steps(("a", "mark"), ("b", "fail"), ("c", "mark")))
    status, context = reply.json["status"], reply.json["context"]
    assert reply.status == 200
    assert "'b' (fail) failed: ValueError" in status["error"]
    assert context == {"seen": ["a"], "error": status["error"]}
    assert status["log"][-1]["level"] == "error"
    assert "Traceback" not in reply.text and "parts.py" not in reply.text


@on_sqlite
def test_a_faulty_definition_is_named_before_any_step_runs(server, calls):
    for definition, words in [
        (b"{", "line 1"),
        ([], "Expected `object`"),
        ({"key": "k"}, "`flow`"),
        ({"flow": []}, "`key`"),
        ({"key": "k", "flow": [{"key": "a"}]}, "`name` - at `flow[0]`"),
        (steps(("a", "mark"), contxt={}), "Did you mean 'context'?"),
        (steps(("a", "mark"), ("a", "mark")), "flow[0] and flow[1]"),
        (b'{"key": "k", "flow": [], "context": {"n": NaN}}', "nan"),
        (b'{"key": "k", "flow": [], "context": {"n": 1e999}}', "inf"),
        (b'{"key": "\xff", "flow": []}', "UTF-8"),
    ]:
        reply = server.post("/invoke", definition)
        assert (reply.status, words in reply.message) == (422, True), reply.text
    for last, words in [(("b", "marc"), "Did you mean 'mark'?"), (("b", "Repeat", {"next": "frist"}), "'first'?")]:
        assert words in server.post("/invoke", steps(("first", "mark"), last)).json["status"]["error"]
    assert calls() == []


def test_a_flow_that_pauses_says_so_and_can_be_answered(server):
    result = server.post("/invoke", steps(("ask", "AskUser", {"question": "Name?"}), ("b", "mark"))).json
    status = result["status"]
    assert (result.keys(), status["state"], status["error"]) == (FIELDS, "paused", None)
    run = server.restart().answer({"id": status["run_id"]}, {"answer": "Ada"}, status["pending"][0]["id"])
    assert (run["status"], run["outputs"]["answer"], run["outputs"]["seen"]) == ("completed", "Ada", ["b"])


def test_one_component_runs_alone_and_its_next_is_resolved(server, calls):
    definition = steps(("a", "mark"), ("b", "NextComponent", {"next": "a"}), ("c", "OnlyTheCallerHasIt"), ("d", "mark"))

    def run(key):
        return server.post(f"/invoke_component?component_key={key}", definition)

    assert [run(key).json["next"] for key in "abd"] == ["b", "a", "exit"]
    assert calls() == ["a", "d"]
    assert "no component" in run("c").json["flow_definition"]["status"]["error"]
    assert (run("z").status, server.post("/invoke_component", definition).status) == (422, 422)
    assert server.post(f"/runs/{run('a').headers['X-Run-Id']}/fork", {"path": [1]}).status == 409


@on_sqlite
def test_one_service_is_a_remote_component_of_another(server, serve, tmp_path):
    config = {"endpoint": server.url, "component_name": "headers", "class_name": "Headers"}
    (front := tmp_path / "front").mkdir()
    (front / "registry.json").write_text(json.dumps([{"key": "Far", "type": "endpoint", "config": config}]))
    definition = steps(("far", "Far"), ("near", "SetValues", {"values": {"done": True}}))
    context = serve(root=front).post("/invoke", definition, {"X-Tunnel-Authorization": "T"}).json["context"]
    assert (context["headers"]["x-tunnel-authorization"], context["done"]) == ("tunnel T", True)


@on_sqlite
def test_edits_to_the_registry_and_its_modules_need_no_restart(server, root):
    assert {"key": "mark", "label": "mark", "description": "", "type": "module"} in server.get("/registry").json
    (root / "flow.json").write_text(json.dumps(steps(("a", "New"))))
    entry = {"key": "New", "type": "module", "config": {"module": "new", "class": "run"}}
    (root / "registry.json").write_text(json.dumps([entry]))
    for value in (1, 22):
        (root / "new.py").write_text(f"def run(flow, component): flow.context['n'] = {value}")
        assert server.post("/invoke", steps(("a", "New"))).json["context"]["n"] == value
        assert server.run("flow.json")["outputs"]["n"] == value
    keys = [each["key"] for each in server.get("/registry").json]
    assert keys == sorted(keys) and "New" in keys and "StoreContent" in keys and "mark" not in keys


def test_sessions_are_apart_and_lose_no_append(server):
    def add(note, **fields):
        flow = steps(("add", "StoreContent", {"source": "note"}), ("all", "RetrieveContent", {"key": "note"}), **fields)
        flow["flow"][1]["config"]["target"] = "notes"
        return server.post("/invoke", flow | {"context": {"note": note}}).json["context"]["notes"]

    assert [add("mine"), add("yours")] == [["mine"], ["yours"]]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda number: add(number, session_id="../a b"), range(1, 40)))
    server.restart()
    assert sorted(add(40, session_id="../a b")) == list(range(1, 41))


def test_events_reach_every_client_of_the_session_or_one_connection(server):
    queries = ["s", "s", "s&connection_id=c", "other"]
    first, second, named, stranger = (server.stream(f"/sse?session_id={query}") for query in queries)

    def emit(session, event, data, query=""):
        return server.post(f"/emit_sse_message{query}", {"session_id": session, "event": event, "data": data})

    assert emit("s", "private", "", "?connection_id=c").json == {"status": "ok"}
    emit("s", "text", "one\n\nevent: forged\ndata: two")
    server.post("/invoke", steps(("quiet", "mark"), session_id="s"))
    flow = steps(("a", "mark"), ("b", "EmitEvents", {"events": ["done"]}), session_id="s", context={"stream_log": True})
    server.post("/invoke", flow)
    emit("other", "own", "")
    assert named.take(1)[0].event == "private"
    for stream in (first, second, named):
        text, line, done = stream.take(3)
        assert (text.event, text.data) == ("text", "one\n\nevent: forged\ndata: two")
        assert (line.event, line.json) == ("log", {"namespace": "mark", "level": "info", "message": "marked a"})
        assert done.event == "done"
    assert stranger.take(1)[0].event == "own"
    assert (emit("s", "a\ndata: b", "").status, server.get("/sse").status) == (422, 422)


def test_a_background_flow_reports_its_progress_and_its_error(server):
    stream = server.stream("/sse?session_id=s")
    later = steps(("open", "gate"), ("oops", "fail"))["flow"]
    result = server.post("/invoke", steps(("go", "BackgroundProcess", {"flow": later}), session_id="s")).json
    assert result["status"]["state"] == "completed"
    Path("open").touch()
    news = [frame.json for frame in stream.take(4)]
    assert [each["status"] for each in news] == ["started", "running", "running", "failed"]
    run = server.get(f"/runs/{news[0]['run']}").json
    assert (run["parent"], run["error"]) == (result["status"]["run_id"], news[-1]["error"])


def test_background_flows_are_awaited_at_shutdown(server, calls):
    later = steps(("open", "gate"), ("after", "mark"))["flow"]
    server.post("/invoke", steps(("go", "BackgroundProcess", {"flow": later})))
    server.process.terminate()
    wait_until(lambda: "Waiting up to" in server.log)
    Path("open").touch()
    assert server.process.wait(30) == 0
    assert calls() == ["at open", "after"]


@on_sqlite
def test_with_no_store_a_call_works_and_a_question_says_why_it_cannot(serve):
    server = serve("--store", "none")
    reply = server.post("/invoke", steps(("a", "mark")))
    assert (reply.json["context"]["seen"], reply.headers["X-Run-Id"]) == (["a"], None)
    question = steps(("ask", "AskUser", {"question": "Name?"}))
    assert "nobody is there to answer" in server.post("/invoke", question).json["status"]["error"]
    assert server.answer(server.run(question), {"answer": "Ada"})["outputs"]["answer"] == "Ada"
