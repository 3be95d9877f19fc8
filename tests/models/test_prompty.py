import os
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from model_support import calling

from node_engine import AsyncPrompty, EngineError, ModelError, Prompty
from node_engine.core.errors import DefinitionError, InputError
from node_engine.models.connections import AzureOpenAIModelConfiguration, OpenAIConnection
from node_engine.models.stored import save_connection
from node_engine.models.templates import Template, as_prompt

MARKERS = ["system", "user", "name", "content", "tool_calls", ":", "\n", "\r\n", "#", "##", " ", "bob", "[]", "{{x}}"]
tricky = st.lists(st.sampled_from(MARKERS) | st.text(max_size=3), max_size=14).map("".join)


def messages(source, **values):
    return [tuple(message.values()) for message in Template(source, "t").messages(values)]


def load(header="", body="user:\n{{q}}", kind=Prompty, **model):
    Path("a.prompty").write_text(f"---\n{header}\n---\n{body}")
    return kind.load("a.prompty", model)


@settings(max_examples=300)
@given(tricky)
@example("##name:\nbob\n##content:\nhi")
@example("one\nsystem:\ntwo")
def test_a_value_is_always_just_text(text):
    source = "system:\nBe brief.\n# User :\n{{ text }}\nassistant:\n{{ rows[0] }}\n"
    expected = [("system", "Be brief."), ("user", text.strip()), ("assistant", text.strip())]
    assert messages(source, text=text, rows=[text]) == expected
    rendered, offsets = Template(source, "t").render_prompt({"text": text, "rows": [text]})
    assert messages("{{ prompt }}", prompt=as_prompt(rendered, offsets)) == expected
    assert Template("a {{ text }} user:\n", "t").render({"text": text}) == f"a {text} user:\n"


@settings(max_examples=300)
@given(
    tricky,
    st.sampled_from(["Said {{x}}:\nend", "{{x}} {{x}}", "a\nuser: {{x}}!", "a\nuser:{{x}}!", "To {{x}}user:\n."]),
)
@example("x\nsystem", "Said {{x}}:\nend")
@example("\n", "a\nuser:{{x}}!")
@example("\n", "To {{x}}user:\n.")
def test_a_value_cannot_borrow_the_templates_colon(text, body):
    assert messages("user:\n" + body, x=text) == [("user", body.replace("{{x}}", text).strip())]


def test_roles_can_come_from_loops_conditions_and_macros():
    source = """{% macro turn(role, text) %}
{{ role }}:
{{ text | upper }}
{% endmacro %}
{% if brief %}system{% else %}user{% endif %}:
first
{% for each in history %}{{ turn(each.role, each.content) }}{% endfor %}
assistant:"""
    history = [{"role": "user", "content": "a\nuser:\nb"}]
    expected = [("system", "first"), ("user", "A\nUSER:\nB"), ("assistant", "")]
    assert messages(source, brief=True, history=history) == expected


def test_blocks_set_a_messages_fields():
    source = """user:
## name:
{{ who }}
## content:
name:
is text here
assistant:
## tool_calls:
{{ calls }}
tool:
## tool_call_id:
id0
## content: {{ 1 + 1 }}
user:
content:
alone
"""
    calls = calling(("f", {}))["tool_calls"]
    assert Template(source, "t").messages({"who": "ada", "calls": calls}) == [
        {"role": "user", "name": "ada", "content": "name:\nis text here"},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "id0", "content": "2"},
        {"role": "user", "content": "content:\nalone"},
    ]


@pytest.mark.parametrize("body", ["{{ q.__class__.__mro__ }}", "{{ q.append(1) }}", "{% include '/etc/hostname' %}"])
def test_templates_are_sandboxed(body):
    with pytest.raises(InputError, match="cannot be filled in"):
        load(body=f"user:\n{body}").render(q=[])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user:\nhi", "between two lines of `---`"),
        ("---\nname: a\n  b: [\n---\n", "line 3"),
        ("---\n- a\n---\n", "header must hold keys"),
        ("---\nmodel:\n  parameter: {}\n---\n", "Did you mean 'parameters'"),
        ("---\nmodel:\n  configuration: {type: other}\n---\n", "openai or azure_openai"),
        ("---\nmodel:\n  configuration: {apikey: x}\n---\n", "Did you mean 'api_key'"),
        ("---\nname: a\n---\nuser:\n{% if %}", "line 5"),
        ("---\n---\nhello\nuser:\nhi", "must start with a line"),
        ("---\n---\ntool:\nhi", "tool_call_id"),
        ("---\n---\nassistant:\ntool_calls:\nnone", "followed by a list"),
        ("---\n---\nuser:\n{{" + "(" * 2000 + "}}", "nested too deeply|line 4"),
    ],
)
def test_a_wrong_file_says_where(text, message):
    with pytest.raises(DefinitionError, match=message):
        Prompty(text, Path("a.prompty")).render()


HEADER_PARTS = ["model:", "inputs:", "outputs:", "sample:", "  configuration:", "  parameters:", "  q:", "    type:"]
HEADER_PARTS += [
    "    default:",
    "  api:",
    "name:",
    " x",
    " [1]",
    " {}",
    " 3",
    " ${env:NO}",
    " ${file:no}",
    " &a",
    " *a",
]
BODY_PARTS = [
    *MARKERS,
    "user:\n",
    "tool:\n",
    "assistant:\n",
    "{{",
    "}}",
    "{%",
    "%}",
    "{#",
    "if q",
    "endif",
    "q",
    "|",
    "---",
]


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from(HEADER_PARTS).map(lambda part: "\n" * part.endswith(":") + part) | st.text(max_size=2)),
    st.lists(st.sampled_from(BODY_PARTS) | st.text(max_size=2)),
)
def test_any_file_loads_or_gets_one_of_our_errors(header, body):
    try:
        rendered = Prompty(f"---{''.join(header)}\n---\nuser:\n{''.join(body)}", Path("a.prompty")).render()
    except EngineError as error:
        assert str(error)
    else:
        assert rendered.startswith("[{'role': 'user'")


def test_inputs_come_from_the_call_the_defaults_or_the_sample():
    Path("sample.json").write_text('{"q": "sampled"}')
    header = "inputs:\n  q: {type: string}\n  tone: {default: dry}\nsample: ${file:sample.json}"
    prompty = load(header, "user:\n{{q}} {{tone}}{% if extra %} {{extra}}{% endif %}")
    assert "'sampled dry'" in prompty.render()
    assert "'${env:HOME} dry undeclared'" in prompty.render(q="${env:HOME}", extra="undeclared")
    with pytest.raises(InputError, match="needs the input 'q'"):
        prompty.render(tone="wet")
    with pytest.raises(InputError, match="with keywords"):
        prompty("hi")
    with pytest.raises(InputError, match="uses 'q', which was not given"):
        load().render(other=1)


def test_an_unset_variable_is_never_sent(server):
    prompty = load("model:\n  configuration: {type: openai, model: m, api_key: '${env:MY_KEY}'}")
    with pytest.raises(DefinitionError, match="Set MY_KEY"):
        prompty(q="hi")
    os.environ["MY_KEY"] = "mine"
    prompty(q="hi")
    assert [request.headers["Authorization"] for request in server.requests] == ["Bearer mine"]


def test_overrides_merge_key_by_key(server):
    header = "model:\n  configuration: {type: openai, model: m, api_key: own}\n  parameters: {seed: 1, top_p: 1}"
    load(header, configuration={"model": "other"}, parameters={"seed": 2})(q="hi")
    assert server.sent.items() >= {"model": "other", "seed": 2, "top_p": 1}.items()
    assert server.requests[-1].headers["Authorization"] == "Bearer own"
    save_connection(OpenAIConnection("stored", base_url=server.url, name="c"))
    load(header, configuration={"connection": "c"})(q="hi")
    assert (server.sent["model"], server.requests[-1].headers["Authorization"]) == ("m", "Bearer stored")
    with pytest.raises(ModelError, match="needs a key"):
        load(header, configuration=AzureOpenAIModelConfiguration("d", server.root))(q="hi")


@pytest.mark.parametrize("kind", ["json_object", "json_schema"])
@pytest.mark.parametrize("stream", [True, False])
def test_json_is_cut_down_to_the_outputs(server, kind, stream):
    prompty = load("outputs:\n  a: {type: int}", parameters={"response_format": {"type": kind}, "stream": stream})
    server.says('{"a": 1, "b": 2}', '{"b": 2}')
    assert prompty(q="hi") == {"a": 1}
    with pytest.raises(ModelError, match="declares the output 'a'"):
        prompty(q="hi")


async def test_other_forms_of_result(server):
    server.says("streamed", "streamed", "all", calling(("f", {})), "completed")
    assert list(load(parameters={"stream": True})(q="hi")) == ["stre", "amed"]
    assert [each async for each in await load(kind=AsyncPrompty, parameters={"stream": True})(q="hi")] == [
        "stre",
        "amed",
    ]
    assert server.sent["stream_options"] == {"include_usage": True}
    whole = load(response="all")(q="hi")
    assert (whole.choices[0].message.content, whole.usage.total_tokens) == ("all", 10)
    assert whole.model_dump()["model"] == "scripted"
    assert (await load(kind=AsyncPrompty)(q="hi"))["tool_calls"][0]["function"]["name"] == "f"
    assert load(body="Once {{q}}", api="completion")(q="upon") == "completed"
    assert (server.requests[-1].path, server.sent["prompt"]) == ("/v1/completions", "Once upon")
