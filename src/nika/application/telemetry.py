"""Sends a run's spans to OpenTelemetry while it runs. It is imported only if telemetry may be on."""

import os
import time
from functools import cache

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from nika.catalog.version import VERSION
from nika.errors import UsageError, build_missing_extra_error
from nika.trace.events import RunStarted, TraceEntry
from nika.trace.spans import SCOPE_NAME, SERVICE_NAME, Span, SpanMapper

_MAX_QUEUED_SPANS = 65536  # the SDK's default of 2,048 would drop the spans of a fast fan-out
_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class LiveSpans:
    """Observes one run, and implements `SpanSink` with a tracer of `provider`. The current span is the parent."""

    def __init__(self, provider: trace.TracerProvider) -> None:
        includes_content = os.environ.get(_CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")
        self._mapper = SpanMapper(self, includes_content=includes_content)
        self._tracer = provider.get_tracer(SCOPE_NAME, VERSION)
        self._parent_context = _find_parent_context()
        self._open_spans: dict[Span, trace.Span] = {}
        self._has_virtual_clock = False

    def observe_entry(self, entry: TraceEntry) -> None:
        if isinstance(entry.event, RunStarted):
            self._has_virtual_clock = entry.event.has_virtual_clock
        self._mapper.add_event(entry.event, time.time_ns() if self._has_virtual_clock else entry.timestamp_ns)

    def close(self) -> None:
        """End the spans that are still open, which happens when this process detaches from a run on a cluster."""
        self._mapper.end_open_spans()

    def start_span(self, span: Span) -> None:
        parent = self._open_spans.get(span.parent) if span.parent else None
        self._open_spans[span] = self._tracer.start_span(
            span.name,
            trace.set_span_in_context(parent, self._parent_context) if parent else self._parent_context,
            trace.SpanKind.CLIENT if span.is_client else trace.SpanKind.INTERNAL,
            span.attributes,
            start_time=span.started_ns,
        )

    def end_span(self, span: Span, ended_ns: int) -> None:
        live_span = self._open_spans.pop(span)
        live_span.update_name(span.name)
        live_span.set_attributes(span.attributes)
        if span.error_code:
            live_span.set_status(trace.StatusCode.ERROR, span.error_code)
        live_span.end(ended_ns)


def create_live_spans(*, has_endpoint: bool) -> LiveSpans | None:
    """Return an observer for the calling program's tracer, or else for the OTLP endpoint if `has_endpoint`.

    Raises:
        UsageError: The exporter is not installed, or its settings are invalid.
    """
    provider = trace.get_tracer_provider()
    if not isinstance(provider, trace.ProxyTracerProvider):
        return LiveSpans(provider)
    if not has_endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol == "grpc":
        message = "OTEL_EXPORTER_OTLP_PROTOCOL is `grpc`. Set it to `http/protobuf`, with the collector's HTTP port."
        raise UsageError("NIKA-USAGE-001", message)
    return LiveSpans(_create_otlp_provider())


@cache
def _create_otlp_provider() -> trace.TracerProvider:
    """Return a provider that is not the global one. It sends its remaining spans when the process exits."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import SERVICE_NAME as SERVICE_NAME_KEY
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        raise build_missing_extra_error("otel") from None
    max_queue_size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _MAX_QUEUED_SPANS
    try:
        processor = BatchSpanProcessor(OTLPSpanExporter(), max_queue_size)
    except ValueError as error:
        raise UsageError("NIKA-USAGE-001", f"an OTEL_ variable is invalid: {error}.") from None
    resource = Resource.create({SERVICE_NAME_KEY: SERVICE_NAME}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(processor)
    return provider


def _find_parent_context() -> Context:
    if trace.get_current_span().get_span_context().is_valid:
        return get_current()
    carrier = {name.lower(): os.environ[name] for name in ("TRACEPARENT", "TRACESTATE") if name in os.environ}
    return TraceContextTextMapPropagator().extract(carrier, get_current())
