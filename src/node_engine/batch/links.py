"""The coordinator's end of a worker process, and how one is started on this machine."""

import os
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

from node_engine.batch import messages as m

GOODBYE = 5  # seconds that a worker gets to run its exit handlers

_START = "import sys; sys.path.append(sys.argv.pop()); from node_engine.batch.worker import main; main()"

Deliver = Callable[[list[Any]], None]


class Link(ABC):
    """Nothing here blocks its caller, however stuck the worker is. The last message delivered is `Gone`."""

    def __init__(self, setup: m.Setup) -> None:
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self.send(setup)

    def open(self, deliver: Deliver) -> None:
        threading.Thread(target=self._receive, args=[deliver], name="node-engine-link", daemon=True).start()

    def send(self, message: m.Message) -> None:
        self._outbox.put(m.frame(message))

    def _receive(self, deliver: Deliver) -> None:
        try:
            self.connect()
            threading.Thread(target=self._transmit, name="node-engine-link", daemon=True).start()
            for messages in m.read_messages(self.read):
                deliver(messages)
            gone = m.Gone(self.close())
        except Exception as error:
            gone = m.Gone(str(error) or type(error).__name__, lost=True)
            self.kill()
            self.close()
        self._outbox.put(b"")
        deliver([gone])

    def _transmit(self) -> None:
        try:
            while all(waiting := [self._outbox.get(), *(self._outbox.get() for _ in range(self._outbox.qsize()))]):
                self.write(b"".join(waiting))
        except Exception:
            self.kill()  # it has missed something, if it lives. The reading side says that it has gone

    def connect(self) -> None:  # noqa: B027
        """Start the worker, if that is slow."""

    @abstractmethod
    def read(self) -> bytes:
        """Wait for some bytes. Empty once the worker has ended."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def close(self) -> str:
        """Clear up after a worker that has ended, and say how it did."""

    @abstractmethod
    def kill(self) -> None: ...


class Site(Protocol):
    """Where workers run."""

    lead: float  # seconds of work that a worker should have in hand, to hide the wait for more

    def machines(self) -> int: ...

    def cores(self) -> int: ...

    def start(self) -> Link: ...

    def inherit(self) -> bool:
        """Fork workers from now on, since the flow cannot be pickled. False if that cannot be done."""

    def close(self) -> None: ...


class Process:
    """A worker process and its pipes. It has a session of its own, so Ctrl-C reaches only the coordinator."""

    def __init__(self, folder: str, subject: Any = None) -> None:
        """A `subject` that cannot be pickled is inherited through a fork."""
        (its_in, self._out), (self._in, its_out) = os.pipe(), os.pipe()
        self._child: Any
        if subject is None:
            command = [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2])]
            self._child = subprocess.Popen(command, stdin=its_in, stdout=its_out, cwd=folder, start_new_session=True)
        else:
            self._child = _Forked(its_in, its_out, (self._in, self._out), subject)
        os.close(its_in)
        os.close(its_out)
        self._writing = threading.Lock()
        self._ended = False
        # A child of the flow's may hold the pipe open after the worker has died.
        self._waiter = threading.Thread(target=self._wait, name="node-engine-link", daemon=True)
        self._waiter.start()

    def _wait(self) -> None:
        self._child.wait()
        self.kill()
        self._ended = True

    def read(self) -> bytes:
        return os.read(self._in, 2**20)

    def write(self, data: bytes) -> None:
        with self._writing, open(self._out, "wb", closefd=False) as pipe:
            pipe.write(data)

    def close(self) -> str:
        self._waiter.join(GOODBYE)
        self.kill()
        self._waiter.join()
        with self._writing:
            os.close(self._in)
            os.close(self._out)
            self._out = -1
        code = self._child.returncode
        return f"exit code {code}" if code >= 0 else signal.Signals(-code).name

    def kill(self) -> None:
        """End the worker, and whatever it has started."""
        if not self._ended:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL) if hasattr(os, "killpg") else self._child.kill()


class _Forked:
    def __init__(self, reading: int, writing: int, others: tuple[int, int], subject: Any) -> None:
        from node_engine.batch.worker import main

        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                for descriptor in others:
                    os.close(descriptor)
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, signal.SIG_DFL)
                # In a thread, because this one may be inside an event loop, as it is in a notebook.
                thread = threading.Thread(target=main, args=[reading, writing, subject])
                thread.start()
                thread.join()
            finally:
                os._exit(0)

    def wait(self) -> None:
        self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class _LocalLink(Process, Link):
    def __init__(self, setup: m.Setup, folder: str, subject: Any) -> None:
        Process.__init__(self, folder, subject)
        Link.__init__(self, setup)


class ThisMachine:
    lead = 0.01

    def __init__(self, setup: m.Setup, folder: str, subject: Any) -> None:
        self._setup, self._folder, self._subject = setup, folder, subject

    def machines(self) -> int:
        return 1

    def cores(self) -> int:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def start(self) -> Link:
        return _LocalLink(self._setup, self._folder, None if self._setup.payload else self._subject)

    def inherit(self) -> bool:
        possible = hasattr(os, "fork") and bool(self._setup.payload)
        self._setup.payload = b""
        return possible

    def close(self) -> None:
        pass
