"""The dashboard of a real `sawtooth serve`, in Chromium."""

import csv
import gzip
import json
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from urllib.parse import urlencode

import pytest
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from playwright.sync_api import expect, sync_playwright
from streamlit.proto.BackMsg_pb2 import BackMsg

from browsing import LATE, STEADY, trace_file
from sawtooth_ingest.store import Store

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="There is no chromium on PATH."),
]

HOSTILE = "=![a](/leak) [b](/leak) <img src=/leak> $x$ :red[c] :smile: **d**"


def with_another_main_tool(text):
    return text.replace("read_file", "browse")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def server(folder):
    command = [sys.executable, "-m", "sawtooth", "serve", "--store", folder / "store", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=folder) as process:
        try:
            process.url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def window(server, folder):
    """One for all the tests, as starting the page costs most. The store is filled through the welcome page."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        page = browser.new_page(viewport={"width": 1366, "height": 800})
        page.asked, page.sockets = [], []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("websocket", lambda socket: page.sockets.append(socket))
        page.goto(server.url)
        expect(page.get_by_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={server.url}")).to_be_visible()
        failing, other = replace(LATE, tool_failure_rate=0.05), replace(LATE, name="other", subagent_rate=0.1)
        page.locator("input[type=file]").set_input_files(
            [trace_file(folder, failing, 6), trace_file(folder, other, 1, seed=2, edit=with_another_main_tool)]
        )
        expect(page.get_by_text(re.compile("spans from 2 files"))).to_be_visible()
        yield page


@pytest.fixture
def tab(window, server):
    """Fails the test if the page asks for anything but the server's own files."""
    yield window
    foreign = [at for at in window.asked if not at.removeprefix("blob:").startswith(server.url) or at.endswith("/leak")]
    assert foreign == []


@pytest.fixture
def phone(window):
    with window.context.browser.new_page(
        viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True
    ) as page:
        yield page


def start_at(tab, address, words):
    tab.evaluate("at => { history.pushState({}, '', at); dispatchEvent(new PopStateEvent('popstate')) }", address)
    expect(tab.get_by_text(words).first).to_be_visible()
    settle(tab)


def control(tab, name):
    return tab.get_by_label(name, exact=True)


def first_task(tab):
    return tab.get_by_role("row").nth(1).get_by_role("link")


def settle(tab):
    """A page is redrawn from the top, so under a new heading the old links and controls linger for a moment."""
    expect(tab.locator("[data-test-script-state=notRunning]")).to_be_attached()
    expect(tab.locator("[data-stale=true]")).to_have_count(0)


def open_page(tab, name):
    settle(tab)
    tab.get_by_test_id("stSidebarNavLink").filter(has_text=name).click()


def test_see_the_alert_open_its_task_and_move_the_slider(tab):
    start_at(tab, "/?agent=late", "Trigger too high")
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

    open_page(tab, "Waste")
    expect(tab.get_by_text("What a compaction costs")).to_be_visible()
    open_page(tab, "Trigger")
    expect(tab.get_by_text("All 6 tasks at 200k")).to_be_visible()
    expect(tab.get_by_role("slider")).to_have_attribute("aria-valuetext", "200k")


def test_choices_hold_when_a_redraw_outlasts_the_poll(tab, server):
    start_at(tab, "/", "Trigger too high")
    server.send_signal(signal.SIGSTOP)
    try:
        tab.sockets[-1].wait_for_event("framesent", lambda frame: BackMsg.FromString(frame).rerun_script.is_auto_rerun)
        control(tab, "Agent").select_option("other")
        control(tab, "Period").select_option("dates")
    finally:
        server.send_signal(signal.SIGCONT)
    expect(control(tab, "To")).to_be_visible()
    settle(tab)
    control(tab, "To").press_sequentially("01012020\n")
    control(tab, "From").press_sequentially("01012020\n")
    expect(tab.get_by_text("No task ended in this period")).to_be_visible()
    expect(tab).to_have_url(re.compile(r"/\?agent=other&period=dates&to=2020-01-01&from=2020-01-01$"))
    expect(control(tab, "Agent")).to_have_value("other")


def test_back_undoes_one_thing_at_a_time_across_pages(tab):
    start_at(tab, "/waste", "The tools that fill the window")
    open_page(tab, "Tasks")
    control(tab, "Agent").select_option("late")
    expect(tab.get_by_text("6 tasks", exact=True)).to_be_visible()
    tab.get_by_role("link", name="Steps").click()
    expect(tab.get_by_role("link", name="Steps ↓")).to_be_visible()
    longest = first_task(tab).inner_text()
    first_task(tab).click()
    expect(tab.get_by_role("heading", name=longest)).to_be_visible()

    tab.go_back()
    expect(tab.get_by_role("link", name="Steps ↓")).to_be_visible()
    tab.go_back()
    expect(tab.get_by_role("heading", name="Tasks, worst first")).to_be_visible()
    tab.go_back()
    expect(tab.get_by_text("6 tasks", exact=True)).to_have_count(0)
    tab.go_back()
    expect(tab.get_by_text("The tools that fill the window")).to_be_visible()
    settle(tab)
    expect(tab).to_have_url(re.compile("/waste$"))
    expect(control(tab, "Agent")).to_have_value("")


def test_a_load_finishes_after_the_visitor_has_left_its_page(tab, folder):
    start_at(tab, "/data", "What is loaded")
    with Store(folder / "store") as store, store.connect():  # the load has to wait for this
        tab.locator("input[type=file]").first.set_input_files(
            [trace_file(folder, replace(STEADY, name="uploaded"), 1, seed=seed) for seed in (3, 4)]
        )
        expect(tab.get_by_text("Reading file 2 of 2")).to_be_visible()
        open_page(tab, "Tasks")
        expect(tab.get_by_role("heading", name="Tasks, worst first")).to_be_visible()
    expect(tab.get_by_text("Loaded: 2")).to_be_visible()
    tab.get_by_placeholder("Search by").press_sequentially("uploaded\n")
    expect(tab.get_by_text(re.compile(r"^2 of \d+ tasks"))).to_be_visible()


def test_bars_take_the_order_of_the_agent_that_is_shown(tab):
    start_at(tab, "/waste?show=late+on+claude-sonnet-4-5", "late on claude-sonnet-4-5 ·")
    expect(tab.get_by_test_id("stVegaLiteChart").last).to_contain_text("read_file")
    control(tab, "Agent and model").select_option("other on claude-sonnet-4-5")
    expect(tab.get_by_text("other on claude-sonnet-4-5 ·")).to_be_visible()
    tools = tab.get_by_test_id("stVegaLiteChart").last
    settle(tab)
    expect(tools).to_contain_text("browse")
    boxes = sorted((bar.bounding_box() for bar in tools.locator(".mark-rect path").all()), key=lambda box: box["y"])
    widths = [box["width"] for box in boxes]
    assert len(widths) == 4  # as many as before, so that the chart is kept and only its data changes
    assert widths == sorted(widths, reverse=True)


def boxes_on_screen(found):
    boxes = [each.bounding_box() for each in found.all()]
    assert boxes
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 for box in boxes)
    return boxes


def test_a_phone_can_sort_open_and_read_a_task_by_touch(phone, server):
    phone.goto(f"{server.url}/trigger?agent=late")
    expect(phone.get_by_text("The task's final context")).to_be_attached()
    buckets = boxes_on_screen(phone.locator(".role-axis-label text", has_text="task"))
    assert all(left["x"] + left["width"] <= right["x"] for left, right in pairwise(buckets))

    phone.get_by_test_id("stExpandSidebarButton").tap()
    phone.get_by_test_id("stSidebarNavLink").filter(has_text="Tasks").tap()
    phone.get_by_role("link", name="Compactions").tap()
    expect(phone.get_by_role("link", name="Compactions ↓")).to_be_visible()
    boxes_on_screen(phone.get_by_role("row").nth(1).get_by_role("cell"))
    first_task(phone).tap()
    chart = phone.get_by_test_id("stVegaLiteChart").first
    expect(chart).to_contain_text("window 200k")
    settle(phone)
    boxes_on_screen(chart.locator(".role-legend-label text"))
    boxes_on_screen(phone.locator("[data-label='Pays back in']:visible"))

    chart.locator(".mark-symbol.role-mark path[aria-label*='error']").last.tap()
    expect(phone.get_by_role("heading", name=re.compile(r"^Step \d+$"))).to_be_visible()
    expect(phone.get_by_role("cell", name="Failed").or_(phone.get_by_text("then failed")).first).to_be_visible()
    settle(phone)
    line = chart.locator(".mark-rule line[aria-label*='compaction']").last
    x, y = line.evaluate("line => { line.scrollIntoView({block: 'center'}); const box = line.getBoundingClientRect(); return [box.x, box.y] }")  # fmt: skip
    phone.touchscreen.tap(x + 3, y + 100)
    expect(phone.get_by_text("A compaction followed")).to_be_visible()


def test_the_lab_keeps_its_policies_and_names_its_download_after_them(tab):
    start_at(tab, "/lab?steps=10", "How a policy works")
    tab.get_by_role("button", name="Tasks and prices").click()
    control(tab, "Tasks for each policy").select_option("25")
    expect(tab.get_by_text("the same 25 simulated tasks")).to_be_visible()
    tab.keyboard.press("Escape")
    control(tab, "Retrieval").first.check()
    open_page(tab, "Data")
    expect(tab.get_by_text("What is loaded")).to_be_visible()
    settle(tab)
    tab.get_by_role("link", name="Lab").click()
    expect(control(tab, "Retrieval").first).to_be_checked()
    settle(tab)
    tab.get_by_role("button", name=re.compile("Run$")).click()
    expect(tab.get_by_role("heading", name="succeed,")).to_have_count(3)
    settle(tab)
    with tab.expect_download() as traces:
        tab.get_by_role("button", name="Simulated traces").click()
    assert traces.value.suggested_filename.startswith("simulated-truncate_notes_retrieval-vs-truncate_pin_notes-vs-")
    request = ExportTraceServiceRequest.FromString(gzip.decompress(traces.value.path().read_bytes()))
    assert len(request.resource_spans) == 3 * 25


def test_live_spans_appear_and_their_hostile_names_stay_text(tab, server, tmp_path):
    start_at(tab, f"/?{urlencode({'agent': HOSTILE})}", "No task fits the filter")
    agent = replace(LATE, name=HOSTILE, version=HOSTILE, model=f"{HOSTILE} model")

    def poison(text):
        return re.sub("read_file|search|run_tests|simulated-explorer|task-", json.dumps(HOSTILE)[1:-1], text)

    [request] = trace_file(tmp_path, agent, 1, seed=5, edit=poison).read_text().splitlines()
    requests.post(f"{server.url}/v1/traces", request, headers={"Content-Type": "application/json"}).raise_for_status()
    main = tab.get_by_test_id("stMain")

    def check(last_words):
        expect(main.get_by_text(last_words).first).to_be_visible()
        settle(tab)
        expect(main).to_contain_text(HOSTILE)
        expect(tab.locator("[src$='/leak'], [href$='/leak'], .katex, [data-testid=stException]")).to_have_count(0)

    check("A long task has")
    open_page(tab, "Tasks")
    check("Context errors are")
    first_task(tab).click()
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
