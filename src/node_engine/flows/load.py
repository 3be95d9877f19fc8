"""Turns any reference to a flow into a `Flow`, and decides how far to trust it."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from msgspec.structs import replace

from node_engine.core.errors import DefinitionError, TrustError, suggest
from node_engine.core.flow import Flow, Origin
from node_engine.core.options import Options
from node_engine.core.sources import Reading
from node_engine.core.values import Json

# Each has `load(definition, origin, options) -> Flow`, and is imported only when it is needed.
KINDS = {
    "steps": "node_engine.flows.steps",
    "board": "node_engine.flows.boards",
    "code": "node_engine.flows.code",
    "dag": "node_engine.flows.dag",
}
FOLDER_FILES = ("flow.dag.yaml", "flow.flex.yaml", "flow.dag.yml", "flow.flex.yml")

_ENTRY = re.compile(r"[^\W\d][\w.-]*:[^\W\d][\w.]*")
_URL = re.compile(r"(file|https?):", re.IGNORECASE)
_modules: dict[str, Any] = {}


def kind_of(definition: Json) -> str | None:
    if not isinstance(definition, dict):
        return None
    if "flow" in definition:
        return "steps"
    if "entry" in definition or "prompty" in definition:
        return "code"
    if "nodes" in definition:
        return "dag" if "edges" not in definition and definition.keys() & {"inputs", "outputs"} else "board"
    return None


def is_entry(reference: str) -> bool:
    """Whether it is `module:Name`, and not a path or URL."""
    return bool(_ENTRY.fullmatch(reference)) and not _URL.match(reference)


def build(definition: Json, origin: Origin, options: Options) -> Flow:
    kind, place = kind_of(definition), origin.url or "The definition"
    if not kind:
        keys = definition if isinstance(definition, dict) else ()
        hint = next(filter(None, (suggest(str(key), ("flow", "nodes", "entry")) for key in keys)), "")
        raise DefinitionError(
            f"{place} is not a flow. A step flow has `flow`, a board has `nodes` and `edges`, "
            f"a DAG has `nodes` and `outputs`, and a class or function flow has `entry`.{hint}"
        )
    if kind in ("code", "dag") and not origin.trusted:
        raise TrustError(f"{place} names Python code, so it must be a file of the operator's own.")
    flow: Flow = _kind(kind).load(definition, origin, options)
    return flow


def _kind(kind: str) -> Any:
    return _modules.get(kind) or _modules.setdefault(kind, import_module(KINDS[kind]))


def load_at_once(reference: Any, options: Options, holder: Flow | None = None, trusted: bool = True) -> Flow | str:
    """The flow, or else the URL that has to be fetched for it."""
    if isinstance(reference, dict):
        root = options.root or (holder.root if holder else os.getcwd())  # noqa: PTH109 (hot)
        return build(reference, Origin(holder.url if holder else None, root, trusted, holder), options)
    if isinstance(reference, Flow):
        return reference
    if not isinstance(reference, (str, os.PathLike)):
        if not callable(reference):
            raise DefinitionError(f"A flow is a path, URL, dict, function or class, not {reference!r:.80}.")
        flow: Flow = _kind("code").from_object(reference, options)
        return flow
    if isinstance(reference, str) and is_entry(reference):
        url = holder.url if holder and holder.url else Path.cwd().as_uri() + "/"
        return build({"entry": reference}, Origin(url, options.root or str(Path.cwd()), trusted), options)
    url = locate(reference, options, holder)
    if not url.startswith("file:"):
        return url
    path = path_of(url)
    if not trusted:
        _require_inside(path, options.root, str(reference))
    return url if options.loader else _part(_load_file(path, options, holder), url)


async def load(reference: Any, options: Options, holder: Flow | None = None, trusted: bool = True) -> Flow:
    if holder and options.init is not None:  # it is meant for the top flow alone
        options = replace(options, init=None)
    found = load_at_once(reference, options, holder, trusted)
    if isinstance(found, Flow):
        return found
    url = urldefrag(found).url
    reading = Reading(url, holder is not None)
    definition = reading.past or await _fetch(url, options, holder, trusted)
    flow = build(definition, Origin(url, options.root, url.startswith("file:")), options)
    reading.keep(flow)
    return _part(flow, found)


def locate(reference: "str | os.PathLike[str]", options: Options, holder: Flow | None = None) -> str:
    """An absolute URL. A relative reference starts from its holder's file, or else from the root or here."""
    text = os.fspath(reference)
    if _URL.match(text):
        return text if text.startswith(("file:", "http")) else urlsplit(text).geturl()
    if holder and holder.url and isinstance(reference, str):
        return urljoin(holder.url, text)
    base = Path(options.root) if options.root and (holder or not Path(text.partition("#")[0]).exists()) else Path()
    name, mark, fragment = (text, "", "") if (base / text).exists() else text.partition("#")
    return Path(os.path.abspath(base / Path(name).expanduser())).as_uri() + mark + fragment  # noqa: PTH100


def path_of(url: str) -> Path:
    path = unquote(urlsplit(url).path)
    if "\0" in path:
        raise DefinitionError(f"{url!r} is not a valid path.")
    return Path(path[1:] if os.name == "nt" else path)


def read_definition(path: Path) -> Json:
    from node_engine.files import read_document, read_text

    return {"prompty": read_text(path)} if path.suffix == ".prompty" else read_document(path)


def _load_file(path: Path, options: Options, holder: Flow | None) -> Flow:
    if path.is_dir():
        found = next((path / name for name in FOLDER_FILES if (path / name).is_file()), None)
        if not found:
            raise DefinitionError(f"The folder {path} has no flow.flex.yaml or flow.dag.yaml. Name a flow's file.")
        path = found
    elif path.suffix == ".py":
        raise DefinitionError(
            f"{path.name} is Python. In its folder, name the function or class too, as {path.stem}:Name, "
            "or give it a flow.flex.yaml with `node-engine flow save`."
        )
    near = (folder for folder in path.parents[:2] if (folder / "registry.json").is_file())
    root = options.root or next(near, None) or (holder and holder.root) or path.parent
    reading = Reading(path.as_uri(), holder is not None)
    definition = reading.past or read_definition(path)
    flow = build(definition, Origin(reading.url, str(root), True), options)
    reading.keep(flow)
    return flow


def _part(flow: Flow, url: str) -> Flow:
    return flow.part(unquote(fragment)) if (fragment := urldefrag(url).fragment) else flow


def _require_inside(path: Path, root: str | None, reference: str) -> None:
    real, top = path.resolve(), Path(root or "").resolve()
    if not root or not real.is_relative_to(top) or any(part[0] == "." for part in real.relative_to(top).parts):
        raise TrustError(f"'{reference}' is outside the root folder or hidden, so a caller may not use it.")


async def _fetch(url: str, options: Options, holder: Flow | None, trusted: bool) -> Json:
    from node_engine import net
    from node_engine.files import MAX_BYTES, parse_document

    allowed = None
    if not trusted and not url.startswith("file:"):
        # A board from the web may load its neighbours: whoever named it chose that host.
        home = urlsplit(holder.url or "" if holder else "")
        port = home.port or {"http": 80, "https": 443}.get(home.scheme)
        allowed = [*options.allowed_hosts, *([f"{home.hostname}:{port}"] if port else [])]
        net.check_host(url, allowed)
    if options.loader:
        try:
            return await options.loader(url)
        except Exception as error:
            raise DefinitionError(f"Cannot load {url}: {error!r}") from error
    if allowed is None:  # even a trusted address does not get to choose where it redirects
        start = urlsplit(url)
        allowed = [
            *options.allowed_hosts,
            f"{start.hostname}:{start.port}" if start.port else start.hostname or "",
        ]
    async with net.request("GET", url, allowed=allowed) as response:
        if response.status != 200:
            raise DefinitionError(f"Cannot load {url}: the server answered {response.status}.")
        return parse_document(await net.read_body(response, MAX_BYTES), url.partition("?")[0])
