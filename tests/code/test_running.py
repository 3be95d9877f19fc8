"""Calling functions, classes and instances, and what their results become."""

import asyncio
import os
import sqlite3
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from itertools import count
from pathlib import Path

import pydantic
import pytest
from flow_support import flex, recording_model, write
from support import collect, of_type, steps

import node_engine as ne
from node_engine import EngineError, FlowError, Limits, ainvoke, create_runner, invoke, load_flow
from node_engine.models.connections import CustomConnection, OpenAIConnection, OpenAIModelConfiguration
from node_engine.models.stored import save_connection


@dataclass
class Pair:
    left: object
    right: object = None


class Model(pydantic.BaseModel):
    day: date


class Scale:
    def __init__(self, factor: int, exact: bool = False):
        self.factor, self.exact, self.calls = factor, exact, 0

    def __call__(self, n: int):
        self.calls += 1
        return {"scaled": n * self.factor, "exact": self.exact, "calls": self.calls}


@pytest.mark.parametrize(
    ("returned", "outputs"),
    [
        (None, {"output": None}),
        ([1, (2,)], {"output": [1, [2]]}),
        (Pair(Pair(1), [Pair(2)]), {"left": {"left": 1, "right": None}, "right": [{"left": 2, "right": None}]}),
        (Model(day=date(2024, 1, 2)), {"day": "2024-01-02"}),
        (Counter("aa"), {"a": 2}),
        (Pair(iter("ab"), 1), {"left": "ab", "right": 1}),
    ],
)
def test_results_become_the_same_outputs_recorded_or_not(returned, outputs):
    from copy import deepcopy

    assert invoke(lambda: deepcopy(returned)) == outputs
    assert invoke(lambda: deepcopy(returned), store="sqlite:///runs.db") == outputs


@pytest.mark.parametrize("value", [{1}, {1: 2}, float("nan"), b"", date(2024, 1, 2), sys.__stdin__])
def test_a_recorded_run_refuses_what_json_cannot_hold(value):
    with pytest.raises(FlowError, match=r"'<lambda>'.*outputs\.a\[0\]\.left is"):
        invoke(lambda: {"a": [Pair(value)]}, store="sqlite:///runs.db")


def test_a_circular_result_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(FlowError, match="circular"):
        invoke(lambda: loop, store="sqlite:///runs.db")


def numbers(n: int):
    yield from range(n)


async def async_numbers(n: int):
    for number in range(n):
        yield number


async def returns_plain_generator(n: int):
    return numbers(n)


@pytest.mark.parametrize("flow", [numbers, async_numbers, returns_plain_generator, lambda n: async_numbers(n)])
async def test_generators_stream(flow):
    runner = create_runner(flow)
    events = collect(runner)
    assert await runner.run({"n": 3})
    told = [event.type for event in events]
    assert told == [
        "start",
        "graphstart",
        "nodestart",
        "preview",
        *["chunk"] * 3,
        "nodeend",
        "output",
        "graphend",
        "end",
    ]
    assert [(chunk.field, chunk.text) for chunk in of_type(events, "chunk")] == [("output", text) for text in "012"]
    assert runner.outputs == {"output": "012"}


async def test_cancelling_keeps_the_chunks_and_closes_the_generator():
    go_on, closed = threading.Event(), threading.Event()

    def flow():
        try:
            yield from "abcde"
            go_on.wait()
            yield from count()
        finally:
            closed.set()

    runner = create_runner(flow)
    events = []
    async for event in runner:
        events.append(event)
        if event.type == "chunk" and event.text == "e":
            await runner.cancel()
    go_on.set()
    assert await asyncio.to_thread(closed.wait, 30)
    assert [event.type for event in events[-6:]] == [*["chunk"] * 5, "error"]


@pytest.mark.parametrize("flow", [numbers, async_numbers])
def test_an_endless_generator_meets_a_limit(flow):
    with pytest.raises(FlowError, match="value_bytes"):
        invoke(flow, {"n": 10**12}, limits=Limits(value_bytes=10_000))


def test_sys_exit_fails_only_the_run():
    with pytest.raises(FlowError, match="SystemExit"):
        invoke(lambda: sys.exit(3))


async def test_a_flow_cannot_change_its_inputs_or_events():
    history = [1]
    runner = create_runner(lambda items: items.append(2) or items)
    events = collect(runner)
    await runner.run({"items": history})
    assert (history, of_type(events, "nodestart")[0].inputs, runner.outputs) == (
        [1],
        {"items": [1]},
        {"output": [1, 2]},
    )


def test_one_instance_serves_all_runs_of_a_loaded_flow():
    flow = load_flow(Scale, init={"factor": "3"})
    assert invoke(flow, {"n": 2}) == {"scaled": 6, "exact": False, "calls": 1}
    assert invoke(flow, {"n": 2})["calls"] == 2
    assert invoke(Scale(5), {"n": 2})["scaled"] == 10


@pytest.mark.parametrize("name", ["init.json", "init.jsonl", "init.yaml"])
def test_init_from_a_file(name):
    Path(name).write_text('{"factor": 4, "exact": true}\n')
    assert invoke(Scale, {"n": 2}, init=name) == {"scaled": 8, "exact": True, "calls": 1}


@pytest.mark.parametrize(
    ("flow", "init", "says"),
    [
        (Scale, None, "init value 'factor' is missing"),
        (Scale, {"factor": 1, "exakt": True}, "Did you mean 'exact'"),
        (Scale, {"factor": "hunter2"}, r"'factor' does not fit int"),
        (Scale, ["factor"], "mapping"),
        (numbers, {"n": 1}, "takes no init value 'n'"),
    ],
)
def test_bad_init_is_named(flow, init, says):
    with pytest.raises(EngineError, match=says) as raised:
        invoke(flow, {"n": 1}, init=init)
    assert "hunter2" not in str(raised.value)


def test_only_a_class_given_as_an_object_takes_objects():
    class Holds:
        def __init__(self, thing):
            self.thing = thing

        def __call__(self):
            return type(self.thing).__name__

    assert invoke(Holds, init={"thing": threading.Event()}) == {"output": "Event"}
    with pytest.raises(EngineError, match="'thing' is of type Event"):
        load_flow(flex("class flow:\n    def __call__(self): ..."), init={"thing": threading.Event()})


def test_init_takes_connections_and_model_configurations():
    save_connection(CustomConnection({"token": "t0ken-of-the-shop"}, {"root": "v1"}, name="shop"))
    save_connection(OpenAIConnection("key-of-the-model", base_url="http://127.0.0.1:1/v1", name="local"))

    class Shop(CustomConnection):
        root: str = "v0"

    class Flow:
        def __init__(self, shop: Shop, model: OpenAIModelConfiguration, spare: CustomConnection | None = None):
            self.seen = [shop.root, shop.secrets["token"], model.base_url, model.model, spare]

        def __call__(self):
            return self.seen

    init = {"shop": "shop", "model": '{"connection": "local", "model": "small"}'}
    assert invoke(Flow, init=init)["output"] == ["v1", "t0ken-of-the-shop", "http://127.0.0.1:1/v1", "small", None]
    with pytest.raises(EngineError, match="Did you mean 'shop'"):
        invoke(Flow, init=init | {"shop": "shoop"})


async def test_each_replica_has_an_instance_and_a_thread_of_its_own():
    class Database:
        def __init__(self):
            self.connection = sqlite3.connect(":memory:")  # refuses any other thread

        def __call__(self):
            yield from self.connection.execute("select ?", [f"{id(self)} {threading.get_ident()}"]).fetchone()

    flow = load_flow(Database)
    replicas = [flow.replica() for _ in range(3)]
    rounds = [await asyncio.gather(*map(ainvoke, replicas)) for _ in range(3)]
    assert rounds[0] == rounds[1] == rounds[2]
    assert len({word for outputs in rounds[0] for word in outputs["output"].split()}) == 6


async def test_replicas_copy_an_instance_or_else_take_turns_with_it():
    original = Scale(2)
    flow = load_flow(original)
    assert [(await ainvoke(flow.replica(), {"n": 1}))["calls"] for _ in range(2)] == [1, 1]
    assert original.calls == 0

    class Locked:
        def __init__(self):
            self.lock = threading.Lock()

        async def __call__(self):
            free = self.lock.acquire(blocking=False)
            await asyncio.sleep(0)
            self.lock.release()
            return free

    flow = load_flow(Locked())
    assert await asyncio.gather(*(ainvoke(flow.replica()) for _ in range(4))) == [{"output": True}] * 4


def test_two_threads_invoke_relative_paths_and_share_no_module_or_folder():
    here, path, meeting = Path.cwd(), list(sys.path), threading.Barrier(2)
    for name in "ab":
        code = "import os, helper\ndef flow(meeting):\n    meeting.wait(30)\n    return [helper.NAME, os.getcwd()]"
        write({"helper.py": f"NAME = '{name}'"}, flex(code, folder=name))
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda name: invoke(name, {"meeting": meeting})["output"], "ab"))
    assert results == [["a", str(here)], ["b", str(here)]]
    assert sys.path == path and "helper" not in sys.modules


async def test_a_shared_process_keeps_its_environment_and_says_so():
    runner = create_runner(flex("import os\ndef flow(): return os.getenv('STAGE')", environment_variables={"STAGE": 1}))
    events = collect(runner)
    await runner.run()
    assert runner.outputs == {"output": None} and "STAGE" not in os.environ
    assert "STAGE" in of_type(events, "log")[0].message


def test_a_code_flow_nests_in_every_other_kind():
    child = flex("class flow:\n    def __call__(self, n: int): return {'twice': 2 * n}")
    parent = steps(("call", "InvokeFlow", {"flow_definition": str(child)}))
    assert invoke(parent, {"n": "2"})["twice"] == 4
    board = {
        "nodes": [
            {"id": "in", "type": "input"},
            {"id": "call", "type": "invoke", "configuration": {"$board": str(child / "flow.flex.yaml")}},
            {"id": "out", "type": "output"},
        ],
        "edges": [{"from": "in", "to": "call", "out": "*"}, {"from": "call", "to": "out", "out": "*"}],
    }
    assert invoke(board, {"n": 3}) == {"twice": 6}

    class Parent:
        def __init__(self, start: int):
            self.start = start

        def __call__(self):
            return ne.call_flow(board, {"n": ne.call_flow(child, {"n": self.start})["twice"]})

    assert invoke(Parent, init={"start": 2}) == {"twice": 8}


def test_a_prompty_is_a_flow():
    with recording_model() as (url, seen):
        text = f"""\
            ---
            model:
              configuration: {{model: small, base_url: "{url}"}}
            inputs:
              n: {{type: int}}
              tone: {{type: string, default: kind}}
            ---
            user:
            {{{{n + 1}}}} {{{{tone}}}} {{{{extra}}}}
        """
        file = write({"ask.prompty": text}) / "ask.prompty"
        assert invoke(file, {"n": "1", "extra": "2.50"}) == {"output": "fine"}
    assert seen[0]["messages"] == [{"role": "user", "content": "2 kind 2.50"}]
    assert load_flow(file).signature().inputs["required"] == ["n"]


async def test_an_async_classs_init_leaves_the_loop_free():
    began, allowed = threading.Event(), threading.Event()

    class Slow:
        def __init__(self):
            began.set()
            self.loop, self.free = asyncio.get_event_loop(), allowed.wait(5)
            self.word = asyncio.run(asyncio.sleep(0, "set up"))

        async def __call__(self):
            return [self.free, self.loop is asyncio.get_running_loop(), self.word]

    running = asyncio.ensure_future(ainvoke(Slow))
    await asyncio.to_thread(began.wait, 5)
    allowed.set()
    assert await running == {"output": [True, True, "set up"]}


def test_a_pickle_finds_the_classes_of_the_flows_own_modules(monkeypatch):
    code = """
        import pickle
        import scorer

        def flow():
            return pickle.loads(b"cscorer\\nScorer\\n.") is scorer.Scorer
    """
    monkeypatch.setitem(sys.modules, "scorer", None)  # so that it is taken out again
    for name in "ab":
        assert invoke(write({"scorer.py": "class Scorer: ..."}, flex(code, folder=name))) == {"output": True}


def test_a_value_that_does_not_fit_is_named_by_its_keys():
    def flow(scores: dict[str, list[dict[str, int]]]): ...

    with pytest.raises(EngineError, match=r"at `\['b'\]\[1\]\['y'\]`"):
        invoke(flow, {"scores": {"a": [{"x": 1}], "b": [{}, {"x": 1, "y": "many"}]}})
