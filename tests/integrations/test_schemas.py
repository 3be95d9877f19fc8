"""The published JSON Schemas are current, accept what loads, and catch what does not."""

import json
from collections import Counter

import pytest
from jsonschema import Draft7Validator
from support import PROJECT, steps

from node_engine.core.errors import EngineError
from node_engine.files import parse_yaml, read_document, read_text
from node_engine.flows.load import kind_of
from node_engine.schemas import schema_files

FOLDER = PROJECT / "schemas"
BY_KIND = {"steps": "step-flow", "board": "board", "code": "flow.flex", "dag": "flow.dag"}
BY_NAME = {"registry.json": "registry", "tools.json": "tools", "run.yml": "run", "conn.yaml": "connection"}


def faults(name, document):
    validator = Draft7Validator(json.loads((FOLDER / f"{name}.schema.json").read_text()))
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(document)]


def documents(top):
    """Each file of one of our formats, and the board of each board case."""
    for file in sorted(top.rglob("*")):
        if any(part.startswith(".") for part in file.relative_to(top).parts):
            continue
        if file.suffix == ".prompty":
            yield file, "prompty", parse_yaml(read_text(file).split("---\n")[1], file.name)
        elif file.suffix in (".json", ".yaml", ".yml"):
            try:
                document = read_document(file)
            except EngineError:  # a case of a broken file
                continue
            document = document.get("board", document) if isinstance(document, dict) else document
            if name := BY_NAME.get(file.name) or BY_KIND.get(kind_of(document)):
                yield file, name, document


def test_they_are_current():
    published = {file.name: file.read_text() for file in FOLDER.iterdir()}
    assert published == schema_files(), "run: python -m node_engine.schemas schemas"
    for text in published.values():
        Draft7Validator.check_schema(json.loads(text))


def test_every_example_and_case_is_accepted():
    seen, refused = Counter(), {}
    for top in ("examples", "tests/cases", "tests/integrations/root", "src/node_engine/starter"):
        for file, name, document in documents(PROJECT / top):
            seen[name] += 1
            if found := faults(name, document):
                refused[str(file.relative_to(PROJECT))] = found
    assert refused == {}
    assert seen.keys() >= {*BY_KIND.values(), "registry", "run", "connection", "prompty"}


@pytest.mark.parametrize(
    ("name", "document", "words"),
    [
        ("step-flow", steps() | {"contxt": {}}, "'contxt' was unexpected"),
        ("step-flow", steps(("a", "B", {"$retries": "twice"})), "$retries"),
        ("step-flow", steps(registry=[{"key": "A"}]), "'type' is a required property"),
        ("registry", [{"key": "A", "type": "modul", "config": {}}], "'modul' is not one of"),
        ("tools", [{"key": "a", "type": "flow"}], "is not valid"),
        ("board", {"nodes": [], "graphs": {"inner": {"nodes": [{"id": "a"}]}}}, "graphs.inner.nodes[0]"),
        ("flow.flex", {"entri": "a:b"}, "'entry' is a required property"),
        ("flow.dag", {"nodes": [{"name": "a", "activate": {"when": 1}}]}, "nodes[0].activate"),
        ("run", {"flow": ".", "column_maping": {}}, "'column_maping' was unexpected"),
        ("connection", {"name": "a", "type": "azure_open_ai"}, "'api_base' is a required property"),
        ("prompty", {"model": {"api": "chatt"}}, "$.model"),
    ],
)
def test_slips_are_caught(name, document, words):
    assert words in " ".join(faults(name, document))
