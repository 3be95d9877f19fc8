"""Reads requests within limits, and writes replies with no secret and no stack trace in them."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from node_engine.client.messages import JSON, Failure, Problem
from node_engine.core import errors
from node_engine.core.secrets import SHARED, Vault
from node_engine.core.threads import in_thread
from node_engine.core.values import MAX_NESTING, Json, decode, sketch
from node_engine.files import MAX_BYTES, parse_document

MAX_VALUES = 1_000_000  # in one request; each costs far more time and memory than its few bytes

logger = logging.getLogger("node_engine")

# The first that fits. Any other error of ours means that the request cannot be used as it is: 422.
_STATUSES = {errors.TrustError: 403, errors.NotFoundError: 404, errors.ConflictError: 409, errors.StoreError: 503}

_TEXT = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_encode = msgspec.json.Encoder(enc_hook=sketch).encode


class Refusal(errors.EngineError):
    """An error that has an HTTP status of its own."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


async def read_body(request: Request) -> bytes:
    _require_small(int(request.headers.get("content-length", 0)))
    pieces, size = [], 0
    async for piece in request.stream():
        _require_small(size := size + len(piece))
        pieces.append(piece)
    return b"".join(pieces)


def _require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise Refusal(413, f"The request is larger than {MAX_BYTES >> 20} MB. Keep large data in a file.")


async def parse_json(body: bytes) -> Json:
    if len(body) > 2 * MAX_VALUES and await in_thread(_has_too_many_values, body):
        raise Refusal(413, f"The request holds more than {MAX_VALUES:,} values. Keep large data in a file.")
    if body.count(b"{") + body.count(b"[") < MAX_NESTING:  # too few to be nested too deep
        with suppress(ValueError):
            return decode(body)
    return await in_thread(parse_document, body, "The request body")


def _has_too_many_values(body: bytes) -> bool:
    """Counted without building them. Each value has at most two texts: itself, and its key."""
    bare, texts = _TEXT.subn(b"", body, 2 * MAX_VALUES + 1)
    return texts > 2 * MAX_VALUES or sum(map(bare.count, (b",", b"[", b"{"))) > MAX_VALUES


def scrubbed(value: Any, vault: Vault = SHARED) -> bytes:
    data = _encode(value)
    return _encode(vault.mask(decode(data))) if vault.occurs_in(data) else data


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None, vault: Vault = SHARED) -> Response:
    return Response(scrubbed(value, vault), status, headers, JSON)


def failure(status: int, message: str) -> Failure:
    return Failure(Problem("UserError" if status < 500 else "SystemError", message))


def error_reply(error: Exception) -> Response:
    if isinstance(error, Refusal):
        return reply(failure(error.status, str(error)), error.status, error.headers)
    if isinstance(error, errors.EngineError):
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)
        return reply(failure(status, str(error)), status)
    logger.error("A request failed.", exc_info=error)
    return reply(failure(500, "The service failed. Its log says why."), 500)
