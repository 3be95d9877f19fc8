"""A `.prompty` file: a YAML header that names a model, then a template of messages."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import Struct, field

from node_engine.core.bridge import either
from node_engine.core.errors import DefinitionError, InputError, suggest
from node_engine.core.values import Json, Values, clone
from node_engine.files import as_type, parse_yaml, read_text
from node_engine.models.calls import ModelCall
from node_engine.models.connections import (
    AzureOpenAIModelConfiguration,
    Connection,
    ModelConfiguration,
    OpenAIModelConfiguration,
    guard,
)
from node_engine.models.endpoints import ModelError, settings_of
from node_engine.models.references import resolve
from node_engine.models.replies import message_of
from node_engine.models.shapes import json_of
from node_engine.models.templates import Template

_FENCE = re.compile(r"^-{3,}[ \t]*$", re.MULTILINE)
_KINDS = {"openai": OpenAIModelConfiguration, "azure_openai": AzureOpenAIModelConfiguration}
_ADDRESS = {*OpenAIModelConfiguration.SOURCES, *AzureOpenAIModelConfiguration.SOURCES}
_SETTINGS = {"type", "connection", "model", "azure_deployment", *_ADDRESS}


class Model(Struct, forbid_unknown_fields=True):
    api: Literal["chat", "completion"] = "chat"
    configuration: Values = {}
    parameters: Values = {}
    response: Literal["first", "all", "full"] = "first"


class Header(Struct):
    name: str | int | float = ""
    description: str = ""
    model: Model = field(default_factory=Model)
    inputs: Values = {}
    outputs: Values = {}
    sample: Values | str = {}


class Record(dict[str, Any]):
    """A server's reply, whose fields are attributes too, as in the `openai` package."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _as_record(self.get(name))

    def model_dump(self, **_: Any) -> Values:
        return dict(self)


class _Prompty:
    """`inputs` and `outputs` hold what the header declares: `{name: {type, default, description}}`."""

    def __init__(self, text: str, path: Path, model: Mapping[str, Any] | None = None) -> None:
        document, body, first_line = _split(text, str(path))
        document = _without_nulls(resolve(document, path.parent, env=False))
        given = _without_nulls(document.get("model") or {})
        document["model"] = _merged(given, model or {}) if isinstance(given, dict) else given
        header = as_type(document, Header, str(path))
        self.path, self.name, self.description = path, str(header.name or path.stem), header.description
        self.model = header.model
        self.inputs, self.outputs = _ports(header.inputs), _ports(header.outputs)
        self.template = Template(body, str(path), strict=True, first_line=first_line)
        self._sample = header.sample
        _check(self.model.configuration, path)
        guard(self.model.configuration.get("api_key"))  # now, because a run stores this file before any call

    @classmethod
    def load(cls, source: str | os.PathLike[str], model: Mapping[str, Any] | None = None) -> Self:
        """`model` has the keys of the header's `model`, and is merged into it key by key."""
        path = Path(source).absolute()
        return cls(read_text(path), path, model)

    @property
    def sample(self) -> Values:
        sample = f"${{file:{self._sample}}}" if isinstance(self._sample, str) else self._sample
        values = resolve(sample, self.path.parent)
        if not isinstance(values, dict):
            raise DefinitionError(f"{self.path}: `sample` must hold inputs by name, or name a JSON file of them.")
        return dict(values["inputs"] if values.keys() == {"inputs"} and "inputs" not in self.inputs else values)

    @property
    def streams(self) -> bool:
        """Whether a call gives pieces of text."""
        return bool(self.model.parameters.get("stream")) and self.model.response == "first" and not self._gives_json

    def render(self, *args: Any, **inputs: Any) -> str:
        """What would be sent, as text."""
        return str(self._prompt(args, inputs))

    def _prompt(self, args: tuple[Any, ...], inputs: Values) -> Json:
        if args:
            raise InputError(f"Call {self.path.name} with keywords, as in prompty(question=...).")
        defaults = {name: port["default"] for name, port in self.inputs.items() if "default" in port}
        given = inputs or self.sample
        values = resolve({name: value for name, value in defaults.items() if name not in given}) | given
        if missing := [name for name in self.inputs if name not in values]:
            hint = suggest(missing[0], given.keys() - self.inputs.keys()).replace("Did you mean", "Is it misspelt as")
            raise InputError(f"{self.path.name} needs the input {', '.join(map(repr, missing))}.{hint}")
        return self.template.messages(values) if self.model.api == "chat" else self.template.render(values)

    def _call(self, args: tuple[Any, ...], inputs: Values) -> ModelCall:
        prompt, parameters = self._prompt(args, inputs), resolve(self.model.parameters)
        if self.model.api == "chat":
            return ModelCall(parameters | {"messages": prompt}, self.model.configuration)
        return ModelCall(parameters | {"prompt": prompt}, self.model.configuration, "completions")

    @property
    def _gives_json(self) -> bool:
        wanted = self.model.parameters.get("response_format")
        return isinstance(wanted, dict) and wanted.get("type") in ("json_object", "json_schema")

    def _result(self, reply: Values) -> Any:
        if self.model.response != "first":
            return Record(reply)
        if (message := message_of(reply)).keys() & {"tool_calls", "function_call"}:
            return message
        if not self._gives_json:
            return message["content"]
        value = json_of(reply)
        if missing := [name for name in self.outputs if not isinstance(value, dict) or name not in value]:
            raise ModelError(f"{self.path.name} declares the output '{missing[0]}', but the model gave {value!r:.200}")
        return {name: value[name] for name in self.outputs} if self.outputs else value


class Prompty(_Prompty):
    def __call__(self, *args: Any, **inputs: Any) -> Any:
        call = self._call(args, inputs)
        return call.pieces_blocking() if self.streams else self._result(call.reply_blocking())


class AsyncPrompty(_Prompty):
    async def __call__(self, *args: Any, **inputs: Any) -> Any:
        call = self._call(args, inputs)
        return call.pieces() if self.streams else self._result(await either(call.reply()))


@lru_cache(maxsize=256)  # flows often load their prompty in every call
def _split(text: str, name: str) -> tuple[Values, str, int]:
    """The header, the template, and the line that the template starts on."""
    before, *parts = _FENCE.split(text, maxsplit=2)
    if before.strip() or len(parts) != 2:
        raise DefinitionError(f"{name} must start with a YAML header between two lines of `---`.")
    header = parse_yaml(before + parts[0], name) or {}
    if not isinstance(header, dict):
        raise DefinitionError(f"{name}: the header must hold keys such as `model` and `inputs`.")
    return header, parts[1].removeprefix("\n"), (before + parts[0]).count("\n") + 2


def _without_nulls(section: Json) -> Json:
    return {key: value for key, value in section.items() if value is not None} if isinstance(section, dict) else section


def _merged(written: Values, given: Mapping[str, Any]) -> Values:
    merged: Values = written | _without_nulls(dict(given))
    ours, theirs = written.get("configuration"), given.get("configuration")
    if isinstance(theirs, ModelConfiguration):
        theirs = settings_of(theirs)
    elif isinstance(theirs, Connection):
        theirs = {"connection": theirs}
    if isinstance(theirs, Mapping):
        ours, theirs = ours if isinstance(ours, dict) else {}, _without_nulls(dict(theirs))
        if theirs.get("type", ours.get("type")) != ours.get("type", theirs.get("type")):
            ours = {}  # another provider must not be sent the file's key
        dropped = _ADDRESS if "connection" in theirs else {"connection"} if theirs.keys() & _ADDRESS else ()
        merged["configuration"] = {key: value for key, value in ours.items() if key not in dropped} | theirs
    if isinstance(written.get("parameters"), dict) and isinstance(given.get("parameters"), Mapping):
        merged["parameters"] = written["parameters"] | dict(given["parameters"])
    return merged


def _check(configuration: Values, path: Path) -> None:
    kind = str(configuration.get("type", "openai"))
    if kind not in _KINDS:
        raise DefinitionError(f"{path}: model.configuration.type is openai or azure_openai, not '{kind}'.")
    for key in configuration.keys() - _SETTINGS:
        raise DefinitionError(f"{path}: model.configuration has no field '{key}'.{suggest(key, _SETTINGS)}")


def _ports(declared: Values) -> dict[str, Values]:
    """A bare value stands for a default."""
    return {
        name: clone(port) if isinstance(port, dict) else {} if port is None else {"default": port}
        for name, port in declared.items()
    }


def _as_record(value: Json) -> Json:
    if isinstance(value, list):
        return [_as_record(item) for item in value]
    return Record(value) if isinstance(value, dict) else value
