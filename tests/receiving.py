"""A running receiver, and the real SDK sending to it."""

import socket
import threading
from contextlib import contextmanager

import uvicorn
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from storing import query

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
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces", **exporter_options)))
    provider.get_tracer("test").start_span("work", attributes=attributes).end()
    provider.shutdown()


def count(store):
    return query(store, "SELECT count(*) FROM spans")[0][0]
