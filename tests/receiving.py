"""A running receiver, and the real SDK sending to it."""

import socket
import threading
from contextlib import contextmanager

import uvicorn
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from storing import NOON_NS, query

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-5", "gen_ai.usage.input_tokens": 1200}


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def trace_with_sdk(url, attributes=CHAT, **exporter_options):
    trace_with(OTLPSpanExporter(f"{url}/v1/traces", **exporter_options), attributes)


def trace_with(exporter, attributes=CHAT):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.get_tracer("test").start_span("work", attributes=attributes).end()
    provider.shutdown()


def log_with(exporter):
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    provider.get_logger("test").emit(event_name="gen_ai.client.inference.operation.details", attributes=CHAT)
    provider.shutdown()


def protobuf_body(*span_ids):
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for span_id in span_ids:
        spans.add(trace_id=b"t" * 16, span_id=span_id, start_time_unix_nano=NOON_NS, end_time_unix_nano=NOON_NS)
    return request.SerializeToString()


def count(store):
    return query(store, "SELECT count(*) FROM spans")[0][0]
