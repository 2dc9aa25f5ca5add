"""The pages, run by AppTest over real stores of simulated tasks."""

import html
import io
import json
import re
import time
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from browsing import (
    LATE,
    START,
    STEADY,
    add,
    add_edited,
    add_sessions,
    context_of,
    markup,
    report_of,
    text,
    trace_file,
    visit,
    without,
)
from sawtooth_analysis import live, loading
from sawtooth_analysis.advice import health
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_dashboard import app
from sawtooth_dashboard.pages import tasks as tasks_page
from sawtooth_ingest.load import Loader
from sawtooth_ingest.store import Store
from sawtooth_reports import wording
from sawtooth_reports.archive import JobState, Run, file_name
from sawtooth_reports.outline import outline
from sawtooth_reports.words import dollars, percent, tokens
from sawtooth_samples.demo import store_demo
from transcribing import Claude

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two_agents(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("two")) as opened:
        add(opened, LATE, 12)
        add(opened, replace(STEADY, trigger_tokens=None), 10, seed=2)
        yield add(opened, replace(STEADY, version="2.0"), 11, seed=3, start=datetime(2026, 3, 9, tzinfo=UTC))


@pytest.fixture(scope="module")
def main(two_agents):
    return app.build(context_of(two_agents))


@pytest.fixture(scope="module")
def tables(two_agents):
    return loading.load(two_agents, Options())


@pytest.fixture(scope="module")
def report(two_agents):
    return report_of(two_agents)


def listed(visitor):
    return re.findall(r"task-\w+", text(visitor))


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


def test_the_list_puts_failures_first_and_can_be_searched(main):
    outcomes = re.findall("Failed|Passed", text(visit(main, "tasks")))
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {"Failed", "Passed"}
    assert len(listed(visit(main, "tasks", search="STEADY 2.0"))) == 11


def test_the_list_is_sorted_and_paged_by_the_url(main, tables, monkeypatch):
    monkeypatch.setattr(tasks_page, "_ROWS", 5)
    dearest = tables.tasks.sort("cost_usd", descending=True)["task_id"]
    assert listed(visit(main, "tasks", sort="-cost", page="2")) == list(dearest[5:10])


def test_a_tasks_trigger_does_not_depend_on_the_filters(main, tables, report):
    task_id = tables.tasks.filter(agent="late").sort("steps")["task_id"][0]
    drawn = (visit(main, "tasks", task=task_id, **only).get("vega_lite_chart")[0] for only in ({}, {"agent": "steady"}))
    whole, filtered = (re.findall(r"trigger \d+k", str(chart.proto)) for chart in drawn)
    assert whole == filtered == [f"trigger {tokens(report.agents[0].policy.fires_at)}"]


def test_a_running_task_is_not_named_after_its_sub_agent_and_its_trace_id_finds_it_later(store, tmp_path):
    request = json.loads(trace_file(tmp_path, replace(LATE, steps=12, subagent_rate=0.3), 1).read_text())
    scope = request["resourceSpans"][0]["scopeSpans"][0]
    spans = sorted(scope["spans"], key=lambda span: int(span["endTimeUnixNano"]))
    subagent = next(n for n, span in enumerate(spans) if span["name"].startswith("invoke_agent"))
    for arrived in (subagent + 1, subagent + 2, len(spans)):
        scope["spans"] = spans[:arrived]
        with Loader(store) as loader:
            loader.read("live", io.BytesIO(json.dumps(request).encode()))
        [(task_id, agent)] = loading.load(store, Options()).tasks.select("task_id", "agent").rows()
        assert agent == "late"
    assert text(visit(app.build(context_of(store)), "tasks", task=spans[0]["traceId"])).startswith(task_id)


def test_a_task_shows_its_largest_step_and_its_compaction(main, tables):
    """3,500 tokens and 1,700 more at each step: step 10 sends 18,800, and step 11 would pass the trigger."""
    task_id = tables.tasks.filter(version="2.0")["task_id"][0]
    said = text(visit(main, "tasks", task=task_id))
    assert "Steps 15 Peak context 19k Compactions 1" in said
    assert "Step 10, the largest" in said
    assert "Context 19k Cached 17k Fresh 1.7k" in said
    assert "A compaction followed, from 19k tokens to 5.5k." in said


def test_a_sub_agents_thread_can_be_drawn(main, tables):
    steps = tables.steps
    task_id, thread = steps.filter(steps["thread"] != "main").select("task_id", "thread").row(0)
    assert "This thread alone" in text(visit(main, "tasks", task=task_id, thread=thread))


def stops_of(visitor):
    return dict(json.loads(html.unescape(re.findall('data-stops="(.*?)"', markup(visitor.main))[-1])))


def test_the_slider_starts_at_the_recommendation_and_gives_the_reports_figures(main, report):
    advice = report.decisions[0]
    visitor = visit(main, "trigger")
    assert f"All 12 tasks at {tokens(advice.trigger_tokens)}" in text(visitor)
    assert f"Saving {dollars(advice.saving_usd)}" in text(visitor)
    stops = list(stops_of(visitor).values())
    assert f"{tokens(advice.today_tokens)}, as today" in stops
    assert "180k" not in stops  # too near today's 187k to be told from it
    assert "likely $0.00" not in text(visit(main, "trigger", **{"try": str(advice.today_tokens)}))
    other = advice.advice.sweep[1]
    visitor = visit(main, "trigger", **{"try": str(other.trigger_tokens)})
    assert f"All 12 tasks at {tokens(other.trigger_tokens)} {dollars(other.cost_usd)}" in text(visitor)


def test_a_penalty_gives_the_advice_that_the_same_setting_gives(main, two_agents, report):
    options = Options(compaction_penalty_usd=50)
    stated = health.report(loading.load(two_agents, options), Selection(), options, datetime.now(UTC)).decisions[0]
    assert stated.trigger_tokens > report.decisions[0].trigger_tokens
    said = text(visit(main, "trigger", penalty="50"))
    assert (
        f"compaction_penalty_usd = 50 in the settings, the advice would be: {wording.decision.answer(stated)}" in said
    )
    assert f"All 12 tasks at {tokens(stated.trigger_tokens)}" in said


def test_the_slider_gives_the_line_to_type_and_offers_only_what_can_be_set(store):
    add_sessions(store, *(Claude(name).steps(*range(10_000, 180_000, 5_000)) for name in "abc"))
    visitor = visit(app.build(context_of(store)), "trigger", **{"try": "80000"})
    assert min(own.trigger_tokens for own in report_of(store).decisions[0].advice.sweep) < 67_000
    assert min(map(int, stops_of(visitor))) == 70_000  # Claude Code takes nothing under 100k, and fires 33k below
    assert "CLAUDE_CODE_AUTO_COMPACT_WINDOW=113000 Copy All 3 sessions at 80k" in text(visitor)


def test_the_evidence_shows_a_trials_arms(store):
    add(add(store, STEADY, 15), replace(STEADY, version="2.0", trigger_tokens=12_000), 14, seed=2)
    trial = report_of(store).decisions[0].trial
    cost, names = trial.judged["cost_per_task"], wording.changes.names(trial)
    said = text(visit(app.build(context_of(store)), "trigger"))
    assert f"{names[0]}: 15 tasks {names[1]}: 14 tasks" in said
    assert f"Cost per task {dollars(cost.before)} {dollars(cost.after)}" in said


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


@pytest.mark.parametrize("params", [{}, {"by": "date", "split": "2026-03-08"}, {"version": "2.0"}])
def test_compare_opens_on_the_agent_that_has_two_versions(main, params):
    said = text(visit(main, "compare", **params))
    before, after = ("before 2026-03-08", "from 2026-03-08") if "by" in params else ("version 1.0", "version 2.0")
    assert f"steady on claude-sonnet-4-5 · {before} (10 tasks), then {after} (11)" in said
    assert "Compactions per task 0.00 1.00 +1.00 to +1.00 Worse" in said


def test_two_agents_can_be_compared(main):
    assert "late (12 tasks), then steady (21)" in text(visit(main, "compare", of="late", by="agent"))


def test_compare_opens_on_the_two_models_that_have_enough_tasks(store):
    add(store, replace(STEADY, model="claude-opus-4-5"), 1, seed=3, start=START.replace(day=20))
    add(add(store, STEADY, 10), replace(STEADY, model="claude-haiku-4-5"), 10, seed=2, start=START.replace(day=9))
    said = text(visit(app.build(context_of(store)), "compare"))
    assert "Cost per task fell from $" in said
    assert "claude-sonnet-4-5 (10 tasks), then claude-haiku-4-5 (10)" in said


def scales_of(visitor):
    """The ends of the axes of each chart's first layer."""
    charts = (json.loads(chart.proto.spec)["layer"][0]["encoding"] for chart in visitor.get("vega_lite_chart"))
    return [[own[axis]["scale"]["domain"][1] for axis in "xy"] for own in charts]


def test_compare_draws_both_sides_to_one_scale_though_the_model_and_its_window_changed_too(store):
    later = replace(STEADY, version="2.0", model="home-made", steps=20)
    add(
        add(store, replace(LATE, name="steady", steps=25, steps_spread=0), 2),
        later,
        2,
        seed=2,
        start=START.replace(day=9),
    )
    visitor = visit(app.build(context_of(store)), "compare")
    assert "steady · version 1.0 (2 tasks), then version 2.0 (2) Simulated The model changed too" in text(visitor)
    assert scales_of(visitor) == [[25, 216_000]] * 2


def test_compare_draws_the_tasks_of_a_side_that_ran_under_an_earlier_trigger(store):
    add(store, replace(STEADY, steps=30, trigger_tokens=36_000), 5)
    add(store, replace(STEADY, steps=25), 5, seed=2, start=START.replace(day=9))
    add(store, replace(STEADY, version="2.0"), 1, seed=3, start=START.replace(day=16))
    [(steps, context), _] = scales_of(visit(app.build(context_of(store)), "compare", by="version"))
    assert steps == 30
    assert context > 34_000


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


def test_an_empty_store_offers_four_ways_in_and_stays_empty(store):
    visitor = visit(app.build(context_of(store)))
    assert all(way in text(visitor) for way in ("Upload trace files", "Send traces live", "Try the samples"))
    assert all(f"{command} Copy" in text(visitor) for command in ("sawtooth demo", "sawtooth serve --local"))
    assert not store.exists()


def test_an_empty_store_shows_the_tokens_header_the_schedules_and_past_reports(store):
    state = JobState("report 'daily'", Run(START, True, "The webhook answered 500."), START.replace(day=3))
    context = replace(context_of(store), has_token=True, jobs=lambda: [state])
    context.reports_folder.mkdir(parents=True)
    (context.reports_folder / (name := file_name("daily", START, ".html"))).write_text("report")
    visitor = visit(app.build(context))
    assert "OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20TOKEN" in text(visitor)
    assert "Failed The report 'daily' 2026-03-02 00:00 (UTC): The webhook answered 500." in text(visitor)
    assert "Next run 2026-03-03 00:00 (UTC)" in text(visitor)
    assert visitor.selectbox("past").options == [name]


def test_what_is_loaded_has_a_total(main, tables):
    calls = tables.tasks["llm_calls"].sum()
    assert f"Total 33 33 {calls:,}" in text(visit(main, "data"))


def test_a_summary_without_its_call_costs_at_least_the_new_cache(store):
    add(store, STEADY, 1, evidence="drop")
    tables = loading.load(store, Options())
    said = text(visit(app.build(context_of(store)), "tasks", task=tables.tasks["task_id"][0]))
    assert f"at least {dollars(tables.compactions['rewrite_cost_usd'][0])}" in said
    assert "the summariser's call is not in the traces" in said
    assert "at least $" in text(visit(app.build(context_of(store)), "trigger"))


def test_past_reports_are_listed_newest_first(store):
    folder = add(store, STEADY, 1).folder / "reports"
    folder.mkdir()
    names = [file_name("weekly", START.replace(day=day), ".html") for day in (2, 9)]
    for name in names:
        (folder / name).write_text("report")
    assert visit(app.build(context_of(store)), "data").selectbox("past").options == names[::-1]


def test_a_damaged_store_gets_a_message(store):
    add(store, STEADY, 1).close()
    next(store.folder.glob("*.duckdb")).write_bytes(b"not a database" * 1000)
    assert "is damaged" in text(visit(app.build(context_of(store))))


def test_new_data_waits_for_a_visitor_who_is_at_work(store, monkeypatch):
    monkeypatch.setattr(live, "_REST", 0)
    monkeypatch.setattr(live, "_LEAST_REST_SECONDS", 0)
    main = app.build(context_of(add(store, STEADY, 2)))
    working, watching = visit(main, "tasks"), visit(main)
    add(store, STEADY, 1, seed=2)
    deadline = time.monotonic() + 30
    while not working.run().sidebar.button:
        assert time.monotonic() < deadline
    assert len(listed(working)) == 2
    assert len(listed(working.sidebar.button[0].click().run())) == 3
    assert "3 tasks ·" in text(watching.run())


def test_a_live_stream_does_not_set_off_one_analysis_after_another(store, monkeypatch):
    monkeypatch.setattr(live, "_LEAST_REST_SECONDS", 600)
    source = live.LiveAnalysis(add(store, STEADY, 1), Options(), UTC)
    first = source.latest()
    add(store, STEADY, 1, seed=2)
    assert source.latest(patience_seconds=30) is first
    assert len(source.current().everything.tasks) == 2
