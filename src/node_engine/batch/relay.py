"""Runs on a Dask worker. It starts the same worker processes as a local batch has, and passes their bytes along.

These calls are not Dask tasks, so the scheduler keeps nothing of them and no result is spilled to disk.
"""

import io
import logging
import shutil
import tempfile
import threading
import time
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from node_engine.batch.links import Process
from node_engine.core.threads import in_thread

VERSION = metadata.version("node-engine")
POLL = 1  # seconds that a read waits for news
PATIENCE = 60  # seconds without a call, after which the coordinator counts as dead

_guests: dict[str, "_Guest"] = {}


async def node_engine_relay(batch: str, action: str, *args: Any) -> tuple[Any, str | None]:
    """The result, or what went wrong. It never raises, because Dask would log the arguments, which hold secrets."""
    try:
        if action == "unpack" and batch not in _guests:
            _guests[batch] = _Guest(batch)
        guest = _guests[batch]
        guest.called = time.monotonic()
        return await in_thread(getattr(guest, action), *args), None
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"


class _Guest:
    """What one batch has on this machine."""

    def __init__(self, batch: str) -> None:
        self.called = time.monotonic()
        self._batch, self._folder = batch, tempfile.mkdtemp(prefix="node-engine-")
        self._processes: dict[int, tuple[Process, SimpleQueue[bytes | str]]] = {}
        self._left = threading.Event()
        logging.getLogger("distributed.worker").addFilter(_not_ours)
        threading.Thread(target=self._watch, daemon=True).start()

    def unpack(self, version: str, archive: bytes) -> None:
        if version != VERSION:
            raise RuntimeError(f"the worker has Node Engine {VERSION}, and this machine has {version}")
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            for entry in files.infolist():
                Path(files.extract(entry, self._folder)).chmod(0o600 | entry.external_attr >> 16 & 0o700)

    def start(self, number: int, folder: str) -> None:
        def pump() -> None:
            while data := process.read():
                output.put(data)
            output.put(process.close())

        process, output = self._processes[number] = Process(str(Path(self._folder, folder))), SimpleQueue()
        threading.Thread(target=pump, daemon=True).start()

    def read(self, number: int) -> tuple[bytes, str | None]:
        """What the process has written, and how it ended, if it has."""
        output, pieces = self._processes[number][1], []
        with suppress(Empty):
            pieces.append(output.get(timeout=POLL))
        pieces += [output.get() for _ in range(output.qsize())]
        data = b"".join(piece for piece in pieces if isinstance(piece, bytes))
        return data, pieces[-1] if pieces and isinstance(pieces[-1], str) else None

    def write(self, number: int, data: bytes) -> None:
        self._processes[number][0].write(data)

    def kill(self, number: int) -> None:
        self._processes[number][0].kill()

    def leave(self) -> None:
        self._left.set()
        _guests.pop(self._batch, None)
        for process, _ in list(self._processes.values()):
            process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _watch(self) -> None:
        while not self._left.wait(POLL):
            if time.monotonic() - self.called > PATIENCE:
                self.leave()


def _not_ours(record: logging.LogRecord) -> bool:
    """Dask would log a line for each call."""
    return record.args != (node_engine_relay.__name__,)
