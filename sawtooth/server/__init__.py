"""One process for the dashboard and the OTLP receiver, on one port, and on a second for gRPC if that is wanted."""

import asyncio
import errno
import os
import signal
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import FrameType
from typing import TYPE_CHECKING

import streamlit as st
import uvicorn
from starlette.middleware import Middleware
from streamlit.web.bootstrap import load_config_options

from sawtooth.notify.publishing import archive_of
from sawtooth.notify.scheduling import Job
from sawtooth.server import guard
from sawtooth.server.metrics import Metrics
from sawtooth.settings import Settings
from sawtooth_dashboard import app, context
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.receiver import Receiver
from sawtooth_ingest.store import Store

if TYPE_CHECKING:
    from grpc.aio import Server as GrpcServer

_SHUTDOWN_SECONDS = 8  # for requests under way; container runtimes kill after 10


@dataclass
class Listener:
    """A socket that is already listening, and who may use it."""

    socket: socket.socket
    allowed_hosts: Collection[str] | None
    token: str | None
    runner: asyncio.Runner = field(default_factory=asyncio.Runner)  # gRPC must serve in the loop that it was bound in
    grpc: "GrpcServer | None" = None

    @property
    def url(self) -> str:
        return self._url(self.socket.getsockname()[1])

    def add_grpc(self, port: int) -> str:
        """Listens for gRPC too, on the same host, and returns that address."""
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # or it logs what we explain
        try:
            from sawtooth.server.grpc import bind
        except ImportError as error:
            raise InputError(
                f'--grpc-port needs an extra. In Sawtooth\'s folder, run: pip install ".[grpc]". ({error})'
            ) from error
        self.grpc, port = self.runner.run(bind(_address(self.socket.getsockname()[0], port)))
        return self._url(port)

    def _url(self, port: int) -> str:
        host = self.socket.getsockname()[0]
        return "http://" + _address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Server(uvicorn.Server):
    grpc: "GrpcServer | None" = None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(super().shutdown(sockets), *[self.grpc.stop(_SHUTDOWN_SECONDS)] if self.grpc else [])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """At a second Ctrl-C, uvicorn would abandon the application's shutdown and end in a traceback."""
        self.should_exit = True


def listen(host: str, port: int, token: str | None = None, behind_proxy: bool = False) -> Listener:
    allowed_hosts = guard.check_exposure(host, token, behind_proxy)
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise OSError(f"Port {port} is in use. Stop what uses it, or name another with --port.") from None
        raise InputError(f"Cannot listen on port {port} of {host!r}: {error.strerror}.") from None
    # asyncio sets this only on sockets that it made. Without it, each reply waits 40 ms for a delayed ACK.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Listener(listening, allowed_hosts, token)


def run(listener: Listener, store: Store, settings: Settings, jobs: Sequence[Job] = ()) -> None:
    """Serves until Ctrl-C or SIGTERM. `App.run` is not used, as it insists on making the socket itself."""
    host, port = listener.socket.getsockname()[:2]
    own = {"server.address": host, "server.port": port, "server.fileWatcherType": "none", "logger.level": "warning"}
    load_config_options(context.STREAMLIT_OPTIONS | guard.STREAMLIT_OPTIONS | own)
    receiver = Receiver(store, settings.keep)
    given = app.Context(
        store,
        settings,
        settings.zone,
        settings.keep,
        archive_of(store.folder),
        jobs=lambda: [job.state(datetime.now(UTC)) for job in jobs],
        has_token=listener.token is not None,
    )
    live = app.analysis(given)
    metrics = Metrics(store, live, receiver.tally, given.jobs)
    application = st.App(
        app.build(given, live),
        routes=[*receiver.routes(), metrics.route()],
        middleware=[
            Middleware(guard.Guard, allowed_hosts=listener.allowed_hosts, token=listener.token, tally=receiver.tally)
        ],
    )
    server = _Server(
        uvicorn.Config(application, log_config=None, access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
    )
    # uvicorn's own handlers last only while it serves, and a signal must not cut the tidying up short either.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    with listener.runner as runner, metrics.refreshing():
        if listener.grpc:
            from sawtooth.server.grpc import start

            runner.run(start(listener.grpc, receiver, listener.token))
            server.grpc = listener.grpc
        runner.run(server.serve([listener.socket]))
