"""OTLP protobuf: traces and logs."""

import base64
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import wire
from sawtooth_ingest.formats.logs import log_record
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.formats.values import SPAN_DIGITS, TRACE_DIGITS, required_id
from sawtooth_ingest.span import Attributes, Event, Span

M = TypeVar("M", trace_pb2.TracesData, logs_pb2.LogsData, metrics_pb2.MetricsData)


def _parse_strictly(kind: type[M], content: bytes) -> M:
    return kind.FromString(content)


def parse(kind: type[M], content: bytes) -> M:
    try:
        return kind.FromString(content)
    except DecodeError:
        return kind.FromString(wire.with_valid_text(content, kind.DESCRIPTOR))


def read(content: bytes, batch: Batch) -> None:
    """Traces, logs and metrics share their outer fields, but each keeps its times in fields of its own."""
    # The wrong kind of message often fails to parse, and mending it would be slow.
    for parser in (_parse_strictly, parse):
        with suppress(DecodeError):
            if _has_spans(traces := parser(trace_pb2.TracesData, content)):
                return read_traces(traces, batch)
        with suppress(DecodeError):
            if _has_log_records(logs := parser(logs_pb2.LogsData, content)):
                return read_logs(logs, batch)
        with suppress(DecodeError):
            if _has_only_metrics(parser(metrics_pb2.MetricsData, content)):
                return None
    raise InputError("it is not OTLP protobuf, or it is damaged")


def _has_spans(traces: trace_pb2.TracesData) -> bool:
    spans = (span for group in traces.resource_spans for items in group.scope_spans for span in items.spans)
    return any(span.start_time_unix_nano for span in spans)


def _has_log_records(logs: logs_pb2.LogsData) -> bool:
    records = (log for group in logs.resource_logs for items in group.scope_logs for log in items.log_records)
    return any(log.time_unix_nano or log.observed_time_unix_nano for log in records)


def _has_only_metrics(data: metrics_pb2.MetricsData) -> bool:
    metrics = (metric for group in data.resource_metrics for items in group.scope_metrics for metric in items.metrics)
    return all(metric.WhichOneof("data") for metric in metrics)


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
            Event(e.name, e.time_unix_nano if 0 < e.time_unix_nano < 2**63 else start, _attributes(e.attributes))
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
