"""Writes one chat flow in every kind, for each job. Its node `note` notes the message, and `act` does the job.

A kind that has a node of its own for the job uses that. Otherwise `act` is the function in kinds/abilities.py.
"""

import json
from pathlib import Path

KINDS = {"steps": "steps.json", "board": "board.json", "code": "code/flow.flex.yaml", "dag": "dag/flow.dag.yaml"}
JOBS = ("echo", "ask", "secret", "store", "model", "agent")
AGENT = {"tools": ["get_time"]}
INCLUDES = {"additional_includes": ["../../abilities.py"]}

CODE = """
from abilities import act, note

class Chat:
    async def __call__(self, message: str, chat_history: list = []) -> dict:
        return {{"response": await act(note(message), {job!r})}}

    def __aggregate__(self, results):
        return {{"replies": len(results)}}
"""
TOOL = """
import abilities
from node_engine import log_metric, tool

@tool
async def run({}):
    return {}
"""


def asks_for(name):
    return {"schema": {"properties": {name: {"type": "string"}}, "required": [name]}}


def step_flow(job):
    name, config = {
        "ask": ("AskUser", {"question": "Who?", "target": "response"}),
        "agent": ("Agent", AGENT),
        "call": ("InvokeFlow", {"flow_definition": job.removeprefix("call ")}),
    }.get(job.split()[0], ("act_step", {"job": job}))
    flow = [{"key": "note", "name": "note_step"}, {"key": "act", "name": name, "config": config}]
    return {"steps.json": {"key": "chat", "context": {"message": ""}, "flow": flow}}


def board(job):
    kind, configuration, takes, gives = {
        "ask": ("input", asks_for("answer"), "message", "answer"),
        "secret": ("secrets", {"keys": ["SHOP_KEY"]}, "message", "SHOP_KEY"),
        "model": ("model", {"max_tokens": 8}, "prompt", "text"),
        "agent": ("Agent", AGENT, "message", "response"),
        "call": ("invoke", {"$board": job.removeprefix("call ")}, "message", "response"),
    }.get(job.split()[0], ("act_node", {"job": job}, "message", "response"))
    nodes = [
        {"id": "in", "type": "input", "configuration": asks_for("message")},
        {"id": "note", "type": "note_node"},
        {"id": "act", "type": kind, "configuration": configuration},
        {"id": "out", "type": "output"},
    ]
    edges = [
        {"from": "in", "out": "message", "to": "note", "in": "message"},
        {"from": "note", "out": "message", "to": "act", "in": takes},
        {"from": "act", "out": gives, "to": "out", "in": "response"},
    ]
    return {"board.json": {"nodes": nodes, "edges": edges}}


def code_flow(job):
    return {"code/bot.py": CODE.format(job=job), "code/flow.flex.yaml": {"entry": "bot:Chat"} | INCLUDES}


def dag(job):
    def node(name, **inputs):
        return {"name": name, "type": "python", "source": {"type": "code", "path": f"{name}.py"}, "inputs": inputs}

    act = node("act", message="${note.output}", job=job)
    if job == "model":
        act = node("act", message="${note.output}", max_tokens=8)
        act |= {"type": "llm", "api": "chat", "connection": "local", "source": {"type": "code", "path": "act.jinja2"}}
    definition = {
        "inputs": {"message": {"type": "string", "is_chat_input": True}},
        "outputs": {"response": {"reference": "${act.output}", "is_chat_output": True}},
        "nodes": [
            node("note", message="${inputs.message}"),
            act,
            node("total", replies="${act.output}") | {"aggregation": True},
        ],
    }
    return {
        "dag/note.py": TOOL.format("message", "abilities.note(message)"),
        "dag/act.py": TOOL.format("message, job", "await abilities.act(message, job)"),
        "dag/total.py": TOOL.format("replies", "log_metric('replies', len(replies))"),
        "dag/act.jinja2": "user:\n{{message}}",
        "dag/flow.dag.yaml": definition | INCLUDES,
    }


def write_flows(root):
    """ROOT/JOB/KINDS[kind]. The job `call_board` calls the board of the job `echo`, and so on."""
    parts = ("note_step", "act_step", "note_node", "act_node")
    files = {
        "abilities.py": (Path(__file__).parent / "kinds" / "abilities.py").read_text(),
        "registry.json": [{"key": n, "type": "module", "config": {"module": "abilities", "class": n}} for n in parts],
        "tools.json": [{"key": "get_time", "type": "function", "module": "abilities", "function": "get_time"}],
    }
    jobs = {job: job for job in JOBS} | {f"call_{kind}": f"call {root}/echo/{file}" for kind, file in KINDS.items()}
    for folder, job in jobs.items():
        for make in (step_flow, board, code_flow, dag):
            files |= {f"{folder}/{name}": content for name, content in make(job).items()}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
