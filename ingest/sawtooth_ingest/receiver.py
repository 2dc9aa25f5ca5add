"""OTLP: stores what an SDK or a Collector posts, and acknowledges it only after the commit.

Senders retry a 503 and drop the batch on most other errors, so every passing fault is a 503.
"""

import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import anyio
import pyarrow as pa
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc import code_pb2  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route

from sawtooth_ingest.errors import InputError, StoreError
from sawtooth_ingest.formats.layouts.otlp import decode_request
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.span import Problem
from sawtooth_ingest.store import Store

MAX_BODY_BYTES = 64 * 2**20  # before and after decompression
MAX_HELD_BYTES = 4 * MAX_BODY_BYTES  # of all the requests in progress
UPLOAD_SECONDS = 60.0
WAIT_SECONDS = 5.0  # half of an SDK's usual timeout, which leaves it time to try again
_WORKERS = 2  # one decodes while the other commits

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
# Arrow's gzip reader also takes zlib streams, which HTTP calls deflate.
_CODECS = {"identity": None, "gzip": "gzip", "deflate": "gzip", "zstd": "zstd"}
RPC_CODES = {
    400: code_pb2.INVALID_ARGUMENT,
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    415: code_pb2.INVALID_ARGUMENT,
    503: code_pb2.UNAVAILABLE,
}

_log = logging.getLogger(__name__)


def refusal(request: HTTPConnection, status: int, message: str) -> Response:
    """An error in the form that this OTLP sender reads. It is logged, because senders drop their spans quietly."""
    _log.warning("%.40r answered %d: %s", request.scope["path"], status, message)
    response = _reply(request.headers, Status(code=RPC_CODES[status], message=message), status)
    if status == 503:
        response.headers["Retry-After"] = "1"
    return response


@dataclass
class Tally:
    """Since the start. It is changed only in the event loop."""

    accepted: int = 0  # records
    rejected: int = 0
    accepted_at: float | None = None
    refused: Counter[int] = field(default_factory=Counter)  # requests, by HTTP status


class Receiver:
    def __init__(self, store: Store, keep: Keep = Keep()) -> None:
        self._store = store
        self._keep = keep
        self._workers = anyio.Semaphore(_WORKERS)
        self._held_bytes = 0
        self.tally = Tally()

    def routes(self) -> list[Route]:
        return [
            Route("/v1/traces", partial(self._export, is_logs=False), methods=["POST"]),
            Route("/v1/logs", partial(self._export, is_logs=True), methods=["POST"]),
            Route("/v1/metrics", _discard_metrics, methods=["POST"]),
        ]

    async def accept(
        self, chunks: AsyncIterator[bytes], *, is_logs: bool, is_json: bool = False, codec: str | None = None
    ) -> Message:
        """Stores one request, however it came, and returns the reply. Raises HTTPException to refuse it."""
        async with self._body(chunks) as body, self._worker() as deadline:
            count, problems = await anyio.to_thread.run_sync(self._save, body, codec, is_json, is_logs, deadline)
        self.tally.accepted += count
        self.tally.rejected += len(problems)
        self.tally.accepted_at = time.time() if count else self.tally.accepted_at
        return _receipt(problems, is_logs)

    async def _export(self, request: Request, *, is_logs: bool) -> Response:
        try:
            is_json, codec = _is_json(request.headers), _codec(request.headers)
            _check_size(int(request.headers.get("content-length", 0)))
            receipt = await self.accept(request.stream(), is_logs=is_logs, is_json=is_json, codec=codec)
        except HTTPException as error:
            self.tally.refused[error.status_code] += 1
            return refusal(request, error.status_code, error.detail)
        return _reply(request.headers, receipt)

    @asynccontextmanager
    async def _body(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytearray]:
        body = bytearray()
        try:
            try:
                with anyio.fail_after(UPLOAD_SECONDS):
                    async for chunk in chunks:
                        body += chunk
                        self._held_bytes += len(chunk)
                        _check_size(len(body))
                        if self._held_bytes > MAX_HELD_BYTES:
                            raise HTTPException(503, "Too much data is waiting to be stored.")
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(503, "The body did not arrive whole in time.") from None
            yield body
        finally:
            self._held_bytes -= len(body)

    @asynccontextmanager
    async def _worker(self) -> AsyncIterator[float]:
        """Waits for a free worker, and gives the time until which it may wait for the store."""
        deadline = time.monotonic() + WAIT_SECONDS
        try:
            with anyio.fail_after(WAIT_SECONDS):
                await self._workers.acquire()
        except TimeoutError:
            raise HTTPException(503, "Too many requests are waiting to be stored.") from None
        try:
            yield deadline
        finally:
            self._workers.release()

    def _save(
        self, body: bytearray, codec: str | None, is_json: bool, is_logs: bool, deadline: float
    ) -> tuple[int, list[Problem]]:
        try:
            spans, problems = decode_request(_decompress(body, codec), is_json=is_json, is_logs=is_logs)
            if spans:
                rows = to_rows(spans, self._keep)
                with self._store.connect(wait_seconds=deadline - time.monotonic()):
                    self._store.add(rows)
        except InputError as error:
            raise HTTPException(400, str(error)) from error
        except StoreError as error:
            raise HTTPException(503, str(error)) from error
        return len(spans), problems


async def _discard_metrics(request: Request) -> Response:
    # A sender with one endpoint for all signals posts metrics too, and would log a 404 at every export.
    return _reply(request.headers, ExportMetricsServiceResponse())


def _media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _is_json(headers: Mapping[str, str]) -> bool:
    if (media_type := _media_type(headers)) not in (_JSON, _PROTOBUF):
        raise HTTPException(415, f"Content-Type is {media_type!r}. Send {_PROTOBUF} or {_JSON}.")
    return media_type == _JSON


def _codec(headers: Mapping[str, str]) -> str | None:
    if (encoding := headers.get("content-encoding", "").lower() or "identity") not in _CODECS:
        raise HTTPException(415, f"Content-Encoding is {encoding!r}. Send one of {', '.join(_CODECS)}.")
    return _CODECS[encoding]


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"The body exceeds {MAX_BODY_BYTES // 2**20} MiB when uncompressed. Send smaller batches."
        )


def _decompress(body: bytearray, codec: str | None) -> bytes:
    try:
        data: bytes = pa.input_stream(pa.py_buffer(body), compression=codec).read(MAX_BODY_BYTES + 1)
    except OSError as error:
        raise InputError(f"The body does not match its Content-Encoding: {error}") from error
    _check_size(len(data))
    return data


def _receipt(problems: list[Problem], is_logs: bool) -> Message:
    receipt = ExportLogsServiceResponse() if is_logs else ExportTraceServiceResponse()
    if problems:
        message = f"Rejected {len(problems)} of the records. The first: {problems[0].message}"
        _log.warning("%s", message)
        receipt.partial_success.error_message = message
        setattr(receipt.partial_success, "rejected_log_records" if is_logs else "rejected_spans", len(problems))
    return receipt


def _reply(headers: Mapping[str, str], message: Message, status: int = 200) -> Response:
    if _media_type(headers) == _PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=_PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, media_type=_JSON)
