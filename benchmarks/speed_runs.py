"""Runs whole processes for the speed benchmark, and measures them."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryFile

import psutil

SAWTOOTH = (sys.executable, "-m", "sawtooth")


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the process and its workers together
    output: str
    errors: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, {self.peak_mb:,.0f} MB"


def require(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(f"WRONG: {complaint}")


def run(*words: object, status: int = 0) -> Run:
    """Memory is sampled twenty times a second, and pages that processes share count in each."""
    peak, ended = 0, threading.Event()

    def sample(pid: int) -> None:
        nonlocal peak
        family: list[psutil.Process] = []
        turn = 0
        while not ended.wait(0.05):
            with suppress(psutil.Error):
                if turn % 10 == 0:  # finding the children is the costly part
                    family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            turn += 1

    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen([str(word) for word in words], stdout=output, stderr=errors)
        threading.Thread(target=sample, args=[process.pid], daemon=True).start()
        _, code, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        ended.set()
        process.returncode = os.waitstatus_to_exitcode(code)
        output.seek(0)
        errors.seek(0)
        result = Run(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6, output.read(), errors.read())
    require(process.returncode == status, f"{words} ended with status {process.returncode}: {result.errors[-2000:]}")
    return result
