"""Shows a running batch on stderr, and keeps its log."""

import re
import sys
from collections import deque
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from shlex import quote
from shutil import get_terminal_size
from time import monotonic
from typing import TextIO

from node_engine.store.batches import BatchInfo

LOG = "logs.txt"
FAILURES_SHOWN = 20
REDRAW, REPORT = 0.2, 5  # seconds between two frames of a bar, and between two lines where there is no terminal
BAR = 16  # characters
WINDOW = 30  # seconds over which the rate is taken

_CONTROLS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)], "\ufffd")  # a flow's text must stay text


class Progress:
    def __init__(self, show: bool) -> None:
        self._show = show
        self._live = show and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._log: TextIO | None = None
        self._early: list[str] = []
        self._pending: list[str] = []
        self._info: BatchInfo | None = None
        self._samples: deque[tuple[float, int]] = deque()
        self._failures = 0
        self._bar = ""  # as it is shown now

    def begin(self, log: Path) -> None:
        self._log = log.open("w", encoding="utf-8")
        self._log.writelines(self._early)

    def start(self, info: BatchInfo) -> None:
        self._info = info
        self._samples.append((monotonic(), info.done))
        copied = f", of which {info.copied:,} are done already" if info.copied else ""
        self.say(None, f"Batch '{info.name}': {info.total:,} lines{copied}.")
        self.update()

    def say(self, line: int | None, text: str, *, show: bool = True) -> None:
        text = (text if line is None else f"[line {line}] {text}") + "\n"
        if self._log:
            self._log.write(text)
        else:
            self._early.append(text)
        if show and self._show:
            self._pending.append(text)

    def failure(self, line: int, text: str) -> None:
        self._failures += 1
        self.say(line, text, show=self._failures <= FAILURES_SHOWN)
        if self._failures == FAILURES_SHOWN + 1 and self._log:
            self.say(None, f"Further failures are only in {self._log.name}")

    def update(self) -> None:
        now, info, bar = monotonic(), self._info, self._bar
        if info and now - self._samples[-1][0] > (REDRAW if self._live else REPORT):
            while len(self._samples) > 1 and now - self._samples[1][0] > WINDOW:
                self._samples.popleft()
            then, done = self._samples[0]
            self._samples.append((now, info.done))
            text = status_line(info, (info.done - done) / (now - then))
            if self._live:
                bar = f"[{'#' * (BAR * info.done // info.total):.<{BAR}}] {text}"[: get_terminal_size().columns - 1]
            else:
                self.say(None, text)
        self._flush(bar)

    def end(self, info: BatchInfo) -> None:
        self._info = None
        self.say(None, summary(info))
        self._flush("")

    def close(self) -> None:
        self._flush("")
        if self._log:
            self._log.close()

    def _flush(self, bar: str) -> None:
        """The bar stays below the log. A carriage return is all that both terminals and notebooks understand."""
        if self._log:
            self._log.flush()
        if self._pending or bar != self._bar:
            erase = f"\r{' ' * len(self._bar)}\r" if self._bar else ""
            text, self._pending, self._bar = erase + as_text("".join(self._pending)) + bar, [], bar
            with suppress(OSError, UnicodeError):  # a closed terminal is no reason to stop the batch
                print(text, end="", file=sys.stderr, flush=True)


def as_text(text: str) -> str:
    """Safe to write to a terminal. Colours are dropped, and no other control can act."""
    return re.sub(r"\x1b\[[0-9;]*m|\r(?=\n)", "", text).translate(_CONTROLS)


def status_line(info: BatchInfo, rate: float) -> str:
    left = timedelta(seconds=round((info.total - info.done) / rate)) if rate else "?"
    return f"{info.done:,}/{info.total:,} lines, {rate:,.1f}/s, {left} left, {_costs(info)}"


def summary(info: BatchInfo) -> str:
    text = f"{info.status}: {info.done:,}/{info.total:,} lines in {info.seconds:,.1f} s, {_costs(info)}."
    if info.error:
        text += f"\n{info.error}"
    if info.error and (info.planned or info.status == "Canceled"):
        text += f"\nRun what is left with: node-engine run create --resume-from {quote(info.name)}"
    return text


def _costs(info: BatchInfo) -> str:
    return f"{info.failed:,} failed, {info.usage.get('total_tokens', 0):,} tokens"
