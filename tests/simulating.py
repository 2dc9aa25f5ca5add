"""What the tests of the simulated agent share."""

import gzip
from dataclasses import replace
from datetime import UTC, datetime

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sawtooth_samples import EXACT, Agent, run

START = datetime(2026, 12, 1, tzinfo=UTC)
EVENTFUL = Agent(
    "simulated-eventful",
    window_tokens=32_000,
    trigger_tokens=30_000,
    rereads=1,
    subagent_rate=0.05,
    rate_limit_rate=0.05,
    tool_failure_rate=0.1,
    idle_rate=0.05,
)


def tasks_of(agent, tasks=5, seed=1):
    return list(run(agent, tasks=tasks, seed=seed, start=START, days=1))


def exact_task(**settings):
    return tasks_of(replace(EXACT, **settings), tasks=1)[0]


def usage(call):
    return call.input_tokens, call.cache_read_tokens, call.cache_write_tokens


def protobuf_spans(path):
    request = ExportTraceServiceRequest.FromString(gzip.decompress(path.read_bytes()))
    return [span for resource in request.resource_spans for span in resource.scope_spans[0].spans]


def total(tasks, name):
    return sum(getattr(task, name) for task in tasks)
