"""Starts the service, and stops it cleanly."""

import asyncio
import gc
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn
from msgspec.structs import replace

from node_engine.api import make_options
from node_engine.client.messages import TOKEN
from node_engine.core.errors import EngineError, TrustError
from node_engine.core.flow import Flow
from node_engine.core.options import Options
from node_engine.core.secrets import SHARED
from node_engine.files import load_env
from node_engine.flows.load import load
from node_engine.service.app import create_app
from node_engine.service.guard import Access
from node_engine.service.heads import BoundedProtocol
from node_engine.service.state import Service
from node_engine.service.wire import logger
from node_engine.store import default_url, open_store

GRACE = 30.0  # seconds that the runs under way get, once the service is told to stop
LINGER = 0.5  # seconds that clients then get to take their last bytes


def serve(
    root: str | os.PathLike[str] = ".",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    store: str | None = None,
    flow: Any = None,
    init: Any = None,
    open_path: str | None = None,
    allowed_hosts: Sequence[str] = (),
    allow_code: bool = False,
    allowed_origins: Sequence[str] = (),
    server_names: Sequence[str] = (),
    grace: float = GRACE,
    workers: int = 1,
) -> None:
    """Serve until SIGTERM or Ctrl-C. `flow`, built with `init`, answers at /score; `open_path` opens in a browser."""
    load_env(Path.cwd())
    load_env(Path(root))
    options = make_options({"root": root, "allowed_hosts": tuple(allowed_hosts), "allow_code": allow_code})
    origins = [origin.lower().rstrip("/") for origin in allowed_origins]
    access = Access(os.environ.get(TOKEN, "").strip() or None, (host, *server_names), origins)
    address, store = _resolve(host, port, access), default_url(store)
    if workers > 1 and store.lower() == "none":
        raise EngineError("Workers share runs and sessions through the store. Give --store, or leave out --workers.")
    _log_to_stderr()
    serve_on = partial(_serve_on, options, access, store, flow, init, grace)
    listeners = _listen(*address, workers)
    announce = partial(_announce, host, listeners[0].getsockname()[1], open_path)
    if workers == 1:
        serve_on(listeners[0], lambda stop: announce())
    else:
        from node_engine.service.workers import supervise

        supervise(serve_on, listeners, announce)


def _serve_on(
    options: Options,
    access: Access,
    store: str,
    flow: Any,
    init: Any,
    grace: float,
    listener: socket.socket,
    ready: Callable[[Callable[[], None]], None],
) -> None:
    SHARED.add(TOKEN, access.token)
    _log_to_stderr()
    _allow_many_connections()

    async def run() -> None:
        served = None if flow is None else await _prepared(flow, replace(options, init=init))
        service = Service(options, open_store(store), served)
        config = uvicorn.Config(
            create_app(service, access),
            http=BoundedProtocol,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,  # longer than proxies keep theirs, so that none reuses one as it closes
            timeout_graceful_shutdown=int(grace) + 3,
        )
        server = _Server(config, service, grace)
        ready(lambda: setattr(server, "should_exit", True))
        gc.freeze()  # what is loaded by now stays, and need not be searched for garbage again
        gc.set_threshold(20_000)  # most runs are over by then, so each is looked at once
        await server.serve([listener])

    with listener, asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(run())


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, grace: float) -> None:
        super().__init__(config)
        self._service, self._grace = service, grace

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal stops the waiting. None is raised again afterwards, so the store is closed properly."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Left alone, uvicorn would wait for every open stream, and for no background flow."""
        for server in self.servers:
            server.close()
        stopping = asyncio.create_task(self._service.stop(self._grace))
        while not stopping.done() and not self.force_exit:
            await asyncio.wait([stopping], timeout=0.1)
        self.force_exit = False
        closing = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([closing], timeout=LINGER)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await closing


async def _prepared(reference: Any, options: Options) -> Flow:
    flow = await load(reference, options)
    await flow.prepare()
    return flow


def _resolve(host: str, port: int, access: Access) -> tuple[socket.AddressFamily, Any]:
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise EngineError(f"Cannot listen on '{host}': {error}. Give --host an address of this machine.") from None
    family, _, _, _, address = min(found, key=lambda each: each[0])  # IPv4 first
    if not access.token and not ip_address(address[0]).is_loopback:
        raise TrustError(
            f"Other machines could reach {host or 'every address'}, and run flows. Set {TOKEN} to a long random "
            "text that callers must send, or leave out --host."
        )
    return family, address


def _listen(family: socket.AddressFamily, address: Any, count: int) -> list[socket.socket]:
    """One for each worker. Linux spreads connections evenly over sockets that share a port."""
    try:
        listeners = [socket.create_server(address, family=family, backlog=2048)] * count
        if count > 1 and sys.platform == "linux":
            with listeners[0]:  # which has shown that nobody else has the port
                address = listeners[0].getsockname()
            listeners = [socket.create_server(address, family=family, backlog=2048, reuse_port=True) for _ in listeners]
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise EngineError(f"Cannot listen on {address[0]}:{address[1]}: {reason}. Choose another --port.") from None
    for listener in listeners:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listeners


def _announce(host: str, port: int, open_path: str | None) -> None:
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host or 'localhost'}:{port}"
    logger.info("Node Engine is listening on %s", url)
    if open_path is not None:
        import webbrowser

        threading.Thread(target=webbrowser.open, args=[url + open_path], daemon=True).start()


class _Scrubbing(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return str(SHARED.mask(super().format(record)))


def _log_to_stderr() -> None:
    if not logger.hasHandlers():  # unless the program that called us has set logging up
        handler = logging.StreamHandler()
        handler.setFormatter(_Scrubbing())
        for each, level in ((logger, logging.INFO), (logging.getLogger("uvicorn"), logging.WARNING)):
            each.addHandler(handler)
            each.setLevel(level)
            each.propagate = False


def _allow_many_connections() -> None:
    """The usual limit of 256 or 1,024 open files is too few for one event stream each."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
