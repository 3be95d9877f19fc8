"""Writes the `flow.flex.yaml` that an entry implies."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from node_engine.core.errors import ConflictError, NotJsonError
from node_engine.core.values import Values, plain
from node_engine.flows.code.entry import Entry, find
from node_engine.flows.code.signatures import outputs_schema
from node_engine.flows.code.spec import Spec
from node_engine.flows.common.connections import classes_in
from node_engine.flows.common.conversion import ABSENT, schema_of
from node_engine.flows.common.parameters import Parameter

FILE = "flow.flex.yaml"
_TYPES = {"string": "string", "integer": "int", "number": "double", "boolean": "bool", "array": "list"}


def infer_signature(target: Any) -> Values:
    """The `inputs`, `outputs` and `init` of a function or class, as its YAML would declare them."""
    entry = Entry(target)
    outputs = outputs_schema(entry.signature.returns, None).get("properties", {})
    sections = {
        "inputs": _fields(entry.signature.parameters),
        "outputs": {name: _typed(schema) for name, schema in outputs.items()},
        "init": _fields(entry.constructor.parameters),
    }
    return {name: section for name, section in sections.items() if section}


def _typed(schema: Values) -> Values:
    return {"type": _TYPES.get(str(schema.get("type")), "object")}


def _fields(parameters: Mapping[str, Parameter]) -> Values:
    fields = {}
    for name, parameter in parameters.items():
        kinds = classes_in(parameter.hint)
        fields[name] = {"type": kinds[0].__name__} if kinds else _typed(schema_of(parameter.hint, {}))
        if parameter.default is not ABSENT and parameter.default is not None:
            with suppress(NotJsonError):
                fields[name]["default"] = plain(parameter.default)
    return fields


def save(entry: str, code: Path, path: Path | None = None) -> Path:
    """Write the flow file beside the code, or with `path`, into a new copy of it. Nothing is overwritten."""
    code = code.absolute()
    document = {"entry": entry} | infer_signature(find(Spec(entry=entry), code).target)
    if (code / "requirements.txt").is_file():
        document["environment"] = {"python_requirements_txt": "requirements.txt"}
    target = path.absolute() if path else code
    if target.resolve() == code.resolve():
        if (code / FILE).exists():
            raise ConflictError(f"{code / FILE} exists already. Delete it, or give a new folder with --path.")
    elif target.exists() and (target.is_file() or any(target.iterdir())):
        raise ConflictError(f"{target} is not empty. Give --path a new folder.")
    else:

        def left_out(folder: str, names: list[str]) -> list[str]:
            # Hidden files, such as .env, often hold keys.
            paths = (Path(folder, name) for name in names)
            return [each.name for each in paths if _is_clutter(each) or each.resolve() == target.resolve()]

        shutil.copytree(code, target, ignore=left_out, dirs_exist_ok=True, ignore_dangling_symlinks=True)
    (target / FILE).write_text(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return target / FILE


def _is_clutter(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("__pycache__", FILE) or (path / "pyvenv.cfg").exists()
