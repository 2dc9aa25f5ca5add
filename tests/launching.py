"""The `sawtooth` command as a real process."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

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
