"""Runs a batch's worker processes on the machines of a Dask cluster."""

import asyncio
import os
import threading
import time
from collections import Counter
from concurrent.futures import wait
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from node_engine.batch.links import Link
from node_engine.batch.messages import Setup
from node_engine.batch.relay import VERSION, node_engine_relay
from node_engine.batch.request import Request
from node_engine.core.errors import EngineError, InputError, missing_extra
from node_engine.core.values import Values

try:
    import distributed

    from node_engine.batch.shipping import pack
except ImportError:
    raise missing_extra("A batch on a cluster", "dask") from None

PATIENCE = 30  # seconds to wait for a worker to join, or to answer
REFRESH = 0.5


class Cluster:
    lead = 0.25

    def __init__(self, request: Request, setup: Setup, settings: Values, store: Path | None) -> None:
        self.shipment = shipment = pack(request, store)
        try:
            setup.payload = cloudpickle.dumps((shipment.flow, settings | {"root": shipment.root}))
        except Exception as error:
            raise InputError(f"The flow cannot be sent to a cluster: {error}. Give it as module:Name.") from None
        setup.remote, setup.path = True, [] if isinstance(shipment.flow, str) else ["."]
        self._setup, self._name, self._numbers = setup, os.urandom(16).hex(), count()
        self._own_client = isinstance(request.cluster, str)
        self._client = _connect(request.cluster)
        self._workers: dict[str, int] = self._client.nthreads()  # by address
        self._lost: dict[str, float] = {}  # when; the scheduler may be slow to notice
        self._load: Counter[str] = Counter()
        self._shipped: set[str] = set()
        self._locks: dict[str, threading.Lock] = {}
        self._placing, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._refresh, name="node-engine-cluster", daemon=True).start()

    def machines(self) -> int:
        return len(self._usable()) or 1

    def cores(self) -> int:
        return sum(self._usable().values()) or 1

    def start(self) -> Link:
        return _RemoteLink(self._setup, self, next(self._numbers))

    def inherit(self) -> bool:
        return False

    def close(self) -> None:
        for address in self._shipped & self._usable().keys():
            with suppress(Exception):  # it clears up by itself, once nobody calls
                self.call(address, "leave")
        self._closed.set()
        if self._own_client:
            self._client.close()

    def _usable(self) -> dict[str, int]:
        since = time.monotonic() - PATIENCE / 2
        return {address: cores for address, cores in self._workers.items() if self._lost.get(address, since) <= since}

    def _refresh(self) -> None:
        while not self._closed.wait(REFRESH):
            with suppress(Exception):  # the calls to its workers fail too, and say why
                self._workers = self._client.nthreads()

    # For links, which call from threads of their own.

    def place(self) -> str:
        """The address of the worker with the most room."""
        deadline = time.monotonic() + PATIENCE
        while not (usable := self._usable()):
            if time.monotonic() > deadline or self._closed.wait(REFRESH):
                raise EngineError(f"the cluster has had no worker for {PATIENCE} seconds")
        with self._placing:
            address = min(usable, key=lambda each: (self._load[each] / usable[each], self._load[each]))
            self._load[address] += 1
        return address

    def ship(self, address: str) -> None:
        with self._locks.setdefault(address, threading.Lock()):
            if address not in self._shipped:
                self.call(address, "unpack", VERSION, self.shipment.archive)
                self._shipped.add(address)

    def release(self, address: str) -> None:
        with self._placing:
            self._load[address] -= 1

    def call(self, address: str, action: str, *args: Any) -> Any:
        async def ask() -> Any:
            return (await self._client.run(node_engine_relay, self._name, action, *args, workers=[address]))[address]

        answer = asyncio.run_coroutine_threadsafe(ask(), self._client.loop.asyncio_loop)
        deadline = time.monotonic() + (PATIENCE if action != "write" else float("inf"))  # a busy process may not read
        while not wait([answer], REFRESH).done:
            if address not in self._workers or time.monotonic() > deadline or self._closed.is_set():
                break
        if answer.cancel() or isinstance(answer.exception(), OSError):
            self._lost[address] = time.monotonic()
            raise EngineError(f"the Dask worker {address} does not answer")
        if isinstance(answer.exception(), ImportError):
            raise EngineError(f"Node Engine is not installed on the Dask worker {address}")
        result, error = answer.result()
        if error:
            self._shipped.discard(address)  # it may have been restarted under the same address
            raise EngineError(f"on the Dask worker {address}: {error}")
        return result


class _RemoteLink(Link):
    def __init__(self, setup: Setup, cluster: Cluster, number: int) -> None:
        super().__init__(setup)
        self._cluster, self._number = cluster, number
        self._address: str | None = None
        self._ending: str | None = None
        self._killed = False

    def _call(self, action: str, *args: Any) -> Any:
        return self._cluster.call(self._address or "", action, self._number, *args)

    def connect(self) -> None:
        self._address = self._cluster.place()
        self._cluster.ship(self._address)
        self._call("start", self._cluster.shipment.folder)

    def read(self) -> bytes:
        data = b""
        while not data and self._ending is None:
            if self._killed:
                self._call("kill")
            data, self._ending = self._call("read")
        return data

    def write(self, data: bytes) -> None:
        self._call("write", data)

    def close(self) -> str:
        if self._address:
            self._cluster.release(self._address)
        return self._ending or ""

    def kill(self) -> None:
        def kill() -> None:
            with suppress(Exception):
                self._call("kill")

        self._killed = True
        if self._address:
            threading.Thread(target=kill, daemon=True).start()


def _connect(cluster: Any) -> Any:
    if isinstance(cluster, str):
        try:
            return distributed.Client(cluster, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise EngineError(f"Cannot reach the Dask scheduler at {cluster}: {error}") from None
    if not isinstance(cluster, distributed.Client):
        raise InputError(f"`cluster` takes a scheduler's address or a Dask client, not a {type(cluster).__name__}.")
    return cluster
