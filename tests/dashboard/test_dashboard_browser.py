"""The dashboard of a real `sawtooth serve`, in Chromium."""

import csv
import gzip
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from playwright.sync_api import expect, sync_playwright

from browsing import LATE, STEADY, trace_file

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="There is no chromium on PATH."),
]

HOSTILE = "=![a](/leak) [b](/leak) <img src=/leak> $x$ :red[c] :smile: **d**"


@pytest.fixture
def url(tmp_path):
    command = [sys.executable, "-m", "sawtooth", "serve", "--store", tmp_path / "store", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
        finally:
            server.terminate()


@pytest.fixture
def tab(url):
    """Fails the test if the page asks for anything but the server's own files."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        page = browser.new_page(viewport={"width": 1366, "height": 800})
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page
        assert [at for at in asked if not at.removeprefix("blob:").startswith(url) or at.endswith("/leak")] == []


def settle(tab):
    """A page is redrawn from the top, so under a new heading the old links and controls linger for a moment."""
    expect(tab.locator("[data-test-script-state=notRunning]")).to_be_attached()
    expect(tab.locator("[data-stale=true]")).to_have_count(0)


def open_page(tab, name):
    settle(tab)
    tab.get_by_test_id("stSidebarNavLink").filter(has_text=name).click()


def test_upload_see_the_alert_open_its_task_move_the_slider_and_try_the_lab(tab, tmp_path):
    tab.locator("input[type=file]").set_input_files(
        [trace_file(tmp_path, LATE, 6), trace_file(tmp_path, STEADY, 2, seed=2)]
    )
    expect(tab.get_by_role("heading", name="The compaction trigger is too high")).to_be_visible()
    expect(tab.get_by_text(re.compile("spans from 2 files"))).to_be_visible()

    settle(tab)
    tab.get_by_role("combobox", name="Agent").first.click()
    tab.get_by_role("option", name="late", exact=True).click()
    expect(tab.get_by_role("heading", name="This agent needs a different trigger")).to_be_visible()
    settle(tab)
    tab.get_by_role("link", name=re.compile(r"steps, \$")).first.click()
    expect(tab.get_by_role("heading", name=re.compile(r"Step \d+, the largest"))).to_be_visible()
    expect(tab).to_have_url(re.compile(r"/tasks\?agent=late&task=task-"))
    expect(tab.get_by_role("link", name="All tasks")).to_be_in_viewport()
    chart = tab.get_by_test_id("stVegaLiteChart").first
    expect(chart).to_contain_text("window 200k")
    settle(tab)
    chart.click(position={"x": 200, "y": 150})
    expect(tab.get_by_role("heading", name=re.compile(r"^Step \d+$"))).to_be_visible()

    open_page(tab, "Trigger")
    expect(tab).to_have_url(re.compile(r"/trigger\?agent=late$"))
    expect(tab.get_by_role("slider")).to_be_attached()
    settle(tab)
    tab.get_by_role("slider").press("End")
    expect(tab.get_by_text("trying 200k")).to_be_visible()
    expect(tab.get_by_text("All 6 tasks at 200k")).to_be_visible()

    open_page(tab, "Tasks")
    expect(tab.get_by_text("6 tasks", exact=True)).to_be_visible()
    settle(tab)
    tab.get_by_test_id("stDataFrame").click(position={"x": 60, "y": 55}, delay=100)
    expect(tab.get_by_role("heading", name="Context at each step")).to_be_visible()
    settle(tab)
    tab.go_back()
    expect(tab.get_by_role("heading", name="Tasks, worst first")).to_be_visible()

    open_page(tab, "Lab")
    tab.get_by_role("button", name="Tasks and prices").click()
    tab.get_by_role("slider", name="Tasks for each policy").press("Home")
    expect(tab.get_by_text("the same 25 simulated tasks")).to_be_visible()
    settle(tab)
    tab.keyboard.press("Escape")
    tab.get_by_role("button", name=re.compile("Run$")).click()
    expect(tab.get_by_text("trigger 64k")).to_have_count(3)
    settle(tab)
    with tab.expect_download() as traces:
        tab.get_by_role("button", name="Simulated traces").click()
    request = ExportTraceServiceRequest.FromString(gzip.decompress(traces.value.path().read_bytes()))
    assert len(request.resource_spans) == 3 * 25


def test_live_spans_appear_and_their_hostile_names_stay_text(tab, url, tmp_path):
    expect(tab.get_by_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={url}")).to_be_visible()
    agent = replace(LATE, name=HOSTILE, version=HOSTILE, model=f"{HOSTILE} model")

    def poison(text):
        return re.sub("read_file|search|run_tests|simulated-explorer|task-", json.dumps(HOSTILE)[1:-1], text)

    [request] = trace_file(tmp_path, agent, 1, edit=poison).read_text().splitlines()
    requests.post(f"{url}/v1/traces", request, headers={"Content-Type": "application/json"}).raise_for_status()
    main = tab.get_by_test_id("stMain")

    def check(last_words):
        expect(main.get_by_text(last_words).first).to_be_visible()
        settle(tab)
        expect(main).to_contain_text(HOSTILE)
        expect(tab.locator("[src$='/leak'], [href$='/leak'], .katex, [data-testid=stException]")).to_have_count(0)

    check("A long task has")
    open_page(tab, "Tasks")
    expect(tab.get_by_test_id("stDataFrame")).to_be_visible()
    settle(tab)
    tab.get_by_test_id("stDataFrame").click(position={"x": 60, "y": 55}, delay=100)
    check("Pays back in")
    open_page(tab, "Trigger")
    check("nothing to replay")
    open_page(tab, "Waste")
    check("What a compaction costs")
    tab.get_by_test_id("stVegaLiteChart").last.locator(".mark-rect path").first.hover()
    expect(tab.locator("#vg-tooltip-element")).to_contain_text(HOSTILE)
    open_page(tab, "Data")
    tab.locator("input[type=file]").first.set_input_files(
        {"name": "$x$ :red[c] **d**.txt", "mimeType": "text/plain", "buffer": b"hello"}
    )
    check("$x$ :red[c] **d**.txt: 0 spans")

    with tab.expect_download() as table:
        tab.get_by_role("button", name="Download").click()
    [task] = csv.DictReader(table.value.path().read_text().splitlines())
    assert task["agent"] == f"'{HOSTILE}"
    with tab.expect_download() as report:
        tab.get_by_role("button", name="HTML").click()
    assert "&lt;img src=/leak&gt;" in report.value.path().read_text()
