"""Rows of the Collector's `otel_traces` and `otel_logs` tables, and of SigNoz's span table."""

from itertools import zip_longest

from sawtooth_ingest.formats import values
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts.nesting import flatten
from sawtooth_ingest.formats.logs import log_record
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.formats.values import SPAN_DIGITS, TRACE_DIGITS
from sawtooth_ingest.span import Attributes, Event, Span

# The first name is the Collector's, and the others are SigNoz's.
_ATTRIBUTES = ("SpanAttributes", "attributes", "attributes_string", "attributes_number", "attributes_bool")
_RESOURCE = ("ResourceAttributes", "resource", "resources_string")
_DURATION = ("Duration", "duration_nano")
_EVENT_PARTS = ("Timestamp", "Name", "Attributes")


def is_span(row: Fields) -> bool:
    return row.has("SpanAttributes", "attributes_string") and row.has(*_DURATION)


def read_span(row: Fields, batch: Batch) -> None:
    batch.add(_span, [row])


def is_log(row: Fields) -> bool:
    return row.has("LogAttributes")


def read_log(row: Fields, batch: Batch) -> None:
    batch.add(_log, [row], "log record")


def _span(row: Fields) -> Span:
    start = values.start_ns(row.get("Timestamp"))
    arrays = zip_longest(*(row.items(f"Events.{part}") for part in _EVENT_PARTS))
    events = row.children("Events") or [Fields(dict(zip(_EVENT_PARTS, parts, strict=True))) for parts in arrays]
    return Span(
        trace_id=values.required_id(row.get("TraceId"), TRACE_DIGITS),
        span_id=values.required_id(row.get("SpanId"), SPAN_DIGITS),
        parent_id=values.optional_id(row.get("ParentSpanId"), SPAN_DIGITS),
        name=row.text("SpanName", "name"),
        start_ns=start,
        end_ns=values.end_ns(start, row.get(*_DURATION), 1),
        attributes=_merged(row, *_ATTRIBUTES),
        resource=_resource(row),
        scope=row.text("ScopeName"),
        scope_version=row.text("ScopeVersion"),
        events=[_event(event, start) for event in events],
        failed=values.is_error(row.text("StatusCode")),
        status_message=row.text("StatusMessage"),
    )


def _event(row: Fields, span_start: int) -> Event:
    time = values.event_ns(row.get("Timestamp", "timeUnixNano"), span_start)
    return Event(row.text("Name"), time, _merged(row, "Attributes", "attributeMap"))


def _log(row: Fields) -> Span:
    return log_record(
        time_ns=values.time_ns(row.get("Timestamp")),
        attributes=_merged(row, "LogAttributes"),
        trace_id=row.get("TraceId"),
        parent_id=row.get("SpanId"),
        event_name=row.text("EventName"),
        body=values.plain(row.child("Body").original) or row.text("Body"),
        resource=_resource(row),
        scope=row.text("ScopeName"),
        scope_version=row.text("ScopeVersion"),
    )


def _resource(row: Fields) -> Attributes:
    service = row.text("ServiceName")
    return ({"service.name": service} if service else {}) | _merged(row, *_RESOURCE)


def _merged(row: Fields, *columns: str) -> Attributes:
    """A column of the JSON type nests the names at their dots."""
    return {name: value for column in columns for name, value in flatten(row.attributes(column)).items()}
