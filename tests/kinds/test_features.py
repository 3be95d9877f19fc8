"""Every cell of the table in docs/features.md, through public interfaces."""

import asyncio
import json
import os
import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import uuid4

import mcp
import pytest
from browser_support import box, chromium, expect
from features_support import KINDS, write_flows
from model_support import ScriptedModel, calling
from openai import OpenAI
from service_support import Server
from support import PROJECT, cli, collect, need, of_type

from node_engine import Batches, Inspector, create_runner, invoke, replay

COLUMNS = {"step flow": "steps", "board": "board", "code flow": "code", "DAG": "dag"}
CHECKS = {}


def documented_cells():
    lines = (PROJECT / "docs" / "features.md").read_text().splitlines()
    (_, *columns), _, *rows = (map(str.strip, line.strip("|").split("|")) for line in lines if line.startswith("|"))
    for feature, *cells in rows:
        for column, cell in zip(columns, cells, strict=True):
            yield re.sub(r"\[(.*)]\(.*\)", r"\1", feature), COLUMNS[column], cell.split()[0]


def proves(feature, answer="yes"):
    return lambda check: CHECKS.setdefault((feature, answer), check)


@dataclass
class Cell:
    """One kind of flow, and a message that no other cell sends."""

    kind: str
    message: str
    root: Path
    fixture: object

    def name(self, job="echo"):
        return f"{job}/{KINDS[self.kind]}"

    def flow(self, job="echo"):
        return self.root / self.name(job)

    def run(self, job, *answers, **options):
        """The runner and its events, once it has had the message and each answer."""

        async def drive():
            runner = create_runner(self.flow(job), root=self.root, **options)
            events = collect(runner)
            for values in (self.inputs, *answers):
                await runner.run(values)
            return runner, events

        return asyncio.run(drive())

    def batch(self):
        batches = Batches("sqlite:///batches.db")
        return batches, batches.run(self.flow(), [{"message": "a"}, {"message": "b"}], root=self.root)

    @property
    def server(self):
        return self.fixture("server")

    @property
    def inputs(self):
        return {"message": self.message}

    @property
    def field(self):
        """What the answer to the job `ask` is called. `AskUser` names it after its target."""
        return "response" if self.kind == "steps" else "answer"

    @property
    def echo(self):
        return f"{self.message}!"

    @property
    def times_noted(self):
        return Path(os.environ["NOTES"]).read_text().splitlines().count(self.message)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("features") / "root"
    write_flows(root)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOTES", str(root.parent / "notes.txt"))
        yield root


@pytest.fixture(scope="module")
def server(root):
    with Server("serve", root, "--store", f"sqlite:///{root.parent}/runs.db", cwd=root.parent) as started:
        yield started


@pytest.mark.parametrize(("feature", "kind", "answer"), list(documented_cells()))
def test_cell(feature, kind, answer, root, request):
    CHECKS[feature, answer](Cell(kind, f"Hello-{uuid4().hex}", root, request.getfixturevalue))


def test_every_check_is_in_the_table():
    assert {(feature, answer) for feature, _, answer in documented_cells()} == CHECKS.keys()


# The library and the command line.


@proves("Runs from Python")
def from_python(cell):
    assert invoke(cell.flow(), cell.inputs)["response"] == cell.echo


@proves("`flow test`")
def flow_test(cell):
    done = cli("flow", "test", cell.flow(), "--inputs", f"message={cell.message}")
    assert json.loads(done.stdout)["response"] == cell.echo


@proves("`flow validate`")
def flow_validate(cell):
    assert "Succeeded" in cli("flow", "validate", cell.flow()).stdout
    broken = shutil.copytree(cell.root, Path("broken")) / cell.name()
    broken.write_text(re.sub(r"act_step|act_node|Chat|act(?=\.py)", "absent", broken.read_text()))
    refused = cli("flow", "validate", broken, check=False)
    assert refused.returncode == 1
    assert "absent" in refused.stdout + refused.stderr


@proves("`flow show`")
def flow_show(cell):
    chart = cli("flow", "show", cell.flow()).stdout
    assert chart.startswith("flowchart")
    assert all(name in chart for name in (["Chat"] if cell.kind == "code" else ["note", "act", "-->"]))


@proves("Events and the inspector")
def events_and_inspector(cell):
    runner, events = cell.run("echo", store="sqlite:///runs.db")
    assert [events[0].type, events[-1].type] == ["start", "end"]
    assert of_type(events, "output")[-1].outputs["response"] == cell.echo
    nodes = Inspector("debug" if cell.kind == "board" else "info").open(runner.id, "sqlite:///runs.db").events
    assert [call.result for node in nodes for call in node.calls] == [cell.message, cell.echo]


@proves("Pauses for input")
def pauses(cell):
    runner, events = cell.run("ask", {cell.field: "Ada"})
    assert len(of_type(events, "pause")) == 1
    assert runner.outputs["response"] == "Ada"


@proves("Secrets")
def secrets(cell):
    key = f"sk-{uuid4().hex}"
    runner, events = cell.run("secret", {"SHOP_KEY": key}, store="sqlite:///runs.db")
    assert [list(event.keys) for event in of_type(events, "secret")] == [["SHOP_KEY"]]
    assert runner.outputs["response"] == key
    stored = cli("run", "export", runner.id, "--store", "sqlite:///runs.db").stdout
    assert cell.message in stored
    assert key not in stored


@proves("Resumes in a new process")
def resumes(cell):
    cli("flow", "test", cell.flow("ask"), "--inputs", f"message={cell.message}", check=False)
    (paused,) = json.loads(cli("run", "list", "--runs").stdout)
    assert paused["status"] == "paused"
    resumed = json.loads(cli("run", "resume", paused["id"], "--values", f"{cell.field}=Ada").stdout)
    assert resumed["outputs"]["response"] == "Ada"
    assert cell.times_noted == 1


@proves("Fork")
def fork(cell):
    asked = cell.server.answer(cell.server.run(cell.name("ask"), cell.inputs), {cell.field: "Ada"})
    again = cell.server.post(f"/runs/{asked['id']}/fork", {"path": "act"}).json
    assert cell.server.answer(again, {cell.field: "Bob"})["outputs"]["response"] == "Bob"
    assert cell.times_noted == 1


@proves("Fork with changed values")
def fork_with_values(cell):
    first = cell.server.run(cell.name(), cell.inputs)
    change = {"path": [1] if cell.kind == "code" else "act", "values": {"message": "Other"}}
    assert cell.server.post(f"/runs/{first['id']}/fork", change).json["outputs"]["response"] == "Other!"
    assert cell.times_noted == 1


@proves("Replay")
def replays(cell):
    def export(job, *answers):
        runner, _ = cell.run(job, *answers, store="sqlite:///runs.db")
        Inspector().open(runner.id, "sqlite:///runs.db").save("run.json")

    export("ask", {cell.field: "Ada"})
    assert replay("run.json")["response"] == "Ada"
    export("echo")
    os.environ["MARK"] = "?"  # today's code now gives another answer
    with pytest.raises(AssertionError, match=re.escape(f"{cell.message}?")):
        replay("run.json")


def calls(kind, cell):
    assert invoke(cell.flow(f"call_{kind}"), cell.inputs)["response"] == cell.echo
    assert cell.times_noted == 2  # by the caller, and by the flow that it called


for column, kind in COLUMNS.items():
    proves(f"Calls a {column}")(partial(calls, kind))


@proves("Session storage")
def session_storage(cell):
    def said(message, session):
        return invoke(cell.flow("store"), {"message": message}, session_id=session, store="sqlite:///runs.db")

    assert [said(*turn)["response"] for turn in ("1a", "2b", "3a")] == [["1"], ["2"], ["1", "3"]]


@proves("Model calls, with token counts and streamed text")
def model_calls(cell):
    cell.fixture("model")
    settings = {"base_url": os.environ["OPENAI_BASE_URL"], "model": os.environ["OPENAI_MODEL"], "api_key": "none"}
    Path("local.yaml").write_text(json.dumps({"name": "local", "type": "open_ai"} | settings))
    cli("connection", "create", "-f", "local.yaml")  # an llm node names its connection
    cell.message = "Count to ten."
    runner, events = cell.run("model")
    chunks = [event.text for event in of_type(events, "chunk")]
    assert len(chunks) > 1
    assert "".join(chunks) == runner.outputs["response"]
    assert runner.usage["prompt_tokens"] > 0 < runner.usage["completion_tokens"] <= 8


@proves("Agents")
def agents(cell):
    with ScriptedModel() as model:  # the real one is too small ever to stop calling tools
        os.environ.update(OPENAI_BASE_URL=model.url, OPENAI_MODEL="scripted")
        model.says(calling(("get_time", {"city": "Paris"})))
        model.otherwise = lambda request: f"It is {request.body['messages'][-1]['content']}."
        runner, events = cell.run("agent")
        model.shutdown()
    assert model.requests[0].body["messages"][-1]["content"] == cell.message
    used = next(event for event in of_type(events, "callend") if event.kind == "tool")
    assert (used.name, used.result) == ("get_time", "12:30")
    assert runner.outputs["response"] == "It is 12:30."


@proves("Batches")
def batch_lines(cell):
    batches, batch = cell.batch()
    assert [line.outputs["response"] for line in batches.lines(batch)] == ["a!", "b!"]


@proves("Aggregate metrics")
def metrics(cell):
    assert cell.batch()[1].metrics == {"replies": 2}


@proves("Aggregate metrics", "no")
def metrics_come_from_an_evaluation(cell):
    batches, batch = cell.batch()
    assert (batch.error, batch.metrics) == (None, {})
    mapping = {"message": "${run.outputs.response}"}
    assert batches.run(cell.root / "echo/code", run=batch.name, column_mapping=mapping).metrics == {"replies": 2}


@proves("OpenTelemetry")
def spans(cell):
    done = cli("flow", "test", cell.flow(), "--inputs", "message=Hello", env={"OTEL_TRACES_EXPORTER": "console"})
    names = re.findall(r'^    "name": "(\w+ \w+)', done.stdout + done.stderr, re.MULTILINE)
    assert names[:2] == ["step note", "step act"]
    assert names[-1].startswith("invoke_workflow")


# The service.


@proves("`/runs`")
def runs(cell):
    paused = cell.server.run(cell.name("ask"), cell.inputs)
    assert paused["status"] == "paused"
    assert cell.server.answer(paused, {cell.field: "Ada"})["outputs"]["response"] == "Ada"
    assert cell.server.events(paused)[-1]["type"] == "end"


@proves("`/score`")
def score(cell):
    with Server("flow", "serve", cell.flow()) as served:
        assert served.post("/score", cell.inputs).json["response"] == cell.echo


@proves("Sent inline by a caller")
def inline(cell):
    assert cell.server.run(json.loads(cell.flow().read_text()), cell.inputs)["outputs"]["response"] == cell.echo


@proves("Sent inline by a caller", "no")
def inline_is_refused(cell):
    refused = cell.server.post("/runs", {"flow": json.loads(cell.flow().read_text()), "inputs": cell.inputs})
    assert refused.status == 403
    assert "names Python code" in refused.message


@proves("Chat in `/v1`")
def chat(cell):
    with OpenAI(base_url=f"{cell.server.url}/v1", api_key="unused") as client:
        assert cell.name() in [model.id for model in client.models.list()]
        reply = client.chat.completions.create(model=cell.name(), messages=[{"role": "user", "content": cell.message}])
    assert reply.choices[0].message.content == cell.echo


@proves("MCP tool")
def mcp_tool(cell):
    async def call():
        async with mcp.Client(f"{cell.server.url}/mcp") as tools:
            return await tools.call_tool(f"echo_{cell.kind}", cell.inputs)

    assert asyncio.run(call()).structured_content["response"] == cell.echo


@proves("Graph in the pages")
def graph(cell):
    need(shutil.which("chromium"), "no chromium on PATH")
    run = cell.server.run(cell.name(), cell.inputs)
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"{cell.server.url}/#/runs/{run['id']}")
        for name in ("note", "act"):
            expect(box(page, name).first).to_have_attribute("data-state", "completed")
