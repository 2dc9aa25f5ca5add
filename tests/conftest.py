import gc
import json
import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pandas  # noqa: F401 - or a command would shut it out of this process, in which the dashboard needs it
import pytest

from building import SECRET
from sawtooth.cli import main
from sawtooth.notify import delivery

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does; the test workers inherit it

MAIN = sys.modules["__main__"]
MOVERS = (
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
    "OPENCLAW_STATE_DIR",
)


@pytest.fixture(autouse=True)
def own_main_module():
    """AppTest leaves its script as `__main__`, which multiprocessing would then run in every child."""
    sys.modules["__main__"] = MAIN


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(delivery, "RETRY_SECONDS", 0)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `sawtooth` in an empty folder, and returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    for name in ("SAWTOOTH_STORE", "SAWTOOTH_SETTINGS", "SAWTOOTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)

    def run_command(*words):
        monkeypatch.setattr(sys, "argv", ["sawtooth", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    handler = signal.getsignal(signal.SIGTERM)  # `serve` sets its own
    yield run_command
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """An empty home folder for `--local`, with the cache folder apart from it."""
    home = tmp_path_factory.mktemp("home")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for name in MOVERS:
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def hook():
    """A webhook that keeps what it accepts, after it has answered with each of `refusals`."""
    hook = SimpleNamespace(received=[], refusals=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = hook.refusals.pop() if hook.refusals else 200
            hook.received += [body] * (status == 200)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"ok" if status == 200 else self.path.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        hook.address = f"127.0.0.1:{server.server_port}"
        hook.url = f"json://{hook.address}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield hook
        server.shutdown()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests go to one worker, or each worker would build the file's fixtures and simulations.

    Files with slow tests go first, so that the workers end together.
    """
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since a worker often waits for a server."""
    return (yield) + 1


def pytest_collection_finish():
    """Or the collector would go through every imported library again and again."""
    gc.freeze()
    gc.set_threshold(50_000)
