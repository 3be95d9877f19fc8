"""The `pf` command and the `promptflow.*` names."""

import ast
import json
import subprocess
from importlib import import_module

import pytest
from flow_support import dag, node, recording_model, write
from support import BIN, PROJECT, collect, of_type

import node_engine as ne

NAMES = {
    "": "PFClient ToolProvider load_flow log_metric tool",
    ".client": "PFClient load_flow load_run",
    ".connections": "AzureOpenAIConnection CognitiveSearchConnection CustomConnection CustomStrongTypeConnection",
    ".contracts.multimedia": "Image",
    ".contracts.types": "FilePath PromptTemplate Secret",
    ".core": "AsyncPrompty AzureOpenAIModelConfiguration Flow OpenAIModelConfiguration Prompty log_metric tool",
    ".core._flow": "Prompty",
    ".entities": "AzureOpenAIConnection CustomConnection OpenAIConnection Run",
    ".tools.aoai": "AzureOpenAI",
    ".tracing": "ThreadPoolExecutorWithContext start_trace trace",
}


@pytest.mark.parametrize("module", NAMES)
def test_each_name_is_one_of_ours(module):
    found = import_module(f"promptflow{module}")
    assert set(NAMES[module].split()) <= set(found.__all__)
    assert all(getattr(found, name).__module__.startswith("node_engine.") for name in found.__all__)


def test_the_package_defines_nothing():
    trees = [ast.parse(file.read_text()) for file in PROJECT.glob("dropin/promptflow/**/*.py")]
    assert trees and not [each for tree in trees for each in ast.walk(tree) if hasattr(each, "decorator_list")]


def test_pf_is_the_same_command():
    assert "node-engine" in json.loads(subprocess.check_output([BIN / "pf", "--version"]))


def test_decorated_code_runs_with_no_engine():
    from promptflow.core import log_metric, tool
    from promptflow.tracing import start_trace, trace

    @tool
    @trace
    def double(n):
        log_metric("n", n)
        return 2 * n

    start_trace(collection="any")
    assert double(2) == 4


async def test_pooled_threads_and_metrics_show_in_the_run():
    from promptflow.core import log_metric
    from promptflow.tracing import ThreadPoolExecutorWithContext, trace

    def flow():
        log_metric("size", 2)
        with ThreadPoolExecutorWithContext(2) as pool:
            return list(pool.map(trace(lambda n: -n), [1, 2]))

    runner = ne.create_runner(flow)
    events = collect(runner)
    await runner.run()
    assert sorted(event.result for event in of_type(events, "callend")) == [-2, -1]
    assert [(event.event, event.data) for event in of_type(events, "message")] == [("metric", {"size": 2})]


def test_a_dag_is_a_function():
    from promptflow.client import load_flow

    nodes = [node("f", inputs={"n": "${inputs.n}", "k": 2})]
    flow = load_flow(dag(nodes, {"n": "${f.output}"}, {"f.py": "@tool\ndef f(n, k): return n * k"}, {"n": "int"}))
    assert flow(n="2") == {"n": 4}
    flow.context.connections = {"f": {"k": 3}}
    assert flow(n=2) == {"n": 6}


def test_a_loaded_flow_gets_its_rows_or_is_refused():
    from promptflow.client import PFClient, load_flow

    flow = load_flow(dag([], {"n": "${inputs.n}"}, inputs={"n": {"type": "int", "default": 0}}))
    client = PFClient()
    assert list(client.get_details(client.run(flow, data=[{"n": 5}]))["outputs.n"]) == [5]
    flow.context.variant = "${ask.other}"
    with pytest.raises(ne.EngineError, match="variant="):
        client.run(flow, data=[{"n": 5}])
    prompty = load_flow(write({"a.prompty": "---\nsample: {q: a}\n---\nuser:\n{{q}}"}) / "a.prompty")
    with pytest.raises(ne.EngineError, match="the path of its file"):
        client.test(prompty, inputs={"q": "b"})


def test_the_model_tools_are_called_from_python():
    from promptflow.connections import AzureOpenAIConnection
    from promptflow.tools.aoai import AzureOpenAI
    from promptflow.tools.embedding import embedding

    with recording_model() as (url, seen):
        connection = AzureOpenAIConnection(api_key="k", api_base=url.removesuffix("/v1"))
        assert AzureOpenAI(connection).chat(prompt="user:\n{{q}}", deployment_name="d", q="why") == "fine"
        assert embedding(connection, "text", deployment_name="e") == [0.5, 1.5]
    assert seen[0]["messages"] == [{"role": "user", "content": "why"}]
    assert [each["path"].split("/")[3] for each in seen] == ["d", "e"]
