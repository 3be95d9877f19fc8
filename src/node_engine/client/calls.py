"""One method for each route."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import msgspec

from node_engine import net
from node_engine.client import messages as m
from node_engine.client.streams import Stream, frames
from node_engine.core import events as ev
from node_engine.core.errors import EngineError
from node_engine.core.flow import Outline
from node_engine.core.record import FINISHED, Status
from node_engine.core.values import Json, Values, decode, encode, plain

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")

SILENCE = 60  # seconds after which a stream is taken for broken: the service pings more often than that


class ServiceError(EngineError):
    """The service refused a call, or the served flow failed. `status` is the HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class AsyncClient:
    """`url` and `token` default to NODE_ENGINE_URL and NODE_ENGINE_TOKEN. It needs no closing."""

    def __init__(
        self, url: str | None = None, *, token: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        url = url or os.environ.get("NODE_ENGINE_URL") or f"127.0.0.1:{os.environ.get('NODE_ENGINE_PORT') or 8000}"
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        token = token or os.environ.get(m.TOKEN, "").strip()
        self._headers = ({"Authorization": f"Bearer {token}"} if token else {}) | dict(headers or {})

    # The service.

    async def health(self) -> m.Health:
        return await self._call("/health", m.Health)

    async def version(self) -> m.Health:
        return await self._call("/version", m.Health)

    async def openapi(self) -> Values:
        return await self._call("/openapi.json", Values)

    async def flows(self, *, signatures: bool = True) -> list[m.FlowInfo]:
        return await self._call("/flows", list[m.FlowInfo], signatures=signatures)

    async def flow(self, path: str) -> m.FlowInfo:
        return await self._call(f"/flows/{quote(path)}", m.FlowInfo)

    # Step flows and sessions.

    async def registry(self) -> list[m.Registered]:
        return await self._call("/registry", list[m.Registered])

    async def invoke(self, definition: Values | m.Definition) -> m.Definition:
        """Run a step flow. A failure of the flow is in `status.error`, and is not raised."""
        return await self._call("/invoke", m.Definition, _sendable(definition))

    async def invoke_component(self, definition: Values | m.Definition, key: str) -> m.ComponentResult:
        return await self._call("/invoke_component", m.ComponentResult, _sendable(definition), component_key=key)

    async def emit(self, session_id: str, event: str, data: str = "", *, connection_id: str | None = None) -> None:
        await self._call("/emit_sse_message", m.Acknowledgement, m.SessionEvent(session_id, event, data, connection_id))

    def watch(self, session_id: str, *, connection_id: str | None = None) -> Stream[m.Frame]:
        """A session's events from now on, until the service stops."""
        return Stream(self._frames("/sse", session_id=session_id, connection_id=connection_id))

    # Runs.

    async def start(
        self,
        flow: str | Values,
        inputs: Values | None = None,
        *,
        session_id: str | None = None,
        wait: bool = True,
        idempotency_key: str | None = None,
    ) -> m.Run:
        """`flow` is a path under the service's root, or a step flow or board. Waits until the run pauses or ends."""
        body = m.StartRun(plain(flow, "flow"), plain(inputs, "inputs"), session_id, wait)
        return await self._call("/runs", m.Run, body, {"Idempotency-Key": idempotency_key} if idempotency_key else {})

    async def runs(
        self,
        *,
        status: Status | None = None,
        flow: str | None = None,
        session_id: str | None = None,
        search: str | None = None,
        before: str | None = None,
        limit: int = 50,
        outputs: bool = True,
    ) -> list[m.Run]:
        """Newest first. For the next page, give the last id as `before`."""
        query = m.RunFilter(limit, before, status, flow, session_id, search, outputs)
        return await self._call("/runs", list[m.Run], **msgspec.structs.asdict(query))

    async def run(self, run: str) -> m.Run:
        return await self._call(_at(run), m.Run)

    async def resume(
        self, run: str, values: Values | None = None, *, request: str | None = None, wait: bool = True
    ) -> m.Run:
        """Answer a question, or continue an interrupted run. `request` is needed where several are pending."""
        return await self._call(_at(run, "/resume"), m.Run, m.ResumeRun(request, plain(values, "values"), wait))

    async def cancel(self, run: str) -> m.Run:
        return await self._call(_at(run, "/cancel"), m.Run, {})

    async def fork(
        self, run: str, path: str | Sequence[int | str], values: Values | None = None, *, wait: bool = True
    ) -> m.Run:
        body = m.ForkRun(path if isinstance(path, str) else list(path), plain(values, "values"), wait)
        return await self._call(_at(run, "/fork"), m.Run, body)

    async def tree(self, run: str) -> m.RunTree:
        return await self._call(_at(run, "/tree"), m.RunTree)

    async def outline(self, run: str) -> Outline:
        return await self._call(_at(run, "/outline"), Outline)

    async def export(self, run: str) -> Values:
        return await self._call(_at(run, "/export"), Values)

    def events(
        self, run: str, *, after: int = 0, live: bool = True, patience: float = 30
    ) -> Stream[tuple[int, ev.Event]]:
        """A run's events with their ids, until its last. A broken stream is rejoined for up to `patience` seconds."""
        return Stream(self._events(run, after, live, patience))

    async def _events(
        self, run: str, after: int, live: bool, patience: float
    ) -> AsyncGenerator[tuple[int, ev.Event] | None, None]:
        lost: float | None = -inf  # a service that was never reached is not waited for
        while True:
            try:
                over, began = (await self.run(run)).status in FINISHED, after
                async with Stream(self._frames(_at(run, "/events"), after=after, live=live)) as stream:
                    lost = None
                    yield None
                    async for frame in stream:
                        after, event = int(frame.id or 0), ev.from_dict(decode(frame.data))
                        yield after, event
                        if isinstance(event, (ev.End, ev.Error)):
                            return
                if not live or (over and after == began):
                    return
            except (net.NetworkError, ServiceError) as error:
                lost = time.monotonic() if lost is None else lost
                if (isinstance(error, ServiceError) and error.status < 502) or time.monotonic() - lost >= patience:
                    raise
            await asyncio.sleep(0.2)

    # The flow that `flow serve` serves.

    async def score(self, inputs: Values | None = None, *, session_id: str | None = None) -> Json:
        return await self._call("/score", object, plain(inputs or {}, "inputs"), session_id=session_id)

    def score_stream(self, inputs: Values | None = None, *, session_id: str | None = None) -> Stream[Values]:
        """The plain outputs, and then `{field: chunk}` for each chunk of the one that is streamed."""

        async def pieces() -> AsyncGenerator[Values | None, None]:
            body = plain(inputs or {}, "inputs")
            async with Stream(self._frames("/score", body, session_id=session_id)) as stream:
                yield None
                async for frame in stream:
                    if frame.event == "error":
                        raise _refusal(500, frame.data.encode())
                    yield decode(frame.data)

        return Stream(pieces())

    async def swagger(self) -> Values:
        return await self._call("/swagger.json", Values)

    async def feedback(self, feedback: Values) -> None:
        await self._call("/feedback", m.Acknowledgement, feedback)

    # The wire. A call with a body is a POST.

    async def _call(
        self, path: str, gives: type[T], body: object = None, headers: Mapping[str, str] = {}, /, **query: Any
    ) -> T:
        async with self._open(path, body, headers, query, None) as response:
            data = await response.read()
        try:
            return msgspec.json.decode(data, type=gives)
        except msgspec.DecodeError as error:
            raise ServiceError(502, f"{self.url} does not answer as Node Engine does: {error}.") from None

    async def _frames(self, path: str, body: object = None, /, **query: Any) -> AsyncGenerator[m.Frame | None, None]:
        silence = SILENCE if body is None else None  # a flow may think for long before its first chunk
        async with self._open(path, body, {"Accept": m.EVENTS}, query, silence) as response:
            yield None
            async for frame in frames(response.content.iter_any()):
                yield frame

    @asynccontextmanager
    async def _open(
        self, path: str, body: object, headers: Mapping[str, str], query: Values, silence: float | None
    ) -> AsyncIterator["aiohttp.ClientResponse"]:
        from aiohttp import ClientConnectorError, ClientTimeout

        given = {name: value for name, value in query.items() if value is not None}
        options: Values = {
            "params": {name: str(value).lower() if type(value) is bool else value for name, value in given.items()},
            "headers": {"Content-Type": m.JSON, **self._headers, **headers},
            "data": None if body is None else encode(body),
            "timeout": ClientTimeout(sock_connect=30, sock_read=silence),
        }
        try:
            async with net.request("GET" if body is None else "POST", self.url + path, **options) as response:
                if response.status != 200:
                    raise _refusal(response.status, await response.read())
                yield response
        except net.NetworkError as error:
            if not isinstance(error.__cause__, ClientConnectorError):
                raise
            hint = "Start a service with `node-engine serve`, or set NODE_ENGINE_URL to its address."
            raise net.NetworkError(f"{error}. {hint}") from None


def _at(run: str, route: str = "") -> str:
    return f"/runs/{quote(run, safe='')}{route}"


def _sendable(definition: Values | m.Definition) -> object:
    return definition if isinstance(definition, m.Definition) else plain(definition, "definition")


def _refusal(status: int, body: bytes) -> ServiceError:
    try:
        return ServiceError(status, msgspec.json.decode(body, type=m.Failure).error.message)
    except msgspec.DecodeError:
        return ServiceError(status, f"The service answered {status}: {body[:300].decode(errors='replace')}")
