"""For a package whose names are each imported on first use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(namespace: dict[str, Any], modules: dict[str, str]) -> tuple[list[str], Callable[[str], Any]]:
    """Its `__all__` and `__getattr__`. `modules` gives, for each of ours, the names that it holds."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module '{namespace['__name__']}' has no attribute '{name}'")
        value = namespace[name] = getattr(import_module(f"node_engine.{homes[name]}"), name)
        return value

    return sorted(homes), find
