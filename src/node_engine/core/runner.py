"""The Run API: start a flow, hear its events, answer its questions."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Generator
from contextlib import suppress
from typing import Any, NoReturn, Protocol

from node_engine.core import events as ev
from node_engine.core.display import as_html
from node_engine.core.errors import EngineError, Halt
from node_engine.core.listeners import Listener, Listeners
from node_engine.core.options import Options
from node_engine.core.record import Request, Status
from node_engine.core.run import Run
from node_engine.core.values import Json, Values


class Observer(Protocol):
    def observe(self, event: ev.Event) -> object: ...


class Runner:
    """Runs one flow, one run at a time. Use it from the thread of one event loop."""

    def __init__(self, flow: Any, options: Options) -> None:
        self._listeners = Listeners()
        self._waiters: list[asyncio.Future[None]] = []
        self._starter: asyncio.Task[bool] | None = None
        self.current = Run(flow, options, self._listeners)

    # Listening.

    def add_event_listener(self, kind: str, listener: Listener) -> None:
        """Call `listener(event)`, sync or async, for each event of this type, or with "*" for all."""
        self._listeners.add(kind, listener)
        self.current.watched = True

    def remove_event_listener(self, kind: str, listener: Listener) -> None:
        self._listeners.remove(kind, listener)

    def add_observer(self, observer: Observer) -> None:
        """`observer.observe(event)` is awaited before listeners hear of it. It hears no start or pause.

        If it has `begin(run, start)`, that is called as each run starts.
        """

        def observe(event: ev.Event) -> object:
            if isinstance(event, ev.Start) and (begin := getattr(observer, "begin", None)):
                begin(self.current, event)
            return None if isinstance(event, (ev.Start, ev.Pause, ev.Resume)) else observer.observe(event)

        self._listeners.add("*", observe, first=True)
        self.current.watched = True

    def __aiter__(self) -> AsyncIterator[ev.Event]:
        """The events from now to the end of the run, across pauses. Starts the run if nobody else does."""
        return _Stream(self)

    # Driving.

    def run(self, values: Values | None = None, *, request: str | None = None) -> Coroutine[Any, Any, bool]:
        """Start the run, or answer a question: `request`, or else the oldest.

        Awaiting gives True when the run is over, even by an error, and False when it has to wait.
        A listener need not await: its answer is taken at once, and the call under way goes on.
        """
        if not self._listeners.inside():
            return self._run(values, request)
        if self.current.questions.pending:
            self.answer(values, request=request)
        return _Answered()

    async def _run(self, values: Values | None, request: str | None) -> bool:
        run = self.current
        continuing = values is None and not run.task and run.info.status != "paused"
        if request or (run.questions.pending and not run.over and not continuing):
            self.answer(values, request=request)
        elif run.over or not run.task:
            self.start(values)
        try:
            return await self.settled()
        except asyncio.CancelledError:
            await self.cancel()
            raise

    def start(self, values: Values | None = None, *, reason: str = "Resumed.") -> None:
        """Begin without waiting. Someone must then await `settled`, which is what pauses a run.

        A restored run logs the `reason`. Committing that is what claims the run.
        """
        run = self.current
        if run.over:
            run = self.current = Run(run.flow or run.source, run.options, self._listeners)
        if run.history and run.journal and run.journal.added == run.history.count:
            run.journal.add(ev.Log(ev.now(), (), "engine", "info", reason))
        run.on_rest, run.info.error = self._wake, None
        run.set_status("running")
        run.task = asyncio.get_running_loop().create_task(run.execute(values))

    def answer(self, values: Values | None, *, request: str | None = None) -> None:
        """Answer without waiting. As after `start`, someone must await `settled`."""
        questions = self.current.questions
        questions.answer(questions.find(request), values)
        if not self.current.task:
            self.start()

    async def settled(self) -> bool:
        """Wait until the run is over (True) or nothing can progress without an answer (False)."""
        run = self.current
        while not run.over:
            if run.busy or run.stopping:
                self._waiters.append(asyncio.get_running_loop().create_future())
                await self._waiters[-1]
            elif self._listeners.pump:
                await self._listeners.drain()
            elif run.info.status != "paused":
                run.questions.forget_unasked()
                run.info.attempts = 0
                run.set_status("paused")
                run.emit(ev.Pause(ev.now()))
            else:
                with suppress(Halt):  # the run stops itself when its store fails
                    await run.commit()
                    if run.info.status == "paused" and not run.stopping:
                        return False
        return True

    async def cancel(self) -> None:
        """Stop for good. The last event is an `error`."""
        await self._stop("cancelled")

    async def suspend(self) -> None:
        """Let go of a recorded run, and leave it in the store to be resumed."""
        await self._stop("paused")

    async def _stop(self, status: Status) -> None:
        run = self.current
        if not run.task and run.history and status == "cancelled":
            run.stop(status)
            self.start()
        elif run.task:
            run.stop(status)
        if run.task and not self._listeners.inside():
            await asyncio.wait([run.task])

    async def join(self) -> None:
        """Wait for the background flows that this run has started, and for theirs."""
        await self.current.join()

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    # Looking.

    _repr_html_ = as_html

    def running(self) -> bool:
        run = self.current
        return run.task is not None and not run.over and run.busy > 0

    def pending(self) -> list[Request]:
        return list(self.current.questions.pending.values())

    def input_schema(self) -> Json:
        return next((request.schema for request in self.pending()), None)

    def secret_keys(self) -> list[str] | None:
        return next((request.keys for request in self.pending()), None)

    @property
    def id(self) -> str:
        return self.current.info.id

    @property
    def status(self) -> Status:
        return self.current.info.status

    @property
    def outputs(self) -> Values | None:
        """Those of the last `output` event."""
        return self.current.outputs

    @property
    def error(self) -> EngineError | None:
        return self.current.error

    @property
    def usage(self) -> dict[str, int]:
        """Tokens used by the run's model calls."""
        return self.current.info.usage


class _Stream:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._events: deque[ev.Event] = deque()
        self._arrival: asyncio.Future[None] | None = None
        self._ended = runner.current.over
        if not self._ended:
            runner.add_event_listener("*", self._put)

    def _put(self, event: ev.Event) -> None:
        self._events.append(event)
        if self._arrival:
            if not self._arrival.done():
                self._arrival.set_result(None)
            self._arrival = None
        if type(event) is ev.End or type(event) is ev.Error:
            self._ended = True
            self._runner.remove_event_listener("*", self._put)

    def __aiter__(self) -> _Stream:
        return self

    async def __anext__(self) -> ev.Event:
        while not self._events:
            if self._ended:
                raise StopAsyncIteration
            arrival = self._arrival = asyncio.get_running_loop().create_future()
            if not self._runner.current.task and not self._runner.current.history:
                self._runner._starter = asyncio.create_task(self._start())
            await arrival
        return self._events.popleft()

    async def _start(self) -> bool:
        await asyncio.sleep(0)  # a task that the reader made just before, to call `run`, goes first
        return self._runner.current.task is None and await self._runner.run()


class _Answered(Coroutine[Any, Any, bool]):
    """What `run` gives a listener: a coroutine that is False at once, and need not be awaited."""

    def send(self, value: object) -> NoReturn:
        raise StopIteration(False)

    def throw(self, error: Any, *_: Any) -> NoReturn:
        raise error

    def close(self) -> None:
        pass

    def __await__(self) -> Generator[Any, None, bool]:
        yield from ()
        return False
