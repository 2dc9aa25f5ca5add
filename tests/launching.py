"""The `sawtooth` command, and other servers, as real processes."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import requests

COMMAND = [sys.executable, "-m", "sawtooth"]


def environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("SAWTOOTH_")} | variables


def finish(folder, *words):
    return subprocess.run(
        [*COMMAND, *map(str, words)], cwd=folder, env=environment(), capture_output=True, text=True, timeout=120
    )


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, process, log):
        self.process, self.said = process, log.read_text

    def wait_for(self, pattern):
        def found():
            assert self.process.poll() is None, self.said()
            return re.search(pattern, self.said())

        return until(found)

    @property
    def url(self):
        return self.wait_for(r"Dashboard: (http://\S+)\s")[1]

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)


@contextmanager
def started(folder, *words, command=COMMAND, **variables):
    """Runs a command in the folder, on a free port."""
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, *words, "--port", "0"], cwd=folder, env=environment(**variables), stdout=output, stderr=output
        )
    try:
        yield Server(process, log)
    finally:
        process.kill()
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def other_server(folder, words, port, **variables):
    """Runs another program, with the folder as its home, from when it answers on the port."""
    variables = environment(HOME=str(folder), **{name: str(value) for name, value in variables.items()})
    log = folder / f"{words[0]}.log"
    with log.open("w") as output:
        process = subprocess.Popen(words, cwd=folder, env=variables, stdout=output, stderr=output, process_group=0)

    def answers():
        assert process.poll() is None, log.read_text()[-3000:]
        with suppress(requests.RequestException):
            return requests.get(f"http://127.0.0.1:{port}", timeout=5) is not None

    try:
        until(answers, seconds=400)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
