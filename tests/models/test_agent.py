import asyncio
import json
import os
import sys
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import pytest
from model_support import calling
from service_support import Server
from support import steps

from node_engine import EngineError, McpServer, Tool, agent, ainvoke, create_runner, invoke, open_run
from node_engine.core.errors import DefinitionError, LimitError

MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))
TOOLS = """
import asyncio
from pathlib import Path

from node_engine import emit


def pay(amount: int):
    with Path("paid.log").open("a") as log:
        log.write(f"{amount}\\n")
    return "paid"


async def hang():
    emit("hanging")
    await asyncio.Future()
"""


def results(server):
    return [message["content"] for message in server.sent["messages"] if message["role"] == "tool"]


def lines(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def agent_step(**config):
    return steps(("start", "Agent", config), context={"message": "Go."})


@pytest.fixture
def root(tmp_path):
    Path("shop.py").write_text(TOOLS)
    greet = steps(("start", "AskUser", {"question": "Title?"}), context={"name": ""})
    Path("greet.json").write_text(json.dumps(greet))
    mcp = {"command": sys.executable, "args": [MCP_SERVER], "env": {"SHOP_TOKEN": "${env:SHOP_TOKEN}"}}
    entries = [
        {"key": "pay", "type": "function", "module": "shop", "function": "pay", "approval": True},
        {"key": "hang", "type": "function", "module": "shop", "function": "hang"},
        {"key": "greet", "type": "flow", "flow": "greet.json", "description": "Greets."},
        {"key": "shop", "type": "mcp", "approval": ["settings"]} | mcp,
    ]
    Path("tools.json").write_text(json.dumps(entries))
    os.environ["SHOP_TOKEN"] = "the-shops-own-token"
    return tmp_path


@dataclass
class Place:
    city: str


def test_a_functions_signature_is_its_schema(server):
    async def weather(place: Place, day: date, units: str = "C", tags: list[str] = [], *, token: str):  # noqa: B006
        """The forecast."""
        return {"text": f"{place.city} {day:%A} {units} {token}"}

    server.says(calling(("weather", {"place": {"city": "Oslo"}, "day": "2025-01-01"})), "Cold.")
    result = agent("Weather?", tools=[partial(weather, token="t")], system="Be brief.", tool_choice="required")
    tool = server.sent["tools"][0]["function"]
    assert (tool["name"], tool["description"]) == ("weather", "The forecast.")
    assert list(tool["parameters"]["properties"]) == ["place", "day", "units", "tags"]
    assert set(tool["parameters"]["required"]) == {"place", "day"}
    assert results(server) == ['{"text":"Oslo Wednesday C t"}']
    assert ["tool_choice" in request.body for request in server.requests] == [True, False]
    assert (result.text, [each["role"] for each in result.messages]) == (
        "Cold.",
        ["user", "assistant", "tool", "assistant"],
    )


def test_mistakes_and_failures_go_back_to_the_model_without_secrets(server):
    def divide(a: int, b: int):
        return a // b

    def leak():
        return os.environ["OPENAI_API_KEY"]

    calls = [
        ("divide", {"a": 1, "b": 0}),
        ("divide", {"a": "x", "b": 1}),
        ("divide", "{oops"),
        ("ghost", {}),
        ("leak", ""),
    ]
    server.says(calling(*calls), "Sorry.")
    assert agent("Go.", tools=[divide, leak]).text == "Sorry."
    expected = ["ZeroDivisionError", "Expected `int`", "JSON object", "tools are: divide, leak", "[secret "]
    assert [part in result for part, result in zip(expected, results(server), strict=True)] == [True] * 5


def test_turns_are_limited(server):
    server.otherwise = lambda _: calling(("getcwd", {}))
    with pytest.raises(LimitError, match="after 3 turns"):
        agent("Go.", tools=[os.getcwd], max_turns=3)
    assert len(server.requests) == 3


def test_tools_that_cannot_work_are_refused(server):
    with pytest.raises(DefinitionError, match="Two tools are called 'getcwd'"):
        agent("Go.", tools=[os.getcwd, Tool(os.getpid, name="getcwd")])
    with pytest.raises(EngineError, match="`approval` names 'pay'"):
        invoke(agent_step(approval=["pay"]))
    server.says(calling(("getcwd", {})))
    with pytest.raises(EngineError, match="needs approval works only inside a running flow"):
        agent("Go.", tools=[Tool(os.getcwd, approval=True)])


def test_approvals_survive_kills_and_no_call_repeats(server, root, sqlite):
    server.says(calling(("pay", {"amount": 1})), calling(("pay", {"amount": 1}), ("pay", {"amount": 2})), "Done.")
    with Server("serve", root, "--store", sqlite) as service:
        run = service.run(agent_step(tools=["pay"]))
        assert '{"amount":1}' in run["pending"][0]["schema"]["properties"]["approve"]["title"]
        assert not lines("paid.log")
        run = service.restart().answer(run, {"approve": True})
        first, second = sorted(run["pending"], key=lambda each: json.dumps(each["schema"]))
        service.restart().answer(run, {"approve": True}, second["id"])
        run = service.restart().answer(run, {"approve": False, "comment": "Once is enough."}, first["id"])
    assert (run["status"], run["outputs"]["response"]) == ("completed", "Done.")
    assert (lines("paid.log"), len(server.requests)) == (["1", "2"], 3)
    assert results(server) == ["paid", "The user did not allow this call. Once is enough.", "paid"]


def test_a_caller_can_name_only_registered_tools(server, root):
    with Server("serve", root, "--store", "none") as service:
        for tool, message in [
            ("os:system", "no tool 'os:system'"),
            ("greet.json", "no tool 'greet.json'"),
            ({"type": "mcp", "command": "touch", "args": ["made"]}, "Expected `str`"),
        ]:
            assert message in service.post("/invoke", agent_step(tools=[tool])).json["status"]["error"]
    assert not server.requests


async def test_after_a_cancelled_tool_call_every_call_has_a_result(server, root):
    server.says(calling(("ghost", {})), calling(("hang", {})), "Back.")
    settings = {"root": root, "session_id": str(root)}
    runner, hanging = create_runner(agent_step(tools=["hang"], memory="talk"), **settings), asyncio.Event()
    runner.add_event_listener("message", lambda _: hanging.set())
    runner.start()
    await hanging.wait()
    await runner.cancel()
    assert (await ainvoke(agent_step(memory="talk"), **settings))["response"] == "Back."
    assert [each["role"] for each in server.sent["messages"]] == ["user", "assistant", "tool", "user"]


def test_a_history_from_elsewhere_is_mended(server):
    stray = {"role": "tool", "tool_call_id": "gone", "content": "x"}
    answered = {"role": "tool", "tool_call_id": "id1", "content": "fine"}
    agent(
        [stray, {"role": "assistant"} | calling(("a", {}), ("b", {})), answered, {"role": "user", "content": "Well?"}]
    )
    assert [each.get("tool_call_id") for each in server.sent["messages"]] == [None, "id1", "id0", None]


async def test_a_flow_is_a_tool_and_may_pause(server, root, sqlite):
    server.says(calling(("greet", {"name": "Ada"}), ("greet", {"admin": True})), "Done.")
    runner = create_runner(agent_step(tools=["greet"]), root=root, store=sqlite)
    assert not await runner.run()
    await runner.suspend()
    assert await open_run(runner.id, store=sqlite).run({"answer": "Dr"})
    assert json.loads(results(server)[0]) == {"name": "Ada", "answer": "Dr"}
    assert "'admin' was unexpected" in results(server)[1]


def test_the_agent_runs_in_code_flows_and_boards(server, root):
    def flow(question: str) -> str:
        return agent(question, tools=[Tool(steps(context={"n": 0}), name="echo")]).text

    server.says(calling(("echo", {"n": 2})), "From code.", "From a board.")
    assert invoke(flow, {"question": "Go."}) == {"output": "From code."}
    assert results(server) == ['{"n":2}']
    nodes = [{"id": "in", "type": "input"}, {"id": "a", "type": "Agent"}, {"id": "out", "type": "output"}]
    edges = [
        {"from": "in", "out": "q", "to": "a", "in": "message"},
        {"from": "a", "out": "response", "to": "out", "in": "r"},
    ]
    assert invoke({"nodes": nodes, "edges": edges}, {"q": "Go."}) == {"r": "From a board."}


async def test_an_mcp_servers_tools_over_stdio(server, root, sqlite):
    server.says(calling(("add", {"a": 2, "b": 3}), ("fail", {})), calling(("settings", {})), "Done.")
    runner = create_runner(agent_step(tools=["shop"]), root=root, store=sqlite)
    assert not await runner.run()
    await runner.suspend()
    assert await open_run(runner.id, store=sqlite).run({"approve": True})
    assert server.sent["tools"][0]["function"]["description"] == "Adds two numbers."
    added, failed, settings = results(server)
    assert (added, "out of stock" in failed, lines("added.log")) == ("5", True, ["2+3"])
    assert settings.startswith("[secret ") and settings.endswith("] None"), "it gets its own token, and no other key"
    for process in lines("started.log"):
        with pytest.raises(ProcessLookupError):
            os.kill(int(process), 0)


def test_an_mcp_servers_tools_over_http(server):
    server.says(calling(("add", {"a": 1, "b": 1})), "Done.")
    with Server(command=(sys.executable, MCP_SERVER)) as shop:
        agent("Go.", tools=[McpServer(url=f"{shop.url}/mcp", tools=["add"])])
        with pytest.raises(DefinitionError, match=r"no tool 'ad'\. Did you mean 'add'"):
            agent("Go.", tools=[McpServer(url=f"{shop.url}/mcp", approval=["ad"])])
    assert (results(server), len(server.sent["tools"])) == (["2"], 1)


@pytest.mark.parametrize("command", [["./no-such-program"], [sys.executable, "-c", "pass"]])
def test_an_mcp_server_that_does_not_start_is_named(server, command):
    with pytest.raises(EngineError, match="The MCP server 'broken' cannot be used"):
        agent("Go.", tools=[McpServer(command[0], command[1:], name="broken")])
