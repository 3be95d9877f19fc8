import os
from typing import TypedDict

print("noise from an import")


class Sum(TypedDict):
    total: int
    note: str


def add(a: int, b: int = 1) -> Sum:
    """Adds two numbers."""
    print("noise from a print")
    os.write(1, b"noise from a library\n")
    return {"total": a + b, "note": "done" if a else None}
