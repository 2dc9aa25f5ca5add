"""The curves behind the charts, and the charts as Vega draws them."""

import html
import random
import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import polars as pl
import pytest
import vl_convert

from browsing import LATE, add, report_of
from building import agent, analyse, chat
from prompting import growing, step
from sawtooth_analysis import loading
from sawtooth_analysis.advice import waste
from sawtooth_analysis.advice.views import curves, ledger, timeline
from sawtooth_analysis.advice.views.spending import find_spending
from sawtooth_analysis.options import Options
from sawtooth_analysis.results import Results
from sawtooth_analysis.selection import Selection
from sawtooth_ingest.store import Store
from sawtooth_reports import charts, theme
from sawtooth_reports.charts import content as content_charts
from sawtooth_reports.charts import parts
from sawtooth_reports.charts import task as task_charts
from sawtooth_reports.words import tokens


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("charts")) as store:
        add(store, replace(LATE, rereads=1, tool_failure_rate=0.1, rate_limit_rate=0), 12)
        return loading.load(store, Options()), report_of(store).agents[0]


def each_task(everything):
    return [everything.where(pl.col("task_id") == task_id) for task_id in everything.tasks["task_id"]]


def svg(chart):
    return vl_convert.vegalite_to_svg(chart.properties(width=600).to_dict(validate=True), allowed_base_urls=[])


def labels(drawn):
    return [html.unescape(label) for label in re.findall(r">([^<>]+)</(?:text|tspan)>", drawn)]


@pytest.mark.parametrize("seed", range(5))
def test_thinning_keeps_the_ends_the_peak_and_the_order(seed):
    rng = random.Random(seed)
    rows = [(task, step, rng.randrange(10**6)) for task in "abc" for step in range(1, rng.randrange(2, 3000))]
    steps = pl.DataFrame(rows, ["task_id", "step", "context_tokens"], orient="row")
    thinned = curves.thin(steps, 10)
    ends = pl.col("step").first().name.suffix("_first"), pl.col("step").last(), pl.col("context_tokens").max()
    assert (
        thinned.group_by("task_id", maintain_order=True)
        .agg(ends)
        .equals(steps.group_by("task_id", maintain_order=True).agg(ends))
    )
    assert len(thinned) <= 3 * 22


def test_the_task_curves_are_labelled_with_window_trigger_and_advice(analysed):
    everything, agent = analysed
    task_curves = curves.of_tasks(everything)
    assert task_curves.outline["context_tokens"].max() == agent.policy.peak_context_tokens
    said = labels(svg(charts.task_curves(task_curves, agent.policy, 70_000)))
    assert {"window 200k", f"trigger {tokens(agent.policy.trigger_tokens)}", "set to 70k"} <= set(said)


def test_a_far_window_is_pointed_at_and_does_not_flatten_the_curve(analysed):
    everything, agent = analysed
    roomy = msgspec.structs.replace(agent.policy, window_tokens=1_000_000)
    assert parts.ceiling(agent.policy.peak_context_tokens, roomy) < 1.1 * agent.policy.peak_context_tokens
    drawn = svg(charts.task_curves(curves.of_tasks(everything), roomy))
    assert "window 1M ↑" in labels(drawn)
    assert f'stroke="{theme.WINDOW}"' not in drawn


def test_the_saving_is_drawn_against_the_extra_compactions_with_the_advice_marked(analysed):
    decision = analysed[1].decision
    chart = charts.saving_by_compactions(decision, tried=160_000)
    assert {"today", f"set to {tokens(decision.trigger_tokens)}", "trying 160k"} <= set(labels(svg(chart)))
    advised = chart.layer[0].data.filter(trigger=decision.trigger_tokens)
    assert advised["extra", "saving"].row(0) == (decision.choice.extra_compactions, decision.saving_usd)


def test_the_marked_triggers_are_named_outside_the_plot_where_no_curve_can_cross_them(analysed):
    drawn = svg(charts.saving_by_compactions(analysed[1].decision, tried=160_000))
    legend = " ".join(re.findall(r"role-legend-label.*?</g>", drawn))
    marked = [label for label in labels(drawn) if label.startswith(("today", "set to", "trying"))]
    assert len(marked) == 3
    assert labels(legend) == marked


def test_the_example_is_a_task_as_it_ran_and_under_the_advice(analysed):
    everything, agent = analysed
    grounds = Results(Options(), everything, Selection()).leaders[0].grounds
    example = grounds.example(grounds.typical, agent.advised_tokens)
    ran = everything.steps.filter(task_id=grounds.typical, thread="main")["context_tokens"]
    assert example.curve["context_tokens"].to_list() == ran.to_list()
    assert example.curve["replayed_tokens"].max() <= agent.advised_tokens < ran.max()
    assert {"As it ran", f"Compacting at {tokens(agent.advised_tokens)}"} <= set(labels(svg(charts.example(example))))


def test_the_ledger_over_time_has_the_totals_of_spend_though_a_task_spans_two_days(analysed):
    everything = analysed[0]
    first, last = everything.calls.filter(task_id=everything.tasks["task_id"][0])["started_at"].sort()[[0, -1]]
    shift = first.replace(hour=0, minute=0) + timedelta(days=1) - (first + (last - first) / 2)
    tables = replace(everything, calls=everything.calls.with_columns(pl.col("started_at") + shift))
    unit, periods = ledger.over_time(tables, tables.ledger, UTC)
    spent = find_spending(tables, Selection(), unit, datetime.now(UTC)).rows
    assert sum(row.tasks for row in spent) > len(tables.tasks)
    totals = periods.group_by(pl.col("start").cast(pl.String)).agg(pl.col("cost_usd").sum())
    assert dict(totals.rows()) == pytest.approx({row.name: row.cost_usd for row in spent})
    assert "the opening prompt" in labels(svg(charts.ledger_over_time(periods)))


def test_the_origins_of_a_context_add_up_to_it_across_falls_and_steps_without_a_size(analysed):
    gapped = analyse(agent(chat(1_000), chat(5_000), chat(None), chat(7_000), chat(6_500), chat(8_000)))
    for task in (*each_task(analysed[0]), gapped):
        steps = timeline.origins(timeline.steps(task, "main"))
        parts = pl.sum_horizontal(list(theme.ORIGINS)[:6], ignore_nulls=False).round().cast(pl.Int64)
        assert steps.select(parts).to_series().to_list() == steps["context_tokens"].to_list()


def test_a_long_pause_is_drawn_with_its_length(analysed):
    task, policy = each_task(analysed[0])[0], analysed[1].policy
    idle = pl.col("step").replace_strict({5: 4 * 86_400, 6: 600, 30: 600}, default=20)
    steps = timeline.steps(task, "main").with_columns(idle_seconds=idle)
    said = labels(svg(task_charts.sawtooth(steps, task.compactions, timeline.events(task, "main"), policy)))
    assert [said.count(label) for label in ("long pause", "4 days", "10 min")] == [1, 1, 1]


def test_the_counts_under_the_buckets_add_up_to_the_tasks(analysed):
    said = labels(svg(charts.success_by_context(analysed[1].success_by_context)))
    assert sum(int(label.split()[0]) for label in said if re.fullmatch(r"\d+ tasks?", label)) == 12


def test_the_small_charts_are_valid_and_name_their_axes(analysed):
    everything, task = analysed[0], each_task(analysed[0])[0]
    leader = Results(Options(), everything, Selection()).leaders[0]
    agent = leader.grounds.setting.leader
    drawn = {
        "Calls that go wrong": charts.trouble_by_context(leader.grounds.trouble_by_context),
        "Needless repeats": charts.repeats(waste.repeats_by_step(agent.tool_calls), agent.rework),
        "Mar 2": charts.trend(leader.trend, "cost_per_task"),
        "Cost so far": task_charts.spending(timeline.spending(task, "main")),
    }
    assert [name for name, chart in drawn.items() if name not in labels(svg(chart))] == []


def test_a_timeline_adds_up_to_the_tasks_own_figures(analysed):
    for task in each_task(analysed[0]):
        row, steps = task.tasks.row(0, named=True), timeline.steps(task, "main")
        assert timeline.spending(task, "main")["spent_usd"][-1] == pytest.approx(row["cost_usd"])
        assert (steps["cached_tokens"] + steps["fresh_tokens"]).to_list() == steps["context_tokens"].to_list()
        events = pl.concat(timeline.events(task, thread) for thread in task.steps["thread"].unique())
        assert events.filter(event="repeated call")["count"].sum() == row["repeated_tool_calls"]
        assert events.filter(event="sub-agent")["count"].sum() == row["subagent_runs"]
        assert events.filter(event="error")["count"].sum() == task.tool_calls["failed"].sum() + row["overflow_errors"]


def test_a_tasks_legend_names_every_mark(analysed):
    everything, agent = analysed
    task = next(task for task in each_task(everything) if timeline.events(task, "main")["event"].n_unique() >= 3)
    chart = task_charts.sawtooth(
        timeline.steps(task, "main"), task.compactions, timeline.events(task, "main"), agent.policy
    )
    marks = {"the opening prompt", "tool results", "compaction (summary)", "repeated call", "error", "sub-agent"}
    assert marks <= set(labels(svg(chart)))


@pytest.mark.slow
def test_the_charts_need_no_streamlit():
    check = "import sys, sawtooth_reports.charts.task; sys.exit('streamlit' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_thinning_keeps_one_blank_step_for_each_stretch_without_a_size():
    steps = pl.DataFrame({"task_id": "t", "step": range(1, 8), "context_tokens": [None, 5, None, None, 7, 8, None]})
    assert curves.thin_with_gaps(steps, 10)["step"].to_list() == [2, 3, 5, 6, 7]


def test_a_step_without_a_size_has_no_cached_part():
    task = analyse(agent(chat(1_000, read=0), chat(None), chat(3_000, read=900)))
    assert timeline.steps(task, "main")["cached_tokens"].to_list() == [0, None, 900]


def test_the_parts_of_a_context_stack_up_to_it_and_a_step_without_content_is_blank():
    prompts = growing(3)
    task = analyse(agent(step(prompts[0], 1_000), chat(2_000), chat(None), step(prompts[3], 4_000)))
    chart = content_charts.composition(timeline.composition(task, "main"))
    bars = chart.data.group_by("step", "until").agg(pl.col("top").max()).sort("step")
    assert bars.rows() == [(0.5, 1.5, 1_000), (3.5, 4.5, 4_000)]
    assert {"System prompt", "User", "Assistant", "Recent tool results"} < set(labels(svg(chart)))
