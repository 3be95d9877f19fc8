"""A line's outputs. Those that stream are held back only until the plain ones can be sent ahead of them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from node_engine.core.errors import InputError
from node_engine.core.scope import Scope
from node_engine.core.values import Values, sketch
from node_engine.flows.common.results import is_stream, to_json
from node_engine.flows.dag.references import Reference


class Outlet:
    def __init__(self, scope: Scope, references: Mapping[str, Reference], inputs: Values) -> None:
        self._scope, self._references = scope, references
        self.values = {name: inputs[each.name] for name, each in references.items() if each.is_input}
        self._streaming: set[str] = set()
        self._held: list[tuple[str, str]] | None = []  # None once the preview is out

    def shows(self, node: str) -> bool:
        return any(each.name == node and not each.is_input for each in self._references.values())

    def channel(self, node: str, trail: tuple[str, ...]) -> Callable[[str], None]:
        """Where to send the pieces of this part of a node's result."""
        found = self._references.items()
        fields = [name for name, each in found if (each.name, each.trail, each.is_input) == (node, trail, False)]
        self._streaming.update(fields)
        return partial(self._send, fields)

    def offer(self, node: str, value: Any, *, skipped: bool = False) -> None:
        """A node's result: first with its generators in it, if it has any, and then with their text."""
        for name, reference in self._references.items():
            if reference.name == node and not reference.is_input:
                try:
                    self.values[name] = None if skipped else reference.follow(value)
                except InputError as error:
                    raise InputError(f"The output '{name}' cannot be given. {error}") from None
        if self._streaming and self._held is not None and len(self.values) == len(self._references):
            self._open(self._held)

    def _open(self, held: list[tuple[str, str]]) -> None:
        streaming = self._streaming
        ready = {name: self.values[name] for name in self._references if name not in streaming}
        if any(map(_holds_stream, ready.values())):
            return
        if self._scope.run.watched:
            self._scope.preview(sketch(ready), [name for name in self._references if name in streaming])
        self._held = None
        for field, text in held:
            self._scope.chunk(text, field)

    def _send(self, fields: list[str], text: str) -> None:
        for field in fields:
            if self._held is None:
                self._scope.chunk(text, field)
            else:
                self._held.append((field, text))

    def outputs(self) -> Values:
        values: Values = to_json(
            {name: self.values[name] for name in self._references}, "outputs", self._scope.run.strict
        )
        return values


def _holds_stream(value: Any) -> bool:
    return is_stream(value) or (isinstance(value, dict) and any(map(is_stream, value.values())))
