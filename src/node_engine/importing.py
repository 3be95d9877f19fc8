"""Imports users' modules under names of their own, so that two folders can each have a `flow.py`.

Each folder becomes a private package. Its modules get an `__import__` that looks in the folder first,
so `import helpers` finds the right one without touching `sys.path`. When a file changes, the folder
becomes a new package, and runs that are under way keep the old one.
"""

import builtins
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from node_engine.core.errors import FAILURES, DefinitionError, describe, suggest

_PREFIX = "_node_engine_folder"
_numbers = count()
_lock = threading.RLock()
_latest: dict[tuple[str, ...], "Folder"] = {}
_by_package: dict[str, "Folder"] = {}


def stamp(path: str) -> tuple[int, int] | None:
    """Changes when the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (called for each run, and twice as fast)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Folder:
    def __init__(self, paths: tuple[str, ...]) -> None:
        self.paths = paths
        self.package = f"{_PREFIX}{next(_numbers)}"
        self.stamps: dict[str, tuple[int, int] | None] = {}
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._holds: dict[str, bool] = {}
        spec = ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = list(paths)
        sys.modules[self.package] = importlib.util.module_from_spec(spec)
        _by_package[self.package] = self

    @classmethod
    def at(cls, *paths: str) -> "Folder":
        """The folder as its files are now. Further paths are searched after the first."""
        with _lock:
            folder = _latest.get(paths)
            if not folder or folder.changed():
                if _Finder not in sys.meta_path:
                    sys.meta_path.insert(0, _Finder)
                importlib.invalidate_caches()
                folder = _latest[paths] = cls(paths)
            return folder

    def changed(self) -> bool:
        return any(stamp(path) != seen for path, seen in list(self.stamps.items()))

    def module(self, name: str) -> ModuleType:
        """A module of this folder, or else an installed one."""
        if name.partition(".")[0] not in self._holds:
            importlib.invalidate_caches()  # the file may be brand new
        try:
            return importlib.import_module(f"{self.package}.{name}" if self.holds(name) else name)
        except FAILURES as error:
            self._holds.clear()
            raise DefinitionError(f"Cannot import '{name}' from {self.paths[0]}: {self._explain(error)}") from error

    def file(self, path: Path) -> ModuleType:
        """A Python file by its path, which need not be a valid module name or lie in the folder."""
        name = f"{self.package}.{path.stem}" if str(path.parent) in self.paths else f"{self.package}.{path}"
        with _lock:
            if name not in sys.modules:
                inside = path.is_relative_to(self.paths[0]) and path.relative_to(self.paths[0]).with_suffix("")
                if inside and all(map(str.isidentifier, inside.parts)) and self.holds(inside.parts[0]):
                    return self.module(".".join(inside.parts))
                self.stamps[str(path)] = stamp(str(path))
                self.source(path.read_bytes(), str(path), name)
            return sys.modules[name]

    def source(self, code: str | bytes, origin: str, name: str | None = None) -> ModuleType:
        """A module made from text."""
        module = ModuleType(name or f"{self.package}.code{next(_numbers)}")
        vars(module).update(__builtins__=self.builtins, __file__=origin, __package__=self.package)
        sys.modules[module.__name__] = module  # dataclasses look themselves up there
        try:
            exec(compile(code, origin, "exec", dont_inherit=True), vars(module))
        except FAILURES as error:
            del sys.modules[module.__name__]
            raise DefinitionError(f"Cannot load {origin}: {self._explain(error)}") from error
        return module

    def holds(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top not in self._holds:
            spec = PathFinder.find_spec(top, list(self.paths))
            # As on sys.path, a plain subfolder gives way to an installed package of its name.
            self._holds[top] = spec is not None and (spec.origin is not None or not _installed(top, spec))
        return self._holds[top]

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        # As on sys.path, a standard module that is in use wins: a node's file may be called json.py.
        top = name.partition(".")[0]
        if level or (top in sys.stdlib_module_names and top in sys.modules) or not self.holds(name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        if fromlist == [] and getattr(sys.modules.get(name), "__name__", _PREFIX).startswith(_PREFIX):
            # Only C code, such as pickle's, passes a list. It then looks for the module under its plain name.
            sys.modules[name] = sys.modules[f"{self.package}.{name}"]
        return module if fromlist else sys.modules[f"{self.package}.{top}"]

    def _explain(self, error: BaseException) -> str:
        from traceback import extract_tb

        frames = [each for each in extract_tb(error.__traceback__) if each.filename in self.stamps]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        return str(describe(error)["message"]).replace(f"{self.package}.", "") + place


def _installed(top: str, local: ModuleSpec) -> bool:
    found = importlib.util.find_spec(top)
    here = set(local.submodule_search_locations or ())
    return found is not None and not here & set(found.submodule_search_locations or ())


def attribute(module: ModuleType, name: str, place: str) -> Any:
    if not hasattr(module, name):
        raise DefinitionError(f"{place} has no '{name}'.{suggest(name, dir(module))}")
    return getattr(module, name)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode would miss an edit made within the second.
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        folder = _by_package[self.name.partition(".")[0]]
        folder.stamps[self.path] = stamp(self.path)
        vars(module)["__builtins__"] = folder.builtins
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None, /) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) else None
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec
