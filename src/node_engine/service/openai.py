"""OpenAI's chat protocol: each chat flow is a model, named by its path under the root."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.responses import Response

from node_engine.client.messages import EVENTS, JSON, RUN_HEADER, FlowInfo
from node_engine.core.errors import InputError, NotFoundError, suggest
from node_engine.core.flow import Chat, Flow
from node_engine.core.values import Values, decode, encode
from node_engine.files import as_type
from node_engine.service import sse
from node_engine.service.conversations import Conversations
from node_engine.service.offers import SESSION_HEADER, flow_at, offered
from node_engine.service.routing import Call, Routes
from node_engine.service.state import Service
from node_engine.service.turns import Turn
from node_engine.service.wire import error_reply, parse_json, read_body, reply

routes = Routes()


class Part(Struct):
    type: str
    text: str = ""


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Struct):
    """OpenAI's other fields, such as `temperature` and `tools`, are ignored: the flow decides those."""

    model: str
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: str | None = None
    safety_identifier: str | None = None
    session_id: str | None = None  # ours
    inputs: Values | None = None  # ours: the flow's other inputs


@routes.add("GET", "/v1/models")
async def list_models(call: Call) -> Values:
    """The chat flows, as OpenAI lists its models."""
    return {"object": "list", "data": [_model(each.path) for each in await _chats(call.service)]}


@routes.add("GET", "/v1/models/{model:path}", gives=Values, fails=Values)
async def get_model(call: Call, model: str) -> Response:
    """One chat flow, as OpenAI describes a model."""
    try:
        await _find(call.service, model)
    except Exception as error:
        return _refusal(error)
    return reply(_model(model))


@routes.add(
    "POST",
    "/v1/chat/completions",
    takes=ChatRequest,
    gives=Values,
    fails=Values,
    media=(JSON, EVENTS),
    headers=("X-Session-Id",),
)
async def chat_completion(call: Call) -> Response:
    """Give the last message to the chat flow that `model` names, and answer as OpenAI does.

    If the flow asks a question, that is the reply, and the next message answers it.
    """
    service, headers, turn = call.service, call.passed_headers, None
    data = await read_body(call)
    try:
        body = as_type(await parse_json(data), ChatRequest, "The request body")
        messages, (flow, chat) = _messages(body.messages), await _find(service, body.model)
        session, user = body.session_id or headers.get(SESSION_HEADER), body.safety_identifier or body.user
        conversations = Conversations(service.store, f"{flow.url} {flow.name}", user, headers, session)
        options = {"headers": headers, "streaming": bool(body.stream)}
        turn = Turn(service, flow, chat, conversations, body.inputs or {}, options)
        pieces = turn.reply(messages, session)
        first = await anext(pieces)  # so that an early error still gets its status
    except Exception as error:
        return _refusal(error, _run_header(service, turn))
    head = {"id": f"chatcmpl-{turn.run_id}", "created": int(time.time()), "model": body.model}
    if body.stream:
        counted = bool(body.stream_options and body.stream_options.include_usage)
        return sse.EventStream(_frames(turn, head, first, pieces, counted), _run_header(service, turn), turn.abandon)
    choice = _choice("stop", message={"role": "assistant", "content": first, "refusal": None})
    completion = head | {"object": "chat.completion", "choices": [choice], "usage": turn.usage}
    return reply(completion, headers=_run_header(service, turn))


async def _frames(
    turn: Turn, head: Values, first: str, pieces: AsyncIterator[str], counted: bool
) -> AsyncGenerator[bytes, None]:
    def frame(*choices: Values, usage: Values | None = None) -> bytes:
        chunk = head | {"object": "chat.completion.chunk", "choices": choices}
        return sse.json_frame(encode(chunk | {"usage": usage} if counted else chunk))

    yield frame(_choice(None, delta={"role": "assistant", "content": first}))
    try:
        async for piece in pieces:
            if piece:
                yield frame(_choice(None, delta={"content": piece}))
    except Exception as error:
        yield sse.json_frame(bytes(_refusal(error).body))
        return
    yield frame(_choice("stop", delta={}))
    if counted:
        yield frame(usage=turn.usage)
    yield sse.json_frame(b"[DONE]")


def _choice(finish_reason: str | None, **said: Values) -> Values:
    return {"index": 0, **said, "logprobs": None, "finish_reason": finish_reason}


def _model(name: str) -> Values:
    return {"id": name, "object": "model", "created": 0, "owned_by": "node-engine"}


async def _chats(service: Service) -> list[FlowInfo]:
    return [each for each in await offered(service) if each.signature and each.signature.chat]


async def _find(service: Service, model: str) -> tuple[Flow, Chat]:
    """By its path, or else by its own name if only one has that."""
    try:
        flow = await flow_at(service, model)
    except NotFoundError:
        chats = await _chats(service)
        if len(named := [each.path for each in chats if each.name == model]) != 1:
            hint = suggest(model, (each.path for each in chats)) or " GET /v1/models lists them."
            raise NotFoundError(f"There is no model '{model:.200}'.{hint}") from None
        flow = await flow_at(service, named[0])
    if not (chat := flow.signature().chat):
        raise NotFoundError(f"'{model}' is not a chat flow, so it is not a model. Run it with POST /runs.")
    return flow, chat


def _messages(given: list[ChatMessage]) -> list[Values]:
    """As `{role, content}`, without the client's own tool calls."""
    if given[-1].role != "user":
        raise InputError(f"The last message must have the role 'user', not '{given[-1].role}'.")
    messages = []
    for number, message in enumerate(given):
        parts = message.content if isinstance(message.content, list) else [Part("text", message.content or "")]
        for part in parts:
            if part.type not in ("text", "refusal"):
                raise InputError(f"messages[{number}] has a part of type '{part.type:.50}'. Chat flows take text.")
        text = "\n".join(part.text for part in parts)
        if message.role == "user" or (text and message.role not in ("tool", "function")):
            messages.append({"role": "system" if message.role == "developer" else message.role, "content": text})
    return messages


def _run_header(service: Service, turn: Turn | None) -> dict[str, str]:
    return {RUN_HEADER: turn.run_id} if service.recorded and turn and turn.run_id else {}


def _refusal(error: Exception, headers: dict[str, str] | None = None) -> Response:
    """The service's usual answer to it, in OpenAI's shape."""
    usual = error_reply(error)
    status = 400 if usual.status_code == 422 else usual.status_code
    problem = {
        "message": decode(usual.body)["error"]["message"],
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": None,
        "code": "model_not_found" if status == 404 and not headers else None,
    }
    # Left alone, OpenAI's clients would run a flow that failed twice more, with all that it does.
    return reply(
        {"error": problem}, status, {"X-Should-Retry": "true" if status == 503 else "false", **(headers or {})}
    )
