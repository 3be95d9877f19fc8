"""The base of the flows that are a folder of Python code."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from node_engine.core.errors import InputError
from node_engine.core.flow import Flow, Origin
from node_engine.core.scope import Scope
from node_engine.core.secrets import SHORT
from node_engine.core.values import Values
from node_engine.files import read_values
from node_engine.flows.common.manifest import Manifest, folder_of
from node_engine.flows.common.secrets import KEY_NAME

# The variables that a dedicated process was given by its caller. A secret's value is None.
OVERRIDES: dict[str, str | None] = {}


def home_of(manifest: Manifest, origin: Origin) -> Path:
    """A flow's import root, and the working directory of a process that is dedicated to it."""
    folder = Path(os.path.normpath(folder_of(origin) / (manifest.code or "")))
    if not manifest.additional_includes:
        return folder
    from node_engine.flows.common.includes import staged

    return staged(folder, manifest.additional_includes)


def read_init(init: Any) -> Values | None:
    """A mapping, or the path of a file that holds one."""
    if isinstance(init, (str, os.PathLike)):
        return read_values(Path(init))
    if init is not None and not isinstance(init, Mapping):
        raise InputError(f"init must be a mapping or the path of a JSON file, not a {type(init).__name__}.")
    return dict(init) if init else None


class PythonFlow(Flow):
    def __init__(self, manifest: Manifest, origin: Origin) -> None:
        self.url, self.root = origin.url, origin.root
        self.name, self.description = folder_of(origin).name, manifest.description or ""
        self.home = home_of(manifest, origin)
        # The record leaves out the values that the flow's own file has.
        self._variables = dict.fromkeys(manifest.environment_variables or ()) | OVERRIDES
        self.stored_variables = {"environment_variables": self._variables} if self._variables else {}

    def secret_names(self, inputs: Values) -> Iterable[str]:
        return [name for name, v in inputs.items() if type(v) is str and len(v) >= SHORT and KEY_NAME.search(name)]

    def check_environment(self, scope: Scope) -> None:
        """A shared process never changes its environment, so say what the flow will not find there."""
        if unset := [name for name in self._variables if name not in os.environ]:
            scope.log(
                f"'{self.name}' expects the environment variable {', '.join(unset)}. Set it yourself: "
                "a process shared with other flows ignores a flow's YAML, and a secret is not kept for a resume.",
                "warning",
            )
