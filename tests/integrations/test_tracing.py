"""Spans, as an OTLP receiver gets them from real processes."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent

import pytest
from mcp import Client, StdioServerParameters
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from service_support import Server
from support import BIN, cli, free_port, wait_until

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CLIENT, ERROR = 3, 2


def plain(value):
    kind = value.WhichOneof("value")
    return [plain(each) for each in value.array_value.values] if kind == "array_value" else getattr(value, kind)


@dataclass
class Span:
    raw: object
    service: str

    def __getattr__(self, name):
        return getattr(self.raw, name)

    def __getitem__(self, key):
        return next((plain(each.value) for each in self.raw.attributes if each.key == key), None)


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.spans, self.bodies, self.headers = [], b"", None

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def one(self, name):
        (span,) = self.named(name)
        return span

    def tree(self, parent=b""):
        """As nested (name, children), in order of starting."""
        below = sorted((s for s in self.spans if s.parent_span_id == parent), key=lambda s: s.start_time_unix_nano)
        return [(span.name, self.tree(span.span_id)) for span in below]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies += body
        self.server.headers = self.headers
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = next(plain(each.value) for each in batch.resource.attributes if each.key == "service.name")
            self.server.spans += [Span(span, service) for scope in batch.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def received(root):
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.01], daemon=True).start()
        # So long a delay that whatever arrives was flushed at exit.
        os.environ.update(OTEL_BSP_SCHEDULE_DELAY="600000", ROOT=str(root))
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{receiver.server_port}"
        yield receiver
        receiver.shutdown()


def python(source, **env):
    opening = "import os, sys\nfrom node_engine import create_runner, invoke\nROOT = os.getenv('ROOT')\n"
    Path("program.py").write_text(opening + dedent(source))
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, env=os.environ | env)
    assert done.returncode == 0, done.stderr
    return done


def test_each_kind_from_the_library(received):
    source = """
        invoke(f"{ROOT}/memory.json", {"message": "hi"}, session_id="s1")
        invoke(f"{ROOT}/hello.json", {"name": "Ada"})
        invoke(f"{ROOT}/add", {"a": 1})
        invoke(f"{ROOT}/dag", {"question": "why"})
    """
    python(source, OTEL_EXPORTER_OTLP_HEADERS="x-team=blue")
    assert received.tree() == [
        (
            "invoke_workflow memory",
            [("keep", [("storage append", [])]), ("recall", [("storage get", [])]), ("say", [])],
        ),
        ("invoke_workflow Hello", [("ask", []), ("say", []), ("out", [])]),
        ("invoke_workflow add", [("add", [])]),
        ("invoke_workflow dag", [("recall", [])]),
    ]
    run, node = received.one("invoke_workflow memory"), received.one("keep")
    assert (run.service, run["gen_ai.conversation.id"], run["node_engine.run.status"]) == (
        "node-engine",
        "s1",
        "completed",
    )
    assert (node["node_engine.node.type"], node["node_engine.run.id"]) == ("StoreContent", run["node_engine.run.id"])
    assert run.start_time_unix_nano <= node.start_time_unix_nano < node.end_time_unix_nano <= run.end_time_unix_nano
    assert received.headers["x-team"] == "blue"
    assert b"Ada" not in received.bodies


def test_inner_and_background_flows_and_a_runner_used_twice(received):
    python("""
        import asyncio
        inner = {"key": "inner", "flow": [{"key": "set", "name": "SetValues", "config": {"values": {}}}]}
        outer = {"key": "outer", "flow": [
            {"key": "call", "name": "InvokeFlow", "config": {"flow_definition": inner}},
            {"key": "spawn", "name": "BackgroundProcess", "config": {"flow": inner}},
        ]}
        async def twice():
            runner = create_runner(outer)
            for _ in range(2):
                assert await runner.run() and not runner.error, runner.error
                await runner.join()
        asyncio.run(twice())
    """)
    once = [("call", [("set", [])]), ("spawn", [("background inner", [])]), ("invoke_workflow inner", [("set", [])])]
    assert received.tree() == [("invoke_workflow outer", once)] * 2


def test_a_failure_from_the_command_line_with_settings_in_dotenv(received, root, shop_key):
    Path(".env").write_text(
        f"OTEL_EXPORTER_OTLP_ENDPOINT={os.environ.pop('OTEL_EXPORTER_OTLP_ENDPOINT')}\nOTEL_SERVICE_NAME=shop\n"
    )
    cli("flow", "test", root / "leak.json", "--inputs", "message=fail", check=False, env={"SHOP_KEY": shop_key})
    for span in (received.one("invoke_workflow leak"), received.one("leak")):
        assert (span.service, span.status.code, span["error.type"]) == ("shop", ERROR, "ValueError")
        assert "bad key [secret SHOP_KEY]" in span.status.message
    assert shop_key.encode() not in received.bodies


@pytest.mark.parametrize("opt_in", ["true", "SPAN_ONLY"])
def test_content_is_sent_on_request_and_without_secrets(received, root, shop_key, opt_in):
    cli(
        "flow",
        "test",
        root / "leak.json",
        "--inputs",
        f"message={shop_key}",
        env={"SHOP_KEY": shop_key, CONTENT: opt_in},
    )
    node = received.one("leak")
    assert json.loads(node["node_engine.outputs"]) == {"response": "the key is [secret SHOP_KEY]"}
    assert [plain(each.value) for each in node.events[0].attributes] == ["info", "using [secret SHOP_KEY]"]
    assert json.loads(received.one("invoke_workflow leak")["node_engine.inputs"]) == {"message": "[secret SHOP_KEY]"}
    assert shop_key.encode() not in received.bodies


@pytest.mark.parametrize("restart", [False, True])
def test_the_service_joins_its_callers_traces_across_a_pause(received, root, restart):
    def caller(digit):
        return {"traceparent": f"00-{digit * 32}-{digit * 16}-01"}

    with Server("serve", root, env={"OTEL_BSP_SCHEDULE_DELAY": "20"}) as server:
        run = server.post("/runs", {"flow": "refund.json"}, caller("1")).json
        wait_until(lambda: received.named("invoke_workflow refund"))
        if restart:
            server.restart()
        server.post(f"/runs/{run['id']}/resume", {"values": {"answer": True}}, caller("2"))
        assert server.stop() == 0
    assert received.tree(b"\x11" * 8) == [("invoke_workflow refund", [("refund", [("step look_up", [])])])]
    assert received.tree(b"\x22" * 8) == [("invoke_workflow refund", [("refund", [])])]
    legs = [
        (span["node_engine.run.id"], span["node_engine.run.status"])
        for span in received.named("invoke_workflow refund")
    ]
    assert legs == [(run["id"], "paused"), (run["id"], "completed")]


def test_workers_flush_and_runs_that_are_cut_short_end_their_spans(received, root):
    with Server("serve", root, "--workers", 2, "--grace", 0) as server:
        for _ in range(6):
            server.run("echo.json")
        run = server.run("hang.json", wait=False)
        wait_until(lambda: "nodestart" in [event["type"] for event in server.events(run)])
        assert server.stop() == 0
    assert len(received.named("invoke_workflow echo")) == 6
    assert received.one("hang").parent_span_id == received.one("invoke_workflow hang").span_id
    assert received.one("invoke_workflow hang")["node_engine.run.status"] == "interrupted"


async def test_an_mcp_client_is_the_parent_of_the_run(received, root):
    arguments = ["mcp", str(root), "--store", "none"]
    async with Client(
        StdioServerParameters(command=str(BIN / "node-engine"), args=arguments, env=dict(os.environ))
    ) as client:
        await client.call_tool("echo", {}, meta={"traceparent": f"00-{'3' * 32}-{'3' * 16}-01"})
    assert received.tree(b"\x33" * 8) == [("invoke_workflow echo", [("echo", [])])]


def test_a_batch(received, root):
    Path("data.jsonl").write_text("".join(f'{{"a": {number}}}\n' for number in range(1500)))
    cli("run", "create", "--flow", root / "add", "--data", "data.jsonl")
    assert len(received.named("add")) == 1500
    assert {span["node_engine.run.origin"] for span in received.named("invoke_workflow add")} == {"batch"}


def test_a_batch_of_a_function_from_the_main_program(received):
    Path("data.jsonl").write_text('{"a": 1}\n{"a": 2}\n')
    python("""
        import threading
        from node_engine import Batches
        lock = threading.Lock()  # which cannot be pickled, so the workers are forked
        def double(a: int):
            with lock:
                return 2 * a
        invoke(double, {"a": 0})
        Batches().run(double, data="data.jsonl")
    """)
    assert len(received.named("invoke_workflow double")) == 3


def test_the_programs_own_provider_and_spans(received):
    python("""
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
        with trace.get_tracer("app").start_as_current_span("checkout"):
            invoke(f"{ROOT}/echo.json")
    """)
    assert received.tree() == [("checkout", [("invoke_workflow echo", [("echo", [])])])]


@pytest.mark.parametrize(
    "env",
    [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}, {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}],
    ids=lambda env: next(iter(env)),
)
def test_switched_off(received, env):
    done = python('invoke(f"{ROOT}/echo.json"); assert "opentelemetry" not in sys.modules', **env)
    assert (received.spans, done.stderr) == ([], "")


def test_without_variables_nothing_is_imported(root):
    python(
        f'invoke(r"{root}/echo.json"); assert not {{"node_engine.tracing", "importlib.metadata"}} & sys.modules.keys()'
    )


def test_sampling(received):
    python('invoke(f"{ROOT}/memory.json")', OTEL_TRACES_SAMPLER="always_off")
    assert received.spans == []


def test_the_console_exporter_keeps_off_stdout(root):
    done = cli("flow", "test", root / "hello.json", "--inputs", "name=Ada", env={"OTEL_TRACES_EXPORTER": "console"})
    assert json.loads(done.stdout) == {"text": "Hello Ada"}
    assert '"name": "invoke_workflow Hello"' in done.stderr


@pytest.mark.parametrize(
    ("before", "env", "words"),
    [
        ("sys.modules['opentelemetry'] = None", {}, "pip install '.[otel]'"),
        ("", {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "pip install opentelemetry-exporter-otlp-proto-grpc"),
    ],
)
def test_a_missing_package_is_named_once_and_stops_no_run(received, before, env, words):
    done = python(f'{before}\nfor _ in range(2): invoke(f"{{ROOT}}/echo.json")', **env)
    assert done.stderr.count(words) == 1


def test_a_collector_that_is_down_stops_no_run(root):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}", "OTEL_EXPORTER_OTLP_TIMEOUT": "0.2"}
    done = cli("flow", "test", root / "hello.json", "--inputs", "name=Ada", env=env)
    assert json.loads(done.stdout) == {"text": "Hello Ada"}


def test_model_and_tool_calls_follow_the_genai_conventions(received, model):
    source = """
        from contextlib import suppress
        from node_engine import EngineError, agent, chat, embed
        def weather(city: str) -> str:
            "The weather in a city."
            return "sunny"
        def flow():
            chat("Say hello.", system="Be brief.", max_tokens=5, temperature=0)
            embed("hello")
            with suppress(EngineError):  # a small model may never stop calling it
                agent("What is the weather in Paris?", tools=[weather], temperature=0, max_turns=2, max_tokens=40)
        invoke(flow)
    """
    python(source, **{CONTENT: "true"})
    calls = sorted((span for span in received.spans if span.kind == CLIENT), key=lambda span: span.start_time_unix_nano)
    said, embedded, *looped = calls
    assert said.name == f"chat {said['gen_ai.request.model']}"
    assert (said["gen_ai.operation.name"], said["gen_ai.provider.name"]) == ("chat", "openai")
    assert (said["gen_ai.request.max_tokens"], said["gen_ai.request.temperature"]) == (5, 0)
    assert said["gen_ai.usage.input_tokens"] > 5 >= said["gen_ai.usage.output_tokens"] > 0
    assert said["gen_ai.response.finish_reasons"] in (["stop"], ["length"])
    assert json.loads(said["gen_ai.input.messages"])[1] == {
        "role": "user",
        "parts": [{"type": "text", "content": "Say hello."}],
    }
    assert json.loads(said["gen_ai.output.messages"])[0]["parts"][0]["content"]
    assert embedded["gen_ai.operation.name"] == "embeddings"
    assert received.named("execute_tool weather")[0]["gen_ai.tool.name"] == "weather"
    parts = [part["type"] for message in json.loads(looped[-1]["gen_ai.input.messages"]) for part in message["parts"]]
    assert {"tool_call", "tool_call_response"} <= set(parts)


def test_model_calls_keep_their_text_by_default(received, root, model):
    cli("flow", "test", root / "greet.prompty", "--inputs", "question=Say aardvark.")
    (call,) = (span for span in received.spans if span.kind == CLIENT)
    assert call["gen_ai.usage.output_tokens"] > 0
    assert b"aardvark" not in received.bodies.lower()
