"""A model call as part of a run: recorded once, with its tokens, and never with its key.

The endpoint is found inside the call's work, so a replay needs no key and no network.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import accumulate, pairwise

from msgspec import Struct

from node_engine.core.bridge import blocking, either, on_run_loop
from node_engine.core.events import CallEnd
from node_engine.core.scope import Call, Scope, current
from node_engine.core.values import Values, clone, plain
from node_engine.models.connections import Connection, ModelConfiguration
from node_engine.models.endpoints import Api, Endpoint, Target, find_endpoint, settings_of
from node_engine.models.replies import message_of, usage_of
from node_engine.models.transport import KeyNeededError, send

_NAMES = {"chat/completions": "chat", "completions": "complete", "embeddings": "embed"}
_PIECES = "piece_lengths"


class ModelCall(Struct):
    """`body` is sent as it is, with the target's model if it names none."""

    body: Values
    target: Target = None
    api: Api = "chat/completions"

    def __post_init__(self) -> None:
        self.body = plain({key: value for key, value in self.body.items() if value is not None}, "request")
        if self.body.get("stream"):  # or else a stream does not say how many tokens it used
            self.body.setdefault("stream_options", {"include_usage": True})

    async def reply(self, *, chunks: bool = False, field: str | None = None) -> Values:
        """The server's whole reply. With `chunks`, streamed text is also sent as chunk events of `field`."""

        def emit(text: str) -> None:
            if chunks and (scope := current.get()):
                scope.chunk(text, field)

        return _public(await self._recorded(emit))

    def reply_blocking(self) -> Values:
        return _public(self._recorded_blocking())

    async def pieces(self) -> AsyncIterator[str]:
        """The text as it comes. It is cut in the same places when it is replayed."""
        loop, scope = asyncio.get_running_loop(), current.get()
        queue: asyncio.Queue[str | None] = asyncio.Queue()

        def put(text: str | None) -> None:
            loop.call_soon_threadsafe(queue.put_nowait, text)

        work, given = self._recorded(put), 0
        task = scope.run.start_task(work) if scope and on_run_loop(scope) else asyncio.ensure_future(either(work))
        task.add_done_callback(lambda _: put(None))
        try:
            while (text := await queue.get()) is not None:
                given += 1
                yield text
            for text in _cut(await task)[given:]:
                yield text
        finally:
            task.cancel()

    def pieces_blocking(self) -> Iterator[str]:
        if (scope := current.get()) and on_run_loop(scope):  # nothing could be shown while the loop is blocked
            yield from _cut(self._recorded_blocking())
            return
        pieces = self.pieces()

        async def following() -> str | None:
            return await anext(pieces, None)

        while (text := blocking(following())) is not None:
            yield text

    async def _recorded(self, on_text: Callable[[str], None]) -> Values:
        if not (scope := current.get()):
            return await self._work(None, on_text)
        return await scope.call("model", _NAMES[self.api], self._shown(), lambda call: self._work(call, on_text))

    def _recorded_blocking(self) -> Values:
        scope = current.get()
        if not scope or not on_run_loop(scope):
            return blocking(self._recorded(_ignore))
        # Async code is blocking its run's loop, so the request goes out from another and is recorded from here.
        call = Call(scope, "model", _NAMES[self.api], self._shown())
        if isinstance(call.past, CallEnd):
            return dict(clone(scope.run.questions.refill_at_once(call.past).result))
        try:
            reply = blocking(self._work(None, _ignore))
        except BaseException as error:
            call.fail(error)
            raise
        call.scope.usage = usage_of(reply)
        call.end(reply)
        if scope.run.journal:
            scope.run.journal.commit_now()
        return reply

    def _shown(self) -> Values:
        """What identifies the call. Whether anyone was reading it as a stream does not."""
        shown = {key: value for key, value in self.body.items() if key not in ("stream", "stream_options")}
        target = settings_of(self.target) if isinstance(self.target, ModelConfiguration) else self.target
        if isinstance(target, (str, Connection)):
            named = {"connection": target if isinstance(target, str) else target.name}
        else:
            named = {"model": target.get("azure_deployment") or target.get("model")} if target else {}
        return {key: value for key, value in named.items() if value} | shown

    async def _work(self, scope: Scope | None, on_text: Callable[[str], None]) -> Values:
        endpoint, lengths = find_endpoint(self.target, self.body.get("model"), self.api), []
        batch = scope is not None and scope.run.options.origin == "batch"

        def heard(text: str) -> None:
            lengths.append(len(text))
            on_text(text)

        if not endpoint.key and (endpoint.needs_key or (scope and endpoint.key_name in scope.run.vault.values)):
            await _ask_for_key(scope, endpoint)
        try:
            reply = await send(endpoint, self.api, self.body, heard, batch=batch)
        except KeyNeededError:
            await _ask_for_key(scope, endpoint)
            reply = await send(endpoint, self.api, self.body, heard, batch=batch)
        if self.body.get("stream") and not lengths:  # the server answered all at once
            choice = reply["choices"][0]
            if isinstance(text := (choice.get("message") or {}).get("content"), str) and text:
                heard(text)
        if scope:
            scope.usage = usage_of(reply)
        return reply | {_PIECES: lengths} if lengths else reply


async def _ask_for_key(scope: Scope | None, endpoint: Endpoint) -> None:
    """A person is asked once in a run, where there is one."""
    name = endpoint.key_name
    if scope:
        run = scope.run
        if name not in run.vault.values and run.options.interactive and run.options.secrets != "env":
            await scope.secrets([name])
        endpoint.key = run.vault.values.get(name)
    if not endpoint.key:
        owner = name.removesuffix(".api_key")
        fix = f"Set {name} in the environment or in .env" if owner == name else f"Give '{owner}' an api_key"
        raise KeyNeededError(f"The model '{endpoint.model}' needs a key. {fix}.")


def _cut(reply: Values) -> list[str]:
    text = message_of(reply)["content"] or ""
    starts = [0, *accumulate(reply.get(_PIECES, [])[:-1]), len(text)]
    return [text[start:end] for start, end in pairwise(starts) if start < end]


def _public(reply: Values) -> Values:
    return {key: value for key, value in reply.items() if key != _PIECES}


def _ignore(text: str) -> None:
    pass
