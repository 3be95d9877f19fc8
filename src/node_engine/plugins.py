"""What installed packages offer through entry points. Nothing is looked for until a name is not known."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from node_engine.core.errors import FAILURES, DefinitionError, describe
from node_engine.importing import stamp

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def installed(group: str) -> dict[str, list[EntryPoint]]:
    """By name, with nothing imported. A package that is installed while we run is found too."""
    return _scan(group, tuple(map(stamp, sys.path)))


@lru_cache(maxsize=8)
def _scan(group: str, _folders: object) -> dict[str, list[EntryPoint]]:
    from importlib import invalidate_caches
    from importlib.metadata import entry_points

    invalidate_caches()
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=group):
        found.setdefault(entry.name, []).append(entry)
    return found


def packages_of(entries: list[EntryPoint]) -> str:
    return " and ".join(sorted(entry.dist.name if entry.dist else entry.module for entry in entries))


def load_installed(entries: list[EntryPoint]) -> Any:
    """The object that the entry points of one name stand for."""
    name, packages = entries[0].name, packages_of(entries)
    if len({entry.value for entry in entries}) > 1:
        raise DefinitionError(f"The packages {packages} each offer '{name}'. Uninstall all but one.")
    try:
        return entries[0].load()
    except FAILURES as error:
        raise DefinitionError(
            f"Cannot load '{name}' from the package {packages}: {describe(error)['message']}"
        ) from error
