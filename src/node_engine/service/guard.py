"""Decides who may call: those with the token if there is one, and never a web page that was not allowed."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from hmac import compare_digest

from msgspec import Struct
from starlette.types import ASGIApp, Receive, Scope, Send

from node_engine.service.wire import Refusal, error_reply

# Names that no web page can point at us. A page on any other could, by changing its own DNS record.
_FIXED_HOST = re.compile(rb"(([a-z0-9-]+\.)*localhost|\d+\.\d+\.\d+\.\d+|\[[0-9a-f:.]+\])(:\d+)?", re.IGNORECASE)


class Access(Struct, frozen=True):
    token: str | None = None
    names: Sequence[str] = ()  # that the service is reached by, such as `flows.example` or `*.example`
    origins: Sequence[str] = ()  # of the web pages that may call it, or `*`


class Guard:
    def __init__(self, app: ASGIApp, access: Access, public: Sequence[re.Pattern[str]]) -> None:
        self._app, self._access, self._public = app, access, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan":
            try:
                self._check(scope)
            except Refusal as refusal:
                app = error_reply(refusal)
        await app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"localhost")
        if origin := headers.get(b"origin"):
            self._check_origin(origin.decode("latin-1").lower(), host.decode("latin-1").lower())
        if self._access.token:  # a page that points its name at us still lacks this
            self._check_token(scope, headers.get(b"authorization", b""), self._access.token)
        elif not _FIXED_HOST.fullmatch(host):
            self._check_name(host.decode("latin-1").lower().partition(":")[0])

    def _check_origin(self, origin: str, host: str) -> None:
        allowed = self._access.origins
        if origin.partition("://")[2] != host and origin not in allowed and "*" not in allowed:
            raise Refusal(403, f"Pages of {origin} may not call this service. Allow them with --allow-origin.")

    def _check_name(self, name: str) -> None:
        if not any(fnmatchcase(name, pattern.lower()) for pattern in self._access.names):
            raise Refusal(403, f"This service does not answer to the name {name}. Add it with --server-name.")

    def _check_token(self, scope: Scope, given: bytes, token: str) -> None:
        scheme, _, value = given.partition(b" ")
        if scheme.lower() == b"bearer" and compare_digest(value.strip(), token.encode()):
            # Flows can read the headers, and this one is not theirs.
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"authorization"]
        elif any(pattern.match(scope["path"]) for pattern in self._public):
            scope["lacks_token"] = True  # the pages then ask for it
        else:
            message = "Send the service's NODE_ENGINE_TOKEN in the header `Authorization: Bearer <token>`."
            raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})
