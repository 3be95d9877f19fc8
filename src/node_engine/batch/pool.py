"""Hands lines to workers, and finds the line to blame when a worker dies or hangs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Protocol

from node_engine.batch import messages as m
from node_engine.batch.line import too_slow
from node_engine.batch.links import GOODBYE, Site
from node_engine.batch.mapping import Work
from node_engine.batch.pacing import AHEAD, Hand, Pacer
from node_engine.core.errors import DefinitionError, EngineError, FlowError
from node_engine.store.batches import Finished

GRACE = 2  # seconds of silence, past a line's time limit, after which its worker counts as hung
STRIKES = 3  # a line runs alone once it has seen that many machines lost, or one process die
RETRIES = 8  # of a line that fails on a rate limit
TICK = 0.02


class Listener(Protocol):
    def finished(self, lines: list[tuple[Work, Finished]]) -> None:
        """Called before more lines are handed out, and at least once a tick."""

    def said(self, line: int | None, text: str) -> None: ...


class Pool:
    def __init__(self, site: Site, pacer: Pacer, listener: Listener) -> None:
        self._site, self._pacer, self._listener = site, pacer, listener
        self._inbox: SimpleQueue[tuple[Hand, list[Any]] | None] = SimpleQueue()
        self._hands: list[Hand] = []
        self._leaving: set[Hand] = set()
        self._loaded: m.Loaded | None = None
        self._metrics: m.Metrics | None = None
        self._fault: str | None = None  # why the last worker could not start
        self._full = False  # no worker is added beside those that there are
        self._losses = 0  # of workers that had not started, in a row

        self._source: Iterator[Work] = iter(())
        self._next: deque[Work] = deque()
        self._suspects: deque[Work] = deque()
        self._finished: list[tuple[Work, Finished]] = []
        self._paused_until = 0.0

    def load(self) -> m.Loaded:
        """What the first worker makes of the flow. Raises if it cannot be loaded."""
        while not self._loaded:
            self._require_worker()
            self._receive()
        return self._loaded

    def run(self, lines: Iterable[Work]) -> None:
        """Returns once the listener has each of them. Raises if the flow cannot be built."""
        self._source = iter(lines)
        self._any_ready()  # even for no lines, so that the flow's faults show
        while self._has_work() or any(hand.lines for hand in self._hands):
            self._arrange()
            self._receive()

    def aggregate(self, kept: Callable[[], Iterator[bytes]]) -> m.Metrics:
        for _ in range(STRIKES):
            hand, values = self._any_ready(), kept()
            while part := list(islice(values, AHEAD)):
                hand.link.send(m.Kept(part))
            hand.link.send(m.Aggregate())
            hand.spent = True
            while hand in self._hands and not self._metrics:
                self._receive()
            hand.spent = False
            if not hand.lost:
                break
        return self._metrics or m.Metrics({}, {}, "Its worker process died.")

    def interrupt(self) -> None:
        """Raise KeyboardInterrupt where no line can be lost. Safe to call from a signal handler."""
        self._inbox.put(None)

    def stop(self) -> None:
        """Tell the workers to go. One that is at work is killed."""
        for hand in list(self._hands):
            self._dismiss(hand, politely=hand.ready and not hand.lines and not hand.spent)

    def close(self) -> None:
        """Wait for the workers to go. Lines that had ended by then are still saved."""
        self.stop()
        deadline = monotonic() + GOODBYE
        try:
            with suppress(KeyboardInterrupt):
                while self._leaving and monotonic() < deadline:
                    self._receive()
        finally:
            while self._leaving:
                self._leaving.pop().link.kill()

    # Listening.

    def _receive(self) -> None:
        news = []
        with suppress(Empty):
            news.append(self._inbox.get(timeout=TICK))
        news += [self._inbox.get() for _ in range(self._inbox.qsize())]
        for hand, messages in filter(None, news):
            for message in messages:
                self._hear(hand, message)
        finished, self._finished = self._finished, []
        self._listener.finished(finished)
        if None in news:
            raise KeyboardInterrupt

    def _hear(self, hand: Hand, message: m.Message) -> None:
        match message:
            case m.Done():
                self._done(hand, message)
            case m.Pulse():
                hand.heard, hand.state = monotonic(), message.state if message.slots == hand.slots else "idle"
            case m.Said():
                self._listener.said(message.line, message.text)
                if message.throttled:
                    self._pacer.slow_down(self._hands)
            case m.Loaded():
                self._loaded = self._loaded or message
                self._pacer.concurrency = self._pacer.concurrency or message.concurrency
            case m.Ready():
                hand.ready, self._fault, self._losses = True, None, 0
                self._pacer.start_seconds = monotonic() - hand.born
            case m.Wanted():
                hand.link.send(_lend(message.name))
            case m.Metrics():
                self._metrics = message
            case m.Broken() if hand in self._hands:
                if not (message.unpickling and self._site.inherit()):
                    self._cannot_start(message.error)
                self._dismiss(hand, politely=True)
            case m.Gone():
                self._leaving.discard(hand)
                if hand in self._hands:
                    self._bury(hand, message)

    def _done(self, hand: Hand, done: m.Done) -> None:
        work = hand.lines.pop(done.line.line)
        hand.heard, hand.excess, hand.alone = monotonic(), max(hand.excess - 1, 0), False
        hand.spent = hand.spent or done.spent
        if done.retry_in is None or work.retries == RETRIES:
            self._finished.append((work, done.line))
            self._pacer.line_ended(done.line.seconds, len(work.inputs))
            return
        wait = done.retry_in or min(2**work.retries, 60)
        self._listener.said(work.line, f"warning: Rate limited: the line will run again in {wait:g} s.")
        work.retries, self._paused_until = work.retries + 1, max(self._paused_until, hand.heard + wait)
        self._next.append(work)
        self._pacer.slow_down(self._hands)

    def _cannot_start(self, fault: str) -> None:
        if not any(hand.ready for hand in self._hands):
            self._fault = fault
        elif not self._full:  # the others may hold what it needs, such as a port or a GPU
            self._full = True
            self._listener.said(None, f"warning: Going on with fewer processes. {fault}")

    def _bury(self, hand: Hand, gone: m.Gone) -> None:
        self._hands.remove(hand)
        hand.lost, lines = gone.lost, list(hand.lines.values())
        if not hand.ready:
            self._losses += 1
            if self._losses >= STRIKES:
                self._cannot_start(f"A worker process ended before the flow was ready: {gone.reason}.")
        elif hand.alone:
            died = FlowError(f"The line ended its worker process ({gone.reason}).")
            self._finished.append((lines[0], lines[0].failure(too_slow(self.load().timeout) if hand.hung else died)))
        elif lines:
            what = "hung" if hand.hung else f"{'was lost' if gone.lost else 'died'} ({gone.reason})"
            self._listener.said(None, f"warning: A worker {what}. Its unfinished lines will run again.")
            for index, work in enumerate(lines):
                if index < hand.held:  # lines start in order, so the rest had not
                    work.strikes += 1 if gone.lost else STRIKES
                (self._suspects if work.strikes >= STRIKES else self._next).append(work)

    # Handing out.

    def _has_work(self) -> bool:
        if not self._next:
            self._next += islice(self._source, 1)
        return bool(self._next or self._suspects)

    def _arrange(self) -> None:
        now = monotonic()
        for hand in list(self._hands):
            if hand.spent and not hand.lines:
                self._dismiss(hand)
            elif hand.lines and not hand.hung and now - hand.heard > self.load().timeout + GRACE:
                hand.hung = True
                hand.link.kill()
            elif hand.ready and not hand.spent:
                self._feed(hand, now)
        if self._has_work():
            self._require_worker()
            if not (self._full or self._fault) and self._pacer.needs_process(self._hands):
                self._add_worker()

    def _feed(self, hand: Hand, now: float) -> None:
        lines, going = list[Work](), now >= self._paused_until
        slots = self._pacer.slots(hand, self._hands, going and self._has_work())
        if slots and going and self._suspects and not hand.lines:
            hand.alone, slots, lines = True, 1, [self._suspects.popleft()]
        if resized := slots != hand.slots:
            hand.resize(slots)
        if slots and going and not hand.alone and (room := self._pacer.room(hand)):
            lines = [self._next.popleft() for _ in range(min(room, len(self._next)))]
            lines += islice(self._source, room - len(lines))
        if not hand.lines:
            hand.heard = now
        if lines or resized:
            hand.lines |= {work.line: work for work in lines}
            hand.link.send(m.Assign(slots, [(work.line, work.inputs) for work in lines]))

    def _any_ready(self) -> Hand:
        while not (hand := next((each for each in self._hands if each.ready and not each.spent), None)):
            self._require_worker()
            self._receive()
        return hand

    def _require_worker(self) -> None:
        if all(hand.spent for hand in self._hands):
            if self._fault:
                raise (EngineError if self._loaded else DefinitionError)(self._fault)
            self._add_worker()

    def _add_worker(self) -> None:
        hand = Hand(self._site.start())
        self._hands.append(hand)
        hand.link.open(lambda messages: self._inbox.put((hand, messages)))

    def _dismiss(self, hand: Hand, *, politely: bool = False) -> None:
        self._hands.remove(hand)
        self._leaving.add(hand)
        if politely:
            hand.link.send(m.Stop())
        else:
            hand.link.kill()


def _lend(name: str) -> m.Granted:
    from node_engine.models.stored import look_up

    try:
        return m.Granted(name, look_up(name))
    except EngineError as error:
        return m.Granted(name, None, str(error))
