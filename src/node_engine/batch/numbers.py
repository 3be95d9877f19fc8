"""Reads numbers as spreadsheets write them around the world, for inputs that are declared as numbers."""

import re

from node_engine.core.errors import InputError

_SPACES = "[ '\u00a0\u202f\u2019]"
_GROUPS = "[-+]?[1-9][0-9]{0,2}"
# Each spelling that can mean only one thing, with its decimal mark.
_SPELLINGS = [
    (re.compile(rf"{_GROUPS}((,[0-9]{{3}})+\.[0-9]+|(,[0-9]{{3}}){{2,}})"), "."),
    (re.compile(rf"{_GROUPS}((\.[0-9]{{3}})+,[0-9]+|(\.[0-9]{{3}}){{2,}})"), ","),
    (re.compile(rf"{_GROUPS}({_SPACES}[0-9]{{3}})+(\.[0-9]+)?"), "."),
    (re.compile(rf"{_GROUPS}({_SPACES}[0-9]{{3}})+,[0-9]+"), ","),
    (re.compile(rf"(?!{_GROUPS},[0-9]{{3}}$)[-+]?[0-9]+,[0-9]+"), ","),
]
_AMBIGUOUS = re.compile(rf"{_GROUPS}([.,])[0-9]{{3}}")


class Numbers:
    """Of one column. What it cannot be sure of is left as text, for the flow's conversion to accept or refuse."""

    def __init__(self, name: str, whole: bool) -> None:
        self._name, self._whole = name, whole
        self._comma = self._point = ""  # a value with a decimal comma, and one such as 1.234

    def read(self, cell: str) -> str:
        text = cell.strip()
        if text.isdecimal():
            return cell
        if found := _AMBIGUOUS.fullmatch(text):
            if found[1] == ",":
                return text.replace(",", "") if self._whole else cell
            self._point = text
        elif mark := next((mark for spelling, mark in _SPELLINGS if spelling.fullmatch(text)), None):
            self._comma = text if mark == "," else self._comma
            cell = re.sub(f"[^-+0-9{mark}]", "", text).replace(",", ".")
        if self._comma and self._point:
            raise InputError(
                f"The input '{self._name}' has the values {self._comma} and {self._point}, so the second could be "
                "in thousands. Save the numbers without a thousands separator."
            )
        return cell
