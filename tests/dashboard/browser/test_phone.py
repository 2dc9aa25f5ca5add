"""The pages at 390 pixels, by touch."""

import re
from itertools import pairwise

from playwright.sync_api import expect

from browser.driving import IN_BROWSER, first_task, said, see

pytestmark = IN_BROWSER


def boxes_on_screen(found):
    boxes = [each.bounding_box() for each in found.all()]
    assert boxes
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 for box in boxes)
    return boxes


def test_a_phone_can_sort_open_and_read_a_task_by_touch(phone, server):
    phone.goto(f"{server.url}/trigger?agent=late")
    see(phone, "The task's final context")
    buckets = boxes_on_screen(phone.locator(".role-axis-label text", has_text="task"))
    boxes_on_screen(phone.get_by_role("button", name="Copy"))
    assert all(left["x"] + left["width"] <= right["x"] for left, right in pairwise(buckets))

    phone.get_by_test_id("stExpandSidebarButton").tap()
    phone.get_by_test_id("stSidebarNavLink").filter(has_text="Tasks").tap()
    see(phone, "Tasks, worst first")
    phone.get_by_role("link", name="Compactions").tap()
    see(phone, "Compactions ↓")
    boxes_on_screen(phone.get_by_role("row").nth(1).get_by_role("cell"))
    first_task(phone).tap()
    chart = phone.get_by_test_id("stVegaLiteChart").first
    see(phone, "window 200k")
    boxes_on_screen(chart.locator(".role-legend-label text"))
    boxes_on_screen(phone.locator("[data-label='Pays back in']:visible"))

    chart.locator(".mark-symbol.role-mark path[aria-label*='error']").last.tap()
    see(phone, re.compile(r"Step \d+ \d{4}-"))
    expect(phone.get_by_role("cell", name="Failed").or_(phone.get_by_text("then failed")).first).to_be_visible()
    assert "A compaction followed" not in said(phone)
    expect(chart.locator(".mark-rule line[stroke-width='2']")).to_have_count(1)  # redrawn, with the step marked
    line = chart.locator(".mark-rule line[aria-label*='compaction']").last
    x, y = line.evaluate("line => { line.scrollIntoView({block: 'center'}); const box = line.getBoundingClientRect(); return [box.x, box.y] }")  # fmt: skip
    phone.touchscreen.tap(x + 3, y + 100)
    expect(phone.get_by_text("A compaction followed")).to_be_visible()
