"""Sends the same OTLP batches to Sawtooth's server and to MLflow's, both on loopback."""

import os
import signal
import socket
import sqlite3
import subprocess
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import requests
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from speed_runs import SAWTOOTH, require

_PATIENCE_SECONDS = 120


def as_protobuf(line: str) -> bytes:
    request = Parse(line, ExportTraceServiceRequest())
    for span in request.resource_spans[0].scope_spans[0].spans:
        for field in ("trace_id", "span_id", "parent_span_id"):
            # OTLP/JSON has ids in hex, which protobuf's parser took for base64.
            setattr(span, field, bytes.fromhex(b64encode(getattr(span, field)).decode()))
    return request.SerializeToString()


def sawtooth_seconds(batches: list[bytes], store: Path) -> float:
    """Its server acknowledges a batch only after the commit, so the last reply ends the wait."""
    port = _free_port()
    with _server([*SAWTOOTH, "serve", "--store", str(store), "--port", str(port)], port, store.parent, {}):
        return _send(batches, port, lambda: True)


def mlflow_seconds(batches: list[bytes], spans: int, program: Path, folder: Path) -> float:
    port, database = _free_port(), folder / "mlflow.db"
    command = [str(program), "server", "--backend-store-uri", f"sqlite:///{database}", "--workers", "1"]
    settings = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",  # or it would download prices
    }

    def has_all() -> bool:
        with closing(sqlite3.connect(database)) as connection:
            return bool(connection.execute("SELECT count(*) FROM spans").fetchone() == (spans,))

    with _server([*command, "--host", "127.0.0.1", "--port", str(port)], port, folder, settings):
        return _send(batches, port, has_all)


def _send(batches: list[bytes], port: int, is_queryable: Callable[[], bool]) -> float:
    headers = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
    with _session() as session:
        began = time.perf_counter()
        for batch in batches:
            session.post(f"http://127.0.0.1:{port}/v1/traces", batch, headers=headers).raise_for_status()
    _wait(is_queryable, "not every span became queryable")
    return time.perf_counter() - began


@contextmanager
def _server(command: list[str], port: int, folder: Path, settings: dict[str, str]) -> Iterator[None]:
    def answers() -> bool:
        require(process.poll() is None, f"{command} ended: {log.read_text()[-2000:]}")
        with suppress(requests.ConnectionError), _session() as session:
            return session.get(f"http://127.0.0.1:{port}/health").status_code < 500
        return False

    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | settings, stdout=output, stderr=output, start_new_session=True
        )
    try:
        _wait(answers, f"{command} did not start")
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def _session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # no proxy
    return session


def _wait(is_done: Callable[[], bool], complaint: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_done():
        require(time.monotonic() < deadline, complaint)
        time.sleep(0.05)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
