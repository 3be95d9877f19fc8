"""Finds where a conversation left off, for a protocol whose clients send only its text.

Each reply leaves a bookmark under a digest of the text so far. Two conversations can be the same word for word,
so the bookmarks under one digest are a stack, and a turn takes one: no two ever go on in one session.
The stack is a log in session storage, where appends are atomic, so it holds across workers.
"""

import os
import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from node_engine.core.record import SessionWrite
from node_engine.core.values import Json, Values, digest, encode
from node_engine.store import Store

KEY = "bookmarks.1"
WINDOW = 200  # entries of one log that are looked at

# Headers by which a front end or a proxy says who is talking.
_IDENTITY = re.compile(r"authorization|api-key|user(?!-agent)|email|tenant|principal|chat-id|conversation")


class Bookmark(Struct, frozen=True):
    session: str
    run: str
    request: str | None  # the question that the reply put


class Conversations:
    """Those of one caller with one flow. A caller that names its `session` has just that one."""

    def __init__(
        self, store: Store, flow: str, user: str | None, headers: Mapping[str, str], session: str | None
    ) -> None:
        identity = sorted(header for header in headers.items() if _IDENTITY.search(header[0]))
        self._store, self._named = store, bool(session)
        self._owner = [flow, session] if session else [flow, user, identity]

    async def take(self, earlier: Sequence[Values]) -> Bookmark | None:
        log = self._log(earlier)
        if self._named:
            found = await self._store.read_session(log, KEY)
        elif any(message["role"] == "assistant" for message in earlier):
            claim = os.urandom(8).hex()
            await self._store.write_session(log, SessionWrite(KEY, "append", [claim]))
            entries = await self._store.read_session(log, KEY, WINDOW)
            found = _pop(entries[: entries.index(claim)] if claim in entries else [])
        else:
            return None
        return msgspec.convert(found, Bookmark) if found else None

    async def leave(self, messages: Sequence[Values], bookmark: Bookmark) -> None:
        entry = msgspec.to_builtins(bookmark)
        write = SessionWrite(KEY, "set", entry) if self._named else SessionWrite(KEY, "append", [entry])
        await self._store.write_session(self._log(messages), write)

    def _log(self, messages: Sequence[Values]) -> str:
        # Front ends trim replies, and put the date in system messages.
        said = [(each["role"], each["content"].strip()) for each in messages if each["role"] != "system"]
        return f"chat-{digest(encode([self._owner, None if self._named else said]), 16)}"


def _pop(entries: list[Json]) -> Json:
    """The newest bookmark that no earlier claim has taken. A turn that is tried again finds none."""
    claims = 0
    for entry in reversed(entries):
        if isinstance(entry, dict) and not claims:
            return entry
        claims += -1 if isinstance(entry, dict) else 1
    bookmarks = [entry for entry in entries if isinstance(entry, dict)]
    is_only = len(entries) < WINDOW - 1 and len({entry["session"] for entry in bookmarks}) == 1
    return bookmarks[-1] if is_only else None
