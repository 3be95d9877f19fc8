"""`flow.dag.yaml` as it is written, and the choices that a run makes in it."""

from msgspec import Struct, field
from msgspec.structs import replace

from node_engine.core.errors import DefinitionError, InputError, suggest
from node_engine.core.values import Json, Values
from node_engine.files import as_type
from node_engine.flows.common.manifest import Manifest


class Source(Struct):
    type: str = "code"
    path: str | None = None
    tool: str | None = None


class Activate(Struct, forbid_unknown_fields=True):
    when: Json
    is_: Json = field(name="is")


class NodeSpec(Struct):
    name: str = ""
    type: str = "python"
    source: Source = field(default_factory=Source)
    inputs: Values | None = None
    connection: str | None = None
    api: str | None = None
    activate: Activate | None = None
    aggregation: bool | None = None
    use_variants: bool | None = None


class Variant(Struct):
    node: Values


class Variants(Struct):
    variants: dict[str, Variant]
    default_variant_id: str | int | None = None


class Choices(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A DAG's `init`."""

    variant: str | None = None  # ${node.id}
    connections: dict[str, Values] | None = None  # by node: `connection`, `model` or `deployment_name`
    node: str | None = None  # to run just that one


class Spec(Manifest, kw_only=True):
    nodes: list[Values] | None = None
    node_variants: dict[str, Variants] | None = None
    bound: Choices = field(default_factory=Choices)  # in the record of a run


def chosen_nodes(spec: Spec, place: str) -> list[NodeSpec]:
    """Each node's body, once the variants are picked and the connections redirected."""
    written, variants, choices = spec.nodes or [], spec.node_variants or {}, spec.bound
    varied, _, picked = (choices.variant or "").strip().removeprefix("${").removesuffix("}").partition(".")
    open_to = [str(each.get("name")) for each in written if each.get("use_variants")]
    if choices.variant and not (picked and varied in open_to):
        raise InputError(
            f"There is no variant {choices.variant}. Write '${{node.variant}}', in single quotes. "
            f"The nodes with variants are: {', '.join(open_to) or 'none'}."
        )
    nodes = []
    for number, body in enumerate(written, 1):
        name = str(body.get("name") or "")
        if not name:
            raise DefinitionError(f"{place}: node {number} has no `name`.")
        if name in open_to:
            body = body | _variant(name, variants.get(name), picked if name == varied else None)
        # Editors add keys of their own, so only one that looks like a slip is refused.
        for key in body.keys() - {*NodeSpec.__struct_fields__, "outputs", "provider"}:
            if advice := suggest(key, NodeSpec.__struct_fields__):
                raise DefinitionError(f"{place}: the node '{name}' has the unknown key '{key}'.{advice}")
        node = as_type(body | {"name": name}, NodeSpec, f"{place}, node '{name}'")
        nodes.append(_redirected(node, (choices.connections or {}).get(name, {})))
    for name in (choices.connections or {}).keys() - (names := [node.name for node in nodes]):
        raise InputError(f"--connections names '{name}', and there is no such node.{suggest(name, names)}")
    return nodes


def _variant(name: str, offered: Variants | None, picked: str | None) -> Values:
    if not offered:
        raise DefinitionError(f"The node '{name}' has `use_variants: true`, and no entry under `node_variants`.")
    chosen = picked or str(offered.default_variant_id)
    if chosen not in offered.variants:
        fault = f"has no variant '{chosen}'" if picked or offered.default_variant_id else "needs a `default_variant_id`"
        raise DefinitionError(f"The node '{name}' {fault}. It has: {', '.join(offered.variants)}.")
    return offered.variants[chosen].node


def _redirected(node: NodeSpec, changes: Values) -> NodeSpec:
    inputs, changes = node.inputs or {}, dict(changes)
    if node.type == "llm":
        node = replace(node, connection=changes.pop("connection", node.connection))
    if changes.keys() & (models := {"model", "deployment_name"}) and (node.type == "llm" or node.source.tool):
        inputs = {key: value for key, value in inputs.items() if key not in models}
    else:
        models = set()
    for key in changes.keys() - inputs.keys() - models:
        advice = suggest(key, ["connection", "model", "deployment_name", *inputs])
        raise InputError(f"--connections sets {node.name}.{key}, and that node has no such input.{advice}")
    return replace(node, inputs=inputs | changes)
