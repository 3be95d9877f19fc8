"""All outgoing HTTP: one connection pool for each event loop, and the rule for untrusted callers."""

from __future__ import annotations

import asyncio
import atexit
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from node_engine.core.errors import EngineError, LimitError, TrustError

if TYPE_CHECKING:
    import aiohttp

MAX_BODY = 64 * 2**20
MAX_REDIRECTS = 10

_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncIterator[None]]] = {}


class NetworkError(EngineError):
    """A host could not be reached, or broke off."""


async def session() -> aiohttp.ClientSession:
    """This loop's session. It keeps no cookies, because different callers share it."""
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        import aiohttp

        opened = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=30, sock_read=600),
        )
        closer = _close_with_loop(loop, opened)
        _sessions[loop] = opened, closer
        await anext(closer)
    return _sessions[loop][0]


async def _close_with_loop(loop: asyncio.AbstractEventLoop, opened: aiohttp.ClientSession) -> AsyncIterator[None]:
    """A loop that shuts down closes its async generators: the only hook that it offers."""
    try:
        yield
    finally:
        del _sessions[loop]
        await opened.close()


@atexit.register
def _close_at_exit() -> None:
    """The loops behind blocking calls never shut down."""
    for loop, (opened, _) in list(_sessions.items()):
        if loop.is_running():
            asyncio.run_coroutine_threadsafe(opened.close(), loop).result(5)


def check_host(url: str, allowed: Sequence[str]) -> None:
    """`allowed` holds names, `name:port`, `*.domain`, or `*` for any."""
    from fnmatch import fnmatchcase

    from yarl import URL  # the parser that the request itself will use

    try:
        parts = URL(url)
        names = (parts.host or "", f"{parts.host}:{parts.port}")
    except ValueError:
        raise TrustError(f"'{url}' is not a valid address.") from None
    if not any(fnmatchcase(name, pattern.lower()) for name in names for pattern in allowed):
        raise TrustError(
            f"A definition from a caller or the web may not reach {names[1]}. "
            f"The operator can allow it with --allow-host {names[1]}, or the option allowed_hosts."
        )


@asynccontextmanager
async def request(
    method: str, url: str, *, allowed: Sequence[str] | None = None, **options: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Unless `allowed` is None, the address and that of each redirect must be in it."""
    import aiohttp

    async def guard(outgoing: aiohttp.ClientRequest, send: Any) -> aiohttp.ClientResponse:
        check_host(str(outgoing.url), allowed or ())
        return await send(outgoing)  # type: ignore[no-any-return]

    if urlsplit(url).scheme not in ("http", "https"):
        raise NetworkError(f"'{url}' is not an http or https address.")
    guards = () if allowed is None else (guard,)
    # aiohttp gives up on reaching its number, without following that redirect.
    options = {"proxy": _proxy_for(url), "max_redirects": MAX_REDIRECTS + 1} | options
    try:
        async with (await session()).request(method, url, middlewares=guards, **options) as response:
            yield response
    except (aiohttp.ClientError, TimeoutError) as error:
        host = urlsplit(url).netloc.rpartition("@")[2]
        reason = str(error) or type(error).__name__
        if isinstance(error, aiohttp.TooManyRedirects):
            reason = f"it led to more than {MAX_REDIRECTS} redirects. Give the final address."
        raise NetworkError(f"The request to {host} failed: {reason}") from error


def _proxy_for(url: str) -> str | None:
    """By HTTPS_PROXY and its like. aiohttp's `trust_env` would also send what ~/.netrc holds to a caller's host."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def read_body(response: aiohttp.ClientResponse, limit: int = MAX_BODY) -> bytes:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > limit:
            raise LimitError(f"The reply from {response.url.host} is larger than {limit >> 20} MB.")
    return bytes(body)
