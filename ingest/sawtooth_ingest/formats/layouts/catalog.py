"""The formats of JSON objects and table rows. To add one, write its module and list it here."""

from collections.abc import Callable
from typing import NamedTuple

from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import clickhouse, flat, jaeger_zipkin, langfuse, mlflow, otlp, phoenix
from sawtooth_ingest.formats.record import Batch


class Format(NamedTuple):
    name: str
    matches: Callable[[Fields], bool]
    read: Callable[[Fields, Batch], None]
    is_console: bool = False


# The first that matches is used, so the loosest come last.
FORMATS = (
    Format("OTLP", otlp.is_request, otlp.read),
    Format("Tempo", otlp.is_tempo_response, otlp.read_tempo_response),
    Format("ClickHouse", clickhouse.is_span, clickhouse.read_span),
    Format("ClickHouse", clickhouse.is_log, clickhouse.read_log),
    Format("Jaeger", jaeger_zipkin.is_jaeger, jaeger_zipkin.read_jaeger),
    Format("Zipkin", jaeger_zipkin.is_zipkin, jaeger_zipkin.read_zipkin),
    Format("Langfuse", langfuse.is_observation, langfuse.read_observation),
    Format("Langfuse", langfuse.is_score, langfuse.read_score),
    Format("Langfuse", langfuse.is_trace, langfuse.read_trace),
    Format("MLflow", mlflow.is_trace, mlflow.read_trace),
    Format("MLflow", mlflow.is_span, mlflow.read_span),
    Format("Phoenix", phoenix.matches, phoenix.read),
    Format("the SDKs' console output", flat.is_span, flat.read_span, is_console=True),
    Format("the SDKs' console output", flat.is_log, flat.read_log, is_console=True),
)


def format_of(row: Fields) -> Format | None:
    return next((known for known in FORMATS if known.matches(row)), None)
