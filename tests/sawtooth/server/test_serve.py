"""`sawtooth serve` and `sawtooth demo` as real processes."""

import signal
import socket
import sys
import time
from pathlib import Path

import pytest
import requests

import sawtooth
from launching import started
from receiving import trace_with_sdk
from sawtooth import server as server_module
from sawtooth_ingest.store import Store
from storing import contents, query

TOKEN = "sixteen-characters"
# The demo's figures are checked with the dashboard. Here three tasks of each period do.
SHORT_DEMO = """
from dataclasses import replace
from sawtooth.cli import main
from sawtooth_samples import demo
demo.PERIODS = [replace(period, tasks=3) for period in demo.PERIODS]
main()
"""
BUSY_IN_DUCKDB = """
import threading, duckdb
from sawtooth.cli import main
def work(connection):
    while True:
        connection.execute("SELECT sum(range) FROM range(100000)").fetchall()
threading.Thread(target=work, args=[duckdb.connect()], daemon=True).start()
main()
"""


@pytest.mark.slow
def test_the_server_ends_cleanly_while_a_thread_is_in_native_code(tmp_path):
    with started(tmp_path, "serve", command=[sys.executable, "-c", BUSY_IN_DUCKDB]) as server:
        requests.get(f"{server.url}/metrics").raise_for_status()
        assert (server.stop(), server.said().splitlines()[-1]) == (0, "Stopped.")


@pytest.mark.slow
def test_an_sdk_needs_only_the_address_and_sigterm_ends_the_server_cleanly(tmp_path):
    with started(tmp_path, "serve") as server:
        assert server.url.startswith("http://127.0.0.1:")
        trace_with_sdk(server.url, timeout=60)
        assert sawtooth.load(tmp_path / ".sawtooth").tasks["input_tokens"].to_list() == [1200]
        assert requests.get(f"{server.url}/_stcore/health").status_code == 200
        assert requests.get(server.url, headers={"Host": "other.example"}).status_code == 403
        assert server.stop() == 0
        assert server.said().endswith("Press Ctrl-C to stop.\nStopped.\n")


@pytest.mark.slow
def test_a_token_from_the_environment_guards_everything_and_ctrl_c_ends_the_server_cleanly(tmp_path):
    with started(tmp_path, "serve", SAWTOOTH_TOKEN=TOKEN) as server:
        assert requests.get(server.url).status_code == 401
        assert requests.post(f"{server.url}/v1/traces", json={}).status_code == 401
        assert requests.get(server.url, auth=("", TOKEN)).status_code == 200
        server.process.send_signal(signal.SIGINT)
        time.sleep(0.05)  # or the two would arrive as one
        assert server.stop(signal.SIGINT) == 0
        refusal, farewell = server.said().split("Press Ctrl-C to stop.\n")[1].splitlines()
        assert "'/v1/traces' answered 401" in refusal
        assert farewell == "Stopped."
        assert TOKEN not in server.said()


def test_a_port_in_use_is_named(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, _, errors = command("serve", "--port", port)
    assert status == 3
    assert errors == f"Port {port} is in use. Stop what uses it, or name another with --port.\n"
    assert not (tmp_path / ".sawtooth").exists()


def test_a_store_of_a_newer_format_stops_the_start_and_is_left_untouched(command, tmp_path):
    with Store(tmp_path / ".sawtooth") as store:
        query(store, "UPDATE store_format SET version = 999")
    before = contents(store.folder)
    status, _, errors = command("serve", "--port", 0)
    assert status == 3
    assert "has format 999" in errors
    assert contents(store.folder) == before


def test_an_open_address_without_a_token_is_refused_before_anything_listens(command):
    status, _, errors = command("serve", "--host", "0.0.0.0", "--port", 0)
    assert status == 2
    assert "Set a token" in errors


def test_replies_do_not_wait_for_a_delayed_acknowledgement():
    with server_module.listen("127.0.0.1", 0).socket as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the system's own browser would open")
def test_the_demo_opens_a_browser_on_a_store_of_its_own_and_leaves_nothing(tmp_path):
    (tmp_path / "sawtooth.toml").write_text("not = 'a setting'")
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "Opened $1"\n')
    browser.chmod(0o755)
    variables = {"SAWTOOTH_STORE": str(tmp_path / "mine"), "BROWSER": str(browser)}
    with started(tmp_path, "demo", command=[sys.executable, "-c", SHORT_DEMO], **variables) as demo:
        demo.wait_for(f"Opened {demo.url}")
        assert requests.get(demo.url).status_code == 200
        store = Path(demo.wait_for(r"--store (\S+)")[1])
        tasks = sawtooth.load(store).tasks
        assert tasks["agent"].n_unique() == 3
        assert tasks["simulated"].all()
        assert demo.stop() == 0
    assert not store.exists()
    assert {path.name for path in tmp_path.iterdir()} == {"sawtooth.toml", "browser", "server.log"}
