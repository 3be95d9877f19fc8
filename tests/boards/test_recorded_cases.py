"""What Breadboard's own runner and inspector did with each board."""

import json
import subprocess
import sys
from urllib.parse import urljoin

import pytest
from support import PROJECT

from node_engine import Inspector, create_runner, load_flow

OURS, PUBLIC = PROJECT / "tests/cases/boards", PROJECT.parent / "shared/cases/public-boards"
CASES = {path.stem: json.loads(path.read_bytes()) for folder in (OURS, PUBLIC) for path in folder.glob("*.json")}
BASE = "file:///case/"


@pytest.mark.parametrize("folder", [OURS, PUBLIC], ids=["ours", "public"])
def test_events_and_calls_match(folder):
    if not folder.is_dir():
        pytest.skip("Breadboard's own boards are not part of this project")
    command = [sys.executable, PROJECT / "tests/checks/check_boards.py", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def summary(event):
    if event.type != "node":
        return {"type": event.type} | ({"keys": event.keys} if event.type == "secret" else {})
    runs = {"runs": [[summary(each) for each in run.events] for run in event.runs]} if event.runs else {}
    state = {"bubbled": event.bubbled, "finished": event.end is not None}
    return {"type": "node", "id": event.id, "node": event.node["id"]} | state | runs


@pytest.mark.parametrize("name", sorted(name for name, case in CASES.items() if "inspect" in case))
async def test_the_inspector_matches_live_from_the_store_and_from_a_file(name, tmp_path):
    case, store = CASES[name], f"sqlite:///{tmp_path}/runs.db"
    files = {urljoin(BASE, url): each for url, each in {"board.json": case["board"], **case.get("files", {})}.items()}

    async def loader(url):
        return files[url]

    runner = create_runner(BASE + "board.json", loader=loader, secrets="ask", store=store, **case.get("config", {}))
    inspector = Inspector(case["inspect"])
    runner.add_observer(inspector)
    for values in [case.get("first"), *case.get("replies", [])]:
        if await runner.run(values):
            break
    live = inspector.runs()[0]
    for run in (live, inspector.open(runner.id, store), inspector.load(live.serialize())):
        assert [summary(event) for event in run.events] == case["expected"]["inspector"]


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="Breadboard's own boards are not part of this project")
def test_validation_finds_no_fault_in_real_boards():
    found = {path.name: load_flow(path).problems() for path in (PUBLIC / "boards").glob("*.json")}
    assert found
    assert not {name: problems for name, problems in found.items() if problems}
