"""OTLP/gRPC: the SDK's own exporters against a server in a thread, and `serve --grpc-port` as a process."""

import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from anyio.from_thread import start_blocking_portal
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2_grpc import MetricsServiceStub
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from launching import started, until
from receiving import count, log_with, protobuf_body, trace_with, trace_with_sdk
from sawtooth.server.grpc import bind, start
from sawtooth_ingest import receiver
from sawtooth_ingest.store import Store
from storing import query

TOKEN = "sixteen-characters"
BEARER = (("authorization", f"Bearer {TOKEN}"),)
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
ONE_SPAN = protobuf_body(b"12345678")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / ".sawtooth") as store:
        yield store


@contextmanager
def serving(store):
    with start_blocking_portal() as portal:
        server, port = portal.call(bind, "127.0.0.1:0")
        portal.call(start, server, receiver.Receiver(store), TOKEN)
        try:
            yield f"127.0.0.1:{port}"
        finally:
            portal.call(server.stop, 5)


@pytest.fixture
def address(store):
    with serving(store) as address:
        yield address


def channel_to(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def export(address, body=ONE_SPAN, metadata=BEARER, **options):
    """The reply, or the code of the refusal."""
    with channel_to(address) as channel:
        try:
            return channel.unary_unary(EXPORT)(body, metadata=metadata, timeout=30, **options)
        except grpc.RpcError as refusal:
            return refusal.code()


@pytest.mark.parametrize("compression", list(grpc.Compression))
def test_a_span_from_the_sdk_is_stored_by_the_time_it_is_acknowledged(address, store, compression):
    trace_with(OTLPSpanExporter(f"http://{address}", headers=BEARER, compression=compression))
    assert query(store, "SELECT signal, kind, model, input_tokens FROM spans") == [("span", "call", "gpt-5", 1200)]


def test_a_log_record_from_the_sdk_is_stored(address, store):
    log_with(OTLPLogExporter(f"http://{address}", headers=BEARER))
    assert query(store, "SELECT signal, kind, input_tokens FROM spans") == [("log", "call", 1200)]


def test_only_the_token_lets_a_sender_in(address, store, caplog):
    for metadata in ((), (("authorization", f"Bearer {TOKEN}x"),), (("authorization-bin", b"\xff"),)):
        assert export(address, metadata=metadata) == grpc.StatusCode.UNAUTHENTICATED
    assert "gRPC traces answered UNAUTHENTICATED" in caplog.text
    assert not store.exists()


def test_empty_requests_and_metrics_succeed_and_store_nothing(address, store):
    assert export(address, b"") == b""
    with channel_to(address) as channel:
        metrics = ExportMetricsServiceRequest(resource_metrics=[{}])
        assert MetricsServiceStub(channel).Export(metrics, metadata=BEARER).ByteSize() == 0
    assert not store.exists()


def test_a_bad_span_is_reported_and_a_bad_request_refused(address, store):
    reply = ExportTraceServiceResponse.FromString(export(address, protobuf_body(b"12345678", b"")))
    assert reply.partial_success.rejected_spans == 1
    assert export(address, protobuf_body(b"87654321")[:-3]) == grpc.StatusCode.INVALID_ARGUMENT
    assert count(store) == 1


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_the_size_limit_is_ours_and_holds_after_decompression(store, monkeypatch, compression):
    megabyte = ONE_SPAN + b"\x7a\x80\x80\x40" + bytes(2**20)  # in a field that OTLP does not have
    monkeypatch.setattr(receiver, "MAX_BODY_BYTES", 6 * 2**20)  # gRPC's own is 4 MiB
    with serving(store) as address:
        assert export(address, megabyte * 6, compression=compression) == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert not store.exists()
        assert export(address, megabyte * 5, compression=compression) == b""
    assert count(store) == 1


@pytest.mark.slow
def test_a_busy_store_is_unavailable_which_the_sdk_retries(address, store, monkeypatch, caplog):
    monkeypatch.setattr(receiver, "WAIT_SECONDS", 0.1)
    with ThreadPoolExecutor() as senders:
        with Store(store.folder) as other, other.connect():
            sending = senders.submit(trace_with, OTLPSpanExporter(f"http://{address}", headers=BEARER))
            until(lambda: "answered UNAVAILABLE" in caplog.text)
        sending.result()
    assert count(store) == 1


def test_a_call_that_never_sends_its_message_is_ended(address, monkeypatch):
    monkeypatch.setattr(receiver, "UPLOAD_SECONDS", 0.1)
    ended = threading.Event()
    with channel_to(address) as channel:
        call = channel.stream_unary(EXPORT).future(iter(ended.wait, True), metadata=BEARER, timeout=30)
        code = call.code()
        ended.set()
    assert code == grpc.StatusCode.UNAVAILABLE
    assert export(address) == b""


def test_a_missing_extra_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    monkeypatch.delitem(sys.modules, "sawtooth.server.grpc")
    status, _, errors = command("serve", "--port", 0, "--grpc-port", 0)
    assert (status, 'pip install ".[grpc]"' in errors) == (2, True)


def test_a_port_is_not_shared_with_another_server(command):
    with socket.create_server(("127.0.0.1", 0), reuse_port=sys.platform != "win32") as taken:
        port = taken.getsockname()[1]
        status, _, errors = command("serve", "--port", 0, "--grpc-port", port)
    assert (status, errors.startswith(f"gRPC cannot listen on 127.0.0.1:{port}.")) == (3, True)


@pytest.mark.slow
def test_the_server_takes_both_protocols_with_one_token_and_ends_cleanly(tmp_path, store):
    with started(tmp_path, "serve", "--grpc-port", "0", SAWTOOTH_TOKEN=TOKEN) as server:
        address = server.wait_for(r"OTLP/gRPC: http://(\S+)\s")[1]
        trace_with_sdk(server.url, headers=dict(BEARER), timeout=60)
        trace_with(OTLPSpanExporter(f"http://{address}", headers=BEARER, timeout=60))
        assert export(address, metadata=()) == grpc.StatusCode.UNAUTHENTICATED
        assert server.stop() == 0
        refusal, farewell = server.said().split("Press Ctrl-C to stop.\n")[1].splitlines()
    assert ("UNAUTHENTICATED" in refusal, farewell, count(store)) == (True, "Stopped.", 2)
