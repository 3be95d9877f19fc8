import json
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from service_support import Server

PARTS = Path(__file__).with_name("parts.py").read_text()


@pytest.fixture
def root(tmp_path):
    """A root in which each function of parts.py is a component."""
    folder = tmp_path / "root"
    folder.mkdir()
    (folder / "parts.py").write_text(PARTS)
    names = re.findall(r"def (\w+)\(flow, component\)", PARTS)
    entries = [{"key": name, "type": "module", "config": {"module": "parts", "class": name}} for name in names]
    (folder / "registry.json").write_text(json.dumps(entries))
    return folder


@pytest.fixture
def serve(root, store_url):
    """Starts a service. All that one test starts share a root and a store."""
    with ExitStack() as stack:
        yield lambda *arguments, root=root, **options: stack.enter_context(
            Server("serve", root, "--store", store_url, *arguments, **options)
        )


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def calls(tmp_path):
    """Reads what the components have noted."""
    (log := tmp_path / "calls.log").touch()
    return lambda: log.read_text().splitlines()
