"""Puts the protocols together as one ASGI application."""

from importlib import import_module

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from node_engine.client.messages import RUN_HEADER
from node_engine.service.guard import Access, Guard
from node_engine.service.routing import Endpoint
from node_engine.service.state import Service

# The files that have `routes`. Paths are tried in this order.
PROTOCOLS = (
    "steps",
    "score",
    "runs",
    "flows",
    "batches",
    "openai",
    "mcp",
    "chats",
    "pages",
    "about",
)


def endpoints() -> list[Endpoint]:
    return [each for name in PROTOCOLS for each in import_module(f"node_engine.service.{name}").routes]


def create_app(service: Service, access: Access) -> ASGIApp:
    known = endpoints()
    routes = [Route(each.path, each, methods=[each.method], name=each.handler.__name__) for each in known]
    public = [route.path_regex for route, each in zip(routes, known, strict=True) if each.public]
    inner: ASGIApp = Guard(Router(routes, lifespan=service.lifespan), access, public)
    if access.origins:
        exposed = [RUN_HEADER, "Link"]
        inner = CORSMiddleware(inner, access.origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope["service"], scope["endpoints"] = service, known
        await inner(scope, receive, send)

    return app
