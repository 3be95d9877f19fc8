"""Looks after many recorded runs: starts, answers, cancels and forks them, and finishes abandoned ones."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from node_engine.core import events as ev
from node_engine.core.errors import ConflictError, EngineError, Halt, InputError, StoreError
from node_engine.core.flow import Flow
from node_engine.core.history import History
from node_engine.core.journal import Journal
from node_engine.core.options import Options
from node_engine.core.record import FINISHED, Commit, RunInfo, Status
from node_engine.core.runner import Runner
from node_engine.core.secrets import Vault
from node_engine.core.threads import in_thread
from node_engine.core.values import Values, encode, plain
from node_engine.runs import answers
from node_engine.runs.restore import fork, read_history, require_resumable, restore, stored_flow
from node_engine.store import Store

MAX_ATTEMPTS = 3  # at recovering one run; it may be what kills the process
MAX_IDLE = 500  # paused runs kept in memory
IDLE_SECONDS = 300
SWEEP_SECONDS = 2
HANDOVER_SECONDS = 60  # for which an answer waits on a run that another process is executing
# Someone was waiting on these, and will try again or resume them. Finishing them as well would do things twice.
FOREGROUND = ("invoke", "component", "score", "chat", "mcp", "cli", "library")

logger = logging.getLogger("node_engine")


class Host:
    """Methods that take `wait` return once the run pauses or ends, or without it, once it is saved."""

    def __init__(self, store: Store, options: Options) -> None:
        self.store = store
        self.options = replace(options, record=store, on_runner=self._adopt)
        self.live: dict[str, Runner] = {}
        self._idle: dict[str, float] = {}  # when each paused, oldest first
        self._tasks: set[asyncio.Task[Any]] = set()

    def runner(self, flow: Flow, *, key: str | None = None, **options: Any) -> Runner:
        """A runner to add listeners to, and then to `start`. `options` are fields of `Options`."""
        runner = Runner(flow, replace(self.options, **options) if options else self.options)
        runner.current.info.key = key
        return runner

    async def start(self, runner: Runner, inputs: Values | None, *, wait: bool = True) -> RunInfo:
        """With an idempotency key that is in use, nothing starts, and the first run is returned."""
        runner.start(inputs)
        try:
            return await self._drive(runner, wait)
        except ConflictError:
            key = runner.current.info.key
            if not key or not (first := await self.store.quickly(self.store.by_key, key)):
                raise
        return await self.settled(first.id) if wait else first

    async def resume(
        self,
        run: str,
        request: str | None,
        values: Values | None,
        *,
        wait: bool = True,
        on_open: Callable[[Runner], None] | None = None,
        **options: Any,
    ) -> RunInfo:
        """Answer a question. An interrupted run is continued, and needs no answer."""
        if run not in self.live and (request or values):
            await self._until_free(run, request)
        runner = await self.open(run, **options)
        info, question = runner.current.info, None
        if runner.current.task or info.status == "paused" or request or values:
            question = answers.choose(info, request)
            values = answers.checked(question, values or {})
        if on_open:
            on_open(runner)
        if question:
            runner.answer(values, request=question.id)
        else:
            runner.start(reason="Resumed on request.")
        return await self._drive(runner, wait)

    async def cancel(self, run: str) -> RunInfo:
        if runner := await self._current(run):
            await runner.cancel()
            self._release(runner)
            return runner.current.info
        while (found := await in_thread(read_history, self.store, run))[0].status not in FINISHED:
            # If another process is executing it, that one's next commit conflicts with this, and it stops.
            with suppress(ConflictError):
                return await self._close(*found, "cancelled", "The run was cancelled.")
        if found[0].status != "cancelled":
            raise ConflictError(f"Run {run} has already {found[0].status}.")
        return found[0]

    async def fork(self, run: str, path: ev.Path, values: Values | None, *, wait: bool = True) -> RunInfo:
        vault, values = self.live[run].current.vault if run in self.live else Vault(), plain(values or {}, "values")
        if names := ", ".join({name for _, _, name, _ in vault.scrub(values, short=False)[1]}):
            raise InputError(f"The values hold the secret {names}, and a fork's values are stored. Leave it out.")
        source, history = await self._read_for_caller(run)
        await in_thread(stored_flow, source, history, self.options)  # or a run that cannot start would be left
        info = await in_thread(fork, self.store, source, path, values)
        runner = await in_thread(restore, *await in_thread(read_history, self.store, info.id), self.options)
        for name, secret in vault.values.items():
            runner.current.vault.add(name, secret)
        runner.start(reason=f"Forked from run {run} at {ev.path_text(path)}.")
        return await self._drive(runner, wait)

    async def open(self, run: str, flow: Flow | None = None, **options: Any) -> Runner:
        """The run's runner: the one in memory, or else a new one that has not started."""
        if runner := await self._current(run):
            runner.current.options = replace(runner.current.options, **options)
            return runner
        info, history = await self._read_for_caller(run)
        await self.store.quickly(require_resumable, self.store, info)
        runner = await in_thread(restore, info, history, replace(self.options, **options), flow)
        return self.live.get(run, runner)

    async def info(self, run: str) -> RunInfo:
        """As stored, except that a run whose process has gone is shown as interrupted."""
        info = await self.store.quickly(self.store.info, run)
        if info.status == "running" and run not in self.live:
            gone = not await self.store.quickly(self.store.owner_of, run)
            info = await self.store.quickly(self.store.info, run)
            if gone and info.status == "running" and info.origin in FOREGROUND:
                info.status = "interrupted"
        return info

    async def settled(self, run: str) -> RunInfo:
        """Wait until the run pauses or ends, wherever it is being executed."""
        while (info := await self.info(run)).status == "running":
            await (self.live[run].settled() if run in self.live else asyncio.sleep(0.1))
            await asyncio.sleep(0.001)
        return info

    def changed_elsewhere(self, run: str) -> None:
        """Another process has committed to the run. If it was ours, it has been cancelled or taken over."""

        async def let_go(journal: Journal) -> None:
            added = journal.added  # if that grows meanwhile, it is the commit that finds out
            with suppress(StoreError):
                if await self.store.quickly(self.store.has_moved_on, run, added) and added == journal.added:
                    journal.lose()
                    self._drop(run)

        self.store.changed(run)
        if (runner := self.live.get(run)) and runner.current.journal:
            self._spawn(let_go(runner.current.journal))

    async def _read_for_caller(self, run: str) -> tuple[RunInfo, History]:
        """Once a request has put values into a run, they are a caller's, whoever began it."""
        info, history = await in_thread(read_history, self.store, run)
        return replace(info, remote=info.remote or self.options.remote), history

    async def _until_free(self, run: str, request: str | None) -> None:
        """Only the process that executes a run can take an answer, so wait for its other branches to pause."""
        deadline = time.monotonic() + HANDOVER_SECONDS
        while await self.store.quickly(self.store.owner_of, run) and time.monotonic() < deadline:
            answers.choose(await self.store.quickly(self.store.info, run), request)
            await asyncio.sleep(0.05)

    # Driving.

    async def _drive(self, runner: Runner, wait: bool) -> RunInfo:
        run = runner.current
        ours = max(run.journal.added if run.journal else 0, 1)  # the start or the answer
        self.live[runner.id] = runner
        self._idle.pop(runner.id, None)
        if wait:
            try:
                await runner.settled()
            except asyncio.CancelledError:  # the caller has left, and the run goes on
                self._adopt(runner)
                raise
            self._release(runner)
        else:
            self._adopt(runner)
            await asyncio.sleep(0)
            with suppress(Halt):
                await run.commit()
        if run.journal and run.journal.failure:
            if isinstance(run.journal.failure, ConflictError) and run.journal.saved >= ours:
                return await self.settled(runner.id)  # the caller's part was done before the run was taken from us
            raise run.journal.failure
        return run.info

    def _adopt(self, runner: Runner) -> None:
        async def see_through() -> None:
            await runner.settled()
            self._release(runner)

        self.live[runner.id] = runner
        self._spawn(see_through())

    def _release(self, runner: Runner) -> None:
        if self.live.get(runner.id) is not runner:
            return
        if runner.current.over:
            del self.live[runner.id]
            self._idle.pop(runner.id, None)
            if (journal := runner.current.journal) and isinstance(journal.failure, StoreError) and journal.saved:
                self._spawn(self._recover_when_possible(runner.id))
        elif runner.status == "paused":
            self._idle[runner.id] = time.monotonic()
            if len(self._idle) > MAX_IDLE:
                self._drop(next(iter(self._idle)))

    def _drop(self, run: str) -> None:
        self._idle.pop(run, None)
        if (runner := self.live.get(run)) and (runner.status == "paused" or runner.current.over):
            del self.live[run]
            runner.current.stop("paused")

    async def _current(self, run: str) -> Runner | None:
        """The runner in memory, unless another process has taken the run further since it paused here."""
        runner = self.live.get(run)
        if runner and run in self._idle and (journal := runner.current.journal):
            moved = await self.store.quickly(self.store.has_moved_on, run, journal.added)
            if (moved and run in self._idle) or runner.current.over:
                self._drop(run)
        return self.live.get(run)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    # Upkeep.

    async def maintain(self) -> None:
        """Until cancelled: finish abandoned runs, and drop idle ones from memory."""
        while True:
            try:
                await self.recover()
            except EngineError as error:
                logger.warning("Could not look for interrupted runs: %s", error)
            for run in [run for run, since in self._idle.items() if time.monotonic() - since > IDLE_SECONDS]:
                self._drop(run)
            await asyncio.sleep(SWEEP_SECONDS)

    async def recover(self) -> None:
        for found in await in_thread(lambda: list(self.store.abandoned())):
            info, history = await in_thread(read_history, self.store, found.id)
            if info == found and info.id not in self.live:
                with suppress(ConflictError):  # another process got there first
                    await self._recover(info, history)

    async def _recover(self, info: RunInfo, history: History) -> None:
        reason = None
        if info.origin in FOREGROUND:
            reason = "Its process stopped while the caller was waiting."
        elif info.attempts >= MAX_ATTEMPTS:
            reason = f"Its process stopped, and {MAX_ATTEMPTS} attempts to finish it did too."
        else:
            try:
                runner = await in_thread(restore, info, history, self.options)
            except EngineError as error:
                reason = str(error)
            else:
                info.attempts += 1
                runner.start(reason=f"Recovered after its process stopped (attempt {info.attempts}).")
                self._adopt(runner)
        if reason:
            await self._close(info, history, "interrupted", f"{reason} Resume it to go on.")

    async def _close(self, info: RunInfo, history: History, status: Status, reason: str) -> RunInfo:
        """Change the status of a run that is not in memory. No code of the flow's is needed for that."""
        event: ev.Event = ev.Log(ev.now(), (), "engine", "error", reason)
        info = replace(info, status=status, error=reason, updated=time.time())
        if status == "cancelled":
            event, info.pending = ev.Error(ev.now(), {"error": {"type": "Cancelled", "message": reason}}), []
        await in_thread(self.store.add, Commit(info, history.count + 1, encode([event]), None, info))
        return info

    async def _recover_when_possible(self, run: str) -> None:
        """A run that stopped because the store failed still reads as ours, so nobody else will take it."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with suppress(StoreError):
                info, history = await in_thread(read_history, self.store, run)
                if info.status == "running" and run not in self.live:
                    with suppress(ConflictError):
                        await self._recover(info, history)
                return

    async def close(self, patience: float) -> None:
        """Wait that many seconds for the runs under way. The rest are left to be recovered."""
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline and any(runner.status == "running" for runner in self.live.values()):
            await asyncio.sleep(0.02)
        runners, self.live = list(self.live.values()), {}
        for runner in runners:
            runner.current.stop("paused")
        if tasks := [runner.current.task for runner in runners if runner.current.task]:
            await asyncio.wait(tasks, timeout=1)
        for task in list(self._tasks):
            task.cancel()
