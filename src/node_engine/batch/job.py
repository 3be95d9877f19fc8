"""One batch from its request to its metrics. This process is its coordinator, and the only one to use the store."""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from msgspec.structs import replace

from node_engine.batch.data import data_files, rows_in_memory
from node_engine.batch.links import Site, ThisMachine
from node_engine.batch.mapping import DATA, INPUTS, OUTPUTS, Mapper, Work, parse_mapping
from node_engine.batch.messages import Loaded, Setup
from node_engine.batch.pacing import Pacer
from node_engine.batch.plan import Plan
from node_engine.batch.pool import Pool
from node_engine.batch.progress import LOG, Progress
from node_engine.batch.request import Request, checked_name, default_name, slug
from node_engine.batch.results import write_output
from node_engine.core.errors import ConflictError, EngineError, InputError, StoreError, describe
from node_engine.core.secrets import SHARED
from node_engine.core.values import decode, encode
from node_engine.flows.load import is_entry
from node_engine.store import project_folder
from node_engine.store.batches import BatchInfo, BatchStore, Finished, taken


class Job:
    info: BatchInfo

    def __init__(self, store: BatchStore, request: Request, show: bool) -> None:
        """Refuses what can be seen to be wrong without running the flow. No batch is stored for that."""
        self._store, self._progress = store, Progress(show)
        self._earlier = self._to_resume(request.resume_from) if request.resume_from else None
        if request.resume_from:
            request = request.resuming(store.get(request.resume_from))
        self._request = request = replace(request, folder=request.folder or str(Path.cwd()))
        if request.flow is None:
            raise InputError("A batch needs a flow. Give --flow, or a run.yml with --file.")
        if request.data is None and not request.run:
            raise InputError("A batch needs rows. Give --data, or an earlier batch with --run.")
        if request.name is not None and store.find(checked_name(request.name)):
            raise taken(request.name)
        if isinstance(request.data, str):
            data_files(Path(request.data))
        self._base = _at_rest(store.get(request.run)) if request.run else None
        self._sources = [DATA] * (request.data is not None) + [OUTPUTS, INPUTS] * bool(request.run)
        self._mapping = parse_mapping(request.column_mapping or {}, self._sources)
        self._first_failure: tuple[int, str] | None = None
        self._refused: list[tuple[Work, Finished]] = []
        self._began = time.monotonic()

    def _to_resume(self, name: str) -> BatchInfo:
        """A resume that was stopped while it copied has nothing that the one before it lacks."""
        info = _at_rest(self._store.get(name))
        if not info.planned and (before := self._store.find(info.request.get("resume_from", ""))):
            return self._to_resume(before.name) if before.id < info.id else info
        return info

    def run(self) -> BatchInfo:
        """A fault of the flow or the data is left in the batch's `error`. Ctrl-C is raised, once all is saved."""
        with closing(self._progress), closing(self._site()) as site:
            request = self._request
            pool = Pool(site, Pacer(site, request.concurrency, bool(request.one_per_process)), self)
            with closing(pool):
                loaded = pool.load()
                self._add(loaded)
                try:
                    self._execute(pool, loaded)
                except BaseException as error:
                    self._end_early(pool, error)
                    if isinstance(error, StoreError) or not isinstance(error, EngineError | OSError):
                        raise
                else:
                    pool.stop()
                    self._end()
        return self.info

    def _site(self) -> Site:
        import cloudpickle  # type: ignore[import-untyped]

        request = self._request
        subject = request.flow, request.settings()
        variables = {name: "" if v is None else str(v) for name, v in (request.environment_variables or {}).items()}
        setup = Setup(b"", variables, request.secrets(), [], request.timeout)
        if request.cluster is not None:
            from node_engine.batch.cluster import Cluster

            return Cluster(request, setup, subject[1], getattr(self._store.database, "path", None))
        setup.path = [str(Path(each).absolute()) for each in sys.path]
        try:
            setup.payload = cloudpickle.dumps(subject)
        except Exception as error:
            if not hasattr(os, "fork"):
                raise InputError(f"The flow cannot be sent to a worker: {error}. Give it as module:Name.") from None
            if request.one_per_process is None and not isinstance(request.flow, str | dict | type | FunctionType):
                request.one_per_process = True  # an instance that cannot be copied is shared only by forking
        return ThisMachine(setup, request.folder or ".", subject)

    def _add(self, loaded: Loaded) -> None:
        request, database = self._request, self._store.database
        in_memory = not isinstance(request.data, str | None)
        info = BatchInfo(name=request.name or default_name(loaded.name), created=time.time(), labels=request.labels())
        info.flow_name, info.kind, info.url = loaded.name, loaded.kind, loaded.url
        if request.cluster is not None:  # its workers have only a copy
            info.url = request.flow if isinstance(request.flow, str) and not is_entry(request.flow) else None
        if path := getattr(database, "path", None):
            parent = Path(f"{path}-batches")
        else:
            parent = Path(tempfile.gettempdir()) if database.local else project_folder() / "batches"
        try:
            parent.mkdir(0o700, exist_ok=True)
            info.folder = tempfile.mkdtemp(prefix=f"{slug(info.name)}-", dir=parent)
        except OSError as error:
            raise StoreError(f"Cannot write in {parent}: {error.strerror}.") from None
        info.request = (replace(request, data=str(Path(info.folder, "data.jsonl"))) if in_memory else request).stored()
        try:
            self._store.add(info, loaded.definition)
        except EngineError:
            Path(info.folder).rmdir()
            raise
        self.info = info
        self._progress.begin(Path(info.folder, LOG))

    def _execute(self, pool: Pool, loaded: Loaded) -> None:
        info, mapper = self.info, Mapper(self._mapping, loaded, self._sources[0])
        for name in mapper.unknown:
            self.said(None, f"warning: The mapping gives '{name}', and the flow has no such input.")
        info.columns = mapper.wanted(DATA)
        with closing(Plan(self._store, info, lambda text: self.said(None, text))) as plan:
            plan.make(mapper, self._data(), self._base, self._earlier)
            self._progress.start(info)
            with _on_signals(pool):
                pool.run(plan.lines(self._refuse))
                self.finished([])
                faults = [self._failures()] if info.failed else []
                if loaded.aggregates:
                    result = pool.aggregate(self._kept)
                    info.metrics, info.usage = result.metrics, _sum(info.usage, result.usage)
                    faults += [f"The aggregation failed: {result.error}"] if result.error else []
        info.status, info.error = "Completed", " ".join(faults) or None

    def _data(self) -> Path | None:
        """Rows in memory are saved beside the results, for a resume or an evaluation to read."""
        data = self._request.data
        if isinstance(data, str | None):
            return None if data is None else Path(data)
        with (path := Path(self.info.folder, "data.jsonl.part")).open("wb") as file:
            file.writelines(encode(row.values) + b"\n" for row in rows_in_memory(data))
        return path.replace(path.with_suffix(""))

    def _kept(self) -> Iterator[bytes]:
        return (kept for _, kept in self._store.scan(self.info, "kept", "kept IS NOT NULL", "batch_traces"))

    def _failures(self) -> str:
        line, message = self._first_failure or (0, "")
        return f"{self.info.failed:,} of {self.info.total:,} lines failed. The first was line {line}{message}"

    def _end_early(self, pool: Pool, error: BaseException) -> None:
        if isinstance(error, StoreError):
            pool.stop()
        else:
            pool.close()
        info = self.info
        if isinstance(error, KeyboardInterrupt):
            info.status, info.error = "Canceled", f"It was stopped after {info.done:,} of {info.total:,} lines."
        else:
            info.status, info.error = "Failed", SHARED.mask(describe(error)["message"])
        with suppress(StoreError):  # the first fault is the one to report
            self._end()

    def _end(self) -> None:
        info = self.info
        info.seconds = time.monotonic() - self._began
        self._progress.end(info)
        try:
            write_output(self._store, info)
        finally:
            self._store.save(info)

    # What the pool tells.

    def finished(self, lines: list[tuple[Work, Finished]]) -> None:
        lines, self._refused = lines + self._refused, []
        if lines:
            info = replace(self.info, done=self.info.done + len(lines), seconds=time.monotonic() - self._began)
            for work, line in lines:
                line.fingerprint = work.fingerprint
                if line.usage:
                    info.usage = _sum(info.usage, line.usage)
                if line.error:
                    info.failed += 1
                    self._failed(work, line, decode(line.error))
            self._store.save(info, [line for _, line in lines])
            for name in ("done", "failed", "usage", "seconds"):  # only now, since they count what is saved
                setattr(self.info, name, getattr(info, name))
        self._progress.update()

    def _refuse(self, work: Work, line: Finished) -> None:
        self._refused.append((work, line))
        if len(self._refused) > 1000:
            self.finished([])

    def _failed(self, work: Work, line: Finished, error: dict[str, Any]) -> None:
        line.error = encode(error | {"place": work.place} if work.place else error)
        place = f" ({work.place})" if work.place else ""
        self._progress.failure(line.line, f"Failed{place}: {error['message']}")
        first = line.line, f"{place}: {error['message']:.2000}"
        self._first_failure = min(first, self._first_failure or first)

    def said(self, line: int | None, text: str) -> None:
        self._progress.say(line, text)


def _at_rest(info: BatchInfo) -> BatchInfo:
    if info.status == "Running":
        raise ConflictError(f"The batch '{info.name}' is still running. Wait for it, or stop it first.")
    return info


def _sum(usage: dict[str, int], more: dict[str, int]) -> dict[str, int]:
    return usage | {name: usage.get(name, 0) + tokens for name, tokens in more.items()}


@contextmanager
def _on_signals(pool: Pool) -> Iterator[None]:
    """Ctrl-C and SIGTERM stop the batch between two saves."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: pool.interrupt()))
        yield
