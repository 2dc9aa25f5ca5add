"""MLflow traces: `Trace.to_json()`, the rows of `search_traces()`, or spans by themselves."""

from functools import partial
from typing import Any

from sawtooth_ingest.formats import values
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import evaluations, flat
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.span import Event, Span

_SESSION = "mlflow.trace.session"


def is_trace(row: Fields) -> bool:
    if row.has("info") and row.has("data"):
        return row.child("info").has("trace_id", "request_id")
    return all(map(row.has, ("trace", "trace_id", "trace_metadata")))


def read_trace(row: Fields, batch: Batch) -> None:
    trace = row if row.has("info") else row.child("trace")
    info, spans = trace.child("info"), trace.child("data").children("spans")
    if not spans:
        batch.reject("a trace was skipped: it was exported without its spans")
    first = len(batch.spans)
    batch.add(partial(_span, info.child("trace_metadata", "request_metadata").text(_SESSION)), spans)
    # An assessment that was overridden is kept, marked as not valid.
    assessments = (item for item in info.children("assessments") if item.get("valid") is not False)
    evaluations.attach(batch.spans[first:], map(_assessment, assessments))


def is_span(row: Fields) -> bool:
    return flat.is_span(row) and row.child("attributes").has("mlflow.traceRequestId")


def read_span(row: Fields, batch: Batch) -> None:
    batch.add(partial(_span, ""), [row])


def _span(session: str, row: Fields) -> Span:
    span = flat.span(row)
    span.attributes = values.plain({name: _decoded(value) for name, value in span.attributes.items()})
    if session:
        span.attributes[_SESSION] = session
    return span


def _decoded(value: Any) -> Any:
    try:
        return values.parse_json(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _assessment(row: Fields) -> tuple[str | None, Event]:
    result = evaluations.result(row.text("assessment_name", "name"), row.child("feedback").get("value"))
    event = Event(evaluations.EVENT, values.event_ns(row.get("create_time"), 0), result)
    return values.optional_id(row.text("span_id"), values.SPAN_DIGITS), event
