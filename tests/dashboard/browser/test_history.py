"""The view is in the URL: filters, typed text and Back."""

import re
import signal

from playwright.sync_api import expect
from streamlit.proto.BackMsg_pb2 import BackMsg

from browser.driving import IN_BROWSER, address, back, clear, control, first_task, go, in_both, is_at, open_page, see

pytestmark = IN_BROWSER


@in_both
def test_a_typed_date_is_one_entry_for_back_and_an_emptied_one_is_lifted(tab):
    dates = "/tasks?agent=late&period=dates"
    go(tab, dates, " 6 tasks")
    last = control(tab, "To").input_value()
    for keys, day in (("0101", "2026-01-01"), ("2020", "2020-01-01")):  # with a rest between them
        control(tab, "To").press_sequentially(keys)
        is_at(tab, f"{dates}&to={day}")
    back(tab, dates)
    expect(control(tab, "To")).to_have_value(last)

    clear(tab)
    go(tab, f"{dates}&to=2026-03-02", re.compile(" [1-5] tasks?"))
    control(tab, "To").press("Backspace")
    tab.locator("h1").click()
    is_at(tab, dates)
    expect(control(tab, "To")).to_have_value(last)
    see(tab, " 6 tasks")


@in_both
def test_a_search_survives_a_click_on_a_heading(tab):
    go(tab, "/tasks", "Tasks, worst first")
    tab.get_by_placeholder("Search by").fill("late")
    tab.get_by_role("link", name="Steps").click()
    is_at(tab, "/tasks?search=late&sort=-steps")
    see(tab, re.compile(r" 6 of \d+ tasks .*Steps ↓"))


def test_the_overviews_page_and_agent_are_in_the_url(tab):
    go(tab, "/", "Page 1 of")
    first = tab.locator(".tabs > a .aside").first.inner_text()
    tab.locator(".tabs").get_by_role("link", name="Next").click()
    see(tab, "Page 2 of")
    is_at(tab, "/?agents_page=2")
    fifth = tab.locator(".tabs > a .aside").first.inner_text()
    tab.locator(".tabs > a").first.click()
    expect(tab.locator(".hero")).to_contain_text(f"{fifth} ·")
    back(tab, "/?agents_page=2")
    expect(tab.locator(".hero")).to_contain_text(f"{first} ·")


def test_another_agent_lifts_the_old_version_and_a_filter_that_leaves_nothing_is_named(tab):
    go(tab, "/tasks?agent=other&model=claude-sonnet-4-5&version=7.0", " 1 task ")
    control(tab, "Agent").select_option("late")
    is_at(tab, "/tasks?agent=late")
    go(tab, "/tasks?agent=late&version=7.0", "No task has the agent late and the version 7.0.")
    tab.get_by_role("link", name="Any version").click()
    see(tab, " 6 tasks")


def test_choices_hold_when_a_redraw_outlasts_the_poll(tab, server):
    go(tab, "/tasks?agent=late", " 6 tasks")
    server.process.send_signal(signal.SIGSTOP)
    try:
        tab.sockets[-1].wait_for_event("framesent", lambda frame: BackMsg.FromString(frame).rerun_script.is_auto_rerun)
        control(tab, "Agent").select_option("other")
        control(tab, "Ended").select_option("dates")
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(control(tab, "To")).to_be_visible()
    see(tab, " 1 task ")
    is_at(tab, "/tasks?agent=other&period=dates")
    expect(control(tab, "Agent")).to_have_value("other")


@in_both
def test_back_undoes_one_thing_at_a_time_across_pages(tab):
    go(tab, "/waste", "By origin")
    open_page(tab, "Tasks", " 25 tasks")
    control(tab, "Agent").select_option("late")
    see(tab, " 6 tasks")
    tab.get_by_role("link", name="Steps").click()
    see(tab, "Steps ↓")
    longest = first_task(tab).inner_text()
    first_task(tab).click()
    expect(tab.get_by_role("heading", name=longest)).to_be_visible()

    for to, words in (
        ("/tasks?agent=late&sort=-steps", "Steps ↓"),
        ("/tasks?agent=late", "Tasks, worst first"),
        ("/tasks", " 25 tasks"),
        ("/waste", "By origin"),
    ):
        back(tab, to)
        see(tab, words)
        assert address(tab) == to
    expect(control(tab, "Agent")).to_have_value("")
