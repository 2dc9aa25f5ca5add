"""Simulated tasks as OTLP files."""

import gzip
import json
from base64 import b64decode
from collections.abc import Iterable
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sawtooth_samples.agent import Agent
from sawtooth_samples.task import Task
from sawtooth_samples.tracing import Evidence, Recorder


def write(path: Path, agent: Agent, tasks: Iterable[Task], *, evidence: Evidence = "marker") -> None:
    """Write JSON lines if the name ends in .jsonl or .json, else protobuf. A further .gz means gzip."""
    write_runs(path, [(agent, tasks)], evidence=evidence)


def write_runs(path: Path, runs: Iterable[tuple[Agent, Iterable[Task]]], *, evidence: Evidence = "marker") -> None:
    """As `write`, for several agents in one file."""
    as_json = path.name.removesuffix(".gz").endswith((".jsonl", ".json"))
    with gzip.GzipFile(path, "wb", compresslevel=6, mtime=0) if path.suffix == ".gz" else path.open("wb") as file:
        for agent, tasks in runs:
            recorder = Recorder(agent, evidence)
            for task in tasks:
                request = encode_spans(recorder.record(task))
                # Protobuf messages laid end to end read as one, with their lists joined.
                file.write(_json_line(request) if as_json else request.SerializeToString())


def _json_line(request: ExportTraceServiceRequest) -> bytes:
    """OTLP/JSON departs from protobuf's own JSON: enums are numbers, and ids are hex, not base64."""
    document = MessageToDict(request, use_integers_for_enums=True)
    for resource in document["resourceSpans"]:
        for scope in resource["scopeSpans"]:
            for span in scope["spans"]:
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = b64decode(span[key]).hex()
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"
