import asyncio
import json

import pytest
from support import collect, of_type, steps

from node_engine import FlowError, Limits, ainvoke, create_runner, invoke, try_component
from node_engine.components.registry import STANDARD, registry_at


def run(*items, **context):
    return invoke(steps(*items), context)


def listed(*items):
    return steps(*items)["flow"]


def setting(**values):
    return listed(("set", "SetValues", {"values": values}))


@pytest.mark.parametrize(
    ("test", "value", "passes"),
    [
        ({}, "yes", True),
        ({}, "False", False),
        ({}, [], False),
        ({"equals": 1}, 1.0, True),
        ({"equals": 1}, True, False),
        ({"equals": None}, None, True),
        ({"not_equals": "a"}, "b", True),
        ({"at_least": 2, "less_than": 3}, 2, True),
        ({"greater_than": 2, "at_most": 3}, 2, False),
        ({"contains": "b"}, ["a", "b"], True),
        ({"one_of": ["x", "{{other}}"]}, "y", True),
    ],
)
def test_branch(test, value, passes):
    outputs = run(
        ("b", "Branch", {"if": "a.v", "else": "exit"} | test),
        *map(dict.values, setting(hit=1)),
        a={"v": value},
        other="y",
    )
    assert ("hit" in outputs) == passes


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"if": "n", "less_then": 3}, "Did you mean 'less_than'"),
        ({"if": "n", "less_than": "3"}, "which is 1, by less_than '3'"),
        ({"if": "n < 3"}, "is an expression"),
        ({}, '"if"'),
    ],
)
def test_a_branch_never_guesses(config, message):
    with pytest.raises(FlowError, match=message):
        run(("b", "Branch", config), n=1)


def test_repeat_falls_through_and_cleans_up():
    outputs = run(
        ("r", "Repeat", {"times": "3"}),
        ("note", "SetValues", {"append": {"left": "{{r_times}}"}, "add": {"n": 1}}),
        ("back", "NextComponent", {"next": "r"}),
    )
    assert (outputs["left"], outputs["n"]) == ([3, 2, 1], 3)
    assert "r_times" not in outputs


def test_next_component_fails_past_its_limit():
    assert run(("j", "NextComponent", {"next": "exit", "limit": {"max": 1}}))["NextComponent_limit"] == 1
    with pytest.raises(FlowError, match=r"limit of 2 jumps, counted in context\.hops"):
        run(("j", "NextComponent", {"next": "j", "limit": {"max": 2, "key": "hops"}}))


@pytest.mark.parametrize(("continued", "reached"), [(True, True), (False, False), (None, False)])
def test_evaluate_continue_from_yaml(tmp_path, continued, reached):
    (tmp_path / "flow.yaml").write_text(
        "key: k\nflow:\n- {key: e, name: EvaluateContinue, config: {outputs: {yes: more, no: exit}}}\n"
        "- {key: more, name: SetValues, config: {values: {day: 2027-01-02}}}\n"
    )
    assert invoke("flow.yaml", {"continued": continued}).get("day") == ("2027-01-02" if reached else None)


@pytest.mark.parametrize("recorded", [False, True])
def test_storage_outlives_the_call_and_belongs_to_its_session(recorded, store_url, tmp_path):
    def call(session, *items, **context):
        return invoke(steps(*items), context, session_id=f"{tmp_path}/../{session}", store=recorded and store_url)

    get = ("get", "RetrieveContent", {"key": "k", "target": "got"})
    assert "x" not in call("a", ("s", "StoreContent", {"source": "x", "key": "k", "clear_source": True}), x="one")
    call("a", ("s", "StoreContent", {"source": "k"}), ("none", "StoreContent", {"source": "no", "key": "k"}), k=[2, 3])
    assert call("a", get, got=[0])["got"] == [0, "one", 2, 3]
    assert call("b", get)["got"] == []
    assert call("a", ("s", "StoreContent", {"source": "k", "overwrite": True}), get, k=4)["got"] == [4]
    assert call("a", ("s", "StoreContent", {"source": "k", "raw": True}), get, k={"as": "is"})["got"] == {"as": "is"}


async def test_appends_at_once_lose_nothing(store):
    flow = steps(("s", "StoreContent", {"source": "n"}), session_id="shared")
    await asyncio.gather(*(ainvoke(flow, {"n": n}, store=store) for n in range(100)))
    assert sorted(await store.read_session("shared", "n")) == list(range(100))


async def test_emit_events():
    config = {"events": ["bare", {"event": "said", "data": "hi {{who}}"}, {"event": "whole", "source": "who"}]}
    runner = create_runner(steps(("e", "EmitEvents", config)))
    events = collect(runner)
    await runner.run({"who": "Ann", "events": ["first"]})
    sent = [(event.event, event.data) for event in of_type(events, "message")]
    assert sent == [("first", ""), ("bare", ""), ("said", "hi Ann"), ("whole", '"Ann"')]
    assert runner.outputs["events"] == []


def test_invoke_flow_layers_the_contexts_and_leaves_placeholders_to_the_child():
    child = {"key": "child", "session_id": "other", "context": {"a": "child", "b": "child", "c": "child"}}
    child["flow"] = setting(joined="{{a}} {{b}} {{c}}")
    flow = steps(("call", "InvokeFlow", {"flow_definition": child, "context": {"c": "config"}}), session_id="s")
    outputs = invoke(flow, {"b": "{{a}}", "c": "parent"})
    assert (outputs["joined"], outputs["session_id"]) == ("child {{a}} config", "s")


def test_invoke_flow_finds_a_file_beside_its_own(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/child.json").write_text(json.dumps({"key": "child", "flow": setting(found=True)}))
    (tmp_path / "sub/parent.json").write_text(json.dumps(steps(("c", "InvokeFlow", {"flow_definition": "child.json"}))))
    assert invoke("sub/parent.json")["found"] is True


async def test_parallel_branches_do_not_wait_for_each_other_and_merge_in_order():
    gate = asyncio.Event()

    async def wait(flow, component):
        await gate.wait()

    async def release(flow, component):
        gate.set()

    def note(text):
        return (text, "SetValues", {"append": {"old": text, "new": text}, "values": {text: 1, "same": 1}})

    branches = {"slow": listed(("w", "Wait"), note("a")), "quick": listed(note("b"), note("c"), ("r", "Release"))}
    flow = steps(("p", "Parallel", {"branches": branches}), ("join", "SetValues", {"add": {"joins": 1}}))
    outputs = await ainvoke(flow, {"old": ["x"]}, components={"Wait": wait, "Release": release})
    assert (outputs["old"], outputs["new"], outputs["joins"]) == (["x", "a", "b", "c"], ["a", "b", "c"], 1)


def test_conflicting_branches_name_the_key():
    with pytest.raises(FlowError, match=r"'left' and 'right' both change context\.x"):
        run(("p", "Parallel", {"branches": {"left": setting(x=1), "right": setting(x=2)}}))


async def test_a_background_flow_goes_on_after_its_starter_and_its_error_is_reported(store, caplog):
    gate = asyncio.Event()

    async def wait(flow, component):
        await gate.wait()

    later = listed(("w", "Wait"), ("s", "StoreContent", {"source": "n"}), ("bad", "Branch"))
    flow = steps(("b", "BackgroundProcess", {"flow": later}), ("n", "SetValues", {"add": {"n": 1}}), session_id="s")
    runner = create_runner(flow, components={"Wait": wait}, store=store)
    assert await runner.run({"n": 1})
    gate.set()
    await runner.join()
    assert await store.read_session("s", "n") == [1]
    (child,) = [info for info in store.runs() if info.parent == runner.id]
    assert (child.origin, child.status) == ("background", "failed")
    assert "'bad'" in caplog.text


def test_background_flows_share_their_starters_limits(caplog):
    again = listed(*[(key, "BackgroundProcess", {"flow": "{{again}}"}) for key in "ab"])
    invoke({"key": "k", "flow": again}, {"again": again}, limits=Limits(background=20))
    assert "may start 20 background flows" in caplog.text


def test_every_standard_component_describes_itself():
    for name in STANDARD:
        component = registry_at(None).find(name)
        assert component.description
        assert component.says("sample_input")


def test_a_component_can_be_tried_alone():
    class Count:
        sample_input = {"context": {"text": "a b c"}, "config": {"next": "elsewhere"}}  # noqa: RUF012

        def execute(self, flow_definition, flow_component):
            flow_definition.context["words"] = len(flow_definition.context["text"].split())
            return flow_component.config["next"]

    assert (try_component(Count).context["words"], try_component(Count).next) == (3, "elsewhere")
    assert try_component(Count, {"text": "one"}).context["words"] == 1
    assert try_component("SetValues").context == {"n": 2, "twice": "11"}


@pytest.mark.parametrize("key", ["Else", "els", "thenn"])
def test_a_misspelt_target_of_a_branch_is_refused(key):
    with pytest.raises(FlowError, match=f"'{key}'. Did you mean '(else|then)'"):
        run(("test", "Branch", {"if": "n", key: "exit"}), n=0)


def test_parallel_refuses_a_negative_limit():
    with pytest.raises(FlowError, match=r">= 0 - at `limit`"):
        run(("both", "Parallel", {"branches": [setting(a=1)], "limit": -1}))


def test_parallel_loads_a_flow_once_for_all_the_branches_that_name_it():
    asked = []

    async def loader(url):
        asked.append(url)
        return steps(("note", "SetValues", {"append": {"seen": 1}}))

    flow = steps(("all", "Parallel", {"branches": ["http://localhost/part.json"] * 3}))
    assert invoke(flow, loader=loader)["seen"] == [1, 1, 1]
    assert len(asked) == 1
