"""The wheel, with no extras, in an environment of its own and away from the checkout."""

import json
import re
import shutil
import socket
import subprocess
import sys
from zipfile import ZipFile

import pytest
from service_support import Server
from support import BIN, PROJECT, need

SOURCE = PROJECT / "src"

# What the standard library lacks on Windows is taken away once the libraries that look for it have been imported.
IMPORT_ALL = """
import asyncio, os, pkgutil, signal, sys
import aiohttp, click, rich.console, uvicorn
import node_engine

sys.modules |= dict.fromkeys("fcntl grp pty pwd readline resource termios tty uvloop".split())
for name in "fork getuid killpg register_at_fork setsid".split():
    delattr(os, name)
for name in "SIGALRM SIGHUP SIGKILL SIGPIPE setitimer".split():
    delattr(signal, name)
for module in pkgutil.walk_packages(node_engine.__path__, "node_engine."):
    try:
        module.name.endswith("__main__") or __import__(module.name)
    except (ModuleNotFoundError, node_engine.EngineError) as error:
        print(getattr(error, "name", None) or error.__context__.name)
"""


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True, input="", timeout=150)
    assert not check or done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    need((BIN / "uv").exists(), "no uv in this environment")
    folder = tmp_path_factory.mktemp("wheel")
    run(BIN / "uv", "build", "--wheel", "--out-dir", folder, PROJECT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    """The folder of its commands."""
    home = wheel.parent / "environment"
    run(BIN / "uv", "venv", "--python", sys.executable, home)
    run(BIN / "uv", "pip", "install", "--python", home, "--constraint", PROJECT / "requirements.lock", wheel)
    return home / "bin"


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PROJECT / "examples", tmp_path / "examples"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command would compile it all again


@pytest.fixture
def address():
    """A port that this test holds and never listens on, so a call that should not happen reaches nobody."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
        assert any(name.endswith("/licenses/LICENSE") for name in archive.namelist())
    files = [path for path in SOURCE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert held == {path.relative_to(SOURCE).as_posix() for path in files}


def test_every_module_imports_without_unix_and_lacks_only_extras(installed):
    lacking = {name.partition(".")[0] for name in run(installed / "python", "-c", IMPORT_ALL).stdout.split()}
    assert lacking <= {"distributed", "mcp", "mcp_types", "opentelemetry", "pathspec", "psycopg"}


@pytest.mark.parametrize(
    ("flow", "inputs", "expected"),
    [
        ("definitions/approval.json", ["amount=20"], {"refunded": 20}),
        ("boards/word-counts.json", ['lines=["one two", "three"]'], {"total": 3}),
        ("code/evaluation", ["answer=Paris", "truth=Paris"], {"correct": True}),
        ("dag", ["question=Why?", "--connections", "answer.connection=unused"], {"answer": None}),
    ],
)
def test_each_kind_of_flow_runs(installed, address, flow, inputs, expected):
    settings = ["--set", "name=unused", f"base_url=http://{address}", "api_key=none", "model=none"]
    run(installed / "node-engine", "connection", "create", "--file", "dag/connection.yaml", *settings)
    outputs = json.loads(run(installed / "node-engine", "flow", "test", flow, "--inputs", *inputs).stdout)
    assert outputs.items() >= expected.items()


def test_a_new_project_runs_its_batch_and_is_served_with_the_pages(installed):
    command = installed / "node-engine"
    run(command, "init", "shop")
    run(command, "run", "create", "--file", "shop/run.yml", "--name", "first")
    with Server("serve", "shop", command=[command]) as server:
        assert server.run("chat.json", {"message": "Hi"})["outputs"]["response"].endswith("You said: Hi")
        assert server.get("/batches/first").json["status"] == "Completed"
        files = re.findall(r'"/?(static/[^"]+)"', server.get("/").text)
        assert files and all(server.get(f"/{name}").status == 200 for name in files)


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ("dask", "Batches().run('dag', [{}], cluster='tcp://ADDRESS')"),
        ("mcp", "agent('Hi', tools=[McpServer('unused')])"),
        ("mcp", "from node_engine.cli import main; sys.argv[1:] = ['mcp', '.']; main()"),
        ("otel", "os.environ['OTEL_TRACES_EXPORTER'] = 'console'; invoke(lambda: 1)"),
        ("pandas", "Batches().frame(Batches().run(lambda n: n, [{'n': 1}]))"),
        ("parquet", "open('a.parquet', 'w').write('PAR1'); sys.exit(Batches().run(lambda n: n, 'a.parquet').error)"),
        ("postgres", "invoke(lambda: 1, store='postgresql://ADDRESS/unused')"),
    ],
)
def test_a_missing_extra_names_its_install_command(installed, address, extra, code):
    imports = "import os, sys; from node_engine import Batches, McpServer, agent, invoke"
    done = run(installed / "python", "-c", f"{imports}; {code.replace('ADDRESS', address)}", check=False)
    assert f"pip install '.[{extra}]'" in done.stderr
