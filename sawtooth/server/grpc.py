"""OTLP/gRPC in front of the receiver, which limits, stores and acknowledges as it does for HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from sawtooth.server import guard
from sawtooth_ingest import receiver

_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_log = logging.getLogger(__name__)


async def bind(address: str) -> tuple[grpc.aio.Server, int]:
    """A server that has yet to be started, in the same event loop, and its port."""
    # By default a second server would share the port, and get half of the spans.
    options = {"grpc.so_reuseport": 0, "grpc.max_receive_message_length": receiver.MAX_BODY_BYTES}
    server = grpc.aio.server(options=list(options.items()))
    try:
        return server, server.add_insecure_port(address)
    except RuntimeError:
        raise OSError(f"gRPC cannot listen on {address}. Stop what uses it, or name another --grpc-port.") from None


async def start(server: grpc.aio.Server, destination: receiver.Receiver, token: str | None) -> None:
    for signal, service in _SERVICES.items():
        # Senders cannot tell that it is taken as a stream, which leaves the message unread until the token is checked.
        export: Any = grpc.stream_unary_rpc_method_handler(partial(_export, destination, token, signal))
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": export})])
    await server.start()


async def _export(
    destination: receiver.Receiver,
    token: str | None,
    signal: str,
    messages: AsyncIterator[bytes],
    context: grpc.aio.ServicerContext[bytes, bytes],
) -> bytes:
    texts = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
    try:
        if token is not None and not guard.has_token(Headers(texts), token.encode()):
            raise HTTPException(401, "Send the token as `Authorization: Bearer`.")
        if signal == "metrics":
            return b""
        # A sender that gives up cancels this task, which would free a worker that is still at work.
        receipt = await asyncio.shield(destination.accept(_at_least_one(messages), is_logs=signal == "logs"))
    except HTTPException as error:
        destination.tally.refused[error.status_code] += 1
        code = _CODES[receiver.RPC_CODES[error.status_code]]
        _log.warning("gRPC %s answered %s: %s", signal, code.name, error.detail)
        await context.abort(code, error.detail)
    return receipt.SerializeToString()


async def _at_least_one(messages: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """gRPC refuses a message that is too large by itself, and only ends the stream."""
    message = None
    async for message in messages:
        yield message
    if message is None:
        raise HTTPException(413, f"The message broke off, or exceeds {receiver.MAX_BODY_BYTES // 2**20} MiB.")
