"""The record of runs, and session storage. Methods that are not async block: call them in a thread."""

from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from node_engine.core.errors import NotFoundError
from node_engine.core.events import AnyEvent, Event, Output
from node_engine.core.record import FINISHED, Commit, References, RunInfo, SessionWrite, decode_events
from node_engine.core.threads import in_thread
from node_engine.core.values import Json, Values, decode
from node_engine.store import schema, sessions
from node_engine.store.database import Cursor, Database
from node_engine.store.writer import Done, Writer

T = TypeVar("T")

_decode_info = msgspec.json.Decoder(RunInfo).decode


class Page(Struct):
    """Consecutive events of a run, as stored: scrubbed, and with no `node` on a `nodeend`."""

    events: list[Event]
    references: dict[int, References]  # by event id


class Store:
    def __init__(self, database: Database) -> None:
        schema.migrate(database)
        self.database = database
        self.active = 0
        self.closed = False
        self.announce: Callable[[str], None] | None = None  # tells other processes of each commit's run
        self._writer = Writer(database, self._saved)
        self._watchers: dict[str, list[Callable[[], None]]] = {}

    # What the core uses.

    def commit(self, commit: Commit, done: Done, loop: AbstractEventLoop) -> None:
        self._writer.commit(commit, done, loop, self.active <= 1)

    async def read_session(self, session: str, key: str, last: int | None = None) -> Json:
        return await self.quickly(sessions.read, self.database, session, key, last)

    async def write_session(self, session: str, write: SessionWrite) -> None:
        await in_thread(self.database.write, partial(sessions.write, self.database, [(session, write)]))

    async def quickly(self, read: Callable[..., T], *args: Any) -> T:
        """Do a small read from async code. A thread would cost more than a local database does."""
        return read(*args) if self.database.local else await in_thread(read, *args)

    # Following.

    def watch(self, run: str, wake: Callable[[], None]) -> Callable[[], None]:
        """Call `wake`, from any thread, after each commit of `run` that we hear of. Returns how to stop."""
        self._watchers.setdefault(run, []).append(wake)

        def stop() -> None:
            self._watchers[run].remove(wake)
            if not self._watchers[run]:
                del self._watchers[run]

        return stop

    def changed(self, run: str) -> None:
        for wake in self._watchers.get(run, ()):
            wake()

    def _saved(self, commit: Commit) -> None:
        if self._watchers:
            self.changed(commit.run.id)
        if self.announce:
            self.announce(commit.run.id)

    # Reading.

    def info(self, run: str) -> RunInfo:
        rows = self.database.query("SELECT info FROM runs WHERE id = ?", (sessions.name(run),))
        if not rows:
            raise NotFoundError(f"There is no run '{run}' in this store. `node-engine run list --runs` lists them.")
        return _decode_info(rows[0][0])

    def by_key(self, key: str) -> RunInfo | None:
        rows = self.database.query("SELECT info FROM runs WHERE key = ?", (sessions.name(key),))
        return _decode_info(rows[0][0]) if rows else None

    def runs(
        self,
        *,
        limit: int = 50,
        before: str | None = None,
        status: str | None = None,
        flow: str | None = None,
        session: str | None = None,
        search: str | None = None,
    ) -> list[RunInfo]:
        """Newest first. `before` is the last id of the previous page; `search` is part of an id, flow or session."""
        tests = {"id < ?": before, "status = ?": status, "flow = ?": flow, "session = ?": session}
        if search:
            escaped = search.lower().replace("!", "!!").replace("%", "!%").replace("_", "!_")
            tests["LOWER(id || ' ' || flow || ' ' || session) LIKE ? ESCAPE '!'"] = f"%{escaped}%"
        given = {test: sessions.name(value) for test, value in tests.items() if value}
        sql = f"SELECT info FROM runs WHERE {' AND '.join(given) or '1 = 1'} ORDER BY id DESC LIMIT ?"
        return [_decode_info(info) for (info,) in self.database.query(sql, (*given.values(), limit))]

    def read(self, info: RunInfo, after: int = 0, commits: int = 2**62) -> Page:
        """The events with ids above `after`, from at most that many commits."""
        sql = """SELECT first, packed, data, secrets FROM events WHERE run = ? AND first >=
            (SELECT COALESCE(MAX(first), 0) FROM events WHERE run = ? AND first <= ?) ORDER BY first LIMIT ?"""
        page, unpack = Page([], {}), None
        for first, packed, data, secrets in self.database.query(sql, (info.id, info.id, after + 1, commits)):
            if packed:
                from node_engine.store.packing import unpacker

                unpack = unpack or unpacker(partial(self._blob, info.session_id))
                events: list[Event] = msgspec.convert(unpack(decode(data)), list[AnyEvent])
            else:
                events = decode_events(data)
            page.events += events[max(after + 1 - first, 0) :]
            if secrets:
                page.references |= msgspec.json.decode(secrets, type=dict[int, References])
        return page

    def outputs(self, info: RunInfo) -> Values | None:
        events = self.read(info, info.output_at - 1, 1).events if info.output_at else []
        return events[0].outputs if events and isinstance(events[0], Output) else None

    def has_moved_on(self, run: str, events: int) -> bool:
        """Whether the run has more events than that."""
        return bool(self.database.query("SELECT 1 FROM events WHERE run = ? AND first > ? LIMIT 1", (run, events)))

    def _blob(self, session: str, name: str) -> bytes:
        sql = "SELECT data FROM blobs WHERE session = ? AND hash = ?"
        return bytes(self.database.query(sql, (sessions.name(session), name))[0][0])

    # Who executes what.

    def owner_of(self, run: str) -> str | None:
        """The live process that is executing the run, if one is."""
        rows = self.database.query("SELECT owner FROM runs WHERE id = ? AND status = 'running'", (run,))
        return next((owner for (owner,) in rows if self.database.is_alive(owner)), None)

    def abandoned(self) -> Iterator[RunInfo]:
        """Runs that were being executed by a process that has gone."""
        for (owner,) in self.database.query("SELECT DISTINCT owner FROM runs WHERE status = 'running'"):
            if not self.database.is_alive(owner):
                sql = "SELECT info FROM runs WHERE status = 'running' AND owner = ? ORDER BY id"
                yield from (_decode_info(info) for (info,) in self.database.query(sql, (owner,)))

    # Changing.

    def add(self, commit: Commit) -> None:
        self.database.write(partial(self._writer.save, [commit]))
        self._saved(commit)

    def prune(self, before: float) -> int:
        """Delete the finished runs last changed before that time. Session storage is kept."""
        marks = ", ".join("?" * len(FINISHED))
        sql = f"SELECT id FROM runs WHERE updated < ? AND status IN ({marks})"
        old = self.database.query(sql, (before, *FINISHED))

        def delete(ids: list[Any], cursor: Cursor) -> None:
            cursor.executemany("DELETE FROM events WHERE run = ?", ids)
            cursor.executemany("DELETE FROM runs WHERE id = ?", ids)

        def delete_unused(cursor: Cursor) -> None:
            self.database.hold(cursor, ["blobs"])
            unused = "SELECT session FROM blobs EXCEPT SELECT session FROM runs"
            cursor.execute(f"DELETE FROM blobs WHERE session IN ({unused})")

        for start in range(0, len(old), 500):  # in parts, so that live runs get their turn
            self.database.write(partial(delete, old[start : start + 500]))
        self.database.write(delete_unused)
        return len(old)

    def close(self) -> None:
        self.closed = True
        self.database.close()
