"""On the real model."""

import json
import os

from boards_support import finish, single
from support import PROJECT, cli, collect, of_type

from node_engine import create_runner

SUMMARISER = PROJECT / "examples/boards/summariser.json"
TEXT = "The library closes on Monday for repairs to its roof. It opens again on Friday."


async def test_the_summariser_asks_for_text_then_for_a_key_then_calls_the_model(model):
    key = os.environ.pop("OPENAI_API_KEY")
    runner = create_runner(SUMMARISER)
    events = collect(runner)
    assert (await runner.run(), list(runner.input_schema()["properties"])) == (False, ["text"])
    assert (await runner.run({"text": TEXT}), runner.secret_keys()) == (False, ["OPENAI_API_KEY"])
    assert await runner.run({"OPENAI_API_KEY": key})
    assert "library" in runner.outputs["summary"].lower()
    chunks = of_type(events, "chunk")
    assert "".join(chunk.text for chunk in chunks if chunk.field == "summary") == runner.outputs["summary"]
    assert runner.usage["total_tokens"] > 0


def test_the_summariser_runs_in_a_terminal(model):
    key = os.environ.pop("OPENAI_API_KEY")
    done = cli("flow", "test", SUMMARISER, input=f"{TEXT}\n{key}\n")
    assert done.stderr.index("Text to summarise") < done.stderr.index("OPENAI_API_KEY")
    assert "library" in json.loads(done.stdout)["summary"].lower()


async def test_a_schema_gives_json_and_stray_ports_are_not_sent(model):
    schema = {"type": "object", "properties": {"colour": {"enum": ["red", "blue"]}}, "required": ["colour"]}
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    flow = single("model", prompt="Name a colour.", system="Be brief.", chat_history=history, schema=schema, stray=1)
    runner, events = await finish(flow)
    assert runner.outputs["json"]["colour"] in ("red", "blue")
    request = of_type(events, "callstart")[0].arguments
    assert [message["role"] for message in request["messages"]] == ["system", "user", "assistant", "user"]
    assert "stray" not in request
