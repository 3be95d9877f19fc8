"""Boards written briefly."""

import json
import re
from pathlib import Path

from support import collect

from node_engine import ainvoke, create_runner


def node(name, kind, ports=None, /, **more):
    return {"id": name, "type": kind, "configuration": (ports or {}) | more}


def board(*parts, **fields):
    """Nodes, and edges as text: `a>b` for control, `a.*>b`, `a.x>b` to the port of that name, or `a.x>b.y`."""
    edges = []
    for text in (part for part in parts if isinstance(part, str)):
        source, out, target, into = re.fullmatch(r"(\w+)(?:\.(.+))?>(\w+)(?:\.(.+))?", text).groups()
        ports = {"out": out, "in": into or (out != "*" and out)}
        edges.append({"from": source, "to": target} | {key: port for key, port in ports.items() if port})
    return {"nodes": [part for part in parts if isinstance(part, dict)], "edges": edges} | fields


def asks(name, *fields, **schemas):
    return node(name, "input", schema={"properties": {field: {"type": "string"} for field in fields} | schemas})


OUT = node("out", "output")


def single(kind, ports=None, /, **more):
    """A board of one node, whose ports are its outputs."""
    return board(node("it", kind, ports, **more), OUT, "it.*>out")


async def outputs(kind, ports=None, /, **more):
    return await ainvoke(single(kind, ports, **more))


async def finish(flow, values=None, **settings):
    runner = create_runner(flow, **settings)
    events = collect(runner)
    assert await runner.run(values)
    return runner, events


def save(name, definition):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(definition))
    return str(path)
