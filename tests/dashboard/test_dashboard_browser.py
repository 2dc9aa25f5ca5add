"""The dashboard of a real `sawtooth serve`, in Chromium and, for the main paths, in Firefox."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from urllib.parse import urlencode

import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from streamlit.proto.BackMsg_pb2 import BackMsg

import building
from browsing import LATE, START, STEADY, trace_file
from sawtooth_ingest.store import Store
from transcribing import Claude

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="There is no chromium on PATH."),
]

HOSTILE = "=![a](/leak) [b](/leak) <img src=/leak> $x$ :red[c] :smile: **d**"


ECHO = """() => {
    const send = WebSocket.prototype.send;
    let echoed = 0;
    WebSocket.prototype.send = function (data) {
        send.call(this, data);
        const text = new TextDecoder().decode(data);
        if (!(text.includes("traces-") && text.includes("$$ID"))) return;
        for (const delay of [0, 1, 2, 4, 8, 16, 32]) setTimeout(() => send.call(this, data), delay);
        echoed += 1;
    };
    window.stopEcho = () => ((WebSocket.prototype.send = send), echoed);
}"""
SESSION = "/tasks?task=s1"
in_both = pytest.mark.parametrize("tab", ["chromium", "firefox"], indirect=True)


def first_files(folder):
    """Five agents, of which `moved` changed its trigger, and a session of four days with a sub-agent that compacted."""
    moved = replace(STEADY, name="moved", steps=30, rereads=3)
    session = Claude(at=(START - building.START).total_seconds(), gitBranch="fix-cart").steps(20_000, 22_000)
    helper = Claude("helper", at=session.at, sessionId="s1", isSidechain=True, agentId="a1")
    helper.steps(50_000, 90_000).compact().steps(9_000)
    session.at += timedelta(days=4).total_seconds()
    session.say().steps(24_000, 26_000).entries.append(
        {"type": "ai-title", "aiTitle": "Mend the basket", "sessionId": "s1"}
    )
    return [
        trace_file(folder, replace(LATE, tool_failure_rate=0.05), 6),
        trace_file(folder, replace(STEADY, name="other", version="7.0"), 1, seed=2),
        trace_file(folder, replace(STEADY, name="small"), 1, seed=6),
        trace_file(folder, replace(moved, trigger_tokens=36_000), 8, seed=7, start=START - timedelta(days=5)),
        trace_file(folder, moved, 8, seed=8),
        session.write(folder / "s1.jsonl"),
        helper.write(folder / "agent-a1.jsonl"),
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def server(folder):
    (folder / "sawtooth.toml").write_text('[schedules.leap]\ncron = "0 8 29 2 *"\n')
    command = [sys.executable, "-m", "sawtooth", "serve", "--store", folder / "store", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=folder) as process:
        try:
            process.url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def playwright():
    expect.set_options(timeout=60_000)
    with sync_playwright() as started:
        yield started


def opened(browser, server):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.asked, page.sockets = [], []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("websocket", lambda socket: page.sockets.append(socket))
    page.goto(server.url)
    expect(page.get_by_role("heading").first).to_be_visible(timeout=90_000)
    return page


@pytest.fixture(scope="module")
def chromium(playwright, server, folder):
    """One window for all the tests, as starting the page costs most. The store is filled through the welcome page."""
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    page = opened(playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline), server)
    expect(page.get_by_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={server.url}")).to_be_visible()
    expect(page.get_by_role("heading", name="transcripts")).to_be_visible()
    page.locator("input[type=file]").set_input_files(first_files(folder))
    expect(page.get_by_text("spans from 7 files")).to_be_visible(timeout=90_000)
    start_at(page, "/tasks", "Tasks, worst first")
    return page


@pytest.fixture(scope="module")
def firefox(playwright, server, chromium):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("There is no firefox on PATH.")
    offline = {"network.dns.disabled": True}
    browser = playwright.firefox.launch(channel="moz-firefox", executable_path=program, firefox_user_prefs=offline)
    return opened(browser, server)


@pytest.fixture
def tab(request, server):
    """Fails the test if the page asks for anything but the server's own files."""
    window = request.getfixturevalue(getattr(request, "param", "chromium"))
    yield window
    asked = (at.removeprefix("blob:") for at in window.asked if not at.startswith("data:"))
    assert [at for at in asked if not at.startswith(server.url) or at.endswith("/leak")] == []


@pytest.fixture
def phone(chromium):
    with chromium.context.browser.new_page(
        viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True
    ) as page:
        yield page


def start_at(tab, address, words):
    tab.evaluate("at => { history.pushState({}, '', at); dispatchEvent(new PopStateEvent('popstate')) }", address)
    see(tab, words)


def see(tab, words):
    expect(tab.get_by_test_id("stMain").get_by_text(words).first).to_be_visible()
    settle(tab)


def said(tab):
    return " ".join(tab.get_by_test_id("stMain").inner_text().split())


def back(tab, to):
    tab.evaluate("history.back()")
    is_at(tab, to)


def is_at(tab, address):
    tab.wait_for_function("at => location.pathname + location.search == at", arg=address)


def upload(tab, *files, box=0):
    settle(tab)
    tab.locator("input[type=file]").nth(box).set_input_files(list(files))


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


@in_both
def test_the_first_screen_holds_the_decision_its_line_the_sawtooth_and_the_ledger(tab):
    start_at(tab, "/", "Trigger too high")
    trigger = re.search(r"Compact at (\d+)k", tab.locator("h1").inner_text())[1]
    chart = tab.get_by_test_id("stVegaLiteChart").first
    expect(chart).to_contain_text(f"As it ranCompacting at {trigger}k")
    for part in (tab.locator("h1"), tab.get_by_role("button", name="Copy").first, chart, tab.locator(".ledger")):
        expect(part).to_be_in_viewport(ratio=0.99)
    tab.get_by_role("button", name="Copy").first.click()
    open_page(tab, "Tasks")
    tab.get_by_placeholder("Search by").press("Control+v")
    is_at(tab, f"/tasks?search={trigger}000")


@in_both
def test_follow_the_evidence_to_a_task_and_its_step_and_move_the_sliders(tab):
    start_at(tab, "/?agent=late", "Trigger too high")
    tab.get_by_role("link", name="See the evidence").click()
    see(tab, "What a compaction costs")
    tab.get_by_role("link", name=re.compile(r"steps, \$")).first.click()
    see(tab, re.compile(r"Step \d+, the largest"))
    expect(tab.get_by_role("link", name="All tasks")).to_be_in_viewport()
    chart = tab.get_by_test_id("stVegaLiteChart").first
    expect(chart).to_contain_text("window 200k")
    task = tab.evaluate("location.pathname + location.search")
    chart.click(position={"x": 200, "y": 150})
    step = tab.get_by_role("heading", name=re.compile(r"^Step \d+$")).inner_text()
    is_at(tab, f"{task}&step={step.split()[1]}")
    back(tab, task)
    see(tab, re.compile(r"Step \d+, the largest"))

    open_page(tab, "Trigger")
    see(tab, "as in the report")
    control(tab, "Penalty for a compaction").press("End")
    see(tab, "compaction_penalty_usd = 50")
    control(tab, "Trigger").press("Home")
    lowest = control(tab, "Trigger").get_attribute("aria-valuetext")
    see(tab, f"All 6 tasks at {lowest}")
    expect(tab.locator(".paste code").last).to_have_text(lowest.replace("k", "000"))
    open_page(tab, "Ledger")
    see(tab, "By origin")
    open_page(tab, "Trigger")
    see(tab, f"All 6 tasks at {lowest}")
    expect(control(tab, "Trigger")).to_have_attribute("aria-valuetext", lowest)


def test_after_a_change_of_trigger_the_figures_cover_the_same_tasks_everywhere(tab):
    start_at(tab, "/?agent=moved", "Work is redone")
    extra_calls = re.search(r"about \d+ extra calls", said(tab))[0]
    tab.get_by_role("link", name="See the evidence").click()
    see(tab, "Work redone after a compaction")
    assert extra_calls in said(tab)
    assert said(tab).count("Before and since") == 1
    assert re.search(r"Before and since 2026-03-02 The trigger changed .* 8 tasks .* 8 tasks", said(tab))
    fired = tab.locator("td[data-label=Fired]").inner_text()
    assert f"{fired} recorded" in said(tab)
    today = r"Trigger today (\w+)|compacts at (\w+)|\btrigger (\d+k)|changed from \w+ to (\w+)"
    expect(tab.get_by_test_id("stVegaLiteChart").nth(1)).to_contain_text("trigger")
    named = ["".join(found) for found in re.findall(today, said(tab))]
    assert len(named) >= 3
    assert len(set(named)) == 1


def test_a_session_is_found_by_its_title_and_shows_that_it_took_four_days(tab):
    start_at(tab, "/tasks?search=basket+fix-cart+shop", "Mend the basket")
    expect(tab.get_by_role("row").nth(1)).to_contain_text(
        re.compile(r"shop · fix-cart.*2026-03-06 00:00\s+after 4 days")
    )
    first_task(tab).click()
    see(tab, "2026-03-02 00:00 to 2026-03-06 00:00 (UTC), 4 days")
    expect(tab.locator("h1")).to_have_text("Mend the basket")
    tab.get_by_test_id("stVegaLiteChart").first.get_by_text("4 days").click()
    see(tab, "It came after a pause of 4 days.")
    assert "Step 3 2026-03-06 00:00:" in said(tab)
    assert "does not export the messages of its requests, and no setting supplies them" in said(tab)


def test_a_sub_agents_row_counts_its_compactions_and_opens_its_thread(tab):
    start_at(tab, SESSION, "1 sub-agent run")
    row = tab.locator(".rows tr").last
    expect(row.locator("[data-label=Compactions]")).to_have_text("1")
    row.click()
    see(tab, "This thread alone")
    expect(tab.get_by_role("heading", name="1 compaction")).to_be_attached()


@in_both
def test_a_typed_date_is_one_entry_for_back_and_an_emptied_one_is_lifted(tab):
    dates = "/tasks?agent=late&period=dates"
    start_at(tab, dates, re.compile("^6 tasks"))
    last = control(tab, "To").input_value()
    for keys, day in (("0101", "2026-01-01"), ("2020", "2020-01-01")):  # with a rest between them
        control(tab, "To").press_sequentially(keys)
        is_at(tab, f"{dates}&to={day}")
    back(tab, dates)
    expect(control(tab, "To")).to_have_value(last)

    start_at(tab, f"{dates}&to=2026-03-02", re.compile("^[1-5] tasks?"))
    control(tab, "To").press("Backspace")
    tab.locator("h1").click()
    is_at(tab, dates)
    expect(control(tab, "To")).to_have_value(last)
    see(tab, re.compile("^6 tasks"))


@in_both
def test_a_search_survives_a_click_on_a_heading(tab):
    start_at(tab, "/tasks", "Tasks, worst first")
    tab.get_by_placeholder("Search by").fill("late")
    tab.get_by_role("link", name="Steps").click()
    is_at(tab, "/tasks?search=late&sort=-steps")
    see(tab, re.compile(r"^6 of \d+ tasks"))


def test_the_overviews_page_and_agent_are_in_the_url(tab):
    start_at(tab, "/", "Page 1 of")
    tab.locator(".tabs").get_by_role("link", name="Next").click()
    see(tab, "Page 2 of")
    is_at(tab, "/?agents_page=2")
    fifth = tab.locator(".tabs > a .aside").first.inner_text()
    tab.locator(".tabs > a").first.click()
    expect(tab.locator(".hero")).to_contain_text(f"{fifth} ·")
    back(tab, "/?agents_page=2")
    expect(tab.locator(".hero")).to_contain_text("late ·")


def test_another_agent_lifts_the_old_version_and_a_filter_that_leaves_nothing_is_named(tab):
    start_at(tab, "/?agent=other&model=claude-sonnet-4-5&version=7.0", "other ·")
    control(tab, "Agent").select_option("late")
    is_at(tab, "/?agent=late")
    start_at(tab, "/?agent=late&version=7.0", "No task has the agent late and the version 7.0.")
    tab.get_by_role("link", name="Any version").click()
    see(tab, "Trigger too high")


def test_choices_hold_when_a_redraw_outlasts_the_poll(tab, server):
    start_at(tab, "/", "Trigger too high")
    server.send_signal(signal.SIGSTOP)
    try:
        tab.sockets[-1].wait_for_event("framesent", lambda frame: BackMsg.FromString(frame).rerun_script.is_auto_rerun)
        control(tab, "Agent").select_option("other")
        control(tab, "Ended").select_option("dates")
    finally:
        server.send_signal(signal.SIGCONT)
    expect(control(tab, "To")).to_be_visible()
    see(tab, "other ·")
    is_at(tab, "/?agent=other&period=dates")
    expect(control(tab, "Agent")).to_have_value("other")


@in_both
def test_back_undoes_one_thing_at_a_time_across_pages(tab):
    start_at(tab, "/waste", "By origin")
    open_page(tab, "Tasks")
    control(tab, "Agent").select_option("late")
    expect(tab.get_by_text("6 tasks", exact=True)).to_be_visible()
    tab.get_by_role("link", name="Steps").click()
    expect(tab.get_by_role("link", name="Steps ↓")).to_be_visible()
    longest = first_task(tab).inner_text()
    first_task(tab).click()
    expect(tab.get_by_role("heading", name=longest)).to_be_visible()

    tab.evaluate("history.back()")
    expect(tab.get_by_role("link", name="Steps ↓")).to_be_visible()
    tab.evaluate("history.back()")
    expect(tab.get_by_role("heading", name="Tasks, worst first")).to_be_visible()
    tab.evaluate("history.back()")
    expect(tab.get_by_text("6 tasks", exact=True)).to_have_count(0)
    tab.evaluate("history.back()")
    expect(tab.get_by_text("By origin")).to_be_visible()
    settle(tab)
    is_at(tab, "/waste")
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


def test_an_upload_that_the_server_hears_of_twice_is_loaded_once(tab, folder):
    """Each message about the file is sent again while the first is being handled, as a poll may do."""
    start_at(tab, "/data", "What is loaded")
    tab.evaluate(ECHO)
    for seed in (11, 12):
        upload(tab, trace_file(folder, replace(STEADY, name="echoed"), 1, seed=seed))
        see(tab, f"traces-{seed}.jsonl: ")
        assert re.match(r"Read (\d+) spans from 1 file; \1 new", said(tab))
    assert tab.evaluate("stopEcho()") >= 2


def test_each_file_that_cannot_be_used_gets_a_next_step(tab, folder, tmp_path):
    whole = trace_file(tmp_path, replace(STEADY, name="cut"), 2, seed=14).read_text()
    files = {
        "marks.csv": "task_id,success\ns1,true\n",
        "cut.jsonl": whole[: len(whole) * 3 // 4],
        "web.jsonl": re.sub("gen_ai|chat|invoke_agent|execute_tool", "web", whole.splitlines()[0]),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("README.md", "Hello")
    start_at(tab, "/data", "What is loaded")
    upload(tab, *(tmp_path / name for name in (*files, "notes.zip")))
    see(tab, "from 4 files")
    steps = (
        "It goes in the box Upload outcomes",
        "pack the folder of",
        "again once it is whole",
        "Instrument the model",
    )
    assert [step for step in steps if step not in said(tab)] == []
    assert "load it with" not in said(tab)


def test_a_schedule_names_its_time_zone(tab):
    start_at(tab, "/data", re.compile(r"Next run \d+-02-29 08:00 \(UTC\)"))


def test_a_sheet_with_trace_ids_and_a_sum_row_is_loaded_at_an_exact_pass_mark(tab, folder, tmp_path):
    [trace_id] = set(re.findall(r'"traceId":"(\w+)"', (folder / "traces-6.jsonl").read_text()))
    (sheet := tmp_path / "sheet.csv").write_text(f"task_id,success\n{trace_id},0.876\nunknown,0.9\nSum,1.776\n")
    start_at(tab, "/data", "What is loaded")
    mark = tab.get_by_placeholder("The least score")
    mark.fill("0.875")
    mark.press("Enter")
    tab.locator("h1").click()
    expect(mark).to_have_value("0.875")
    upload(tab, sheet, box=1)
    see(tab, "with a pass mark of 0.875: 1 matched a task")
    assert "1 passed and 0 failed. Skipped 1 row" in said(tab)


def boxes_on_screen(found):
    boxes = [each.bounding_box() for each in found.all()]
    assert boxes
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 for box in boxes)
    return boxes


def test_a_phone_can_sort_open_and_read_a_task_by_touch(phone, server):
    phone.goto(f"{server.url}/trigger?agent=late")
    expect(phone.get_by_text("The task's final context")).to_be_attached()
    buckets = boxes_on_screen(phone.locator(".role-axis-label text", has_text="task"))
    boxes_on_screen(phone.get_by_role("button", name="Copy"))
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


def test_the_labs_results_survive_a_reload_and_compare_gives_the_same_for_two_set_ups(tab, tmp_path):
    start_at(tab, "/lab?steps=10&policies=1", "How a policy works")
    tab.get_by_role("button", name="Tasks and prices").click()
    control(tab, "Tasks for each policy").select_option("25")
    see(tab, "the same 25 simulated tasks")
    tab.keyboard.press("Escape")
    control(tab, "Retrieval").check()
    address, files, costs, names = tab.evaluate("location.pathname + location.search"), [], [], []
    for more in ("", "&growth=8k"):
        start_at(tab, address + more, "Press Run")
        tab.get_by_role("link", name="Run", exact=True).click()
        see(tab, "succeed,")
        if more:
            tab.reload()
            see(tab, "succeed,")
        costs.append(re.search(r"succeed, (\S+) a task", said(tab))[1])
        names.append("simulated truncate,notes,retrieval " + re.search(r"name ends in (\w+)", said(tab))[1])
        with tab.expect_download() as traces:
            tab.get_by_role("button", name="Simulated traces").click()
        assert traces.value.suggested_filename.startswith("simulated-truncate_notes_retrieval-")
        files.append(tmp_path / traces.value.suggested_filename)
        traces.value.save_as(files[-1])

    start_at(tab, "/data", "What is loaded")
    upload(tab, *files)
    see(tab, "Loaded: 2")
    sides = {"of": names[0], "by": "agent", "before": names[0], "after": names[1]}
    start_at(tab, f"/compare?{urlencode(sides)}", "Cost per task")
    assert costs[0] != costs[1]
    assert f"Cost per task {costs[0]} {costs[1]}" in said(tab)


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
    check("What a compaction costs")
    open_page(tab, "Ledger")
    check("part of the ledger above")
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
    tab.wait_for_timeout(2_500)  # a slow browser asks for the file some polls later
    assert requests.get(report.value.url).status_code == 200
