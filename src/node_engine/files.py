"""Reads the JSON and YAML documents that users write, and says where one is wrong."""

import json
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from io import BytesIO, StringIO, TextIOWrapper
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from node_engine.core.errors import DefinitionError, LimitError, NotJsonError, suggest
from node_engine.core.values import MAX_NESTING, Json, Values, clone, plain

T = TypeVar("T")

MAX_BYTES = 32 * 2**20
MAX_YAML_VALUES = 1_000_000  # once aliases are expanded

# Slips that the parsers' own words do not name. Each is matched where the parser gave up.
_SLIPS = {
    r" *```": "Remove the ``` lines around it.",
    r"[“”]": 'Use straight quotes (") around names and text.',
    r"(.*:)? *\xa0": "Replace the no-break space with a plain one.",
}


def read_bytes(path: Path, limit: int | None = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit and limit + 1)
    except FileNotFoundError:
        near = (each.name for each in path.parent.glob("*"))
        raise DefinitionError(f"There is no file {path}.{suggest(path.name, near)}") from None
    except OSError as error:
        raise DefinitionError(f"Cannot read {path}: {error.strerror}.") from None
    if limit and len(data) > limit:
        raise LimitError(f"{path} is larger than {limit >> 20} MB. Keep large data in a file of its own.")
    return data


def read_text(path: Path) -> str:
    try:
        return TextIOWrapper(BytesIO(read_bytes(path)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise DefinitionError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_document(path: Path, limit: int | None = MAX_BYTES) -> Json:
    return parse_document(read_bytes(path, limit), str(path))


def read_values(path: Path) -> Values:
    """Named values, such as a flow's inputs: a JSON or YAML object, or the first row of a JSONL file."""
    if path.suffix.lower() == ".jsonl":
        document = parse_document(read_text(path).strip().partition("\n")[0], str(path))
    else:
        document = read_document(path)
    if not isinstance(document, dict):
        raise DefinitionError(f'{path} must hold one object, such as {{"name": "value"}}.')
    return document


def load_env(folder: Path) -> None:
    """Set the variables of the folder's `.env` that are not set already."""
    if not (file := folder / ".env").is_file():
        return
    from dotenv import load_dotenv
    from dotenv.parser import parse_stream

    text = read_text(file)
    # A line that was skipped could send a key to the default host. None is quoted, as it may hold that key.
    for entry in parse_stream(StringIO(text)):
        written = entry.original.string
        if entry.error or "\0" in written:
            line = entry.original.line + written.removesuffix(written.lstrip()).count("\n")
            raise DefinitionError(f'{file}, line {line}: write this as NAME=value or NAME="value", or start it with #.')
    try:
        load_dotenv(stream=StringIO(text))
    except UnicodeEncodeError:
        raise DefinitionError(f"{file} holds letters that this locale lacks. Set PYTHONUTF8=1.") from None


def parse_document(data: bytes | str, name: str) -> Json:
    """YAML if `name` ends like it, else JSON."""
    if name.lower().endswith((".yaml", ".yml")):
        return parse_yaml(data, name)
    try:
        return _checked(json.loads(data), name)
    except json.JSONDecodeError as error:
        place = f"{name}, line {error.lineno}, column {error.colno}"
        raise DefinitionError(f"{place}: this is not valid JSON ({error.msg}).{_json_hint(error)}") from None
    except UnicodeDecodeError:
        raise DefinitionError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise LimitError(f"{name} is nested more than {MAX_NESTING} deep, or holds a huge number.") from None


def parse_yaml(data: bytes | str, name: str) -> Json:
    return clone(_parsed_yaml(data, name))


@lru_cache(maxsize=1)  # a command reads its flow twice: for the environment, and then to load it
def _parsed_yaml(data: bytes | str, name: str) -> Json:
    import yaml

    try:
        _measure(yaml.parse(data, _yaml_loader()), name)
        return _checked(yaml.load(data, _yaml_loader()), name)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{name}, line {mark.line + 1}, column {mark.column + 1}" if mark else name
        hint = _yaml_hint(data, mark.line) if mark else ""
        raise DefinitionError(f"{place}: this is not valid YAML ({error.problem}).{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise DefinitionError(f"{name} is not valid YAML in UTF-8: {error}") from None


def as_type(document: Json, kind: type[T], name: str, *, strict: bool = True) -> T:
    """The document as `kind`, or an error that names the field. Unless `strict`, "3" will do for 3."""
    try:
        return msgspec.convert(document, kind, strict=strict)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`").replace("`$[", "`[")
        unknown = re.search("unknown field `(.*?)`", message)
        hint = suggest(unknown[1], _field_names(msgspec.inspect.type_info(kind))) if unknown else ""
        raise DefinitionError(f"{name}: {message}.{hint}") from None


def _json_hint(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 80]
    if not rest:
        return " It ends too early." if before else " It is empty."
    # Python points at the bracket after such a comma, or from 3.13 on at the comma.
    if re.match(r",\s*[]}]", before[-1:] + rest) or re.match(r",\s*[]}]", rest):
        return " Remove the comma after the last item."
    if rest.startswith(("//", "/*", "#")):
        return " JSON has no comments. Remove this one."
    return _slip(rest[:3])


def _yaml_hint(data: bytes | str, number: int) -> str:
    lines = (data if isinstance(data, str) else data.decode("utf-8-sig", "replace")).splitlines()
    line = lines[number] if number < len(lines) else ""
    if re.match(r" *\t", line):
        return " Indent with spaces, not tabs."
    # A key with the wrong space after it is read as text, and the parser trips on the next line.
    return _slip(line) or _slip("".join(lines[number - 1 : number]))


def _slip(text: str) -> str:
    return next((f" {hint}" for pattern, hint in _SLIPS.items() if re.match(pattern, text)), "")


def _field_names(info: Any, depth: int = 4) -> Iterable[str]:
    inner = [*getattr(info, "types", ()), *filter(None, [getattr(info, "item_type", None)])]
    for field in getattr(info, "fields", ()):
        yield field.encode_name
        inner.append(field.type)
    for each in inner if depth else ():
        yield from _field_names(each, depth - 1)


def _checked(document: Any, name: str) -> Json:
    try:
        return plain(document, "the document")
    except NotJsonError as error:
        raise DefinitionError(f"{name}: {error}") from None


def _measure(events: Iterable[Any], name: str) -> None:
    """Refuse deep nesting and alias bombs before anything is built."""
    import yaml

    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in events:
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if total > MAX_YAML_VALUES or len(opened) > MAX_NESTING:
            raise LimitError(f"{name} holds over {MAX_YAML_VALUES:,} values, or is nested over {MAX_NESTING} deep.")


@cache
def _yaml_loader() -> Any:
    """YAML 1.2, as Prompt flow reads it: `yes`, `no`, `12:30` and dates are text, and `010` is ten."""
    import yaml

    def mapping(loader: Any, node: Any) -> Json:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key '{key.value}' appears twice"
                    raise yaml.constructor.ConstructorError(None, None, problem, key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return loader.construct_mapping(node, deep=True)

    base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    loader: Any = type("Loader", (base,), {"yaml_implicit_resolvers": {}})
    for tag, pattern in {
        "null": "~|null|Null|NULL|",
        "bool": "true|True|TRUE|false|False|FALSE",
        "int": "[-+]?[0-9]+",
        "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
        "merge": "<<",
    }.items():
        loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$"), None)
    loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
    loader.add_constructor("tag:yaml.org,2002:map", mapping)
    return loader
