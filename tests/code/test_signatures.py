"""Any ordinary type hint converts a flow's inputs, and describes them."""

import json
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, Optional, TypedDict

import jsonschema
import pydantic
import pytest
from flow_support import flex
from hypothesis import given
from hypothesis import strategies as st
from support import json_values

from node_engine import EngineError, invoke, load_flow
from node_engine.core.errors import InputError


@dataclass
class Point:
    x: int
    tags: list[str] = field(default_factory=list)


@dataclass
class Circle:
    radius: float


class Turn(TypedDict):
    role: str
    name: NotRequired[str]


class Address(pydantic.BaseModel):
    city: str


class Person(pydantic.BaseModel):
    age: int = pydantic.Field(gt=0)
    home: Address | None = None


class Colour(Enum):
    RED = "red"


def taking(hint, *default):
    def flow(value):
        return {"seen": repr(value)}

    flow.__annotations__, flow.__defaults__ = {"value": hint}, default or None
    return flow


FITS = [
    (str, 12, "12"),
    (str, "007", "007"),
    (int, "3", 3),
    (int, " 4.0 ", 4),
    (int, str(10**30), 10**30),
    (float, "4", 4.0),
    (bool, "TRUE", True),
    (list, '["a", 1]', ["a", 1]),
    (dict, '{"a": 1}', {"a": 1}),
    (Any, "not json", "not json"),
    (Optional[int], "5", 5),  # noqa: UP045
    (int | None, None, None),
    (int | None, "", None),
    (int | str, "5", "5"),
    (int | list[int], "[1]", [1]),
    (list[int], '["1", 2]', [1, 2]),
    (dict[str, float], {"a": 1}, {"a": 1.0}),
    (dict[int, str], {"1": "a"}, {1: "a"}),
    (tuple[int, str], [1, "a"], (1, "a")),
    (set[int], [1, 1], {1}),
    (Literal["a", "b"], "b", "b"),
    (Literal[1, 2], "2", 2),
    (Annotated[int, "a count"], "2", 2),
    (Colour, "red", Colour.RED),
    (date, "2024-02-29", date(2024, 2, 29)),
    (Path, "a/b", Path("a/b")),
    (Point, '{"x": "1"}', Point(1)),
    (Point, Point(2), Point(2)),
    (list[Point | Circle], [{"radius": 1}, {"x": 1}], [Circle(1.0), Point(1)]),
    (list[Turn], [{"role": "user"}], [{"role": "user"}]),
    (Person, {"age": "3", "home": {"city": "Oslo"}}, Person(age=3, home=Address(city="Oslo"))),
    (list[Person], '[{"age": 3}]', [Person(age=3)]),
]


@pytest.mark.parametrize(("hint", "value", "expected"), FITS, ids=lambda each: str(each)[:24])
def test_a_value_is_converted_to_its_hint(hint, value, expected):
    assert invoke(taking(hint), {"value": value}) == {"seen": repr(expected)}
    jsonschema.Draft202012Validator.check_schema(load_flow(taking(hint)).signature().inputs)


@pytest.mark.parametrize(
    ("hint", "value", "says"),
    [
        (int, 2.9, "whole number"),
        (int, "many", "not a number"),
        (float, "nan", "not a number"),
        (bool, "yes", "neither true nor false"),
        (str, None, "is null"),
        (int, "", "is empty"),
        (list, "a, b", "not a list"),
        (Literal["a", "b"], "c", '"a", "b"'),
        (list[Point], [{"x": 1}, {}], "`[1]`"),
        (Person, {"age": 0}, "greater than 0"),
    ],
)
def test_a_value_that_does_not_fit_is_named(hint, value, says):
    with pytest.raises(InputError, match="The input 'value'") as raised:
        invoke(taking(hint), {"value": value})
    assert says in str(raised.value)


@given(st.sampled_from([hint for hint, _, _ in FITS]), json_values | json_values.map(json.dumps))
def test_any_value_fits_or_is_refused_as_an_input(hint, value):
    try:
        assert invoke(taking(hint), {"value": value}).keys() == {"seen"}
    except InputError as error:
        assert "'value'" in str(error)


def test_defaults_keep_their_types_and_stand_in_for_empty_cells():
    for inputs in ({}, {"value": ""}, {"value": None}):
        assert invoke(taking(bool, False), inputs) == {"seen": "False"}
    assert invoke(lambda n=2, *, scale=1.5: n * scale, {"n": "4", "other": 1}) == {"output": 6.0}
    assert invoke(lambda a, b=2, /: a + b, {"a": 1}) == {"output": 3}


def test_a_misspelt_input_is_pointed_out():
    with pytest.raises(InputError, match=r"'question' is missing.*'Question'"):
        invoke(lambda question: question, {"Question": "why"})


def test_nested_models_give_a_schema_that_resolves():
    def flow(people: list[Person], at: Point) -> Person: ...

    signature = load_flow(flow).signature()
    jsonschema.validate({"people": [{"age": 1, "home": {"city": "Oslo"}}], "at": {"x": 1}}, signature.inputs)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"age": 1, "home": {"city": 5}}, signature.outputs)


def test_postponed_annotations_and_relative_imports():
    folder = flex("""
        from __future__ import annotations
        from typing import TYPE_CHECKING
        from .shapes import Size
        if TYPE_CHECKING:
            from nowhere import Thing

        class flow:
            def __call__(self, size: Size, n: int, thing: Thing = None) -> Size:
                return Size(size.width * n)
    """)
    (folder / "shapes.py").write_text("import dataclasses\n@dataclasses.dataclass\nclass Size:\n    width: int\n")
    assert invoke(folder, {"size": '{"width": 2}', "n": "3"}) == {"width": 6}


def test_yaml_may_describe_only_some_parameters():
    inputs = {"n": {"type": "int", "default": "7", "description": "How many"}, "past": {"type": "list", "default": ""}}
    folder = flex("def flow(n, word: str, past: list = None): return [n, word, past]", inputs=inputs)
    assert invoke(folder, {"word": 1}) == {"output": [7, "1", None]}
    schema = load_flow(folder).signature().inputs
    assert schema["properties"]["n"] == {"type": "integer", "default": 7, "description": "How many"}
    assert schema["required"] == ["word"]


@pytest.mark.parametrize(
    ("more", "says"),
    [
        ({"inputs": {"txet": {"type": "string"}}}, "Did you mean 'text'"),
        ({"inputs": {"text": {"type": "strng"}}}, "Did you mean 'string'"),
        ({"inputs": {"text": {"type": "image"}}}, "image"),
        ({"inputs": {"text": {"type": "int", "default": "many"}}}, "'text'"),
        ({"enviroment": {}}, "Did you mean 'environment'"),
        ({"language": "csharp"}, "only Python"),
        ({"entry": "flow"}, "module:function"),
        ({"entry": "flow:flwo"}, "Did you mean 'flow'"),
        ({"entry": "flow:NoCall"}, "__call__"),
        ({"additional_includes": ["../gone"]}, "../gone"),
    ],
)
def test_a_bad_flow_file_says_what_to_fix(more, says):
    with pytest.raises(EngineError, match=says):
        load_flow(flex("def flow(text): ...\nclass NoCall: ...", **more))


def test_what_makes_a_chat():
    assert load_flow(lambda question, chat_history=None: "").signature().chat.input == "question"
    assert load_flow(lambda question, other, chat_history=None: "").signature().chat is None
    marks = {"ask": {"is_chat_input": True}, "past": {"is_chat_history": True}}
    folder = flex("def flow(ask, past, n): ...", inputs=marks, outputs={"reply": {"is_chat_output": True}, "n": {}})
    chat = load_flow(folder).signature().chat
    assert (chat.input, chat.history, chat.output, chat.shape) == ("ask", "past", "reply", "messages")
