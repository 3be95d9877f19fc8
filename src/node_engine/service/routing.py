"""Declares routes. A handler's annotations both check its requests and describe it in /openapi.json.

A handler takes a `Call`, then any of: the path's parameters by name, `query` and `body`.
It returns a `Response`, or a value to send as JSON.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from node_engine.client.messages import JSON, Failure
from node_engine.files import as_type
from node_engine.service.state import Service
from node_engine.service.wire import error_reply, parse_json, read_body, reply

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


class Call(Request):
    @property
    def service(self) -> Service:
        service: Service = self.scope["service"]
        return service

    @property
    def passed_headers(self) -> dict[str, str]:
        """What `request_headers()` gives the flow."""
        return dict(self.headers.items())


@dataclass
class Endpoint:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    takes: Any = None  # the body's type, for a handler that reads the body itself
    gives: Any = None  # the reply's type, for a handler that makes its own response
    fails: Any = Failure  # the type of an error's body, for a protocol that has its own
    media: tuple[str, ...] = (JSON,)
    headers: tuple[str, ...] = ()  # those of the request that it reads
    public: bool = False  # needs no token
    documented: bool = True
    hints: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.hints = get_type_hints(self.handler)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            result = await self._handle(Call(scope, receive, send))
            response = result if isinstance(result, Response) else reply(result)
        except ClientDisconnect:
            return
        except Exception as error:
            response = error_reply(error)
        await response(scope, receive, send)

    async def _handle(self, call: Call) -> Any:
        arguments = dict(call.path_params)
        if kind := self.hints.get("query"):
            given = dict(call.query_params) if call.scope["query_string"] else {}
            arguments["query"] = as_type(given, kind, "The query", strict=False)
        if kind := self.hints.get("body"):
            arguments["body"] = as_type(await parse_json(await read_body(call) or b"{}"), kind, "The request body")
        return await self.handler(call, **arguments)


class Routes(list[Endpoint]):
    """Each file of routes has one, named `routes`. Keywords are fields of `Endpoint`."""

    def add(self, method: str, path: str, **details: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Endpoint(method, path, handler, **details))
            return handler

        return register
