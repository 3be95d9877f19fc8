"""`chat` and `embed`. Await them in async code, and just call them in a plain function."""

from collections.abc import Sequence
from typing import Any

from node_engine.core.bridge import either
from node_engine.core.errors import InputError
from node_engine.core.scope import current
from node_engine.core.threads import running_loop
from node_engine.core.values import Values
from node_engine.models.calls import ModelCall
from node_engine.models.endpoints import ModelError, Target
from node_engine.models.replies import message_of
from node_engine.models.shapes import Shape

EMBED_BATCH = 256  # texts in one request

STREAMED: Values = {"stream": True}


def chat(
    messages: str | Sequence[Values],
    *,
    system: str | None = None,
    connection: Target = None,
    schema: Any = None,
    tools: Sequence[Values] | None = None,
    stream: bool | None = None,
    field: str | None = None,
    **parameters: Any,
) -> Any:
    """The model's answer, as text. `parameters`, such as `model` and `temperature`, are sent as they are.

    With `schema`, a JSON Schema or a type, the answer is a value of that shape. With `tools`, it is the whole
    message. In a run, text is also sent as chunk events of the output `field`, unless `stream` is False.
    With `stream=True`, the result is an iterator of pieces instead: an async one in async code.
    """
    shape = None if schema is None else Shape(schema)
    body = {"messages": as_messages(messages, system), "tools": tools or None} | parameters
    if shape:
        body["response_format"] = shape.response_format()
    if stream:
        if shape or tools:
            raise InputError("stream=True gives pieces of text, so it cannot go with `schema` or `tools`.")
        pieces = ModelCall(STREAMED | body, connection)
        return pieces.pieces() if running_loop() else pieces.pieces_blocking()
    shown = stream is None and not shape and is_read()
    call = ModelCall(STREAMED | body if shown else body, connection)

    async def answer() -> Any:
        reply = await call.reply(chunks=shown, field=field)
        if tools is not None:
            return message_of(reply)
        return shape.read(reply) if shape else message_of(reply)["content"] or ""

    return either(answer())


def embed(texts: str | Sequence[str], *, connection: Target = None, **parameters: Any) -> Any:
    """The vector of one text, or a list with a vector for each of several."""

    async def vectors() -> Any:
        found = await vectors_of([texts] if isinstance(texts, str) else list(texts), connection, parameters)
        return found[0] if isinstance(texts, str) else found

    return either(vectors())


async def vectors_of(texts: list[str], target: Target, parameters: Values) -> list[list[float]]:
    for index, text in enumerate(texts):
        if not isinstance(text, str) or not text:
            raise InputError(f"Only text that is not empty can be embedded, and item {index} is {text!r:.80}.")
    found: list[list[float]] = []
    for start in range(0, len(texts), EMBED_BATCH):
        part = texts[start : start + EMBED_BATCH]
        rows = (await ModelCall(parameters | {"input": part}, target, "embeddings").reply())["data"]
        if len(rows) != len(part):
            raise ModelError(f"The model gave {len(rows)} vectors for {len(part)} texts.")
        found += [row["embedding"] for row in sorted(rows, key=lambda row: row.get("index", 0))]
    return found


def is_read() -> bool:
    """Whether anyone may be reading this run's chunks, so that a stream is worth its cost."""
    scope = current.get()
    return scope is not None and scope.run.watched and scope.run.options.streaming


def as_messages(messages: str | Sequence[Values], system: str | None = None) -> list[Values]:
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    if not isinstance(listed, (list, tuple)) or not all(isinstance(each, dict) and "role" in each for each in listed):
        raise InputError(f"Messages are text, or a list of {{role, content}}, not {messages!r:.80}.")
    return [*([{"role": "system", "content": system}] if system else []), *listed]
