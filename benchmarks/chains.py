"""One chat flow in each of the four kinds: a chain of nodes, each of which moves the message's first letter last."""

import json
from pathlib import Path

KINDS = {"steps": "steps.json", "board": "board.json", "code": "code/flow.flex.yaml", "dag": "dag/flow.dag.yaml"}

TURN = "async def turn(text: str) -> str:\n    return text[1:] + text[:1]\n"
PARTS = """
from node_engine import handler

class Turn:
    async def execute(self, flow, component):
        text = flow.context.get("response") or flow.context["message"]
        flow.context["response"] = text[1:] + text[:1]

@handler
async def turn(text):
    return {"text": text[1:] + text[:1]}
"""
CODE = f"""
from node_engine import step

@step
{TURN}
async def chain(message: str, chat_history: list = []) -> dict:
    for _ in range(NODES):
        message = await turn(message)
    return {{"response": message}}
"""


def turned(text, nodes):
    return text[nodes % len(text) :] + text[: nodes % len(text)]


def write(folder, nodes):
    names = [f"n{number}" for number in range(nodes)]
    ask = {"id": "in", "type": "input", "configuration": {"schema": {"properties": {"message": {"type": "string"}}}}}
    ports = zip(
        ["in", *names], [*names, "out"], ["message", *["text"] * nodes], [*["text"] * nodes, "response"], strict=True
    )
    sources = ["${inputs.message}", *(f"${{{name}.output}}" for name in names)]
    tool = {"type": "python", "source": {"type": "code", "path": "turn.py"}}
    files = {
        "parts.py": PARTS,
        "registry.json": [
            {"key": key, "type": "module", "config": {"module": "parts", "class": key}} for key in ("Turn", "turn")
        ],
        "steps.json": {"key": "chain", "context": {"message": ""}, "flow": [{"key": n, "name": "Turn"} for n in names]},
        "board.json": {
            "nodes": [ask, *({"id": name, "type": "turn"} for name in names), {"id": "out", "type": "output"}],
            "edges": [dict(zip(("from", "to", "out", "in"), edge, strict=True)) for edge in ports],
        },
        "code/chain.py": CODE.replace("NODES", str(nodes)),
        "code/flow.flex.yaml": "entry: chain:chain",
        "dag/turn.py": f"from node_engine import tool\n\n@tool\n{TURN}",
        "dag/flow.dag.yaml": {
            "inputs": {"message": {"type": "string", "is_chat_input": True}},
            "outputs": {"response": {"type": "string", "reference": sources[-1], "is_chat_output": True}},
            "nodes": [
                tool | {"name": name, "inputs": {"text": text}} for name, text in zip(names, sources, strict=False)
            ],
        },
    }
    for name, content in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(content if isinstance(content, str) else json.dumps(content))
