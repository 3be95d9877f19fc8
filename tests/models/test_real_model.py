"""The client, the components and the examples, on the real model. It is tiny, so only shapes are asserted."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from service_support import Server
from support import PROJECT, collect, of_type, steps, wait_until

from node_engine import FlowError, Prompty, agent, chat, create_runner, embed, invoke, try_component
from node_engine.core.errors import LimitError

pytestmark = pytest.mark.usefixtures("model")

DEFINITIONS = PROJECT / "examples" / "definitions"


def stored(session, key):
    return invoke(steps(("read", "RetrieveContent", {"key": key})), session_id=session)[key]


async def test_an_answer_streams_and_its_tokens_are_counted():
    runner = create_runner(lambda: chat("Count to five.", max_tokens=20, temperature=0))
    events = collect(runner)
    await runner.run()
    chunks = [each.text for each in of_type(events, "chunk")]
    assert len(chunks) > 1
    assert "".join(chunks) == runner.outputs["output"]
    assert 0 < runner.usage["completion_tokens"] <= 20 < runner.usage["total_tokens"]


def test_structured_output_prompty_and_embeddings():
    @dataclass
    class Verdict:
        mood: Literal["glad", "sad"]
        sure: bool

    assert chat("I won! How do I feel?", schema=Verdict, temperature=0).mood in ("glad", "sad")
    text = "---\nmodel:\n  parameters: {max_tokens: 10, temperature: 0}\n---\nuser:\nThe capital of {{land}}?"
    assert Prompty(text, Path("a.prompty"))(land="France").strip()
    cat, kitten, tax = embed(["a cat", "a kitten", "income tax"])
    assert sum(a * b for a, b in zip(cat, kitten, strict=True)) > sum(a * b for a, b in zip(cat, tax, strict=True))


async def test_the_agent_calls_a_tool_and_reads_its_result():
    asked = []

    def get_time(city: str) -> str:
        """The time in a city."""
        asked.append(city)
        return "12:30"

    def look_up():
        settings = {"memory": "talk", "temperature": 0}
        with pytest.raises(LimitError, match="after 1 turn"):  # this model never stops calling by itself
            agent("What time is it in Paris?", tools=[get_time], tool_choice="required", max_turns=1, **settings)
        return agent("So what time is it?", max_tokens=30, **settings)._asdict()

    runner = create_runner(look_up)
    collect(runner)  # so that the tool call comes as deltas
    await runner.run()
    assert asked[0] == "Paris"
    assert "12:30" in [each["content"] for each in runner.outputs["messages"]]
    assert runner.outputs["text"]


@pytest.mark.parametrize(
    ("name", "key"),
    [("DebugAgentResponse", "debug_agent_response"), ("ExtractEmbeddings", "notes_embeddings"), ("Agent", "response")],
)
def test_components_run_on_their_samples(name, key):
    assert try_component(name).context[key]


def test_the_chat_with_background_memory():
    outputs = invoke(DEFINITIONS / "background-memory.json", session_id="background")
    assert stored("background", "messages")[1] == outputs["response"]
    assert stored("background", "whiteboard")[0]["content"]
    assert [row["item"] for row in stored("background", "memories_embeddings")] == stored("background", "memories")


def test_several_agents_share_a_session():
    outputs = invoke(DEFINITIONS / "several-agents.json", session_id="several")
    senders = [each["sender"] for each in stored("several", "messages")]
    assert senders in (["user", "Gardener", "Cook"], ["user", "Gardener"])  # the cook may pass
    assert outputs["response"]["sender"] == senders[-1]


def test_the_servers_own_error_is_passed_on():
    with pytest.raises(FlowError, match=r"answered 400.*context"):
        invoke(lambda: chat("word " * 10_000))


def test_the_documented_commands_hold_a_conversation(sqlite, tmp_path):
    start = Server(
        "--local_files_root", "examples", command=(sys.executable, "-m", "node_engine.start"), cwd=PROJECT,
        env={"NODE_ENGINE_STORE": sqlite},
    )  # fmt: skip
    with start as service, (tmp_path / "watched").open("w") as watched:
        options = {"cwd": PROJECT, "env": os.environ | {"NODE_ENGINE_URL": service.url}, "text": True}

        def say(name, *more):
            line = f"examples/scripts/invoke-flow.py examples/definitions/{name}.json --session_id sid123"
            command = [sys.executable, *line.split(), "--log_level", "debug", "--stream_log", *more]
            done = subprocess.run(command, capture_output=True, **options)
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)["context"], done.stderr

        watch = [sys.executable, "examples/scripts/debug-service.py", "--log_level", "debug", "sid123"]
        with subprocess.Popen(watch, stdout=watched, stderr=watched, **options) as watcher:
            try:
                wait_until(lambda: "Watching" in Path(watched.name).read_text())
                assert "Hello World" in json.dumps(say("simple-continuation-chat")[0])
                first, log = say("simple-cognition")
                second, _ = say("simple-cognition", "--inputs", "message=My dog is called Rex.")
                wait_until(lambda: Path(watched.name).read_text().count("Memories:") >= 2)
            finally:
                watcher.kill()
        assert f"Sage: {first['response']['content'][:5]}" in log
        assert [each["sender"] for each in second["messages"][2:]] == ["user", "Sage"] * 2
        assert second["messages"][:4] == first["messages"]
        # The model samples its answers, and now and then finds nothing to remember in a turn.
        later = (say("simple-cognition")[0]["memories"] for _ in range(8))
        memories = second["memories"] or next(filter(None, later))
        read = steps(("read", "RetrieveContent", {"key": "memories_embeddings"}), session_id="sid123")
        rows = service.restart().post("/invoke", read).json["context"]["memories_embeddings"]
        assert [(row["item"], len(row["embedding"])) for row in rows] == [(memory, 384) for memory in memories]
