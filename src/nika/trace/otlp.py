"""A stored run's spans, in OTLP's JSON encoding."""

from hashlib import sha256
from typing import Any

from nika.catalog.version import VERSION
from nika.trace.reader import TraceReader
from nika.trace.reducer import RunState
from nika.trace.spans import SCOPE_NAME, SERVICE_NAME, AttributeValue, Span, SpanMapper
from nika.trace.store import is_live

_SPAN_KIND_INTERNAL, _SPAN_KIND_CLIENT = 1, 3
_STATUS_OK, _STATUS_ERROR = 1, 2


class _SpanCollector:
    """Implements `SpanSink`."""

    def __init__(self) -> None:
        self.numbers: dict[Span, int] = {}  # in the order of their starts
        self.ends_ns: dict[Span, int] = {}

    def start_span(self, span: Span) -> None:
        self.numbers[span] = len(self.numbers)

    def end_span(self, span: Span, ended_ns: int) -> None:
        self.ends_ns[span] = ended_ns


def build_otlp_document(reader: TraceReader) -> dict[str, Any]:
    """Return the OTLP export request for the trace that `reader` has yet to read."""
    state, trace_id, collector, was_live = RunState(), "", _SpanCollector(), is_live(reader.path)
    mapper = SpanMapper(collector)
    for entry in reader.reduce_entries(state):
        trace_id = trace_id or reader.head[:32]
        mapper.add_event(entry.event, entry.timestamp_ns)
    if not was_live:
        state.mark_writer_gone()
    mapper.end_open_spans(state.status)
    span_ids = {span: _compute_span_id(trace_id, number) for span, number in collector.numbers.items()}
    scope = {
        "scope": {"name": SCOPE_NAME, "version": VERSION},
        "spans": [_encode_span(span, ended_ns, trace_id, span_ids) for span, ended_ns in collector.ends_ns.items()],
    }
    resource = {"attributes": _encode_attributes({"service.name": SERVICE_NAME})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}


def _encode_span(span: Span, ended_ns: int, trace_id: str, span_ids: dict[Span, str]) -> dict[str, Any]:
    return {
        "traceId": trace_id,
        "spanId": span_ids[span],
        **({"parentSpanId": span_ids[span.parent]} if span.parent else {}),
        "name": span.name,
        "kind": _SPAN_KIND_CLIENT if span.is_client else _SPAN_KIND_INTERNAL,
        "startTimeUnixNano": str(span.started_ns),
        "endTimeUnixNano": str(ended_ns),
        "attributes": _encode_attributes(span.attributes),
        "status": {"code": _STATUS_ERROR, "message": span.error_code} if span.error_code else {"code": _STATUS_OK},
    }


def _compute_span_id(trace_id: str, span_number: int) -> str:
    return sha256(f"{trace_id} {span_number}".encode()).hexdigest()[:16]


def _encode_attributes(attributes: dict[str, AttributeValue]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _encode_value(value)} for key, value in attributes.items()]


def _encode_value(value: AttributeValue) -> dict[str, object]:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [_encode_value(item) for item in value]}}
        case str():
            return {"stringValue": value}
