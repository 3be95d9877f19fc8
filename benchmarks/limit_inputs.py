"""The inputs of limits.py. Each function writes one of size `n` into the current folder, and says how to use it."""

import json
import os
import zipfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import chains

MB = 2**20
TEST = "flow test flow.json"


class Post(NamedTuple):
    path: str
    headers: dict


def write(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def post(path, body, headers=None):
    write(".body", body)
    return Post(path, headers or {})


def step(name, key="start", **config):
    return {"key": key, "name": name, "config": config}


def steps(*flow, **context):
    write("flow.json", {"key": "test", "context": context, "flow": flow or [step("SetValues")]})
    return TEST


def node(kind, **configuration):
    nodes = [{"id": "a", "type": kind, "configuration": configuration}, {"id": "b", "type": "output"}]
    write("flow.json", {"nodes": nodes, "edges": [{"from": "a", "to": "b", "out": "*"}]})
    return TEST


def code(body):
    write("job.py", f"import time\nfrom node_engine import *\n\n{body}\n")
    return "flow test job:job"


def batch(data, options=""):
    code("def job(text: str):\n    return {'size': len(text)}")
    return f"run create --flow job:job --data {data} {options}"


def document(name, context):
    """Its text is both JSON and YAML."""
    write(name, f'{{"key": "test", "context": {{"a": {context}}}, "flow": [{json.dumps(step("SetValues"))}]}}')
    return f"flow test {name}"


def request(value, path="/runs"):
    steps()
    return post(path, f'{{"flow": "flow.json", "inputs": {{"a": {value}}}}}')


def data(name, content):
    write(name, content)
    return batch(name)


def model(path):
    write(".env", f"OPENAI_MODEL=any\nOPENAI_API_KEY=not-a-real-key\nOPENAI_BASE_URL={os.environ['REMOTE']}/{path}")
    return node("model", prompt="Hello")


def text(n):
    return f'"{"x" * n}"'


def nested(n):
    return "[" * n + "]" * n


def many(n):
    return "[" + "[]," * (n - 1) + "[]]"


def aliases(n):
    """About 10 to the `n` values."""
    levels = ["&a0 0", *(f"&a{level + 1} [{f'*a{level}, ' * 10}]" for level in range(n))]
    return document("flow.yaml", f"[{', '.join(levels)}]")


def loop(n, *body, **context):
    count = step("SetValues", add={"turns": 1}, **dict(body))
    return steps(count, step("Branch", "more", **{"if": "turns", "less_than": n, "then": "start"}), turns=0, **context)


def board_loop(n):
    """A node that wakes itself `n` times over, each time that it runs."""
    nodes = [{"id": "a", "type": "passthrough", "metadata": {"tags": ["start"]}}]
    write("flow.json", {"nodes": nodes, "edges": [{"from": "a", "to": "a"}] * n})
    return TEST


def calls_itself(n):
    return code(f"async def job(n: int = {n}):\n    return n and await call_flow('job:job', {{'n': n - 1}})")


def backgrounds(n):
    start = step("BackgroundProcess", flow=[step("SetValues")])
    return steps(start, step("Repeat", "again", times=n - 1, next="exit"), step("NextComponent", "back", next="start"))


def workbook(rows):
    """An .xlsx with a header, and `rows` of XML below it."""
    main, links = "http://schemas.openxmlformats.org/spreadsheetml/2006/main", "http://schemas.openxmlformats.org"
    kinds = f"{links}/officeDocument/2006/relationships"
    link = f'<Relationships xmlns="{links}/package/2006/relationships"><Relationship Id="a" Type="{kinds}/%s" '
    with zipfile.ZipFile("data.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("_rels/.rels", link % "officeDocument" + 'Target="xl/workbook.xml"/></Relationships>')
        book.writestr("xl/_rels/workbook.xml.rels", link % "worksheet" + 'Target="sheet.xml"/></Relationships>')
        sheets = '<sheets><sheet name="s" sheetId="1" r:id="a"/></sheets>'
        book.writestr("xl/workbook.xml", f'<workbook xmlns="{main}" xmlns:r="{kinds}">{sheets}</workbook>')
        content = f"<sheetData>{cell('A', 1, 'text')}{rows}</sheetData>"
        book.writestr("xl/sheet.xml", f'<worksheet xmlns="{main}">{content}</worksheet>')
    return batch("data.xlsx")


def cell(column, row, value):
    return f'<row r="{row}"><c r="{column}{row}" t="inlineStr"><is><t>{value}</t></is></c></row>'


def parquet(n):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"text": [f"row {number}" for number in range(n)]}), "data.parquet")
    return batch("data.parquet")


def chain(kind, n, command="test"):
    chains.write(".", n)
    return f"flow {command} {chains.KINDS[kind]}" + " --inputs message=Hello" * (command == "test")


def dag(nodes, **inputs):
    write("same.py", "from node_engine import tool\n\n@tool\ndef same(value):\n    return value\n")
    tool = {"type": "python", "source": {"type": "code", "path": "same.py"}}
    nodes = [tool | {"name": f"n{number}", "inputs": {"value": value}} for number, value in enumerate(nodes)]
    write("flow.dag.yaml", {"inputs": inputs, "outputs": {"a": {"reference": "${n0.output}"}}, "nodes": nodes})
    return "flow test flow.dag.yaml"


def prompt(template):
    write("prompt.jinja2", template)
    nodes = [{"name": "n", "type": "prompt", "source": {"type": "code", "path": "prompt.jinja2"}}]
    write("flow.dag.yaml", {"outputs": {"a": {"reference": "${n.output}"}}, "nodes": nodes})
    return "flow test flow.dag.yaml"


def prompty(n):
    write("a.prompty", "---\ninputs:\n  a: {type: string}\n---\n" + "user:\nHello, {{a}}.\n" * n)
    return "flow validate a.prompty"


def registry(n):
    write("part.py", "def part(flow, component):\n    pass\n")
    entry = {"type": "module", "config": {"module": "part", "class": "part"}}
    write("registry.json", [entry | {"key": f"part{number}"} for number in range(n)])
    return steps(step("part0"))


def variables(n):
    write(".env", "".join(f"NAME_{number}=value\n" for number in range(n)))
    return steps()


def conversation(n):
    chains.write(".", 1)
    messages = [{"role": ("user", "assistant")[number % 2], "content": f"Turn {number}"} for number in range(n | 1)]
    return post("/v1/chat/completions", {"model": chains.KINDS["code"], "messages": messages})


def drawing(n):
    nodes = [{"id": str(number)} for number in range(n // 2 + 1)]
    edges = [{"source": str(number), "target": str(number + 1)} for number in range(n // 2)]
    return post("/pages/layout", {"nodes": nodes, "edges": edges})


def inline(n):
    return post("/invoke", {"key": "a", "flow": [step("SetValues", f"s{i}", values={f"v{i}": i}) for i in range(n)]})


def mapped(n):
    nodes = [{"id": "in", "type": "input"}, {"id": "out", "type": "output"}]
    return node(
        "map",
        list=[*range(n)],
        board={"nodes": nodes, "edges": [{"from": "in", "to": "out", "out": "item", "in": "item"}]},
    )


def maps_itself(n):
    return node("map", list=[*range(n)], board="flow.json")


def script(source):
    return node("runJavascript", code=f"function run() {{ {source} }}")


def fetch(path):
    return node("fetch", url=f"{os.environ['REMOTE']}/{path}")


def sleeper(n):
    write("data.jsonl", {"seconds": n})
    code("def job(seconds: float):\n    time.sleep(seconds)")
    return "run create --flow job:job --data data.jsonl --timeout 1"


# name: (what writes the input, a size just past the limit, one far past it, what the refusal must say)
LIMITS = {
    "file size": (lambda n: document("flow.json", text(n)), 32 * MB, 320 * MB, "32 MB"),
    "JSON nesting": (lambda n: document("flow.json", nested(n)), 129, 10**6, "128 deep"),
    "JSON number": (lambda n: document("flow.json", "9" * n), 4301, 10**7, "huge number"),
    "YAML nesting": (lambda n: document("flow.yaml", nested(n)), 129, 10**6, "128 deep|nesting depth"),
    "YAML values": (lambda n: document("flow.yaml", many(n)), 10**6, 10**7, "1,000,000 values"),
    "YAML aliases": (aliases, 6, 30, "1,000,000 values"),
    "request size": (lambda n: request(text(n)), 32 * MB, 320 * MB, "32 MB"),
    "request size, MCP": (lambda n: request(text(n), "/mcp"), 32 * MB, 320 * MB, "32 MB"),
    "request values": (lambda n: request(many(n)), 10**6, 10**7, "1,000,000 values"),
    "request nesting": (lambda n: request(nested(n)), 129, 900_000, "128 deep"),
    "request headers": (lambda n: post("/runs", {}, {"X-Note": "x" * n}), 2**16, 20 * MB, "64 KB"),
    "request key": (
        lambda n: steps() and post("/runs", {"flow": "flow.json"}, {"Idempotency-Key": "x" * n}),
        256,
        30_000,
        "255 char",
    ),
    "drawing": (drawing, 60_000, 300_000, "60,000 nodes"),
    "steps": (loop, 50_001, 10**9, "100,000 steps"),
    "steps, appending": (lambda n: loop(n, ("append", {"list": "item"})), 50_001, 10**9, "100,000 steps"),
    "steps, of a board": (board_loop, 1, 1000, "100,000"),
    "depth": (calls_itself, 41, 10**6, "40 deep"),
    "nested": (lambda n: steps(step("Parallel", branches=["flow.json"] * n)), 2, 1000, "too deep|40 deep"),
    "nested, of a board": (maps_itself, 2, 1000, "too deep|40 deep"),
    "background": (backgrounds, 1001, 10**6, "1,000 background"),
    "value, placeholders": (
        lambda n: steps(step("SetValues", values={"b": "{{a}}" * n}), a="x" * MB),
        65,
        10**5,
        "64 MB",
    ),
    "value, template": (lambda n: node("promptTemplate", template="{{a}}" * n, a="x" * MB), 65, 10**5, "value_bytes"),
    "value, generator": (
        lambda n: code(f"def job():\n    yield from ('x' * 2**16 for _ in range({n}))"),
        1025,
        10**9,
        "value_bytes",
    ),
    "value, nesting": (
        lambda n: code(f"def job():\n    a = []\n    for _ in range({n}):\n        a = [a]\n    return a"),
        129,
        10**5,
        "128 deep",
    ),
    "script time": (
        lambda n: script(f"for (const end = Date.now() + {n}000; Date.now() < end;);"),
        30,
        10**6,
        "5 seconds",
    ),
    "script memory": (lambda n: script(f"return new Uint8Array({n}).fill(1).length"), 257 * MB, 2000 * MB, "256 MB"),
    "script result": (lambda n: script(f"return 'x'.repeat({n})"), 65 * MB, 1000 * MB, "value_bytes|script_bytes"),
    "JSONata time": (
        lambda n: node("jsonata", expression=f"$count([1..{n}].($count([1..{n}])))"),
        10**5,
        10**6,
        "5 seconds",
    ),
    "XML nesting": (lambda n: node("xmlToJson", xml="<a>" * n + "</a>" * n), 61, 10**6, "60 deep"),
    "retries": (lambda n: steps(step("SetValues", **{"$retries": n})), 101, 10**9, "<= 100"),
    "agent turns": (lambda n: steps(step("Agent", prompt="Hello", max_turns=n)), 201, 10**9, "<= 200"),
    "reply size": (lambda n: fetch(f"bytes/{n}"), 64 * MB + 1, 10**12, "64 MB"),
    "reply size, of a definition": (
        lambda n: f"flow test {os.environ['REMOTE']}/bytes/{n}/a.json",
        64 * MB + 1,
        10**12,
        "(32|64) MB",
    ),
    "reply size, of a model": (lambda n: model(f"events/{n}"), 64 * MB + 1, 10**12, "64 MB"),
    "redirects": (lambda n: fetch(f"hops/{n}"), 11, 10**6, "10 redirects"),
    "wait for a model": (lambda n: model(f"wait/{n}"), 601, 10**6, "600 s"),
    "row size, JSONL": (lambda n: data("data.jsonl", f'{{"text": {text(n)}}}'), 64 * MB + 1, 640 * MB, "64 MB"),
    "row size, CSV": (lambda n: data("data.csv", f"text\n{text(n)}\n"), 64 * MB + 1, 640 * MB, "64 MB"),
    "row size, workbook": (lambda n: workbook(cell("A", 2, "x" * n)), 64 * MB + 1, 640 * MB, r"\d+ MB"),
    "sheet area": (lambda n: workbook(cell("A", 2, "x") + cell("XFD", n, "x")), 10_000, 10**6, "cells|columns"),
    "row nesting": (lambda n: data("data.jsonl", f'{{"text": {nested(n)}}}'), 129, 10**6, "too deep|128 deep"),
    "batch name": (lambda n: data("data.csv", "text\na\n") + f" --name {'x' * n}", 201, 10**5, "200 char"),
    "batch concurrency": (lambda n: data("data.csv", "text\na\n") + f" --concurrency {n}", 10_001, 10**9, "10,?000"),
    "line timeout": (sleeper, 2, 10**6, "timed out after 1 s"),
}

# name: (what writes the input, a usual size)
JOBS = {
    **{f"nodes, {kind}": (partial(chain, kind), 200) for kind in chains.KINDS},
    **{f"validate, {kind}": (partial(chain, kind, command="validate"), 200) for kind in ("steps", "board", "dag")},
    "JSON values": (lambda n: document("flow.json", many(n)), 9000),
    "YAML values": (lambda n: document("flow.yaml", many(n)), 4000),
    "registry": (registry, 200),
    ".env": (variables, 50),
    "prompty": (prompty, 100),
    "Jinja template": (lambda n: prompt("Hello, {{ 1 + 1 }}.\n" * n), 100),
    "wide DAG": (lambda n: dag(range(n)), 100),
    "Parallel": (lambda n: steps(step("Parallel", branches=[[step("SetValues", append={"a": 1})]] * n)), 100),
    "map": (mapped, 200),
    "XML": (lambda n: node("xmlToJson", xml=f"<a>{'<b>text</b>' * n}</a>"), 1000),
    "placeholders": (lambda n: steps(step("SetValues", values={"b": "{{a}} {{ " * n}), a="x"), 2000),
    "chunks": (lambda n: code(f"def job():\n    yield from ['word '] * {n}"), 2000),
    "log lines": (lambda n: code(f"def job():\n    for n in range({n}):\n        log(str(n), 'debug')"), 2000),
    "storage": (
        lambda n: code(f"async def job():\n    for n in range({n}):\n        await storage.append('a', n)"),
        200,
    ),
    "JSONL rows": (lambda n: data("data.jsonl", '{"text": "row"}\n' * n), 500),
    "JSON rows": (lambda n: data("data.json", [{"text": "row"}] * n), 500),
    "CSV rows": (lambda n: data("data.csv", "text\n" + "row\n" * n), 500),
    "CSV columns": (
        lambda n: data("data.csv", "text" + "".join(f",c{i}" for i in range(n)) + f"\na{',1' * n}" * 10),
        200,
    ),
    "workbook rows": (lambda n: workbook("".join(cell("A", row + 2, "row") for row in range(n))), 500),
    "parquet rows": (parquet, 500),
    "request text": (lambda n: request(text(n)), 300_000),
    "request values": (lambda n: request(many(n)), 4000),
    "request steps": (inline, 50),
    "request messages": (conversation, 500),
    "drawing": (drawing, 500),
    "Markdown": (lambda n: post("/pages/markdown", {"texts": ["Some *text*, [a](b) and `code`. " * n]}), 200),
}
