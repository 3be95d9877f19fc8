"""Reads what a model's server sends: a whole reply, a stream of deltas, or an error."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

import msgspec

from node_engine.core.errors import LimitError
from node_engine.core.values import Json, Values, decode
from node_engine.models.endpoints import ModelError
from node_engine.net import MAX_BODY, NetworkError

if TYPE_CHECKING:
    import aiohttp


def message_of(reply: Values) -> Values:
    """The first choice's message, fit to be sent back. A refusal or a filtered answer is an error."""
    choice = reply["choices"][0]
    message = choice.get("message") or {"content": choice.get("text")}
    if message.get("refusal"):
        raise ModelError(f"The model refused: {message['refusal']}")
    if choice.get("finish_reason") == "content_filter":
        raise ModelError(f"The provider's content filter stopped the answer.{_filtered(choice)}")
    calls = {key: message[key] for key in ("tool_calls", "function_call") if message.get(key)}
    content = _text(message.get("content") or "")
    return {"role": "assistant", "content": content or (None if calls else "")} | calls


def _text(content: Json) -> str:
    """Some servers send a list of parts."""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def usage_of(reply: Values) -> dict[str, int] | None:
    if not isinstance(usage := reply.get("usage"), dict):
        return None
    used = {name: int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens")}
    return used | {"total_tokens": int(usage.get("total_tokens") or sum(used.values()))}


def parse(data: bytes) -> Json:
    """JSON, or else the text."""
    try:
        return decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return data.decode(errors="replace")


def explain(body: Json) -> str:
    """The server's own words for a failure."""
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return " ".join(str(error).split())[:500]
    inner = error.get("innererror")
    return str(error.get("message") or error.get("detail") or error)[:1000] + _filtered(inner)


def _filtered(holder: Json) -> str:
    """Azure says which of its filters applied."""
    found = isinstance(holder, dict) and (holder.get("content_filter_results") or holder.get("content_filter_result"))
    names = [name for name, verdict in (found or {}).items() if isinstance(verdict, dict) and verdict.get("filtered")]
    return f" Filtered for: {', '.join(names)}." if names else ""


async def read_stream(response: aiohttp.ClientResponse, on_text: Callable[[str], None]) -> Values:
    """The reply as it would be had it not been streamed. Only the first choice's text goes to `on_text`."""
    reply: Values = {}
    choices: dict[int, _Choice] = {}
    done = False
    async for data in _events(response):
        if data == b"[DONE]":
            done = True  # read on to the end, so that the connection can be used again
            continue
        chunk = parse(data)
        if not isinstance(chunk, dict) or chunk.get("error"):
            raise _broken(chunk)
        # Azure's first chunk has no choices, and an empty id and model. The last may hold only the usage.
        reply |= {key: value for key, value in chunk.items() if value and key not in ("choices", "obfuscation")}
        for part in chunk.get("choices") or ():
            try:
                if (index := part.get("index") or 0) not in choices:
                    choices[index] = _Choice(index)
                text = choices[index].take(part)
            except (AttributeError, TypeError):
                raise _broken(chunk) from None
            if text and not index:
                on_text(text)
    if not choices or not (done or all(each.fields["finish_reason"] for each in choices.values())):
        raise NetworkError("The model's answer broke off before its end.")
    return reply | {"object": "chat.completion", "choices": [choices[index].whole() for index in sorted(choices)]}


def _broken(chunk: Json) -> ModelError:
    return ModelError(f"The model failed in the middle of its answer: {explain(chunk)}")


class _Choice:
    def __init__(self, index: int) -> None:
        self.fields: Values = {"index": index, "finish_reason": None}
        self.texts: dict[str, list[str]] = {"content": []}
        self.calls: list[Values] = []
        self.open: dict[int | None, Values] = {}
        self.function_call: Values = {}

    def take(self, part: Values) -> str:
        self.fields |= {key: part[key] for key in ("finish_reason", "content_filter_results") if part.get(key)}
        delta = part.get("delta") or {"content": part.get("text")}
        for key in ("content", "refusal", "reasoning_content"):
            if delta.get(key):
                self.texts.setdefault(key, []).append(_text(delta[key]))
        for piece in delta.get("tool_calls") or ():
            index, call = piece.get("index"), self.open.get(piece.get("index"))
            # Some servers give every call the same index, or none. A new id then tells them apart.
            if call is None or (piece.get("id") and call["id"] and piece["id"] != call["id"]):
                call = self.open[index] = {"id": "", "type": "function", "function": {}}
                self.calls.append(call)
            call |= {key: value for key, value in piece.items() if value and key not in ("index", "function")}
            _extend(call["function"], piece.get("function") or {})
        if delta.get("function_call"):
            _extend(self.function_call, delta["function_call"])
        return _text(delta.get("content") or "")

    def whole(self) -> Values:
        message: Values = {"role": "assistant"} | {key: "".join(parts) or None for key, parts in self.texts.items()}
        if self.calls:
            message["tool_calls"] = [call | {"function": _joined(call["function"])} for call in self.calls]
        if self.function_call:
            message["function_call"] = _joined(self.function_call)
        return self.fields | {"message": message}


def _extend(function: Values, delta: Values) -> None:
    function["name"] = delta.get("name") or function.get("name", "")
    function.setdefault("arguments", []).append(delta.get("arguments") or "")


def _joined(function: Values) -> Values:
    return function | {"arguments": "".join(function["arguments"])}


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The data of each server-sent event."""
    pending, size, lines = bytearray(), 0, []
    async for piece in response.content.iter_any():
        if (size := size + len(piece)) > MAX_BODY:
            raise LimitError(f"The model's answer is larger than {MAX_BODY >> 20} MB.")
        pending += piece
        if b"\n" not in piece:
            continue
        *whole, pending = pending.split(b"\n")
        for line in whole:
            if line.startswith(b"data:"):
                lines.append(line[5:].strip())
            elif not line.strip() and lines:
                yield b"\n".join(lines)
                lines = []
    if pending.strip().endswith(b"[DONE]"):
        lines.append(bytearray(b"[DONE]"))
    for line in lines:
        yield bytes(line)
