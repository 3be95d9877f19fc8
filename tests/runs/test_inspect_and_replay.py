import json

import pytest
from support import steps

from node_engine import Inspector, ask, create_runner, load_flow, replay, secret, step, storage, trace
from node_engine.core.bridge import here
from node_engine.core.errors import DefinitionError
from node_engine.inspect import export_stored, mermaid
from node_engine.runs.replay import ReplayError

KEY = "sk-a-long-secret-key"


def components(prompt="Summarise", suffix="", replies=None):
    async def model(text):
        async def send(_):
            return replies.pop()

        return await here("model").call("model", "chat", {"messages": [prompt, text]}, send)

    @trace
    async def write(text):
        return await model(text) + suffix

    @step
    def shout(text):
        return text.upper()

    async def work(flow, component):
        flow.context["auth"] = f"Bearer {await secret('API_KEY')}"
        flow.context["summary"] = shout(await write(await ask("Text?")))
        await storage.append("summaries", flow.context["summary"])

    return {"Work": work}


FLOW = steps(("outer", "InvokeFlow", {"flow_definition": steps(("inner", "Work"))}), ("last", "SetValues"))


@pytest.fixture
async def recorded(store, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    runner, inspector = create_runner(FLOW, components=components(replies=["short"]), store=store), Inspector()
    runner.add_observer(inspector)
    assert not await runner.run()
    assert inspector.runs()[0].current_node_event().node["id"] == "inner"
    assert await runner.run({"answer": "a long text"})
    monkeypatch.delenv("API_KEY")
    return runner, inspector.runs()[0]


@pytest.mark.parametrize("source", ["live", "store", "file"])
async def test_a_run_is_a_tree_wherever_it_comes_from(recorded, store, source):
    runner, run = recorded
    if source == "store":
        run = Inspector().open(runner.id, store)
    elif source == "file":
        run.save("run.json")
        run = Inspector().load("run.json")
    outer, last = run.events
    (inner,) = outer.runs[0].events
    assert [outer.id, inner.id, last.id] == ["e-1", "e-1-1", "e-2"]
    assert run.start <= outer.start <= inner.start <= inner.end <= outer.end <= run.end
    assert run.get_event_by_id("e-1-1") is inner
    assert inner.outputs["summary"] == "SHORT"
    assert [(call.name, [each.result for each in call.calls]) for call in inner.calls[:2]] == [
        ("write", ["short"]),
        ("shout", []),
    ]
    assert run.inputs() == {"inner": [{"answer": "a long text"}]}
    assert (KEY in inner.outputs["auth"]) == (source == "live")
    assert KEY not in json.dumps(run.serialize())


async def test_secrets_can_be_kept_or_put_back(recorded):
    _, run = recorded
    assert KEY in json.dumps(run.serialize(keep_secrets=True))
    loaded = Inspector().load(run.serialize(), secret_replacer=lambda name, mask: name.lower())
    assert loaded.events[0].outputs["auth"] == "Bearer api_key"


@pytest.mark.parametrize("live", [True, False])
async def test_a_recording_replays_offline_and_names_what_differs(recorded, store, live):
    runner, run = recorded
    recording = run.serialize() if live else export_stored(store, runner.id)
    assert replay(recording, components=components())["summary"] == "SHORT"
    assert await store.read_session(runner.current.info.session_id, "summaries") == ["SHORT"]
    with pytest.raises(ReplayError, match=r"(?s)model 'chat' at node 1-1.*messages\[0\].*Summarise.*Shorten"):
        replay(recording, components=components(prompt="Shorten"))
    with pytest.raises(ReplayError, match=r"(?s)storage 'append'.*SHORT.*SHORT!"):
        replay(recording, components=components(suffix="!"))
    changed = steps(*[tuple(each.values()) for each in FLOW["flow"]], ("more", "SetValues", {"values": {"x": 1}}))
    with pytest.raises(ReplayError, match=r"(?s)output differs.*outputs\.x"):
        replay(recording, changed, components=components())


def test_an_export_of_breadboards_loads():
    node = {"id": "in", "type": "input"}
    timeline = [
        ["graphstart", {"timestamp": 1, "path": [], "index": 0, "edges": [], "graph": {"nodes": [node], "edges": []}}],
        ["nodestart", {"timestamp": 2, "path": [1], "id": "in", "graph": 0, "inputs": {}}],
        ["input", {"timestamp": 3, "path": [1], "node": node, "inputArguments": {}, "bubbled": False}],
        ["nodeend", {"timestamp": 4, "path": [1], "outputs": {"text": "hi"}, "node": {"type": "input"}}],
        ["graphend", {"timestamp": 5, "path": []}],
    ]
    run = Inspector().load({"$schema": "tbd", "version": "0", "timeline": timeline})
    assert (run.end, run.inputs()) == (5, {"in": [{"text": "hi"}]})


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "not an exported run"),
        ({"version": "9", "timeline": []}, "Upgrade"),
        ({"version": "1", "timeline": [1]}, "damaged"),
    ],
)
def test_a_bad_export_is_refused(document, message):
    with pytest.raises(DefinitionError, match=message):
        Inspector().load(document)


def test_mermaid_keeps_names_as_text():
    drawn = mermaid(
        load_flow(steps(('a"]-->x', "Branch", {"if": "n", "then": "end"}), ("b", "SetValues"), ("end", "SetValues")))
    )
    assert 'n0["a#34;]--#62;x<br/><small>Branch</small>"]' in drawn
    assert [line.strip() for line in drawn.splitlines()[4:]] == ['n0 -->|"then"| n2', "n0 --> n1", "n1 --> n2"]
