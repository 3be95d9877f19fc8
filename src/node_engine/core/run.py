"""One execution of a flow, from `start` to exactly one of `end` and `error`."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from msgspec import Struct

from node_engine.core import events as ev
from node_engine.core.errors import FAILURES, EngineError, FlowError, Halt, PausedError, describe
from node_engine.core.events import Path, now
from node_engine.core.flow import Flow
from node_engine.core.history import History
from node_engine.core.journal import Journal
from node_engine.core.listeners import Listeners
from node_engine.core.options import Options
from node_engine.core.questions import Questions
from node_engine.core.record import RunInfo, Status
from node_engine.core.scope import TURN, Frame, Outcome, Scope, current, leave
from node_engine.core.secrets import Vault
from node_engine.core.values import Json, Values, clone, encode, plain, sketch

T = TypeVar("T")

TOP: Values = {"id": "output", "type": "output"}  # stands for the node where there is none

# Each is told of every run as it starts, and may add listeners. Tracing attaches here.
HOOKS: list[Callable[[Run], None]] = []


class Budget(Struct):
    """What a run and all its descendants have left."""

    steps: int
    background: int
    nested: int
    spent_on: str = ""  # why there are no steps left, if it was not by taking them


def new_id() -> str:
    """Ordered by time, so that new rows land together in the store."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(6).hex()}"


def new_info(options: Options) -> RunInfo:
    name, created = new_id(), time.time()
    return RunInfo(name, options.session_id or name, options.origin, created, created, remote=options.remote)


class Run:
    # Most runs never change these, and a run must be cheap to make.
    journal: Journal | None = None
    history: History | None = None
    changes: dict[Path, Values] | None = None  # what a fork changed, by the node it applies to
    task: asyncio.Task[None] | None = None
    stopping: Status | None = None  # set when it is told to stop: how it will be left
    depth = 0
    trusted = True
    busy = 1  # places at work; at 0 nothing can progress until a question is answered
    over = False
    outputs: Values | None = None
    error: EngineError | None = None
    last: ev.Input | ev.Output | ev.Skip | None = None
    state: Any = None  # what the top flow's kind shows to callers who know that kind
    kept: Json = None  # what the top flow wants of this run in `Flow.aggregate`
    rebuild: Callable[[Json], Flow] | None = None  # set if its flow was built from a definition with masks in it
    on_log: Callable[[ev.Log], None] | None = None
    on_rest: Callable[[], None] | None = None
    _active = _ending = _silent = False

    def __init__(self, source: Any, options: Options, listeners: Listeners | None = None) -> None:
        self.source, self.options, self.listeners = source, options, listeners
        self.flow: Flow | None = source if isinstance(source, Flow) else None
        self.info = new_info(options)
        self.vault = Vault()
        self.questions = Questions(self)
        self.budget = Budget(options.limits.steps, options.limits.background, options.limits.nested)
        self.watched = bool(listeners) or options.record is not None
        self.strict = options.strict or options.record is not None
        self.turn_ends = time.perf_counter() + TURN
        self.tasks: dict[asyncio.Task[Any], bool] = {}  # ours, and whether each is `in_order`
        self.background: list[asyncio.Task[Any]] = []
        if options.record:
            self.journal = Journal(options.record, self.info, self.vault, 0, self._store_failed)

    def restore(self, info: RunInfo, history: History) -> None:
        """Make this the continuation of a recorded run."""
        self.info, self.history, self.changes = info, history, dict(info.changes)
        self.trusted = info.trusted
        self.last, self.outputs = history.last, history.outputs
        self.questions.pending = {request.id: request for request in info.pending}
        if self.options.record:
            self.journal = Journal(self.options.record, info, self.vault, history.count, self._store_failed)

    # From start to end.

    async def execute(self, values: Values | None = None) -> None:
        """Run to the end. The result is left in `outputs` and `error`; only a cancellation is raised."""
        self.loop = asyncio.get_running_loop()
        self.set_status("running")
        token = current.set(None)
        try:
            try:
                for hook in HOOKS:
                    hook(self)
                scope, inputs = await self._start(values)
                await scope.run_graph(inputs)
            except FAILURES as error:
                await self._finish("failed", error)
            else:
                await self._finish("completed", None)
        except Halt as halt:
            await self._stop("failed" if isinstance(halt.reason, PausedError) else "interrupted", halt.reason)
        except asyncio.CancelledError:
            asked = self.stopping
            # A program that ends while its run is paused leaves it paused.
            status = asked or ("paused" if self.info.status == "paused" else "cancelled")
            self._silent |= status == "paused"
            await self._stop(status, self.journal.failure if self.journal else None)
            if not asked:
                raise
        except GeneratorExit:  # dropped while paused: its record must stay as it is
            if self.journal:
                self.journal.failure = PausedError("The run was dropped.")
            raise
        finally:
            leave(token)
            self.over = True
            self._count_as(False)
            if self.on_rest:
                self.on_rest()

    async def _start(self, values: Values | None) -> tuple[Scope, Values]:
        options, info, history = self.options, self.info, self.history
        resumed = history is not None and history.count > 0
        try:
            flow = self.flow = self.flow or await options.load(self.source, options, None, True)
            if values is not None and (self.watched or self.strict):
                values = plain(values, "inputs") if self.strict else clone(values)
        except FAILURES:
            if not resumed:
                self.emit(ev.Start(now()))
            raise
        scope = Scope(self, Frame(flow, None, self.depth, self.trusted and flow.trusted), (), TOP)
        given = options.inputs
        if history and resumed:
            await self.commit()  # whatever woke the run, which also claims it
            if self.rebuild and history.graph:
                graph = await self.questions.refill(history.graph, scope)
                flow = self.flow = scope.frame.flow = self.rebuild(graph.graph)
            start = history.start
            if flow.converses and history.answers and not start.options:
                start = ev.Start(0)  # its first values are spent, so a secret among them need not be asked for
            start = await self.questions.refill(start, scope)
            values, given = start.inputs, (start.options or {}).get("inputs")
        else:
            info.flow, info.kind, info.url, info.root = flow.name, flow.kind, flow.url, flow.root
            info.trusted, info.session_id = scope.trusted, options.session_id or flow.session_id or info.id
            if flow.converses and options.first_values == "inputs":
                given = given or values
            for source in (values, given):
                for name in flow.secret_names(source) if source else ():
                    self.vault.add(name, (source or {}).get(name))
                    self.questions.note_asked([name], scope.trusted and not options.remote)
            if self.watched:
                self._emit_start(flow, values, given)
                self.emit(ev.GraphStart(now(), (), flow.definition, flow.kind))
                await self.commit()
        if not flow.converses:
            return scope, {**given, **(values or {})} if given else values or {}
        if not (history and history.answers):
            self.questions.first = values
        return scope, given or {}

    def _emit_start(self, flow: Flow, values: Values | None, given: Values | None) -> None:
        def start(values: Values | None, given: Values | None) -> ev.Start:
            kept = {name: v for name, v in (("inputs", given), ("start", self.options.start)) if v}
            return ev.Start(now(), values, sketch(kept) if kept else None)

        if self.journal and flow.converses:  # half an answer would mislead a resumed run, which can ask instead
            safe = (None if each and any(flow.doubtful_names(each)) else each for each in (values, given))
            self.journal.add(start(*safe))
            if self.listeners:
                self.listeners.emit(start(values, given))
        else:
            self.emit(start(values, given))

    async def _finish(self, status: Status, error: BaseException | None) -> None:
        if self.stopping and status != self.stopping:
            raise asyncio.CancelledError  # it was told to stop, and user code turned that into something else
        self.stopping, self._ending = status, True
        await self._end_tasks()
        event: ev.Event
        if error is None:
            last = self.last
            missing = last.missing_inputs if isinstance(last, ev.Skip) else []
            event = ev.End(now(), {"node": last.node, "missing": missing} if last else None)
        else:
            detail = describe(error)
            self.error = error if isinstance(error, EngineError) else FlowError(detail["message"])
            if self.error is not error:
                self.error.__cause__ = error
            self.info.error = detail["message"]
            event = ev.Error(now(), sketch(error.record) if isinstance(error, FlowError) else {"error": detail})
        self.info.pending, self.questions.pending = [], {}
        self._silent = True
        self.set_status(status)
        if self.journal:
            self.journal.add(event)
            await self.commit()
        if self.listeners:
            self.listeners.emit(event)
            await self.listeners.drain()

    async def _stop(self, status: Status, reason: EngineError | None) -> None:
        """End early. An interrupted or dropped run gets no last event in its record, so it can go on."""
        if self.info.status in ("completed", "failed") and not (self.journal and self.journal.failure):
            return
        self.stopping, self._ending = status, True
        try:
            if status in ("cancelled", "failed"):
                cancelled = {"error": {"type": "Cancelled", "message": "The run was cancelled."}}
                await self._finish(status, reason or FlowError("The run was cancelled.", cancelled))
                return
            self._silent = True
            await self._end_tasks()
            if reason and self.journal:
                self.info.error = str(reason)
                self.set_status("interrupted")
                self.journal.add(ev.Log(now(), (), "engine", "error", str(reason)))
            await self.commit()
        except Halt as halt:
            reason = halt.reason
        if reason:
            self.error, self.info.error, self.info.status = reason, str(reason), "interrupted"
            if self.listeners:
                self.listeners.emit(ev.Error(now(), {"error": describe(reason)}))

    def stop(self, status: Status) -> None:
        """Cancel the run, or with "paused" or "interrupted", drop it from memory and leave its record."""
        if self.stopping is None and not self.over:
            self.stopping = status
            self._silent = status != "cancelled"  # what is cut short now is done again later
            if self.task:
                # Not at once: a task cancelled before its first step would never say that it had ended.
                self.task.get_loop().call_soon(self._interrupt, self.task)

    def _interrupt(self, task: asyncio.Task[None]) -> None:
        if not self._ending:
            task.cancel()

    def _store_failed(self) -> None:
        self.stop("interrupted")

    # Tasks.

    def start_task(self, work: Coroutine[Any, Any, T], *, in_order: bool = False) -> asyncio.Task[T]:
        """A task that cannot outlive the run. It is `in_order` if its starter only waits for it."""
        task = asyncio.get_running_loop().create_task(work)
        self.tasks[task] = in_order
        task.add_done_callback(self.tasks.pop)
        return task

    def in_order(self) -> bool:
        """Whether the calling code runs in sequence, as far as we know: not in a task of the user's own."""
        task = asyncio.current_task()
        return task is None or task is self.task or self.tasks.get(task, False)

    async def together(self, strands: list[Coroutine[Any, Any, None]]) -> None:
        """Await all of them. If one raises or the caller is cancelled, none is left running."""
        tasks = [self.loop.create_task(strand) for strand in strands]
        try:
            await asyncio.gather(*tasks)
        except (*FAILURES, Halt, asyncio.CancelledError):
            await _cancel(tasks)
            raise

    async def join(self) -> None:
        while tasks := [task for task in self.background if not task.done()]:
            await asyncio.wait(tasks)

    async def _end_tasks(self) -> None:
        if self.tasks:
            await _cancel(list(self.tasks))

    async def take_turns(self) -> None:
        if self.listeners and self.listeners.pump:
            await self.listeners.drain()
        await asyncio.sleep(0)
        self.turn_ends = time.perf_counter() + TURN

    def rest(self) -> None:
        self.busy -= 1
        if not self.busy and self.on_rest:
            self.on_rest()

    # Events and the record.

    def emit(self, event: ev.Event) -> bool:
        """False if the event goes nowhere, because it has been said before or the run is over."""
        if (self.history and self.history.repeats(event)) or self._silent:
            return False
        if self.journal:
            self.journal.add(event)
            self.journal.linger()
        if self.listeners is not None and self.listeners.entries:
            self.listeners.emit(event)
        return True

    def note(self, event: ev.Output | ev.Skip) -> None:
        if not self.watched or self.emit(event):
            self.last = event

    def remark(self, event: ev.Log | ev.Message) -> None:
        if not self.emit(event):
            return
        if isinstance(event, ev.Message):
            self.publish(event.event, event.data)
        elif self.on_log:
            self.on_log(event)

    def publish(self, event: str, data: Json) -> None:
        """Send to the session's stream."""
        if self.options.publish:
            event, data = self.vault.mask([event, data])
            text = data if isinstance(data, str) else encode(data).decode()
            self.options.publish(self.info.session_id, event, text)

    def end_node(self, path: Path, node: Values, inputs: Values, done: Outcome) -> Awaitable[None] | None:
        """Commit an outcome, then show it. Returns what to await, if anything."""
        at, saving, listeners = now(), None, self.listeners
        if self.journal:
            self.journal.add(ev.NodeEnd(at, path, None, None, done.outputs, done.error, done.effects, done.edges))
            saving = self.journal.commit()
        if not listeners:
            return saving
        event = ev.NodeEnd(at, path, node, inputs, done.outputs, done.error, done.effects, done.edges)
        if saving:
            return _emit_after(saving, listeners, event)
        listeners.emit(event)
        return listeners.drain() if listeners.pump else None

    async def commit(self) -> None:
        if self.journal and (saving := self.journal.commit()):
            await saving
            self.turn_ends = time.perf_counter() + TURN  # others have just had theirs

    def set_status(self, status: Status) -> None:
        self.info.status = status
        if self.journal:
            self.journal.info_changed = True
            self._count_as(status != "paused")

    def info_changed(self) -> None:
        if self.journal:
            self.journal.info_changed = True

    def add_usage(self, usage: dict[str, int]) -> None:
        total = self.info.usage
        self.info.usage = total | {name: total.get(name, 0) + tokens for name, tokens in usage.items()}
        self.info_changed()

    def _count_as(self, active: bool) -> None:
        if self.journal and active != self._active:
            self._active = active
            self.journal.record.active += 1 if active else -1


async def _emit_after(saving: Awaitable[None], listeners: Listeners, event: ev.Event) -> None:
    await saving
    listeners.emit(event)
    await listeners.drain()


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
