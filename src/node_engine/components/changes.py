"""Finds what a step changed in the context.

Lists and dicts are compared as encoded bytes: `==` on a copy would miss `1 → True`, and a proxy would
miss `heapq`. A list that only grew is reported as its new items, so a conversation is stored once.
"""

from typing import Any

import msgspec

from node_engine.core.errors import NotJsonError
from node_engine.core.values import SCALARS, Values, clone, decode, plain, sketch

_ABSENT = object()
_encode = msgspec.json.Encoder(enc_hook=sketch).encode


class Changes:
    """With `strict`, a changed value is replaced by its JSON form, just as a resumed run would get it."""

    __slots__ = ("_seen", "_strict", "compared", "refusal")

    def __init__(self, context: Values, strict: bool) -> None:
        self._strict = strict
        # For each key: a scalar itself; or encoded bytes, and the length of a list.
        self._seen = {key: value if type(value) in SCALARS else _print_of(value) for key, value in context.items()}
        self.refusal: NotJsonError | None = None
        self.compared = 0  # bytes

    def take(self, context: Values) -> tuple[Values, Values]:
        """The new values, and the keys `appended` to or `removed`. A refused value is undone."""
        changed: Values = {}
        effects: Values = {}
        seen, refused = self._seen, None
        for key, value in context.items():
            old, kind = seen.get(key, _ABSENT), type(value)
            if old is value:
                continue
            if kind is int and type(key) is str:  # counters are common, and need no checking
                if type(old) is not int or old != value:
                    changed[key] = seen[key] = value
                continue
            try:
                self._compare(context, key, old, changed, effects)
            except NotJsonError as refusal:
                self.refusal, refused = refusal, [*(refused or ()), key]
        for key in refused or ():
            if key not in seen:
                del context[key]
            else:
                context[key] = decode(seen[key][0]) if type(seen[key]) is tuple else seen[key]
        if len(seen) != len(context):
            effects["removed"] = [key for key in seen if key not in context]
            self._seen = {key: seen[key] for key in context}
        return changed, effects

    def _compare(self, context: Values, key: str, old: Any, changed: Values, effects: Values) -> None:
        value = context[key]
        kind = type(value)
        new = value if kind in SCALARS else _print_of(value)
        self.compared += 0 if kind in SCALARS else len(new[0])
        if type(old) is type(new) and old == new and (kind in SCALARS or kind is list or kind is dict):
            return
        if self._strict:
            plain({key: None}, "context")
        if kind is list and _grew(old, new):
            if self._strict:
                value[old[1] :] = [plain(value[n], f"context.{key}[{n}]") for n in range(old[1], len(value))]
            changed[key] = clone(value[old[1] :])
            effects.setdefault("appended", []).append(key)
        else:
            if self._strict:
                value = context[key] = plain(value, f"context.{key}")
                new = value if type(value) in SCALARS else new
            changed[key] = clone(value)
        self._seen[key] = new


def apply(context: Values, changed: Values, effects: Values) -> None:
    """Make a change that `Changes.take` reported."""
    appended = effects.get("appended", ())
    for key, value in changed.items():
        if key in appended:
            context[key] += clone(value)
        else:
            context[key] = clone(value)
    for key in effects.get("removed", ()):
        context.pop(key, None)


def _print_of(value: Any) -> tuple[bytes, int]:
    try:
        return _encode(value), len(value) if type(value) is list else -1
    except (TypeError, ValueError, RecursionError):
        return _encode(sketch(value, 6)), -1


def _grew(old: Any, new: tuple[bytes, int]) -> bool:
    if type(old) is not tuple or not 0 <= old[1] < new[1]:
        return False
    before, end = memoryview(old[0])[:-1], len(old[0]) - 1
    return not old[1] or (new[0].startswith(before) and new[0][end : end + 1] == b",")
