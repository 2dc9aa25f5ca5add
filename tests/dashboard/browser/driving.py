"""How a test moves about the dashboard, and knows that a page is drawn."""

import re
import shutil
from uuid import uuid4

import pytest
from playwright.sync_api import TimeoutError

IN_BROWSER = [
    pytest.mark.slow,
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="There is no chromium on PATH."),
]
in_both = pytest.mark.parametrize("browser_name", ["chromium", "firefox"])

# A page is redrawn from the top, so under new words the old links and controls linger for a moment.
_DRAWN = r"""pattern => document.querySelector("[data-test-script-state=notRunning]")
    && !document.querySelector("[data-stale=true]")
    && new RegExp(pattern).test(document.querySelector("[data-testid=stMain]")?.innerText.replace(/\s+/g, " "))"""


def see(tab, words):
    """Waits until a page with these words is drawn to its end. They must not be on the page before it."""
    pattern = words.pattern if isinstance(words, re.Pattern) else re.escape(words)
    try:
        tab.wait_for_function(_DRAWN, arg=pattern, polling=50)
    except TimeoutError:
        pytest.fail(f"{words!r} is not drawn at {address(tab)}: {said(tab)}")


def go(tab, to, words):
    tab.evaluate("to => { history.pushState({}, '', to); dispatchEvent(new PopStateEvent('popstate')) }", to)
    see(tab, words)


def clear(tab):
    """Opens a page with next to nothing on it, so that no words of the last one can pass for those of the next."""
    nothing = uuid4().hex
    go(tab, f"/tasks?task={nothing}", nothing)


def open_page(tab, name, words):
    tab.get_by_test_id("stSidebarNavLink").filter(has_text=name).click()
    see(tab, words)


def back(tab, to):
    tab.evaluate("history.back()")
    is_at(tab, to)


def address(tab):
    return tab.evaluate("location.pathname + location.search")


def is_at(tab, to):
    tab.wait_for_function("to => location.pathname + location.search == to", arg=to, polling=50)


def said(tab):
    return " ".join(tab.get_by_test_id("stMain").inner_text().split())


def upload(tab, *files, box=0):
    tab.locator("input[type=file]").nth(box).set_input_files(list(files))


def control(tab, name):
    return tab.get_by_label(name, exact=True)


def first_task(tab):
    return tab.get_by_role("row").nth(1).get_by_role("link")
