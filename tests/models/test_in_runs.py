"""Model calls inside a run: recorded once, counted, streamed, and never with their key."""

import asyncio
import os
import threading
import time
from pathlib import Path

import pytest
from model_support import failure
from support import cli, collect, of_type, steps

from node_engine import FlowError, Inspector, Prompty, ask, chat, create_runner, embed, invoke, open_run, replay
from node_engine.store import open_store

FLOW = steps(("start", "Work"))


def runner_of(work, **settings):
    return create_runner(FLOW, components={"Work": work}, **settings)


def stored_bytes():
    return b"".join(file.read_bytes() for file in Path().glob("runs.db*") if file.is_file())


def in_a_thread(flow, component):
    flow.context["said"] = [(chat("Draft."), ask("Good?")) for _ in range(3)]


async def awaiting(flow, component):
    flow.context["said"] = [(await chat("Draft."), await ask("Good?")) for _ in range(3)]


def streaming_in_a_thread(flow, component):
    flow.context["said"] = [("".join(chat("Draft.", stream=True)), ask("Good?")) for _ in range(3)]


async def streaming(flow, component):
    flow.context["said"] = []
    for _ in range(3):
        pieces = [piece async for piece in chat("Draft.", stream=True)]
        assert len(pieces) == 2, "a replay is cut in the same places"
        flow.context["said"].append(("".join(pieces), await ask("Good?")))


async def blocking_the_loop(flow, component):
    Path("a.prompty").write_text("---\n---\nuser:\nDraft.")
    flow.context["said"] = [(Prompty.load("a.prompty")(), await ask("Good?")) for _ in range(3)]


def with_a_loop_of_its_own(flow, component):
    async def draft():
        return "".join([piece async for piece in chat("Draft.", stream=True)])

    flow.context["said"] = [(asyncio.run(draft()), ask("Good?")) for _ in range(3)]


@pytest.mark.parametrize(
    "work", [in_a_thread, awaiting, streaming, streaming_in_a_thread, blocking_the_loop, with_a_loop_of_its_own]
)
async def test_three_rounds_with_restarts_call_the_model_three_times(server, sqlite, work):
    server.says("draft 0", "draft 1", "draft 2")
    runner = runner_of(work, store=sqlite)
    assert not await runner.run()
    for number in range(3):
        await runner.suspend()
        runner = open_run(runner.id, store=sqlite, components={"Work": work})
        assert await runner.run({"answer": f"yes {number}"}) == (number == 2)
    assert runner.outputs["said"] == [[f"draft {n}", f"yes {n}"] for n in range(3)]
    assert len(server.requests) == 3
    assert runner.usage == {"prompt_tokens": 21, "completion_tokens": 9, "total_tokens": 30}


async def test_text_is_streamed_as_chunks_only_to_someone(server):
    async def work(flow, component):
        flow.context["answer"] = await chat("hi", field="answer")
        await chat("quietly", stream=False)

    server.otherwise = lambda _: "hello world"
    runner = runner_of(work)
    events = collect(runner)
    await runner.run()
    assert [(each.text, each.field) for each in of_type(events, "chunk")] == [
        (text, "answer") for text in ("hell", "o wo", "rld")
    ]
    await runner_of(work).run()
    assert [bool(request.body.get("stream")) for request in server.requests] == [True, False, False, False]


async def test_a_rate_limit_is_a_warning_of_the_run(server):
    server.says(failure(429))
    runner = runner_of(lambda flow, _: flow.context.update(answer=chat("hi")))
    events = collect(runner)
    await runner.run()
    assert [(line.level, line.message[:12]) for line in of_type(events, "log")] == [("warning", "Rate limited")]


async def test_a_recording_replays_with_no_model_and_no_key(server):
    def work(flow, component):
        flow.context.update(answer=chat("hi"), vector=embed("abc"))

    runner, inspector = runner_of(work), Inspector()
    runner.add_observer(inspector)
    await runner.run()
    inspector.runs()[0].save("run.json")
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        del os.environ[name]
    assert replay("run.json", components={"Work": work}) == runner.outputs
    assert (len(server.requests), runner.usage["total_tokens"]) == (2, 12)


def test_a_key_that_the_server_echoes_is_not_stored(server, sqlite):
    server.says("Your key is sk-the-default-key.", failure(401, "Wrong key: sk-the-default-key"))
    with pytest.raises(FlowError):
        invoke(FLOW, components={"Work": lambda *_: (chat("a"), chat("b"))}, store=sqlite)
    assert b"Wrong key" in stored_bytes()
    assert b"sk-the-default-key" not in stored_bytes()


def test_a_key_written_in_a_prompty_is_not_stored(server, sqlite):
    Path("a.prompty").write_text("---\nmodel:\n  configuration: {api_key: sk-written-in-the-file}\n---\nuser:\nhi")
    invoke("a.prompty", store=sqlite)
    assert server.requests[0].headers["Authorization"] == "Bearer sk-written-in-the-file"
    assert b"api_key" in stored_bytes()
    assert b"sk-written-in-the-file" not in stored_bytes()


async def test_a_missing_key_is_asked_for_once_and_not_stored(server, sqlite):
    del os.environ["OPENAI_API_KEY"]
    server.otherwise = lambda request: "ok" if request.headers["Authorization"] else failure(401)

    def work(flow, component):
        flow.context["said"] = [chat("a"), chat("b")]

    runner = runner_of(work, store=sqlite)
    assert not await runner.run()
    assert runner.secret_keys() == ["OPENAI_API_KEY"]
    await runner.suspend()
    runner = open_run(runner.id, store=sqlite, components={"Work": work})
    assert await runner.run({"OPENAI_API_KEY": "sk-typed-by-a-person"})
    assert runner.outputs["said"] == ["ok", "ok"]
    assert server.requests[-1].headers["Authorization"] == "Bearer sk-typed-by-a-person"
    assert b"sk-typed-by-a-person" not in stored_bytes()


def test_with_nobody_to_ask_a_missing_key_says_what_to_set(server):
    os.environ["AZURE_OPENAI_ENDPOINT"] = server.root
    with pytest.raises(FlowError, match=r"needs a key\. Set AZURE_OPENAI_API_KEY"):
        invoke(FLOW, components={"Work": lambda *_: chat("a", connection={"azure_deployment": "d"})})
    assert not server.requests


def test_storage_grows_with_a_conversation_and_not_with_its_square(server, tmp_path):
    def size(turns):
        def work(flow, component):
            messages = []
            for turn in range(turns):
                messages.append({"role": "user", "content": f"{turn} " + "question " * 40})
                messages.append({"role": "assistant", "content": chat(messages, stream=False)})

        server.otherwise = lambda request: f"{len(request.body['messages'])} " + "answer " * 40
        store = open_store(f"sqlite:///{tmp_path / f'{turns}.db'}")
        invoke(FLOW, components={"Work": work}, store=store)
        store.close()
        return (tmp_path / f"{turns}.db").stat().st_size

    empty = size(0)
    assert size(200) - empty < 5.5 * (size(50) - empty)


def test_a_rate_limited_batch_finishes_every_row(server):
    slots = threading.Semaphore(5)

    def limited(_):
        if not slots.acquire(blocking=False):
            return failure(429, headers={"Retry-After": "0.2"})
        time.sleep(0.2)
        slots.release()
        return "ok"

    server.otherwise = limited
    Path("ask.prompty").write_text("---\ninputs:\n  n: {type: int}\n---\nuser:\n{{n}}")
    Path("rows.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(100)))
    done = cli("run", "create", "--flow", "ask.prompty", "--data", "rows.jsonl")
    assert '"total_tokens": 1000' in done.stdout
    assert len(server.requests) > 100
    assert "rate limited" in done.stderr.lower()
