import gzip
import json
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import zstandard
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceResponse,
)
from starlette.applications import Starlette

from receiving import count, log_with, protobuf_body, serving, trace_with_sdk
from sawtooth_ingest import receiver
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.store import Store
from storing import NOON_NS, query

JSON, PROTOBUF = "application/json", "application/x-protobuf"


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


@pytest.fixture(scope="module")
def server():
    with serving(app := Starlette()) as url:
        yield app, url


@pytest.fixture
def url(server, store):
    app, url = server
    app.router.routes = receiver.Receiver(store).routes()
    return url


def json_body(*span_ids):
    times = {"startTimeUnixNano": str(NOON_NS), "endTimeUnixNano": str(NOON_NS)}
    spans = [{"traceId": "ab" * 16, "spanId": span_id, "name": "work"} | times for span_id in span_ids]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


ONE_SPAN = protobuf_body(b"12345678")


def post(url, body=ONE_SPAN, content_type=PROTOBUF, encoding=None, signal="traces"):
    headers = {"Content-Type": content_type, "Content-Encoding": encoding}
    return requests.post(f"{url}/v1/{signal}", body, headers=headers, timeout=30)


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip, Compression.Deflate])
def test_a_span_from_the_sdk_is_stored_by_the_time_it_is_acknowledged(url, store, compression):
    trace_with_sdk(url, compression=compression)
    assert query(store, "SELECT kind, model, input_tokens FROM spans") == [("call", "gpt-5", 1200)]


def test_a_log_record_from_the_sdk_is_stored(url, store):
    log_with(OTLPLogExporter(f"{url}/v1/logs"))
    assert query(store, "SELECT kind, input_tokens FROM spans") == [("call", 1200)]


@pytest.mark.parametrize("previews", [True, False])
def test_previews_are_stored_only_if_wanted(store, previews):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": '{"path":"a.txt"}'}
    with serving(Starlette(routes=receiver.Receiver(store, Keep(previews)).routes())) as url:
        trace_with_sdk(url, tool)
    assert query(store, "SELECT arguments_preview IS NOT NULL FROM spans") == [(previews,)]


def test_json_is_answered_in_json_and_sending_it_again_changes_nothing(url, store):
    for _ in range(2):
        response = post(url, json_body("01" * 8, "02" * 8), "Application/JSON; charset=utf-8")
        assert (response.status_code, response.headers["Content-Type"], response.json()) == (200, JSON, {})
    assert count(store) == 2


@pytest.mark.parametrize(
    ("encoding", "compress"), [(None, bytes), ("gzip", gzip.compress), ("zstd", zstandard.compress)]
)
def test_a_chunked_body_of_several_compressed_parts_is_read_whole(url, store, encoding, compress):
    parts = (compress(protobuf_body(span_id)) for span_id in (b"11111111", b"22222222"))
    response = post(url, parts, encoding=encoding)
    assert (response.status_code, response.headers["Content-Type"], response.content) == (200, PROTOBUF, b"")
    assert count(store) == 2


def test_empty_requests_and_metrics_succeed_and_store_nothing(url, store):
    assert post(url, b"").status_code == 200
    assert post(url, b"{}", JSON, signal="logs").status_code == 200
    assert post(url, b'{"resourceMetrics": [{}]}', JSON, signal="metrics").json() == {}
    assert not store.exists()


def test_a_bad_span_is_reported_and_the_rest_are_stored(url, store):
    response = post(url, protobuf_body(b"12345678", b""))
    assert response.status_code == 200
    assert ExportTraceServiceResponse.FromString(response.content).partial_success.rejected_spans == 1
    partial = post(url, json_body("01" * 8, "", ""), JSON).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "2"
    assert partial["errorMessage"].startswith("Rejected 2")
    assert count(store) == 2


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        pytest.param(ONE_SPAN[:-3], None, 400, id="cut protobuf"),
        pytest.param(ONE_SPAN, "gzip", 400, id="not gzip"),
        pytest.param(gzip.compress(ONE_SPAN)[:-6], "gzip", 400, id="cut gzip"),
        pytest.param(zlib.compress(ONE_SPAN)[:8], "deflate", 400, id="cut deflate"),
        pytest.param(zstandard.compress(ONE_SPAN)[:-6], "zstd", 400, id="cut zstd"),
        pytest.param(ONE_SPAN, "snappy", 415, id="unknown encoding"),
    ],
)
def test_an_unreadable_body_is_refused_with_a_status_message(url, store, body, encoding, status):
    response = post(url, body, encoding=encoding)
    assert response.status_code == status
    assert Status.FromString(response.content).code == code_pb2.INVALID_ARGUMENT
    assert not store.exists()


def test_other_refusals_are_in_json(url):
    assert post(url, b'{"resourceSpans": [', JSON).json()["code"] == code_pb2.INVALID_ARGUMENT
    response = post(url, content_type="text/plain")
    assert response.status_code == 415
    assert PROTOBUF in response.json()["message"]


def test_the_size_limit_holds_as_declared_as_sent_and_as_decompressed(url, store, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_BODY_BYTES", 2**20)
    fitting = json_body("01" * 8).ljust(2**20)
    for body, status in ((fitting + b" ", 413), (fitting, 200)):
        assert post(url, body, JSON).status_code == status
        assert post(url, iter([body]), JSON).status_code == status
        assert post(url, gzip.compress(body), JSON, "gzip").status_code == status
        assert post(url, zstandard.compress(body), JSON, "zstd").status_code == status


@pytest.mark.slow
def test_a_busy_store_is_a_503_that_the_sdk_retries(url, store, monkeypatch, caplog):
    monkeypatch.setattr(receiver, "WAIT_SECONDS", 0.2)
    with ThreadPoolExecutor(6) as senders:
        with Store(store.folder) as other, other.connect():
            for response in senders.map(post, [url] * 6):
                assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
                assert Status.FromString(response.content).code == code_pb2.UNAVAILABLE
            caplog.clear()
            sending = senders.submit(trace_with_sdk, url)
            while "answered 503" not in caplog.text and not sending.done():
                time.sleep(0.01)
        sending.result()
    assert query(store, "SELECT input_tokens FROM spans") == [(1200,)]


def test_a_store_that_fails_is_a_503_until_it_is_mended(url, store):
    store.folder.touch()
    assert post(url).status_code == 503
    store.folder.unlink()
    assert post(url).status_code == 200


@pytest.mark.slow
def test_a_stalled_upload_holds_its_room_only_until_it_times_out(url, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_HELD_BYTES", 1000)
    monkeypatch.setattr(receiver, "UPLOAD_SECONDS", 1)
    head = f"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: {JSON}\r\nContent-Length: 2000\r\n\r\n"
    with socket.create_connection(("127.0.0.1", url.rpartition(":")[2])) as stalled:
        stalled.sendall(head.encode() + b" " * 1000)
        assert any(post(url).status_code == 503 for _ in range(5))
        assert stalled.recv(100).startswith(b"HTTP/1.1 503")
    assert post(url).status_code == 200


def test_many_senders_at_once_lose_nothing(url, store):
    bodies = [protobuf_body(b"shared  ", b"%8d" % n) for n in range(16)]
    with ThreadPoolExecutor(8) as senders:
        assert {r.status_code for r in senders.map(post, [url] * 16, bodies)} == {200}
    assert count(store) == 17
