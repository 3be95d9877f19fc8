import json
import subprocess
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import pytest
from support import BIN

from node_engine import Batches

# Every flow of these tests can note that something happened, and wait for something to.
PRELUDE = """
import asyncio, os, signal, sys, threading, time
from pathlib import Path

HERE = Path({here!r})

def note(name, value):
    with open(HERE / name, "a") as file:
        file.write(f"{{value}}\\n")

def noted(name):
    return (HERE / name).read_text().splitlines() if (HERE / name).exists() else []

def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
"""


class Folder:
    """The test's working directory."""

    def __init__(self, path, stack):
        self.path, self._stack = path, stack

    def write(self, name, text):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
        return name

    def code(self, source, name="flow.py"):
        self.write(name, PRELUDE.format(here=str(self.path)) + dedent(source))

    def rows(self, count, name="data.jsonl"):
        return self.write(name, "".join(f'{{"n": {n}}}\n' for n in range(count)))

    def noted(self, name):
        return Path(name).read_text().splitlines() if Path(name).exists() else []

    def start(self, *arguments, program="node-engine", **options):
        """A command in the background. Its stderr goes to the file `stderr`."""
        errors = self._stack.enter_context((self.path / "stderr").open("a"))
        process = subprocess.Popen([BIN / program, *arguments], stdout=subprocess.PIPE, stderr=errors, **options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def folder(tmp_path):
    with ExitStack() as stack:
        yield Folder(tmp_path, stack)


@pytest.fixture
def batches():
    """On the store that the command line uses in the test's folder."""
    found = Batches()
    yield found
    found.home.close()
