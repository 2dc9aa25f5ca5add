"""Jaeger's JSON and Zipkin's v2 JSON. Both keep a span's scope and status among its tags."""

from functools import partial

from sawtooth_ingest.formats import values
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.formats.values import MICROSECOND, SPAN_DIGITS, TRACE_DIGITS, padded
from sawtooth_ingest.span import Attributes, Event, Span

# Zipkin has no resource, so exporters put it among the tags.
_RESOURCE_PREFIXES = ("service.", "telemetry.", "deployment.")


def is_jaeger(row: Fields) -> bool:
    return (row.has("processes") and row.has("spans")) or (row.has("operation_name") and row.has("span_id"))


def read_jaeger(row: Fields, batch: Batch) -> None:
    spans = row.children("spans") if row.has("spans") else [row]
    batch.add(partial(_jaeger_span, row.child("processes").original), spans)


def _jaeger_span(processes: Attributes, row: Fields) -> Span:
    trace = row.get("trace_id")
    parents = (
        reference.get("span_id")
        for reference in row.children("references")
        if reference.text("ref_type") in ("CHILD_OF", "") and reference.get("trace_id") == trace
    )
    process = Fields(row.get("process") or processes.get(row.text("process_id")))
    span = _tagged_span(row, row.get("span_id"), next(parents, row.get("parent_span_id")), process)
    span.resource |= process.attributes("tags")
    for log in row.children("logs"):
        attributes = log.attributes("fields")
        time = values.event_ns(log.get("timestamp"), span.start_ns, MICROSECOND)
        span.events.append(Event(str(attributes.pop("event", "")), time, attributes))
    return span


def is_zipkin(row: Fields) -> bool:
    return row.has("trace_id") and row.has("id") and row.has("local_endpoint", "duration") and not row.has("start_time")


def read_zipkin(row: Fields, batch: Batch) -> None:
    batch.add(_zipkin_span, [row])


def _zipkin_span(row: Fields) -> Span:
    span = _tagged_span(row, row.get("id"), row.get("parent_id"), row.child("local_endpoint"))
    for name in [name for name in span.attributes if name.startswith(_RESOURCE_PREFIXES)]:
        span.resource[name] = span.attributes.pop(name)
    for annotation in row.children("annotations"):
        time = values.event_ns(annotation.get("timestamp"), span.start_ns, MICROSECOND)
        span.events.append(_annotation(annotation.text("value"), time))
    return span


def _annotation(text: str, time_ns: int) -> Event:
    """Python writes {"name": {...}}, Java "name": {...}, and the Collector name|{...}|0."""
    named = Fields(text if text.startswith("{") else f"{{{text}}}")
    if len(named.original) == 1:
        [(name, attributes)] = named.original.items()
    else:
        name, _, rest = text.partition("|")
        attributes = rest.rpartition("|")[0]
    return Event(name, time_ns, values.plain(Fields(attributes).original))


def _tagged_span(row: Fields, span_id: object, parent_id: object, service: Fields) -> Span:
    tags = row.attributes("tags")

    def pop(*names: str) -> str:
        found = [str(tags.pop(name)) for name in names if name in tags]
        return found[0] if found else ""

    start = values.start_ns(row.get("start_time", "timestamp"), MICROSECOND)
    has_error = str(tags.get("error", False)).lower() != "false"
    error = pop("error")  # true, or in Zipkin the message
    dropped = pop("otel.dropped_attributes_count")
    return Span(
        trace_id=values.required_id(padded(row.get("trace_id")), TRACE_DIGITS),
        span_id=values.required_id(padded(span_id), SPAN_DIGITS),
        parent_id=values.optional_id(padded(parent_id), SPAN_DIGITS),
        name=row.text("operation_name", "name"),
        start_ns=start,
        end_ns=values.end_ns(start, row.get("duration"), MICROSECOND),
        attributes=tags,
        resource={"service.name": name} if (name := service.text("service_name")) else {},
        scope=pop("otel.scope.name", "otel.library.name"),
        scope_version=pop("otel.scope.version", "otel.library.version"),
        failed=values.is_error(pop("otel.status_code")) or has_error,
        status_message=pop("otel.status_description") or ("" if error.lower() in ("true", "false") else error),
        dropped_attributes=values.count(dropped),
    )
