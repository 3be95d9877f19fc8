"""`log_metric`, for aggregation nodes and `__aggregate__`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from node_engine.context import emit
from node_engine.core.scope import Scope
from node_engine.core.values import Values
from node_engine.flows.common.results import to_json

_metrics: ContextVar[Values | None] = ContextVar("metrics", default=None)


def log_metric(key: str, value: Any, variant_id: str | None = None) -> None:
    """While a batch is aggregated, set one of its metrics. From a single line, send a `metric` event."""
    metrics = _metrics.get()
    if metrics is None:
        emit("metric", {str(key): to_json(value, f"The metric '{key}'", strict=False)})
    else:
        metrics[str(key)] = to_json(value, f"The metric '{key}'")


@contextmanager
def collecting(scope: Scope) -> Iterator[Values]:
    """The metrics logged inside. They are also the run's `kept`, where a batch finds them after a failure."""
    metrics: Values = {}
    scope.run.kept = metrics
    token = _metrics.set(metrics)
    try:
        yield metrics
    finally:
        _metrics.reset(token)
