"""Whatever has no end of its own meets a limit."""

import asyncio

import pytest
from boards_support import OUT, board, node, outputs, single

from node_engine import EngineError, FlowError, Limits, ainvoke, create_runner

QUICK = Limits(script_seconds=0.4, script_bytes=32 * 2**20)
ENDLESS = "() => { for (;;) try { for (;;); } catch {} }"


@pytest.mark.parametrize(
    ("kind", "ports"),
    [
        ("runJavascript", {"code": ENDLESS}),
        ("runJavascript", {"code": "async () => { for (;;) await 0 }"}),
        ("runJavascript", {"code": "() => /(a+)+$/.test('a'.repeat(99) + 'b')"}),
        ("jsonata", {"expression": "($f := function($n) { $f($n + 1) }; $f(0))"}),
        ("jsonata", {"expression": "$contains($pad('', 99, 'a') & 'b', /(a+)+$/)"}),
        ("validateJson", {"json": f'"{"a" * 99}b"', "schema": {"pattern": "(a+)+$"}}),
    ],
)
async def test_an_endless_script_is_stopped_and_the_next_one_runs(kind, ports):
    with pytest.raises(FlowError, match="script_seconds"):
        await ainvoke(single(kind, ports), limits=QUICK)
    assert await outputs("jsonata", expression="1 + 1") == {"result": 2}


@pytest.mark.parametrize(
    ("kind", "ports", "said"),
    [
        ("runJavascript", {"code": "() => new Promise(() => {})"}, "nothing will ever settle"),
        ("runJavascript", {"code": "() => { for (const a = []; ; ) a.push(new Array(1e5).fill(0)) }"}, "memory"),
        ("runJavascript", {"code": "() => { for (const a = []; ; ) a.push({}) }"}, "memory"),
        ("runJavascript", {"code": "function run() { return run() + 1 }"}, "stack"),
        ("runJavascript", {"code": "() => { let a = []; for (let i = 0; i < 200; i++) a = [a]; return a }"}, "nested"),
        ("runJavascript", {"code": "() => 'x'.repeat(2 ** 21)"}, "value_bytes"),
        ("jsonata", {"expression": "($f := function($s) { $f($s & $s) }; $f('ab'))"}, "memory"),
        ("jsonata", {"expression": "($f := function($n) { 1 + $f($n) }; $f(0))"}, "recursion"),
    ],
)
async def test_a_script_that_grows_without_end_fails(kind, ports, said):
    with pytest.raises(FlowError, match=said):
        await ainvoke(single(kind, ports), limits=Limits(script_bytes=32 * 2**20, value_bytes=2**20))


async def test_a_map_does_not_multiply_the_time_limit():
    with pytest.raises(FlowError, match="script_seconds"):
        await ainvoke(single("map", list=[0] * 2000, board=single("runJavascript", code=ENDLESS)), limits=QUICK)


async def test_other_runs_go_on_beside_endless_scripts_and_cancelling_stops_those():
    flow = single("map", list=[0] * 50, board=single("runJavascript", code=ENDLESS))
    runner, started = create_runner(flow, limits=Limits(script_seconds=3600)), asyncio.Event()
    runner.add_event_listener("nodestart", lambda event: event.path == (1, 49, 1) and started.set())
    for _ in range(5):  # more in all than there may be workers, so each must have been let go
        started.clear()
        runner.start()
        await started.wait()
        assert await outputs("runJavascript", code="() => 1") == {"result": 1}
        assert runner.running()
        await runner.cancel()


def loop(kind, ports, *edges):
    return board(node("seed", "passthrough", v="xx"), node("it", kind, ports), "seed.v>it", *edges)


@pytest.mark.parametrize(
    ("flow", "said"),
    [
        (loop("passthrough", {}, "it.v>it"), "100,000 steps"),
        (loop("passthrough", {}, *["it.v>it"] * 5000), "100,000 steps"),
        (loop("promptTemplate", {"template": "{{v}}{{v}}"}, "it.text>it.v"), "value_bytes"),
        (loop("urlTemplate", {"template": "{v}" * 300}, "it.url>it.v"), "value_bytes"),
        (loop("append", {"accumulator": [], "w": 0}, "it.accumulator>it.v", "it.accumulator>it.w"), "value_bytes"),
        (loop("append", {"accumulator": []}, "it.accumulator>it.v"), "nested"),
        (loop("slot", {}, "it.$error>it.v"), "nested"),
        (single("#f") | {"graphs": {"f": single("#f")}}, "nested more than 40"),
        (single("#f") | {"graphs": {"f": single("map", list=[1, 2, 3], board="#f")}}, "call itself without end"),
    ],
)
async def test_an_endless_board_meets_a_limit(flow, said):
    with pytest.raises(EngineError, match=said):
        await ainvoke(flow, limits=Limits(value_bytes=2**20))


async def test_a_large_map_records_its_list_once(tmp_path):
    each = board(node("in", "input"), OUT, "in.index>out")
    items = [f"{number} " * 30 for number in range(300)]
    runner, seen = create_runner(single("map", list=items, board=each), store=f"sqlite:///{tmp_path}/runs.db"), []
    runner.add_event_listener("nodeend", lambda event: event.node["id"] == "in" and seen.append(event.outputs))
    await runner.run()
    assert runner.outputs == {"list": [{"index": index} for index in range(300)]}
    assert all(ports.keys() == {"item", "index"} for ports in seen)
    reads = board(node("in", "input"), node("n", "size"), OUT, "in.list>n.items", "n.result>out")
    settings = {"store": f"sqlite:///{tmp_path}/runs.db", "kits": [{"size": lambda items: len(items)}]}
    assert await ainvoke(single("map", list=items, board=reads), **settings) == {"list": [{"result": 300}] * 300}


async def test_a_large_value_counts_as_several_steps():
    flow = single("promptTemplate", template="{{v}}" * 100, v="x" * 10_000)
    with pytest.raises(EngineError, match="50 steps"):
        await ainvoke(flow, limits=Limits(steps=50))
