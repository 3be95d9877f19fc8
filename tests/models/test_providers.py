"""What providers really send, and how they fail."""

import asyncio
import logging
import os
import threading
import time
from dataclasses import dataclass
from email.utils import formatdate
from typing import Literal, TypedDict

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_support import USAGE, Raw, calling, delta, failure
from support import free_port

from node_engine import ModelError, chat, embed
from node_engine.core.errors import InputError
from node_engine.models.calls import ModelCall
from node_engine.models.connections import AzureOpenAIConnection, ServerlessConnection

SOON = {"Retry-After": "0"}
TOOLS = [{"type": "function", "function": {"name": "f"}}]


def test_a_call_sends_the_key_the_model_and_the_parameters(server):
    os.environ["OPENAI_ORG_ID"] = "org"
    assert chat("hi", system="Be brief.", temperature=0) == "ok"
    [request] = server.requests
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
    assert request.body == {"model": "small", "messages": messages, "temperature": 0}
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == "Bearer sk-the-default-key"
    assert request.headers["OpenAI-Organization"] == "org"


@pytest.mark.parametrize(
    ("suffix", "path"),
    [
        ("/", "/openai/deployments/a%2Fb/chat/completions?api-version=2024-02-01"),
        ("/openai/v1/", "/openai/v1/chat/completions"),
    ],
)
def test_azure_has_its_own_path_and_header(server, suffix, path):
    chat("hi", connection=AzureOpenAIConnection(server.root + suffix, "azure-key"), model="a/b")
    [request] = server.requests
    assert (request.path, request.headers["api-key"], request.headers["Authorization"]) == (path, "azure-key", None)


def test_a_serverless_connection_needs_no_model(server):
    chat("hi", connection=ServerlessConnection("k", server.root))
    assert (server.requests[0].path, "model" in server.sent) == ("/v1/chat/completions", False)


@pytest.mark.parametrize(("call", "variable"), [(chat, "OPENAI_MODEL"), (embed, "OPENAI_EMBEDDING_MODEL")])
def test_with_no_model_the_error_says_what_to_set(call, variable):
    with pytest.raises(ModelError, match=f"set {variable} .* OPENAI_API_KEY.*BASE_URL"):
        call("hi")


@pytest.mark.parametrize(
    "fault", [failure(500), failure(503), failure(408), failure(429), Raw(502, "<html>"), Raw(None)]
)
def test_passing_faults_are_retried(server, fault):
    server.says(fault, fault, "at last")
    assert chat("hi") == "at last"


@pytest.mark.parametrize(("status", "tries"), [(429, 11), (500, 11), (422, 4)])
def test_retries_are_bounded(server, status, tries):
    server.otherwise = lambda _: failure(status, "still no", SOON)
    with pytest.raises(ModelError, match=f"answered {status}: still no.* {tries} tries"):
        chat("hi")
    assert len(server.requests) == tries


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (failure(400, "too long"), "answered 400: too long"),
        (failure(401, "bad key"), "bad key. Check the key"),
        (Raw(404, "404 page not found"), "most end in /v1"),
        (Raw(400, {"error": "as Ollama says it"}), "as Ollama says it"),
        (Raw(200, "<html>Sign in</html>"), "answered 200: <html>Sign in"),
        (Raw(200, {"choices": []}), "answered 200"),
        (Raw(200, {"choices": [1]}), "answered 200"),
        (failure(429, "no credit", type="insufficient_quota", code="credit_balance_exhausted"), "no credit"),
        (failure(429, "no credit", code="project_spend_limit_exceeded"), "no credit"),
        (failure(500, "final", {"x-should-retry": "false"}), "final"),
        (failure(429, "tomorrow", {"Retry-After": "86400"}), "wait of 86,400 s"),
        (Raw(307, "", {"Location": "/elsewhere"}), "answered 307"),
        (
            failure(400, "filtered", innererror={"content_filter_result": {"hate": {"filtered": True}, "sexual": {}}}),
            r"filtered Filtered for: hate\.",
        ),
        ({"content": None, "refusal": "I cannot."}, "refused: I cannot."),
        (Raw(body={"choices": [{"finish_reason": "content_filter", "message": {}}]}), "content filter"),
    ],
)
def test_lasting_faults_fail_at_once_and_say_why(server, fault, message):
    server.says(fault)
    with pytest.raises(ModelError, match=message):
        chat("hi")
    assert len(server.requests) == 1


def test_a_server_that_is_not_running_is_named(server):
    os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{(port := free_port())}/v1"
    with pytest.raises(ModelError, match=f"127.0.0.1:{port} failed.* 4 tries"):
        chat("hi")


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
def test_retry_after_is_obeyed_and_logged(server, caplog, form):
    until = int(time.time()) + 2 if form == "date" else time.time() + 0.3
    headers = {
        "seconds": {"Retry-After": "0.3"},
        "milliseconds": {"retry-after-ms": "300", "Retry-After": "9000"},
        "date": {"Retry-After": formatdate(until, usegmt=True)},
    }
    server.says(failure(429, "slow down", headers[form]))
    server.otherwise = lambda _: str(time.time())
    assert float(chat("hi")) >= until - 0.01
    assert [(line.levelno, line.message[:12]) for line in caplog.records] == [(logging.WARNING, "Rate limited")]


async def test_rate_limits_slow_many_calls_and_fail_none(server):
    slots = threading.Semaphore(2)

    def limited(_):
        if not slots.acquire(blocking=False):
            return failure(429, headers=SOON)
        time.sleep(0.02)
        slots.release()
        return "ok"

    server.otherwise = limited
    assert await asyncio.gather(*(chat("hi") for _ in range(30))) == ["ok"] * 30
    assert len(server.requests) > 30


def test_azures_stream_starts_empty_and_has_annotations(server):
    first = {"id": "", "model": "", "choices": [], "prompt_filter_results": [{"prompt_index": 0}]}
    note = {"choices": [{"index": 0, "finish_reason": None, "content_filter_results": {"hate": {"filtered": False}}}]}
    events = [first, delta(role="assistant", content=""), delta(content="a"), note, delta("stop", content="b")]
    server.says(Raw(body=[*events, {"choices": [], "usage": USAGE}, "[DONE]"]))
    assert list(chat("hi", stream=True)) == ["a", "b"]


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ([], "broke off"),
        ([{"error": {"message": "overloaded"}}], "middle of its answer: overloaded"),
        (["{not json"], "middle of its answer"),
        ([{"choices": [{"delta": {"content": 3}}]}], "middle of its answer"),
        ([delta(refusal="I can"), delta("stop", refusal="not."), "[DONE]"], "refused: I cannot."),
        (
            [
                {
                    "choices": [
                        {"finish_reason": "content_filter", "content_filter_results": {"hate": {"filtered": True}}}
                    ]
                }
            ],
            "Filtered for: hate",
        ),
    ],
)
def test_a_stream_that_goes_wrong_is_an_error_and_is_not_repeated(server, end, message):
    server.says(Raw(body=[delta(content="half"), *end]))
    pieces = chat("hi", stream=True)
    assert next(pieces) == "half"
    with pytest.raises(ModelError, match=message):
        next(pieces)
    assert len(server.requests) == 1


def test_a_stream_that_breaks_before_any_text_is_retried(server):
    server.says(Raw(body=[delta(role="assistant")]), "whole")
    assert "".join(chat("hi", stream=True)) == "whole"


async def test_a_server_may_lack_streamed_usage_or_streams(server):
    whole = Raw(body={"choices": [{"message": {"content": "all at once"}}]})
    server.says(failure(400, "Unrecognized request argument supplied: stream_options"), whole)
    assert [piece async for piece in chat("hi", stream=True)] == ["all at once"]
    assert "stream_options" not in server.sent


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None)])
def test_tool_call_deltas_are_put_together(server, indexes):
    events = []
    for number, index in enumerate(indexes):
        head = {"index": index, "id": f"id{number}", "type": "function", "function": {"name": "f", "arguments": ""}}
        tails = [{"index": index, "function": {"arguments": part}} for part in ('{"n": ', f"{number}}}")]
        events += [delta(tool_calls=[piece]) for piece in (head, *tails)]
    server.says(Raw(body=[*events, delta("tool_calls"), "[DONE]"]))
    reply = ModelCall({"messages": [], "stream": True}).reply_blocking()
    assert reply["choices"][0]["message"]["tool_calls"] == calling(("f", {"n": 0}), ("f", {"n": 1}))["tool_calls"]


@given(st.lists(st.text(min_size=1), max_size=6))
def test_any_text_comes_through_a_stream(server, pieces):
    server.says(Raw(body=[*(delta(content=piece) for piece in pieces), delta("stop"), "[DONE]"]))
    assert list(chat("hi", stream=True)) == pieces


def test_with_tools_the_answer_is_the_message(server):
    server.says(calling(("f", {})))
    assert chat("hi", tools=TOOLS) == {"role": "assistant", "content": None} | calling(("f", {}))
    assert server.sent["tools"] == TOOLS


@dataclass
class Pet:
    name: str
    kind: Literal["cat", "dog"] = "cat"


class Named(TypedDict):
    name: str


class Inner(pydantic.BaseModel):
    name: str


class Outer(pydantic.BaseModel):
    pets: list[Inner]


@pytest.mark.parametrize(
    ("schema", "said", "value", "strict"),
    [
        (Pet, '{"name": "Tom", "kind": "dog"}', Pet("Tom", "dog"), True),
        (Named, '```json\n{"name": "Tom"}\n```', {"name": "Tom"}, True),
        (list[Pet], '{"value": [{"name": "Tom"}]}', [Pet("Tom")], True),
        (Outer, '{"pets": [{"name": "Tom"}]}', Outer(pets=[Inner(name="Tom")]), True),
        (bool, '{"value": true}', True, True),
        (dict[str, int], '{"a": 1}', {"a": 1}, False),
        ({"type": "object", "properties": {"n": {"type": "integer"}}}, '{"n": 1}', {"n": 1}, False),
    ],
)
def test_structured_output(server, schema, said, value, strict):
    server.says(said)
    assert chat("hi", schema=schema) == value
    sent = server.sent["response_format"]["json_schema"]
    assert (sent["schema"]["type"], sent["strict"]) == ("object", strict)


@pytest.mark.parametrize(
    ("schema", "said", "message"),
    [
        (Pet, '{"name": 3}', r"does not fit.*name"),
        (Outer, '{"pets": 3}', r"does not fit"),
        ({"type": "object", "required": ["n"]}, "{}", "'n' is a required"),
        (Pet, "Sure!", "asked for JSON, and answered: 'Sure!'"),
        (Pet, Raw(body={"choices": [{"finish_reason": "length", "message": {"content": '{"na'}}]}), "Raise max_tokens"),
    ],
)
def test_an_answer_of_the_wrong_shape_is_an_error(server, schema, said, message):
    server.says(said)
    with pytest.raises(ModelError, match=message):
        chat("hi", schema=schema)


def test_a_server_without_schemas_is_asked_in_words(server):
    server.says(
        failure(400, "response_format value as json_schema is enabled only for later versions"), '{"name": "T"}'
    )
    assert chat("hi", schema=Pet) == Pet("T")
    assert "response_format" not in server.sent
    assert '"name"' in server.sent["messages"][0]["content"]


def test_embeddings_keep_their_order_across_requests(server):
    texts = ["x" * length for length in range(1, 301)]
    assert [vector[0] for vector in embed(texts)] == list(range(1, 301))
    assert (len(server.requests), server.sent["model"], embed("abc"), embed([])) == (2, "vectors", [3, 0.5], [])


@pytest.mark.parametrize("call", [lambda: chat(["hi"]), lambda: chat(None), lambda: embed(["a", ""])])
def test_bad_arguments_are_refused_before_anything_is_sent(server, call):
    with pytest.raises(InputError):
        call()
    assert not server.requests
