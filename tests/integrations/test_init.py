"""`node-engine init`, used as its README says."""

import json
import re
import shlex
from pathlib import Path

from jsonschema import validate
from service_support import Server
from support import cli

from node_engine.files import read_document


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_the_project_runs_as_its_readme_says():
    assert cli("init", "my project/flows").stdout == ""
    folder = Path("my project/flows")
    chat, measure, batch, serve = map(
        shlex.split, re.findall(r"\$ node-engine (.*)", (folder / "README.md").read_text())
    )
    assert json.loads(cli(*chat, cwd=folder).stdout)["response"] == "Welcome.\nYou said: Hello there"
    assert json.loads(cli(*measure, cwd=folder).stdout) == {"words": 4, "too_long": False}
    name = json.loads(cli(*batch, cwd=folder).stdout)["name"]
    assert json.loads(cli("run", "show-metrics", "--name", name, cwd=folder).stdout) == {"mean_words": 6}
    with Server(*serve, cwd=folder) as server:
        listed = {flow["path"]: flow["error"] for flow in server.get("/flows").json}
        replies = [server.run("chat.json", {"message": word}, session_id="s")["outputs"]["response"] for word in "ab"]
    assert listed == {"chat.json": None, "measure/flow.flex.yaml": None}
    assert replies[1] == "Last time you said: a\nYou said: b"


def test_the_editor_is_pointed_at_local_schemas_that_accept_the_project():
    cli("init")
    settings = read_document(Path(".vscode/settings.json"))
    wired = {each["url"]: each["fileMatch"] for each in settings["json.schemas"]} | settings["yaml.schemas"]
    wired[read_document(Path("chat.json"))["$schema"]].append("chat.json")
    checked = []
    for schema, patterns in wired.items():
        assert Path(schema).is_file()
        for file in (file for pattern in patterns for file in Path().rglob(pattern)):
            validate(read_document(file), read_document(Path(schema)))
            checked.append(file.name)
    assert sorted(checked) == ["chat.json", "flow.flex.yaml", "registry.json", "run.yml"]


def test_nothing_is_overwritten():
    Path("README.md").write_text("mine")
    Path(".gitignore").symlink_to("elsewhere")
    cli("init")
    assert (Path("README.md").read_text(), Path("elsewhere").exists(), Path("chat.json").exists()) == (
        "mine",
        False,
        True,
    )
    Path("reply.py").write_text("# changed")
    before = contents(".")
    cli("init")
    assert contents(".") == before


def test_an_existing_project_gets_only_the_editor_files():
    Path("registry.json").write_text("[]")
    assert "registry.json is there already" in cli("init").stderr
    assert {file.parts[0] for file in contents(".")} == {"registry.json", ".gitignore", ".vscode"}


def test_a_place_that_cannot_be_written():
    Path("file").touch()
    done = cli("init", "file/project", check=False)
    assert (done.returncode, "Cannot write" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
