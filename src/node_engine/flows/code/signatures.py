"""A code flow's inputs, outputs and init: what its Python says, under what its YAML says."""

from collections.abc import Callable, Mapping

from node_engine.core.errors import DefinitionError
from node_engine.core.values import Json, Values
from node_engine.flows.common.conversion import schema_of
from node_engine.flows.common.manifest import Field
from node_engine.flows.common.parameters import Parameter, Signature, choices_for


def declared(
    signature: Signature,
    fields: Mapping[str, Field] | None,
    place: str,
    adapt: Callable[[Parameter, Field | None], Parameter] | None = None,
) -> dict[str, Parameter]:
    """The YAML may describe only some parameters. Any more that it names go to `**kwargs`."""
    parameters, fields = dict(signature.parameters), fields or {}
    for name in fields.keys() - parameters.keys():
        if not signature.takes_any:
            advice = choices_for(name, parameters)
            raise DefinitionError(f"{place}: the YAML declares '{name}', and the code has no such parameter.{advice}")
    for name in {**parameters, **fields}:
        inferred, field = parameters.get(name) or Parameter(name), fields.get(name)
        if adapt:
            parameters[name] = adapt(inferred, field)
        elif field:
            parameters[name] = field.parameter(name, inferred)
    return parameters


def outputs_schema(returns: Json, fields: Mapping[str, Field] | None) -> Values:
    definitions: Values = {}
    properties = schema_of(returns, definitions).get("properties", {})
    for name, field in (fields or {}).items():
        properties[name] = properties.get(name, {}) | field.schema(name)
    schema: Values = {"type": "object", "properties": properties} if properties else {"type": "object"}
    return schema | {"$defs": definitions} if "$ref" in str(properties) else schema
