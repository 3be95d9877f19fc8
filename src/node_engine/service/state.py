"""What the routes share, and the service's life from start to stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from node_engine.client.messages import RUN_HEADER
from node_engine.core.errors import InputError, PausedError
from node_engine.core.events import GraphStart, Path
from node_engine.core.flow import Flow, Origin
from node_engine.core.options import Options
from node_engine.core.record import RunInfo
from node_engine.core.run import Run
from node_engine.core.runner import Runner
from node_engine.core.threads import in_thread
from node_engine.core.values import Values, decode
from node_engine.flows.load import build
from node_engine.runs.host import Host
from node_engine.runs.relay import News, Relay
from node_engine.service.catalog import Catalog
from node_engine.service.hub import Hub
from node_engine.service.wire import Refusal, logger, scrubbed
from node_engine.store import Store, memory_store

# With no store, nothing could resume a foreground run, so it may not pause. Its values must still be JSON.
_UNRECORDED = {"record": None, "strict": True, "interactive": False}


def run_header(run: Run) -> dict[str, str] | None:
    return {RUN_HEADER: run.info.id} if run.journal else None


def fault_of(run: Run) -> Refusal:
    """For the caller of a run that neither completed nor paused."""
    status = 400 if isinstance(run.error, (InputError, PausedError)) else 500
    return Refusal(status, run.vault.mask(run.info.error or "The service stopped before the flow had ended."))


def _seen_through(info: RunInfo, wait: bool) -> RunInfo:
    if wait and info.status == "running":
        raise Refusal(503, f"The service stopped before run {info.id} had ended.")
    return info


class Service:
    def __init__(self, options: Options, store: Store | None, flow: Flow | None = None) -> None:
        """`flow` is the one served at /score. Without a `store`, the /runs routes keep their runs in memory."""
        self.flow, self.recorded = flow, store is not None
        self.hub = Hub()
        self.store = store or memory_store()
        self.host = Host(self.store, replace(options, remote=True, publish=self.hub.publish))
        self.options = self.host.options
        self.catalog = Catalog(self.options, flow)
        self.streams: set[asyncio.Task[None]] = set()
        self.stopping = False
        self._upkeep: asyncio.Task[None] | None = None

    def inline(self, definition: Values, options: Options | None = None) -> Flow:
        """A definition that came in a request, which is never trusted."""
        return build(definition, Origin(None, self.options.root, False), options or self.options)

    def foreground(self, flow: Flow, origin: str, **options: Any) -> Runner:
        """A runner for a call whose caller waits for the result, and would try again if it were cut off."""
        return self.host.runner(flow, origin=origin, **(options if self.recorded else options | _UNRECORDED))

    async def start(self, runner: Runner, inputs: Values | None, *, wait: bool = True) -> RunInfo:
        self._require_open()
        return _seen_through(await self.host.start(runner, inputs, wait=wait), wait)

    async def resume(
        self, run: str, request: str | None, values: Values | None, *, wait: bool = True, **options: Any
    ) -> RunInfo:
        """`options` go to `Host.resume`."""
        self._require_open()
        if self.flow and run not in self.host.live and await in_thread(self._began_as, run, self.flow):
            options["flow"] = self.flow  # which is built already, and has the secrets of its `init`
        return _seen_through(await self.host.resume(run, request, values, wait=wait, **options), wait)

    async def fork(self, run: str, path: Path, values: Values | None, *, wait: bool = True) -> RunInfo:
        self._require_open()
        return _seen_through(await self.host.fork(run, path, values, wait=wait), wait)

    def _require_open(self) -> None:
        if self.stopping:
            raise Refusal(503, "The service is stopping, and starts nothing new. Try again.")

    def _began_as(self, run: str, flow: Flow) -> bool:
        info = self.store.info(run)
        graph = next((each.graph for each in self.store.read(info, 1, 1).events if isinstance(each, GraphStart)), None)
        return info.url == flow.url and graph == decode(scrubbed(flow.definition))

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        channel = self.store.database.channel()
        if relay := channel and Relay(channel, self._hear):
            self.store.announce, self.hub.forward = relay.announce, relay.publish
        self._upkeep = asyncio.create_task(self.host.maintain())
        try:
            yield
        finally:
            await self.stop(0)
            if relay:
                self.store.announce = self.hub.forward = None
                await in_thread(relay.close)

    def _hear(self, news: News) -> None:
        for run in news.runs:
            self.host.changed_elsewhere(run)
        for event in news.events:
            self.hub.deliver(*event)
        if news.gap:
            self.hub.report_gap()

    async def stop(self, grace: float) -> None:
        """Give the runs under way that many seconds, then end the streams, which have shown how they went."""
        self.stopping = True
        if self._upkeep:
            self._upkeep.cancel()
        if grace and (busy := sum(runner.status == "running" for runner in self.host.live.values())):
            logger.info("Waiting up to %g seconds for the runs under way: %d. Ctrl-C stops at once.", grace, busy)
        await self.host.close(grace)
        if self.streams:
            await asyncio.sleep(0.1)  # for the last events to be read and sent
        for stream in self.streams:
            stream.cancel()
