"""A file with a common slip in it is refused with the cause."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from node_engine import EngineError, load_flow


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", "\n", "It is empty"),
        ("a.json", '{"key": "a"', "ends too early"),
        ("a.json", '{"key": "a",\n}', "Remove the comma"),
        ("a.json", '{"flow": [1, ]}', "Remove the comma"),
        ("a.json", '{\n// the name\n"key": "a"}', "line 2.*no comments"),
        ("a.json", "```json\n{}\n```", "Remove the ``` lines"),
        ("a.json", "{“key”: 1}", "straight quotes"),
        ("a.json", '{"key":\xa0"a"}', "no-break space"),
        ("a.json", '{"key": a}', r"\(Expecting value\)\.$"),
        ("a.yaml", "```yaml\nkey: a\n```", "Remove the ``` lines"),
        ("a.yaml", "context:\n\ta: 1", "line 2.*not tabs"),
        ("a.yaml", "key:\xa0a\nflow: []", "no-break space"),
    ],
)
def test_a_slip_in_a_definition_is_named(tmp_path, name, text, words):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(EngineError, match=words):
        load_flow(tmp_path / name)


def run_with_env(text, **variables):
    Path(".env").write_text(text, "utf-8")
    Path("job.py").write_text("import os\n\ndef job():\n    return {'b': os.environ['B']}\n")
    command = [sys.executable, "-m", "node_engine", "flow", "test", "job:job"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, check=False)


@pytest.mark.parametrize("line", ["B: hidden", 'B="hidden', "set B=hidden", "B=hidden\0"])
def test_a_line_of_env_that_cannot_be_read_is_refused_and_not_shown(line):
    result = run_with_env(f"A=1\n\n{line}\n")
    assert result.returncode and ".env, line 3: write this as NAME=value" in result.stderr
    assert "hidden" not in result.stderr + result.stdout


def test_env_as_windows_and_shells_write_it():
    assert '"b": "two words"' in run_with_env('\ufeff# note\r\nexport B = "two words" # why\r\n').stdout


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the environment is always Unicode")
def test_env_that_the_locale_cannot_hold_is_refused():
    assert "Set PYTHONUTF8=1" in run_with_env("B=é", LC_ALL="C", PYTHONUTF8="0").stderr


def test_a_python_file_is_not_read_as_a_definition(tmp_path):
    (tmp_path / "mine.py").write_text("def flow(): pass")
    with pytest.raises(EngineError, match="as mine:Name"):
        load_flow("mine.py")
