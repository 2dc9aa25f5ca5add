"""A decision on the first screen, and its evidence."""

import re

from playwright.sync_api import expect

from browser.driving import IN_BROWSER, address, back, control, go, in_both, is_at, open_page, said, see

pytestmark = IN_BROWSER


@in_both
def test_the_first_screen_holds_the_decision_its_line_the_sawtooth_and_the_ledger(tab):
    go(tab, "/?show=late+on+claude-sonnet-4-5", "Trigger too high")
    trigger = re.search(r"Compact at (\d+)k", tab.locator("h1").inner_text())[1]
    chart = tab.get_by_test_id("stVegaLiteChart").first
    expect(chart).to_contain_text(f"As it ranCompacting at {trigger}k")
    for part in (tab.locator("h1"), tab.get_by_role("button", name="Copy").first, chart, tab.locator(".ledger")):
        expect(part).to_be_in_viewport(ratio=0.99)
    tab.get_by_role("button", name="Copy").first.click()
    go(tab, "/tasks", "Tasks, worst first")
    tab.get_by_placeholder("Search by").press("Control+v")
    is_at(tab, f"/tasks?search={trigger}000")


@in_both
def test_follow_the_evidence_to_a_task_and_its_step_and_move_the_sliders(tab):
    go(tab, "/?agent=late", "Trigger too high")
    tab.get_by_role("link", name="See the evidence").click()
    see(tab, "What a compaction costs")
    tab.get_by_role("link", name=re.compile(r"steps, \$")).first.click()
    see(tab, re.compile(r"Step \d+, the largest"))
    expect(tab.get_by_role("link", name="All tasks")).to_be_in_viewport()
    chart = tab.get_by_test_id("stVegaLiteChart").first
    expect(chart).to_contain_text("window 200k")
    task = address(tab)
    chart.click(position={"x": 200, "y": 150})
    step = tab.get_by_role("heading", name=re.compile(r"^Step \d+$")).inner_text()
    is_at(tab, f"{task}&step={step.split()[1]}")
    back(tab, task)
    see(tab, re.compile(r"Step \d+, the largest"))

    open_page(tab, "Trigger", "as in the report")
    control(tab, "Penalty for a compaction").press("End")
    see(tab, "compaction_penalty_usd = 50")
    control(tab, "Trigger").press("Home")
    lowest = control(tab, "Trigger").get_attribute("aria-valuetext")
    see(tab, f"All 6 tasks at {lowest}")
    expect(tab.locator(".paste code").last).to_have_text(lowest.replace("k", "000"))
    open_page(tab, "Ledger", "By origin")
    open_page(tab, "Trigger", f"All 6 tasks at {lowest}")
    expect(control(tab, "Trigger")).to_have_attribute("aria-valuetext", lowest)


def test_after_a_change_of_trigger_the_figures_cover_the_same_tasks_everywhere(tab):
    go(tab, "/?agent=moved", "Work is redone")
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
