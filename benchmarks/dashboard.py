"""How long the dashboard takes to answer, in a real browser, with a million simulated spans in the store.

    python benchmarks/dashboard.py [--spans N] [--store FOLDER] [--start-only]

It needs Chromium on PATH. A store that `--store` names is filled once and kept. `--start-only` leaves out the pages.
"""

import argparse
import math
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psutil
from playwright.sync_api import Page, sync_playwright

from sawtooth_analysis.loading import cache, source
from sawtooth_ingest.store import Store
from sawtooth_samples.demo import TOO_HIGH, store_demo

_ROUNDS = 5
# What stands at the foot of each page, and how many charts it has.
_PAGES = {
    "Tasks": ("worst first", 0),
    "Trigger": ("What a compaction costs", 5),
    "Ledger": ("part of the ledger above", 1),
    "Compare": ("step by step", 2),
    "Data": ("Download the report", 0),
    "Overview": ("A long task has", 6),
}
_DRAWN = """([text, charts]) => document.querySelector('[data-test-script-state=notRunning]')
    && document.querySelector('[data-testid=stMain]').textContent.includes(text)
    && document.querySelectorAll('[data-testid=stVegaLiteChart] svg.marks').length == charts"""
_COPY = """
    INSERT INTO spans SELECT * REPLACE (
        md5(trace_id || $copy) AS trace_id, conversation_id || '-' || $copy AS conversation_id,
        response_id || '-' || $copy AS response_id,
        start_ns - $copy::BIGINT * 600000000000 AS start_ns, end_ns - $copy::BIGINT * 600000000000 AS end_ns
    ) FROM originals
"""


def fill(folder: Path, spans: int) -> None:
    """The demo, then copies of its rows under new ids, ten minutes apart. The simulator would take far longer."""
    with Store(folder) as store:
        store_demo(store, datetime.now(UTC))
        with store.connect() as connection:
            [(originals,)] = connection.execute("CREATE TEMP TABLE originals AS FROM spans").fetchall()
            for copy in range(1, math.ceil(spans / originals)):
                connection.execute(_COPY, {"copy": str(copy)})


def timed(tab: Page, action: Callable[[], object], text: str, charts: int) -> float:
    start = time.perf_counter()
    action()
    tab.wait_for_function(_DRAWN, arg=[text, charts], polling=25, timeout=300_000)
    return time.perf_counter() - start


def browse(tab: Page, url: str) -> dict[str, list[float]]:
    """The seconds that each action took: the first time, and then in each later round."""
    times: dict[str, list[float]] = {}
    menu = tab.get_by_test_id("stSidebarNavLink")

    def measure(name: str, action: Callable[[], object], text: str, charts: int) -> None:
        times.setdefault(name, []).append(timed(tab, action, text, charts))

    def choose_agent(name: str) -> None:
        tab.get_by_test_id("stSidebar").get_by_role("combobox").first.select_option(label=name)

    for _ in range(1 + _ROUNDS):
        measure("Open in a new tab", partial(tab.goto, url), *_PAGES["Overview"])
        measure("One task, from an alert", tab.get_by_role("link", name="steps, $").first.click, "Pays back in", 2)
        timed(tab, menu.first.click, *_PAGES["Overview"])
        measure(
            "Filter by agent", partial(choose_agent, "simulated-catalog-agent"), ", agent simulated-catalog-agent", 6
        )
        timed(tab, partial(choose_agent, "All agents"), *_PAGES["Overview"])
        for name, foot in _PAGES.items():
            measure(name, menu.filter(has_text=name).click, *foot)
            if name == "Trigger":
                measure("Move the slider", partial(tab.get_by_role("slider").last.press, "Home"), "Extra cost", 5)
    return times


class Stopwatch:
    def __init__(self, server: psutil.Process) -> None:
        self._server = server
        self.restart()

    def restart(self) -> None:
        self._began, self._cpu = time.perf_counter(), sum(self._server.cpu_times()[:2])

    def say(self, what: str) -> None:
        seconds, cpu = time.perf_counter() - self._began, sum(self._server.cpu_times()[:2]) - self._cpu
        print(f"{what}: {seconds:.1f} s, {cpu:.1f} CPU s in the server", flush=True)


@contextmanager
def serving(folder: Path) -> Iterator[tuple[str, Stopwatch]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "sawtooth", "serve", "--store", str(folder), "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            watch = Stopwatch(psutil.Process(server.pid))
            assert server.stderr is not None
            server.stderr.readline()  # it is listening
            yield f"http://127.0.0.1:{port}", watch
        finally:
            server.terminate()


def send_task(tab: Page, url: str, *, is_running: bool) -> None:
    """Posts a task of one call for the largest agent, and waits until the open Overview counts it."""
    counted = re.search(r"([\d,]+) tasks(?:, and (\d+) still running)? ·", tab.get_by_test_id("stMain").inner_text())
    assert counted, "the Overview does not count its tasks"
    named = {"operation.name": "chat", "agent.name": TOO_HIGH.name, "request.model": TOO_HIGH.model}
    said = {f"gen_ai.{key}": {"stringValue": value} for key, value in named.items()}
    said["gen_ai.usage.input_tokens"] = {"intValue": "900"}
    span = {
        "traceId": uuid4().hex,
        "spanId": uuid4().hex[:16],
        "parentSpanId": uuid4().hex[:16] if is_running else "",
        "name": "chat",
        "startTimeUnixNano": time.time_ns() - 10**9,
        "endTimeUnixNano": time.time_ns(),
        "attributes": [{"key": key, "value": value} for key, value in said.items()],
    }
    assert tab.request.post(f"{url}/v1/traces", data={"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).ok
    finished, running = int(counted[1].replace(",", "")) + (not is_running), int(counted[2] or 0) + is_running
    tab.get_by_text(f"{finished:,} tasks, and {running} still running ·").wait_for(timeout=300_000)


def run(folder: Path, start_only: bool) -> None:
    with Store(folder) as store:
        print(f"{source.count_spans(store):,} spans")
        cache.clear(store)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        tab = browser.new_page(viewport={"width": 1366, "height": 800})
        with serving(folder) as (url, watch):
            timed(tab, partial(tab.goto, url, timeout=300_000), *_PAGES["Overview"])
            watch.say("From the first start to the drawn Overview")
            tab.goto("about:blank")
        with serving(folder) as (url, watch):
            tab.goto(url, timeout=300_000)
            tab.get_by_test_id("stMain").locator("h1").first.wait_for(timeout=300_000)
            watch.say("From a restart to the last verdicts")
            timed(tab, lambda: None, *_PAGES["Overview"])
            watch.say("From a restart to the drawn Overview")
            times = {} if start_only else browse(tab, url)
            for is_running, sent in ((True, "a span of a running task"), (False, "a finished task")):
                time.sleep(3)  # the server rests after an analysis
                watch.restart()
                send_task(tab, url, is_running=is_running)
                watch.say(f"From sending {sent} until the Overview shows it")
    print(f"{'Seconds':<26}{'first':>7}{'median':>8}{'worst':>7}")
    for name, (first, *later) in times.items():
        print(f"{name:<26}{first:>7.2f}{statistics.median(later):>8.2f}{max(later):>7.2f}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=1_000_000)
    parser.add_argument("--store", type=Path)
    parser.add_argument("--start-only", action="store_true")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = arguments.store or Path(scratch)
        if not Store(folder).exists():
            fill(folder, arguments.spans)
        run(folder, arguments.start_only)


if __name__ == "__main__":
    main()
