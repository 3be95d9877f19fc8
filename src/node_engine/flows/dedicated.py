"""Gives a flow the working directory, import path and environment that its YAML expects.

Only for a process that runs nothing else: `flow test`, `flow serve` and the workers of a batch.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from node_engine.core.flow import Origin
from node_engine.core.options import Options
from node_engine.core.secrets import SHARED
from node_engine.flows import load
from node_engine.flows.common.flow import OVERRIDES, home_of
from node_engine.flows.common.manifest import Manifest, read_manifest
from node_engine.flows.common.secrets import is_secret

_CONNECTION = re.compile(r"\$\{([^{}:]+)\.([^{}.:]+)\}")


@contextmanager
def dedicated(reference: Any, variables: Mapping[str, Any] | None = None) -> Iterator[Any]:
    """Yields the reference in a form that holds in the new working directory. All is put back afterwards.

    `variables` beat the flow's own `environment_variables`, which beat the shell's.
    """
    reference, home, declared = _inspect(reference)
    with ExitStack() as stack:
        stack.callback(OVERRIDES.clear)
        for name, value in {**declared, **(variables or {})}.items():
            written = "" if value is None else str(value)
            stack.callback(_set, name, os.environ.get(name))
            _set(name, _filled(name, written))
            if secret := is_secret(name, written):
                SHARED.add(name, written)
            if name in (variables or ()):
                OVERRIDES[name] = None if secret else written
        if home:
            stack.enter_context(chdir(home))
        if home and str(home) not in sys.path:
            # Last, so that a node called select.py cannot hide a library. The flow's own imports look here first.
            sys.path.append(str(home))
            stack.callback(_forget, str(home))
        yield reference


def root_of(reference: str) -> Path:
    """The root folder for a service of this one flow."""
    if not reference.startswith("file:"):
        return Path.cwd()
    path = load.path_of(reference)
    folder = path if path.is_dir() else path.parent
    return next((each for each in (folder, folder.parent) if (each / "registry.json").is_file()), folder)


def _inspect(reference: Any) -> tuple[Any, Path | None, Mapping[str, Any]]:
    if not isinstance(reference, (str, os.PathLike)):
        return reference, None, {}
    if isinstance(reference, str) and load.is_entry(reference):
        return reference, Path.cwd(), {}
    url = load.locate(reference, Options(load=load.load))
    if not url.startswith("file:"):
        return url, None, {}
    path = load.path_of(url)
    if path.is_dir():
        path = next((path / name for name in load.FOLDER_FILES if (path / name).is_file()), path)
    if path.is_dir() or path.suffix == ".py":  # a recorded run of a `module:Name` or of an object
        return url, path if path.is_dir() else None, {}
    definition = load.read_definition(path)
    if load.kind_of(definition) not in ("code", "dag"):
        return url, None, {}
    manifest = read_manifest(definition, Manifest, str(path))
    return url, home_of(manifest, Origin(path.as_uri(), None, True)), manifest.environment_variables or {}


def _filled(name: str, text: str) -> str:
    if not (match := _CONNECTION.fullmatch(text)):
        return text
    from node_engine.flows.common.connections import value_of

    return value_of(match[1], match[2], name)


def _set(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _forget(home: str) -> None:
    if home in sys.path:
        sys.path.remove(home)
