"""How long the pages take in Chromium with 100,000 runs, a run of 10,000 nodes and batches of 100,000 lines.

Each figure runs from an action to the frame that shows its result, and is the median of three. The service is
started anew for each, so nothing is cached there. Prints one JSON line for each row. Give row names to run only those.
"""

import asyncio
import json
import statistics
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from browser_support import chromium
from service_support import Server
from support import cli, steps

from node_engine import ainvoke

RUNS, NODES, LINES = 100_000, 10_000, 100_000

SCORER = """
class Scorer:
    def __init__(self, bonus: int):
        self.bonus = bonus

    async def __call__(self, n: int, text: str):
        return {"score": n * 7919 % 100_003 + self.bonus * (n % 100 == 0), "answer": text.upper()}
"""

# Opens the address, or with none presses the key in the timeline, and waits for each [selector, text].
TIMER = """async ([address, key, wanted]) => {
    const shown = ([selector, text]) =>
        [...document.querySelectorAll(selector)].some((each) => each.textContent.includes(text));
    const started = performance.now();
    if (key) document.querySelector("[role=tree]").dispatchEvent(new KeyboardEvent("keydown", {key}));
    else location.hash = address;
    while (!wanted.every(shown)) {
        if (performance.now() - started > 60000) throw new Error(`The page never showed ${wanted}.`);
        await new Promise(requestAnimationFrame);
    }
    return performance.now() - started;
}"""


def many_runs(url):
    async def record():
        for start in range(0, RUNS, 500):
            flows = (steps(("set", "SetValues"), key=f"flow-{n % 20}") for n in range(start, start + 500))
            await asyncio.gather(*(ainvoke(each, store=url, session_id=f"s{start}") for each in flows))

    asyncio.run(record())


def runs_rows(server, folder, url):
    many_runs(url)
    yield "home", 200, ["#/", None, [["tbody tr:nth-child(50)", "flow-"]]]
    yield "home-search", 200, ["#/?search=nothing", None, [[".blank", "No run matches"]]]
    yield "home-oldest-session", 200, ["#/?session=s0", None, [["tbody tr:nth-child(50)", "s0"]]]


def nodes_rows(server, folder, url):
    run = server.run(steps(*((f"s{n}", "SetValues", {"values": {"n": n}}) for n in range(1, NODES + 1))))
    first = [[".facts", f"{NODES:,}"], ["[role=treeitem]", "s1"], [".box", "s1"]]
    last = [[".details h2", f"s{NODES}"], [".box", f"s{NODES}"]]
    yield "run-open", 200, (opening := [f"#/runs/{run['id']}", None, first])
    yield "run-last-node", 200, opening, [None, "End", last]


def lines_rows(server, folder, url):
    (folder / "scorer.py").write_text(SCORER)
    (folder / "rows.jsonl").write_text("".join(f'{{"n": {n}, "text": "row {n}."}}\n' for n in range(LINES)))
    for name, bonus in (("a", 0), ("b", 1)):
        given = ("--flow", "scorer:Scorer", "--data", "rows.jsonl", "--init", f"bonus={bonus}")
        cli("run", "create", *given, "--name", name, "--store", url, cwd=folder)
    best = max(range(LINES), key=lambda n: n * 7919 % 100_003)
    top = "tbody tr:first-child"
    yield "batch-open", 200, ["#/batches/a", None, [[top, "ROW 0."], [".pager", f"{LINES:,}"]]]
    yield "batch-plots", 200, ["#/batches/a", None, [["figcaption", "score"]]]
    yield "batch-sort", 200, ["#/batches/a?sort=outputs.score&descending=true", None, [[top, f"ROW {best}."]]]
    yield "batch-search", 200, ["#/batches/a?search=row+99999", None, [[top, "ROW 99999."]]]
    yield "batch-line", 200, [f"#/batches/a/lines/{LINES - 1}", None, [[".details", f"ROW {LINES - 1}."]]]
    yield "batch-compare", 200, ["#/batches/a/compare/b", None, [[".pager", f"of {LINES // 100:,}"]]]


def measure(browser, server, actions):
    """The time of the last action."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(f"{server.restart().url}/#/open")
    page.wait_for_selector(".dropzone")
    times = [page.evaluate(TIMER, action) for action in actions]
    page.close()
    return times[-1]


def main(chosen):
    groups = {"home": runs_rows, "run": nodes_rows, "batch": lines_rows}
    with tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), f"sqlite:///{name}/runs.db"
        server = Server("serve", folder, "--store", url)
        with redirect_stdout(sys.stderr), server:
            wanted = [
                rows for group, rows in groups.items() if not chosen or group in {n.split("-")[0] for n in chosen}
            ]
            rows = [row for each in wanted for row in each(server, folder, url) if not chosen or row[0] in chosen]
            with chromium() as browser:
                for row, target, *actions in rows:
                    ours = round(statistics.median(measure(browser, server, actions) for _ in range(3)))
                    line = {"row": row, "ours": ours, "peer": None, "peer_name": None, "unit": "ms", "target": target}
                    print(json.dumps(line), file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
