"""Finds the address, key and model that a call goes to. Nothing here is recorded."""

from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from msgspec import Struct

from node_engine.core.errors import DefinitionError, EngineError, NotFoundError, suggest
from node_engine.models.connections import (
    AZURE_VERSION,
    AzureOpenAIConnection,
    AzureOpenAIModelConfiguration,
    Connection,
    ModelConfiguration,
    OpenAIConnection,
    OpenAIModelConfiguration,
    ServerlessConnection,
    guard,
)
from node_engine.models.references import resolve
from node_engine.models.stored import connection_names, find_connection, get_connection, model_variable

OPENAI = "https://api.openai.com/v1"

Api = Literal["chat/completions", "completions", "embeddings"]
# The default model; a stored connection or service variable by name; an object; or a prompty's `configuration`.
Target = None | str | Connection | ModelConfiguration | Mapping[str, Any]


class ModelError(EngineError):
    """A model is not set up, cannot be reached, or did not give what was asked for."""


class Endpoint(Struct):
    address: str
    model: str | None
    key: str | None
    key_name: str  # what a person is asked for if there is no key
    azure_version: str | None = None
    organization: str | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.model!r})"

    @property
    def needs_key(self) -> bool:
        """Other servers may take calls without one."""
        return self.address == OPENAI or self.azure_version is not None

    def url(self, api: Api) -> str:
        address = self.address.strip().rstrip("/")
        if not self.azure_version or address.endswith("/openai/v1"):
            return f"{address}/{api}"
        deployment, version = quote(self.model or "", safe=""), quote(self.azure_version)
        return f"{address.removesuffix('/openai')}/openai/deployments/{deployment}/{api}?api-version={version}"

    def headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        if key := (self.key or "").strip():
            headers |= {"api-key": key} if self.azure_version else {"Authorization": f"Bearer {key}"}
        if self.organization:
            headers["OpenAI-Organization"] = self.organization
        return headers


def find_endpoint(target: Target, model: str | None, api: Api) -> Endpoint:
    if not target and not isinstance(target, Mapping):
        return _default(model, api)
    if isinstance(target, str):
        target = find_connection(target) or _service(target)
    if isinstance(target, Connection):
        endpoint = _connected(target, model)
    elif isinstance(target, (ModelConfiguration, Mapping)):
        endpoint = _configured(resolve(dict(target) if isinstance(target, Mapping) else settings_of(target)), model)
    else:
        raise DefinitionError(f"A connection is a name, a Connection or a model configuration, not {type(target)}.")
    if not endpoint.model and not isinstance(target, ServerlessConnection):
        raise ModelError("No model is named. Pass `model`, or give the connection a `model` field.")
    return endpoint


def settings_of(configuration: ModelConfiguration) -> dict[str, Any]:
    """As a prompty's header would have it."""
    kind = "azure_openai" if isinstance(configuration, AzureOpenAIModelConfiguration) else "openai"
    return {"type": kind} | {key: value for key, value in vars(configuration).items() if value is not None}


def _variable(name: str) -> str | None:
    value = model_variable(name)
    if name.endswith("_KEY"):
        guard(value, name)
    return value


def _default(model: str | None, api: Api) -> Endpoint:
    prefix = "OPENAI_EMBEDDING" if api == "embeddings" else "OPENAI"
    if not (model := model or _variable(f"{prefix}_MODEL")):
        example = "text-embedding-3-small" if api == "embeddings" else "gpt-4o-mini"
        raise ModelError(
            f"No {'embedding ' * (api == 'embeddings')}model is set up. In the environment or in .env, "
            f"set {prefix}_MODEL (such as {example}) and OPENAI_API_KEY. For a local server such as Ollama, "
            f"set {prefix}_MODEL and {prefix}_BASE_URL (such as http://localhost:11434/v1)."
        )
    address = _variable(f"{prefix}_BASE_URL") or _variable("OPENAI_BASE_URL") or OPENAI
    key = _variable(f"{prefix}_API_KEY") or _variable("OPENAI_API_KEY")
    return Endpoint(address, model, key, "OPENAI_API_KEY", None, _variable("OPENAI_ORG_ID"))


def _service(name: str) -> Connection:
    """A variable that holds `endpoint|URL,key|KEY,deployment|NAME`. Any other looks the same as one that is unset."""
    text = model_variable(name) or ""
    parts = {key.strip().lower(): value.strip() for key, _, value in (p.partition("|") for p in text.split(","))}
    if not (parts.get("endpoint") and parts.get("deployment")):
        raise NotFoundError(
            f"There is no model connection '{name[:100]}'.{suggest(name, connection_names())} Create it with "
            "`node-engine connection create`, or set an environment variable of that name to "
            "endpoint|URL,key|KEY,deployment|NAME."
        )
    where = {"api_version": parts.get("version"), "model": parts["deployment"], "name": name}
    if parts["endpoint"].rstrip("/").endswith("/v1"):  # a compatible server, or Azure's own route for them
        return OpenAIConnection(parts.get("key"), base_url=parts["endpoint"], model=where["model"], name=name)
    return AzureOpenAIConnection(parts["endpoint"], parts.get("key"), **where)


def _connected(connection: Connection, model: str | None) -> Endpoint:
    place = urlsplit(connection.get("base_url") or connection.get("api_base") or OPENAI).netloc.rpartition("@")[2]
    given = (model or connection.get("model"), connection.get("api_key"), f"{connection.name or place}.api_key")
    if isinstance(connection, OpenAIConnection):
        return Endpoint(connection.base_url or OPENAI, *given, None, connection.organization)
    if isinstance(connection, ServerlessConnection):
        return Endpoint(connection.api_base.rstrip("/").removesuffix("/v1") + "/v1", *given)
    if not isinstance(connection, AzureOpenAIConnection):
        raise DefinitionError(
            f"The connection '{connection.name}' is of type {connection.TYPE}. "
            "A model needs one of type open_ai, azure_open_ai or serverless."
        )
    if connection.auth_mode != "key":
        raise DefinitionError(f"The connection '{connection.name}' must have `auth_mode: key`, and an api_key.")
    return Endpoint(connection.api_base, *given, connection.api_version)


def _configured(given: dict[str, Any], model: str | None) -> Endpoint:
    model = model or given.get("azure_deployment") or given.get("model")
    if name := given.get("connection"):
        return _connected(name if isinstance(name, Connection) else get_connection(name), model)
    azure = given.get("type", "azure_openai" if "azure_deployment" in given else "openai") == "azure_openai"
    kind = AzureOpenAIModelConfiguration if azure else OpenAIModelConfiguration
    found = {name: given.get(name) or _variable(variable) for name, (_, variable) in kind.SOURCES.items()}
    key = found["api_key"] and str(found["api_key"])
    if given.get("api_key"):
        guard(key)
    if not azure:
        model = model or _default(None, "chat/completions").model
        return Endpoint(found["base_url"] or OPENAI, model, key, "OPENAI_API_KEY", None, found["organization"])
    if not found["azure_endpoint"]:
        raise ModelError("The Azure model has no address. Give it `azure_endpoint`, or set AZURE_OPENAI_ENDPOINT.")
    return Endpoint(found["azure_endpoint"], model, key, "AZURE_OPENAI_API_KEY", found["api_version"] or AZURE_VERSION)
