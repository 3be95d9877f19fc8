"""The one shape that every kind of flow loads into."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct

from node_engine.core.display import as_html
from node_engine.core.errors import DefinitionError
from node_engine.core.values import Json, Values, encode

if TYPE_CHECKING:
    from node_engine.core.run import Run
    from node_engine.core.scope import Scope


class Chat(Struct, frozen=True):
    """Which inputs and output carry a conversation. The history excludes the current message."""

    input: str
    history: str | None = "chat_history"  # None for a flow that keeps its own, in session storage
    output: str | None = None  # None: the first that holds text
    shape: Literal["messages", "turns"] = "messages"  # [{role, content}], or [{inputs, outputs}]

    def inputs(self, message: str, earlier: Sequence[Values] = ()) -> Values:
        """The flow's inputs for one turn, given the earlier `{role, content}` messages."""
        if not self.history:
            return {self.input: message}
        history = list(earlier)
        if self.shape == "turns":
            history = [
                {
                    "inputs": {self.input: asked["content"]},
                    "outputs": {self.output or "output": said["content"]},
                }
                for asked, said in pairwise(earlier)
                if (asked["role"], said["role"]) == ("user", "assistant")
            ]
        return {self.input: message, self.history: history}

    def reply(self, outputs: Values) -> str:
        """The text that the flow answered with."""
        if self.output:
            value = outputs.get(self.output)
        else:
            value = next((text for text in outputs.values() if isinstance(text, str)), outputs)
        if isinstance(value, dict) and "content" in value:
            value = value["content"]
        return value if isinstance(value, str) else "" if value is None else encode(value).decode()


class Signature(Struct, frozen=True):
    """`inputs` and `outputs` are JSON Schemas of type object."""

    inputs: Values
    outputs: Values
    chat: Chat | None = None

    @classmethod
    def of(cls, inputs: Values, outputs: Values, chat: Chat | None = None) -> Signature:
        """A flow is also a chat if it takes `chat_history` and one other required string."""
        fields = inputs.get("properties", {})
        others = [name for name in inputs.get("required", ()) if name != "chat_history"]
        if not chat and "chat_history" in fields and len(others) == 1:
            chat = Chat(others[0]) if fields.get(others[0], {}).get("type") == "string" else None
        return cls(inputs, outputs, chat)


class Outline(Struct, frozen=True):
    """A flow as a picture: nodes are `{id, type}`, edges are `{from, to, label?}`."""

    nodes: list[Values]
    edges: list[Values]


class Origin(Struct, frozen=True):
    """Where a definition came from. Each kind's `load(definition, origin, options)` is told."""

    url: str | None
    root: str | None
    trusted: bool
    holder: Flow | None = None  # the flow that it is written inside, if it is inline


class Flow(ABC):
    """A kind of flow decides only what runs next, and reaches the engine only through its scope.

    One `Flow` serves any number of runs at once, so it keeps no state of theirs.
    """

    kind: ClassVar[str]
    # Boards ask for their inputs and send their outputs as they go. Other kinds take and return them.
    converses: ClassVar[bool] = False

    name: str
    definition: Json  # stored with each run; with `kind` and `url`, enough to load the flow again
    url: str | None = None  # where it came from, and what its references are relative to
    root: str | None = None  # the folder whose registry it uses
    trusted: bool = True
    description: str = ""
    session_id: str | None = None
    aggregates: bool = False

    _repr_html_ = as_html

    @abstractmethod
    async def run(self, scope: Scope, inputs: Values) -> Values:
        """Run to the end and return the outputs, or raise."""

    @abstractmethod
    def signature(self) -> Signature: ...

    @abstractmethod
    def outline(self) -> Outline: ...

    def sample(self) -> Values | None:
        """The inputs that `flow test` uses when it is given none."""
        return None

    def result(self, run: Run) -> Json:
        """A finished run's outputs as `/score` and `flow test` give them."""
        return run.outputs or {}

    async def prepare(self) -> None:  # noqa: B027
        """Do any costly set-up now, so that a fault in it shows before the first run."""

    def replica(self) -> Flow:
        """A copy that shares no object of the user's, for one slot of a batch: one line at a time, one thread."""
        return self

    def part(self, fragment: str) -> Flow:
        """The flow that `url#fragment` names."""
        raise DefinitionError(f"'{self.name}' has no part '#{fragment}'. Only boards have subgraphs.")

    def problems(self) -> Sequence[str]:
        """Faults that `flow validate` reports, beyond those that stop the flow from loading."""
        return ()

    def secret_names(self, inputs: Values) -> Iterable[str]:
        """Which of a run's first values may be secrets, to be masked before anything is stored."""
        return ()

    def doubtful_names(self, inputs: Values) -> Iterable[str]:
        """Which of the others may yet turn out to answer a secret. They are stored only once they are used."""
        return ()

    async def aggregate(self, scope: Scope, lines: Iterable[Json]) -> Values:
        """Metrics of a batch, where `aggregates` is set, from the `Run.kept` of each successful line."""
        return {}
