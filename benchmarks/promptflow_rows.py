"""Node Engine beside Prompt flow, each as a whole process with default settings, and batches at scale.

Prints one JSON line for each row. Give row names to run only those. Rows with a peer need PF_VENV, the environment
that holds Prompt flow. Both sides run the same files and commands, inside with_promptflow.sh.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib.metadata import distributions
from pathlib import Path
from urllib.request import urlopen

import psutil
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent
REPEATS = 2
NODES = 20

CODE = """
import asyncio, time

def noop(n: int):
    return {"n": n}

def wait(n: int):
    time.sleep(0.1)
    return {"n": n}

async def wait_async(n: int):
    await asyncio.sleep(0.1)
    return {"n": n}

def compute(n: int):
    return {"n": n + 0 * sum(i * i for i in range(2_000_000))}
"""
TOOL = "from promptflow.core import tool\n\n@tool\ndef same(n: int):\n    return n\n"


def write_flows(folder):
    (folder / "flow.py").write_text(CODE)
    for name in ("noop", "wait", "wait_async", "compute"):
        (folder / f"{name}.yaml").write_text(f"entry: flow:{name}\n")
    sources = ["${inputs.n}", *(f"${{node{index}.output}}" for index in range(NODES))]
    code = {"type": "python", "source": {"type": "code", "path": "same.py"}}
    nodes = [{"name": f"node{index}", "inputs": {"n": sources[index]}} | code for index in range(NODES)]
    dag = {"inputs": {"n": {"type": "int"}}, "outputs": {"n": {"type": "int", "reference": sources[-1]}}}
    (folder / "dag").mkdir()
    (folder / "dag/same.py").write_text(TOOL)
    (folder / "dag/flow.dag.yaml").write_text(json.dumps(dag | {"nodes": nodes}))


def pf(*arguments, watch=None):
    """Seconds taken, and the JSON that ends stdout. `watch` is called again and again until then."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(["pf", *map(str, arguments)], stdout=output, stderr=errors)
        while watch and process.poll() is None:
            watch()
            time.sleep(0.01)
        code = process.wait()
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        assert code == 0, errors.read()[-2000:]
        text = "\n" + output.read()
    return seconds, json.loads(text[text.rindex("\n{") :])


def batch(flow, lines, *more, watch=None):
    data = Path.cwd().parent / f"{lines}.jsonl"  # not in the flow's folder, which Prompt flow copies for each run
    with data.open("w") as file:
        file.writelines(f'{{"n": {n}}}\n' for n in range(lines))
    seconds, run = pf("run", "create", "--flow", flow, "--data", data, *more, watch=watch)
    with Path(run["output"], "output.jsonl").open() as file:
        right = sum(row["n"] == row["line_number"] for row in map(json.loads, file))
    assert right == lines and "error" not in run, run
    return seconds, run["name"]


def peak_megabytes(flow, lines):
    """Of all the processes in the namespace but this one, with shared pages counted once."""
    peak = 0

    def watch():
        nonlocal peak
        total = 0
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                total += process.memory_full_info().pss if process.pid > os.getpid() else 0
        peak = max(peak, total)
        time.sleep(lines / 2e6)

    batch(flow, lines, watch=watch)
    return peak / 1e6


def flow_test():
    seconds, result = pf("flow", "test", "--flow", "noop.yaml", "--inputs", "n=1")
    assert result == {"n": 1}
    return seconds


def raised(flow):
    os.environ["PF_WORKER_COUNT"] = "32"
    return batch(flow, 200)[0]


# Each is measured in the same way for both: the work, its unit, and how many times better we must be.
BESIDE = {
    "flow-test": (flow_test, "s", 8),
    "noop-1000": (lambda: batch("noop.yaml", 1000)[0], "s", 10),
    "noop-1000-memory": (lambda: peak_megabytes("noop.yaml", 1000), "MB", 4),
    "wait-200": (lambda: batch("wait.yaml", 200)[0], "s", 10),
    "wait-200-async": (lambda: batch("wait_async.yaml", 200)[0], "s", 10),
    "wait-200-32-workers": (lambda: raised("wait.yaml"), "s", None),
    "wait-200-async-32-workers": (lambda: raised("wait_async.yaml"), "s", None),
    "compute-200": (lambda: batch("compute.yaml", 200)[0], "s", 1),
    "dag-20x1000": (lambda: batch("dag", 1000)[0], "s", 10),
}


def beside(row):
    _, unit, target = BESIDE[row]
    ours, peer = (inside(venv, row) for venv in (BIN.parent, os.environ["PF_VENV"]))
    yield row, ours, peer, unit, target


def inside(venv, row):
    command = [HERE / "with_promptflow.sh", sys.executable, HERE / Path(__file__).name, "--inside", row]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PF_VENV": str(venv)}).splitlines()[-1])


def measure(row):
    folder = Path(tempfile.mkdtemp(), "flows")
    folder.mkdir()
    os.chdir(folder)
    write_flows(folder)
    if row in ALONE:
        return list(ALONE[row]())
    flow_test()  # so that neither pays for making its store, or for compiling its modules
    return min(BESIDE[row][0]() for _ in range(REPEATS))


def installed(venv, name):
    """The packages that installing `name` brings, and their megabytes without bytecode."""
    known = {
        canonicalize_name(d.name): d for d in distributions(path=[*map(str, Path(venv).glob("lib/*/site-packages"))])
    }
    seen, todo = set(), [(name, "")]
    while todo:
        if (wanted := todo.pop()) not in seen:
            seen.add(wanted)
            for each in map(Requirement, known[wanted[0]].requires or ()):
                if not each.marker or each.marker.evaluate({"extra": wanted[1]}):
                    todo += [(canonicalize_name(each.name), extra) for extra in ("", *each.extras)]
    names = {name for name, _ in seen}
    files = {file.locate() for name in names for file in known[name].files}
    files |= set((HERE.parent / "src").rglob("*")) if name == "node-engine" else set()  # it is installed as a link
    return len(names), sum(file.stat().st_size for file in files if file.suffix != ".pyc" and file.is_file()) / 1e6


def install(_):
    ours, peer = installed(BIN.parent, "node-engine"), installed(os.environ["PF_VENV"], "promptflow")
    yield "install-packages", ours[0], peer[0], "packages", 3
    yield "install-size", ours[1], peer[1], "MB", 3


# Ours alone. The target is a ceiling.


def million():
    seconds, megabytes = [], []
    for lines in (100_000, 1_000_000):
        began = time.perf_counter()
        megabytes.append(peak_megabytes("noop.yaml", lines))
        seconds.append(time.perf_counter() - began)
    yield "million-seconds", seconds[1], "s", 12 * seconds[0]  # ten times the lines, in about ten times the time
    yield "million-memory", megabytes[1], "MB", 1.25 * megabytes[0]


def background(stack, *command):
    process = psutil.Popen([BIN / command[0], *command[1:]], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def pages():
    """The first call of each route. A later one with the same question is answered from memory."""
    Path("graded.py").write_text(
        "import os\n"
        "def grade(n: int):\n"
        "    return {'n': n, 'score': n * int(os.environ['K']) % 1000 / 10, 'answer': f'The answer is {n}.'}"
    )
    a, b = (batch("graded:grade", 100_000, "--environment-variables", f"K={k}")[1] for k in (7919, 7929))
    paths = {
        "list": "",
        "last-page": f"/{a}/lines?offset=99950",
        "by-seconds": f"/{a}/lines?sort=seconds&descending=true",
        "by-output": f"/{a}/lines?sort=outputs.score",
        "search": f"/{a}/lines?search=is+777",
        "trace": f"/{a}/lines/77777/export",
        "histograms": f"/{a}/histograms",
        "compare": f"/{a}/compare/{b}",
        "compare-next-page": f"/{a}/compare/{b}?offset=50",
    }
    with ExitStack() as stack:
        server = background(stack, "node-engine", "serve", "--port", "8000")
        while not any(each.status == "LISTEN" for each in server.net_connections()):
            time.sleep(0.1)
        urlopen("http://127.0.0.1:8000/health").close()
        for name, path in paths.items():
            began = time.perf_counter()
            with urlopen(f"http://127.0.0.1:8000/batches{path}") as reply:
                assert json.load(reply)
            yield f"page-{name}", 1000 * (time.perf_counter() - began), "ms", 200


def dask():
    import distributed

    from node_engine import Batches

    def run(flow, lines, cluster):
        """Seconds, and the coordinator's CPU seconds."""
        began, used = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF)
        done = Batches().run(flow, ({"n": n} for n in range(lines)), cluster=cluster, progress=False)
        assert (done.error, done.done) == (None, lines)
        return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_SELF)[:2]) - sum(used[:2])

    lines, address = 50_000, "tcp://127.0.0.1:8786"
    local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    yield "local-coordinator-cpu", 1e6 * run("noop.yaml", lines, None)[1] / lines, "µs/line", None
    with ExitStack() as stack:
        scheduler = background(stack, "dask", "scheduler", "--port", "8786", *local)
        client = stack.enter_context(distributed.Client(address, timeout=60))
        for workers in (1, 2):
            background(stack, "dask", "worker", address, "--nthreads", "1", "--no-nanny", *local)
            client.wait_for_workers(workers)
            yield f"dask-{workers}-compute-200", run("compute.yaml", 200, client)[0], "s", None
            before = sum(scheduler.cpu_times()[:2])
            seconds, used = run("noop.yaml", lines, client)
            yield f"dask-{workers}-noop", lines / seconds, "lines/s", None
            yield f"dask-{workers}-coordinator-cpu", 1e6 * used / lines, "µs/line", None
            yield (
                f"dask-{workers}-scheduler-cpu",
                1e6 * (sum(scheduler.cpu_times()[:2]) - before) / lines,
                "µs/line",
                None,
            )
            yield (
                f"dask-{workers}-waiting-coordinator-cpu",
                1e6 * run("wait.yaml", 2000, client)[1] / 2000,
                "µs/line",
                None,
            )


ALONE = {"million": million, "pages": pages, "dask": dask}


def alone(row):
    return ((name, ours, None, unit, target) for name, ours, unit, target in inside(BIN.parent, row))


ROWS = dict.fromkeys(BESIDE, beside) | {"install": install} | dict.fromkeys(ALONE, alone)


def main(rows):
    for row in rows:
        for name, ours, peer, unit, target in ROWS[row](row):
            figures = {"row": name, "ours": round(ours, 3), "peer": peer and round(peer, 3)}
            rest = {"peer_name": peer and "Prompt flow", "unit": unit, "target": target and round(target, 3)}
            print(json.dumps(figures | rest, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(sys.argv[1:] or ROWS)
