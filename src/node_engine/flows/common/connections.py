"""Parameters that take a connection or a model configuration. The models are imported only if one does."""

from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from node_engine.core.errors import DefinitionError, suggest
from node_engine.core.secrets import SHARED
from node_engine.core.values import Json
from node_engine.flows.common.conversion import ABSENT, members, parsed, same
from node_engine.flows.common.manifest import Field
from node_engine.flows.common.parameters import Parameter

_MODULE = "node_engine.models.connections"


def classes_in(hint: Any, base: str = "") -> list[type]:
    """Those of a hint's alternatives that derive from `base`: `Connection`, `ModelConfiguration`, or either."""

    def derives(kind: Any) -> bool:
        return any(each.__module__ == _MODULE and base in ("", each.__name__) for each in getattr(kind, "__mro__", ()))

    return list(filter(derives, members(hint)))


def class_named(name: str) -> type | None:
    if not name.endswith(("Connection", "Configuration")):
        return None
    from node_engine.models import connections

    return getattr(connections, name, connections.Connection)


def setting(inferred: Parameter, field: Field | None = None) -> Parameter:
    """A parameter whose value the operator gives, so that it may name a connection."""
    named = class_named(field.type or "") if field else None
    if kinds := classes_in(inferred.hint) or ([named] if named else []):
        parameter = Parameter(inferred.name, inferred.hint, inferred.default, convert=partial(build, kinds))
        if field and field.default:
            parameter.default = parameter.fallback = build(kinds, field.default)
        return parameter
    parameter = field.parameter(inferred.name, inferred) if field else inferred
    if parameter.hint is ABSENT:  # a key that happens to be all digits stays text
        return Parameter(parameter.name, ABSENT, parameter.default, convert=same)
    return parameter


def build(kinds: list[type], value: Any) -> Any:
    """From a stored connection's name, a mapping of fields, or the object itself."""
    from node_engine.models import connections, stored

    if isinstance(value, (connections.Connection, connections.ModelConfiguration)):
        return value
    value = parsed(value) if str(value).startswith("{") else value
    if not issubclass(kinds[0], connections.ModelConfiguration):
        if isinstance(value, Mapping):
            return _as_own_class(stored.parse_connection(dict(value), "The connection"), kinds[0])
        return _as_own_class(stored.get_connection(str(value)), kinds[0])
    if not isinstance(value, Mapping):
        raise ValueError('it must be a mapping, such as {"connection": "name", "model": "gpt-4o"}')
    kind = (
        connections.AzureOpenAIModelConfiguration
        if "azure_deployment" in value
        else connections.OpenAIModelConfiguration
    )
    chosen: Any = kind if issubclass(kind, tuple(kinds)) else kinds[0]
    return chosen.from_mapping(value)


def _as_own_class(connection: Any, kind: type) -> Any:
    """For a subclass that the user wrote, to give a custom connection's keys types and defaults."""
    if kind.__module__ == _MODULE:
        return connection
    made: Any = object.__new__(kind)
    vars(made).update(connection.configs | connection.secrets | vars(connection))
    return made


def as_data(value: Any) -> Json:
    """What `build` makes the same connection or model configuration from. It may hold secrets."""
    if classes_in(type(value), "ModelConfiguration"):
        kept = (fields(value)[0].name, "connection") if value.connection else vars(value)
        return {name: getattr(value, name) for name in kept if getattr(value, name) is not None}
    from node_engine.models.stored import find_connection

    stored = value.name and find_connection(value.name)
    same = stored and (stored.configs, stored.secrets) == (value.configs, value.secrets)
    return value.name if same else value.to_dict(reveal=True)


def value_of(connection: str, key: str, variable: str) -> str:
    """What `${connection.key}` stands for in `environment_variables`."""
    from node_engine.models.stored import get_connection

    found = get_connection(connection)
    if key not in (keys := found.keys()):
        raise DefinitionError(f"{variable}: the connection '{connection}' has no '{key}'.{suggest(key, keys)}")
    if key in found.secrets:
        SHARED.add(variable, found[key])
    return "" if found[key] is None else str(found[key])
