"""Two triggers side by side."""

from dataclasses import replace
from random import Random

import polars as pl
import pytest

from building import START, analyse, report, sawing, trace
from sawtooth.notify.publishing import RenderedReport
from sawtooth_analysis.advice.comparison.compare import Sides, compare
from sawtooth_reports import text
from sawtooth_reports.wording.json import plain

pytestmark = pytest.mark.slow

HIGH, LOW = 120_000, 60_000


@pytest.fixture(scope="module")
def fleet():
    """20 tasks at 120k, then 96 that alternate, then 20 at 120k. A third each are short, middling and long."""
    random, traces = Random(1), []
    for number in range(136):
        is_low = 20 <= number < 116 and number % 2 == 0
        shapes = (
            [([], 30_000), ([LOW], 40_000), ([LOW] * 2, 55_000)]
            if is_low
            else [([], 30_000), ([], 80_000), ([HIGH], 35_000)]
        )
        triggers, end = shapes[number % 3]
        tree = sawing(random, *triggers, end=end)
        tree.attributes["gen_ai.agent.version"] = "low" if is_low else "high"
        traces.append(trace(tree, at=3_600 * number))
    tables = analyse(*traces)
    return replace(tables, tasks=tables.tasks.with_row_index("number"))


def during(fleet, first=0, last=115, **columns):
    tables = fleet.where(pl.col("number").is_between(first, last))
    return replace(tables, tasks=tables.tasks.with_columns(**columns))


def said(tables):
    (only,) = plain(report(tables))["agents"]
    return only


def counts(trial):
    return trial["assigned_by"], [arm["tasks"] for arm in trial["arms"]], trial["left_out_tasks"]


def test_versions_put_every_task_in_an_arm_from_the_start_of_the_trial(fleet):
    tables = during(fleet)
    trial = said(tables)["trial"]
    assert counts(trial) == ("version", [48, 48], 0)
    assert [arm["trigger_tokens"] for arm in trial["arms"]] == pytest.approx([HIGH, LOW], rel=0.02)
    assert trial["arms"][1]["cost_per_task"] == pytest.approx(tables.tasks.filter(version="low")["cost_usd"].mean())
    for format in ("text", "markdown", "html"):
        written = " ".join(RenderedReport(report(tables), tables, "r", START).content(format).decode().split())
        assert "A trial of 60k" in written
        assert "split between the two at random" in written


def test_a_trigger_stated_on_the_steps_does_the_same(fleet):
    tables = during(fleet, version=pl.lit("1"))
    is_low = pl.col("task_id").is_in(fleet.tasks.filter(version="low")["task_id"].implode())
    calls = tables.calls.with_columns(trigger_tokens=pl.when(is_low).then(LOW).otherwise(HIGH))
    assert counts(said(replace(tables, calls=calls))["trial"]) == ("stated_trigger", [48, 48], 0)


def test_unlabelled_arms_hold_the_tasks_that_came_to_the_lower_trigger(fleet):
    """Short tasks succeed and long ones fail, in both arms. Only the long ones compact at the higher trigger."""
    found = said(during(fleet, first=20, version=pl.lit("1"), success=pl.col("number") % 3 < 2))
    assert found["trigger_tokens"] == pytest.approx(HIGH, rel=0.02)  # though most compactions are the other's
    trial = found["trial"]
    assert counts(trial) == ("compactions", [32, 32], 32)
    assert [arm["success_rate"] for arm in trial["arms"]] == [0.5, 0.5]
    assert (trial["verdict"], trial["decided_by"]) == ("too_few", "success_rate")
    # Ruling out 5 points at a rate of a half takes 4 * 0.25 * (3.4 / 0.05) ** 2 tasks, and a third are left out.
    assert trial["more_tasks_needed"] == pytest.approx(6_800, rel=0.2)
    assert "leaves out 32 tasks" in trial["message"]


def test_one_trigger_after_another_is_no_trial(fleet):
    assert said(fleet.where((pl.col("number") < 20) | (pl.col("version") == "low")))["trial"] is None


def test_a_trial_that_is_over_is_kept_only_for_the_harm_that_it_found(fleet):
    harmless = said(during(fleet, last=136, success=pl.lit(True)))
    assert harmless["trial"] is None
    assert "Compacting at 80k would have saved" in harmless["verdict"]
    harmed = said(during(fleet, last=136, success=pl.col("version") == "high"))
    assert (harmed["trial"]["verdict"], harmed["trial"]["is_over"]) == ("worse", True)
    assert harmed["verdict"] == "Keep 120k. No other trigger would do clearly better."


def test_a_trial_is_recommended_where_the_advice_is_assumed():
    random = Random(1)
    tables = analyse(*(sawing(random, end=190_000) for _ in range(4)))
    advice = said(tables)["recommendation"]
    assert (advice["basis"], advice["needs_trial"]) == ("assumed", True)
    assert "on part of the traffic" in " ".join(text.report(report(tables)).split())


def test_a_saving_waits_for_a_trial_without_a_verdict_but_a_fault_does_not(fleet):
    tables = during(fleet, success=pl.col("number") % 5 > 0)
    (waiting,), (mending,) = report(tables).decisions, report(tables, window=130_000).decisions
    assert (waiting.action, waiting.reason, report(tables).fixes) == ("wait", "trial", [])
    assert (mending.action, mending.reason) == ("set_trigger", "headroom")


@pytest.mark.parametrize(("winner", "trigger"), [("low", LOW), ("high", HIGH)])
def test_a_trial_with_an_arm_that_fails_is_ended_whichever_arm_that_is(fleet, winner, trigger):
    tables = during(fleet, success=(pl.col("version") == winner) | (pl.col("number") % 8 < 2))
    found = plain(report(tables))
    (decision,), rules = found["decisions"], {alert["rule"]: alert for alert in found["alerts"]}
    assert (decision["action"], decision["trigger_tokens"]) == ("end_trial", pytest.approx(trigger, rel=0.02))
    assert (rules["success_drop"]["severity"], found["fixes"]) == ("critical", [])
    assert ("trial" in rules.get("trigger_too_high", {"reasons": []})["reasons"]) == (winner == "low")
    assert "Move all traffic to" in text.report(report(tables)).splitlines()[0]


def test_a_trial_and_compare_give_the_same_two_groups_the_same_verdicts(fleet):
    tables = during(fleet, first=20, success=(pl.col("version") == "high") | (pl.col("number") % 8 < 2))
    (contrast,) = compare(tables, Sides(before="high", after="low")).agents
    assert report(tables).decisions[0].trial.judged == contrast.judged


def test_moving_all_traffic_to_the_arm_that_failed_is_to_be_undone(fleet):
    tables = during(fleet, last=136, success=pl.col("version") == "low")
    (decision,) = report(tables).decisions
    assert (decision.action, decision.trigger_tokens) == ("undo", pytest.approx(LOW, rel=0.02))


def test_tasks_that_ran_away_under_an_arm_count_against_it():
    random, traces = Random(1), []
    for number in range(30):
        trigger = (HIGH, LOW)[number % 2]
        tree = sawing(random, *[trigger] * (60 if number == 11 else 1))
        tree.attributes["gen_ai.agent.version"] = str(trigger)
        traces.append(trace(tree, at=3_600 * number))
    result = report(analyse(*traces))
    assert [alert.rule for alert in result.alerts].count("runaway_task") == 1
    assert (result.decisions[0].trial.judged.tasks_after, result.decisions[0].trial.judged.tasks_before) == (15, 15)
