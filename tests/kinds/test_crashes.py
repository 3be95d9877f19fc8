"""For random flows of every kind, nested in each other, and random kills, the result is that of a clean run."""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

HERE = Path(__file__).parent
KINDS = ("steps", "board", "code", "dag")

# A flow is (kind, operations). An operation is a name, ("call", flow), or ("both", flow, flow).
simple = st.sampled_from(["work", "work", "ask", "store"])
flows = st.recursive(
    st.tuples(st.sampled_from(KINDS), st.lists(simple, min_size=1, max_size=3)),
    lambda inner: st.tuples(
        st.sampled_from(KINDS),
        st.lists(
            simple | st.tuples(st.just("call"), inner) | st.tuples(st.just("both"), inner, inner),
            min_size=1,
            max_size=3,
        ),
    ),
    max_leaves=4,
)
calls = st.tuples(st.just("call"), flows) | st.tuples(st.just("both"), flows, flows)


def expected(flow, value, notes):
    for op in flow[1]:
        match op:
            case "work":
                value += "w"
            case "ask":
                value += f"{len(value)}?"
            case "store":
                notes.append(value)
                value += "s"
            case ("call", inner):
                value = expected(inner, value, notes)
            case ("both", left, right):
                value = f"({expected(left, value, notes)}|{expected(right, value, notes)})"
    return value


def write(flow, folder, numbers):
    """The name of the file. Each stage of `plan` is one (op, argument), or two that run side by side."""
    kind, name = flow[0], f"flow{next(numbers)}"
    plan = [
        [(op, "")] if isinstance(op, str) else [("call", write(f, folder, numbers)) for f in op[1:]] for op in flow[1]
    ]
    (folder / f"{name}.yaml").write_text(json.dumps(globals()[f"as_{kind}"](plan, folder / f"{name}.py")))
    return f"{name}.yaml"


def as_steps(plan, _):
    def one(op, argument, into="value", **more):
        return {"name": "Operate", "config": {"op": op, "argument": argument, "into": into} | more}

    listed = []
    for number, stage in enumerate(plan):
        if len(stage) == 1:
            listed.append(one(*stage[0]))
        else:
            branches = [[one(*each, f"{side}{number}") | {"key": side}] for each, side in zip(stage, "lr", strict=True)]
            listed.append({"name": "Parallel", "config": {"branches": branches}})
            listed.append(one("join", f"{{{{r{number}}}}}", value=f"{{{{l{number}}}}}"))
    return {"key": "random", "flow": [each | {"key": str(number)} for number, each in enumerate(listed)]}


def graph(plan):
    """(name, op, argument, {port: the node that feeds it}), from "in" on."""
    last = "in"
    for number, stage in enumerate(plan):
        names = [f"n{number}{side}" for side, _ in zip("lr", stage, strict=False)]
        yield from ((name, *each, {"value": last}) for name, each in zip(names, stage, strict=True))
        last = f"n{number}j" if len(stage) == 2 else names[0]
        if len(stage) == 2:
            yield last, "join", "", dict(zip(("value", "argument"), names, strict=True))


def as_board(plan, _):
    nodes, edges = [{"id": "in", "type": "input"}, {"id": "out", "type": "output"}], []
    for name, op, argument, feeds in graph(plan):
        nodes.append(
            {"id": name, "type": "Operate", "configuration": {"op": op} | ({"argument": argument} if argument else {})}
        )
        edges += [{"from": source, "to": name, "out": "value", "in": port} for port, source in feeds.items()]
    return {"nodes": nodes, "edges": [*edges, {"from": nodes[-1]["id"], "to": "out", "out": "value", "in": "value"}]}


def as_dag(plan, _):
    nodes = []
    for name, op, argument, feeds in graph(plan):
        wired = {
            port: "${inputs.value}" if source == "in" else f"${{{source}.output}}" for port, source in feeds.items()
        }
        inputs = {"op": op, "argument": argument} | wired
        nodes.append({"name": name, "type": "python", "source": {"type": "code", "path": "node.py"}, "inputs": inputs})
    output = {"type": "string", "reference": f"${{{nodes[-1]['name']}.output}}"}
    return {"inputs": {"value": {"type": "string"}}, "outputs": {"value": output}, "nodes": nodes}


def as_code(plan, file):
    lines = ["import asyncio", "from operations import operate", "async def flow(value: str) -> dict:"]
    for stage in plan:
        made = [f"operate({op!r}, value, {argument!r})" for op, argument in stage]
        joined = f"operate('join', *await asyncio.gather({', '.join(made)}))"
        lines.append(f"    value = await {joined if len(made) == 2 else made[0]}")
    file.write_text("\n".join([*lines, "    return {'value': value}"]))
    return {"entry": f"{file.stem}:flow"}


NODE = """
import operations
from node_engine import tool

@tool
async def node(op: str, value: str, argument: str) -> str:
    return await operations.operate(op, value, argument)
"""


@pytest.mark.parametrize(("kind", "store"), [*((kind, "sqlite") for kind in KINDS), ("steps", "postgresql")])
def test_a_run_that_is_killed_ends_as_a_clean_one_would(kind, store, request):
    server = request.getfixturevalue("postgres") if store == "postgresql" else None

    @settings(max_examples=10)
    @given(calls, simple, st.lists(st.integers(0, 14), min_size=3, max_size=10))
    def check(call, last, fuses):
        flow, notes = (kind, ["work", call, last]), []
        value = expected(flow, "v", notes)
        with tempfile.TemporaryDirectory() as name, server.database() if server else nullcontext() as url:
            folder, config = Path(name), {"module": "operations", "class": "Operate"}
            shutil.copy(HERE / "operations.py", folder)
            (folder / "node.py").write_text(NODE)
            (folder / "registry.json").write_text(json.dumps([{"key": "Operate", "type": "module", "config": config}]))
            command = [HERE / "crashing.py", write(flow, folder, count()), url or "sqlite:///runs.db", *map(str, fuses)]
            done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, timeout=60)
            assert done.returncode == 0, done.stderr
            assert json.loads(done.stdout) == {"value": value, "notes": sorted(notes), "ends": ["end"], "error": None}
            keys = {}
            for path, key in map(str.split, (folder / "work.log").read_text().splitlines()):
                if key != "saved":
                    assert keys.setdefault(path, key) == key, "work repeated after it was saved, or under a new key"
                else:
                    keys[path] = key

    check()
