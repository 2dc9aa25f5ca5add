"""The commands that run the server."""

import atexit
import logging
import os
import shutil
import signal
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated

import typer

from sawtooth.cli.loading import look_locally
from sawtooth.cli.output import warn
from sawtooth.cli.shared import Local, SettingFlags, takes
from sawtooth.settings import Settings
from sawtooth_reports.escape import printable

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]
OTLP_PORT = 4318  # where an SDK sends unless told otherwise
DEMO_PORT = 8501  # another, so that nobody's real traces end up in the demo


@takes(SettingFlags)
def serve(
    flags: SettingFlags,
    port: Port = OTLP_PORT,
    grpc_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Also receive OTLP/gRPC; 4317 is usual.")
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs --token or --behind-proxy.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(metavar="SECRET", envvar="SAWTOOTH_TOKEN", help="Senders and browsers must give it."),
    ] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="A proxy in front does the authentication.")
    ] = False,
    local: Local = False,
) -> None:
    """Run the dashboard, receive OTLP, pull from the sources, and send the scheduled reports."""
    settings = flags.merged_settings()
    with _until_stopped():
        from sawtooth import server
        from sawtooth.local.following import following
        from sawtooth.notify import scheduling
        from sawtooth_ingest.store import Store

        with Store(flags.folder) as store:
            jobs = scheduling.jobs(store, settings)
            listener = server.listen(host, port, token, behind_proxy)
            grpc_url = None if grpc_port is None else listener.add_grpc(grpc_port)
            with store.connect():  # a store that cannot be used should stop the start, not each request
                pass
            warn(f"Dashboard: {listener.url}" + " (any user name, and the token as the password)" * bool(token))
            warn(f"OTLP/HTTP: {listener.url}/v1/traces and /v1/logs")
            if grpc_url:
                warn(f"OTLP/gRPC: {grpc_url}")
            warn(f"Store: {store.folder}")
            if local:
                look_locally()
            for job in jobs:
                warn(f"Next {job.title}: {job.next_due(datetime.now(UTC)):%Y-%m-%d %H:%M} ({job.zone})")
            warn("Press Ctrl-C to stop.")
            _log_to_standard_error()
            with scheduling.running(jobs), following(store, settings) if local else nullcontext():
                server.run(listener, store, settings, jobs)


def demo(
    port: Port = DEMO_PORT,
    browser: Annotated[bool, typer.Option(help="Open the dashboard in a browser, if there is one.")] = True,
) -> None:
    """Open the dashboard on simulated agents. Your own store and settings are left alone."""
    with _until_stopped():
        folder = mkdtemp(prefix="sawtooth-demo-")
        # At the very end, or an analysis that is still running would make the store again.
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        warn("Simulating four weeks of three agents...")
        from sawtooth import server
        from sawtooth_ingest.store import Store
        from sawtooth_samples.demo import store_demo

        listener = server.listen("127.0.0.1", port)
        with Store(Path(folder)) as store:
            store_demo(store, datetime.now(UTC))
            warn(f"Dashboard: {listener.url}")
            warn(f"In another terminal, try: sawtooth report --store {folder}")
            warn("Press Ctrl-C to stop. That deletes the demo's store, with anything that you add to it.")
            if browser and _has_desktop():
                threading.Thread(target=webbrowser.open, args=[listener.url], daemon=True).start()
            server.run(listener, store, Settings())


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Being told to stop is a server's normal end, also while it is starting."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stopped = threading.Event()
    # An analysis cannot be interrupted, and Python aborts if it shuts down while a thread is in DuckDB or Polars.
    # So the process ends just before that: after the exit handlers that the server registers, which run first.
    atexit.register(lambda: os._exit(0) if stopped.is_set() else None)
    with suppress(KeyboardInterrupt):
        yield
    warn("Stopped.")
    stopped.set()


def _log_to_standard_error() -> None:
    """Only our own loggers: those of HTTP and delivery libraries can quote an address with its secret."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    for package in ("sawtooth", "sawtooth_ingest"):
        logging.getLogger(package).addHandler(handler)
        logging.getLogger(package).setLevel(logging.INFO)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _has_desktop() -> bool:
    # Without one, `webbrowser` would start a text browser in this terminal.
    return sys.platform != "linux" or any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
