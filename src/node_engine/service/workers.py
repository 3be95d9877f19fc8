"""`serve --workers N`: replicas of the service on one port, each in a process of its own."""

import multiprocessing
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from node_engine.core.errors import EngineError
from node_engine.service.wire import logger

# Serves on the socket. Once it is ready, it calls back with the way to stop it.
Serve = Callable[[socket.socket, Callable[[Callable[[], None]], None]], None]


def supervise(serve: Serve, listeners: list[socket.socket], ready: Callable[[], None]) -> None:
    """Until SIGTERM or Ctrl-C. A worker that dies is replaced, and its socket's callers wait meanwhile."""
    workers: dict[Connection, tuple[BaseProcess, socket.socket]] = {}

    def start(listener: socket.socket) -> Connection:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=_work, args=(serve, listener, theirs))
        process.start()
        theirs.close()
        workers[ours] = process, listener
        return ours

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for link in [start(listener) for listener in listeners]:
            _await_ready(link)
        ready()
        while True:
            ended = wait(list(workers))
            process, listener = workers.pop(next(link for link in workers if link in ended))
            process.join()
            logger.warning("Worker %s ended with code %s. Starting another.", process.pid, process.exitcode)
            _await_ready(start(listener))
    except KeyboardInterrupt:
        pass
    finally:
        for link, (_, listener) in workers.items():
            link.close()
            listener.close()
        for process, _ in workers.values():
            process.join()


def _await_ready(link: Connection) -> None:
    try:
        problem = link.recv()
    except EOFError:
        problem = "A worker ended as it started. Its last words are above."
    if problem:
        raise EngineError(problem)


def _work(serve: Serve, listener: socket.socket, link: Connection) -> None:
    def ready(stop: Callable[[], None]) -> None:
        def watch() -> None:
            wait([link])  # closed by the supervisor, or by its death
            stop()

        link.send(None)
        threading.Thread(target=watch, daemon=True).start()

    with suppress(KeyboardInterrupt):
        try:
            serve(listener, ready)
        except EngineError as error:
            link.send(str(error))
