"""Every error says what failed, where, and what to do next."""

from collections.abc import Iterable
from typing import Any


class EngineError(Exception):
    """The base of all our errors. The message is written for the user."""


class DefinitionError(EngineError):
    """A flow, registry or other file of the user's cannot be used as written."""


class InputError(EngineError):
    """A value given to a flow, or in answer to it, does not fit."""


class NotJsonError(EngineError):
    """A value cannot be recorded, because JSON cannot hold it."""


class NotFoundError(EngineError):
    """There is no run, batch, flow or connection of that name."""


class ConflictError(EngineError):
    """Someone else got there first: the question is answered, the name taken, the run claimed."""


class LimitError(EngineError):
    """A stated limit was reached."""


class TrustError(EngineError):
    """A caller's definition asked for something that the operator has not allowed."""


class StoreError(EngineError):
    """The store cannot be opened, read or written."""


class MismatchError(EngineError):
    """Today's code does something other than what the record holds."""


class PausedError(EngineError):
    """The flow asks a question, and it was started in a way that cannot answer."""


class FlowError(EngineError):
    """A run failed. `record` is what its `error` event holds."""

    def __init__(self, message: str, record: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.record = record or {"error": {"message": message}}

    @classmethod
    def at(cls, node: dict[str, Any], inputs: dict[str, Any], error: dict[str, Any]) -> "FlowError":
        """The failure of `node`, where `error` is as `describe` gives it."""
        record = {"kind": "error", "descriptor": node, "inputs": inputs, "error": error}
        return cls(f"'{node['id']}' ({node['type']}) failed: {error['message']}", record)


class Halt(BaseException):
    """Stops a run for a reason that no flow may handle, so it passes through `except Exception`."""

    def __init__(self, reason: EngineError) -> None:
        super().__init__(str(reason))
        self.reason = reason


# What counts as a failure of user code. A stray `sys.exit()` must not end a shared process.
FAILURES = (Exception, SystemExit)


def describe(error: BaseException) -> dict[str, Any]:
    """An exception as JSON, without the stack trace or source that callers must not see."""
    name, text = type(error).__name__, str(error).encode(errors="replace").decode()
    if not isinstance(error, EngineError):
        text = f"{name}: {text}" if text else name
    return {"type": name, "message": text}


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    from difflib import get_close_matches

    spelled = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word[:100].casefold(), spelled, n=1)
    return f" Did you mean '{spelled[close[0]]}'?" if close else ""


def missing_extra(purpose: str, extra: str) -> EngineError:
    return EngineError(f"{purpose} needs the '{extra}' extra. In a clone of Node Engine, run: pip install '.[{extra}]'")
