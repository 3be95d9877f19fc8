"""Serves the browser pages, and does for them what is better done in Python."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from node_engine import __version__, web
from node_engine.components.registry import STANDARD
from node_engine.core.errors import EngineError, NotFoundError
from node_engine.core.flow import Origin, Outline
from node_engine.core.options import Options
from node_engine.core.threads import in_thread
from node_engine.core.values import Json, Values, digest
from node_engine.flows.load import build, kind_of
from node_engine.inspect.exports import read_export
from node_engine.runs.view import view
from node_engine.service.catalog import Elsewhere
from node_engine.service.routing import Call, Routes
from node_engine.web import layout, markdown

routes = Routes()

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# With Trusted Types required and no policy allowed, the browser itself refuses to turn any text into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Welcome(Struct):
    """`served` is the name of the flow at /score, and is told only to those who may call it."""

    version: str
    needs_token: bool
    served: str | None


class Definition(Struct):
    definition: Json


class Texts(Struct):
    texts: list[str]


class Opened(Struct):
    """An export as /runs/{run} and /runs/{run}/events would give it. Breadboard's exports have no `run`."""

    run: Values | None
    events: list[Values]


@cache
def _files() -> dict[str, tuple[bytes, str, str]]:
    """Content, type and tag, by name. Nothing else can be asked for."""
    top = Path(web.__file__).with_name("static")
    read = ((path, path.read_bytes()) for path in top.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(top).as_posix(): (data, _TYPES[path.suffix], f'"{digest(data)}"') for path, data in read}


@routes.add("GET", "/", public=True, documented=False)
async def index(call: Call) -> Response:
    return await static(call, "index.html")


@routes.add("GET", "/static/{name:path}", public=True, documented=False)
async def static(call: Call, name: str) -> Response:
    if name not in _files():
        raise NotFoundError(f"The pages have no file '{name:.200}'.")
    data, media, tag = _files()[name]
    if call.headers.get("if-none-match") == tag:
        return Response(None, 304, _HEADERS | {"ETag": tag})
    return Response(data, 200, _HEADERS | {"ETag": tag}, media)


@routes.add("GET", "/pages/welcome", public=True)
async def welcome(call: Call) -> Welcome:
    """Whether this request lacks the service's token, and which flow is served."""
    refused, flow = bool(call.scope.get("lacks_token")), call.service.flow
    return Welcome(__version__, refused, flow.name if flow and not refused else None)


@routes.add("GET", "/pages/definitions/{path:path}")
async def get_definition(call: Call, path: str) -> Definition:
    """A flow's definition, as a run of it would record it."""
    return Definition((await call.service.catalog.get(path)).definition)


@routes.add("POST", "/pages/outline")
async def outline_definition(call: Call, body: Definition) -> Outline:
    """The nodes and edges of a definition. It is empty if they cannot be known without running code."""
    return await in_thread(_outline, body.definition, call.service.options)


@routes.add("POST", "/pages/layout")
async def lay_out(call: Call, body: layout.Graph) -> layout.Drawing:
    """Where to draw the nodes and edges of a graph."""
    return await in_thread(layout.layout, body)


@routes.add("POST", "/pages/markdown")
async def render_markdown(call: Call, body: Texts) -> list[list[markdown.Element | str]]:
    """Each text as a tree of elements. HTML in it stays text, and an image becomes a link."""
    return await in_thread(lambda: [markdown.render(text) for text in body.texts])


@routes.add("POST", "/pages/export")
async def open_export(call: Call, body: Values) -> Opened:
    """Read an exported run, ours or Breadboard's. Nothing is stored, and nothing is run."""
    export = await in_thread(read_export, body)
    return Opened(view(export.info) if export.info else None, [event.to_dict() for event in export.events])


def _outline(definition: Json, options: Options) -> Outline:
    """The definition may come from anyone's export, so none of its components is looked for."""
    kind = kind_of(definition)
    try:
        if kind == "dag":
            from node_engine.flows import dag

            return dag.outline(definition)
        if kind == "steps":
            stand_ins = {name: Elsewhere for name in _names(definition["flow"]) if name not in STANDARD}
            definition, options = definition | {"registry": None}, replace(options, components=stand_ins)
        return build(definition, Origin(None, None, False), options).outline()
    except EngineError:
        return Outline([], [])


def _names(value: Json) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        yield value["name"]
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _names(each)
