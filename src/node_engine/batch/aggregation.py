"""`Flow.aggregate` as a flow of its own, so that it has a run in which to log and call models."""

from node_engine.core.flow import Flow, Outline, Signature
from node_engine.core.run import TOP
from node_engine.core.scope import Frame, Scope
from node_engine.core.values import Json, Values, sketch


class Aggregation(Flow):
    kind, definition = "aggregation", None

    def __init__(self, flow: Flow, kept: list[Json]) -> None:
        self.name, self._flow, self._kept = flow.name, flow, kept

    async def run(self, scope: Scope, inputs: Values) -> Values:
        fresh = self._flow.replica()
        await fresh.prepare()
        metrics: Values = sketch(
            await fresh.aggregate(Scope(scope.run, Frame(fresh, None, 0, True), (), TOP), self._kept)
        )
        return metrics

    def signature(self) -> Signature:
        return self._flow.signature()

    def outline(self) -> Outline:
        return self._flow.outline()
