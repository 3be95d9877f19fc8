"""Where runs and sessions are kept: one implementation in plain SQL, and a thin part for each database."""

import os
import threading
from functools import cache
from pathlib import Path

from node_engine.core.errors import StoreError, missing_extra
from node_engine.store.store import Store

__all__ = ["Store", "default_url", "memory_store", "open_store", "project_folder"]

_open: dict[str, Store] = {}
_lock = threading.Lock()


def open_store(url: "str | Store | None") -> Store | None:
    """The store at `url`, shared by the whole process. None for "none"."""
    if url is None or isinstance(url, Store):
        return url
    if url.lower() == "none":
        return None
    with _lock:
        key = f"sqlite:///{Path(url[10:]).expanduser().absolute()}" if url.startswith("sqlite:///") else url
        if key not in _open or _open[key].closed:
            _open[key] = _connect(key)
        return _open[key]


def _connect(url: str) -> Store:
    if url.startswith("sqlite:///"):
        from node_engine.store.sqlite import Sqlite

        return Store(Sqlite.from_url(url))
    scheme = url.partition(":")[0]
    if scheme in ("postgresql", "postgres"):
        try:
            from node_engine.store.postgres import Postgres
        except ImportError:
            raise missing_extra("A PostgreSQL store", "postgres") from None
        return Store(Postgres(url))
    raise StoreError(f"'{scheme}' is not a kind of store. Use sqlite:///path, postgresql://…, or none.")


@cache
def memory_store() -> Store:
    """Lasts as long as the process. It holds session storage where there is no other store."""
    from node_engine.store.sqlite import Sqlite

    return Store(Sqlite(None))


def project_folder() -> Path:
    """`.node-engine` at the top of the git repository, or else here. Only its owner can read it."""
    here = Path.cwd()
    folder = next((each for each in (here, *here.parents) if (each / ".git").exists()), here) / ".node-engine"
    if not (folder / ".gitignore").exists():
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise StoreError(f"Cannot create {folder}: {error.strerror}. Choose a place with --store.") from None
    return folder


def default_url(given: str | None = None) -> str:
    """The store of the command line and the service."""
    return given or os.environ.get("NODE_ENGINE_STORE") or f"sqlite:///{project_folder() / 'runs.db'}"


_inherited: list[Store] = []


def _forget_after_fork() -> None:
    """A connection must not be used across a fork, nor closed: that would release the parent's locks."""
    _inherited.extend(_open.values())
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
