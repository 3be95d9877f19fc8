"""What the store needs from a database. SQL is written once, with `?` for parameters."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from node_engine.core.errors import StoreError

T = TypeVar("T")

Row = Sequence[Any]

PATIENCE = 10  # seconds to keep trying, before a run stops and is left to be resumed


class BusyError(StoreError):
    """The database cannot be written just now. Trying again may help."""


class Cursor(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Channel(Protocol):
    """Carries messages to the other processes on a store. One thread may send while another receives."""

    def send(self, message: bytes) -> None: ...

    def receive(self, seconds: float) -> list[bytes]:
        """Waits up to that long. After a `StoreError`, messages may have been missed."""

    def close(self) -> None: ...


class Database(Protocol):
    """Safe to call from any thread. A broken uniqueness rule raises `ConflictError`."""

    local: bool  # quick enough to be called on the event loop
    types: dict[str, str]  # the spellings that the schema leaves open

    def write(self, work: Callable[[Cursor], T], *, wait: bool = True) -> T:
        """Call `work` in one transaction. Without `wait`, raise `BusyError` rather than block."""

    def write_one(self, sql: str, parameters: Sequence[Any]) -> None:
        """One statement, as cheaply as it can be done. It raises `BusyError` rather than wait for a turn."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def hold(self, cursor: Cursor, names: Iterable[str], *, shared: bool = False) -> None:
        """Keep out other transactions that hold any of these names, until this one ends."""

    def owner(self) -> str:
        """A name for this process, which others can test for as long as it lives."""

    def is_alive(self, owner: str) -> bool: ...

    def channel(self) -> Channel | None:
        """None if no other process can open this database."""

    def close(self) -> None: ...
