import json

import pytest
from support import steps

from node_engine import invoke, load_flow
from node_engine.core.errors import DefinitionError, EngineError, LimitError

SOURCE = """
import helper

class Say:
    def execute(self, flow_definition, flow_component):
        from helper import WORD
        flow_definition.context["said"] = WORD + helper.WORD
"""


def entry(key="Say", kind="module", **config):
    return {"key": key, "label": key, "description": "", "type": kind, "config": config}


def make_root(folder, word, entries=None):
    (folder / "components").mkdir(parents=True)
    (folder / "components/say.py").write_text(SOURCE)
    (folder / "helper.py").write_text(f"WORD = {word!r}")
    (folder / "registry.json").write_text(json.dumps(entries or [entry(module="say", **{"class": "Say"})]))
    return folder


def said(root, name="Say"):
    return invoke(steps(("s", name)), root=root)["said"]


def test_two_roots_with_the_same_module_names_stay_apart(tmp_path):
    first, second = make_root(tmp_path / "a", "a"), make_root(tmp_path / "b", "b")
    assert [said(first), said(second), said(first)] == ["aa", "bb", "aa"]


def test_edits_take_effect_without_a_restart(tmp_path):
    root = make_root(tmp_path, "old")
    assert said(root) == "oldold"
    (root / "helper.py").write_text("WORD = 'newer'")
    assert said(root) == "newernewer"
    (root / "helper.py").write_text("WORD = = 1")
    with pytest.raises(DefinitionError, match=r"SyntaxError.*helper\.py, line 1"):
        said(root)
    (root / "helper.py").write_text("WORD = 'x'")
    (root / "registry.json").write_text(json.dumps([entry("SetValues", "code", code=SOURCE, **{"class": "Say"})]))
    assert said(root, "SetValues") == "xx"


def test_a_flow_file_finds_the_registry_one_folder_up(tmp_path):
    (make_root(tmp_path / "root", "w") / "flows").mkdir()
    (tmp_path / "root/flows/f.json").write_text(json.dumps(steps(("s", "Say"))), encoding="utf-8-sig")
    assert invoke("root/flows/f.json")["said"] == "ww"


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry(module="say")], "'Say' needs config.class"),
        ([entry(module="say", **{"class": "Sey"})], "no 'Sey'. Did you mean 'Say'"),
        ([entry(module="absent", **{"class": "Say"})], "No module named 'absent'"),
        ([entry(kind="python")], r"'python' - at `\[0\]\.type`"),
        ([entry(kind="endpoint", endpoint="http://127.0.0.1")] * 2, "registered twice"),
    ],
)
def test_a_bad_registry_says_what_is_wrong(tmp_path, entries, message):
    with pytest.raises(DefinitionError, match=message):
        said(make_root(tmp_path, "w", entries))


@pytest.mark.parametrize(
    ("name", "text", "error", "message"),
    [
        ("f.json", '{"key": "k",\n "flow": [,]}', DefinitionError, "line 2, column 11"),
        ("f.json", '{"key": "k", "flow": [], "context": {"a": NaN}}', DefinitionError, r"context\.a is nan"),
        ("f.json", "[" * 100_000, LimitError, "nested"),
        ("f.yaml", "key: a\nkey: b\nflow: []", DefinitionError, "line 2.*'key' appears twice"),
        ("f.yaml", "[" * 200 + "]" * 200, LimitError, "nested over 128"),
        ("f.yaml", "[" * 100_000, EngineError, "nest"),
        (
            "f.yaml",
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            LimitError,
            "values",
        ),
        ("f.yaml", "!!python/object/apply:os.getcwd []", DefinitionError, "not valid YAML"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_its_place(tmp_path, name, text, error, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(error, match=message):
        load_flow(name)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(DefinitionError, match=r"Did you mean 'summary\.json'"):
        invoke("sumary.json")
