"""SQLite in WAL mode. A commit survives a crash of the process; with `?sync=full`, also a loss of power."""

import atexit
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from node_engine.core.errors import ConflictError, EngineError, StoreError
from node_engine.store.database import BusyError, Cursor, Row

T = TypeVar("T")

CHECKPOINT_EVERY = 2000  # commits
LOCK_WAIT_MS = 2000
POLL = 0.025  # seconds between looks for news from other processes
NEWS_SECONDS = 30  # for which a message is kept


class Sqlite:
    local = True

    def __init__(self, path: Path | None, sync: str = "normal") -> None:
        self.types = {
            "bytes": "BLOB",
            "real": "REAL",
            "serial": "INTEGER PRIMARY KEY",
            "clustered": "WITHOUT ROWID",
        }
        self.path = path
        self._lock = threading.Lock()
        self._readers: list[sqlite3.Connection] = []
        self._commits = 0
        self._owner = os.urandom(8).hex()
        self._sign: sqlite3.Connection | None = None
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():  # opening and closing a live database would drop our locks on it
                    path.touch(mode=0o600)
            self._writer = self._connect()
            self._use_wal()
            # Checkpoints sync to disk, so they run in a thread of their own and never inside a commit.
            self._writer.executescript(f"PRAGMA synchronous={sync}; PRAGMA wal_autocheckpoint=0; PRAGMA busy_timeout=0")
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot open the store {path}: {error}. Choose another with --store.") from None
        atexit.register(self.close)

    @classmethod
    def from_url(cls, url: str) -> "Sqlite":
        path, _, query = url.removeprefix("sqlite:///").partition("?")
        if query not in ("", "sync=normal", "sync=full"):
            raise StoreError(f"The store's URL ends in ?{query}. The only setting is ?sync=full.")
        return cls(Path(path), query.removeprefix("sync=") or "normal")

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path or ":memory:", timeout=10, isolation_level=None, check_same_thread=False)

    def _use_wal(self) -> None:
        # Changing the mode ignores the busy timeout, and several processes may open a new store at once.
        for attempt in range(100, -1, -1):
            try:
                self._writer.execute("PRAGMA journal_mode=WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if not attempt or not isinstance(self._translate(error), BusyError):
                    raise
                time.sleep(0.05)

    def write(self, work: Callable[[Cursor], T], *, wait: bool = True) -> T:
        if not self._lock.acquire(wait):
            raise BusyError("The store is busy.")
        writer = self._writer
        try:
            if wait:
                writer.execute(f"PRAGMA busy_timeout={LOCK_WAIT_MS}")
            writer.execute("BEGIN IMMEDIATE")
            result = work(writer)
            writer.execute("COMMIT")
            self._count()
            return result
        except sqlite3.Error as error:
            raise self._translate(error) from error
        finally:
            with suppress(sqlite3.Error):
                if writer.in_transaction:
                    writer.execute("ROLLBACK")
                if wait:
                    writer.execute("PRAGMA busy_timeout=0")
            self._lock.release()

    def write_one(self, sql: str, parameters: Sequence[Any]) -> None:
        if not self._lock.acquire(False):
            raise BusyError("The store is busy.")
        try:
            self._writer.execute(sql, parameters)
            self._count()
        except sqlite3.Error as error:
            raise self._translate(error) from error
        finally:
            self._lock.release()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        try:
            if not self.path:
                with self._lock:
                    return self._writer.execute(sql, parameters).fetchall()
            try:
                reader = self._readers.pop()
            except IndexError:
                reader = self._connect()
            try:
                return reader.execute(sql, parameters).fetchall()
            finally:
                self._readers.append(reader)
        except sqlite3.Error as error:
            raise self._translate(error) from error

    def hold(self, cursor: Cursor, names: Iterable[str], *, shared: bool = False) -> None:
        """There is only ever one writer."""

    def channel(self) -> "Noticeboard | None":
        return Noticeboard(Sqlite(Path(f"{self.path}-news"), "off")) if self.path else None

    def _translate(self, error: sqlite3.Error) -> EngineError:
        if isinstance(error, sqlite3.IntegrityError):
            return ConflictError(str(error))
        busy = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
        return (BusyError if busy else StoreError)(f"The store {self.path} failed: {error}.")

    def _count(self) -> None:
        self._commits += 1
        if self._commits == CHECKPOINT_EVERY and self.path:
            threading.Thread(target=self._checkpoint, name="node-engine-checkpoint", daemon=True).start()

    def _checkpoint(self) -> None:
        with suppress(sqlite3.Error), closing(self._connect()) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            with self._lock:  # the log restarts only if nothing was added since: this second pass is short
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._commits = 0

    # A process shows that it lives by holding a lock on a file of its own. SQLite's locks work everywhere.

    def owner(self) -> str:
        if self.path and not self._sign:
            file = self._sign_file(self._owner)
            file.parent.mkdir(mode=0o700, exist_ok=True)
            self._sign = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
            self._sign.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
        return self._owner

    def is_alive(self, owner: str) -> bool:
        if owner == self._owner or not self.path or not (file := self._sign_file(owner)).exists():
            return owner == self._owner
        try:
            with closing(sqlite3.connect(file, timeout=0)) as probe:
                probe.execute("SELECT 1 FROM sqlite_master")
        except sqlite3.OperationalError:
            return True
        file.unlink(missing_ok=True)
        return False

    def has_company(self) -> bool:
        owners = os.listdir(f"{self.path}-owners")  # noqa: PTH208 (hot)
        return any(owner != self._owner and self.is_alive(owner) for owner in owners)

    def _sign_file(self, owner: str) -> Path:
        return Path(f"{self.path}-owners", owner)

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._lock:
            for connection in (*self._readers, self._writer):
                connection.close()
            self._readers.clear()
            if self._sign:
                self._sign.close()
                self._sign_file(self._owner).unlink(missing_ok=True)


class Noticeboard:
    """SQLite cannot notify, so messages are posted in a file of their own, and looked for."""

    def __init__(self, database: Sqlite) -> None:
        self._database, self._name = database, database.owner()
        table = "CREATE TABLE IF NOT EXISTS news (id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, sender TEXT, data)"
        database.write(lambda cursor: cursor.execute(table))
        self._seen = database.query("SELECT COALESCE(MAX(id), 0) FROM news")[0][0]

    def send(self, message: bytes) -> None:
        if not self._database.has_company():
            return

        def post(cursor: Cursor) -> None:
            now = time.time()
            cursor.execute("INSERT INTO news VALUES (NULL, ?, ?, ?)", (now, self._name, message))
            fresh = "SELECT id FROM news WHERE at > ? ORDER BY id LIMIT 1"
            cursor.execute(f"DELETE FROM news WHERE id < ({fresh})", (now - NEWS_SECONDS,))

        self._database.write(post)

    def receive(self, seconds: float) -> list[bytes]:
        time.sleep(min(seconds, POLL))
        sql = "SELECT id, CASE WHEN sender != ? THEN data END FROM news WHERE id > ? ORDER BY id"
        rows = self._database.query(sql, (self._name, self._seen))
        self._seen = rows[-1][0] if rows else self._seen
        return [data for _, data in rows if data]

    def close(self) -> None:
        self._database.close()
