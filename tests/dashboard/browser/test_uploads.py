"""Uploads: the first, one that is left, heard of twice or only by the poll, and files that need a next step."""

import re
import zipfile
from dataclasses import replace

from playwright.sync_api import expect

from browser.driving import IN_BROWSER, go, open_page, said, see, upload
from browsing import STEADY, trace_file
from sawtooth_ingest.load import Loader
from sawtooth_ingest.store import Store

pytestmark = IN_BROWSER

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
LOSE_FIRST_WORD = """name => {
    const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (data) {
        const text = new TextDecoder().decode(data);
        if (text.includes(name) && text.includes("$$ID")) WebSocket.prototype.send = send;
        else send.call(this, data);
    };
}"""


def test_the_welcome_page_gives_the_servers_address_and_takes_the_first_files(scratch, scratch_tab):
    before, after = scratch_tab.read
    assert f"OTEL_EXPORTER_OTLP_ENDPOINT={scratch.url} " in before
    assert "Read your coding agent's transcripts" in before
    assert re.match(r"Read (\d+) spans from 3 files; \1 new. Loaded: 3 .* Where the money went", after)


def test_a_load_finishes_after_the_visitor_has_left_its_page(scratch, scratch_tab, tmp_path):
    tab, files = scratch_tab, [trace_file(tmp_path, replace(STEADY, name="uploaded"), 1, seed=seed) for seed in (3, 4)]
    go(tab, "/data", "What is loaded")
    with Store(scratch.store_folder) as store, store.connect():  # the load has to wait for this
        upload(tab, *files)
        see(tab, "Reading file 2 of 2")
        open_page(tab, "Tasks", "Tasks, worst first")
    see(tab, "Loaded: 2")
    tab.get_by_placeholder("Search by").press_sequentially("uploaded\n")
    see(tab, re.compile(r" 2 of \d+ tasks"))


def test_an_upload_that_the_server_hears_of_twice_is_loaded_once(scratch_tab, tmp_path):
    """Each message about the file is sent again while the first is being handled, as a poll may do."""
    tab = scratch_tab
    go(tab, "/data", "What is loaded")
    tab.evaluate(ECHO)
    for seed in (11, 12):
        upload(tab, trace_file(tmp_path, replace(STEADY, name="echoed"), 1, seed=seed))
        see(tab, f"traces-{seed}.jsonl: ")
        assert re.match(r"Read (\d+) spans from 1 file; \1 new", said(tab))
    assert tab.evaluate("stopEcho()") >= 2


def test_an_upload_that_only_the_poll_tells_of_is_loaded_and_reported(scratch_tab, tmp_path):
    tab, file = scratch_tab, trace_file(tmp_path, replace(STEADY, name="polled"), 1, seed=13)
    go(tab, "/data", "What is loaded")
    tab.evaluate(LOSE_FIRST_WORD, file.name)
    upload(tab, file)
    see(tab, "Loaded: 1")
    assert re.match(r"Read (\d+) spans from 1 file; \1 new.* What is loaded .* polled ", said(tab))


def test_each_file_that_cannot_be_used_gets_a_next_step(scratch_tab, tmp_path):
    tab = scratch_tab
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
    go(tab, "/data", "What is loaded")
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


def test_a_sheet_with_trace_ids_and_a_sum_row_is_loaded_at_an_exact_pass_mark(scratch_tab, scratch, tmp_path):
    tab = scratch_tab
    traces = trace_file(tmp_path, replace(STEADY, name="marked"), 1, seed=6)
    with Store(scratch.store_folder) as store, Loader(store) as loader:
        loader.read_path(traces)
    [trace_id] = set(re.findall(r'"traceId":"(\w+)"', traces.read_text()))
    (sheet := tmp_path / "sheet.csv").write_text(f"task_id,success\n{trace_id},0.876\nunknown,0.9\nSum,1.776\n")
    go(tab, "/data", "What is loaded")
    mark = tab.get_by_placeholder("The least score")
    mark.fill("0.875")
    mark.press("Enter")
    tab.locator("h1").click()
    expect(mark).to_have_value("0.875")
    upload(tab, sheet, box=1)
    see(tab, "with a pass mark of 0.875: 1 matched a task")
    assert "1 passed and 0 failed. Skipped 1 row" in said(tab)
