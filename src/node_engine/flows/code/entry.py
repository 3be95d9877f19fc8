"""The user's function, class or instance: finding it, and seeing what it takes."""

import inspect
import sys
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from node_engine.core.errors import DefinitionError
from node_engine.flows.code.spec import Bound, Spec
from node_engine.flows.common.parameters import Signature, is_async
from node_engine.importing import Folder, attribute


class Entry:
    def __init__(self, target: Any) -> None:
        self.target = target
        self.is_class = inspect.isclass(target)
        self.is_function = inspect.isroutine(target) or isinstance(target, partial)
        named = target if self.is_class or self.is_function else type(target)
        self.named = getattr(named, "func", named)
        self.name: str = getattr(self.named, "__name__", "flow")
        if not (self.is_function or any("__call__" in vars(each) for each in named.__mro__)):
            raise DefinitionError(f"'{self.name}' cannot be a flow. Use a function, or a class with __call__.")
        if any(each.__module__ == "node_engine.models.prompty" for each in type(target).__mro__):
            raise DefinitionError(
                "A loaded prompty does not say what inputs it takes. Give the path of its file as the flow, "
                "or a function that names the inputs and calls it."
            )
        function, self.signature = (target, Signature(target)) if self.is_function else self._method("__call__")
        self.is_async = is_async(function)
        self.aggregates = hasattr(target, "__aggregate__")
        self.summary = (self.named.__doc__ or "").strip().partition("\n")[0]

    def _method(self, name: str) -> tuple[Any, Signature]:
        method = getattr(self.target, name)
        static = isinstance(inspect.getattr_static(self.target, name), (staticmethod, classmethod))
        return method, Signature(method, unbound=self.is_class and not static)

    @cached_property
    def constructor(self) -> Signature:
        return Signature(self.target if self.is_class else lambda: None)

    def check_aggregate(self) -> None:
        if self.aggregates and len(names := self._method("__aggregate__")[1].parameters) != 1:
            raise DefinitionError(
                f"{self.name}.__aggregate__ takes ({', '.join(['self', *names])}). "
                "It must take (self, results), where `results` is the list of the lines' results."
            )


def find(spec: Spec, home: Path) -> Entry:
    module_name, colon, name = (part.strip() for part in spec.entry.partition(":"))
    if not (module_name and colon and name):
        raise DefinitionError(f"The entry '{spec.entry}' must be written as module:function or module:Class.")
    source = spec.bound.source if spec.bound else "file"
    if source == "memory":
        raise DefinitionError(
            f"'{name}' was given as an object that cannot be imported. Pass it again: open_run(run, flow=...)."
        )
    module_name = module_name.removesuffix(".py").replace("/", ".")
    found: Any = (source == "module" and _imported(module_name, home)) or Folder.at(str(home)).module(module_name)
    for part in name.split("."):
        found = attribute(found, part, f"The module '{module_name}'")
    return Entry(found)


def _imported(name: str, home: Path) -> ModuleType | None:
    """The module as the program itself has it, where it does."""
    file = home.joinpath(*name.split("."))
    for module in (sys.modules.get(name), sys.modules["__main__"]):
        if (path := getattr(module, "__file__", None)) and Path(path).absolute().with_suffix("") == file:
            return module
    return import_module(name) if str(home) in sys.path and name not in sys.modules else None


def locate(entry: Entry) -> tuple[Spec, str]:
    """How another process could find an object: its `module:Name`, and the URL of its import root."""
    name = getattr(entry.named, "__qualname__", entry.name)
    module = sys.modules.get(getattr(entry.named, "__module__", ""))
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not (module and (file := getattr(module, "__file__", None))):
        return Spec(entry=f"__main__:{name}", bound=Bound(source="memory")), Path.cwd().as_uri() + "/"
    path = Path(file).absolute().with_suffix("")
    path = path.parent if path.name == "__init__" else path
    full = module.__spec__.name if module.__spec__ else path.name
    parts = full.split(".")[full.startswith("_node_engine") :]
    if tuple(parts) != path.parts[-len(parts) :]:
        parts = [path.name]
    bound = Bound(source="module" if found is entry.target else "memory")
    return Spec(entry=f"{'.'.join(parts)}:{name}", bound=bound), path.parents[len(parts) - 1].as_uri() + "/"
