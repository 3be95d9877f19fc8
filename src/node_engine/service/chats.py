"""Conversations with a flow of any kind. Each turn is a run, and the turns are kept in the session's storage."""

import asyncio
from typing import Annotated
from weakref import WeakValueDictionary

from msgspec import Meta, Struct, convert, to_builtins
from msgspec.structs import replace

from node_engine.client.messages import Name
from node_engine.core.errors import ConflictError, InputError, NotFoundError
from node_engine.core.flow import Chat, Flow
from node_engine.core.record import FINISHED, RunInfo, SessionWrite, Status
from node_engine.core.secrets import SHARED
from node_engine.core.threads import in_thread
from node_engine.core.values import Values
from node_engine.service.offers import wants_message
from node_engine.service.routing import Call, Routes
from node_engine.service.state import Service

VERSION = 1  # of the stored turns

routes = Routes()

_sending: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


class Place(Struct, forbid_unknown_fields=True):
    """`flow` is a path under the root. Without it, the flow is the one served at /score."""

    session_id: Name
    flow: Name | None = None


class Say(Place, kw_only=True):
    """`inputs` are the flow's other inputs."""

    message: Annotated[str, Meta(min_length=1)]
    inputs: Values = {}


class Turn(Struct):
    """Its events are those of `run` from `after` on. A board that loops takes many turns in one run."""

    run: str
    after: int
    message: str
    status: Status = "running"
    reply: str = ""
    error: str | None = None


class Conversation(Struct):
    """`inputs` is the JSON Schema of what the flow takes besides the message and the history."""

    name: str
    description: str
    chat: Chat
    inputs: Values
    turns: list[Turn]


@routes.add("GET", "/chat")
async def get_chat(call: Call, query: Place) -> Conversation:
    """A session's conversation with a flow."""
    flow = await _flow(call.service, query)
    chat, schema = _chat_of(flow), flow.signature().inputs
    others = {name: each for name, each in schema.get("properties", {}).items() if name not in _filled(chat)}
    turns = await _Transcript(call.service, query, flow).turns()
    return Conversation(flow.name, flow.description, chat, schema | {"properties": others}, turns)


@routes.add("POST", "/chat")
async def say(call: Call, body: Say) -> Turn:
    """Start the next turn, and answer at once. The session's stream gets the event `chat`.

    409 while the last turn has not ended.
    """
    service = call.service
    transcript = _Transcript(service, body, await _flow(service, body))
    async with _sending.setdefault((body.session_id, transcript.key), asyncio.Lock()):
        turn = await transcript.begin(body.message, body.inputs, call.passed_headers)
    service.hub.publish(body.session_id, "chat", turn.run)
    return turn


async def _flow(service: Service, place: Place) -> Flow:
    if flow := await service.catalog.get(place.flow) if place.flow else service.flow:
        return flow
    raise NotFoundError("This service was not started with one flow. Give `flow`, a path under its root.")


def _chat_of(flow: Flow) -> Chat:
    """A flow that is not marked as a chat gets the message in its first text input."""
    signature = flow.signature()
    if signature.chat:
        return signature.chat
    fields = signature.inputs.get("properties", {})
    for name in (*signature.inputs.get("required", ()), *fields):
        if name != "chat_history" and fields.get(name, {}).get("type") == "string":
            return Chat(name, "chat_history" if "chat_history" in fields else None)
    raise InputError(f"'{flow.name}' cannot chat, because it takes no text. Give it a text input named `message`.")


def _filled(chat: Chat) -> tuple[str | None, ...]:
    return chat.input, chat.history, chat.output


class _Transcript:
    """A turn is appended when it starts, and again once it has ended, so it outlives a pruned run."""

    def __init__(self, service: Service, place: Place, flow: Flow) -> None:
        self.key = f"node-engine.chat.{VERSION}.{place.flow or flow.name}"
        self._service, self._session, self._flow, self._chat = service, place.session_id, flow, _chat_of(flow)

    async def turns(self) -> list[Turn]:
        stored = convert(await self._service.store.read_session(self._session, self.key) or [], list[Turn])
        latest: dict[tuple[str, int], Turn] = {}
        for turn in stored:
            if latest.setdefault((turn.run, turn.after), turn).status not in FINISHED:
                latest[turn.run, turn.after] = turn
        return [turn if turn.status in FINISHED else await self._look_up(turn) for turn in latest.values()]

    async def begin(self, message: str, others: Values, headers: dict[str, str]) -> Turn:
        service, turns = self._service, await self.turns()
        if turns and turns[-1].status in ("running", "paused"):
            raise ConflictError(f"The last message has no reply yet. Wait for it, or cancel run {turns[-1].run}.")
        earlier = [
            {"role": role, "content": content}
            for turn in turns
            if turn.status == "completed"
            for role, content in (("user", turn.message), ("assistant", turn.reply))
        ]
        inputs = others | self._chat.inputs(message, earlier)
        if turns and (info := await self._info(turns[-1])) and self._listens(info):
            after = len((await in_thread(service.store.read, info)).events)
            await service.resume(info.id, info.pending[0].id, inputs, wait=False, headers=headers)
        else:
            runner = service.host.runner(self._flow, origin="chat", session_id=self._session, headers=headers)
            info, after = await service.start(runner, inputs, wait=False), 0
        return await self._keep(Turn(info.id, after, SHARED.mask(message)))

    async def _look_up(self, turn: Turn) -> Turn:
        if not (info := await self._info(turn)):
            return replace(turn, status="failed", error="Its run has been deleted.")
        turn = replace(turn, status="completed" if self._listens(info) else info.status, error=info.error)
        if info.output_at > turn.after:
            outputs = await self._service.store.quickly(self._service.store.outputs, info)
            turn.reply = self._chat.reply(outputs or {})
        return await self._keep(turn) if turn.status in FINISHED else turn

    async def _info(self, turn: Turn) -> RunInfo | None:
        try:
            return await self._service.host.info(turn.run)
        except NotFoundError:
            return None

    def _listens(self, info: RunInfo) -> bool:
        """Whether it is a board that has replied, and come round to ask for the next message."""
        waits = info.status == "paused" and info.output_at > 0 and len(info.pending) == 1
        return waits and wants_message(self._flow, info.pending[0])

    async def _keep(self, turn: Turn) -> Turn:
        await self._service.store.write_session(self._session, SessionWrite(self.key, "append", [to_builtins(turn)]))
        return turn
