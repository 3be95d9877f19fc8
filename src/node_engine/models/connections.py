"""Connections and model configurations: where a service is, and its key. No key is ever printed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from node_engine.core.errors import DefinitionError, suggest
from node_engine.core.secrets import SHARED
from node_engine.core.values import Values, digest

HIDDEN = "******"
AZURE_VERSION = "2024-02-01"
REQUIRED: Any = object()


def guard(secret: object, name: str | None = None) -> None:
    """Have `secret` masked in all that this process stores or sends out."""
    if isinstance(secret, str) and not secret.startswith("${"):  # that is only where to find it
        SHARED.add(name or f"key-{digest(secret.encode(), 3)}", secret.strip())


class Connection:
    """Each of `configs` and `secrets` is also an attribute and an item."""

    TYPE: ClassVar[str]
    FIELDS: ClassVar[Values] = {}  # with their defaults, in the order that they may be passed

    name: str | None
    configs: Values
    secrets: Values
    created_date: str | None = None
    last_modified_date: str | None = None

    def __init__(self, *args: Any, name: str | None = None, **given: Any) -> None:
        place = f"The connection '{name}'" if name else f"A connection of type {self.TYPE}"
        for key in given.keys() - self.FIELDS.keys():
            hint = suggest(key, self.FIELDS) or f" Its fields are: {', '.join(self.FIELDS)}."
            raise DefinitionError(f"{place} has no field '{key}'.{hint}")
        given = dict(zip(self.FIELDS, args, strict=False)) | given
        values = self.FIELDS | {key: value for key, value in given.items() if value not in (None, "")}
        if missing := [key for key, value in values.items() if value is REQUIRED]:
            raise DefinitionError(f"{place} needs {' and '.join(missing)}.")
        key = values.pop("api_key")
        self._fill(name, values, {"api_key": key} if key else {})

    def _fill(self, name: str | None, configs: Values, secrets: Values) -> None:
        self.__setstate__({"name": name, "configs": configs, "secrets": secrets})

    def __setstate__(self, state: Values) -> None:
        """Also how it arrives in a batch's worker, which has a vault of its own."""
        vars(self).update(state)
        for key, secret in self.secrets.items():
            guard(secret, self.name and f"{self.name}.{key}")

    @property
    def type(self) -> str:
        return self.TYPE

    def __getitem__(self, key: str) -> Any:
        return self.secrets[key] if key in self.secrets else self.configs[key]

    def keys(self) -> list[str]:
        return [*self.configs, *self.secrets]

    def get(self, key: str, default: Any = None) -> Any:
        return self.secrets.get(key, self.configs.get(key, default))

    def __getattr__(self, key: str) -> Any:
        known = [*self.FIELDS, *self.keys()] if "secrets" in vars(self) else []
        if key not in known:
            raise AttributeError(f"The connection '{vars(self).get('name')}' has no '{key}'.{suggest(key, known)}")
        return self.get(key)

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "api_key" or key in self.secrets:
            self._fill(self.name, self.configs, self.secrets | {key: value})
        elif key in self.configs:
            self.configs[key] = value
        else:
            super().__setattr__(key, value)

    def to_dict(self, *, reveal: bool = False) -> Values:
        """As in a connection file. Secrets are hidden unless `reveal` is set."""
        secrets = dict(self.secrets) if reveal else dict.fromkeys(self.secrets, HIDDEN)
        own = self.configs | secrets if self.FIELDS else {"configs": dict(self.configs), "secrets": secrets}
        dates = {"created_date": self.created_date, "last_modified_date": self.last_modified_date}
        shown = {"name": self.name, "module": "promptflow.connections"} | dates | {"type": self.TYPE} | own
        return {key: value for key, value in shown.items() if value is not None}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.to_dict()})"


class CustomConnection(Connection):
    TYPE = "custom"

    def __init__(self, secrets: Values | None = None, configs: Values | None = None, *, name: str | None = None):
        self._fill(name, dict(configs or {}), dict(secrets or {}))


class OpenAIConnection(Connection):
    """OpenAI, or any server that speaks its protocol. `model` is used where a call names none."""

    TYPE = "open_ai"
    FIELDS: ClassVar = {"api_key": None, "organization": None, "base_url": None, "model": None}

    @classmethod
    def from_env(cls, name: str | None = None) -> Self:
        return cls(*map(os.environ.get, ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_BASE_URL")), name=name)


class AzureOpenAIConnection(Connection):
    """`model` is the deployment that is used where a call names none."""

    TYPE = "azure_open_ai"
    FIELDS: ClassVar = {
        "api_base": REQUIRED,
        "api_key": None,
        "api_type": "azure",
        "api_version": AZURE_VERSION,
        "auth_mode": "key",
        "resource_id": None,
        "model": None,
    }

    @classmethod
    def from_env(cls, name: str | None = None) -> Self:
        address, key = os.environ.get("AZURE_OPENAI_ENDPOINT"), os.environ.get("AZURE_OPENAI_API_KEY")
        return cls(address, key, api_version=os.environ.get("OPENAI_API_VERSION"), name=name)


class ServerlessConnection(Connection):
    TYPE = "serverless"
    FIELDS: ClassVar = {"api_key": REQUIRED, "api_base": REQUIRED, "model": None}


class SerpConnection(Connection):
    TYPE = "serp"
    FIELDS: ClassVar = {"api_key": REQUIRED}


class QdrantConnection(Connection):
    TYPE = "qdrant"
    FIELDS: ClassVar = {"api_key": None, "api_base": REQUIRED}


class WeaviateConnection(Connection):
    TYPE = "weaviate"
    FIELDS: ClassVar = QdrantConnection.FIELDS


class CognitiveSearchConnection(Connection):
    TYPE = "cognitive_search"
    FIELDS: ClassVar = {"api_base": REQUIRED, "api_key": None, "api_version": "2023-11-01", "auth_mode": "key"}


class AzureAIServicesConnection(Connection):
    TYPE = "azure_ai_services"
    FIELDS: ClassVar = {"endpoint": REQUIRED, "api_key": None, "auth_mode": "key"}


class AzureContentSafetyConnection(Connection):
    TYPE = "azure_content_safety"
    FIELDS: ClassVar = {
        "api_key": REQUIRED,
        "endpoint": REQUIRED,
        "api_version": "2023-10-01",
        "api_type": "Content Safety",
    }


class FormRecognizerConnection(Connection):
    TYPE = "form_recognizer"
    FIELDS: ClassVar = AzureContentSafetyConnection.FIELDS | {
        "api_version": "2023-07-31",
        "api_type": "Form Recognizer",
    }


TYPES = {kind.TYPE: kind for kind in Connection.__subclasses__()}


@dataclass
class ModelConfiguration:
    """A model and how to reach it: by its own fields, or by the name of a stored connection."""

    CONNECTIONS: ClassVar[tuple[type[Connection], ...]]
    # Each field that a connection can fill, with the connection's name for it and its environment variable.
    SOURCES: ClassVar[dict[str, tuple[str, str]]]

    def __post_init__(self) -> None:
        given = [name for name in self.SOURCES if getattr(self, name)]
        if given and vars(self)["connection"]:
            raise DefinitionError(f"Give a model either `connection` or `{given[0]}`, not both.")
        self.__setstate__({})

    def __setstate__(self, state: Values) -> None:
        vars(self).update(state)
        guard(vars(self)["api_key"])

    @classmethod
    def from_connection(cls, connection: Connection, *args: Any, **given: Any) -> Self:
        if not isinstance(connection, cls.CONNECTIONS):
            raise DefinitionError(
                f"{cls.__name__} needs a connection of type {cls.CONNECTIONS[0].TYPE}, "
                f"and '{connection.name}' is of type {connection.TYPE}."
            )
        filled = {name: connection.get(key) for name, (key, _) in cls.SOURCES.items()}
        return cls(*args, **filled | given)

    @classmethod
    def from_mapping(cls, given: Mapping[str, Any]) -> Self:
        """As a user writes it in `init`. A stored connection that it names fills the other fields."""
        first, *_ = names = [each.name for each in fields(cls)]
        for key in given.keys() - {*names, "type"}:
            raise DefinitionError(f"{cls.__name__} has no field '{key}'.{suggest(key, names)}")
        if not given.get(first):
            raise DefinitionError(f"{cls.__name__} needs `{first}`.")
        made = cls(**{name: given.get(name) for name in names})
        if not given.get("connection"):
            return made
        from node_engine.models.stored import get_connection

        return cls.from_connection(get_connection(given["connection"]), given[first])


@dataclass
class OpenAIModelConfiguration(ModelConfiguration):
    model: str
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    organization: str | None = None
    connection: str | None = None

    CONNECTIONS: ClassVar = (OpenAIConnection,)
    SOURCES: ClassVar = {
        "base_url": ("base_url", "OPENAI_BASE_URL"),
        "api_key": ("api_key", "OPENAI_API_KEY"),
        "organization": ("organization", "OPENAI_ORG_ID"),
    }


@dataclass
class AzureOpenAIModelConfiguration(ModelConfiguration):
    azure_deployment: str
    azure_endpoint: str | None = None
    api_version: str | None = None
    api_key: str | None = field(default=None, repr=False)
    connection: str | None = None

    CONNECTIONS: ClassVar = (AzureOpenAIConnection,)
    SOURCES: ClassVar = {
        "azure_endpoint": ("api_base", "AZURE_OPENAI_ENDPOINT"),
        "api_version": ("api_version", "OPENAI_API_VERSION"),
        "api_key": ("api_key", "AZURE_OPENAI_API_KEY"),
    }
