"""The one place where secrets are taken out of whatever is stored or leaves the process."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count

from node_engine.core.values import Json, encode

SHORT = 8  # A shorter secret is masked only where it is a whole value, so ordinary text is never damaged.

# Where a mask stands: the nth text of a value, the offset in it, the secret's name, and its spelling.
# References are kept beside the value and never in it, so no text can pose as one.
Reference = tuple[int, int, str, int]


def mask_of(name: str) -> str:
    return f"[secret {name}]"


def spellings(secret: str) -> list[str]:
    """As typed, and JSON-, URL- and base64-encoded. References store the index, so only append."""
    from base64 import b64encode
    from json import dumps
    from urllib.parse import quote, quote_plus

    data = secret.encode()
    found = [secret, dumps(secret)[1:-1], encode(secret).decode()[1:-1]]
    found += [quote(secret, safe=""), quote(secret), quote_plus(secret)]
    for lead in range(3):
        # Inside longer base64, only the characters that no neighbouring byte affects are known.
        text = b64encode(bytes(lead) + data).decode()[(0, 2, 3)[lead] : (lead + len(data)) * 4 // 3]
        found += [text, text.replace("+", "-").replace("/", "_")]
    return found


class Vault:
    """The secrets that a run has been given. `SHARED` holds those of the whole process."""

    __slots__ = ("_long", "_needles", "_pattern", "_shared", "_short", "values")

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self._long: dict[str, tuple[str, int]] = {}
        self._short: dict[str, str] = {}
        self._needles: tuple[bytes, ...] = ()
        self._pattern: re.Pattern[str] | None = None
        self._shared: object = None

    def add(self, name: str, secret: object) -> None:
        if not isinstance(secret, str) or not secret or self.values.get(name) == secret:
            return
        self.values[name] = secret
        if len(secret) >= SHORT:
            fresh = {text: (name, form) for form, text in reversed(list(enumerate(spellings(secret))))}
            self._long = fresh | self._long  # replaced whole, because other threads read `SHARED`
            self._needles = (*self._needles, *(encode(text)[1:-1] for text in fresh))
            self._pattern = None
        elif self is not SHARED:
            self._short[secret] = name
            self._needles = (*self._needles, encode(secret))

    def get(self, name: str) -> str | None:
        return self.values.get(name) or SHARED.values.get(name)

    def __bool__(self) -> bool:
        return bool(self._needles or SHARED._needles)

    def occurs_in(self, data: bytes) -> bool:
        """Whether encoded JSON needs scrubbing. Much cheaper than scrubbing it."""
        return bool(self) and any(map(data.__contains__, self._needles + SHARED._needles))

    def mask(self, value: Json) -> Json:
        return self.scrub(value)[0] if self else value

    def scrub(self, value: Json, *, short: bool = True) -> tuple[Json, list[Reference]]:
        """A masked copy of `value`, and the references that `refill` needs to undo it."""
        references: list[Reference] = []
        pattern, numbers = self._search(), count()

        def scrub_text(text: str, is_key: bool) -> str:
            number, shift = next(numbers), 0
            if short and not is_key and (name := self._short.get(text)):
                references.append((number, 0, name, 0))
                return mask_of(name)

            def replace(match: re.Match[str]) -> str:
                nonlocal shift
                name, form = self._long.get(match[0]) or SHARED._long[match[0]]
                references.append((number, match.start() + shift, name, form))
                shift += len(mask_of(name)) - len(match[0])
                return mask_of(name)

            return pattern.sub(replace, text)

        return _map_text(value, scrub_text), references

    def split(self, text: str) -> tuple[str, str]:
        """Streamed text as what is safe to pass on, and an end that may be the start of a secret."""
        ends = (match.end() for match in self._search().finditer(text))
        known = (*self._long, *SHARED._long)
        first = max(len(text) - max(map(len, known), default=0), 0, *ends)
        for start in range(first, len(text)):
            tail = text[start:]
            if any(secret.startswith(tail) for secret in known):
                return text[:start], tail
        return text, ""

    def _search(self) -> re.Pattern[str]:
        if self._pattern is None or self._shared is not SHARED._long:
            self._shared = SHARED._long
            longest_first = sorted({*self._long, *SHARED._long}, key=len, reverse=True)
            self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        return self._pattern


SHARED = Vault()


def refill(value: Json, references: list[Reference], secrets: Mapping[str, str]) -> Json:
    """Undo `Vault.scrub`."""
    by_text: dict[int, list[Reference]] = {}
    for reference in references:
        by_text.setdefault(reference[0], []).append(reference)
    numbers: Iterator[int] = count()

    def refill_text(text: str, _: bool) -> str:
        for _number, offset, name, form in reversed(by_text.get(next(numbers), ())):
            text = text[:offset] + spellings(secrets[name])[form] + text[offset + len(mask_of(name)) :]
        return text

    return _map_text(value, refill_text)


def _map_text(value: Json, change: Callable[[str, bool], str]) -> Json:
    if isinstance(value, str):
        return change(value, False)
    if isinstance(value, dict):
        return {change(key, True): _map_text(item, change) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_map_text(item, change) for item in value]
    return value
