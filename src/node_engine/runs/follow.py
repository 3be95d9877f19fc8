"""A run's committed events: the past, then live. A reader holds only its place, so it delays nobody."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from node_engine.core import events as ev
from node_engine.core.record import FINISHED, RunInfo, restore_nodes
from node_engine.core.threads import in_thread
from node_engine.store import Store

PAGE = 200  # commits read at a time
POLL = 0.5  # seconds between looks for what another process has written


async def follow(
    store: Store, run: str, after: int = 0, *, live: bool = True
) -> AsyncGenerator[list[tuple[int, ev.Event]], None]:
    """Pages of (id, event) with ids above `after`. An empty page means that the run is quiet."""
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    info = await store.quickly(store.info, run)
    after, started = await in_thread(_seek, store, info, after) if after else (0, {})

    def wake() -> None:
        loop.call_soon_threadsafe(changed.set)

    stop, over = store.watch(run, wake), info.status in FINISHED
    try:
        while True:
            if events := (await in_thread(store.read, info, after, PAGE)).events:
                yield list(enumerate(restore_nodes(events, started), after + 1))
                after += len(events)
                if isinstance(events[-1], (ev.End, ev.Error)):
                    return
            elif over or not live:
                return
            else:
                while not await store.quickly(store.has_moved_on, run, after):
                    yield []
                    with suppress(TimeoutError):
                        async with asyncio.timeout(POLL):
                            await changed.wait()
                    changed.clear()
    finally:
        stop()


def _seek(store: Store, info: RunInfo, until: int) -> tuple[int, dict[ev.Path, ev.NodeStart]]:
    """That id, or the last if there are fewer, and the nodes that are open there."""
    started: dict[ev.Path, ev.NodeStart] = {}
    seen = 0
    while seen < until and (events := store.read(info, seen, PAGE).events[: until - seen]):
        seen += len(list(restore_nodes(events, started)))
    return seen, started
