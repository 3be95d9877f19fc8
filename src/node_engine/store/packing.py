"""Stores each long value once, so that storage grows with a conversation and not with its square.

A long text, dict or list is replaced by a reference to a blob, named by its hash. A long list is first cut
into pieces from its start, level upon level, so a list that has grown shares all but its end with the old.
"""

from collections.abc import Callable
from hashlib import sha256

from node_engine.core.values import Json, decode, encode

LONG = 512  # bytes
PIECE = 1024

# Text that starts with the mark is a blob, a piece of the enclosing list, or user text that began with it.
_MARK = "\x01"
_BLOB, _PIECE, _TEXT = (_MARK + letter for letter in "bpt")
_REFERENCE = 42


def pack(events: bytes) -> tuple[bytes, dict[str, bytes]]:
    """A commit's events with references in them, and the blobs by hash."""
    blobs: dict[str, bytes] = {}

    def save(value: Json, prefix: str) -> str:
        data = encode(value)
        name = sha256(data).hexdigest()[:32]
        blobs[name] = data
        return prefix + name

    def shrink(value: Json) -> tuple[Json, int]:
        kind = type(value)
        if kind is str:
            value, size = _TEXT + value if value.startswith(_MARK) else value, len(value) + 3
        elif kind is dict:
            size = 2
            for key, item in value.items():
                value[key], more = shrink(item)
                size += len(key) + more + 3
        elif kind is list:
            value, size = cut([shrink(item) for item in value])
        else:
            return value, 8
        return (value, size) if size < LONG else (save(value, _BLOB), _REFERENCE)

    def cut(items: list[tuple[Json, int]]) -> tuple[list[Json], int]:
        pieces, rest, size = [], [], 2
        for item, more in items:
            rest.append(item)
            size += more
            if size >= PIECE:
                pieces.append((save(rest, _PIECE), _REFERENCE))
                rest, size = [], 2
        if not pieces:
            return rest, size
        head, head_size = cut(pieces)
        return head + rest, head_size + size

    packed = [{name: shrink(value)[0] for name, value in event.items()} for event in decode(events)]
    return encode(packed), blobs


def unpacker(read_blob: Callable[[str], bytes]) -> Callable[[Json], Json]:
    """Undoes `pack`. Equal blobs come back as one shared object."""
    seen: dict[str, Json] = {}

    def unpack(value: Json) -> Json:
        kind = type(value)
        if kind is dict:
            return {key: unpack(item) for key, item in value.items()}
        if kind is list:
            items = []
            for item in value:
                if type(item) is str and item.startswith(_PIECE):
                    items += unpack(item)
                else:
                    items.append(unpack(item))
            return items
        if kind is not str or not value.startswith(_MARK):
            return value
        if value.startswith(_TEXT):
            return value[2:]
        if value not in seen:
            seen[value] = unpack(decode(read_blob(value[2:])))
        return seen[value]

    return unpack
