"""The Python client, against a real service."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from service_support import on_sqlite
from support import free_port, steps

from node_engine import AsyncClient, Client, EngineError
from node_engine.client import ServiceError
from node_engine.client.messages import Frame
from node_engine.client.streams import frames
from node_engine.service.sse import PING, text_frame

ASKS = steps(("a", "mark"), ("ask", "AskUser", {"question": "Name?"}), ("b", "mark", {"as": "{{answer}}"}))


def test_the_two_clients_have_the_same_methods():
    assert {name for name in dir(Client) if name[0] != "_"} == {name for name in dir(AsyncClient) if name[0] != "_"}


@on_sqlite
def test_step_flows_and_session_events(serve, monkeypatch):
    monkeypatch.setenv("NODE_ENGINE_TOKEN", "a-long-random-token")
    monkeypatch.setenv("NODE_ENGINE_URL", serve().url)
    client = Client()
    assert (client.health().status, "python" in client.version().build_info) == ("Healthy", True)
    assert "/invoke" in client.openapi()["paths"] and "mark" in [each.key for each in client.registry()]
    with client.watch("a b&c") as events:
        result = client.invoke(steps(("a", "mark"), ("b", "mark"), session_id="a b&c", context={"stream_log": True}))
        client.emit("a b&c", "note", "two\nlines")
        assert [next(events).event for _ in range(2)] == ["log", "log"]
        assert next(events) == Frame("note", "two\nlines")
    again = client.invoke_component(result, "a")
    assert (again.flow_definition.context["seen"], again.next) == (["a", "b", "a"], "b")
    with pytest.raises(ServiceError, match="NODE_ENGINE_TOKEN") as refused:
        Client(token="wrong").registry()
    assert refused.value.status == 401


@on_sqlite
async def test_runs_and_flows(server, root):
    (root / "a #1.json").write_text(json.dumps(ASKS))
    client = AsyncClient(server.url)
    (listed,) = await client.flows()
    assert (await client.flow(listed.path)).signature == listed.signature
    run = await client.start(listed.path, session_id="s", idempotency_key="k")
    assert await client.start(listed.path, idempotency_key="k") == run == await client.run(run.id)
    assert [event.type async for _, event in client.events(run.id, live=False)][-1] == "pause"
    done = await client.resume(run.id, {"answer": "Ada"}, request=run.pending[0].id)
    assert done.outputs["seen"] == ["a", "Ada"]
    tree = await client.tree(run.id)
    assert [node.id for node in tree.flow.nodes] == [node["id"] for node in (await client.outline(run.id)).nodes]
    assert len((await client.export(run.id))["timeline"]) == tree.last_event
    assert [each async for each in client.events(run.id, after=tree.last_event)] == []
    fork = await client.cancel((await client.fork(run.id, [2])).id)
    assert await client.runs(session_id="s") == [fork, done]
    assert await client.runs(before=fork.id, limit=1) == await client.runs(status="completed") == [done]
    with pytest.raises(ServiceError) as refused:
        await client.resume(run.id, {"answer": "Bo"})
    assert refused.value.status == 409
    with pytest.raises(EngineError, match=r"inputs\.when is of type set"):
        await client.start(ASKS, {"when": set()})


@on_sqlite
def test_events_go_on_across_a_kill_and_a_clean_stop(server):
    client = Client(server.url)
    run = client.start(steps(("open", "gate"), ("ask", "AskUser", {"question": "Name?"})), wait=False)
    seen = []
    for number, event in client.events(run.id):
        seen.append(number)
        if event.type == "nodestart" and event.node["id"] == "open" and not Path("open").exists():
            server.kill()
            Path("open").touch()
            server.start()
        elif event.type == "pause":
            server.stop()
            server.start().answer({"id": run.id}, {"answer": "Ada"})
    assert (seen, event.type) == (list(range(1, len(server.events({"id": run.id})) + 1)), "end")


def test_with_no_service_it_says_what_to_do():
    client = Client(f"127.0.0.1:{free_port()}")
    for call in (client.health, lambda: list(client.events("any", patience=600))):
        with pytest.raises(EngineError, match="node-engine serve"):
            call()


@given(st.lists(st.text("a: \né\u2028", max_size=6), max_size=5), st.integers(1, 40))
async def test_events_arrive_whole_however_their_bytes_are_cut(texts, size):
    data = b"".join(text_frame("note", text) + PING for text in texts)

    async def pieces():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    assert [frame.data async for frame in frames(pieces())] == texts
