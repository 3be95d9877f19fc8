"""A process dedicated to one flow. It runs the lines that it is sent, here or on a cluster, and opens no store."""

import asyncio
import gc
import io
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from itertools import chain
from time import perf_counter
from typing import Any

from node_engine.api import flush_spans, make_options
from node_engine.batch import messages as m
from node_engine.batch.aggregation import Aggregation
from node_engine.batch.gauge import Gauge
from node_engine.batch.line import Line
from node_engine.batch.prints import Prints
from node_engine.core import events as ev
from node_engine.core.errors import FAILURES, InputError, NotFoundError, describe
from node_engine.core.flow import Flow
from node_engine.core.secrets import SHARED
from node_engine.core.values import Json, Values, decode, encode, sketch
from node_engine.flows.dedicated import dedicated
from node_engine.flows.load import load

TIMEOUT = 600  # seconds for one line
TICK, PULSE = 0.008, 0.25  # seconds between looks at the lines, and between signs of life


class Worker:
    def __init__(self, pipe: io.BufferedWriter, setup: m.Setup) -> None:
        self._pipe, self._sending, self._setup = pipe, threading.Lock(), setup
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped = self._loop.create_future()
        self._granted: dict[str, Future[m.Granted]] = {}
        self._kept: list[Json] = []
        self._prints = Prints(self.send)

        # A slot is one replica of the flow, with one line at a time.
        self._slots = 0  # how many may be in use
        self._queue: deque[tuple[int, bytes]] = deque()
        self._free: list[Flow] = []
        self._busy = 0  # slots that are being built, or have a line
        self._most = sys.maxsize  # lowered if another replica cannot be built
        self._deadlines: dict[Line, tuple[float, asyncio.Future[None]]] = {}
        self._building, self._build_seconds = 0, 0.0

        self._gauge, self._ticking = Gauge(), False
        self._pulse, self._pulsed = m.Pulse("idle", 0), 0.0

    def serve(self, subject: Any, incoming: Iterator[list[Any]]) -> None:
        threading.Thread(target=self._listen, args=[incoming], daemon=True).start()
        asyncio.set_event_loop(self._loop)
        sys.stdout = sys.stderr = self._prints
        with ExitStack() as stack:
            try:
                self._loop.run_until_complete(self._load(subject, stack))
            except FAILURES as error:
                self.send(m.Broken(_message(error)))
            self._loop.run_until_complete(self._stopped)
        flush_spans()

    def send(self, message: m.Message) -> None:
        with self._sending:
            try:
                self._pipe.write(m.frame(message))
                self._pipe.flush()
            except OSError:
                os._exit(1)

    def _listen(self, incoming: Iterator[list[Any]]) -> None:
        with self._vital():
            for message in chain.from_iterable(incoming):
                if isinstance(message, m.Granted):  # whoever waits for this may be holding the loop
                    self._granted[message.name].set_result(message)
                else:
                    self._loop.call_soon_threadsafe(self._vital()(self._obey), message)
        os._exit(1)  # the coordinator has gone, so nothing more could be saved

    def _obey(self, message: m.Message) -> None:
        match message:
            case m.Assign():
                self._queue += message.lines
                if message.slots != self._slots:
                    self._slots = message.slots
                    self._gauge.reset()
                self._fill_slots()
                self._watch()
            case m.Kept():
                self._kept += map(decode, message.values)
            case m.Aggregate():
                self._start(self._aggregate())
            case m.Stop():
                self._stopped.set_result(None)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            with self._vital():
                task.result()

        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)

    @contextmanager
    def _vital(self) -> Iterator[None]:
        """A fault in here would leave lines unreported, so it ends the process, and the coordinator runs them again."""
        try:
            yield
        except BaseException as error:
            try:
                self.send(m.Said(None, f"A worker failed: {_message(error)}"))
            finally:
                os._exit(1)

    # Getting ready.

    async def _load(self, subject: Any, stack: ExitStack) -> None:
        setup = self._setup
        sys.path[:] = dict.fromkeys([*map(os.path.abspath, setup.path), *sys.path])
        for name, secret in setup.secrets.items():
            SHARED.add(name, secret)
        if setup.remote:
            from node_engine.models import stored

            stored.source = self._borrow
        try:
            reference, settings = subject or pickle.loads(setup.payload)
        except FAILURES as error:
            self.send(m.Broken(f"The flow cannot be sent to a worker process: {_message(error)}", unpickling=True))
            return
        self._options = make_options(settings, origin="batch", interactive=False, streaming=False)
        reference = stack.enter_context(dedicated(reference, setup.variables))
        flow = self._flow = await load(reference, self._options)
        self._definition = encode(sketch(flow.definition))
        self._timeout = setup.timeout or _setting("PF_LINE_TIMEOUT_SEC") or TIMEOUT
        schema, count = sketch(flow.signature().inputs), int(_setting("PF_WORKER_COUNT"))
        definition, schema = SHARED.mask([decode(self._definition), schema])
        loaded = m.Loaded(flow.name, flow.kind, flow.url, definition, schema, flow.aggregates, self._timeout, count)
        fields = {} if loaded.takes_any else schema.get("properties", {})
        self._defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
        self.send(loaded)
        self._free.append(await self._build())
        gc.freeze()
        self.send(m.Ready())

    async def _build(self) -> Flow:
        began, replica = perf_counter(), self._flow.replica()
        self._building += 1
        try:
            await replica.prepare()
        finally:
            self._building -= 1
            self._gauge.reset()
        self._build_seconds = perf_counter() - began
        return replica

    def _borrow(self, name: str) -> Json:
        answer: Future[m.Granted] = Future()
        if self._granted.setdefault(name, answer) is answer:
            self.send(m.Wanted(name))
        granted = self._granted[name].result()
        if granted.error:
            raise NotFoundError(granted.error)
        return granted.connection

    # Lines.

    def _fill_slots(self) -> None:
        for _ in range(min(min(self._slots, self._most) - self._busy, len(self._queue))):
            self._busy += 1
            self._start(self._slot(self._free.pop() if self._free else None))

    async def _slot(self, flow: Flow | None) -> None:
        try:
            flow = flow or await self._build()
        except FAILURES as error:
            if self._busy == 1 and not self._free:
                raise
            self._most = self._busy - 1 + len(self._free)
            self.send(m.Said(None, f"Going on with fewer lines at once: {_message(error)}"))
        while flow and self._queue and self._busy <= self._slots:
            number, data = self._queue.popleft()
            line = Line(number, flow, self._options)
            await self._execute(line, decode(data), line.started + self._timeout)
            self._prints.finish(line)
            self.send(line.result(self._defaults | decode(data), self._definition))
            if line.timed_out:
                flow = None  # its instance may still be in use
        self._busy -= 1
        if flow:
            self._free.append(flow)
        self._fill_slots()

    async def _execute(self, line: Line, inputs: Values, deadline: float) -> None:
        """Wait until the line ends or is given up. It has a task of its own, since it may ignore a cancellation."""

        async def execute() -> None:
            try:
                await line.execute(inputs)
            except BaseException as error:  # a CancelledError or KeyboardInterrupt of the flow's own making
                line.run.error = line.run.error or InputError(_message(error))
            if not over.done():
                over.set_result(None)

        line.run.on_log = lambda event: self._report(line, event)
        over = self._loop.create_future()
        self._deadlines[line] = deadline, over
        line.run.task = self._loop.create_task(execute())
        await over
        del self._deadlines[line]

    def _report(self, line: Line, event: ev.Log) -> None:
        if event.level != "debug":
            text = line.run.vault.mask(event.message)
            throttled = event.level == "warning" and text.startswith("Rate limited")
            self.send(m.Said(line.number, text if event.level == "info" else f"{event.level}: {text}", throttled))

    async def _aggregate(self) -> None:
        kept, self._kept = self._kept, []
        line = Line(None, Aggregation(self._flow, kept), self._options)
        await self._execute(line, {}, float("inf"))
        run = line.run
        metrics, error = run.vault.mask([run.outputs or sketch(run.kept) or {}, run.error and str(run.error)])
        self.send(m.Metrics(metrics, run.info.usage, error))

    # Keeping watch.

    def _watch(self) -> None:
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(TICK, self._vital()(self._tick), perf_counter() + TICK)

    def _tick(self, due: float) -> None:
        """Enforce the time limit, and say how things are going."""
        now = perf_counter()
        late = now - due
        for line, (deadline, over) in self._deadlines.items():
            if late > PULSE and len(self._deadlines) > 1:  # any one of them may have held the loop
                self._deadlines[line] = deadline + late, over
            elif now > deadline and not over.done():
                line.time_out(self._timeout)
                over.set_result(None)
        pulse = m.Pulse("idle", self._slots)
        if not self._building:
            pulse.state = self._gauge.read(late, self._build_seconds)
        if pulse != self._pulse or now - self._pulsed > PULSE:
            self._pulse, self._pulsed = pulse, now
            self.send(pulse)
        self._ticking = False
        if self._busy:
            self._watch()


def _setting(name: str) -> float:
    text = os.environ.get(name, "").strip()
    if text and not (text.replace(".", "", 1).isdecimal() and float(text) > 0):
        raise InputError(f"{name} must be a number above 0, not '{text}'.")
    return float(text or 0)


def _message(error: BaseException) -> str:
    return str(SHARED.mask(describe(error)["message"]))


def main(reading: int = 0, writing: int = 1, subject: Any = None) -> None:
    """Talk to the coordinator over these descriptors. A forked worker is given its `subject`."""
    source, pipe = os.dup(reading), open(os.dup(writing), "wb")  # noqa: PTH123, SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # for what C code and child processes write
    incoming = m.read_messages(lambda: os.read(source, 2**20))
    if first := next(incoming, None):
        Worker(pipe, first[0]).serve(subject, chain([first[1:]], incoming))
