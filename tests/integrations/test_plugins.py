"""Components and kits from real packages, which are installed into a folder of the test's."""

import json
import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from service_support import Server
from support import BIN, cli, steps

SOURCE = """
from node_engine import handler

class Whisper:
    def execute(self, flow, component):
        flow.context["text"] = flow.context["text"].lower()

@handler
def backwards(text):
    return {"text": text[::-1]}
"""
OFFERS = """
[node_engine.components]
Whisper = {0}:Whisper
SetValues = {0}:Whisper
Broken = {0}:missing
[node_engine.kits]
{0} = {0}
"""

BOARD = {
    "nodes": [{"id": kind, "type": kind} for kind in ("input", "backwards", "output")],
    "edges": [{"from": "input", "to": "backwards", "out": "*"}, {"from": "backwards", "to": "output", "out": "*"}],
}


def install(name, folder):
    wheel, info = folder.parent / f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": SOURCE,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": OFFERS.format(name),
    }
    with ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"]))
    options = ["-q", "--offline", "--no-cache", "--no-index", "-p", sys.executable, "--target", folder]
    subprocess.run([BIN / "uv", "pip", "install", *options, wheel], check=True)


@pytest.fixture
def site(tmp_path):
    os.environ["PYTHONPATH"] = str(tmp_path / "site")
    install("quiet_parts", tmp_path / "site")
    return tmp_path / "site"


def attempt(definition, check=True):
    Path("flow.json").write_text(json.dumps(definition))
    done = cli("flow", "test", "flow.json", "--inputs", "text=Hello", "--store", "none", check=check)
    return json.loads(done.stdout)["text"] if check else done.stderr


def test_a_component_and_a_kit(site):
    assert attempt(steps(("a", "Whisper"))) == "hello"
    assert attempt(BOARD) == "olleH"


def test_a_package_replaces_neither_a_standard_component_nor_the_roots(site):
    entry = {"key": "Whisper", "type": "module", "config": {"module": "own", "class": "own"}}
    Path("registry.json").write_text(json.dumps([entry]))
    Path("own.py").write_text("def own(flow, component): flow.context['text'] += '!'")
    assert attempt(steps(("a", "SetValues", {"values": {}}), ("b", "Whisper"))) == "Hello!"


def test_faults_name_the_package(site):
    assert "Did you mean 'Whisper'?" in attempt(steps(("a", "Wisper")), check=False)
    assert "Cannot load 'Broken' from the package quiet_parts" in attempt(steps(("a", "Broken")), check=False)
    install("rival", site)
    assert "quiet_parts and rival each offer 'Whisper'" in attempt(steps(("a", "Whisper")), check=False)


def test_a_running_service_finds_a_new_package(tmp_path):
    (tmp_path / "site").mkdir()
    definition = steps(("a", "Whisper"), context={"text": "Hello"})
    with Server("serve", "--store", "none", env={"PYTHONPATH": str(tmp_path / "site")}) as server:
        assert "There is no component 'Whisper'" in server.post("/runs", {"flow": definition}).message
        install("quiet_parts", tmp_path / "site")
        assert server.run(definition)["outputs"]["text"] == "hello"
        listed = {entry["key"]: entry["description"] for entry in server.get("/registry").json}
    assert listed["Whisper"] == "From the package quiet_parts."
