"""One process and one port for the dashboard and the OTLP receiver."""

import errno
import signal
import socket
from collections.abc import Collection
from dataclasses import dataclass
from types import FrameType

import streamlit as st
import uvicorn
from starlette.middleware import Middleware
from streamlit.web.bootstrap import load_config_options

from sawtooth.notify.publishing import archive_of
from sawtooth.server import guard
from sawtooth.settings import Settings
from sawtooth_dashboard import app
from sawtooth_ingest import receiver
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.store import Store
from sawtooth_reports import theme

_SHUTDOWN_SECONDS = 8  # for requests under way; container runtimes kill after 10


@dataclass(frozen=True)
class Listener:
    """A socket that is already listening, and who may use it."""

    socket: socket.socket
    allowed_hosts: Collection[str] | None
    token: str | None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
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


def run(listener: Listener, store: Store, settings: Settings) -> None:
    """Serves until Ctrl-C or SIGTERM. `App.run` is not used, as it insists on making the socket itself."""
    host, port = listener.socket.getsockname()[:2]
    own = {"server.address": host, "server.port": port, "server.fileWatcherType": "none", "logger.level": "warning"}
    load_config_options(theme.STREAMLIT_OPTIONS | guard.STREAMLIT_OPTIONS | own)
    application = st.App(
        app.build(app.Context(store, settings, settings.zone, settings.previews, archive_of(store.folder))),
        routes=receiver.routes(store, previews=settings.previews, watch=settings.watch),
        middleware=[Middleware(guard.Guard, allowed_hosts=listener.allowed_hosts, token=listener.token)],
    )
    server = _Server(
        uvicorn.Config(application, log_config=None, access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
    )
    # uvicorn's own handlers last only while it serves, and a signal must not cut the tidying up short either.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener.socket])
