import json
from contextlib import ExitStack

import pytest
from service_support import Server

WORK = '''
import os, time
from pathlib import Path
from node_engine import idempotency_key

class Work:
    """Notes each execution in a file, and waits for `gate` to exist."""

    def execute(self, flow, component):
        name, gate = component.config["name"], component.config.get("gate")
        with open(name + ".log", "a") as log:
            print(os.getpid(), idempotency_key(), file=log)
        while gate and not Path(gate).exists():
            time.sleep(0.02)
        flow.context[name] = os.getpid()
'''


@pytest.fixture
def replica(tmp_path):
    """Starts a service on a store, as many times as it is called."""
    (tmp_path / "work.py").write_text(WORK)
    entry = {"key": "Work", "label": "", "description": "", "type": "module"}
    (tmp_path / "registry.json").write_text(json.dumps([entry | {"config": {"module": "work", "class": "Work"}}]))
    with ExitStack() as stack:
        yield lambda url, *options: stack.enter_context(Server("serve", tmp_path, "--store", url, *options))
