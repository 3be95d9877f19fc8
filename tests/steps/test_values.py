"""Placeholders, and what becomes of the values that a step leaves in the context."""

import copy
import heapq
import json
from collections import Counter
from dataclasses import dataclass
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import json_values, steps

from node_engine import FlowError, create_runner, invoke, open_run
from node_engine.components.changes import Changes, apply

CONTEXT = {"n": 3, "s": "{{n}}", "a": {"b": [{"c": True}, None]}, "odd key": "é"}


def filled(template, context=CONTEXT):
    return invoke(steps(("s", "SetValues", {"values": {"out": template}})), context)["out"]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{n}}", 3),
        ("{{ a.b[0].c }}", True),
        ("{{a.b[-1]}}", None),
        ("{{odd key}}!", "é!"),
        ("is {{a.b}}", 'is [{"c": true}, null]'),
        (["{{n}}", {"deep": "{{n}}{{n}}"}], [3, {"deep": "33"}]),
        ("{{s}}", "{{n}}"),
        ("{{s}} {{n}}", "{{n}} 3"),
        ("{{nope}} {{a.b[9]}} {{n.real}} {{a..b}}", "{{nope}} {{a.b[9]}} {{n.real}} {{a..b}}"),
    ],
)
def test_placeholders(template, expected):
    assert json.dumps(filled(template)) == json.dumps(expected)


@given(st.text("{}[].-ab0 \n", max_size=40))
def test_text_with_no_known_path_stays_as_typed(text):
    assert filled(text, {"z": 1}) == text


@given(json_values)
def test_a_lone_placeholder_gives_the_value_itself(value):
    assert json.dumps(filled("{{v}}", {"v": value})) == json.dumps(value)


def mutate(context, action, key, value):
    target = context.get(key)
    if action == "remove":
        context.pop(key, None)
    elif action == "append" and isinstance(target, list):
        target.append(value)
    elif action == "inside" and isinstance(target, list) and target:
        target[0] = value
    elif action == "inside" and isinstance(target, dict):
        target["k"] = value
    else:
        context[key] = value


tricky = st.sampled_from([1, True, 1.0, 0, False, None, 12, [1], [12], [True], []]) | json_values
edits = st.lists(st.tuples(st.sampled_from(["set", "remove", "append", "inside"]), st.sampled_from("abc"), tricky))


@given(st.lists(edits, max_size=6), st.booleans())
def test_the_changes_rebuild_the_context_exactly(rounds, strict):
    live, rebuilt = {"a": [1]}, {"a": [1]}
    changes = Changes(live, strict)
    for each in rounds:
        for action, key, value in each:
            mutate(live, action, key, copy.deepcopy(value))
        apply(rebuilt, *changes.take(live))
        assert json.dumps(rebuilt, sort_keys=True) == json.dumps(live, sort_keys=True)


@dataclass
class Point:
    x: int


async def live_and_resumed(component, store):
    """What the step after a pause sees, in a run that stayed in memory and in one that came from the store."""
    seen = []
    components = {"Put": component, "Look": lambda flow, _: seen.append(repr(flow.context["v"]))}
    flow = steps(("put", "Put"), ("q", "AskUser", {"question": "?"}), ("look", "Look"), context={"v": [5, 7]})
    for dropped in (False, True):
        runner = create_runner(flow, components=components, store=store)
        await runner.run()
        if runner.error:
            raise runner.error
        if dropped:
            await runner.suspend()
            runner = open_run(runner.id, components=components, store=store)
        assert await runner.run({"answer": ""})
    return seen


@pytest.mark.parametrize(
    "change",
    [
        lambda context: context.update(v=(1, (2,))),
        lambda context: context.update(v=(5, 7)),
        lambda context: context.update(v=Counter("aab")),
        lambda context: context.update(v=2**80),
        lambda context: heapq.heappush(context["v"], 1),
    ],
)
async def test_a_value_looks_the_same_live_and_resumed(change, store):
    live, resumed = await live_and_resumed(lambda flow, _: change(flow.context), store)
    assert live == resumed


@pytest.mark.parametrize("value", [{1}, {1: "a"}, float("nan"), b"x", date(2027, 1, 2), Point(1), "\ud800"])
async def test_what_json_would_alter_is_refused_at_once(value, store):
    with pytest.raises(FlowError, match=r"'put'.*context\.v\[2\] is .* JSON cannot hold"):
        await live_and_resumed(lambda flow, _: flow.context["v"].append(value), store)


async def test_a_listener_does_not_change_what_an_unrecorded_run_may_hold():
    def put(flow, component):
        flow.context["v"] = {Point: {1}}

    runner = create_runner(steps(("put", "Put")), components={"Put": put})
    runner.add_event_listener("*", lambda event: None)
    await runner.run()
    assert (runner.error, runner.outputs["v"]) == (None, {Point: {1}})
