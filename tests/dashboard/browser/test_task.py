"""A coding agent's session: finding it, its pauses and its sub-agents."""

import re

from playwright.sync_api import expect

from browser.driving import IN_BROWSER, first_task, go, said, see

pytestmark = IN_BROWSER


def test_a_session_is_found_by_its_title_and_shows_that_it_took_four_days(tab):
    go(tab, "/tasks?search=basket+fix-cart+shop", "Mend the basket")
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
    go(tab, "/tasks?task=s1", "1 sub-agent run")
    row = tab.locator(".rows tr").last
    expect(row.locator("[data-label=Compactions]")).to_have_text("1")
    row.click()
    see(tab, "This thread alone")
    expect(tab.get_by_role("heading", name="1 compaction")).to_be_attached()
