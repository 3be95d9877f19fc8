"""Saves commits. A lone run writes at once; many runs share one transaction for each turn of the loop."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from node_engine.core.errors import ConflictError, StoreError
from node_engine.core.record import Commit, taken_over
from node_engine.core.threads import in_thread
from node_engine.core.values import encode
from node_engine.store import sessions
from node_engine.store.database import PATIENCE, Cursor, Database

PACK_FROM = 900  # bytes; a longer row would spill over into a page of its own

Done = Callable[[Exception | None], None]

_ADD_EVENTS = "INSERT INTO events VALUES (?, ?, ?, ?, ?)"
_ADD_BLOB = "INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_ADD_RUN = "INSERT INTO runs (status, flow, updated, owner, info, id, session, key) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_SET_RUN = "UPDATE runs SET status = ?, flow = ?, updated = ?, owner = ?, info = ? WHERE id = ?"


class Writer:
    def __init__(self, database: Database, on_saved: Callable[[Commit], None]) -> None:
        self._database, self._on_saved = database, on_saved
        self._queues: dict[asyncio.AbstractEventLoop, list[tuple[Commit, Done]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def commit(self, commit: Commit, done: Done, loop: asyncio.AbstractEventLoop, alone: bool) -> None:
        if alone and self._database.local and not self._queues:
            try:
                self._write([commit], wait=False)
            except (StoreError, ConflictError):
                pass  # the patient way, below, finds out what is wrong
            else:
                self._on_saved(commit)
                done(None)
                return
        if loop not in self._queues:
            self._queues[loop] = []
            task = loop.create_task(self._drain(loop))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._queues[loop].append((commit, done))

    def _write(self, commits: list[Commit], wait: bool) -> None:
        commit = commits[0]
        if len(commits) > 1 or commit.info or commit.writes or commit.references or len(commit.events) >= PACK_FROM:
            self._database.write(partial(self.save, commits), wait=wait)
        else:
            self._database.write_one(_ADD_EVENTS, (commit.run.id, commit.first, 0, commit.events, None))

    def save(self, commits: list[Commit], cursor: Cursor) -> None:
        events, blobs, added, changed = [], [], [], []
        owner = self._database.owner()
        for commit in commits:
            data, session, info = commit.events, commit.run.session_id, commit.info
            if packed := len(data) >= PACK_FROM:
                from node_engine.store.packing import pack

                data, found = pack(data)
                blobs += [(sessions.name(session), *blob) for blob in found.items()]
            secrets = encode(commit.references) if commit.references else None
            events.append((commit.run.id, commit.first, int(packed), data, secrets))
            if info:
                row = (info.status, sessions.name(info.flow), info.updated, owner, encode(info), info.id)
                if commit.first == 1:
                    added.append((*row, sessions.name(session), info.key and sessions.name(info.key)))
                else:
                    changed.append(row)
        if blobs:
            self._database.hold(cursor, ["blobs"], shared=True)  # against pruning
            blobs.sort()  # so that two transactions cannot each wait for a blob of the other's
        for sql, rows in ((_ADD_EVENTS, events), (_ADD_BLOB, blobs), (_ADD_RUN, added), (_SET_RUN, changed)):
            if rows:
                cursor.executemany(sql, rows)
        if writes := [(commit.run.session_id, write) for commit in commits for write in commit.writes or ()]:
            sessions.write(self._database, writes, cursor)

    async def _drain(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            while batch := self._queues[loop]:
                self._queues[loop] = []
                commits = [commit for commit, _ in batch]
                errors = [None] * len(batch) if self._at_once(commits) else await in_thread(self._patiently, commits)
                for (commit, done), error in zip(batch, errors, strict=True):
                    if not error:
                        self._on_saved(commit)
                    done(error)
        finally:
            del self._queues[loop]

    def _at_once(self, commits: list[Commit]) -> bool:
        try:
            if self._database.local:
                self._write(commits, wait=False)
        except Exception:
            return False
        return self._database.local

    def _patiently(self, commits: list[Commit]) -> list[Exception | None]:
        """In a thread: retry within a limit, and see that one bad commit fails alone."""
        deadline, pause, unsure = time.monotonic() + PATIENCE, 0.005, False
        while True:
            try:
                self._write(commits, wait=True)
            except StoreError as error:
                if time.monotonic() > deadline:
                    stopped = f"{error} The run has stopped at its last saved step, and can be resumed."
                    return [StoreError(stopped) for _ in commits]
                time.sleep(pause)
                pause, unsure = min(2 * pause, 0.5), True
            except Exception as error:
                if unsure and self._was_saved(commits[0]):  # the failed try had gone through after all
                    return [None] * len(commits)
                if len(commits) > 1:
                    return [self._patiently([commit])[0] for commit in commits]
                return [taken_over(commits[0].run.id) if isinstance(error, ConflictError) else error]
            else:
                return [None] * len(commits)

    def _was_saved(self, commit: Commit) -> bool:
        from node_engine.store.packing import pack

        data = pack(commit.events)[0] if len(commit.events) >= PACK_FROM else commit.events
        sql = "SELECT 1 FROM events WHERE run = ? AND first = ? AND data = ?"
        try:
            return bool(self._database.query(sql, (commit.run.id, commit.first, data)))
        except StoreError:
            return False
