"""Batches on a real Dask scheduler with two worker processes, all on loopback."""

import json
import os
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import distributed
import pytest
from support import BIN, cli, free_port, steps, wait_until

from node_engine import EngineError

KEY = "sk-cluster-0123456789"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its workers have a home and a temporary folder of their own."""
    home, address = tmp_path_factory.mktemp("dask"), f"tcp://127.0.0.1:{free_port()}"
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home)}
    local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    with ExitStack() as stack:
        log = stack.enter_context((home / "log").open("w"))

        def start(*arguments):
            process = subprocess.Popen([BIN / "dask", *arguments, *local], stdout=log, stderr=log, env=env, cwd=home)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        def add_worker():
            process = start("worker", address, "--nthreads", "1", "--no-nanny")
            workers[process.pid] = process

        workers = {}
        start("scheduler", "--port", address.rpartition(":")[2])
        add_worker()
        add_worker()
        client = stack.enter_context(distributed.Client(address, timeout=60, set_as_default=False))
        client.wait_for_workers(2, timeout=60)
        yield SimpleNamespace(address=address, client=client, home=home, workers=workers, add_worker=add_worker)


def test_the_folder_is_shipped_without_secrets_and_connections_reach_no_disk(folder, batches, cluster):
    source = """
        from promptflow.connections import CustomConnection
        from helper import GREETING

        class Look:
            def __init__(self, shop: CustomConnection):
                self.shop = shop

            def __call__(self, n: int):
                note("hosts", os.getppid())
                until(lambda: len(set(noted("hosts"))) == 2)
                key = self.shop.secrets["key"]
                print("the key is", key)
                home = [file for file in Path.home().rglob("*") if file.is_file()]
                on_disk = any(key.encode() in file.read_bytes() for file in home if file.suffix != ".lock")
                return {"files": sorted(os.listdir()), "greeting": GREETING, "length": len(key), "on_disk": on_disk}

            def __aggregate__(self, results):
                return {"lines": len(results)}
    """
    folder.code(source, "app/flow.py")
    folder.write("app/flow.flex.yaml", "entry: flow:Look\nadditional_includes: [../common/helper.py]")
    folder.write("common/helper.py", "GREETING = 'hello'")
    files = {".git/HEAD": "", ".gitignore": "*.pem\n!public.pem", "app/.gitignore": "notes/", "app/public.pem": ""}
    for name, text in (files | dict.fromkeys(["app/.env", "app/a.pem", "app/notes/a", "common/other.py"], KEY)).items():
        folder.write(name, text)
    folder.write("shop.json", {"name": "shop", "type": "custom", "secrets": {"key": KEY}})
    cli("connection", "create", "-f", "shop.json")

    flags = ["--flow", "app", "--data", folder.rows(40), "--init", "shop=shop", "--store", "sqlite:///app/runs.db"]
    done = cli("run", "create", *flags, "--cluster", cluster.address, "-n", "a")
    rows = [json.loads(row) for row in cli("run", "export", "a", *flags[-2:]).stdout.splitlines()]
    assert set(folder.noted("hosts")) == set(map(str, cluster.workers)) and len(rows) == 40
    assert rows[0]["outputs.files"] == ["flow.flex.yaml", "flow.py", "helper.py", "public.pem"]
    assert {(row["outputs.greeting"], row["outputs.length"], row["outputs.on_disk"]) for row in rows} == {
        ("hello", len(KEY), False)
    }
    assert json.loads(cli("run", "show-metrics", "a", *flags[-2:]).stdout) == {"lines": 40}
    assert (
        "the key is [secret shop.key]" in done.stderr and (cluster.home / "log").read_text().count("out-of-band") <= 2
    )
    assert not list(cluster.home.glob("node-engine-*"))


def test_a_function_with_a_client_and_a_line_that_kills_its_process(batches, cluster):
    def double(n: int):
        return os._exit(1) if n == 7 else 2 * n

    batch = batches.run(double, [{"n": n} for n in range(300)], cluster=cluster.client)
    found = [line.outputs and line.outputs["output"] for line in batches.lines(batch)]
    assert found == [None if n == 7 else 2 * n for n in range(300)]
    assert len(cluster.client.nthreads()) == 2


def test_a_step_flow_brings_its_registry(folder, batches, cluster):
    folder.write(
        "root/registry.json",
        [{"key": "shout", "label": "", "type": "module", "config": {"module": "parts", "class": "shout"}}],
    )
    folder.write("root/parts.py", "def shout(flow, component): flow.context['text'] += '!'")
    folder.write("root/flows/f.json", steps(("a", "shout")))
    batch = batches.run("root/flows/f.json", [{"text": "a"}], cluster=cluster.client)
    assert [line.outputs["text"] for line in batches.lines(batch)] == ["a!"]


def test_a_lost_worker_loses_and_duplicates_no_line(folder, batches, cluster):
    folder.code("""
        def f(n: int):
            if n >= 20:
                note("hosts", os.getppid())
                while not noted("open"):
                    time.sleep(0.1)
            time.sleep(0.3)
            note("ran", n)
            return n
    """)
    flags = ["--flow", "flow:f", "--data", folder.rows(150), "--cluster", cluster.address, "-n", "a"]
    command = folder.start("run", "create", *flags)
    wait_until(lambda: len(set(folder.noted("hosts"))) == 2 and batches.get("a").done == 20, 60)
    cluster.workers.popitem()[1].kill()
    cluster.add_worker()
    wait_until(lambda: any("A worker was lost" in line for line in folder.noted("stderr")))
    folder.write("open", "yes")

    assert command.wait() == 0
    assert (
        [line.outputs["output"] for line in batches.lines("a")]
        == sorted(map(int, folder.noted("ran")))
        == [*range(150)]
    )
    cluster.client.wait_for_workers(2, timeout=60)


def test_a_cluster_that_is_not_one(batches):
    with pytest.raises(EngineError, match="scheduler's address or a Dask client"):
        batches.run({"key": "a", "flow": []}, [{}], cluster=3)
