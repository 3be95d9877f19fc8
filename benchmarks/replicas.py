"""What one recorded step costs the service and PostgreSQL, with one and two workers and replicas.

Prints a Markdown table. It starts a server of its own, with default settings, as the tests do.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from http_load import ENGINE, FIVE, HERE, check_none_failed, load, project, serving

sys.path.append(str(HERE.parent / "tests"))
import postgres_server

SECONDS, CONNECTIONS = 8, 64


def cpu(pid):
    """Seconds used by a process and its descendants, living or not."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(map(cpu, children))


def row(database, store, replicas, workers, connections=CONNECTIONS):
    with project() as folder, database.database() as url, ExitStack() as stack, ThreadPoolExecutor() as pool:
        options = "--store", url if store == "PostgreSQL" else "sqlite:///runs.db", "--workers", str(workers)
        urls, pids = zip(
            *(stack.enter_context(serving(folder, *ENGINE, "serve", *options)) for _ in range(replicas)), strict=True
        )
        postmaster = (database.folder / "data/postmaster.pid").read_text().split()[0]

        def answered(seconds):
            return sum(pool.map(lambda url: load(f"{url}/invoke", FIVE, connections // replicas, seconds)[1], urls))

        answered(2)
        before = sum(map(cpu, pids)), cpu(postmaster)
        runs = answered(SECONDS)
        after = sum(map(cpu, pids)), cpu(postmaster)
        check_none_failed(urls[0])
    costs = " | ".join(f"{1e6 * (end - start) / (5 * runs):.0f}" for start, end in zip(before, after, strict=True))
    print(f"| {store} | {replicas} | {workers} | {connections} | {runs / SECONDS:,.0f} | {costs} |", flush=True)


if __name__ == "__main__":
    print("| store | replicas | workers | callers | runs/s | service, µs a step | database, µs a step |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with postgres_server.running() as server:
        for shape in ((1, 1), (1, 2)):
            row(server, "SQLite", *shape)
        for shape in ((1, 1, 1), (1, 1), (1, 2), (2, 1)):
            row(server, "PostgreSQL", *shape)
