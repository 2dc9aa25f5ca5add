"""Langfuse: a trace with its observations, or rows of observations, scores or traces.

Observations get the attributes that Langfuse's SDK emits. Rows of scores and traces come in files of
their own, so they become log records, which meet their trace in the store.
"""

from contextlib import suppress
from functools import partial

from sawtooth_ingest.formats import values
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import evaluations
from sawtooth_ingest.formats.layouts.nesting import pop_group
from sawtooth_ingest.formats.logs import log_record
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.formats.values import SPAN_DIGITS, TRACE_DIGITS, plain
from sawtooth_ingest.span import Attributes, Event, Span

_NO_TRACE = Fields({})
_LEGACY_USAGE = {
    "input": ("input_usage", "prompt_tokens"),
    "output": ("output_usage", "completion_tokens"),
    "total": ("total_usage", "total_tokens"),
}


def is_observation(row: Fields) -> bool:
    return all(map(row.has, ("id", "trace_id", "type", "start_time"))) and not row.has("span_id")


def read_observation(row: Fields, batch: Batch) -> None:
    batch.add(partial(_span, _NO_TRACE), [row], "observation")


def is_score(row: Fields) -> bool:
    return all(map(row.has, ("trace_id", "name", "value", "timestamp"))) and row.has("data_type", "source")


def read_score(row: Fields, batch: Batch) -> None:
    batch.add(_score_record, [row], "score")


def is_trace(row: Fields) -> bool:
    trace = row.child("trace") if row.has("observations") and row.has("trace") else row
    return trace.has("id") and trace.has("timestamp") and (row.has("observations") or _is_trace_row(row))


def _is_trace_row(row: Fields) -> bool:
    return all(map(row.has, ("session_id", "release", "tags")))


def read_trace(row: Fields, batch: Batch) -> None:
    trace = row.child("trace") if row.has("trace") else row
    # The download button writes the observations twice, and leaves their content out of the inner copy.
    # A list of traces has only their ids.
    items = row.items("observations") or trace.items("observations")
    observations = [Fields(item) for item in items if not isinstance(item, str)]
    if not observations:
        batch.add(_trace_record, [trace], "trace")
    first = len(batch.spans)
    batch.add(partial(_span, trace), observations, "observation")
    scores = trace.children("scores") or row.children("scores")
    evaluations.attach(batch.spans[first:], (_score_event(score) for score in scores))


def _span(trace: Fields, row: Fields) -> Span:
    metadata = plain(row.child("metadata").original)
    original, resource, scope = (_pop_part(metadata, name) for name in ("attributes", "resourceAttributes", "scope"))
    stored = {
        "langfuse.observation.type": row.text("type").strip().lower(),
        "langfuse.observation.model.name": row.text("model", "provided_model_name"),
        "langfuse.observation.usage_details": _usage(row),
        "langfuse.observation.cost_details": plain(row.child("cost_details").original),
        "langfuse.observation.input": plain(row.get("input")),
        "langfuse.observation.output": plain(row.get("output")),
        "langfuse.observation.metadata": metadata,
        "session.id": row.text("session_id") or trace.text("session_id"),
    }
    if version := trace.text("version", "release") or row.text("version", "release"):
        resource["service.version"] = version
    start = values.start_ns(row.get("start_time"))
    return Span(
        trace_id=values.required_id(row.get("trace_id") or trace.get("id"), TRACE_DIGITS),
        span_id=values.required_id(row.get("id"), SPAN_DIGITS),
        parent_id=values.optional_id(row.get("parent_observation_id"), SPAN_DIGITS),
        name=row.text("name"),
        start_ns=start,
        end_ns=values.time_ns(row.get("end_time")) or start,
        attributes=original | {name: value for name, value in stored.items() if value not in (None, "", {})},
        resource=resource,
        scope=Fields(scope).text("name"),
        scope_version=Fields(scope).text("version"),
        failed=values.is_error(row.text("level")),
        status_message=row.text("status_message"),
    )


def _pop_part(metadata: Attributes, name: str) -> Attributes:
    """What the metadata keeps of the OpenTelemetry span: as a map, its JSON, or dotted keys."""
    part = Fields(metadata.get(name)).original
    if part:
        del metadata[name]
    return {**plain(part), **pop_group(metadata, name)}


def _usage(row: Fields) -> Attributes:
    if details := row.child("usage_details").original:
        return dict(plain(details))
    usage = row.child("usage")
    if (usage.text("unit") or row.text("unit")) not in ("", "TOKENS"):
        return {}
    # The legacy fields say 0 where nothing was reported.
    counts = {name: usage.count(name) or row.count(*columns) for name, columns in _LEGACY_USAGE.items()}
    return {name: count for name, count in counts.items() if count}


def _score(row: Fields) -> Attributes:
    value, label = plain(row.get("value")), row.text("string_value")
    data_type = row.text("data_type").upper()
    if data_type in ("TEXT", "CORRECTION"):
        return {}
    if data_type == "CATEGORICAL":  # its number is 0 unless a configuration maps the label to one
        value = value if row.get("config_id") or not label else None
    elif isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return evaluations.result(row.text("name"), value, label)


def _score_event(row: Fields) -> tuple[str | None, Event]:
    event = Event(evaluations.EVENT, values.event_ns(row.get("timestamp"), 0), _score(row))
    return values.optional_id(row.text("observation_id"), SPAN_DIGITS), event


def _score_record(row: Fields) -> Span:
    return _record(evaluations.EVENT, row, row.get("trace_id"), _score(row))


def _trace_record(row: Fields) -> Span:
    return _record("langfuse.trace", row, values.required_id(row.get("id"), TRACE_DIGITS), {})


def _record(name: str, row: Fields, trace_id: object, attributes: Attributes) -> Span:
    session, version = row.text("session_id"), row.text("version", "release")
    return log_record(
        time_ns=values.time_ns(row.get("timestamp")),
        attributes=attributes | ({"session.id": session} if session else {}),
        trace_id=trace_id,
        parent_id=row.get("observation_id"),
        event_name=name,
        resource={"service.version": version} if version else {},
    )
