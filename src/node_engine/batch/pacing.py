"""Decides how many lines run at once, and in how many processes.

A batch starts with one line in one process. Lines that wait get more slots, and lines that compute get more processes.
"""

from dataclasses import dataclass, field
from math import inf
from time import monotonic

from node_engine.batch.gauge import State
from node_engine.batch.links import Link, Site
from node_engine.batch.mapping import Work

CONCURRENCY = 32  # lines at once, for each machine
PROCESSES = 4  # for each machine with fewer cores than that, where lines cannot share a process
AHEAD, AHEAD_BYTES = 2000, 8 * 2**20  # the most that a worker is sent beyond what it is running
SILENCE = 0.5  # seconds after which a worker's event loop counts as blocked


@dataclass(eq=False)
class Hand:
    """A worker, as its coordinator knows it."""

    link: Link
    born: float = field(default_factory=monotonic)
    heard: float = 0  # from its event loop
    since: float = 0  # when its slots last changed
    ready: bool = False
    spent: bool = False  # gets no more lines
    alone: bool = False  # its one line is a suspect
    hung: bool = False
    lost: bool = False
    state: State = "idle"
    slots: int = 0
    excess: int = 0  # lines still running in slots that it has given up
    lines: dict[int, Work] = field(default_factory=dict)

    @property
    def held(self) -> int:
        """Of the lines that may run at once."""
        return min(self.slots + self.excess, len(self.lines)) if self.spent else self.slots + self.excess

    def resize(self, slots: int) -> None:
        self.excess = max(min(self.held, len(self.lines)) - slots, 0)
        self.slots, self.since, self.state = slots, monotonic(), "idle"


class Pacer:
    def __init__(self, site: Site, concurrency: int | None, one_per_process: bool) -> None:
        self._site, self._one_per_process = site, one_per_process
        self.concurrency = concurrency
        self.start_seconds = 0.0  # of a worker
        self._seconds, self._size = inf, 1.0  # of a typical line
        self._allowed, self._slowed = inf, -inf  # lines at once since the last rate limit, and when that was

    def limit(self) -> int:
        """Of lines at once."""
        usual = self._most_processes() if self._one_per_process else CONCURRENCY * self._site.machines()
        return int(min(self.concurrency or max(usual, self._site.cores()), self._allowed))

    def _most_processes(self) -> int:
        return max(PROCESSES * self._site.machines(), self._site.cores())

    def line_ended(self, seconds: float, size: int) -> None:
        self._allowed += 0.25 / self._allowed
        # Quick to rise and slow to fall, since too many lines in one worker's hands leave the others idle.
        typical = seconds if self._seconds == inf else self._seconds
        self._seconds = typical + (seconds - typical) / (4 if seconds > typical else 16)
        self._size += (size - self._size) / 4

    def slow_down(self, hands: list[Hand]) -> None:
        """Halve the lines at once. The other refusals of the same moment say nothing new."""
        if monotonic() - self._slowed > 1:
            self._slowed = monotonic()
            self._allowed = max(1, min(self._allowed, sum(hand.slots for hand in hands)) / 2)

    def slots(self, hand: Hand, hands: list[Hand], more: bool) -> int:
        """Twice as many while its lines wait and there are `more`, within its share of the limit."""
        limit, able = self.limit(), [each for each in hands if not each.spent]
        share = 1 if self._one_per_process or hand.alone else (limit + len(able) - 1 - able.index(hand)) // len(able)
        wanted = 2 * hand.slots if hand.state == "waiting" and more else hand.slots
        free = limit - sum(each.held for each in hands if each is not hand)
        return min(max(min(wanted or 1, free), hand.slots), share)

    def room(self, hand: Hand) -> int:
        """How many lines to send. Quick ones are sent ahead, and in large parts, which cost less."""
        ahead = min(hand.slots * int(self._site.lead / max(self._seconds, 1e-6)), AHEAD, int(AHEAD_BYTES / self._size))
        room = hand.slots + ahead - len(hand.lines)
        return room if room > ahead // 2 else 0

    def needs_process(self, hands: list[Hand]) -> bool:
        """Whether the workers have been unable to take more lines for as long as starting another takes."""
        able, now = [hand for hand in hands if not hand.spent], monotonic()
        if len(able) >= self.limit():
            return False
        if len(able) < self._site.machines():
            return True
        ready, most = [hand for hand in able if hand.ready], self._site.cores()
        for hand in ready:
            single = hand.alone or self._one_per_process
            if not hand.lines or now - hand.since < self.start_seconds:
                return False
            if hand.state == "blocked" or now - hand.heard > SILENCE or (hand.state == "waiting" and single):
                most = self.limit() if self._one_per_process else self._most_processes()
            elif hand.state != "computing":
                return False
        return len(able) < min(most, 2 * len(ready))
