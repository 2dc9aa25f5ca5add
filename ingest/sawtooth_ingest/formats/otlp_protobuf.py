"""OTLP protobuf: traces and logs."""

import base64
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.logs import log_record
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.formats.values import SPAN_DIGITS, TRACE_DIGITS, required_id
from sawtooth_ingest.span import Attributes, Event, Span


def read(content: bytes, batch: Batch) -> None:
    """Traces, logs and metrics share their outer fields, but each keeps its times in fields of its own."""
    with suppress(DecodeError):
        traces = trace_pb2.TracesData.FromString(content)
        spans = (span for r in traces.resource_spans for s in r.scope_spans for span in s.spans)
        if any(
            span.start_time_unix_nano or (len(span.trace_id), len(span.span_id)) == (16, 8) for span in spans
        ):
            return read_traces(traces, batch)
    with suppress(DecodeError):
        logs = logs_pb2.LogsData.FromString(content)
        records = (log for r in logs.resource_logs for s in r.scope_logs for log in s.log_records)
        if any(log.time_unix_nano or log.observed_time_unix_nano for log in records):
            return read_logs(logs, batch)
    with suppress(DecodeError):
        metrics = metrics_pb2.MetricsData.FromString(content)
        if all(
            m.WhichOneof("data") for r in metrics.resource_metrics for s in r.scope_metrics for m in s.metrics
        ):
            return None
    raise InputError("it is not OTLP protobuf, or it is damaged")


def read_traces(traces: trace_pb2.TracesData, batch: Batch) -> None:
    batch.is_recognised = True
    for group in traces.resource_spans:
        resource = _attributes(group.resource.attributes)
        for items in group.scope_spans:
            batch.add(partial(_span, resource, items.scope.name, items.scope.version), items.spans)


def read_logs(logs: logs_pb2.LogsData, batch: Batch) -> None:
    batch.is_recognised = True
    for group in logs.resource_logs:
        resource = _attributes(group.resource.attributes)
        for items in group.scope_logs:
            batch.add(partial(_log, resource, items.scope), items.log_records, "log record")


def _span(resource: Attributes, scope: str, scope_version: str, span: trace_pb2.Span) -> Span:
    start, end, parent, status = (
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        span.parent_span_id,
        span.status,
    )
    if not start or max(start, end) >= 2**63:
        raise InputError("its times are not between 1970 and 2262" if start else "it has no start time")
    return Span(
        required_id(span.trace_id.hex(), TRACE_DIGITS),
        required_id(span.span_id.hex(), SPAN_DIGITS),
        parent.hex() if any(parent) else None,
        span.name,
        start,
        end or start,
        _attributes(span.attributes),
        resource,
        scope,
        scope_version,
        [
            Event(
                e.name, e.time_unix_nano if 0 < e.time_unix_nano < 2**63 else start, _attributes(e.attributes)
            )
            for e in span.events
        ],
        status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        status.message,
        span.dropped_attributes_count,
    )


def _log(resource: Attributes, scope: InstrumentationScope, log: logs_pb2.LogRecord) -> Span:
    return log_record(
        time_ns=log.time_unix_nano or log.observed_time_unix_nano,
        attributes=_attributes(log.attributes),
        trace_id=log.trace_id.hex(),
        parent_id=log.span_id.hex(),
        event_name=log.event_name,
        body=_value(log.body),
        resource=resource,
        scope=scope.name,
        scope_version=scope.version,
        dropped_attributes=log.dropped_attributes_count,
    )


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {
        pair.key: value
        for pair in pairs
        if (value := (held := pair.value).string_value or held.int_value or _value(held)) is not None
    }


def _value(value: AnyValue) -> Any:
    # The parser limits the nesting.
    match value.WhichOneof("value"):
        case "string_value" | "int_value" | "bool_value" as field:
            return getattr(value, field)
        case "double_value":
            return value.double_value if math.isfinite(value.double_value) else None
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
    return None
