"""No caller, flow or reader can hold up the others."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from service_support import on_sqlite
from support import steps, wait_until

from node_engine.files import MAX_BYTES
from node_engine.service.wire import MAX_VALUES

pytestmark = on_sqlite


def megabytes(server):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def test_a_body_past_a_limit_is_refused(server):
    def refusal(context, route="/invoke"):
        reply = server.post(route, b'{"key": "k", "flow": [], "context": {"x": %b}}' % context)
        return reply.status, reply.message

    for route in ("/invoke", "/runs", "/emit_sse_message"):
        status, message = refusal(b'"%b"' % (b"x" * MAX_BYTES), route)
        assert (status, "32 MB" in message) == (413, True)
    for depth in (200, 200_000):
        status, message = refusal(b"[" * depth + b"]" * depth)
        assert (status, "128 deep" in message) == (422, True)
    for item in (b"0,", b'"",', b"{},"):
        status, message = refusal(b"[%b0]" % (item * MAX_VALUES))
        assert (status, "1,000,000 values" in message) == (413, True)
    text = '",[{\\' * MAX_VALUES
    assert server.post("/invoke", steps(context={"text": text})).json["context"]["text"] == text


def test_a_body_of_unstated_length_is_cut_off_too(server):
    with closing(server.send("POST", "/invoke", None, {"Transfer-Encoding": "chunked"})) as connection:
        for _ in range(33):
            connection.send(b"100000\r\n%b\r\n" % (b" " * 2**20))
        assert connection.getresponse().status == 413


def test_an_endless_loop_hits_its_limit_while_other_calls_go_on(server):
    with ThreadPoolExecutor() as pool:
        looping = pool.submit(server.post, "/invoke", steps(("a", "NextComponent", {"next": "a"}), session_id="loop"))
        (run,) = wait_until(lambda: server.get("/runs?session_id=loop").json)
        assert server.post("/invoke", steps(("a", "mark"))).json["context"]["seen"] == ["a"]
        assert server.get(f"/runs/{run['id']}").json["status"] == "running"
        assert "limit of 100,000 steps" in looping.result().json["status"]["error"]


def test_endless_nesting_hits_its_limit(server, root):
    (root / "self.json").write_text(json.dumps(steps(("again", "InvokeFlow", {"flow_definition": "self.json"}))))
    assert "nested more than 40 deep" in server.run("self.json")["error"]
    child = steps(("again", "InvokeFlow", {"flow_definition": "{{child}}"}))
    result = server.post("/invoke", child | {"context": {"child": child}}).json
    assert "nested more than 40 deep" in result["status"]["error"]
    assert server.get(f"/runs/{result['status']['run_id']}/tree").status == 200


def test_endless_nesting_that_branches_hits_a_limit_too(server):
    branch = steps(("again", "InvokeFlow", {"flow_definition": "{{child}}"}))["flow"]
    child = steps(("both", "Parallel", {"branches": [branch, branch]}))
    assert "without end" in server.post("/invoke", child | {"context": {"child": child}}).json["status"]["error"]


def test_plain_functions_that_block_hold_up_nobody(server, calls):
    runs = [server.run(steps(("open", "gate")), wait=False) for _ in range(50)]
    wait_until(lambda: len(calls()) == 50)
    assert server.get("/health").json["status"] == "Healthy"
    assert server.run(steps(("talk", "interview")))["status"] == "paused"
    Path("open").touch()
    assert {server.settled(run)["status"] for run in runs} == {"completed"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_reader_that_stalls_costs_bounded_memory_and_delays_nobody(server):
    stalled, reader = (server.stream("/sse?session_id=s") for _ in range(2))
    before = megabytes(server)
    for number in range(200):
        server.post("/emit_sse_message", {"session_id": "s", "event": "big", "data": f"{number} {'x' * 2**20}"})
        assert reader.take(1)[0].data.startswith(f"{number} ")
    assert megabytes(server) - before < 100
    *got, last = stalled
    assert [int(frame.data.split()[0]) for frame in got] == list(range(len(got)))
    assert last.event == "overflow"


def test_a_run_and_one_reader_finish_while_another_stalls_and_sigterm_ends_all_streams(server):
    run = server.run(steps(("open", "gate"), ("many", "flood", {"count": 10_000, "size": 1500})), wait=False)
    addresses = f"/runs/{run['id']}/events", f"/sse?session_id={run['session_id']}"
    _, _, events, session = (server.stream(address) for address in addresses * 2)
    Path("open").touch()
    assert [int(frame.data.split()[0]) for frame in session.take(10_000)] == list(range(10_000))
    assert sum(frame.json["type"] == "message" for frame in events) == 10_000
    assert server.settled(run)["status"] == "completed"
    assert server.stop(seconds=10) == 0  # far sooner than it would give up on a run
    assert list(session) == [] and "Traceback" not in server.log


def test_headers_past_the_limit_are_refused_and_each_request_has_its_own_room(server):
    with closing(server.send("GET", "/health", None, {"X-Note": "x" * 60_000})) as connection:
        for size in (60_000, 60_000, 2**16):
            reply = connection.getresponse()
            assert (reply.status, json.load(reply)["status"]) == (200, "Healthy")
            connection.request("GET", "/health", None, {"X-Note": "x" * size})
        reply = connection.getresponse()
        assert (reply.status, "64 KB" in json.load(reply)["error"]["message"]) == (431, True)
    assert server.get(f"/runs?session_id={'x' * 2**16}").status == 431


def test_an_answer_is_checked_against_a_pattern_which_cannot_hang_the_service(server):
    def answer(schema, value):
        run = server.run(steps(("ask", "AskUser", {"question": "Code?", "schema": schema})))
        return server.post(f"/runs/{run['id']}/resume", {"values": {"answer": value}})

    digits = {"type": "string", "pattern": "^[0-9]+$"}
    assert answer(digits, "12").json["status"] == "completed"
    assert "does not match" in answer(digits, "twelve").message
    assert answer({"type": "string", "pattern": r"\p{L}"}, "a").json["status"] == "completed"
    endless = {"type": "object", "patternProperties": {"(a+)+$": {}}, "additionalProperties": False}
    assert "more than 1 s" in answer(endless, {"a" * 60 + "b": 1}).message


def test_endless_nesting_that_is_wide_stops_early(server, root):
    (root / "self.json").write_text(json.dumps(steps(("all", "Parallel", {"branches": ["self.json"] * 1000}))))
    assert "too many at once" in server.run("self.json")["error"]
