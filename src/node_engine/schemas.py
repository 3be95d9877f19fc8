"""JSON Schemas of our file formats, for editors, made from the types that load them.

`python -m node_engine.schemas FOLDER` writes them.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from node_engine.batch import request
from node_engine.components import registry
from node_engine.core.values import Values
from node_engine.flows.boards import kits, wiring
from node_engine.flows.code import spec as code
from node_engine.flows.common.conversion import TYPES
from node_engine.flows.dag import spec as dag
from node_engine.flows.steps import plan
from node_engine.models import connections, prompty, toolbox

_DRAFT = "http://json-schema.org/draft-07/schema#"  # the latest that editors support in full
_SCALAR: Values = {"type": ["string", "number", "boolean", "null"]}


def schema_files() -> dict[str, str]:
    """The text of each, by file name."""
    formats = {
        "step-flow": ("A step flow", _step_flow()),
        "registry": ("registry.json: the components of a root", _of(list[registry.Registration])),
        "tools": ("tools.json: the tools that agents may use", _of(list[toolbox.Entry])),
        "board": ("A board", _board()),
        "flow.flex": ("flow.flex.yaml: a class or function as a flow", _manifest(code.Spec)),
        "flow.dag": ("flow.dag.yaml: a DAG flow", _dag()),
        "run": ("run.yml: a batch", _run()),
        "connection": ("A connection", _connection()),
        "prompty": ("The front matter of a .prompty file", _prompty()),
    }
    return {
        f"{name}.schema.json": json.dumps({"$schema": _DRAFT, "title": title} | schema, indent=2) + "\n"
        for name, (title, schema) in formats.items()
    }


def _of(kind: Any, *others: Any, without: Iterable[str] = ()) -> Values:
    """`others` are types that the loader applies further in, for the caller to refer to."""
    (schema, *_), named = msgspec.json.schema_components([kind, *others], ref_template="#/definitions/{name}")
    for each in named.values():  # these name and explain the classes, and not the format
        each.pop("title", None)
        each.pop("description", None)
    if "$ref" in schema:
        schema = named.pop(kind.__name__)
    for name in without:
        del schema["properties"][name]
    return schema | {"definitions": named}


def _fields(schema: Values, name: str) -> Values:
    fields: Values = schema["definitions"][name]["properties"]
    return fields


def _list_of(name: str) -> Values:
    return {"type": ["array", "null"], "items": {"$ref": f"#/definitions/{name}"}}


def _step_flow() -> Values:
    schema = _of(plan.FlowSpec, registry.Registration, plan.Policy)
    schema["properties"]["registry"] = _list_of("Registration")
    step = _fields(schema, "StepSpec")
    step["name"]["examples"] = sorted(registry.STANDARD)  # which editors offer, without refusing others
    step["config"] = schema["definitions"].pop("Policy") | {"type": ["object", "null"]}
    return schema


def _board() -> Values:
    schema = _of(wiring.BoardSpec)
    schema["properties"] |= {name: {"type": "string"} for name in ("title", "description")}
    schema["properties"]["graphs"] = {"type": ["object", "null"], "additionalProperties": {"$ref": "#"}}
    _fields(schema, "NodeSpec")["type"]["examples"] = ["input", "output", *sorted(kits.STANDARD)]
    return schema


def _manifest(kind: Any, *others: Any) -> Values:
    schema = _of(kind, *others, without=["bound"])  # which only the record of a run has
    for name in ("Bound", "Choices"):
        schema["definitions"].pop(name, None)
    _fields(schema, "Field")["type"]["examples"] = list(TYPES)
    return schema


def _dag() -> Values:
    schema = _manifest(dag.Spec, dag.NodeSpec)
    schema["properties"]["nodes"] = _list_of("NodeSpec")
    _fields(schema, "Variant")["node"] = {"$ref": "#/definitions/NodeSpec"}
    _fields(schema, "NodeSpec")["type"]["examples"] = ["python", "prompt", "llm"]
    return schema


def _run() -> Values:
    schema = _of(request.Request, without=["components", "kits", "folder"])
    schema["properties"] |= {name: {} for name in request.IGNORED}
    schema["properties"] |= dict.fromkeys(("run", "resume_from", "name", "display_name", "description"), _SCALAR)
    return schema


def _prompty() -> Values:
    schema = _of(prompty.Header)
    for fields in (schema["properties"], _fields(schema, "Model")):
        for name, field in fields.items():
            fields[name] = {"anyOf": [field, {"type": ["null", "string"], "pattern": r"^\$\{file:"}]}
    return schema


def _connection() -> Values:
    def rules(kind: type[connections.Connection]) -> Values:
        texts: Values = {"type": ["object", "null"], "additionalProperties": _SCALAR}
        fields: Values = dict.fromkeys(kind.FIELDS, _SCALAR) or {"configs": texts, "secrets": texts}
        required = [name for name, default in kind.FIELDS.items() if default is connections.REQUIRED]
        condition = {"properties": {"type": {"const": kind.TYPE}}, "required": ["type"]}
        return {"if": condition, "then": {"properties": fields, "required": required}}

    fields = {"name": _SCALAR, "type": {"type": "string", "examples": list(connections.TYPES)}}
    by_type = [rules(kind) for kind in connections.TYPES.values()]
    return {"type": "object", "properties": fields, "required": ["type"], "allOf": by_type}


if __name__ == "__main__":
    for file, text in schema_files().items():
        Path(sys.argv[1], file).write_text(text, encoding="utf-8")
