"""The standard components that use a model."""

import json
import os

import pytest
from support import collect, of_type, steps

from node_engine import FlowError, create_runner, invoke, try_component

HISTORY = [
    {"sender": "user", "content": "Hi"},
    {"sender": "Ann", "content": "Hello"},
    {"sender": "Bo", "content": "Yo"},
]


def session(*items, **context):
    """Runs the steps in a session that holds HISTORY."""
    store = ("store", "StoreContent", {"source": "history", "key": "messages"})
    return steps(store, *items, context={"history": HISTORY} | context)


async def test_a_response_draws_on_history_intent_whiteboard_and_persona(server):
    server.says("wants a greeting", "<WHITEBOARD>greetings</WHITEBOARD>", " Hello again")
    flow = session(
        ("intent", "IntentExtraction"),
        ("board", "GenerateWhiteboard"),
        ("keep", "StoreContent", {"source": "whiteboard", "clear_source": True}),
        ("reply", "GenerateResponse", {"include_debug": True}),
        agent={"id": "a", "name": "Ann", "description": "A poet."},
    )
    runner = create_runner(flow)
    events = collect(runner)
    await runner.run()
    system, *heard = server.sent["messages"]
    for part in ("wants a greeting", ": greetings", "A poet.", "{{silence}}"):
        assert part in system["content"]
    assert [tuple(each.values()) for each in heard] == [
        ("user", "user: Hi"),
        ("assistant", "Hello"),
        ("user", "Bo: Yo"),
    ]
    response = runner.outputs["response"]
    assert runner.outputs["messages"] == [response]
    assert (response["sender"], response["content"], type(response["timestamp"])) == ("Ann", "Hello again", int)
    assert response["debug"]["completion_request"] == server.sent["messages"]
    assert "".join(each.text for each in of_type(events, "chunk") if each.field == "response") == "Hello again"


@pytest.mark.parametrize(("said", "heard"), [(" {{silence}}\n", ""), ("{{sil", "{{sil"), ("{{x}} y", "{{x}} y")])
async def test_an_agent_that_passes_adds_and_streams_nothing(server, said, heard):
    server.says(said)
    runner = create_runner(session(("reply", "GenerateResponse")))
    events = collect(runner)
    await runner.run()
    assert "".join(each.text for each in of_type(events, "chunk")) == heard
    assert (bool(runner.outputs["response"]), "messages" in runner.outputs) == (bool(heard), bool(heard))


def test_prompts_are_text_and_not_templates(server):
    prompt = "{% for x in range(3) %}{{ 7 * 7 }}{% endfor %} about {{topic}}"
    invoke(session(("reply", "GenerateResponse", {"prompts": [{"role": "system", "content": prompt}]}), topic="bees"))
    assert server.sent["messages"][-1] == {"role": "system", "content": prompt.replace("{{topic}}", "bees")}


@pytest.mark.parametrize("name", ["GenerateResponse", "Agent", "ExtractEmbeddings"])
def test_a_definition_cannot_say_where_the_key_goes(server, name):
    elsewhere = {"type": "openai", "model": "m", "base_url": f"{server.root}/elsewhere"}
    with pytest.raises(FlowError, match=r"config: Expected `str \| null`.*service"):
        invoke(session(("a", name, {"service": elsewhere, "source": "message"}), message="hi"))
    config = {"parameters": {"connection": elsewhere} | elsewhere, "source": "message"} | elsewhere
    invoke(session(("a", name, config), message="hi"))
    assert [request.path.split("/")[1] for request in server.requests] == ["v1"]


def test_service_names_a_variable_as_in_existing_definitions(server):
    os.environ["AZUREOPENAI_CHATCOMPLETION_GPT4"] = f"endpoint|{server.root}/,key|K,deployment|gpt-4"
    invoke(session(("intent", "IntentExtraction", {"service": "AZUREOPENAI_CHATCOMPLETION_GPT4"})))
    assert server.requests[0].path.startswith("/openai/deployments/gpt-4/")


@pytest.mark.parametrize(
    ("said", "memories"),
    [
        ('{"memories": [{"label": "a", "details": "b"}]}', [{"label": "a", "details": "b"}]),
        ('```json\n["a", "a", "old", "b"]\n```', ["a", "b"]),
        ('{"memories": []}', []),
        ('{"memories": ["whole", "cut of', ["whole"]),
        ("- a\n\n2. b", ["a", "b"]),
    ],
)
def test_memories_are_read_as_models_write_them(server, said, memories):
    server.says(said)
    assert invoke(session(("a", "ExtractMemories"), memories=["old"]))["memories"] == ["old", *memories]


@pytest.mark.parametrize("wait", [True, False])
def test_processed_memories_are_stored_once_with_their_vectors(server, wait):
    server.otherwise = lambda _: '{"memories": ["bees"]}'
    name = f"memories-{wait}"
    for _ in range(2):
        invoke(session(("a", "ProcessMemories", {"await": wait, "model": "big"})), session_id=name)
    read = [(key, "RetrieveContent", {"key": key}) for key in ("memories", "memories_embeddings")]
    kept = invoke(steps(*read), session_id=name)
    assert (kept["memories"], kept["memories_embeddings"]) == (["bees"], [{"item": "bees", "embedding": [4, 0.5]}])
    assert [request.body["model"] for request in server.requests] == ["big", "vectors", "big"]
    assert json.loads(server.sent["messages"][-1]["content"])["known"] == ["bees"]


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("IntentExtraction", {}, "Store one first"),
        ("GenerateResponse", {}, "Store one first"),
        ("GenerateResponse", {"prompts": [{"role": "user"}]}, "content"),
        ("ExtractEmbeddings", {"source": "notes"}, "no context.notes"),
        ("DebugAgentResponse", {}, "debug_agent must describe"),
        ("Agent", {}, "nothing to answer"),
        ("Agent", {"prompt": "hi", "max_turns": 10**9}, "max_turns"),
    ],
)
def test_what_is_missing_is_named(name, config, message):
    with pytest.raises(FlowError, match=message):
        try_component(name, {}, config)
