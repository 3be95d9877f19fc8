"""Runs as OpenTelemetry spans. Nothing here is imported unless an OTEL_* variable is set."""

from __future__ import annotations

import logging
import os
import sys
from typing import TYPE_CHECKING, Any

from node_engine.core.errors import EngineError, missing_extra
from node_engine.plugins import installed, load_installed

if TYPE_CHECKING:
    from node_engine.tracing.spans import Tracing

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
QUEUE = 32_768  # spans that wait to be sent; a quick flow fills the SDK's usual 2,048 before one request is done


def from_environment() -> Tracing | None:
    """None unless the variables say where spans go. A fault in them is logged, and stops no run."""
    default = "otlp" if _setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT") else "none"
    exporters = {name.strip() for name in (_setting("OTEL_TRACES_EXPORTER") or default).split(",")} - {"none", ""}
    if not exporters or _setting("OTEL_SDK_DISABLED") == "true":
        return None
    try:
        provider = _provider(exporters)
    except (EngineError, ValueError) as error:
        logging.getLogger("node_engine").warning("No spans are exported. %s", error)
        return None
    from node_engine.tracing.spans import Tracing

    return Tracing(provider, content=_setting(CONTENT) in ("true", "span_only", "span_and_event"))


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def _provider(exporters: set[str]) -> Any:
    """The program's own if it has set one up. Ours is not made global, so that it still can."""
    try:
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise missing_extra("OpenTelemetry", "otel") from None
    if not isinstance(provider := trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return provider
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "node-engine"}))
    provider = TracerProvider(resource=resource)  # which flushes at exit
    queue = None if _setting("OTEL_BSP_MAX_QUEUE_SIZE") else QUEUE
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(_exporter(name), queue))
    return provider


def _exporter(name: str) -> Any:
    if name == "otlp":
        protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    if not (found := installed("opentelemetry_traces_exporter").get(name)):
        raise EngineError(
            f"There is no exporter '{name}'. Run: pip install opentelemetry-exporter-{name.replace('_', '-')}"
        )
    kind = load_installed(found)
    return kind(out=sys.stderr) if name == "console" else kind()  # stdout is for results
