"""Behaviour recorded from Prompt flow 1.18.5, for class flows and for DAGs."""

import os
import subprocess
import sys

import pytest
from support import PROJECT

CASES = sorted(
    file.parent for kind in ("code", "dag") for file in PROJECT.glob(f"tests/cases/{kind}-flows/*/case.json")
)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    del os.environ["NODE_ENGINE_HOME"]  # the checker gives each case a home of its own
    command = [sys.executable, PROJECT / "tests/checks/check_code_flows.py", case.parent, case.name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "1 passed, 0 failed\n", done.stdout + done.stderr
