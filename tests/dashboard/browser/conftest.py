"""Two servers and their tabs, which all the tests share, as starting one costs more than a test.

No test changes the store behind `tab`. One that stores anything takes `scratch_tab`, and looks only at its own agents.
Each finds its tab on a blank page, which also costs the least while it waits.
"""

import shutil
import socket
from dataclasses import replace
from datetime import timedelta
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

import building
from browser.driving import clear, said, see, upload
from browsing import LATE, START, STEADY, add, add_sessions, trace_file
from launching import started
from sawtooth_ingest.store import Store
from transcribing import Claude

_PATIENCE_MS = 90_000
_CHROMIUM = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def long_session():
    """Four days, with a sub-agent that compacted."""
    session = Claude(at=(START - building.START).total_seconds(), gitBranch="fix-cart").steps(20_000, 22_000)
    helper = Claude("helper", at=session.at, sessionId="s1", isSidechain=True, agentId="a1")
    helper.steps(50_000, 90_000).compact().steps(9_000)
    session.at += timedelta(days=4).total_seconds()
    session.say().steps(24_000, 26_000)
    session.entries.append({"type": "ai-title", "aiTitle": "Mend the basket", "sessionId": "s1"})
    return session, helper


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Five agents, of which `moved` changed its trigger."""
    folder, moved = tmp_path_factory.mktemp("served"), replace(STEADY, name="moved", steps=30, rereads=3)
    with Store(folder / "store") as store:
        add(store, replace(LATE, tool_failure_rate=0.05), 6)
        add(store, replace(STEADY, name="other", version="7.0"), 1, seed=2)
        add(store, replace(STEADY, name="small"), 1, seed=6)
        add(store, replace(moved, trigger_tokens=36_000), 8, seed=7, start=START - timedelta(days=5))
        add(store, moved, 8, seed=8)
        add_sessions(store, *long_session())
    with started(folder, "serve", "--store", "store") as running:
        yield running


@pytest.fixture(scope="package")
def scratch(tmp_path_factory):
    """A server on an empty store. Its jobs count as done far ahead, so that none runs during a test."""
    folder = tmp_path_factory.mktemp("scratch")
    (folder / "store/jobs").mkdir(parents=True)
    for job in ("runaways", "report-leap"):
        (folder / f"store/jobs/{job}.json").write_text('"2200-01-01T00:00:00Z"')
    with socket.create_server(("127.0.0.1", 0)) as channel:
        notify = f"json://127.0.0.1:{channel.getsockname()[1]}"
        (folder / "sawtooth.toml").write_text(f'[schedules.leap]\ncron = "0 8 29 2 *"\nnotify = "{notify}"\n')
        with started(folder, "serve", "--store", "store") as running:
            running.store_folder = folder / "store"
            yield running


@pytest.fixture(scope="package")
def browsers():
    """Gives a browser by its name. Playwright's event loop must end before other tests start their own."""
    expect.set_options(timeout=_PATIENCE_MS)

    @cache
    def launch(name):
        if name == "chromium":
            return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_CHROMIUM)
        if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
            pytest.skip("There is no firefox on PATH.")
        offline = {"network.dns.disabled": True}
        return playwright.firefox.launch(channel="moz-firefox", executable_path=program, firefox_user_prefs=offline)

    with sync_playwright() as playwright:
        yield launch


def new_tab(browser, **device):
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | device)
    page.set_default_timeout(_PATIENCE_MS)
    page.asked, page.sockets = [], []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("websocket", lambda socket: page.sockets.append(socket))
    return page


def kept_to(server, page):
    """Fails the test if the page asks for anything but the server's own files."""
    yield page
    asked = [at.removeprefix("blob:") for at in page.asked if not at.startswith("data:")]
    page.asked.clear()
    url = server.url
    assert [at for at in asked if not at.startswith(url) or at.endswith("/leak")] == []


@pytest.fixture(scope="package")
def tabs(server, browsers):
    @cache
    def tab_in(name):
        page = new_tab(browsers(name))
        page.goto(f"{server.url}/tasks?task=none")
        see(page, "No such task")
        return page

    return tab_in


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture
def tab(server, tabs, browser_name):
    yield from kept_to(server, tabs(browser_name))
    clear(tabs(browser_name))


@pytest.fixture
def phone(server, browsers):
    with new_tab(browsers("chromium"), viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True) as page:
        yield from kept_to(server, page)


@pytest.fixture(scope="package")
def welcomed(scratch, browsers, tmp_path_factory):
    """A tab that has given the empty store its first files, with what it `read` before and after."""
    page, folder = new_tab(browsers("chromium")), tmp_path_factory.mktemp("first")
    page.goto(scratch.url)
    see(page, "Try the samples")
    page.read = [said(page)]
    upload(page, trace_file(folder, STEADY, 1), *(own.write(folder / f"{own.session}.jsonl") for own in long_session()))
    see(page, "Loaded: ")
    page.read.append(said(page))
    clear(page)
    return page


@pytest.fixture
def scratch_tab(scratch, welcomed):
    yield from kept_to(scratch, welcomed)
    clear(welcomed)
