"""Damaged, unfinished, foreign and oversized input."""

import gzip
import json
import random
import tracemalloc
import zlib

import msgspec
import pytest
import zstandard
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from format_samples import (
    OBSERVATION,
    ROOT,
    SAMPLES,
    START_NS,
    TRACE,
    as_csv,
    as_parquet,
    frame,
    otlp,
    outcome,
    sample,
    spans_of,
    strict_otlp,
)
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.layouts.otlp import decode_request

LINE = strict_otlp() + b"\n"  # three spans
PROTOBUF = sample("otlp_traces.pb")
DATA_FILES = sorted(
    path.name for path in SAMPLES.iterdir() if path.is_file() and not path.name.startswith(("make", "README", "."))
)


def summary(content):
    spans, problems = outcome(content)
    return len(spans), [(problem.place, "warning" if problem.is_warning else "error") for problem in problems]


def request(*changes):
    spans = [{"traceId": TRACE, "spanId": ROOT, "startTimeUnixNano": str(START_NS)} | change for change in changes]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


@pytest.mark.parametrize("damage", [b"not JSON", b"\xff\x00\xfe", b'{"hello": 1}', b"[1, 2]", LINE[50:-1], b"[" * 5000])
def test_a_damaged_line_is_named_and_the_rest_is_read(damage):
    assert summary(LINE + damage + b"\n" + LINE) == (6, [("line 2", "error")])
    assert summary(damage + b"\n" + LINE) == (3, [("line 1", "error")])


def test_a_line_that_breaks_off_anywhere_costs_only_itself():
    for size in range(1, len(LINE) - 1, 3):
        assert summary(LINE + LINE[:size] + b"\n" + LINE) == (6, [("line 2", "error")]), size


def test_a_last_line_that_stops_anywhere_is_a_warning():
    for size in range(1, len(LINE) - 1, 3):
        assert summary(LINE + LINE[:size]) == (3, [("line 2", "warning")]), size


def test_a_broken_last_line_that_has_its_newline_is_an_error():
    assert summary(LINE + b'{"resourceSpans": [\n') == (3, [("line 2", "error")])


@pytest.mark.parametrize(
    "document", [strict_otlp(), json.dumps(otlp(), indent=2).encode(), PROTOBUF, sample("phoenix.parquet")]
)
def test_a_document_that_is_cut_off_is_an_error(document):
    spans, [problem] = outcome(document[:-40])
    assert (spans, problem.is_warning) == ([], False)
    assert "cut off" in problem.message


@pytest.mark.parametrize("missing", [1, 40])
def test_the_whole_items_of_a_cut_array_are_kept(missing):
    count, [(_, severity)] = summary(json.dumps([otlp(), otlp()]).encode()[:-missing])
    assert (count, severity) == (6 if missing == 1 else 3, "error")


def test_a_damaged_item_of_an_indented_array_costs_only_itself():
    text = json.dumps([request({}), request({"name": "bad"}), request({})], indent=2).replace('"bad"', "bad")
    assert summary(text.encode()) == (2, [("line 19, item 2", "error")])


def test_unfinished_compressed_streams_and_frames_are_warnings():
    for packer, mode in [
        (zlib.compressobj(wbits=31), zlib.Z_SYNC_FLUSH),
        (zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK),
    ]:
        flushed = packer.compress(LINE * 2) + packer.flush(mode)
        assert summary(flushed) == (6, [("after line 2", "warning")])
        assert summary(flushed + packer.compress(LINE[:99]) + packer.flush(mode)) == (
            6,
            [("line 3", "warning")],
        )
    assert summary((frame(PROTOBUF) * 2)[:-9]) == (3, [("frame 2", "warning")])


def test_damaged_compression_is_an_error():
    _, [problem] = outcome(gzip.compress(LINE)[:-8] + bytes(8))
    assert "compressed data is damaged" in problem.message
    assert not problem.is_warning


def test_a_damaged_frame_costs_only_itself():
    for damaged in (b"\n\x7fabc", zstandard.compress(PROTOBUF)[:-5]):
        assert summary(frame(PROTOBUF) + frame(damaged) + frame(PROTOBUF)) == (6, [("frame 2", "error")])


def test_a_broken_console_span_is_reported_though_other_output_is_not():
    console = sample("console.txt")
    assert summary(console.replace(b'"name": "search"', b'"name": search')) == (4, [("line 42", "error")])
    count, [(_, severity)] = summary(console[:-50])
    assert (count, severity) == (4, "warning")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"spanId": "0" * 16}, "no span id"),
        ({"traceId": None}, "no trace id"),
        ({"startTimeUnixNano": "0"}, "no start time"),
        ({"startTimeUnixNano": "01/02/2026"}, "'01/02/2026' is not a time"),
        ({"endTimeUnixNano": str(2**63)}, "between 1970 and 2262"),
        ({"attributes": 5}, "attributes"),
    ],
)
def test_a_bad_span_does_not_lose_its_neighbours(change, reason):
    spans, [problem] = outcome(request({}, change, {}))
    assert len(spans) == 2
    assert reason in problem.message


def test_a_bad_protobuf_span_does_not_lose_its_neighbours():
    traces = TracesData.FromString(PROTOBUF)
    traces.resource_spans[0].scope_spans[0].spans[0].span_id = b""
    assert summary(traces.SerializeToString()) == (2, [("byte 0", "error")])


def test_a_bad_value_does_not_lose_its_span():
    pairs = [
        {"key": "a", "value": {"intValue": "many"}},
        None,
        {"key": "b", "value": {"stringValue": "caf?"}},
    ]
    [span] = spans_of(json.dumps(request({"attributes": pairs})).encode().replace(b"?", b"\xe9"))
    assert span.attributes == {"a": "many", "b": "caf\ufffd"}


def test_a_protobuf_string_cut_inside_a_character_does_not_lose_its_request():
    damaged = PROTOBUF.replace(b"timed out", b"timed \xed\xa0\xbd")
    assert [span.status_message for span in spans_of(damaged)] == ["", "", "timed ???"]
    assert len(decode_request(damaged, is_json=False, is_logs=False)[0]) == 3
    assert len(spans_of(sample("otlp_logs.pb").replace(b"correct", b"correc\xc3"))) == 2


def test_a_count_that_a_spreadsheet_made_ambiguous_is_refused():
    spans, [problem] = outcome(sample("phoenix.csv").replace(b",1200.0,", b",1.200,"))
    assert len(spans) == 2
    assert "llm.token_count.prompt is '1.200'" in problem.message


def test_a_header_alone_is_a_warning():
    assert summary(sample("phoenix.csv").partition(b"\n")[0]) == (0, [("", "warning")])


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r", b"  \n"])
def test_console_output_may_have_any_line_ends_and_mention_ids(line_end):
    console = b'INFO sent {"trace_id": "1"}\n' + sample("console.txt")
    assert spans_of(console.replace(b"\n", line_end)) == spans_of(sample("console.txt"))


def test_a_record_with_too_many_values_or_bad_spans_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_PROBLEMS", 10)
    crowded = request(*[{"spanId": ""}] * 50)
    assert "more than 10 spans" in outcome(crowded)[1][-1].message
    monkeypatch.setattr(limits, "MAX_RECORD_VALUES", 100)
    assert "more than 100 values" in outcome(crowded)[1][0].message


def test_a_bad_row_is_named():
    header, row, _ = as_csv([OBSERVATION]).split(b"\r\n")
    rows = [header, row, row + b",extra", row.replace(b"2026-09-21", b"21/09/2026"), row, row[:40]]
    assert summary(b"\n".join(rows)) == (2, [("line 3", "error"), ("line 4", "error"), ("line 6", "warning")])
    assert summary(as_parquet([OBSERVATION, OBSERVATION | {"id": None}])) == (1, [("row 2", "error")])


def test_a_partial_tempo_trace_is_read_with_a_warning():
    assert summary({"trace": otlp(), "status": "PARTIAL"}) == (3, [("line 1", "warning")])


def protobuf_metrics():
    metrics = MetricsData()
    metrics.resource_metrics.add().scope_metrics.add().metrics.add(name="tokens").sum.data_points.add(as_int=1)
    return metrics.SerializeToString()


@pytest.mark.parametrize(
    ("content", "looks_like"),
    [
        (b"", "an empty file"),
        (gzip.compress(b" \n"), "an empty file"),
        (b'{"resourceMetrics": []}\n' * 50, "metrics"),
        (protobuf_metrics(), "metrics"),
        (frame(protobuf_metrics()), "metrics"),
        (b"<!DOCTYPE html>\n" + LINE, "an HTML page"),
        (b"trace_id,success\nabc,1\n", "sawtooth outcomes"),
        (b"trace_id,colour\nabc,red\n", "a table without the columns of spans"),
        (as_parquet([{"a": 1}]), "a Parquet table without"),
        (b'{"name": "left-pad", "data": [1, 2]}', "JSON without spans"),
        (gzip.compress(b'{"a": 1}\n')[:-4], "JSON without spans"),
        (b"Dear diary\n[1] nothing\n", "text without spans"),
        (random.Random(1).randbytes(9999), "binary data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_gets_one_message(content, looks_like):
    spans, [problem] = outcome(content)
    assert (spans, problem.place, problem.is_warning) == ([], "", False)
    assert looks_like in problem.message
    assert "Sawtooth reads traces and logs from OTLP" in problem.message


def test_values_may_be_nested_up_to_the_limit():
    def nested(levels):
        value = {"intValue": "1"}
        for _ in range(levels):
            value = {"arrayValue": {"values": [value]}}
        return request({}, {"attributes": [{"key": "deep", "value": value}]})

    assert len(spans_of(nested(100))) == 2
    spans, [problem] = outcome(nested(101))
    assert len(spans) == 1
    assert "limit of 100 levels" in problem.message


def test_compression_may_be_nested_three_times():
    packed = gzip.compress(zstandard.compress(gzip.compress(LINE)))
    assert len(spans_of(packed)) == 3
    assert "more than 3 times" in outcome(gzip.compress(packed))[1][0].message


@pytest.mark.parametrize(
    ("start", "filler", "reason"),
    [
        (LINE + b'{"resourceSpans": "', b"a", "limit of 1 MB"),
        (LINE, b"\n", "limit of 1 MB"),
        (LINE, b"\0", "limit of 1 MB"),
        (LINE, b"{}\n", "without a span"),
        (frame(PROTOBUF), b"\0", "without a span"),
        (frame(PROTOBUF) + b"\x7f", b"a", "limit of 1 MB"),
        (PROTOBUF + b"\n\xff\xff\xff\x7f", b"a", "limit of 1 MB"),
        (sample("phoenix.csv") + b'"', b"a" * 99 + b"\n", "limit of 1 MB"),
        (sample("phoenix.csv"), b"\n", "without a span"),
    ],
    ids=range(9),
)
def test_a_compression_bomb_is_refused_without_being_unpacked(start, filler, reason, monkeypatch):
    for name in ("MAX_RECORD_BYTES", "MAX_CSV_ROW_BYTES"):
        monkeypatch.setattr(limits, name, limits.MB)
    monkeypatch.setattr(limits, "MAX_BARREN_RECORDS", 1000)
    bomb = zstandard.compress(start) + zstandard.compress(filler * (8 * limits.MB // len(filler))) * 1000
    tracemalloc.start()
    try:
        spans, [problem] = outcome(gzip.compress(bomb))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(spans) == 3
    assert reason in problem.message
    assert peak < 200 * limits.MB  # of 8,000


def test_an_array_may_be_larger_than_a_record(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 5000)
    assert len(spans_of([otlp()] * 20)) == 60


def assert_well_typed(content):
    spans, problems = outcome(content)
    for span in spans:
        assert msgspec.json.decode(msgspec.json.encode(span), type=type(span)) == span
        assert all(0 <= time < 2**63 for time in (span.start_ns, span.end_ns))
    msgspec.json.encode(problems)


@pytest.mark.parametrize("name", DATA_FILES)
def test_random_damage_never_raises(name):
    rng = random.Random(name)
    for _ in range(40):
        content = bytearray(sample(name))
        at = rng.randrange(len(content))
        content[at : at + rng.choice([0, 1, 30, 9999])] = rng.choice([b"", rng.randbytes(1), b'"', b"\n", b"[", b"}"])
        assert_well_typed(bytes(content))


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize(
    "text",
    [LINE, strict_otlp("otlp_logs.pb"), json.dumps([OBSERVATION]).encode()]
    + [sample(name).splitlines()[0] for name in DATA_FILES if name.endswith((".json", ".jsonl"))],
    ids=lambda _: "",
)
def test_a_value_of_the_wrong_type_never_raises(text):
    rng = random.Random(text)
    wrong = [None, True, -1, 10**30, 1e308, "", "x", "²", "{", "\ud83d", [], [None], [[1, 2]], {}, {"a": []}]
    for _ in range(100):
        document = json.loads(text)
        holder, key = rng.choice(list(places(document)))
        holder[key] = rng.choice(wrong)
        assert_well_typed(document)
