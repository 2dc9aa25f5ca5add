"""Text from traces stays text on every page, and in the downloads."""

import csv
import json
import re
from dataclasses import replace
from urllib.parse import urlencode

import requests
from playwright.sync_api import expect

from browser.driving import IN_BROWSER, clear, first_task, go, open_page, see, upload
from browsing import LATE, trace_file

pytestmark = IN_BROWSER

HOSTILE = "=![a](/leak) [b](/leak) <img src=/leak> $x$ :red[c] :smile: **d**"


def test_live_spans_appear_and_their_hostile_names_stay_text(scratch_tab, scratch, tmp_path):
    tab = scratch_tab
    go(tab, f"/?{urlencode({'agent': HOSTILE})}", "No task fits the filter")
    agent = replace(LATE, name=HOSTILE, version=HOSTILE, model=f"{HOSTILE} model")

    def poison(text):
        return re.sub("read_file|search|run_tests|simulated-explorer|task-", json.dumps(HOSTILE)[1:-1], text)

    [request] = trace_file(tmp_path, agent, 1, seed=5, edit=poison).read_text().splitlines()
    requests.post(f"{scratch.url}/v1/traces", request, headers={"Content-Type": "application/json"}).raise_for_status()

    def check():
        expect(tab.get_by_test_id("stMain")).to_contain_text(HOSTILE)
        expect(tab.locator("[src$='/leak'], [href$='/leak'], .katex, [data-testid=stException]")).to_have_count(0)

    see(tab, "A long task has")
    check()
    open_page(tab, "Tasks", "Context errors are")
    check()
    first_task(tab).click()
    see(tab, "Pays back in")
    check()
    for page, last_words in (("Trigger", "What a compaction costs"), ("Ledger", "part of the ledger above")):
        open_page(tab, page, last_words)
        check()
    open_page(tab, "Data", "What is loaded")
    upload(tab, {"name": "$x$ :red[c] **d**.txt", "mimeType": "text/plain", "buffer": b"hello"})
    see(tab, "$x$ :red[c] **d**.txt: 0 spans")
    check()

    with tab.expect_download() as table:
        tab.get_by_role("button", name="Download").click()
    [task] = csv.DictReader(table.value.path().read_text().splitlines())
    assert task["agent"] == f"'{HOSTILE}"
    with tab.expect_download() as report:
        tab.get_by_role("button", name="HTML").click()
    assert "&lt;img src=/leak&gt;" in report.value.path().read_text()
    for _ in range(3):  # a slow browser asks for the file some redraws later
        clear(tab)
    assert requests.get(report.value.url).status_code == 200
