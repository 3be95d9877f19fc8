"""Prompt flow's protocol, for the one flow that a service is given."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from service_support import Server, on_sqlite
from support import steps

from node_engine import Client
from node_engine.client import ServiceError

pytestmark = on_sqlite

EVENTS = {"Accept": "text/event-stream"}


@pytest.fixture
def serving(root, store_url):
    """Serves a definition of any kind."""

    def start(definition, *options):
        (root / "served.json").write_text(json.dumps(definition))
        return stack.enter_context(Server("flow", "serve", root / "served.json", "--store", store_url, *options))

    shutil.copy(Path(__file__).with_name("served.py"), root)
    with ExitStack() as stack:
        yield start


@pytest.fixture
def greeter(serving):
    return serving({"entry": "served:Greeter"}, "--init", "greeting=Hi")


def test_a_served_flow_is_built_once_and_can_read_the_headers(greeter, root):
    reply = greeter.post("/score", {"name": "Ada", "times": 2, "extra": 0}, {"X-User": "bob"})
    assert reply.json == {"text": "Hi AdaHi Ada", "user": "bob"}
    assert greeter.get(f"/runs/{reply.headers['X-Run-Id']}").json["outputs"] == reply.json
    assert greeter.run("served.json", {"name": "Bo"})["outputs"] == {"text": "Hi Bo", "user": None}
    assert (root / "built.log").read_text() == "Hi\n"


def test_errors_have_a_status_a_code_and_no_trace(greeter):
    for body, headers, status, words in [
        ({}, {}, 400, "name"),
        ({"name": "Ada", "times": "many"}, {}, 400, "times"),
        ({"times": 1}, EVENTS, 400, "name"),
        (b"{", {}, 400, "The flow takes: name, times, mode"),
        ({"name": "Ada"}, {"Accept": "text/html"}, 406, "application/json"),
        ({"name": "Ada"}, EVENTS, 406, "no generator"),
        ({"name": "Ada", "mode": "two"}, EVENTS, 400, "text and more"),
        ({"name": "Ada", "mode": "fail"}, {}, 500, "no greeting today"),
        ({"name": "Ada", "mode": "fail"}, EVENTS, 500, "no greeting today"),
    ]:
        reply = greeter.post("/score", body, headers)
        assert (reply.status, words in reply.message, "Traceback" in reply.text) == (status, True, False), reply.text
        assert reply.json["error"]["code"] == ("SystemError" if status == 500 else "UserError")
    assert (greeter.get("/score").status, greeter.get("/nowhere").status) == (404, 404)


def test_a_generator_is_streamed_as_it_goes_or_else_joined(greeter, root):
    stream = greeter.stream("/score", {"name": "Ada", "mode": "gated"}, EVENTS)
    assert [frame.json for frame in stream.take(2)] == [{"mode": "gated"}, {"text": "Hi "}]
    (root / "open").touch()
    assert [frame.json for frame in stream] == [{"text": "Ada"}]
    assert greeter.post("/score", {"name": "Ada", "mode": "gated"}).json == {"text": "Hi Ada", "mode": "gated"}
    *_, last = greeter.stream("/score", {"name": "Ada", "mode": "broken"}, EVENTS)
    assert (last.event, "lost for words" in last.json["error"]["message"]) == ("error", True)


def test_a_stream_that_nobody_reads_any_more_is_cancelled(greeter):
    stream = greeter.stream("/score", {"name": "Ada", "mode": "endless"}, EVENTS)
    stream.take(3)
    stream.close()
    assert greeter.settled({"id": stream.response.headers["X-Run-Id"]})["status"] == "cancelled"


def test_a_question_is_answered_through_runs_with_the_init_that_the_run_began_with(greeter, serving, root):
    replies = [greeter.post("/score", {"name": "", "mode": "ask"}) for _ in range(2)]
    same, changed = ({"id": reply.headers["X-Run-Id"]} for reply in replies)
    assert (replies[0].status, same["id"] in replies[0].message) == (409, True)
    assert greeter.restart().answer(same, {"answer": "Ada"})["outputs"] == {"text": "Hi Ada"}
    assert (root / "built.log").read_text() == "Hi\nHi\n"
    other = serving({"entry": "served:Greeter"}, "--init", "greeting=Yo")
    assert other.answer(changed, {"answer": "Bo"})["outputs"] == {"text": "Hi Bo"}


def test_the_client_scores_streams_and_reads_the_swagger(greeter):
    client = Client(greeter.url, headers={"X-User": "bob"})
    assert client.score({"name": "Ada"}) == {"text": "Hi Ada", "user": "bob"}
    assert list(client.score_stream({"name": "Ada", "mode": "s"})) == [{"mode": "s"}, {"text": "Hi "}, {"text": "Ada"}]
    with pytest.raises(ServiceError, match="lost for words"):
        list(client.score_stream({"name": "Ada", "mode": "broken"}))
    schema = client.swagger()["paths"]["/score"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert schema["required"] == ["name", "times", "mode"]
    assert schema["properties"]["times"] == {"type": "integer", "default": 1}
    client.feedback({"stars": 5})
    assert '{"stars":5}' in greeter.log


def test_a_step_flow_takes_a_bare_input_and_a_session(serving):
    keep, read = {"source": "text"}, {"key": "text", "target": "all"}
    server = serving(steps(("a", "StoreContent", keep), ("b", "RetrieveContent", read), context={"text": ""}))
    assert server.post("/score?session_id=s", b"not JSON").json["all"] == ["not JSON"]
    assert server.post("/score?session_id=s", {"text": "two"}).json["all"] == ["not JSON", "two"]
    assert server.post("/score", b"12").json["all"] == ["12"]


def test_a_board_is_served(serving):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    nodes = [{"id": "in", "type": "input", "configuration": {"schema": schema}}, {"id": "out", "type": "output"}]
    server = serving({"nodes": nodes, "edges": [{"from": "in", "to": "out", "out": "text", "in": "echo"}]})
    assert server.post("/score", {"text": "hi"}).json == {"echo": "hi"}
    assert (server.post("/score", {}).status, server.post("/score", {"text": 1}).status) == (400, 400)


def test_a_dag_is_served(serving, root):
    (root / "twice.py").write_text("from promptflow.core import tool\n@tool\ndef twice(n: int): return 2 * n")
    source = {"type": "code", "path": "twice.py"}
    node = {"name": "twice", "type": "python", "source": source, "inputs": {"n": "${inputs.n}"}}
    outputs = {"double": {"type": "int", "reference": "${twice.output}"}}
    server = serving({"inputs": {"n": {"type": "int"}}, "outputs": outputs, "nodes": [node]})
    assert server.post("/score", {"n": "21"}).json == {"double": 42}
    assert server.post("/score", {}).status == 400


def test_with_no_flow_score_says_what_to_do(server):
    reply = server.post("/score", {})
    assert (reply.status, "flow serve" in reply.message) == (404, True)
