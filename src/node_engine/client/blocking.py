"""The client for code that is not async."""

from collections.abc import Callable, Coroutine, Mapping
from functools import wraps
from inspect import iscoroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from node_engine.client.calls import AsyncClient
from node_engine.core.threads import wait_for

P = ParamSpec("P")
T = TypeVar("T")


@overload
def _waits(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]: ...
@overload
def _waits(method: Callable[Concatenate[AsyncClient, P], T]) -> Callable[Concatenate["Client", P], T]: ...
def _waits(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: "Client", /, *args: Any, **kwargs: Any) -> Any:
        result = method(self._client, *args, **kwargs)
        return wait_for(result) if iscoroutine(result) else result

    return call


class Client:
    """The methods of `AsyncClient`, each waiting for its result. It works in notebooks, and from any thread."""

    def __init__(
        self, url: str | None = None, *, token: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self._client = AsyncClient(url, token=token, headers=headers)
        self.url = self._client.url

    health = _waits(AsyncClient.health)
    version = _waits(AsyncClient.version)
    openapi = _waits(AsyncClient.openapi)
    flows = _waits(AsyncClient.flows)
    flow = _waits(AsyncClient.flow)
    registry = _waits(AsyncClient.registry)
    invoke = _waits(AsyncClient.invoke)
    invoke_component = _waits(AsyncClient.invoke_component)
    emit = _waits(AsyncClient.emit)
    watch = _waits(AsyncClient.watch)
    start = _waits(AsyncClient.start)
    runs = _waits(AsyncClient.runs)
    run = _waits(AsyncClient.run)
    resume = _waits(AsyncClient.resume)
    cancel = _waits(AsyncClient.cancel)
    fork = _waits(AsyncClient.fork)
    tree = _waits(AsyncClient.tree)
    outline = _waits(AsyncClient.outline)
    export = _waits(AsyncClient.export)
    events = _waits(AsyncClient.events)
    score = _waits(AsyncClient.score)
    score_stream = _waits(AsyncClient.score_stream)
    swagger = _waits(AsyncClient.swagger)
    feedback = _waits(AsyncClient.feedback)
