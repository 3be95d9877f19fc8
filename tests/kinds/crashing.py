"""usage: crashing.py FLOW STORE FUSE...

Runs a flow to its end, through one real kill for each FUSE. Each life is a process of its own.
Prints how it ended. At the start of each life, work.log is told which calls the record holds.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from operations import Fuse

from node_engine import create_runner, open_run
from node_engine.core.events import CallEnd, path_text
from node_engine.store import open_store


def fused(write):
    def call(*arguments, **options):
        Fuse.moment()
        result = write(*arguments, **options)
        Fuse.moment()
        return result

    return call


async def live(flow, url):
    store = open_store(url)
    store.database.write, store.database.write_one = fused(store.database.write), fused(store.database.write_one)
    while list(store.runs(status="running")) and store.owner_of(store.runs()[0].id):
        await asyncio.sleep(0.01)  # a server takes a moment to notice a death
    if not store.runs():
        runner = create_runner(flow, store=store)
        await runner.run({"value": "v"})
    elif (info := store.runs()[0]).status != "completed":
        saved = [path_text(each.path) for each in store.read(info).events if isinstance(each, CallEnd)]
        with Path("work.log").open("a") as log:
            log.writelines(f"{path} saved\n" for path in saved)
        runner = open_run(info.id, store=store)
        runner.start()
    while store.runs()[0].status not in ("completed", "failed") and not await runner.settled():
        question = runner.pending()[-1]
        runner.answer({"answer": question.schema["properties"]["answer"]["title"]}, request=question.id)
    [info] = store.runs()
    notes = await store.read_session(info.session_id, "notes")
    ends = [event.type for event in store.read(info).events if event.type in ("end", "error")]
    result = {"value": (store.outputs(info) or {}).get("value"), "notes": sorted(notes or ()), "ends": ends}
    print(json.dumps(result | {"error": info.error}), flush=True)


if __name__ == "__main__":
    flow, url, *fuses = sys.argv[1:]
    for fuse in [*fuses, "-1"]:
        if not os.fork():
            os.environ["FUSE"] = fuse
            asyncio.run(live(flow, url))
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.wait()[1])) != -9:
            sys.exit(code)
