"""The part of a flow's YAML that `flow.flex.yaml` and `flow.dag.yaml` have in common."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from msgspec import Struct, field

from node_engine.core.errors import DefinitionError, InputError, suggest
from node_engine.core.flow import Chat, Origin
from node_engine.core.values import Json, Values
from node_engine.files import as_type
from node_engine.flows.common.conversion import ABSENT, TYPES, naming_keys, without_none
from node_engine.flows.common.parameters import OPTIONAL, Parameter
from node_engine.flows.load import path_of

M = TypeVar("M", bound="Manifest")

_OTHER_NAMES = {"str": "string", "integer": "int", "float": "double", "number": "double", "boolean": "bool"}
_OTHER_NAMES |= {"array": "list", "dict": "object"}


class Field(Struct, omit_defaults=True):
    """An input, an output or an init value."""

    type: str | None = None
    default: Json = None
    description: str | None = None
    is_chat_input: bool | None = None
    is_chat_history: bool | None = None
    is_chat_output: bool | None = None
    reference: Json = None

    def hint(self, name: str) -> Json:
        kind = (self.type or "").lower()
        if kind == "image":
            raise DefinitionError(
                f"'{name}' has the type image, which is not supported. Pass a URL or path as a string."
            )
        if kind and _OTHER_NAMES.get(kind, kind) not in TYPES:
            advice = suggest(kind, TYPES) or f" Use one of: {', '.join(TYPES)}."
            raise DefinitionError(f"'{name}' has the unknown type '{self.type}'.{advice}")
        return TYPES.get(_OTHER_NAMES.get(kind, kind), ABSENT)

    def schema(self, name: str) -> Values:
        return Parameter(name, self.hint(name), description=self.description or "").schema({})

    def parameter(self, name: str, inferred: Parameter | None = None) -> Parameter:
        """As declared here, over what the Python code says. YAML cannot spell a richer hint, so that one stays."""
        hint, default = (inferred.hint, inferred.default) if inferred else (ABSENT, ABSENT)
        if self.type and (hint is ABSENT or without_none(hint) in TYPES.values()):
            declared = self.hint(name)
            hint = hint if declared is without_none(hint) else declared
        parameter = Parameter(name, hint, default, self.description or "")
        # Prompt flow writes `default: ''` for a parameter that defaults to None.
        if self.default == "" and (hint is not str or default is None):
            if default is ABSENT:
                parameter = Parameter(name, hint, [] if hint is list else None, parameter.description)
                parameter.fallback = parameter.default
        elif self.default is not None:
            try:
                converted = parameter.convert(self.default, "default of")
            except InputError as error:
                raise DefinitionError(str(error)) from None
            if converted is not OPTIONAL:
                parameter.default = parameter.fallback = converted
        return parameter


class Manifest(Struct, kw_only=True):
    inputs: dict[str, Field] | None = None
    outputs: dict[str, Field] | None = None
    description: str | None = None
    display_name: str | None = None
    environment: Json = None
    environment_variables: Values | None = None
    additional_includes: list[str] | None = None
    language: str = "python"
    schema: Json = field(default=None, name="$schema")
    tags: Json = None
    type: Json = None
    code: str | None = None

    def __post_init__(self) -> None:
        if self.language.lower() != "python":
            raise ValueError(f"`language` is {self.language}, and only Python flows can run")

    def chat(self, inputs: Mapping[str, Parameter], shape: Literal["messages", "turns"]) -> Chat | None:
        """As marked. Unmarked, a flow is a chat if it takes `chat_history` and one other string."""

        def marked(fields: Mapping[str, Field] | None, mark: str) -> str | None:
            return next((name for name, each in (fields or {}).items() if getattr(each, mark)), None)

        history = marked(self.inputs, "is_chat_history") or ("chat_history" if "chat_history" in inputs else None)
        others = [each for name, each in inputs.items() if name != history]
        wanted = [each for each in others if each.default is ABSENT] or others
        message = marked(self.inputs, "is_chat_input")
        if not message and history and len(wanted) == 1 and without_none(wanted[0].hint) in (str, ABSENT):
            message = wanted[0].name
        only = next(iter(self.outputs)) if self.outputs and len(self.outputs) == 1 else None
        return Chat(message, history, marked(self.outputs, "is_chat_output") or only, shape) if message else None


def read_manifest(definition: Json, kind: type[M], place: str) -> M:
    read = partial(as_type, kind=kind, name=place)
    try:
        return read(definition)
    except DefinitionError as error:
        raise DefinitionError(naming_keys(str(error), read, definition)) from None


def folder_of(origin: Origin) -> Path:
    """Where a flow's code and other files are."""
    if not (origin.url and origin.url.startswith("file:")):
        return Path(origin.root or Path.cwd())
    return path_of(origin.url) if origin.url.endswith("/") else path_of(origin.url).parent


def place_of(origin: Origin) -> str:
    """For messages."""
    return str(path_of(origin.url)) if origin.url and not origin.holder else "The definition"
