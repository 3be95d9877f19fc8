import asyncio
import threading
import time

import pytest
from support import collect, of_type, steps

from node_engine import FlowComponent, FlowError, Limits, ainvoke, ask, create_runner, invoke, load_flow, log
from node_engine.core.errors import DefinitionError, EngineError, LimitError, PausedError


async def mark(flow, component):
    flow.context.setdefault("seen", []).append(component.key)
    return component.config.get("next")


MARK = {"Mark": mark}


def test_starts_at_the_step_called_start():
    flow = steps(("a", "Mark"), ("start", "Mark"), ("b", "Mark"))
    assert invoke(flow, components=MARK)["seen"] == ["start", "b"]


def test_inputs_are_merged_into_the_context_and_left_unchanged():
    given = {"seen": ["before"]}
    outputs = invoke(steps(("a", "Mark"), context={"kept": 1}, session_id="s"), given, components=MARK)
    assert outputs == {"kept": 1, "seen": ["before", "a"], "session_id": "s"}
    assert given == {"seen": ["before"]}


def test_each_call_without_a_session_gets_its_own():
    flow = load_flow(steps())
    assert invoke(flow)["session_id"] != invoke(flow)["session_id"]


def test_every_form_of_component():
    class Pair:
        def execute(self, flow_definition, flow_component):
            flow_definition.context["type"] = flow_component.type
            return flow_component, "key"

    class Key:
        async def execute(self, flow_definition, flow_component):
            return "plain"

    def plain(flow, component):
        flow.context["in_thread"] = threading.current_thread().name

    flow = steps(("pair", "Pair"), ("no", "Mark"), ("key", "Key"), ("never", "Mark"), ("plain", "Plain"))
    outputs = invoke(flow, components=MARK | {"Pair": Pair, "Key": Key, "Plain": plain})
    assert (outputs["type"], outputs["in_thread"]) == ("module", "node-engine-worker")
    assert "seen" not in outputs


def test_a_component_can_edit_the_list_and_its_own_config():
    async def plan(flow, component):
        component.config["visits"] = component.config.get("visits", 0) + 1
        flow.context["visits"] = component.config["visits"]
        if component.config["visits"] == 1:
            flow.flow.insert(flow.flow.index(component) + 1, FlowComponent("new", "Mark", {"next": "plan"}))

    async def plan_twice(flow, component):
        await plan(flow, component)
        return "exit" if component.config["visits"] == 2 else None

    flow = load_flow(steps(("plan", "Plan"), ("last", "Mark")), components=MARK | {"Plan": plan_twice})
    for _ in range(2):  # one run's edits do not reach the next
        outputs = invoke(flow)
        assert (outputs["seen"], outputs["visits"]) == (["new"], 2)


async def test_events_show_the_filled_config_and_what_changed():
    config = {"values": {"greeting": "hi {{name}}"}, "append": {"log": 2}, "remove": ["old"]}
    runner = create_runner(steps(("set", "SetValues", config), context={"log": [1], "old": 0}))
    events = collect(runner)
    assert await runner.run({"name": "Ann"})
    assert [event.type for event in events] == [
        "start",
        "graphstart",
        "nodestart",
        "nodeend",
        "output",
        "graphend",
        "end",
    ]
    assert events[2].inputs["values"] == {"greeting": "hi Ann"}
    assert events[3].outputs == {"greeting": "hi Ann", "log": [2]}
    assert events[3].effects == {"appended": ["log"], "removed": ["old"]}
    assert events[4].outputs == runner.outputs
    assert runner.outputs["log"] == [1, 2]


async def test_an_event_does_not_change_after_it_is_emitted():
    async def grow(flow, component):
        flow.context.setdefault("box", {"items": []})["items"].append(component.config["seen"].pop())

    runner = create_runner(steps(*[(k, "Grow", {"seen": [k]}) for k in "ab"]), components={"Grow": grow})
    events = collect(runner)
    await runner.run()
    assert [event.outputs["box"]["items"] for event in of_type(events, "nodeend")] == [["a"], ["a", "b"]]
    assert [event.inputs for event in of_type(events, "nodestart")] == [{"seen": ["a"]}, {"seen": ["b"]}]


@pytest.mark.parametrize("error", [ValueError("boom"), SystemExit("boom"), StopIteration("boom")])
def test_a_failure_names_the_step_and_stops_the_flow(error):
    def fail(flow, component):
        raise error

    with pytest.raises(FlowError, match=r"'bad' \(Fail\) failed: .*boom"):
        invoke(steps(("bad", "Fail"), ("a", "Mark")), components=MARK | {"Fail": fail})


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        (steps(("a", "SetValue")), r"flow\[0\] \('a'\).*no component 'SetValue'. Did you mean 'SetValues'\?"),
        (steps(("a", "SetValues"), ("a", "SetValues")), r"flow\[1\].*flow\[0\] has the same key"),
        (steps(("done", "NextComponent", {"next": "dome"})), r"goes to 'dome'.*Did you mean 'done'\?"),
        (steps(("a", "SetValues", {"$on_error": "b"})), "goes to 'b'"),
        (steps(("a", "SetValues", {"$retries": "many"})), r"\$retries"),
        (steps(("a", "BackgroundProcess", {"flow": [{"key": "b", "name": "Nope"}]})), "no component 'Nope'"),
        (steps(contxt={}), r"unknown field `contxt`. Did you mean 'context'\?"),
        ({"key": "k", "flow": [{"key": "a"}]}, r"`name` - at `flow\[0\]`"),
        ({"key": "k", "flows": []}, r"Did you mean 'flow'\?"),
    ],
)
def test_a_bad_definition_is_refused_before_anything_runs(flow, message):
    with pytest.raises(DefinitionError, match=message):
        load_flow(flow)


def test_a_dangling_key_from_code_fails_its_step():
    with pytest.raises(FlowError, match=r"'a' .* goes to 'b'"):
        invoke(steps(("a", "Mark", {"next": "b"})), components=MARK)


async def test_an_endless_loop_hits_the_limit_while_other_runs_go_on():
    endless = asyncio.create_task(ainvoke(steps(("again", "NextComponent", {"next": "again"}))))
    await asyncio.sleep(0)
    assert (await ainvoke(steps(("a", "Mark")), components=MARK))["seen"] == ["a"]
    assert not endless.done()
    with pytest.raises(LimitError, match="100,000 steps"):
        await endless


def test_on_error_cannot_get_round_the_step_limit():
    flow = steps(
        ("a", "InvokeFlow", {"flow_definition": [{"key": "x", "name": "Mark"}], "$on_error": "a", "next": "a"})
    )
    with pytest.raises(LimitError, match="50 steps"):
        invoke(flow, components=MARK, limits=Limits(steps=50))


def test_endless_nesting_hits_the_limit():
    child = steps(("again", "InvokeFlow", {"flow_definition": "{{child}}"}))
    with pytest.raises(FlowError, match="nested more than 40 deep"):
        invoke(child, {"child": child})


@pytest.mark.parametrize("doubled", ["{{x}}{{x}}", ["{{x}}", "{{x}}"]])
def test_a_value_that_doubles_hits_the_limit(doubled):
    flow = steps(("a", "SetValues", {"values": {"x": doubled}}), ("b", "NextComponent", {"next": "a"}))
    with pytest.raises(LimitError, match="more than 1 MB"):
        invoke(flow, {"x": "seed"}, limits=Limits(value_bytes=2**20))


def test_invoke_says_what_a_flow_asks_for():
    with pytest.raises(PausedError, match="'q' asks for name"):
        invoke(steps(("q", "AskUser", {"question": "Who?", "target": "name"})))


async def test_blocking_invoke_works_inside_a_running_loop():
    assert invoke(steps(("a", "Mark")), components=MARK)["seen"] == ["a"]


async def test_a_plain_function_that_blocks_holds_up_no_other_run():
    release = threading.Event()
    slow = asyncio.create_task(ainvoke(steps(("s", "Slow")), components={"Slow": lambda *_: release.wait(20) and None}))
    await asyncio.sleep(0.01)
    assert (await ainvoke(steps(("a", "Mark")), components=MARK))["seen"] == ["a"]
    assert not slow.done()
    release.set()
    await slow


def test_a_retry_starts_again_from_the_last_context():
    tries = []

    def flaky(flow, component):
        flow.context["items"].append(len(tries))
        tries.append(dict(component.config))
        if len(tries) < 3:
            raise OSError("not yet")

    flow = steps(("a", "Flaky", {"$retries": 2, "$backoff": 0.001, "own": 1}), context={"items": []})
    assert invoke(flow, components={"Flaky": flaky})["items"] == [2]
    assert tries == [{"own": 1}] * 3


def test_a_timed_out_thread_leaves_no_mark_and_is_not_overlapped():
    spans = []

    def slow(flow, component):
        spans.append("in")
        time.sleep(0.3)
        flow.context["late"] = True
        log("late")
        spans.append("out")

    config = {"$timeout": 0.05, "$retries": 1, "$backoff": 0, "$on_error": "handle"}
    outputs = invoke(steps(("a", "Slow", config), ("no", "Mark"), ("handle", "Mark")), components=MARK | {"Slow": slow})
    assert spans[:3] == ["in", "out", "in"]
    assert outputs["seen"] == ["handle"]
    assert "timed out after 0.05 seconds" in outputs["error"]
    assert "late" not in outputs


@pytest.mark.parametrize("in_thread", [True, False])
async def test_a_question_passes_through_except_and_spends_no_retry_or_timeout(in_thread):
    tries = []

    def plain(flow, component):
        tries.append(1)
        try:
            flow.context["answer"] = ask("Sure?")
        except Exception:
            flow.context["swallowed"] = True

    async def awaiting(flow, component):
        tries.append(1)
        flow.context["answer"] = await ask("Sure?")

    flow = steps(("a", "Ask", {"$retries": 3, "$timeout": 0.2}))
    runner = create_runner(flow, components={"Ask": plain if in_thread else awaiting})
    assert not await runner.run()
    await asyncio.sleep(0.5)
    assert await runner.run({"answer": "yes"})
    assert (runner.outputs["answer"], tries, runner.error) == ("yes", [1], None)
    assert "swallowed" not in runner.outputs


def test_a_large_context_counts_towards_the_step_limit(monkeypatch):
    monkeypatch.setenv("NODE_ENGINE_LIMITS", "Steps = 1000, depth=5")
    ran = []

    async def grow(flow, component):
        ran.append(flow.context["items"].append("x" * 100_000))
        return "a"

    with pytest.raises(LimitError, match="1,000 steps"):
        invoke(steps(("a", "grow")), {"items": []}, components={"grow": grow}, store="sqlite:///runs.db")
    assert 50 < len(ran) < 100


@pytest.mark.parametrize("text", ["step=5", "steps=many", "100"])
def test_bad_limits_are_refused(text, monkeypatch):
    monkeypatch.setenv("NODE_ENGINE_LIMITS", text)
    with pytest.raises(EngineError, match=r"NODE_ENGINE_LIMITS.*steps=500000"):
        invoke(steps())


def test_endless_nesting_that_branches_hits_a_limit():
    again = [{"key": "again", "name": "InvokeFlow", "config": {"flow_definition": "{{itself}}"}}]
    flow = steps(("both", "Parallel", {"branches": [again, again], "$on_error": "both"}))
    with pytest.raises(EngineError, match="Does one call itself"):
        invoke(flow, {"itself": flow})
