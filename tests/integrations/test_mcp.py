"""Flows as MCP tools, through the `mcp` package's client: over HTTP and stdio, in both eras of the protocol."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from service_support import Server
from support import BIN, cli, wait_until

from node_engine.service.mcp_tools import tool_names

both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


def over_stdio(root, *arguments):
    store = f"sqlite:///{os.path.abspath('runs.db')}"  # noqa: PTH100
    arguments = ["mcp", str(root), "--store", store, *arguments]
    return StdioServerParameters(command=str(BIN / "node-engine"), args=arguments, env=dict(os.environ))


@asynccontextmanager
async def with_headers(server, headers):
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client,
    ):
        yield client


def answering(*answers):
    """A user who gives these answers in turn. `asked` fills with the forms."""
    left = list(answers)

    async def answer(context, params):
        answer.asked.append(params)
        given = left.pop(0)
        return (
            types.ElicitResult(action=given)
            if isinstance(given, str)
            else types.ElicitResult(action="accept", content=given)
        )

    answer.asked = []
    return answer


def text_of(result):
    return result.content[0].text


def run_named_in(result):
    return re.search(r"[Rr]un (\w{20,})", text_of(result))[1]


@both_eras
@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_each_kind_is_a_tool_with_its_schemas(server, root, transport, mode):
    async with Client(f"{server.url}/mcp" if transport == "http" else over_stdio(root), mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools.keys() >= {"add", "dag", "echo", "greet", "hello", "poet"}
        add = tools["add"]
        assert (add.description, add.input_schema["required"]) == ("Adds two numbers.", ["a"])
        assert add.input_schema["properties"]["b"]["default"] == 1
        assert add.output_schema["properties"]["total"]["type"] == "integer"
        for name, arguments, outputs in [
            ("add", {"a": 2}, {"total": 3, "note": "done"}),
            ("dag", {"question": "why"}, {"answer": "why"}),
            ("hello", {"name": "Ada"}, {"text": "Hello Ada"}),
            ("echo", {"message": "hi"}, {"response": "calm: hi"}),
        ]:
            result = await client.call_tool(name, arguments)
            assert not result.is_error, text_of(result)
            assert result.structured_content.items() >= outputs.items()
            assert json.loads(text_of(result)) == result.structured_content
        assert text_of(await client.call_tool("poet", {"question": "a b"})) == "turn 1: a b"


async def test_failures_are_for_the_model_to_read(server, tmp_path):
    async with Client(f"{server.url}/mcp") as client:
        for name, arguments, words in [
            ("add", {"a": "two"}, "a: 'two' is not of type 'integer'"),
            ("add", {}, "'a' is a required property"),
            ("fail", {"message": str(tmp_path / "tries")}, "out of paper"),
            ("leak", {"message": "fail"}, "bad key [secret SHOP_KEY]"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error
            assert words in text_of(result)
        with pytest.raises(MCPError, match="Did you mean 'add'"):
            await client.call_tool("addd", {})


async def test_secrets_stay_in(server, shop_key):
    async with Client(f"{server.url}/mcp") as client:
        result = await client.call_tool("leak", {"message": "hi"})
    assert result.structured_content["response"] == "the key is [secret SHOP_KEY]"
    assert shop_key not in result.model_dump_json()


async def test_an_output_that_belies_its_type_is_not_lost(server):
    async with Client(f"{server.url}/mcp") as client:
        result = await client.call_tool("add", {"a": 0})
    assert (result.structured_content, json.loads(text_of(result))) == ({"total": 1}, {"total": 1, "note": None})


@pytest.mark.parametrize(("transport", "mode"), [("http", "auto"), ("stdio", "auto"), ("stdio", "legacy")])
async def test_a_question_goes_to_the_user(server, root, transport, mode):
    user = answering({"answer": True}, {"guests": 2, "names": "Ada"}, {"guests": 2, "names": '["Ada"]'})
    target = f"{server.url}/mcp" if transport == "http" else over_stdio(root)
    async with Client(target, mode=mode, elicitation_callback=user) as client:
        refund, booking = await client.call_tool("refund", {"message": "8"}), await client.call_tool("book", {})
    assert refund.structured_content["response"] == "Refunded the order of 8."
    assert booking.structured_content["response"] == {"guests": 2, "names": ["Ada"]}
    assert user.asked[0].message == "Refund the order of 8?"
    assert "'Ada' is not of type 'array'" in user.asked[2].message


@pytest.mark.parametrize(("action", "status"), [("decline", "cancelled"), ("cancel", "paused")])
async def test_a_user_who_does_not_answer(server, action, status):
    async with Client(f"{server.url}/mcp", elicitation_callback=answering(action)) as client:
        result = await client.call_tool("refund", {"message": "8"})
    assert result.is_error
    assert server.get(f"/runs/{run_named_in(result)}").json["status"] == status


@pytest.mark.parametrize("options", [{}, {"mode": "legacy", "elicitation_callback": answering()}])
async def test_where_nobody_can_be_asked_the_run_waits(server, options):
    async with Client(f"{server.url}/mcp", **options) as client:
        result = await client.call_tool("refund", {"message": "8"})
    assert result.is_error
    assert "Refund the order of 8?" in text_of(result)
    run = server.answer({"id": run_named_in(result)}, {"answer": False})
    assert (run["origin"], run["outputs"]["response"]) == ("mcp", "Kept.")


async def test_a_board_that_loops_gives_its_reply(server):
    async with Client(f"{server.url}/mcp", elicitation_callback=answering()) as client:
        result = await client.call_tool("loop", {"message": "hi"})
    assert (result.is_error, result.structured_content) == (False, {"response": "You said hi"})


async def test_a_secret_is_never_asked_for_and_sessions_can_be_shared(root):
    async with Client(over_stdio(root, "--session-id", "s"), elicitation_callback=answering()) as client:
        assert "waits for the secret SHOP_KEY" in text_of(await client.call_tool("leak", {}))
        said = [await client.call_tool("memory", {"message": word}) for word in "ab"]
    assert said[1].structured_content["response"] == "a b"


async def test_a_call_that_is_given_up_cancels_its_run(server):
    def status():
        return [run["status"] for run in server.get("/runs?flow=hang").json]

    async with Client(f"{server.url}/mcp") as client:
        call = asyncio.create_task(client.call_tool("hang", {}))
        await asyncio.to_thread(wait_until, status)
        call.cancel()
        await asyncio.to_thread(wait_until, lambda: status() == ["cancelled"])


async def test_workers_the_token_and_other_sites(root, store_url):
    with Server(
        "serve", root, "--store", store_url, "--workers", 2, env={"NODE_ENGINE_TOKEN": "open-sesame"}
    ) as server:
        token, ping = {"Authorization": "Bearer open-sesame"}, {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        assert server.post("/mcp", ping).status == 401
        assert server.post("/mcp", ping, token | {"Origin": "http://other.example"}).status == 403
        assert server.get("/mcp", token).status == 405
        async with with_headers(server, token | {"Connection": "close", "X-Session-Id": "s"}) as client:
            said = [await client.call_tool("memory", {"message": letter}) for letter in "abcdef"]
        assert said[-1].structured_content["response"] == "a b c d e f"
        assert server.stop() == 0


def test_stdout_holds_only_the_protocol_and_the_store_is_in_the_root(tmp_path, root):
    (tmp_path / "flows").mkdir()
    for file in (root / "add").glob("*.*"):
        (tmp_path / "flows" / file.name).write_bytes(file.read_bytes())
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "flows", "arguments": {"a": 1}}},
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([BIN / "node-engine", "mcp", "flows"], text=True, **pipes) as process:
        print(*(json.dumps({"jsonrpc": "2.0"} | each) for each in messages), sep="\n", file=process.stdin, flush=True)
        replies = [json.loads(process.stdout.readline()) for _ in range(2)]
        rest, noise = process.communicate()
    assert replies[1]["result"]["structuredContent"]["total"] == 2
    assert (rest, noise.count("noise from"), process.returncode) == ("", 3, 0)
    assert (tmp_path / "flows" / ".node-engine" / "runs.db").exists()


def test_without_the_extra(root):
    without = (sys.executable, "-c", "import sys; sys.modules['mcp'] = None; from node_engine.cli import main; main()")
    done = subprocess.run([*without, "mcp", root, "--store", "none"], capture_output=True, text=True, input="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "pip install '.[mcp]'" in done.stderr
    with Server("serve", root, command=without) as server:
        reply = server.post("/mcp", {})
    assert reply.status == 501
    assert "pip install '.[mcp]'" in reply.message


async def test_a_malformed_schema_and_a_broken_flow_spoil_nothing(root, tmp_path):
    (tmp_path / "hello.json").write_text((root / "hello.json").read_text().replace('"string"', '"text"'))
    (tmp_path / "broken.json").write_text('{"flow": [')
    async with Client(over_stdio(tmp_path)) as client:
        (tool,) = (await client.list_tools()).tools
        assert tool.input_schema == {"type": "object", "properties": {"name": {}}, "required": ["name"]}
        assert (await client.call_tool("hello", {"name": "Ada"})).structured_content == {"text": "Hello Ada"}


def test_bad_requests(server):
    headers = {"Accept": "application/json", "Content-Type": "application/json"}
    assert server.post("/mcp", b"{", headers).json["error"]["code"] == types.PARSE_ERROR
    assert server.post("/mcp", [{}] * 1_000_001, headers).status == 413


def test_a_root_that_is_not_there():
    assert "does not exist" in cli("mcp", "nowhere", check=False).stderr


@given(st.sets(st.from_regex(r"([ab_ é]{1,40}/){0,2}(flow\.dag\.yaml|[ab_ ]{1,3}\.(json|prompty))", fullmatch=True)))
def test_every_flow_gets_a_name_that_models_accept(paths):
    names = tool_names(sorted(paths), "my root")
    assert set(names.values()) == paths
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
