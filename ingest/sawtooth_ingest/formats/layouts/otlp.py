"""OTLP requests: the body of one for a receiver, and JSON that departs from the specification."""

from functools import partial

from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import flat, otlp_json, otlp_protobuf
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.formats.values import parse_json
from sawtooth_ingest.span import Problem, Span

_SPAN_GROUPS = ("resource_spans", "batches")  # the second is Tempo's
_SCOPE_SPANS = ("scope_spans", "instrumentation_library_spans")
_SCOPE_LOGS = ("scope_logs", "instrumentation_library_logs")


def decode_request(body: bytes, *, is_json: bool, is_logs: bool) -> tuple[list[Span], list[Problem]]:
    """The spans or log records of an export request, and a problem for each one that was rejected."""
    batch = Batch()
    try:
        if is_json:
            _read_json(body, batch)
        elif is_logs:
            otlp_protobuf.read_logs(otlp_protobuf.parse(LogsData, body), batch)
        else:
            otlp_protobuf.read_traces(otlp_protobuf.parse(TracesData, body), batch)
    except RecursionError:
        raise InputError(f"The request cannot be read: {limits.too_deep()}.") from None
    except (ValueError, DecodeError) as error:
        raise InputError(f"The request is not OTLP {'JSON' if is_json else 'protobuf'}: {error}") from error
    return batch.spans, batch.problems


def _read_json(body: bytes, batch: Batch) -> None:
    if (spans := otlp_json.decode(body or b"{}")) is not None:
        batch.spans = spans
    elif is_request(request := Fields(parse_json(body))):
        read(request, batch)
    else:
        raise InputError("it has neither resourceSpans nor resourceLogs")


def is_request(row: Fields) -> bool:
    """A request, or one resource out of it."""
    is_tempo = isinstance(row.get("batches"), list)
    return is_tempo or row.has("resource_spans", "resource_logs", *_SCOPE_SPANS, *_SCOPE_LOGS)


def is_tempo_response(row: Fields) -> bool:
    return row.has("status") and row.has("trace") and is_request(row.child("trace"))


def read_tempo_response(row: Fields, batch: Batch) -> None:
    read(row.child("trace"), batch)
    if row.text("status") == "PARTIAL":
        message = "Tempo returned only a part of this trace; raise its max_bytes_per_trace for the rest"
        batch.problems.append(Problem(message, batch.place, is_warning=True))


def read(request: Fields, batch: Batch) -> None:
    for group in [request, *request.children(*_SPAN_GROUPS), *request.children("resource_logs")]:
        try:
            resource = flat.resource_of(group)
        except InputError as error:
            batch.reject(f"a resource was left off its spans: {error}")
            resource = {}
        if group is not request and not group.has("resource", *_SCOPE_SPANS, *_SCOPE_LOGS):
            batch.reject("a group of spans was skipped: it has no scopeSpans")
        for items in group.children(*_SCOPE_SPANS) + group.children(*_SCOPE_LOGS):
            if not items.has(*flat.SCOPE, "spans", "log_records", "logs"):
                batch.reject("a group of spans was skipped: it has no spans")
            scope = items.child(*flat.SCOPE)
            batch.add(partial(flat.span, resource=resource, scope=scope), map(Fields, items.items("spans")))
            records = map(Fields, items.items("log_records", "logs"))
            batch.add(partial(flat.log, resource=resource, scope=scope), records, "log record")
