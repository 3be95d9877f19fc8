"""A worker's stdout and stderr. What a line prints is shown at once, and becomes part of its trace."""

import io
import sys
from collections.abc import Callable

from node_engine.batch.line import Line, this_line
from node_engine.batch.messages import Said
from node_engine.core import events as ev
from node_engine.core.bridge import tell
from node_engine.core.scope import current
from node_engine.core.secrets import SHARED
from node_engine.core.values import sketch

MAX_PRINTS = 10_000  # of one line, which may be printing in a loop without end


class Prints(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, send: Callable[[Said], None]) -> None:
        self._send = send
        self._begun: dict[Line | None, list[str]] = {}  # by line, since several may be printing at once
        self.buffer = sys.__stderr__ and sys.__stderr__.buffer

    def write(self, text: str) -> int:
        line = this_line.get()
        whole, newline, rest = text.rpartition("\n")
        if newline:
            self._say(line, "".join(self._begun.pop(line, ())) + whole)
        if rest:
            self._begun.setdefault(line, []).append(rest)
        return len(text)

    def finish(self, line: Line) -> None:
        """Show what the line printed last, with no newline after it."""
        if begun := self._begun.pop(line, None):
            self._say(line, "".join(begun))

    def _say(self, line: Line | None, text: str) -> None:
        if line:
            line.prints += 1
            if line.prints > MAX_PRINTS + 1:
                return
            text = text if line.prints <= MAX_PRINTS else f"Only a line's first {MAX_PRINTS:,} prints are kept."
        text = sketch(text.rpartition("\r")[2] or text.rstrip("\r"))  # of a progress bar, only its last state
        self._send(Said(line.number if line else None, (line.run.vault if line else SHARED).mask(text)))
        if scope := current.get():
            tell(scope, scope.run.emit, ev.Log(ev.now(), scope.path, "print", "info", text))

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def reconfigure(self, **_: object) -> None:
        """Scripts call this to choose UTF-8, or to have each line shown at once. Both hold already."""
