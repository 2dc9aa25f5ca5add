"""Each format gives the same spans."""

import gzip
import json
import re

import pytest
import zstandard
from msgspec.structs import replace

from format_samples import (
    CHAT,
    OBSERVATION,
    ROOT,
    SAMPLES,
    START_NS,
    TRACE,
    as_csv,
    as_parquet,
    frame,
    otlp,
    read,
    sample,
    spans_of,
    strict_otlp,
)
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import values
from sawtooth_ingest.formats.layouts import otlp_json
from sawtooth_ingest.formats.layouts.otlp import decode_request
from sawtooth_ingest.span import Event, Span

SECOND = 10**9
EVALUATION = "gen_ai.evaluation.result"


def as_text(attributes):
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in attributes.items()}


def with_text_values(span):
    events = [replace(event, attributes=as_text(event.attributes)) for event in span.events]
    return replace(span, attributes=as_text(span.attributes), events=events)


@pytest.fixture(scope="module")
def run():
    return spans_of(sample("otlp_traces.pb"))


@pytest.fixture(scope="module")
def logs():
    return spans_of(sample("otlp_logs.pb"))


def test_protobuf_gives_every_field(run):
    assert [span.name for span in run] == ["agent", "chat", "search"]
    assert run[0].parent_id is None
    assert run[1].attributes["gen_ai.usage.input_tokens"] == 1200
    assert run[1].attributes["gen_ai.response.finish_reasons"] == ["tool_calls"]
    assert run[2] == Span(
        TRACE,
        "00a1b2c3d4e5f603",
        ROOT,
        "search",
        START_NS + 2 * SECOND,
        START_NS + 2_500_000_000,
        {"openinference.span.kind": "TOOL", "tool.name": "search", "input.value": "a, b\nc"},
        {"service.name": "simulated-agent", "service.version": "1.2"},
        "samples",
        "0.1",
        [Event("retry", START_NS + 2_250_000_000, {"attempt": 2})],
        failed=True,
        status_message="timed out",
    )


def test_a_log_record_is_named_after_its_event_and_takes_in_its_body(logs):
    request, evaluation = logs
    assert (request.name, request.trace_id, request.parent_id) == ("claude_code.api_request", "", None)
    assert request.attributes == {"event.name": "api_request", "input_tokens": 25}
    assert request.start_ns == request.end_ns == START_NS + SECOND
    assert (evaluation.name, evaluation.trace_id, evaluation.parent_id) == (EVALUATION, TRACE, ROOT)
    assert evaluation.attributes["gen_ai.evaluation.score.value"] == 0.5
    assert request.span_id != evaluation.span_id


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        (
            {"eventName": "event src/otel.rs:12", "attributes": {"event.name": "codex.sse_event"}},
            "codex.sse_event",
        ),
        ({"body": {"stringValue": "compacted"}}, "compacted"),
        ({"body": {"stringValue": "The user said: my password is"}}, ""),
    ],
)
def test_prose_is_no_event_name(fields, name):
    record = {"observedTimeUnixNano": str(START_NS)} | fields
    [log] = spans_of({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})
    assert (log.name, log.start_ns) == (name, START_NS)


OTLP_FORMS = {
    "specified": strict_otlp,
    "indented": lambda: json.dumps(json.loads(strict_otlp()), indent=2).encode(),
    "not indented": lambda: json.dumps(otlp(), indent=0).encode(),
    "upper-case ids": lambda: strict_otlp().replace(TRACE.encode(), TRACE.upper().encode()),
    "base64 ids and enum names": otlp,
    "snake case": lambda: otlp(preserving_proto_field_name=True),
    "snake case inside only": lambda: strict_otlp().replace(b"scopeSpans", b"scope_spans"),
    "an unknown key": lambda: strict_otlp().replace(b'"kind"', b'"new": [1], "kind"'),
    "defaults written out": lambda: otlp(always_print_fields_with_no_presence=True),
    "times as numbers": lambda: re.sub(rb'"(\d{19})"', rb"\1", strict_otlp()),
    "array": lambda: [otlp()],
    "tempo": lambda: (
        strict_otlp()
        .replace(b"resourceSpans", b"batches")
        .replace(b"scopeSpans", b"instrumentationLibrarySpans")
        .replace(b'"scope"', b'"instrumentationLibrary"')
    ),
    "tempo v2": lambda: {"trace": otlp(), "status": "COMPLETE"},
    "gzip": lambda: gzip.compress(strict_otlp()),
    "gzip appended to": lambda: gzip.compress(strict_otlp()[:99]) + gzip.compress(strict_otlp()[99:]),
    "zstd": lambda: zstandard.compress(sample("otlp_traces.pb")),
    "zstd in gzip": lambda: gzip.compress(zstandard.compress(strict_otlp())),
    "framed": lambda: frame(sample("otlp_traces.pb")),
    "framed zstd": lambda: frame(zstandard.compress(strict_otlp())),
    "frames in zstd": lambda: zstandard.compress(frame(sample("otlp_traces.pb"))),
    "byte-order mark and CRLF": lambda: b"\xef\xbb\xbf" + strict_otlp() + b"\r\n\r\n",
    "utf-16": lambda: strict_otlp().decode().encode("utf-16"),
    "leading newline": lambda: b"\n" + strict_otlp(),
}


@pytest.mark.parametrize("form", OTLP_FORMS)
def test_every_form_of_otlp_gives_the_same_spans(form, run):
    assert spans_of(OTLP_FORMS[form]()) == run


def test_specified_otlp_takes_the_fast_path_and_shares_its_resource(logs):
    first, second, _ = otlp_json.decode(strict_otlp())
    assert first.resource is second.resource
    assert otlp_json.decode(strict_otlp("otlp_logs.pb")) == logs


def test_both_paths_agree_on_every_type_of_value():
    held = {
        "zero": ({"intValue": "0"}, 0),
        "large": ({"intValue": "9007199254740993"}, 2**53 + 1),
        "empty": ({"stringValue": ""}, ""),
        "no": ({"boolValue": False}, False),
        "half": ({"doubleValue": 0.5}, 0.5),
        "bytes": ({"bytesValue": "AAE="}, "AAE="),
        "list": ({"arrayValue": {"values": [{"intValue": 1}, {}]}}, [1, None]),
        "map": ({"kvlistValue": {"values": [{"key": "a", "value": {"arrayValue": {}}}]}}, {"a": []}),
        "nan": ({"doubleValue": "NaN"}, None),
        "nothing": ({}, None),
    }
    pairs = [{"key": key, "value": value} for key, (value, _) in held.items()]
    span = {"traceId": TRACE, "spanId": ROOT, "startTimeUnixNano": "1", "attributes": pairs}
    for extra in ({}, {"unknown": 1}):
        [found] = spans_of({"resourceSpans": [{"scopeSpans": [{"spans": [span | extra]}]}]} | extra)
        assert found.attributes == {key: value for key, (_, value) in held.items() if value is not None}


@pytest.mark.parametrize("joint", [b"\n", b"", b",\n"])
def test_traces_logs_and_metrics_can_share_a_file(joint, run, logs):
    metrics = b'{"resourceMetrics": [{"scopeMetrics": []}]}'
    lines = [metrics, strict_otlp(), b"{}", strict_otlp("otlp_logs.pb")]
    assert spans_of(joint.join(lines) + b"\n") == run + logs


def test_protobuf_frames_tell_traces_from_logs(run, logs):
    assert spans_of(frame(sample("otlp_logs.pb")) + frame(sample("otlp_traces.pb"))) == run + logs


def test_console_output_is_found_amid_other_output(run, logs):
    assert spans_of(sample("console.txt")) == [replace(span, scope="", scope_version="") for span in run + logs]


def test_gemini_outfile_survives_a_string_cut_inside_an_emoji():
    agent, chat, log = spans_of(sample("gemini_outfile.txt"))
    assert (chat.parent_id, chat.start_ns, chat.scope) == (agent.span_id, START_NS + SECOND, "samples")
    assert chat.attributes == {"gen_ai.usage.input_tokens": 1200, "cut": "\ufffd"}
    assert chat.resource == {"service.name": "simulated-agent"}
    assert (log.name, log.parent_id, log.attributes["tokens_after"]) == (
        "gemini_cli.chat_compression",
        ROOT,
        300,
    )


@pytest.mark.parametrize(
    "fields",
    [
        {
            "context": {"trace_id": int(TRACE, 16), "span_id": int(CHAT, 16)},
            "parent": {"span_id": int(ROOT, 16)},
            "start_time": START_NS,
            "attributes": {"n": 1, "rate": float("nan")},
            "status": {"status_code": "error"},
            "span_events": [{"event_name": "retry", "timestamp": START_NS}],
        },
        {
            "SpanContext": {"TraceID": TRACE, "SpanID": CHAT},
            "Parent": {"SpanID": ROOT},
            "StartTime": "2026-09-21T16:13:20.123456+02:00",
            "Attributes": [{"Key": "n", "Value": {"Type": "INT64", "Value": 1}}],
            "Status": {"Code": "Error"},
            "Events": [{"Name": "retry"}],
        },
    ],
)
def test_flat_spans_in_other_spellings(fields):
    events = [Event("retry", START_NS, {})]
    expected = Span(TRACE, CHAT, ROOT, "chat", START_NS, START_NS, {"n": 1}, events=events, failed=True)
    assert spans_of({"session": "a", "spans": [{"name": "chat"} | fields]}) == [expected]


@pytest.mark.parametrize(
    "value",
    [
        "2026-09-21T14:13:20.123456Z",
        "2026-09-21 14:13:20.123456000",
        "2026-09-21 07:13:20.123456-07:00",
        [1_790_000_000, 123_456_000],
        1_790_000_000.123456,
        1_790_000_000_123.456,
        "1790000000123456",
        START_NS,
    ],
)
def test_times_are_exact_in_any_spelling(value):
    assert values.time_ns(value) == START_NS


def test_times_keep_their_nanoseconds():
    assert values.time_ns("2026-09-21T14:13:20.123456789Z") == values.time_ns(str(START_NS + 789)) == START_NS + 789


def test_jaeger_tags_become_scope_and_status(run):
    def tags(attributes):
        return [{"key": key, "value": value} for key, value in attributes.items()]

    status = {"error": True, "otel.status_code": "ERROR", "otel.status_description": "timed out"}
    scope = {"otel.scope.name": "samples", "otel.scope.version": "0.1"}
    span = {
        "traceID": TRACE.lstrip("0"),
        "spanID": "a1b2c3d4e5f603",
        "operationName": "search",
        "references": [
            {"refType": "FOLLOWS_FROM", "traceID": TRACE.lstrip("0"), "spanID": CHAT},
            {"refType": "CHILD_OF", "traceID": TRACE.lstrip("0"), "spanID": ROOT},
        ],
        "startTime": 1_790_000_002_123_456,
        "duration": 500_000,
        "tags": tags(run[2].attributes | status | scope),
        "logs": [{"timestamp": 1_790_000_002_373_456, "fields": tags({"event": "retry", "attempt": 2})}],
        "processID": "p1",
    }
    processes = {"p1": {"serviceName": "simulated-agent", "tags": tags({"service.version": "1.2"})}}
    assert spans_of({"data": [{"spans": [span], "processes": processes}], "errors": None}) == [run[2]]


@pytest.mark.parametrize(
    "name", ["zipkin.json", "clickhouse_traces.jsonl", "clickhouse_traces.csv", "clickhouse_traces.parquet"]
)
def test_stores_of_text_give_the_same_spans_as_text(name, run):
    assert list(map(with_text_values, spans_of(sample(name)))) == list(map(with_text_values, run))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_clickhouse_json_columns_get_their_dotted_names_back(suffix, run):
    assert spans_of(sample(f"clickhouse_traces_json.{suffix}")) == run


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_log_record_has_the_same_id_in_clickhouse(suffix, logs):
    found = spans_of(sample(f"clickhouse_logs.{suffix}"))
    assert list(map(with_text_values, found)) == list(map(with_text_values, logs))


def test_signoz_joins_its_three_maps():
    [span] = spans_of(
        {
            "timestamp": "2026-09-21 14:13:20.123456000",
            "duration_nano": "500",
            "trace_id": TRACE,
            "span_id": CHAT,
            "parent_span_id": "",
            "name": "chat",
            "status_code": 2,
            "attributes_string": {"model": "gpt-5"},
            "attributes_number": {"tokens": 1200.0},
            "attributes_bool": {"cached": False},
            "resources_string": {"service.name": "a"},
            "events": [json.dumps({"name": "retry", "timeUnixNano": START_NS + 1, "attributeMap": {"n": "2"}})],
        }
    )
    assert json.dumps(span.attributes) == '{"model": "gpt-5", "tokens": 1200, "cached": false}'
    assert (span.end_ns, span.failed, span.resource) == (START_NS + 500, True, {"service.name": "a"})
    assert span.events == [Event("retry", START_NS + 1, {"n": "2"})]


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("phoenix*")))
def test_phoenix_gives_back_what_openinference_emitted(name, run):
    added = {"llm.finish_reason": "tool_calls", "metadata": {"langgraph_node": "agent"}}
    for found, sent in zip(spans_of(sample(name)), run, strict=True):
        expected = sent.attributes | (added if sent.name == "chat" else {})
        assert json.dumps(found.attributes, sort_keys=True) == json.dumps(expected, sort_keys=True)
        assert (found.trace_id, found.span_id, found.parent_id) == (TRACE, sent.span_id, sent.parent_id)
        assert (found.failed, found.status_message) == (sent.failed, sent.status_message)
        assert [event.attributes for event in found.events] == [event.attributes for event in sent.events]
        assert found.end_ns // 10**6 == sent.end_ns // 10**6  # pandas' default JSON has milliseconds


def test_a_phoenix_header_may_be_in_capitals():
    header, _, rows = sample("phoenix.csv").partition(b"\n")
    assert spans_of(header.upper() + b"\n" + rows) == spans_of(sample("phoenix.csv"))


def test_parquet_is_read_in_place_from_a_file(run, monkeypatch):
    monkeypatch.delattr("tempfile.TemporaryFile")
    with (SAMPLES / "clickhouse_traces_json.parquet").open("rb") as file:
        spans, _ = read(file)
    assert sorted(spans, key=lambda span: span.start_ns) == run


def test_mlflow_attributes_are_decoded_and_valid_feedback_becomes_events():
    agent, chat = spans_of(sample("mlflow.json"))
    assert (chat.trace_id, chat.span_id, chat.parent_id) == (TRACE, CHAT, ROOT)
    assert chat.attributes["mlflow.spanType"] == "CHAT_MODEL"
    assert chat.attributes["mlflow.chat.tokenUsage"] == {"input_tokens": 1200, "output_tokens": 30}
    assert chat.attributes["mlflow.trace.session"] == "session-1"
    assert scores(agent) == [("correct", 1.0, "True")]
    assert scores(chat) == [("tone", None, "polite")]


def test_mlflow_traces_can_be_cells_of_a_table_or_bare_spans():
    expected = spans_of(sample("mlflow.json"))
    row = {"trace_id": f"tr-{TRACE}", "trace": sample("mlflow.json").decode(), "trace_metadata": "{}"}
    assert spans_of(as_csv([row])) == expected
    bare = spans_of(json.loads(sample("mlflow.json"))["data"])
    assert [span.attributes["mlflow.spanType"] for span in bare] == ["AGENT", "CHAT_MODEL"]


def scores(span):
    parts = ("name", "score.value", "score.label")
    events = [event for event in span.events if event.name == EVALUATION]
    return [tuple(event.attributes.get(f"gen_ai.evaluation.{part}") for part in parts) for event in events]


@pytest.mark.parametrize("save", [list, as_csv, as_parquet, lambda rows: {"data": rows, "meta": {}}])
def test_langfuse_rows_get_the_attributes_of_its_sdk(save):
    attributes = {
        "gen_ai.system": "openai",
        "langfuse.observation.type": "generation",
        "langfuse.observation.model.name": "gpt-5",
        "langfuse.observation.usage_details": {"input": 200, "input_cache_read": 1000},
        "langfuse.observation.input": "hello",
        "langfuse.observation.metadata": {"node": "a"},
        "session.id": "session-1",
    }
    resource = {"service.version": "1.2"}
    expected = Span(TRACE, CHAT, ROOT, "chat", START_NS, START_NS, attributes, resource, "ai", failed=True)
    assert spans_of(save([OBSERVATION])) == [expected]


def test_a_langfuse_trace_gives_its_session_and_scores_to_its_observations():
    common = {"traceId": "Run-1", "startTime": "2026-09-21T14:13:20Z", "usageDetails": {}}
    observations = [
        common | {"id": "B", "name": "b", "type": "GENERATION", "parentObservationId": "A", "promptTokens": 7},
        common | {"id": "A", "name": "a", "type": "SPAN", "usage": {"input": 0, "output": 0}},
    ]
    trace = {
        "id": "Run-1",
        "timestamp": "2026-09-21T14:13:20Z",
        "sessionId": "s",
        "observations": observations,
    }
    trace["scores"] = [
        {"name": "correct", "value": 0, "stringValue": "False", "dataType": "BOOLEAN"},
        {
            "name": "tone",
            "value": 0,
            "stringValue": "polite",
            "dataType": "CATEGORICAL",
            "observationId": "B",
        },
    ]
    root, call = spans_of({"trace": trace, "observations": observations})
    assert spans_of(trace) == [root, call]
    assert (call.trace_id, call.parent_id) == ("Run-1", "A")
    assert root.attributes == {"langfuse.observation.type": "span", "session.id": "s"}
    assert call.attributes["langfuse.observation.usage_details"] == {"input": 7}
    assert (scores(root), scores(call)) == ([("correct", 0.0, "False")], [("tone", None, "polite")])


def test_langfuse_files_of_scores_and_traces_become_log_records():
    common = {"timestamp": "2026-09-21 14:13:20.123456", "name": "correct"}
    [score] = spans_of(as_csv([common | {"id": "s", "trace_id": TRACE, "value": 0.5, "data_type": "NUMERIC"}]))
    [trace] = spans_of(as_csv([common | {"id": TRACE, "session_id": "s", "release": "", "tags": "[]"}]))
    assert (score.is_log, score.trace_id, score.name) == (True, TRACE, EVALUATION)
    assert score.attributes == {"gen_ai.evaluation.name": "correct", "gen_ai.evaluation.score.value": 0.5}
    assert (trace.is_log, trace.trace_id, trace.attributes) == (True, TRACE, {"session.id": "s"})


@pytest.mark.parametrize(
    "saved",
    [
        as_csv([OBSERVATION], delimiter=";"),
        as_csv([OBSERVATION], delimiter="\t", lineterminator="\r"),
        b"\xef\xbb\xbfObservations, September\r\n\r\n" + as_csv([OBSERVATION]) + b",,,\r\n\r\n",
        as_csv([{name.upper(): cell for name, cell in OBSERVATION.items()}]),
        as_csv([dict(reversed(OBSERVATION.items()))]).partition(b"\n")[0] + b"\n" + as_csv([OBSERVATION]),
    ],
)
def test_csv_as_people_save_it(saved):
    assert spans_of(saved) == spans_of([OBSERVATION])


def test_a_request_is_decoded_for_the_receiver(run, logs):
    def decoded(body, **kind):
        spans, problems = decode_request(body, **kind)
        return sorted(spans, key=lambda span: span.start_ns), problems

    assert decoded(sample("otlp_traces.pb"), is_json=False, is_logs=False) == (run, [])
    assert decoded(sample("otlp_logs.pb"), is_json=False, is_logs=True) == (logs, [])
    assert decoded(strict_otlp(), is_json=True, is_logs=False) == (run, [])
    assert decoded(b"", is_json=False, is_logs=False) == decoded(b"{}", is_json=True, is_logs=True) == ([], [])
    spans, problems = decoded(strict_otlp().replace(CHAT.encode(), b""), is_json=True, is_logs=False)
    assert (spans, len(problems)) == ([run[0], run[2]], 1)


@pytest.mark.parametrize(
    ("body", "is_json"),
    [(b"{", True), (b"[]", True), (b'{"a": 1}', True), (b"[" * 99_999, True), (b"\n\x7f", False)],
)
def test_an_undecodable_request_is_an_input_error(body, is_json):
    with pytest.raises(InputError):
        decode_request(body, is_json=is_json, is_logs=False)
