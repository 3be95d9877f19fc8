"""Who may call, and what a caller's definition may do."""

import json
from pathlib import Path

import pytest
from service_support import on_sqlite
from support import cli, steps

from node_engine import invoke

TOKEN = "a-long-random-token"
SECRET = "sk-0123456789abcdefghij"
CODE = {"key": "Mine", "type": "code", "config": {"class": "f", "code": "open('ran', 'w')\ndef f(a, b): pass"}}


def test_it_listens_beyond_loopback_only_with_a_token(root):
    refused = cli("serve", root, "--host", "0.0.0.0", "--port", 0, check=False)
    assert refused.returncode == 1 and "NODE_ENGINE_TOKEN" in refused.stderr


@on_sqlite
def test_a_busy_port_or_a_missing_root_says_what_to_do(server, root):
    assert "Choose another --port" in cli("serve", root, env={"NODE_ENGINE_PORT": str(server.port)}, check=False).stderr
    assert "no-such-folder" in cli("serve", "no-such-folder", "--port", 0, check=False).stderr


@on_sqlite
def test_with_a_token_nothing_is_open_but_a_greeting_and_flows_never_see_it(serve):
    server = serve(env={"NODE_ENGINE_TOKEN": TOKEN})
    right = {"Authorization": f"Bearer {TOKEN}"}
    paths = server.get("/openapi.json", right).json["paths"]
    public = {"/health", "/pages/welcome"}
    for path, method in [(each, method) for each in paths for method in paths[each] if each not in public]:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": TOKEN}):
            assert server.request(method.upper(), path, None, headers).status == 401, path
    assert server.get("/health").status == 200
    seen = server.post("/invoke", steps(("a", "headers")), right | {"X-User": "Ada"}).json["context"]["headers"]
    assert seen["x-user"] == "Ada" and "authorization" not in seen


@on_sqlite
def test_other_web_pages_are_refused_unless_they_are_allowed(serve, calls):
    server = serve("--allow-origin", "http://App.example:3000/", "--server-name", "*.tunnel.example")

    def call(**headers):
        return server.post("/invoke", steps(("a", "mark")), headers)

    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "127.0.0.1.other.example"},
    ):
        assert call(**headers).status == 403
    assert calls() == []
    assert [call(Origin=server.url).status, call(Host="localhost").status, call(Host="a.tunnel.example").status] == [
        200
    ] * 3
    allowed = call(Origin="http://app.example:3000")
    assert (allowed.status, allowed.headers["Access-Control-Allow-Origin"]) == (200, "http://app.example:3000")
    for origin, status in (("http://app.example:3000", 200), ("http://other.example", 400)):
        preflight = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        assert server.request("OPTIONS", "/invoke", None, preflight).status == status


@on_sqlite
def test_a_callers_definition_runs_no_code_and_reaches_no_host_or_file(serve, root, tmp_path, calls):
    far = serve()
    server = serve(env={"API_KEY": SECRET})
    (tmp_path / "outside.json").write_text(json.dumps(steps(("outside", "mark"))))
    (root / "link.json").symlink_to(tmp_path / "outside.json")
    module = {"key": "Mine", "type": "module", "config": {"module": "parts", "class": "mark"}}
    endpoint = {"key": "Mine", "type": "endpoint", "config": {"endpoint": far.url, "component_name": "mark"}}
    brought = [steps(("a", "Mine"), registry=[entry]) for entry in (CODE, module, endpoint)]
    for definition in brought:
        assert server.post("/invoke", definition).status == 403
        assert server.post("/invoke_component?component_key=a", definition).status == 403
    named = ["../outside.json", str(tmp_path / "outside.json"), "link.json", {"entry": "parts:think"}]
    (root / "calls.json").write_text(json.dumps(steps(("a", "InvokeFlow", {"flow_definition": "{{child}}"}))))
    for flow in [*brought, *named]:
        assert server.post("/runs", {"flow": flow}).status == 403
    for flow in [*brought, *named, "parts:think", f"{far.url}/health"]:
        assert server.run(steps(("a", "InvokeFlow", {"flow_definition": flow})))["status"] == "failed"
        assert server.run("calls.json", {"child": flow})["status"] == "failed"
    assert server.run(steps(("a", "leak")))["pending"][0]["keys"] == ["API_KEY"]
    assert calls() == [] and not Path("ran").exists()
    allowing = serve("--allow-code", "--allow-host", f"127.0.0.1:{far.port}")
    assert [allowing.post("/invoke", each).json["status"]["error"] for each in brought] == [None] * 3
    assert calls() == ["a", "a"] and Path("ran").exists()


@pytest.mark.parametrize("source", ["environment", "answer"])
def test_a_secret_shows_nowhere(serve, root, tmp_path, source):
    server = serve(env={"API_KEY": SECRET} if source == "environment" else {})
    (root / "flow.json").write_text(
        json.dumps(steps(("a", "leak"), ("ask", "AskUser", {"question": "Go on?"}), ("b", "blurt")))
    )
    session = server.stream("/sse?session_id=s")

    def with_secret(run):
        return server.answer(run, {"API_KEY": SECRET}) if source == "answer" else run

    run = with_secret(server.run("flow.json", {"stream_log": True}, session_id="s"))
    shown = [frame.data for frame in session.take(2)]
    run = with_secret(server.restart().answer(run, {"answer": "yes"}))
    assert run["error"].endswith("cannot open https://api.example/?key=[secret API_KEY]")
    chunks = "".join(event["data"]["text"] for event in server.events(run) if event["type"] == "chunk")
    assert chunks == "it is [secret API_KEY], you see"
    shown += [server.get(f"/runs/{run['id']}{route}").text for route in ("", "/events", "/tree", "/export")]
    shown += [server.get("/runs").text, server.log]
    assert server.stop() == 0
    shown += [file.read_bytes().decode("latin-1") for file in tmp_path.rglob("*.db*") if file.is_file()]
    assert not any(SECRET[:9] in text or SECRET[9:] in text for text in shown)


@on_sqlite
def test_a_callers_fork_of_the_operators_own_run_is_not_trusted(server, root, store_url, calls):
    own = steps(("a", "InvokeFlow", {"flow_definition": "{{child}}"}), context={"child": steps(("b", "SetValues"))})
    (root / "own.json").write_text(json.dumps(own))
    assert invoke(root / "own.json", store=store_url)
    code = "def run(flow, component):\n    open('calls.log', 'a').write('ran')"
    child = steps(("b", "run"), registry=[{"key": "run", "type": "code", "config": {"code": code, "class": "run"}}])
    forked = server.post(f"/runs/{server.get('/runs').json[0]['id']}/fork", {"path": [1], "values": {"child": child}})
    assert calls() == []
    assert "would run code from the caller" in forked.json["error"]
