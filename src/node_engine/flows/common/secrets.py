"""Tells which of the settings that a user gives are secrets, to be kept out of the record."""

import re

IN_FILE = "left-in-the-file"  # in the record, for a key that is written in the flow's own file

# Of a flow's inputs, only these count: a `token` or a `password` there may be the very text that it works on.
KEY_NAME = re.compile(r"(api|access|auth|bearer|private|secret|subscription)[-_]?(key|token)s?$", re.IGNORECASE)
# A name alone decides only where it leaves no doubt: `sort_key` and `stop_token` hold ordinary text.
_SECRET_NAME = re.compile(
    rf"{KEY_NAME.pattern}|account[-_]?(key|token)s?$|^token$"
    r"|secrets?([-_]?key)?$|passw(or)?d$|authorization$|conn(ection)?[-_]?str(ing)?$",
    re.IGNORECASE,
)
_DOUBTFUL_NAME = re.compile(r"(key|token|credential)s?$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=\D*\d)[\w+/=.~-]{16,}")
_URL_WITH_PASSWORD = re.compile(r"[\w+]+://[^/@:\s]*:[^/@\s]+@")


def is_secret(name: str, value: str) -> bool:
    if not value or value.startswith("${"):
        return False
    return bool(
        _SECRET_NAME.search(name)
        or (_DOUBTFUL_NAME.search(name) and _RANDOM.fullmatch(value))
        or _URL_WITH_PASSWORD.match(value)
    )
