"""Session storage. Each item of a list is a row, so two appends at once cannot lose one."""

from node_engine.core.record import SessionWrite
from node_engine.core.values import Json, decode, encode
from node_engine.store.database import Cursor, Database


def name(text: str) -> str:
    """Any text as a column value. PostgreSQL takes no NUL, and indexes nothing long."""
    if len(text) <= 200 and "\0" not in text:
        return text
    from node_engine.core.values import digest

    return f"{text[:170].replace(chr(0), ' ')}…{digest(text.encode(), 16)}"


def write(database: Database, changes: list[tuple[str, SessionWrite]], cursor: Cursor) -> None:
    database.hold(cursor, (f"session {name(session)}" for session, _ in changes))
    for session, change in changes:
        _write(cursor, session, change)


def _write(cursor: Cursor, session: str, change: SessionWrite) -> None:
    place = (name(session), name(change.key))
    if change.action != "append":
        cursor.execute("DELETE FROM session_items WHERE session = ? AND key = ?", place)
    if change.value is not None:
        whole = not isinstance(change.value, list)
        rows = [(*place, int(whole), encode(item)) for item in ([change.value] if whole else change.value)]
        cursor.executemany("INSERT INTO session_items (session, key, whole, data) VALUES (?, ?, ?, ?)", rows)


def read(database: Database, session: str, key: str, last: int | None) -> Json:
    sql = "SELECT whole, data FROM session_items WHERE session = ? AND key = ? ORDER BY id DESC LIMIT ?"
    rows = database.query(sql, (name(session), name(key), 2**62 if last is None else max(last, 0)))
    if len(rows) == 1 and rows[0][0]:
        return decode(rows[0][1])
    return [decode(data) for _, data in reversed(rows)] or None
