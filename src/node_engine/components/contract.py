"""What a component is given, and what it may say about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from msgspec import Struct

from node_engine.core.values import Json, Values

EXIT = "exit"


class FlowComponent(Struct):
    """One step of a flow. While it runs, `config` has its placeholders filled."""

    key: str
    name: str
    config: Values = {}
    type: str | None = None  # in the registry; not sent on the wire


class Timing(Struct, gc=False):
    elapsed_time_ms: float
    component: Values


class FlowStatus(Struct):
    current_component: Json = None
    error: str | None = None
    log: list[Json] = []
    trace: list[Json] = []


class FlowDefinition:
    """The flow as it stands. A component may change `context`, and the list `flow`."""

    __slots__ = ("_list", "context", "key", "listed", "registry", "session_id", "status")

    def __init__(
        self, key: str, session_id: str, context: Values, status: FlowStatus, steps: Callable[[], list[Any]]
    ) -> None:
        self.key, self.session_id, self.context, self.status = key, session_id, context, status
        self.registry: list[Json] | None = None
        # Made on first use, so that a step which never looks at the list pays nothing for its length.
        self.listed: list[FlowComponent] | None = None
        self._list = steps

    @property
    def flow(self) -> list[FlowComponent]:
        if self.listed is None:
            self.listed = self._list()
        return self.listed

    @flow.setter
    def flow(self, components: list[FlowComponent]) -> None:
        self.listed = components

    def to_dict(self) -> Values:
        """As on the wire, where the original's clients reject any other field."""
        return {
            "key": self.key,
            "session_id": self.session_id,
            "flow": [{"key": each.key, "name": each.name, "config": each.config} for each in self.flow],
            "context": self.context,
            "registry": self.registry,
            "status": self.status,
        }


class Component:
    """An optional base that lists what a component can say about itself. Only `execute` is needed."""

    description: ClassVar[str] = ""
    default_config: ClassVar[Values] = {}
    reads_from: ClassVar[Json] = None
    writes_to: ClassVar[Json] = None
    sample_input: ClassVar[Values | None] = None  # {context?, config?}, or a whole definition
    # Config keys that hold other flows. Their placeholders are left for those flows to fill.
    nested_config: ClassVar[tuple[str, ...]] = ()

    adds_steps: ClassVar[bool] = False  # if so, jumps to keys that are not there yet are let through

    @staticmethod
    def targets(config: Values) -> Iterable[tuple[str, Json]]:
        """The keys that it may go to, each with a label. They are checked before the flow runs."""
        return ()

    @staticmethod
    def falls_through(config: Values) -> bool:
        return True

    @staticmethod
    def nested_flows(config: Values) -> Iterable[Json]:
        """The step lists written in its config. They are checked before the flow runs."""
        return ()
