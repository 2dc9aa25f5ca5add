"""One span or log record an object, as the SDKs print them and as programs dump them.

OTLP's own spans are one more spelling of this, so irregular OTLP is read here too.
"""

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import values
from sawtooth_ingest.formats.fields import Fields, any_value
from sawtooth_ingest.formats.logs import log_record
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.formats.values import SPAN_DIGITS, TRACE_DIGITS
from sawtooth_ingest.span import Attributes, Event, Span

SCOPE = ("scope", "instrumentation_scope", "instrumentation_library", "instrumentation_info")
_CONTEXT = ("context", "span_context")
_DROPPED = ("dropped_attributes_count", "dropped_attributes")


def is_span(row: Fields) -> bool:
    has_id = row.has("span_id") or row.child(*_CONTEXT).has("span_id")
    return has_id and row.has("start_time", "start_time_unix_nano")


def is_log(row: Fields) -> bool:
    return row.has("hr_time") or (row.has("body") and row.has("observed_timestamp", "observed_time_unix_nano"))


def read_span(row: Fields, batch: Batch) -> None:
    batch.add(span, [row])


def read_log(row: Fields, batch: Batch) -> None:
    batch.add(log, [row], "log record")


def span(row: Fields, resource: Attributes | None = None, scope: Fields | None = None) -> Span:
    context, status = row.child(*_CONTEXT), row.child("status")
    scope = scope or row.child(*SCOPE)
    parent = row.child("parent", "parent_span_context").get("span_id")
    start = values.time_ns(row.get("start_time_unix_nano"), 1) or values.start_ns(row.get("start_time"))
    return Span(
        trace_id=values.required_id(row.get("trace_id") or context.get("trace_id"), TRACE_DIGITS),
        span_id=values.required_id(row.get("span_id") or context.get("span_id"), SPAN_DIGITS),
        parent_id=values.optional_id(row.get("parent_span_id", "parent_id") or parent, SPAN_DIGITS),
        name=row.text("name"),
        start_ns=start,
        end_ns=values.time_ns(row.get("end_time_unix_nano"), 1) or values.time_ns(row.get("end_time")) or start,
        attributes=row.attributes("attributes"),
        resource=resource_of(row) if resource is None else resource,
        scope=scope.text("name"),
        scope_version=scope.text("version"),
        events=[_event(item, start) for item in row.items("events", "span_events") if item],
        failed=values.is_error(status.text("code", "status_code") or row.text("status_code", "status")),
        status_message=status.text("message", "description") or row.text("status_message"),
        dropped_attributes=row.count(*_DROPPED),
    )


def _event(item: object, span_start: int) -> Event:
    if not (row := Fields(item)).original:
        raise InputError("its events cannot be parsed")
    time = values.event_ns(row.get("time", "timestamp"), span_start)
    return Event(
        row.text("name", "event_name"),
        values.event_ns(row.get("time_unix_nano"), time, 1),
        row.attributes("attributes"),
    )


def log(row: Fields, resource: Attributes | None = None, scope: Fields | None = None) -> Span:
    context = row.child(*_CONTEXT)
    scope = scope or row.child(*SCOPE)
    return log_record(
        time_ns=values.time_ns(row.get("time_unix_nano"), 1)
        or values.time_ns(row.get("timestamp", "hr_time"))
        or values.time_ns(row.get("observed_time_unix_nano"), 1)
        or values.time_ns(row.get("observed_timestamp", "hr_time_observed")),
        attributes=row.attributes("attributes"),
        trace_id=row.get("trace_id") or context.get("trace_id"),
        parent_id=row.get("span_id") or context.get("span_id"),
        event_name=row.text("event_name"),
        body=any_value(row.get("body")),
        resource=resource_of(row) if resource is None else resource,
        scope=scope.text("name"),
        scope_version=scope.text("version"),
        dropped_attributes=row.count(*_DROPPED),
    )


def resource_of(row: Fields) -> Attributes:
    resource = row.child("resource")
    if resource.has("attributes", "raw_attributes", "dropped_attributes_count"):
        return resource.attributes("attributes", "raw_attributes")
    return row.attributes("resource", "resource_attributes") if not row.text("resource") else {}
