"""Finds a component by name: in what the caller passed, the root's `registry.json`, the standard set or a package."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from node_engine.components.contract import Component
from node_engine.core.errors import DefinitionError, TrustError, suggest
from node_engine.core.options import Options
from node_engine.core.values import Json, Values
from node_engine.importing import Folder, attribute, stamp
from node_engine.plugins import installed, load_installed, packages_of

FILE = "registry.json"
GROUP = "node_engine.components"  # of entry points

# By the module that holds them, which is imported only when one of them is used.
STANDARD = {
    name: f"node_engine.components.{module}"
    for module, names in {
        "control": "SetValues Branch NextComponent Repeat EvaluateContinue AskUser",
        "nesting": "InvokeFlow Parallel BackgroundProcess",
        "cognition": "IntentExtraction GenerateResponse GenerateWhiteboard DebugAgentResponse",
        "memory": "ExtractMemories ExtractEmbeddings ProcessMemories",
        "agent": "Agent",
        "session": "StoreContent RetrieveContent EmitEvents",
    }.items()
    for name in names.split()
}


class Config(Struct):
    module: str | None = None
    code: str | None = None
    class_: str | None = field(default=None, name="class")
    endpoint: str | None = None
    component_name: str | None = None
    class_name: str | None = None


class Registration(Struct):
    key: str
    type: Literal["module", "code", "endpoint"]
    config: Config
    label: str = ""
    description: str = ""


_NEEDS = {"module": ("module", "class_"), "code": ("code", "class_"), "endpoint": ("endpoint",)}


class Implementation:
    """A class with `execute`, an instance of one, or a function, made ready to be called for each step."""

    def __init__(self, name: str, target: Any, type: str = "module") -> None:
        self.type, self.target = type, target
        execute = getattr(target, "execute", target)
        if not callable(execute) or (inspect.isclass(target) and execute is target):
            raise DefinitionError(
                f"The component '{name}' must be a function, or a class with a method "
                "execute(self, flow_definition, flow_component)."
            )
        self.is_async = inspect.iscoroutinefunction(execute)
        self.call: Callable[..., Any] = execute
        if inspect.isclass(target):  # a new instance each time, so that runs cannot see each other's state
            self.call = lambda definition, component: self.target().execute(definition, component)
        self.default_config: Values = self.says("default_config") or {}
        self.nested_config: tuple[str, ...] = self.says("nested_config")
        self.targets = self.says("targets")
        self.nested_flows = self.says("nested_flows")

    def says(self, name: str) -> Any:
        return getattr(self.target, name, getattr(Component, name))

    @property
    def description(self) -> str:
        return str(self.says("description") or (self.target.__doc__ or "").strip().partition("\n")[0])


class Registry:
    """One set of registrations, which falls back on another."""

    def __init__(self, entries: Iterable[Registration], root: str | None, fallback: Registry | None) -> None:
        self.root, self.fallback = root, fallback
        self.entries = {entry.key: entry for entry in entries}
        self.folder: Folder | None = None
        self._found: dict[str, Implementation] = {}

    @classmethod
    def parse(cls, document: Json, root: str | None, fallback: Registry | None, place: str) -> Registry:
        from node_engine.files import as_type

        entries, seen = as_type(document, list[Registration], place), set()
        for entry in entries:
            if entry.key in seen:
                raise DefinitionError(f"{place}: '{entry.key}' is registered twice. Remove or rename one.")
            seen.add(entry.key)
            for name in _NEEDS[entry.type]:
                if not getattr(entry.config, name):
                    raise DefinitionError(f"{place}: '{entry.key}' needs config.{name.rstrip('_')}.")
        return cls(entries, root, fallback)

    def find(self, name: str, given: Mapping[str, Any] | None = None) -> Implementation:
        if given and name in given:
            return _adapted(name, given[name])
        if found := self._found.get(name):
            return found
        if name in self.entries:
            return self._found.setdefault(name, self._build(self.entries[name]))
        if self.fallback and self.fallback.has(name):
            return self.fallback.find(name)
        if name in STANDARD:
            return self._found.setdefault(name, Implementation(name, getattr(import_module(STANDARD[name]), name)))
        if offered := installed(GROUP).get(name):
            return self._found.setdefault(name, Implementation(name, load_installed(offered)))
        hint = suggest(name, [*self.names(), *(given or ())])
        raise DefinitionError(f"There is no component '{name}'.{hint or f' Add it to {FILE} in the root folder.'}")

    def has(self, name: str) -> bool:
        if name in self.entries:
            return True
        return self.fallback.has(name) if self.fallback else name in STANDARD or name in installed(GROUP)

    def names(self) -> list[str]:
        return sorted({*self.entries, *(self.fallback.names() if self.fallback else STANDARD), *installed(GROUP)})

    def listing(self) -> list[Values]:
        """What `GET /registry` shows. No module of the user's is imported for it."""

        def row(key: str) -> Values:
            if entry := self.entries.get(key):
                return {
                    "key": key,
                    "label": entry.label or key,
                    "description": entry.description,
                    "type": entry.type,
                }
            offered = None if key in STANDARD else installed(GROUP).get(key)
            description = f"From the package {packages_of(offered)}." if offered else self.find(key).description
            return {"key": key, "label": key, "description": description, "type": "module"}

        return [row(key) for key in self.names()]

    def extended(self, document: Json, options: Options, trusted: bool) -> Registry:
        """With the registrations that a definition brings. A caller's may not add code or reach new hosts."""
        added = Registry.parse(document, self.root, self, "registry")
        for key, entry in list(added.entries.items()):
            known = self.entries.get(key)
            if known and (known.type, known.config) == (entry.type, entry.config):
                del added.entries[key]  # a client that sends the operator's own entry back
            elif trusted:
                continue
            elif entry.type == "endpoint":
                from node_engine.net import check_host

                check_host(entry.config.endpoint or "", options.allowed_hosts)
            elif not options.allow_code:
                raise TrustError(
                    f"registry: '{key}' would run code from the caller. Put it in the service's own {FILE}, "
                    "or start the service with --allow-code."
                )
        return added

    def _build(self, entry: Registration) -> Implementation:
        config = entry.config
        if entry.type == "endpoint":
            from node_engine.components.remote import Remote

            return Implementation(entry.key, Remote(entry), entry.type)
        root = self.root or str(Path.cwd())
        # The original also finds a root's modules in its `components` folder.
        folder = self.folder = self.folder or Folder.at(root, str(Path(root, "components")))
        if entry.type == "code":
            module = folder.source(config.code or "", f"the code of '{entry.key}'")
        else:
            module = folder.module(config.module or "")
        target = attribute(module, config.class_ or "", f"The {entry.type} of '{entry.key}'")
        return Implementation(entry.key, target, entry.type)


_given: dict[int, Implementation] = {}  # by identity, which the implementation's own reference keeps valid


def _adapted(name: str, target: Any) -> Implementation:
    if id(target) not in _given:
        if len(_given) > 1024:
            _given.clear()
        _given[id(target)] = Implementation(name, target)
    return _given[id(target)]


_roots: dict[str, tuple[object, Registry]] = {}


def registry_at(root: str | None) -> Registry:
    """The root's registry as it is now: an edit to the file or to its modules takes effect at once."""
    path = f"{root}{os.sep}{FILE}"
    if root is None or (version := stamp(path)) is None:
        return _standard(root)
    seen, registry = _roots.get(root, (None, None))
    if not registry or seen != version or (registry.folder and registry.folder.changed()):
        from node_engine.files import read_document

        registry = Registry.parse(read_document(Path(path)), root, None, path)
        _roots[root] = version, registry
    return registry


@cache
def _standard(root: str | None) -> Registry:
    return Registry((), root, None)
