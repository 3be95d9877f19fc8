"""The user's stored connections: a JSON file each, which only its owner can read."""

import os
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from node_engine.core.errors import DefinitionError, NotFoundError, StoreError, suggest
from node_engine.core.values import Json, Values, encode
from node_engine.files import read_document, read_text
from node_engine.importing import stamp
from node_engine.models.connections import HIDDEN, TYPES, Connection, CustomConnection

VERSION = 1

_NAME = re.compile(r"\w[\w .-]{0,59}")
_DATES = ("created_date", "last_modified_date")
# What files and printed connections hold in place of a secret, such as `<user-input>`.
_STAND_IN = re.compile(rf"<[^<>]*>|{re.escape(HIDDEN)}")


# Set in a process that has none of the user's files, such as a cluster's worker. It stands for `look_up` over there.
source: Callable[[str], Json] | None = None


def folder() -> Path:
    return Path(os.environ.get("NODE_ENGINE_HOME") or "~/.node-engine").expanduser() / "connections"


def connection_names() -> list[str]:
    return sorted(file.stem for file in folder().glob("*.json"))


def look_up(name: str) -> Json:
    """A connection's document, secrets included, or None. `$NAME` gives a variable, if it sets up a model."""
    if name.startswith("$"):
        value = _variable(name[1:]) if re.fullmatch(r"\$\w+", name, re.ASCII) else ""
        return value if name.startswith(("$OPENAI_", "$AZURE_OPENAI_")) or "endpoint|" in value.lower() else None
    if not _NAME.fullmatch(name) or not (file := folder() / f"{name}.json").is_file():
        return None
    document = read_document(file)
    if not isinstance(document, dict) or document.pop("version", None) != VERSION:
        raise StoreError(f"{file} is not a connection of format {VERSION}. Upgrade Node Engine, or delete it.")
    return document


def _variable(name: str) -> str:
    """From the environment, or else from the `.env` here, which a library must not load into the environment."""
    if name in os.environ or not (version := stamp(".env")):
        return os.environ.get(name, "")
    return _env_file(Path(".env").absolute(), version).get(name) or ""


@lru_cache(maxsize=8)
def _env_file(file: Path, version: object) -> Values:
    from io import StringIO

    from dotenv import dotenv_values

    return {} if file.is_dir() else dict(dotenv_values(stream=StringIO(read_text(file))))


def model_variable(name: str) -> str | None:
    value = look_up(f"${name}") or (source and source(f"${name}"))
    return str(value) if value else None


def find_connection(name: str) -> Connection | None:
    if not _NAME.fullmatch(name) or not (document := (source or look_up)(name)):
        return None
    connection = parse_connection(document, f"The connection '{name}'")
    connection.created_date, connection.last_modified_date = map(document.get, _DATES)
    return connection


def get_connection(name: str) -> Connection:
    if connection := find_connection(name):
        return connection
    raise _not_found(name)


def list_connections() -> list[Connection]:
    return [get_connection(name) for name in connection_names()]


def save_connection(connection: Connection) -> Connection:
    """Create or replace it. A stand-in such as `******` keeps the secret that is stored."""
    import tempfile

    name = connection.name or ""
    if not _NAME.fullmatch(name):
        raise DefinitionError(f"A connection needs a name of up to 60 letters, digits and `_ - .`, not '{name}'.")
    earlier = find_connection(name)
    for key in stand_ins(connection):
        if not earlier or key not in earlier.secrets:
            flag = key if connection.FIELDS else f"secrets.{key}"
            raise DefinitionError(f"The secret '{key}' of '{name}' is only a stand-in. Give it with --set {flag}=…")
        setattr(connection, key, earlier.secrets[key])
    connection.last_modified_date = datetime.now(UTC).isoformat()
    connection.created_date = earlier.created_date if earlier else connection.last_modified_date
    try:
        for each in (folder().parent, folder()):
            each.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder(), delete=False) as file:  # made for its owner only
            file.write(encode({"version": VERSION} | connection.to_dict(reveal=True)))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(folder() / f"{name}.json")
    except OSError as error:
        raise StoreError(f"Cannot save to {folder()}: {error.strerror}. NODE_ENGINE_HOME moves that folder.") from None
    return get_connection(name)


def delete_connection(name: str) -> None:
    if name not in connection_names():
        raise _not_found(name)
    (folder() / f"{name}.json").unlink(missing_ok=True)


def stand_ins(connection: Connection) -> list[str]:
    return [key for key, secret in connection.secrets.items() if _STAND_IN.fullmatch(str(secret))]


def read_connection_file(file: Path) -> Values:
    """Its fields. Every line of a `.env` file is a secret of a custom connection."""
    if file.name.endswith(".env"):
        return {"type": "custom", "secrets": dict(_env_file(file.absolute(), stamp(str(file))))}
    if not isinstance(document := read_document(file), dict):
        raise DefinitionError(f"{file} must hold a connection: `name`, `type` and that type's fields.")
    return document


def parse_connection(document: Values, place: str) -> Connection:
    """From the fields of a connection file."""
    given = {key: value for key, value in document.items() if key not in ("$schema", "module", *_DATES)}
    kind = _type_named(str(given.pop("type", "")), place)
    if kind is not CustomConnection:
        return kind(**_texts(given, place))
    for key in given.keys() - {"name", "configs", "secrets", "custom_type", "package", "package_version"}:
        raise DefinitionError(f"{place}: a custom connection keeps '{key}' under `configs` or `secrets`.")
    secrets, configs = (_texts(given.get(part) or {}, f"{place}: {part}") for part in ("secrets", "configs"))
    return CustomConnection(secrets, configs, name=str(given.get("name") or ""))


def _type_named(name: str, place: str) -> type[Connection]:
    """`azure_open_ai`, `azure_openai` and `AzureOpenAI` are one type."""
    for known, kind in TYPES.items():
        if known.replace("_", "") == name.replace("_", "").lower():
            return kind
    hint = suggest(name, TYPES) or f" The types are: {', '.join(TYPES)}."
    raise DefinitionError(f"{place}: {f'there is no type {name!r}' if name else '`type` is missing'}.{hint}")


def _texts(values: Json, place: str) -> Values:
    if not isinstance(values, dict):
        raise DefinitionError(f"{place} must hold names and their values.")
    for key, value in values.items():
        if isinstance(value, (dict, list)):
            raise DefinitionError(f"{place}: '{key}' must be text. Put it in quotes.")
    return {key: None if value is None else str(value) for key, value in values.items()}


def _not_found(name: str) -> NotFoundError:
    hint = suggest(name, connection_names()) or " Create it with: node-engine connection create -f FILE"
    return NotFoundError(f"There is no connection '{name[:100]}'.{hint}")
