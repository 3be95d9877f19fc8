"""`${env:NAME}` and `${file:path}` in the files that users write."""

import os
import re
from pathlib import Path

from node_engine.core.errors import DefinitionError
from node_engine.core.values import Json
from node_engine.files import read_document, read_text

_REFERENCE = re.compile(r"\$\{(env|file):([^{}]+)\}", re.IGNORECASE)


def resolve(value: Json, folder: Path | None = None, *, env: bool = True) -> Json:
    """Fill each text that is one reference. Files are read only given a `folder`, and variables only with `env`."""
    if isinstance(value, dict):
        return {key: resolve(item, folder, env=env) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, folder, env=env) for item in value]
    if not isinstance(value, str) or not (match := _REFERENCE.fullmatch(value.strip())):
        return value
    name = match[2].strip()
    if match[1].lower() == "file":
        read = read_document if name.lower().endswith((".json", ".yaml", ".yml")) else read_text
        return read(folder / name) if folder else value
    if env and name not in os.environ:
        raise DefinitionError(f"{match[0]} has no value. Set {name} in the environment.")
    return os.environ[name] if env else value
