"""The Overview and the Ledger, and what holds on every page."""

import re
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from browsing import START, STEADY, add, add_edited, add_sessions, context_of, markup, report_of, text, visit, without
from sawtooth_analysis import loading
from sawtooth_analysis.options import Options
from sawtooth_dashboard import app
from sawtooth_reports import wording
from sawtooth_reports.outline import outline
from sawtooth_reports.words import dollars, percent, tokens
from sawtooth_samples.demo import store_demo
from transcribing import Claude

pytestmark = pytest.mark.slow


def test_the_overview_leads_with_the_worst_agent_and_its_evidence_has_all_of_the_reports_lines(main, report):
    said = text(visit(main))
    late, steady = report.agents
    page = outline(report)
    assert f"Compact at {tokens(late.advised_tokens)} Trigger too high {wording.decision.reason(late.decision)}" in said
    assert wording.decision.reason(steady.decision) not in said
    assert wording.decision.reason(steady.decision) in text(visit(main, show="steady on claude-sonnet-4-5"))
    assert all(f"{dollars(own.cost_usd)} {percent(own.share)} {own.name}" in said for own in page.decisions[0].ledger)
    assert page.spend[0] in said
    assert f"Cost per task {dollars(late.cost_usd / 12)} over 12 tasks" in said
    said += text(visit(main, "trigger"))
    sections = (page.decisions[0], *page.alerts)
    assert all(line in said for section in sections for line in section.lines if not line.startswith("Tasks to"))


def test_the_demo_has_one_agent_too_high_one_too_low_with_rework_and_one_healthy(store):
    store_demo(store, START)
    said = text(visit(app.build(context_of(store))))
    assert re.search(r"That would have saved \$[\d,]+ of \$[\d,]+", said)
    tabs = r"simulated-catalog-agent Compact at 90k simulated-research-agent Compact at \d+k simulated-support-agent Keep 40k"
    assert re.match(f"{tabs} .* Compact at 90k Trigger too high", said)
    assert "Warning Work is redone after compactions simulated-research-agent" in said
    assert not re.search(r"(Critical|Warning) [\w ]+ simulated-support-agent", said)


def test_projects_are_a_filter_only_where_there_are_transcripts(main, store):
    assert "All projects" not in markup(visit(main).sidebar)
    projects = enumerate(("shop", "shop", "shop", "blog", "blog"))
    add_sessions(store, *(Claude(str(n), cwd=f"/code/{project}").steps(10_000, 12_000) for n, project in projects))
    visitor = visit(app.build(context_of(store)), project="shop")
    assert "3 tasks ·" in text(visitor)
    assert '<option value="blog">' in markup(visitor.sidebar)


def test_filters_come_from_the_url(main):
    assert "11 tasks ·" in text(visit(main, agent="steady", version="2.0"))
    assert "10 tasks ·" in text(visit(main, agent="steady", version="1.0"))


def test_a_period_includes_its_last_day_by_the_clock_of_the_zone(two_agents):
    zone = ZoneInfo("Asia/Tokyo")
    days = {"period": "dates", "from": "2026-03-03", "to": "2026-03-04"}
    expected = report_of(two_agents, since=datetime(2026, 3, 3, tzinfo=zone), until=datetime(2026, 3, 5, tzinfo=zone))
    said = text(visit(app.build(context_of(two_agents, zone)), **days))
    assert f"{expected.tasks} tasks · 2026-03-03 00:00 to the end of 2026-03-04 (Asia/Tokyo)" in said


@pytest.mark.parametrize(
    ("page", "params", "said"),
    [
        ("overview", {"agent": "lait"}, "No task has the agent lait."),
        ("tasks", {"period": "1d"}, "No task ended in this period"),
        ("tasks", {"task": "nope"}, "no task with the id nope"),
        ("overview", {"period": "dates", "from": "soon", "to": "9999-12-31"}, "33 tasks"),
        ("trigger", {"show": "gone", "replay": "gone", "penalty": "-1"}, "late Simulated Compact at"),
        ("waste", {"show": "gone", "origin": "gone"}, "on 33 tasks"),
        ("compare", {"by": "date", "split": "0001-01-01"}, "one side of that date"),
        ("compare", {"before": "2.0", "after": "2.0"}, "two different versions"),
    ],
)
def test_a_stale_or_mistyped_link_is_explained(main, page, params, said):
    assert said in text(visit(main, page, **params))


def test_the_ledger_gives_the_reports_sums_and_follows_one_origin_down_to_the_tasks(main, tables, report):
    whole = text(visit(main, "waste"))
    assert f"Spent {dollars(report.spend.cost_usd)} on 33 tasks" in whole
    assert re.findall(r"What would save money in (\w+)", whole) == ["late"]
    assert "What would save money in steady" in text(visit(main, "waste", show="steady on claude-sonnet-4-5"))
    said = text(visit(main, "waste", show="late on claude-sonnet-4-5", origin="tool_result:read_file"))
    assert f"Spent {dollars(report.decisions[0].cost_usd)} on 12 tasks" in said
    assert f"Compact at {tokens(report.decisions[0].trigger_tokens)} It means" in said
    reads = tables.ledger.filter(tool="read_file").join(tables.tasks.filter(agent="late"), on="task_id", how="semi")
    dearest = reads.group_by("task_id").agg(pl.col("cost_usd").sum()).sort("cost_usd").row(-1)
    assert f"show only read_file results: {dollars(reads['cost_usd'].sum())}" in said
    assert f"Task Cost {dearest[0]} {dollars(dearest[1])}" in said


def test_a_bill_with_a_part_missing_is_at_least_on_every_page(store):
    sessions = (Claude(name).steps(*range(10_000, 170_000, 10_000)).compact().steps(20_000) for name in "abc")
    main = app.build(context_of(add_sessions(store, *sessions)))  # which do not record their summarisers
    bill = f"at least {dollars(report_of(store).decisions[0].cost_usd)}"
    overview = text(visit(main))
    assert f"Where the money went {bill}" in overview
    assert re.search(r"Cost per task \S+ over 3 tasks, with a part missing", overview)
    assert f"{bill} recorded" in text(visit(main, "trigger"))
    assert f"Saving, of {bill}" in text(visit(main, "waste"))


def test_the_trends_are_those_of_the_most_used_model_though_a_newer_one_leads(store):
    add(store, STEADY, 4)
    add(store, replace(STEADY, model="claude-opus-4-5", steps=70), 1, seed=2, start=START.replace(day=7))
    assert report_of(store).decisions[0].models == ["claude-opus-4-5", "claude-sonnet-4-5"]
    assert "Compactions per task 1.00 over 4 tasks" in text(visit(app.build(context_of(store))))


THIN_DATA = {
    "no outcomes": (STEADY, 5, without("task.success"), "trigger", "No task has both an outcome"),
    "no prices": (replace(STEADY, model="home-made"), 5, str, "trigger", "not in the traces or price list"),
    "no compactions": (replace(STEADY, trigger_tokens=None), 5, str, "trigger", "Trigger today none"),
    "no usage": (STEADY, 2, without("gen_ai.usage"), "data", "lack usage"),
    "no cache counts": (STEADY, 2, without("usage.cache_"), "trigger", "no cache counts"),
    "one task": (STEADY, 1, str, "compare", "one side of that date"),
    "one step": (replace(STEADY, steps=1), 1, str, "overview", "Too little to go on"),
}


@pytest.mark.parametrize("case", THIN_DATA)
def test_every_page_works_on_thin_data_and_one_says_what_is_missing(store, case):
    agent, tasks, edit, telling, explanation = THIN_DATA[case]
    main = app.build(context_of(add_edited(store, agent, tasks, edit)))
    pages = {page: text(visit(main, page)) for page in app.MENU}
    pages["task"] = text(visit(main, "tasks", task=loading.load(store, Options()).tasks["task_id"][0]))
    assert explanation in pages[telling]
    assert not re.search(r"\bnan\b|\d\.\d{5}", " ".join(pages.values()))
