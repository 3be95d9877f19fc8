"""Tells what holds a worker's lines up, so that the coordinator can add the right thing: a slot or a process."""

from time import perf_counter, process_time
from typing import Literal

State = Literal["idle", "waiting", "computing", "blocked"]

WAITING = 0.4  # a process that uses less of a core than this is waiting for something
MEMORY = 2  # seconds after which a reading starts afresh, since lines may change their nature


class Gauge:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._since, self._used, self._stalled = perf_counter(), process_time(), 0.0

    def read(self, late: float, patience: float) -> State:
        """Call at each tick. `late` is how long the event loop kept the tick waiting.

        There is no verdict for `patience` seconds: a slot is worth building once lines have waited as long as it takes.
        """
        seconds = perf_counter() - self._since
        self._stalled += late
        if seconds < patience:
            return "idle"
        computing, blocked = process_time() - self._used > WAITING * seconds, self._stalled > seconds / 2
        if seconds > patience + MEMORY:  # keep the later half, so that no verdict rests on a moment
            self._since, self._stalled = self._since + seconds / 2, self._stalled / 2
            self._used = (self._used + process_time()) / 2
        return "computing" if computing else "blocked" if blocked else "waiting"
