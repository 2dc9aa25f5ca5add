"""The spans and files that the simulated agent writes."""

import gzip
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import sawtooth
from sawtooth_ingest.store import Store
from sawtooth_samples import EXACT, storing, write
from sawtooth_samples.__main__ import write_samples
from simulating import EVENTFUL, exact_task, protobuf_spans, tasks_of, total
from storing import query

FILES = Path(__file__).parents[2] / "sample_traces" / "files"


def spans_of(tmp_path, agent, tasks, **options):
    """The spans as JSON, with their attributes as further keys."""
    path = tmp_path / "spans.jsonl"
    write(path, agent, tasks, **options)
    return [
        span | {each["key"]: next(iter(each["value"].values())) for each in span["attributes"]}
        for line in path.read_text().splitlines()
        for span in json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    ]


def test_spans_add_up_to_the_truth(tmp_path):
    tasks = tasks_of(EVENTFUL)
    spans = spans_of(tmp_path, EVENTFUL, tasks)
    for attribute, name in [
        ("input_tokens", "input_tokens"),
        ("output_tokens", "output_tokens"),
        ("cache_read.input_tokens", "cache_read_tokens"),
        ("cache_write.input_tokens", "cache_write_tokens"),
    ]:
        assert sum(int(span.get(f"gen_ai.usage.{attribute}", 0)) for span in spans) == total(tasks, name)
    operations = Counter(span["gen_ai.operation.name"] for span in spans)
    assert operations["execute_tool"] == total(tasks, "tool_calls")
    assert operations["invoke_agent"] - len(tasks) == total(tasks, "subagent_runs") > 0
    errors = Counter(span["error.type"] for span in spans if span["status"].get("code") == 2)
    assert errors["invalid_request_error"] == total(tasks, "overflow_errors") > 0
    assert errors["rate_limit_error"] > 0
    assert errors["TimeoutError"] > 0
    roots = [span for span in spans if "parentSpanId" not in span]
    assert [(root["traceId"], root["gen_ai.conversation.id"], root["task.success"]) for root in roots] == [
        (task.trace_id, task.task_id, task.success) for task in tasks
    ]


def test_spans_nest_within_their_parents(tmp_path):
    spans = {span["spanId"]: span for span in spans_of(tmp_path, EVENTFUL, tasks_of(EVENTFUL))}
    nestings = set()
    for span in spans.values():
        assert re.fullmatch("[0-9a-f]{16}", span["spanId"])
        if "parentSpanId" in span:
            parent = spans[span["parentSpanId"]]
            nestings.add((parent["gen_ai.operation.name"], span["gen_ai.operation.name"]))
            assert parent["startTimeUnixNano"] <= span["startTimeUnixNano"] < span["endTimeUnixNano"]
            assert span["endTimeUnixNano"] <= parent["endTimeUnixNano"]
    assert nestings == {
        ("invoke_agent", "chat"),
        ("invoke_agent", "execute_tool"),
        ("invoke_agent", "compact"),
        ("compact", "chat"),
        ("execute_tool", "invoke_agent"),
    }


@pytest.mark.parametrize(("evidence", "markers", "chats"), [("marker", 1, 4), ("summariser", 0, 4), ("drop", 0, 3)])
def test_the_marker_and_the_summariser_can_be_left_out(tmp_path, evidence, markers, chats):
    spans = spans_of(tmp_path, EXACT, [exact_task(steps=3, trigger_tokens=6_000)], evidence=evidence)
    operations = Counter(span["gen_ai.operation.name"] for span in spans)
    assert (operations["compact"], operations["chat"]) == (markers, chats)


@pytest.mark.parametrize(
    ("provider", "wording"),
    [
        ("anthropic", "prompt is too long: 13700 tokens > 12000 maximum"),
        ("openai", "This model's maximum context length is 12000 tokens"),
    ],
)
def test_an_overflow_has_the_providers_wording_and_no_usage(tmp_path, provider, wording):
    agent = replace(EXACT, provider=provider, window_tokens=12_000)
    *_, refused, root = spans_of(tmp_path, agent, tasks_of(agent, tasks=1))
    assert refused["status"]["message"].startswith(wording)
    assert "gen_ai.usage.input_tokens" not in refused
    assert root["task.success"] is False


def test_protobuf_holds_the_same_spans_as_json(tmp_path):
    tasks = tasks_of(EVENTFUL, tasks=2)
    write(tmp_path / "spans.binpb.gz", EVENTFUL, tasks)
    assert [(span.span_id.hex(), span.name) for span in protobuf_spans(tmp_path / "spans.binpb.gz")] == [
        (span["spanId"], span["name"]) for span in spans_of(tmp_path, EVENTFUL, tasks)
    ]


def test_the_callers_tracing_setup_and_ours_leave_each_other_alone(tmp_path, monkeypatch):
    tasks = tasks_of(EVENTFUL, tasks=1)
    global_provider = trace.get_tracer_provider()
    write(tmp_path / "plain.jsonl", EVENTFUL, tasks)
    with TracerProvider(shutdown_on_exit=False).get_tracer("caller").start_as_current_span("open"):
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
        monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "1")
        monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "2")
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=other")
        write(tmp_path / "disturbed.jsonl", EVENTFUL, tasks)
    assert (tmp_path / "disturbed.jsonl").read_bytes() == (tmp_path / "plain.jsonl").read_bytes()
    assert trace.get_tracer_provider() is global_provider


def test_the_sample_files_are_what_the_code_makes(tmp_path):
    def contents(folder):
        # Builds of zlib compress differently.
        return {
            path.name: gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_text()
            for path in folder.iterdir()
        }

    write_samples(tmp_path)
    made, kept = contents(tmp_path), contents(FILES)
    stale = [name for name in made | kept if made.get(name) != kept.get(name)]
    assert not stale, "Run python -m sawtooth_samples"


@pytest.mark.parametrize("evidence", ["instrumented", "drop"])
def test_tasks_stored_directly_give_the_rows_of_their_file(tmp_path, monkeypatch, evidence):
    monkeypatch.setattr(storing, "_BATCH_SPANS", 300)
    tasks = tasks_of(EVENTFUL)
    write(tmp_path / "spans.binpb", EVENTFUL, tasks, evidence=evidence)
    sawtooth.ingest(tmp_path / "spans.binpb", store=tmp_path / "loaded")
    with Store(tmp_path / "direct") as direct, Store(tmp_path / "loaded") as loaded:
        storing.store_runs(direct, [(EVENTFUL, tasks)], evidence=evidence)
        rows = query(direct, "FROM spans ORDER BY span_id")
        assert rows == query(loaded, "FROM spans ORDER BY span_id")
    assert len(rows) > 300
