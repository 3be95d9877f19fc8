"""The flows under the root, by relative path. Each is loaded once, and again when its files change."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from node_engine.client.messages import FlowInfo
from node_engine.components.contract import Component
from node_engine.components.registry import registry_at
from node_engine.core.errors import FAILURES, DefinitionError, EngineError, NotFoundError, describe, suggest
from node_engine.core.flow import Flow, Origin
from node_engine.core.options import Options
from node_engine.core.threads import in_thread
from node_engine.core.values import Json
from node_engine.files import read_bytes
from node_engine.flows.load import FOLDER_FILES, build, kind_of, load_at_once, path_of, read_definition
from node_engine.importing import stamp

_DEFINITIONS = (".json", ".yaml", ".yml", ".prompty")
_SOURCES = (".py", ".jinja2", ".yaml", ".yml", ".prompty")  # what a code or DAG flow may read as it loads
_FLOW_KEY = re.compile(rb"\b(flow|nodes|entry)[\"']?\s*:")


class Elsewhere(Component):
    """Stands for a component that will not run here, so that it need not be imported or even known."""

    adds_steps = True

    def execute(self, *_: object) -> None:
        raise DefinitionError("This component is not registered with this service.")


class _Loaded(Struct):
    flow: Flow
    files: dict[str, object]  # with their stamps
    registry: object

    def is_current(self) -> bool:
        same = all(stamp(path) == seen for path, seen in self.files.items())
        return same and (self.registry is None or self.registry is registry_at(self.flow.root))


class Catalog:
    def __init__(self, options: Options, served: Flow | None = None) -> None:
        self.root, self._options, self._served = Path(options.root or ""), options, served
        self._loaded: dict[str, _Loaded] = {}
        self._read: dict[Path, tuple[object, Json]] = {}

    async def get(self, name: str) -> Flow:
        """Raises unless `name` is a flow's file or folder, inside the root and not hidden."""
        name = os.path.normpath(name)
        if (loaded := self._loaded.get(name)) and loaded.is_current():
            return loaded.flow
        return await in_thread(self._get, name)

    async def listing(self, signatures: bool = True) -> list[FlowInfo]:
        """Python is imported only for the signature of a code or DAG flow. No class is instantiated."""
        return await in_thread(lambda: [self._describe(*found, signatures) for found in self._definitions()])

    def _get(self, name: str) -> Flow:
        if not (loaded := self._loaded.get(name)) or not loaded.is_current():
            loaded = self._loaded[name] = self._load(name)
        return loaded.flow

    def _load(self, name: str) -> _Loaded:
        path = self.root / name
        file = str(path) if stamp(str(path).replace("\0", "")) else str(path).partition("#")[0]
        # Stamped before it is read, so that an edit in between is not missed.
        files: dict[str, object] = {each: stamp(each) for each in _files_of(file)}
        flow = self._served if self._is_served(path) else self._build(path, name, any(files.values()))
        assert isinstance(flow, Flow)
        if flow.kind in ("code", "dag") and flow is not self._served:
            folder = path_of(flow.url or "").parent
            files |= {str(each): stamp(str(each)) for each in _walk(folder, _SOURCES)}
        return _Loaded(flow, files, registry_at(flow.root) if flow.kind == "steps" else None)

    def _build(self, path: Path, name: str, exists: bool) -> Flow | str:
        try:
            return load_at_once(path, self._options, trusted=False)
        except (DefinitionError, OSError):
            if exists:
                raise
        hint = suggest(name, (self._name(path) for path, _ in self._definitions()))
        raise NotFoundError(f"There is no flow '{name:.200}' under the root.{hint or ' GET /flows lists them.'}")

    def _is_served(self, path: Path) -> bool:
        """The served flow is used as it is, since only it has been given its `init`."""
        url = self._served and self._served.kind == "code" and self._served.url
        return bool(url) and str(path_of(str(url))) in _files_of(str(path))

    def _definitions(self) -> Iterator[tuple[Path, Json]]:
        """Each with its definition, or with the error that keeps it from being read."""
        read = {}
        for path in sorted(_walk(self.root, _DEFINITIONS)):
            version, known = stamp(str(path)), self._read.get(path)
            read[path] = known if known and known[0] == version else (version, _flow_in(path))
            if read[path][1] is not None and path.resolve().is_relative_to(self.root.resolve()):
                yield path, read[path][1]
        self._read = read

    def _describe(self, path: Path, definition: Json, signature: bool) -> FlowInfo:
        name, kind = self._name(path), kind_of(definition) or "unknown"
        if isinstance(definition, EngineError):
            return FlowInfo(name, path.stem, kind, error=str(definition))
        if not signature:
            return FlowInfo(name, path.stem, kind)
        try:
            flow = self._unbound(path, definition) if kind == "steps" else self._get(name)
            return FlowInfo(name, flow.name, kind, flow.description, flow.signature())
        except FAILURES as error:
            return FlowInfo(name, path.stem, kind, error=describe(error)["message"])

    def _unbound(self, path: Path, definition: Json) -> Flow:
        """A step flow with the user's components left out."""
        own = [str(each.get("key")) for each in definition.get("registry") or () if isinstance(each, dict)]
        stand_ins: dict[str, Any] = dict.fromkeys([*registry_at(str(self.root)).entries, *own], Elsewhere)
        origin = Origin(path.as_uri(), str(self.root), True)
        return build(definition, origin, replace(self._options, components=stand_ins))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _files_of(path: str) -> list[str]:
    """The file itself, or those that make a folder a flow."""
    if "\0" in path:
        return []
    return [f"{path}{os.sep}{name}" for name in FOLDER_FILES] if os.path.isdir(path) else [path]  # noqa: PTH112


def _walk(top: Path, endings: tuple[str, ...]) -> Iterable[Path]:
    for folder, inner, files in os.walk(top):
        if "pyvenv.cfg" in files and folder != str(top):
            inner.clear()
            continue
        inner[:] = [name for name in inner if name[0] != "." and name not in ("node_modules", "__pycache__")]
        yield from (Path(folder, name) for name in files if name[0] != "." and name.lower().endswith(endings))


def _flow_in(path: Path) -> Json:
    """None for a file of another sort, such as data or a run.yml."""
    try:
        if path.suffix != ".prompty" and not (path.is_file() and _FLOW_KEY.search(read_bytes(path))):
            return None
    except EngineError:
        return None
    try:
        definition = read_definition(path)
    except EngineError as error:
        return error.with_traceback(None)
    kind = kind_of(definition)
    return definition if kind and (kind != "steps" or isinstance(definition["flow"], list)) else None
