"""Chat flows as models, through the `openai` package."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from service_support import Server
from support import wait_until


def client_of(server, key="unused"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key)


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as opened:
        yield opened


def user(text):
    return {"role": "user", "content": text}


class Talk:
    """As a chat front end does it: the whole text again with each message, and nothing else."""

    def __init__(self, client, model, **options):
        self.client, self.messages, self.options = client, [], {"model": model} | options

    def __call__(self, text):
        self.messages.append(user(text))
        self.completion = self.client.chat.completions.create(messages=self.messages, **self.options)
        if self.options.get("stream"):
            said = "".join(chunk.choices[0].delta.content or "" for chunk in self.completion)
        else:
            said = self.completion.choices[0].message.content
        self.messages.append({"role": "assistant", "content": said})
        return said

    @property
    def run(self):
        return self.completion.id.removeprefix("chatcmpl-")


both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def test_chat_flows_of_every_kind_are_models(client):
    names = {model.id for model in client.models.list()}
    assert names >= {"echo.json", "loop.json", "poet/flow.flex.yaml", "dag/flow.dag.yaml", "greet.prompty"}
    assert not names & {"add/flow.flex.yaml", "hello.json", "registry.json"}
    assert client.models.retrieve("poet/flow.flex.yaml").id == "poet/flow.flex.yaml"


def test_a_completion_is_a_recorded_run(client, server):
    raw = client.chat.completions.with_raw_response.create(model="echo.json", messages=[user("hi")], temperature=0.3)
    completion = openai.types.chat.ChatCompletion.model_validate(json.loads(raw.text))
    assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == ("calm: hi", "stop")
    assert (completion.model, completion.usage.total_tokens) == ("echo.json", 0)
    run = server.get(f"/runs/{raw.headers['X-Run-Id']}").json
    assert (run["origin"], run["status"]) == ("chat", "completed")


@both_ways
@pytest.mark.parametrize(
    ("flow", "replies"),
    [
        ("echo", ["calm: one", "calm: two", "calm: three"]),
        ("memory.json", ["one", "one two", "one two three"]),
        ("loop.json", ["You said one", "You said two", "You said three"]),
        ("poet", ["turn 1: one", "turn 2: two", "turn 3: three"]),
        ("dag", ["one", "one two", "one two three"]),
    ],
)
def test_a_conversation_with_each_kind(client, flow, replies, stream):
    talk = Talk(client, flow, stream=stream)
    assert [talk(word) for word in ("one", "two", "three")] == replies


def test_a_board_that_loops_stays_in_one_run(client):
    talk = Talk(client, "loop.json")
    assert len({talk(word) and talk.run for word in ("a", "b", "c")}) == 1


def test_system_messages_parts_and_headers_reach_the_flow(client):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        user([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "42"},
        {"role": "assistant", "content": "c"},
        user("d"),
    ]
    said = client.chat.completions.create(model="history", messages=messages, extra_headers={"X-Team": "blue"})
    assert json.loads(said.choices[0].message.content) == [
        {"role": "system", "content": "Be brief."},
        user("a\nb"),
        {"role": "assistant", "content": "c"},
        "blue",
    ]


def test_other_inputs(client):
    assert Talk(client, "echo.json", extra_body={"inputs": {"tone": "loud", "message": "no"}})("hi") == "loud: hi"


@settings(max_examples=25)
@given(text=st.text(st.characters(codec="utf-8")), stream=st.booleans())
def test_any_text_comes_back_as_it_is(client, text, stream):
    assert Talk(client, "echo.json", stream=stream)(text) == f"calm: {text}"


def test_pieces_arrive_while_the_flow_runs(client, tmp_path):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = client.chat.completions.create(model="poet", messages=[user(f"a WAIT={tmp_path}/go b")], **options)
    first = [next(chunks).choices[0].delta for _ in range(2)]
    assert [(delta.role, delta.content) for delta in first] == [("assistant", "turn 1:"), (None, " a")]
    (tmp_path / "go").touch()
    piece, end, usage = chunks
    assert (piece.choices[0].delta.content, end.choices[0].finish_reason) == (" b", "stop")
    assert (usage.choices, usage.usage.total_tokens) == ([], 0)


def test_a_reader_that_leaves_cancels_the_run(client, server, tmp_path):
    with client.chat.completions.create(model="poet", messages=[user(f"WAIT={tmp_path}/never")], stream=True) as chunks:
        run = next(chunks).id.removeprefix("chatcmpl-")
    wait_until(lambda: server.get(f"/runs/{run}").json["status"] == "cancelled")


def test_a_failure_in_the_middle_of_a_stream_is_raised(client):
    with pytest.raises(openai.APIError, match="out of ink"):
        Talk(client, "poet", stream=True)("a BREAK")


@both_ways
def test_a_flow_that_fails_is_not_run_again_by_the_client(client, tmp_path, stream):
    with pytest.raises(openai.InternalServerError, match="out of paper") as raised:
        Talk(client, "fail.json", stream=stream)(str(tmp_path / "tries"))
    assert raised.value.type == "server_error"
    assert (tmp_path / "tries").read_text() == "tried\n"


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"model": "eho.json"}, 404, "Did you mean 'echo.json'"),
        ({"model": "add"}, 404, "not a chat flow"),
        ({"model": "../conftest.py"}, 403, "outside the root"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "assistant", "content": "hi"}]}, 400, "last message"),
        ({"messages": [user([{"type": "image_url", "image_url": {"url": "data:,"}}])]}, 400, "image_url"),
        ({"n": 2}, 400, "`n`"),
    ],
)
def test_bad_requests(client, change, status, words):
    with pytest.raises(openai.APIStatusError) as raised:
        client.chat.completions.create(**{"model": "echo.json", "messages": [user("hi")]} | change)
    assert (raised.value.status_code, raised.value.type) == (status, "invalid_request_error")
    assert raised.value.code == ("model_not_found" if status == 404 else None)
    assert words in raised.value.body["message"]


@both_ways
def test_secrets_stay_in(client, stream):
    assert Talk(client, "leak.json", stream=stream)("hi") == "the key is [secret SHOP_KEY]"
    assert Talk(client, "poet", stream=stream)("KEY") == "turn 1: [secret SHOP_KEY]"
    with pytest.raises(openai.APIError, match=r"bad key \[secret SHOP_KEY\]"):
        Talk(client, "leak.json", stream=stream)("fail")


@both_ways
def test_a_question_is_a_reply_and_the_next_message_answers_it(client, stream):
    talk = Talk(client, "refund.json", stream=stream)
    assert talk("50") == "Refund the order of 50? (yes / no)"
    assert talk("perhaps").startswith("That does not fit")
    assert talk("Yes.") == "Refunded the order of 50."
    assert talk("70") == "Refund the order of 70? (yes / no)"
    assert talk("no") == "Kept."


def test_a_question_with_several_fields(client):
    talk = Talk(client, "book.json")
    assert "`guests`: How many?" in talk("a table")
    assert "not a JSON object" in talk("two")
    assert json.loads(talk('{"guests": 2}')) == {"guests": 2}


def test_an_answer_that_is_sent_again_starts_nothing(client):
    talk = Talk(client, "refund.json")
    talk("sent twice"), talk("yes")
    del talk.messages[2:]
    with pytest.raises(openai.ConflictError, match="has been answered"):
        talk("yes")


def test_an_edited_message_is_not_taken_for_an_answer(client):
    talk = Talk(client, "refund.json")
    talk("first"), talk("no"), talk("second")
    del talk.messages[4:]
    assert talk("yes") == "Refund the order of yes? (yes / no)"


def test_a_reply_that_is_asked_for_again_keeps_the_session(client):
    talk = Talk(client, "memory.json")
    talk("again"), talk("b")
    del talk.messages[2:]
    assert talk("c").startswith("again")


def test_conversations_that_begin_alike_do_not_mix(client):
    talks = [Talk(client, "memory.json") for _ in range(8)]

    def converse(number):
        return [talks[number](text) for text in ("hello", f"I am {number}", "who?")][-1]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, range(8))) == [f"hello I am {number} who?" for number in range(8)]


@pytest.mark.parametrize("who", [lambda name: {"user": name}, lambda name: {"extra_headers": {"X-User-Id": name}}])
def test_one_user_cannot_answer_for_another(client, who):
    ann, bob = (Talk(client, "refund.json", **who(name)) for name in ("ann", "bob"))
    runs = [talk("10") and talk.run for talk in (ann, bob)]
    assert [talk("yes") and talk.run for talk in (ann, bob)] == runs


def test_a_named_session_needs_no_history(client):
    def say(flow, text):
        return Talk(client, flow, extra_headers={"X-Session-Id": "named"})(text)

    assert [say("memory.json", "a"), say("memory.json", "b")] == ["a", "a b"]
    assert Talk(client, "memory.json", extra_body={"session_id": "named"})("c") == "a b c"
    assert [say("refund.json", "5"), say("refund.json", "y")][1] == "Refunded the order of 5."


def test_workers_a_token_and_a_restart(root, store_url):
    with Server(
        "serve", root, "--store", store_url, "--workers", 2, env={"NODE_ENGINE_TOKEN": "open-sesame"}
    ) as server:
        with pytest.raises(openai.AuthenticationError, match="NODE_ENGINE_TOKEN"):
            client_of(server).models.list()
        client = client_of(server, "open-sesame").with_options(default_headers={"Connection": "close"})
        memory, refund = Talk(client, "memory.json"), Talk(client, "refund.json")
        assert [memory(letter) for letter in "abcdef"][-1] == "a b c d e f"
        refund("9")
        with pytest.raises(openai.ConflictError, match="the secret SHOP_KEY"):
            Talk(client, "leak.json")("hi")
        assert server.stop() == 0
        server.start()
        assert (refund("yes"), memory("g")) == ("Refunded the order of 9.", "a b c d e f g")


def test_with_no_store(root):
    with Server("serve", root, "--store", "none") as server:
        talk = Talk(client_of(server), "memory.json")
        assert [talk("a"), talk("b")] == ["a", "a b"]
        with pytest.raises(openai.BadRequestError, match="nobody is there to answer"):
            Talk(client_of(server), "refund.json")("1")


def test_the_one_flow_of_flow_serve(root):
    with Server(
        "flow", "serve", "--source", "poet:poet", "--store", "none", "--skip-open-browser", cwd=root / "poet"
    ) as server:
        client = client_of(server)
        assert "poet" in [model.id for model in client.models.list()]
        assert Talk(client, "poet")("hi") == "turn 1: hi"


def test_a_real_model_streams_and_its_tokens_are_counted(root, model):
    with Server("serve", root) as server:
        for flow in ("answer.json", "greet.prompty"):
            request = {"model": flow, "messages": [user("Count from one to five.")]}
            plain = client_of(server).chat.completions.create(**request)
            with client_of(server).chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
                pieces = [event.delta for event in stream if event.type == "content.delta"]
                usage = stream.get_final_completion().usage
            assert len(pieces) > 2
            assert plain.choices[0].message.content
            for counted in (usage, plain.usage):
                assert (
                    counted.total_tokens
                    == counted.prompt_tokens + counted.completion_tokens
                    > counted.prompt_tokens
                    > 0
                )


def test_text_that_a_later_step_may_change_is_not_streamed(root, model):
    with Server("serve", root) as server:
        assert Talk(client_of(server), "censored.json", stream=True)("Count from one to five.") == "Withheld."
