"""Jinja2 prompt templates, and their text as chat messages. Only for templates of the operator's own.

A line such as `user:` starts a message only if the template itself wrote its colon. Each such colon is marked,
before the template is compiled, with a random number that no value can know. So a value is always just text.
"""

import ast
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing

from node_engine.core.errors import DefinitionError, InputError
from node_engine.core.values import Json, Values

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_WORDS = "|".join((*ROLES, "name", "content", "tool_call_id", "tool_calls"))

# Digits, so that they come through any filter. `_JOINED` follows a value whose last line could run into a marker.
_OWN, _JOINED = (f"7{int.from_bytes(os.urandom(10)):025}{end}" for end in "89")

_COLON = re.compile(rf"(?:\A|\b(?:{_WORDS}))[ \t]*:(?=[ \t]*(\n|\Z))|\bcontent[ \t]*:", re.IGNORECASE)
_LAST_LINE = re.compile(rf"[ \t#]*(?:(?:{_WORDS})[ \t]*)?", re.IGNORECASE)
_ROLE = re.compile(rf"^[ \t]*(?:#[ \t]*)?({'|'.join(ROLES)})[ \t]*:{_OWN}[ \t]*$", re.IGNORECASE | re.MULTILINE)
_HEAD = r"^[ \t]*(?:#{1,2}[ \t]*)?(%s)[ \t]*:" + _OWN
_BLOCK = re.compile(_HEAD % "name|tool_call_id|tool_calls|content", re.IGNORECASE | re.MULTILINE)


class Template:
    """With `strict`, it is an error to print a name that was not given."""

    def __init__(self, source: str, name: str, *, strict: bool = False, first_line: int = 1) -> None:
        self.name = name
        try:
            self._compiled, self.variables = _compile(source, strict)
        except jinja2.TemplateSyntaxError as error:
            raise DefinitionError(f"{name}, line {error.lineno + first_line - 1}: {error.message}") from None
        except (RecursionError, SyntaxError, MemoryError):
            raise DefinitionError(f"{name} is nested too deeply. Flatten its blocks and expressions.") from None

    def render(self, values: Mapping[str, Any]) -> str:
        return _unmarked(self._marked(values))

    def render_prompt(self, values: Mapping[str, Any]) -> tuple[str, list[int]]:
        """The text, and the offsets of the markers that the template wrote. See `as_prompt`."""
        text, offsets = self._marked(values), []
        own = {text.index(_OWN, match.start()) for pattern in (_ROLE, _BLOCK) for match in pattern.finditer(text)}
        for number, mark in enumerate(re.finditer(f"{_OWN}|{_JOINED}", text)):
            if mark.start() in own:
                offsets.append(mark.start() - number * len(_OWN))
        return _unmarked(text), offsets

    def _marked(self, values: Mapping[str, Any]) -> str:
        try:
            return self._compiled.render(values)
        except Exception as error:
            raise InputError(f"{self.name} cannot be filled in: {_unmarked(str(error))}") from error

    def messages(self, values: Mapping[str, Any]) -> list[Values]:
        before, *parts = _ROLE.split(self._marked(values))
        if _unmarked(before).strip() or not parts:
            raise DefinitionError(f"{self.name} must start with a line that holds only `system:` or `user:`.")
        return [self._message(role.lower(), text) for role, text in zip(parts[::2], parts[1::2], strict=True)]

    def _message(self, role: str, text: str) -> Values:
        before, *parts = _BLOCK.split(text)
        heads = [head.lower() for head in parts[::2]]
        if role == "assistant" and heads[-1:] == ["tool_calls"]:
            said = _unmarked(parts[1] if heads[0] == "content" else before).strip()
            return {"role": role, "tool_calls": self._tool_calls(parts[-1])} | ({"content": said} if said else {})
        label = "tool_call_id" if role == "tool" else "name"
        if heads[:2] == [label, "content"] and not _unmarked(before).strip():
            content = _BLOCK.split(text, maxsplit=2)[-1]
            return {"role": role, label: _unmarked(parts[1]).strip(), "content": _unmarked(content).strip()}
        if role in ("tool", "function"):
            raise DefinitionError(f"{self.name}: a {role} message needs the blocks `## {label}:` and `## content:`.")
        return {"role": role, "content": _unmarked(text).strip()}

    def _tool_calls(self, text: str) -> Json:
        for read in (json.loads, ast.literal_eval):  # a list that is put in as it is prints as Python
            try:
                if isinstance(calls := read(_unmarked(text).strip()), list):
                    return calls
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
        raise DefinitionError(f"{self.name}: `## tool_calls:` must be followed by a list.")


def as_prompt(text: str, offsets: Sequence[int]) -> str:
    """What `render_prompt` gave, as a value for another template, in which its role lines still count."""
    return _OWN.join(text[start:end] for start, end in pairwise([0, *offsets, len(text)]))


def _unmarked(text: str) -> str:
    return text.replace(_OWN, "").replace(_JOINED, "")


class _MarkColons(Extension):
    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type == "data":
                token = token._replace(value=_mark(token.value, stream.current.type == "variable_begin"))
            yield token


def _mark(text: str, value_follows: bool) -> str:
    # In `user: {{x}}` the line does not end at the colon, even if x is empty or starts with a line break.
    def replace(match: re.Match[str]) -> str:
        runs_on = value_follows and match[1] == "" and not match[0].lower().startswith("content")
        return match[0] if runs_on else match[0] + _OWN

    return _COLON.sub(replace, text)


def _finish(value: Any) -> str:
    text = str(value)
    _, broken, last = text.rpartition("\n")
    return text + _JOINED if broken and _LAST_LINE.fullmatch(last) and _OWN not in text else text


class _Required(jinja2.Undefined):
    """False and empty, so `{% if x %}` works, but a name that was not given cannot be printed."""

    def __str__(self) -> str:
        if self._undefined_obj is missing and not self._undefined_hint:
            raise jinja2.UndefinedError(f"it uses '{self._undefined_name}', which was not given.")
        return ""


class _Sandbox(ImmutableSandboxedEnvironment):
    """A template cannot change what it is given, but it may add to a list that it has `set` itself."""

    class OwnList(list[Any]):
        pass

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        own = type(obj) is self.OwnList and attr in ("append", "extend", "insert", "pop")
        return own or super().is_safe_attribute(obj, attr, value)


@cache
def _environment(strict: bool) -> jinja2.Environment:
    return _Sandbox(
        trim_blocks=True,
        keep_trailing_newline=True,
        extensions=[_MarkColons],
        finalize=_finish,
        undefined=_Required if strict else jinja2.Undefined,
    )


@lru_cache(maxsize=512)
def _compile(source: str, strict: bool) -> tuple[jinja2.Template, frozenset[str]]:
    from jinja2.meta import find_undeclared_variables

    tree = _environment(strict).parse(source)
    for each in tree.find_all(nodes.Assign):
        if isinstance(each.node, nodes.List):
            each.node = nodes.Call(nodes.EnvironmentAttribute("OwnList"), [each.node], [], None, None)
    return _environment(strict).from_string(tree), frozenset(find_undeclared_variables(tree))
