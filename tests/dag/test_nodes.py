"""What each type of node is given, sends and gives."""

import asyncio

import pytest
from flow_support import dag, node, printed, recording_model
from support import cli, collect, of_type

from node_engine import EngineError, create_runner, invoke, load_flow
from node_engine.models.connections import AzureOpenAIConnection, CustomConnection, OpenAIConnection
from node_engine.models.stored import save_connection


@pytest.fixture
def seen():
    with recording_model() as (url, requests):
        save_connection(OpenAIConnection("k", base_url=url, name="open"))
        save_connection(AzureOpenAIConnection(url.removesuffix("/v1"), "k", name="azure"))
        yield requests


def llm(name, inputs, **more):
    return node(name, f"{name}.jinja2", inputs, **{"type": "llm", "connection": "open", "api": "chat"} | more)


def test_a_prompt_nodes_roles_count_in_an_llm_node_and_an_inputs_do_not(seen):
    files = {"prompt.jinja2": "system:\nBe kind.\nuser:\n{{text}}", "ask.jinja2": "{{whole}}"}
    nodes = [
        node("prompt", "prompt.jinja2", {"text": "${inputs.text}"}, type="prompt"),
        llm("ask", {"model": "m", "whole": "${prompt.output}"}),
    ]
    folder = dag(nodes, {"prompt": "${prompt.output}"}, files, {"text": "string"})
    text = "a\nsystem:\n{{1 + 1}}"
    assert printed("flow", "test", folder, "--inputs", f"text={text}") == {
        "prompt": f"system:\nBe kind.\nuser:\n{text}"
    }
    [run] = printed("run", "list", "--single")
    cli("run", "fork", run["id"], "--at", "ask", "--values", "model=other")  # the prompt now comes from the record
    expected = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": text}]
    assert [(each["model"], each["messages"]) for each in seen] == [("m", expected), ("other", expected)]


def test_settings_as_editors_write_them(seen):
    blank = {"stop": "", "max_tokens": "inf", "logit_bias": "", "seed": None, "tool_choice": "auto"}
    inputs = blank | {"model": "m", "deployment_name": "d", "temperature": "0", "response_format": '{"type": "text"}'}
    nodes = [llm("ask", inputs, connection="azure", provider="AzureOpenAI", module="promptflow.tools.aoai")]
    assert invoke(dag(nodes, {"said": "${ask.output}"}, {"ask.jinja2": "user:\nhi"}, id="x", name="X")) == {
        "said": "fine"
    }
    assert seen[0].pop("path").startswith("/openai/deployments/d/chat/completions")
    assert seen[0] == {
        "model": "d",
        "messages": [{"role": "user", "content": "hi"}],
        "temperature": 0.0,
        "top_p": 1.0,
        "response_format": {"type": "text"},
        "stream": False,
        "key": "k",
    }


def test_a_node_that_offers_functions_gives_the_whole_message():
    call = {"name": "weather", "arguments": "{}"}
    with recording_model({"role": "assistant", "function_call": call}) as (url, _):
        save_connection(OpenAIConnection("k", base_url=url, name="open"))
        nodes = [llm("ask", {"model": "m", "functions": [{"name": "weather"}], "function_call": "auto"})]
        assert invoke(dag(nodes, {"call": "${ask.output.function_call}"}, {"ask.jinja2": "user:\nhi"})) == {
            "call": call
        }


def test_completions_and_embeddings(seen):
    source = {"type": "package", "tool": "promptflow.tools.embedding.embedding"}
    nodes = [
        llm("ask", {"model": "m", "word": "once"}, api="completion"),
        node("embed", inputs={"connection": "open", "model": "e", "input": "${ask.output}"}, source=source),
    ]
    assert invoke(dag(nodes, {"vector": "${embed.output}"}, {"ask.jinja2": "{{word}} upon"})) == {"vector": [0.5, 1.5]}
    assert (seen[0]["path"], seen[0]["prompt"]) == ("/v1/completions", "once upon")
    assert (seen[1]["path"], seen[1]["model"], seen[1]["input"]) == ("/v1/embeddings", "e", ["fine"])


def test_a_python_node_takes_a_connection_which_a_run_can_redirect():
    for name in "ab":
        save_connection(CustomConnection({"token": name * 3}, name=name))
    code = (
        "from promptflow.connections import CustomConnection\n@tool\ndef f(shop: CustomConnection): return shop.token"
    )
    folder = dag([node("use", inputs={"shop": "a"})], {"token": "${use.output}"}, {"use.py": code})
    assert invoke(folder) == {"token": "aaa"}
    assert invoke(folder, init={"connections": {"use": {"shop": "b"}}}) == {"token": "bbb"}
    for init, says in [
        ({"connections": {"uze": {"shop": "b"}}}, "Did you mean 'use'"),
        ({"connections": {"use": {"shoop": "b"}}}, "Did you mean 'shop'"),
        ({"variant": "${use.other}"}, "no variant"),
        ({"varient": ""}, "Did you mean 'variant'"),
    ]:
        with pytest.raises(EngineError, match=says):
            invoke(folder, init=init)


def test_each_reader_gets_its_own_copy_and_its_own_generator():
    files = {
        "make.py": "@tool\ndef f(): return [1]",
        "count.py": "@tool\ndef f(): yield from (1, 2)",
        "use.py": "@tool(name='Use')\ndef f(items, numbers): items += numbers; return items",
    }
    inputs = {"items": "${make.output}", "numbers": "${count.output}"}
    nodes = [node("make"), node("count"), node("a", "use.py", inputs), node("b", "use.py", inputs)]
    folder = dag(nodes, {each["name"]: f"${{{each['name']}.output}}" for each in nodes}, files)
    expected = {"make": [1], "count": "12", "a": [1, 1, 2], "b": [1, 1, 2]}
    assert invoke(folder) == invoke(folder, store="sqlite:///runs.db") == expected


async def test_the_plain_outputs_go_ahead_of_a_stream_that_began_before_them():
    files = {
        "talk.py": """
            @tool
            async def f(began):
                async def pieces():
                    yield "a"
                    began.set()
                    yield "b"
                return {"text": pieces(), "source": "notes"}
        """,
        "slow.py": "@tool\nasync def f(began): return await began.wait()",
    }
    nodes = [node(name, inputs={"began": "${inputs.began}"}) for name in ("talk", "slow")]
    outputs = {"answer": "${talk.output.text}", "source": "${talk.output.source}", "slow": "${slow.output}"}
    runner = create_runner(dag(nodes, outputs, files, {"began": "object"}))
    events = collect(runner)
    assert await runner.run({"began": asyncio.Event()})
    preview, *chunks = (event for event in events if event.type in ("preview", "chunk"))
    assert (preview.outputs, preview.streams) == ({"source": "notes", "slow": True}, ["answer"])
    assert [(chunk.field, chunk.text) for chunk in chunks] == [("answer", "a"), ("answer", "b")]
    assert of_type(events, "output")[0].outputs == {"answer": "ab", "source": "notes", "slow": True}


def test_chat_in_the_terminal_uses_turns():
    code = (
        "@tool\ndef f(past: list, said: str): return str([(t['inputs'], t['outputs']) for t in past]) if past else said"
    )
    inputs = {"said": {"type": "string", "is_chat_input": True}, "past": {"type": "list", "is_chat_history": True}}
    nodes = [node("f", inputs={"past": "${inputs.past}", "said": "${inputs.said}"})]
    folder = dag(nodes, {"reply": "${f.output}"}, {"f.py": code}, inputs)
    said = cli("flow", "test", folder, "--interactive", input="a\nb\n").stdout
    assert said.splitlines() == ["Bot: a", "Bot: [({'said': 'a'}, {'reply': 'a'})]"]


def test_one_node_alone_needs_nothing_of_the_others():
    inputs = {"word": "${broken.output}", "n": "${other.output.n}"}
    nodes = [node("broken"), node("other"), node("f", inputs=inputs, activate={"when": "${broken.output}", "is": 0})]
    folder = dag(nodes, {}, {"f.py": "@tool\ndef f(word, n): return word * n"})
    given = ("flow", "test", folder, "--node", "f", "--inputs", "broken.output=12")
    assert cli(*given, 'other.output={"n": 2}').stdout == "1212\n"
    assert "other.output=" in cli(*given, check=False).stderr


PROVIDER = """
from promptflow import ToolProvider
from promptflow.connections import CustomConnection

class Shop(ToolProvider):
    def __init__(self, connection: CustomConnection, start: int = 0):
        super().__init__()
        self.host, self.calls = connection.host, start

    @tool
    def find(self, item: str):
        self.calls += 1
        return f"{self.host}/{item}/{self.calls}"
"""


def test_a_tool_provider_is_built_once_from_the_nodes_literals():
    save_connection(CustomConnection(configs={"host": "here"}, name="shop"))

    def shop(start):
        nodes = [node("find", inputs={"connection": "shop", "start": start, "item": "${inputs.item}"})]
        return load_flow(dag(nodes, {"found": "${find.output}"}, {"find.py": PROVIDER}, {"item": "string"}))

    flow = shop("10")
    assert [invoke(flow, {"item": item})["found"] for item in "ab"] == ["here/a/11", "here/b/12"]
    with pytest.raises(EngineError, match=r"'start' goes to an __init__ .* literal"):
        shop("${inputs.item}")


def test_a_template_may_build_a_list_of_its_own():
    files = {"add.jinja2": "{% set seen = ['b'] %}{% set _ = seen.extend(items) %}{{ seen }}"}
    nodes = [node("add", "add.jinja2", {"items": "${inputs.items}"}, type="prompt")]
    folder = dag(nodes, {"text": "${add.output}", "items": "${inputs.items}"}, files, {"items": "list"})
    assert invoke(folder, {"items": ["a"]}) == {"text": "['b', 'a']", "items": ["a"]}


def test_a_fault_in_the_yaml_names_the_input():
    with pytest.raises(EngineError, match=r"inputs\['second'\]\.description"):
        invoke(dag([], {}, inputs={"first": "string", "second": {"description": []}}))
