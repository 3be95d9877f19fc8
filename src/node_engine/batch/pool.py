"""Hands lines to workers, decides how many run at once, and finds the line to blame when a worker dies."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Protocol

from node_engine.batch import messages as m
from node_engine.batch.line import too_slow
from node_engine.batch.links import GOODBYE, Link, Site
from node_engine.batch.mapping import Work
from node_engine.core.errors import DefinitionError, EngineError, FlowError
from node_engine.store.batches import Finished

CONCURRENCY = 32  # lines at once, for each machine
PROCESSES = 4  # at least, where lines cannot share one
AHEAD, AHEAD_BYTES = 2000, 8 * 2**20  # the most that a worker is sent beyond what it is running
GRACE = 2  # seconds of silence, past a line's time limit, after which its worker counts as hung
STRIKES = 3  # a line runs alone once it has seen that many machines lost, or one process die
RETRIES = 8  # of a line that fails on a rate limit
TICK = 0.1


class Listener(Protocol):
    def finished(self, lines: list[tuple[Work, Finished]]) -> None:
        """Called before more lines are handed out, and at least once a tick."""

    def said(self, line: int | None, text: str) -> None: ...


@dataclass(eq=False)
class _Worker:
    link: Link
    born: float = field(default_factory=monotonic)
    heard: float = 0  # from its event loop
    since: float = 0  # when its slots last changed
    ready: bool = False
    spent: bool = False  # gets no more lines
    alone: bool = False  # its one line is a suspect
    hung: bool = False
    state: str = "idle"
    slots: int = 0
    excess: int = 0  # lines still running in slots that it has given up
    told: int = 0
    lines: dict[int, Work] = field(default_factory=dict)


class Pool:
    def __init__(self, site: Site, listener: Listener, concurrency: int | None, one_per_process: bool) -> None:
        self._site, self._listener = site, listener
        self._asked, self._one_per_process = concurrency, one_per_process
        self._inbox: SimpleQueue[tuple[_Worker, list[Any]] | None] = SimpleQueue()
        self._workers: list[_Worker] = []
        self._leaving: set[_Worker] = set()
        self._loaded: m.Loaded | None = None
        self._metrics: m.Metrics | None = None
        self._fault: str | None = None  # why the last worker could not start
        self._losses = 0  # of workers that had not started, in a row
        self._start_seconds = 0.0

        self._source: Iterator[Work] = iter(())
        self._again: deque[Work] = deque()
        self._suspects: deque[Work] = deque()
        self._finished: list[tuple[Work, Finished]] = []
        self._seconds, self._size = float("inf"), 1.0  # of a typical line

        self._allowed = float("inf")  # lines at once, since the last rate limit
        self._slowed = self._paused_until = 0.0
        self._add_worker()

    def load(self) -> m.Loaded:
        while not self._loaded:
            self._require_worker()
            self._receive()
        return self._loaded

    def run(self, lines: Iterable[Work]) -> None:
        """Returns once the listener has each of them. Raises if the flow cannot be built."""
        self._source = iter(lines)
        while not any(worker.ready for worker in self._workers):  # even for no lines, so that its faults show
            self._require_worker()
            self._receive()
        while self._has_work() or any(worker.lines for worker in self._workers):
            self._arrange()
            self._receive()

    def aggregate(self, kept: Iterable[Iterable[bytes]]) -> m.Metrics:
        """`kept` gives the values anew for each try."""
        for values in islice(kept, STRIKES):
            while not (worker := next((each for each in self._workers if each.ready and not each.spent), None)):
                self._require_worker()
                self._receive()
            source = iter(values)
            while part := list(islice(source, AHEAD)):
                worker.link.send(m.Kept(part))
            worker.link.send(m.Aggregate())
            while worker in self._workers and not self._metrics:
                self._receive()
            if self._metrics or worker.state == "died":
                break
        return self._metrics or m.Metrics({}, {}, "Its worker process died.")

    def interrupt(self) -> None:
        """Raise KeyboardInterrupt where no line can be lost. Safe to call from a signal handler."""
        self._inbox.put(None)

    def stop(self) -> None:
        """Tell the workers to go. One that is at work is killed."""
        for worker in list(self._workers):
            self._dismiss(worker, politely=worker.ready and not worker.lines and not worker.spent)

    def close(self) -> None:
        """Wait for the workers to go. Lines that had ended by then are still saved."""
        self.stop()
        deadline = monotonic() + GOODBYE
        with suppress(KeyboardInterrupt):
            while self._leaving and monotonic() < deadline:
                self._receive()
        for worker in self._leaving:
            worker.link.kill()

    # Listening.

    def _receive(self) -> None:
        delay = 0.01 if any(monotonic() - worker.since < 1 for worker in self._workers) else TICK
        try:
            with suppress(Empty):
                news = [self._inbox.get(timeout=delay)]
                news += [self._inbox.get() for _ in range(self._inbox.qsize())]
                for worker, messages in filter(None, news):
                    for message in messages:
                        self._hear(worker, message)
                if None in news:
                    raise KeyboardInterrupt
        finally:
            finished, self._finished = self._finished, []
            self._listener.finished(finished)

    def _hear(self, worker: _Worker, message: m.Message) -> None:
        match message:
            case m.Done():
                self._done(worker, message)
            case m.Pulse():
                worker.heard = monotonic()
                worker.state = message.state if message.slots == worker.slots else "idle"
            case m.Said():
                self._listener.said(message.line, message.text)
                if message.throttled:
                    self._slow_down()
            case m.Loaded():
                self._loaded = self._loaded or message
            case m.Ready():
                worker.ready, worker.heard, self._losses = True, monotonic(), 0
                self._start_seconds = worker.heard - worker.born
            case m.Wanted():
                worker.link.send(_lend(message.name))
            case m.Metrics():
                self._metrics = message
            case m.Broken() if worker in self._workers:
                if not (message.unpickling and self._site.inherit()):
                    self._cannot_start(message.error)
                self._dismiss(worker)
            case m.Gone():
                self._leaving.discard(worker)
                if worker in self._workers:
                    self._bury(worker, message)

    def _done(self, worker: _Worker, done: m.Done) -> None:
        line, worker.heard = done.line, monotonic()
        work = worker.lines.pop(line.line)
        worker.excess, worker.alone = max(worker.excess - 1, 0), False
        if done.spent:
            worker.spent = True
        if done.retry_in is not None and work.retries < RETRIES:
            wait = done.retry_in or min(2**work.retries, 60)
            self._listener.said(work.line, f"Rate limited: the line will run again in {wait:g} s.")
            work.retries, self._paused_until = work.retries + 1, max(self._paused_until, worker.heard + wait)
            self._again.append(work)
            self._slow_down()
            return
        self._finished.append((work, line))
        self._allowed += 0.25 / self._allowed
        # Quick to rise and slow to fall, since too many lines in one worker's hands leave the others idle.
        typical = self._seconds if self._seconds < 1e9 else line.seconds
        self._seconds = typical + (line.seconds - typical) / (4 if line.seconds > typical else 16)
        self._size += (len(work.inputs) - self._size) / 4

    def _slow_down(self) -> None:
        """Halve the lines at once. The other refusals of the same moment say nothing new."""
        if monotonic() - self._slowed > 1:
            self._slowed = monotonic()
            self._allowed = max(1, min(self._allowed, sum(worker.slots for worker in self._workers)) / 2)

    def _cannot_start(self, fault: str) -> None:
        self._fault = fault
        if any(worker.ready for worker in self._workers):
            self._listener.said(None, f"Going on with fewer processes: {fault}")

    def _bury(self, worker: _Worker, gone: m.Gone) -> None:
        self._workers.remove(worker)
        worker.state = "lost" if gone.lost else "died"
        if not worker.ready:
            self._losses += 1
            if not gone.lost or self._losses >= STRIKES:
                self._cannot_start(f"A worker process ended ({gone.reason}) before the flow was ready.")
            return
        lines = list(worker.lines.values())
        if worker.alone:
            died = FlowError(f"The line ended its worker process ({gone.reason}).")
            self._finished.append((lines[0], lines[0].failure(too_slow(self.load().timeout) if worker.hung else died)))
            return
        if lines:
            what = "hung" if worker.hung else f"was lost ({gone.reason})" if gone.lost else f"died ({gone.reason})"
            self._listener.said(None, f"A worker {what}. Its unfinished lines will run again.")
        for index, work in enumerate(lines):
            if index < worker.slots + worker.excess:  # lines start in order, so the rest had not
                work.strikes += 1 if gone.lost else STRIKES
            (self._suspects if work.strikes >= STRIKES else self._again).append(work)

    # Deciding.

    def _has_work(self) -> bool:
        if not self._again:
            self._again += islice(self._source, 1)
        return bool(self._again or self._suspects)

    def _limit(self) -> int:
        """Of lines at once."""
        usual = self._most_processes() if self._one_per_process else CONCURRENCY * self._site.machines()
        return int(min(self._asked or self.load().concurrency or max(usual, self._site.cores()), self._allowed))

    def _most_processes(self) -> int:
        return max(PROCESSES * self._site.machines(), self._site.cores())

    def _arrange(self) -> None:
        now, limit = monotonic(), self._limit()
        for worker in list(self._workers):
            if worker.spent and not worker.lines:
                self._dismiss(worker)
            elif worker.lines and not worker.hung and now - worker.heard > self.load().timeout + GRACE:
                worker.hung = True
                worker.link.kill()
        if self._has_work():
            self._require_worker()
        able = [worker for worker in self._workers if not worker.spent]
        if self._has_work() and not self._fault and len(able) < limit and self._needs_process(able, now):
            self._add_worker()
        for index, worker in enumerate(able):
            if worker.ready:
                share = 1 if self._one_per_process else (limit + len(able) - 1 - index) // len(able)
                self._feed(worker, self._slots_for(worker, share, limit), now)

    def _needs_process(self, able: list[_Worker], now: float) -> bool:
        """Whether the workers have been unable to take more lines for as long as starting another takes."""
        if len(able) < self._site.machines():
            return True
        stuck = 0
        for worker in able:
            if not worker.ready:
                continue
            silent = now - worker.heard > 2 * TICK + self._start_seconds
            if not worker.lines or now - worker.since < self._start_seconds:
                return False
            if (
                silent
                or worker.state == "blocked"
                or (worker.state == "waiting" and (worker.alone or self._one_per_process))
            ):
                stuck += 1
            elif worker.state != "computing":
                return False
        starting = sum(not worker.ready for worker in able)
        most = (self._limit() if self._one_per_process else self._most_processes()) if stuck else self._site.cores()
        return len(able) < most and starting < len(able) - starting

    def _slots_for(self, worker: _Worker, share: int, limit: int) -> int:
        wanted = worker.slots or 1
        if worker.state == "waiting" and len(worker.lines) >= worker.slots and self._has_work():
            wanted *= 2
        if worker.spent or worker.alone or (self._suspects and not worker.lines):
            wanted = 1
        if wanted > worker.slots:
            running = (each for each in self._workers if each is not worker)
            others = sum(
                min(each.slots + each.excess, len(each.lines)) if each.spent else each.slots + each.excess
                for each in running
            )
            wanted = max(min(wanted, limit - others), worker.slots)
        return min(wanted, share)

    def _feed(self, worker: _Worker, slots: int, now: float) -> None:
        if slots != worker.slots:
            running = min(worker.slots + worker.excess, len(worker.lines))
            worker.slots, worker.excess, worker.since, worker.state = slots, max(running - slots, 0), now, "idle"
        lines: list[Work] = []
        if not slots or worker.alone or now < self._paused_until:
            pass
        elif self._suspects and not worker.lines:
            worker.alone, lines = True, [self._suspects.popleft()]
        else:
            ahead = min(slots * int(self._site.lead / max(self._seconds, 1e-6)), AHEAD, int(AHEAD_BYTES / self._size))
            if (room := slots + ahead - len(worker.lines)) > ahead // 2:  # in large parts, which cost less
                lines = [self._again.popleft() for _ in range(min(room, len(self._again)))]
                lines += islice(self._source, room - len(lines))
        if lines or slots != worker.told:
            if not worker.lines:
                worker.heard = now
            worker.told = slots
            worker.lines |= {work.line: work for work in lines}
            worker.link.send(m.Assign(slots, [(work.line, work.inputs) for work in lines]))

    def _require_worker(self) -> None:
        if all(worker.spent for worker in self._workers):
            if self._fault and not self._workers:
                raise (EngineError if self._loaded else DefinitionError)(self._fault)
            if not self._fault:
                self._add_worker()

    def _add_worker(self) -> None:
        worker = _Worker(self._site.start())
        self._workers.append(worker)
        worker.link.open(lambda messages: self._inbox.put((worker, messages)))

    def _dismiss(self, worker: _Worker, *, politely: bool = False) -> None:
        self._workers.remove(worker)
        self._leaving.add(worker)
        if politely:
            worker.link.send(m.Stop())
        else:
            worker.link.kill()


def _lend(name: str) -> m.Granted:
    from node_engine.models.stored import look_up

    try:
        return m.Granted(name, look_up(name))
    except EngineError as error:
        return m.Granted(name, None, str(error))
