import json

import pytest
import quickjs
from boards_support import OUT, board, finish, node, outputs, single
from hypothesis import given
from hypothesis import strategies as st
from support import json_values, of_type

from node_engine import FlowError, ainvoke, invoke


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("function twice(x) { return 2 * x }\nfunction run({n}) { return twice(n) }", 6),
        ("({n}) => [1, 2].map((x) => x * n);", [3, 6]),
        ("// a comment\nasync function other({n}) { return n } // and another", 3),
        ("```javascript\r\nconst run = () => '```';\r\n```", "```"),
        ("function run() { return null }", None),
        ("() => ['setTimeout', 'fetch', 'require', 'process', 'std', 'os'].filter((x) => x in globalThis)", []),
        (
            "() => { const a = {m: new Map([[1, [2]]])}, b = structuredClone(a); a.m.get(1).pop(); return [...b.m] }",
            [[1, [2]]],
        ),
        ("() => { JSON.stringify = () => '1'; return '😀'.slice(0, 1).length + 'é' }", "1é"),
    ],
)
async def test_javascript_is_run_as_it_is_written(code, result):
    assert await outputs("runJavascript", code=code, n=3) == ({} if result is None else {"result": result})


async def test_each_script_has_fresh_globals_and_logs_to_the_run():
    code = "() => { console.warn('seen', {n: globalThis.n}); return globalThis.n = (globalThis.n ?? 0) + 1 }"
    for _ in range(2):
        runner, events = await finish(single("runJavascript", code=code))
        assert runner.outputs == {"result": 1}
        assert [(line.level, line.message) for line in of_type(events, "log")] == [("warning", "seen {}")]


@given(json_values.filter(lambda value: value is not None))
def test_values_are_written_as_javascript_writes_them(value):
    text = json.dumps([value], ensure_ascii=False)
    if not any(type(each) is int and abs(each) > 2**53 for each in _flat(value)):
        expected = quickjs.Context().eval("(text) => JSON.stringify(JSON.parse(text), null, 2)")(text)
        assert invoke(single("promptTemplate", template="{{v}}", v=[value]))["text"] == expected


def _flat(value):
    if not isinstance(value, (dict, list)):
        return [value]
    return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _flat(item)]


@given(st.text(alphabet="{}ab$&\\1", max_size=10))
def test_a_template_is_filled_in_one_literal_pass(text):
    assert invoke(single("promptTemplate", template="{{a}}|{{b}}|{{a}}", a=text, b="{{a}}"))["text"] == (
        f"{text}|{{{{a}}}}|{text}"
    )


BLOB = {"inlineData": {"data": "aGk=", "mimeType": "text/plain"}}


@pytest.mark.parametrize(
    ("kind", "ports", "expected"),
    [
        (
            "promptTemplate",
            {"template": "{{v}}", "v": {"b": 1e21, "2": 1e-7, "1": 2.0}},
            dict.fromkeys(("prompt", "text"), '{\n  "1": 2,\n  "2": 1e-7,\n  "b": 1e+21\n}'),
        ),
        (
            "urlTemplate",
            {"template": "/a b/{user-id}{?on,n,o*}", "user-id": "x-/y", "on": True, "n": 2.0, "o": {"z": 1, "a": "&"}},
            {"url": "/a%20b/x-%2Fy?on=true&n=2&z=1&a=%26"},
        ),
        (
            "urlTemplate",
            {"template": "{template}{self}{?zero,empty,none}", "self": "s", "zero": 0, "empty": "", "none": []},
            {"url": "s?zero=0&empty="},
        ),
        ("jsonata", {"expression": "list.($ = null)", "list": [None, 1]}, {"result": [True, False]}),
        ("jsonata", {"expression": "$[0] / 2", "json": [4]}, {"result": 2}),
        ("jsonata", {"expression": "[7.5 % 2, -7 % 3, [5.5].($ % 2), absent % 2]"}, {"result": [1.5, -1, 1.5]}),
        ("validateJson", {"json": "```json\n1\n```\nor\n```\n[2]\n```"}, {"json": [2]}),
        ("validateJson", {"json": '"x"', "schema": '{"format": "email", "behavior": []}'}, {"json": "x"}),
        (
            "xmlToJson",
            {"xml": '<?xml version="1.0"?><a b="1">x<!-- c --><![CDATA[<y>]]><b/> </a>'},
            {"json": ["$doc", {"a": {"$t": ["x<y>", " "], "b": "1"}}]},
        ),
        (
            "append",
            {"accumulator": "so far", "a": [1, {"b": 2}], "c": True},
            {"accumulator": 'so far\na: [1,{"b":2}]\nc: true'},
        ),
        ("append", {"a": 1}, {"accumulator": "a: 1"}),
        ("append", {"accumulator": [0], "a": 1, "$flatten": {"b": 2}}, {"accumulator": [0, {"a": 1, "b": 2}]}),
        ("append", {"accumulator": {"a": 0}, "a": 1}, {"accumulator": {"a": 1}}),
        ("append", {"accumulator": []}, {"accumulator": []}),
        ("map", {"list": "[1, 2]"}, {"list": [1, 2]}),
        ("map", {"list": [], "board": single("passthrough")}, {"list": []}),
        ("reduce", {"list": [1], "accumulator": 0}, {"accumulator": 0}),
        ("schemish", {"schema": {"type": "array"}}, {"schemish": ["Any JSON object"]}),
        ("objectToSchema", {"object": [True, False]}, {"type": "array", "items": {"type": "boolean"}}),
        ("secrets", {}, {}),
        ("passthrough", {"$error": "", "a": 0}, {"$error": "", "a": 0}),
    ],
)
async def test_outputs(kind, ports, expected):
    assert json.dumps(await outputs(kind, ports), sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize(
    ("kind", "ports", "said"),
    [
        ("runJavascript", {"code": "() => { throw new RangeError('too far') }"}, "RangeError: too far"),
        ("runJavascript", {"code": "() => 'text'", "raw": True}, "must be an object"),
        ("runJavascript", {"code": "() => [1]", "raw": True}, "must be an object"),
        ("runJavascript", {"code": "() => ({$error: 'mine'})", "raw": True}, "mine"),
        ("runJavascript", {"code": "const a = 1, b = 2"}, "no function 'run'"),
        ("runJavascript", {"code": "function run( {"}, "SyntaxError"),
        ("runJavascript", {"code": "() => 1", "name": "a; b"}, "name of a function"),
        ("runJavascript", {}, "port 'code'"),
        ("jsonata", {"expression": "$error('mine')"}, "mine"),
        ("jsonata", {"expression": "nothing", "raw": True}, "nothing matched"),
        ("jsonata", {"expression": "null", "raw": True}, "must be an object"),
        ("promptTemplate", {"template": "{{gone}}"}, "{{gone}}"),
        ("xmlToJson", {"xml": "<a><b></a>"}, "line 1"),
        ("xmlToJson", {"xml": '<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>'}, "entity 'e'"),
        ("xmlToJson", {"xml": "<a>" * 1000}, "nested"),
        ("schemish", {"schema": {"type": "boolean"}}, "boolean"),
        ("map", {"list": "{}"}, "must be a list"),
        ("invoke", {}, "'$board'"),
        ("batch", {"list": [1], "size": 0}, "at least 1"),
        ("inflate", {"data": {"storedData": {"handle": "notes"}}}, "has no 'notes'"),
        ("slot", {}, "invoke"),
        ("runModule", {}, "runJavascript"),
        ("passthrough", {"$error": {}}, "{}"),
    ],
)
async def test_every_failure_has_one_shape_and_keeps_its_message(kind, ports, said):
    with pytest.raises(FlowError) as raised:
        await outputs(kind, ports)
    record = raised.value.record
    assert (record["kind"], record["descriptor"]["id"], record["inputs"]) == ("error", "it", ports)
    assert said in record["error"]["message"]


@pytest.mark.parametrize(
    ("ports", "kind"),
    [
        ({"json": "{"}, "parsing"),
        ({"json": "NaN"}, "parsing"),
        ({"json": "1", "schema": "{"}, "schema"),
        ({"json": "1", "schema": {"type": "count"}}, "schema"),
        ({"json": "1", "schema": {"$ref": "other.json"}}, "schema"),
        ({"json": "1", "schema": {"items": {"typo": 1}}, "strictSchema": True}, "schema"),
        ({"json": "true", "schema": {"type": "number"}}, "validation"),
    ],
)
async def test_validate_json_says_which_stage_failed(ports, kind):
    with pytest.raises(FlowError) as raised:
        await outputs("validateJson", ports)
    assert raised.value.record["error"]["type"] == kind


async def test_blobs_go_to_the_store_and_come_back():
    data = {"parts": [{"text": "a"}, BLOB]}
    there = node("there", "deflate", data=data)
    result = await ainvoke(
        board(there, node("back", "inflate"), OUT, "there.data>back", "there.data>out.stored", "back.data>out")
    )
    assert result["data"] == data
    assert result["stored"]["parts"][1]["storedData"]["mimeType"] == "text/plain"


async def test_stored_values_belong_to_the_session(store):
    schema = {"properties": {"a": {"type": "number"}}}
    assert await ainvoke(single("storeData", {"$schema": schema}, a=0, b=2), store=store, session_id="s") == {
        "a": 0,
        "b": 2,
    }
    read = single("retrieveData", schema=schema)
    assert await ainvoke(read, store=store, session_id="s") == {"a": 0}
    assert await ainvoke(read, store=store, session_id="other") == {"$notFound": {"type": "object"} | schema}


async def test_reflect_gives_the_board():
    assert (await outputs("reflect"))["graph"] == single("reflect")
