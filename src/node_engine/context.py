"""What user code can do from inside any component, node or code flow.

Those that wait work both ways: await them in async code, and just call them in a plain function.
"""

from collections.abc import Mapping
from typing import Any, Literal

from node_engine.core.bridge import either, here, tell
from node_engine.core.errors import InputError
from node_engine.core.forms import typed
from node_engine.core.record import Record, SessionWrite
from node_engine.core.scope import Scope, current
from node_engine.core.values import Json, Values, plain

LEVELS = ("debug", "info", "warning", "error", "critical")


def ask(question: str | Values, schema: Values | None = None, *, name: str = "answer") -> Any:
    """Pause the run until someone answers.

    With a question in words, returns one value: text, unless `schema` says otherwise.
    With the JSON Schema of an object instead, returns that object.
    """
    scope = here("ask()")
    if not isinstance(question, str):
        return either(scope.ask({"schema": question}))
    if not isinstance(schema, dict | None):
        raise InputError(f'ask() takes a JSON Schema, such as {{"type": "boolean"}}, not {schema!r:.80}.')
    field = {"title": question} | (schema or {"type": "string"})
    form = {"type": "object", "properties": {name: field}, "required": [name]}

    async def one() -> Json:
        values = await scope.ask({"schema": form})
        if name not in values:
            raise InputError(f"The answer to '{question}' must have the key '{name}'. It has {list(values)}.")
        if not isinstance(values[name], str) or field.get("type") not in ("boolean", "integer", "number"):
            return values[name]
        if isinstance(value := typed(values[name], field), str):  # left as text, "no" would be true
            raise InputError(f"The answer to '{question}' must be of type {field['type']}, not {value!r:.80}.")
        return value

    return either(one())


def secret(name: str) -> Any:
    """A secret by name: from the environment where that is allowed, or else asked for. It is never stored."""
    scope = here("secret()")

    async def one() -> str:
        value = (await scope.secrets([name])).get(name)
        if not isinstance(value, str):
            raise InputError(f"The answer must give the secret {name}, as text.")
        return value

    return either(one())


def emit(event: str, data: Json = "") -> None:
    """Send an event of your own to the run's listeners and the session's stream."""
    if not event or not event.isprintable():
        raise InputError(f"An event's name must be one line of text, not {event!r}.")
    if scope := current.get():
        tell(scope, scope.send, event, plain(data, "data"))


def log(message: object, level: str = "info") -> None:
    if level not in LEVELS:
        raise InputError(f"There is no log level '{level}'. Use one of: {', '.join(LEVELS)}.")
    if scope := current.get():
        tell(scope, scope.log, str(message), level)
    else:
        import logging

        getattr(logging.getLogger("node_engine"), level)("%s", message)


def call_flow(flow: Any, inputs: Values | None = None) -> Any:
    """Run another flow of any kind as part of this run, and return its outputs."""
    scope = here("call_flow()")

    async def run() -> Values:
        child = await scope.load(flow)
        return await scope.call("flow", child.name, inputs, lambda call: call.run_flow(child, inputs or {}))

    return either(run())


def now() -> Any:
    """Seconds since 1970. Recorded, so a resumed or replayed run sees the same time."""
    import time

    async def read(_: Scope) -> float:
        return time.time()

    return either(here("now()").call("clock", "now", None, read, wait=False))


def idempotency_key() -> str:
    """The same each time this step is tried or recovered. Give it to services that must not act twice."""
    return here("idempotency_key()").idempotency_key


def request_headers() -> Mapping[str, str]:
    """The headers of the HTTP request that started or resumed the run, by lower-case name."""
    scope = current.get()
    return (scope and scope.run.options.headers) or {}


class Storage:
    """Values that outlive the run, kept for its session. Each write is atomic, and happens once."""

    def get(self, key: str, *, last: int | None = None) -> Any:
        """The stored value, or None. With `last`, only that many items from the end of a list."""
        scope = here("storage")

        async def read(_: Scope) -> Json:
            return await _sessions(scope).read_session(scope.run.info.session_id, key, last)

        return either(scope.call("storage", "get", {"key": key, "last": last}, read, wait=False))

    def append(self, key: str, *items: Json) -> Any:
        return self._write("append", key, list(items))

    def set(self, key: str, value: Json) -> Any:
        return self._write("set", key, value)

    def delete(self, key: str) -> Any:
        return self._write("delete", key, None)

    def _write(self, action: Literal["append", "set", "delete"], key: str, value: Json) -> Any:
        scope, change = here("storage"), SessionWrite(key, action, plain(value, key))
        run = scope.run

        async def write(_: Scope) -> None:
            if run.journal and not run.options.sessions:
                run.journal.add_write(change)  # committed together with the outcome of this call
            else:
                masked = SessionWrite(key, action, run.vault.mask(change.value))
                await _sessions(scope).write_session(run.info.session_id, masked)

        return either(scope.call("storage", action, {"key": key, "value": change.value}, write))


def _sessions(scope: Scope) -> Record:
    options = scope.run.options
    if options.sessions:
        return options.sessions()
    if options.record:
        return options.record
    from node_engine.store import memory_store

    return memory_store()


storage = Storage()
