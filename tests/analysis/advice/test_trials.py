"""Two triggers side by side."""

from dataclasses import replace
from random import Random

import numpy as np
import polars as pl
import pytest

from building import START, analyse, report, sawing, trace
from sawtooth.notify.publishing import RenderedReport
from sawtooth_analysis.advice.comparison.intervals import ratio_of
from sawtooth_analysis.advice.comparison.metrics import METRICS
from sawtooth_analysis.advice.comparison.trials import interval
from sawtooth_reports import text
from sawtooth_reports.wording.json import plain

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
    assert trial["more_tasks_needed"] == pytest.approx(6_800, rel=0.1)
    assert "leaves out 32 tasks" in trial["message"]


def test_one_trigger_after_another_is_no_trial(fleet):
    assert said(fleet.where((pl.col("number") < 20) | (pl.col("version") == "low")))["trial"] is None


def test_a_trial_that_is_over_is_kept_only_for_the_harm_that_it_found(fleet):
    harmless = said(during(fleet, last=136, success=pl.lit(True)))
    assert harmless["trial"] is None
    assert harmless["recommendation"]["from_tokens"] < 100_000
    harmed = said(during(fleet, last=136, success=pl.col("version") == "high"))
    assert (harmed["trial"]["verdict"], harmed["trial"]["is_over"]) == ("worse", True)
    assert harmed["recommendation"]["from_tokens"] == HIGH


def test_a_trial_is_recommended_where_the_advice_is_assumed():
    random = Random(1)
    tables = analyse(*(sawing(random, end=190_000) for _ in range(4)))
    advice = said(tables)["recommendation"]
    assert (advice["basis"], advice["needs_trial"]) == ("assumed", True)
    assert "on part of the traffic" in " ".join(text.report(report(tables)).split())


def test_advice_to_change_waits_for_a_trial_without_a_verdict(fleet):
    found = report(during(fleet, success=pl.lit(True)), window=130_000)
    assert "Wait for its verdict" in " ".join(text.report(found).split())


def test_a_trigger_in_force_that_loses_a_trial_is_an_alert(fleet):
    found = report(during(fleet, success=pl.col("version") == "low"))
    assert "Wait for its verdict" not in text.report(found)
    assert "trial" in next(alert for alert in found.alerts if alert.rule == "trigger_too_high").reasons
    assert found.agents[0].recommended_trigger_tokens <= LOW


@pytest.mark.parametrize("name", ["success_rate", "cost_per_task"])
def test_like_arms_of_unlike_size_seldom_get_a_verdict_at_any_look(name):
    random, metric, wrong = np.random.default_rng(1), METRICS[name], 0
    for _ in range(100):
        draws = random.random((2, 900)) < 0.9 if metric.is_success_rate else random.lognormal(size=(2, 900))
        for look in range(1, 31):
            arms = [ratio_of(own[: n * look] * 1.0, np.ones(n * look)) for own, n in zip(draws, (30, 4), strict=True)]
            if metric.verdict(*arms, interval(name, *arms)) in ("better", "worse"):
                wrong += 1
                break
    assert wrong <= 5


def test_tasks_that_ran_away_under_an_arm_count_against_it():
    random, traces = Random(1), []
    for number in range(30):
        trigger = (HIGH, LOW)[number % 2]
        tree = sawing(random, *[trigger] * (60 if number == 11 else 1))
        tree.attributes["gen_ai.agent.version"] = str(trigger)
        traces.append(trace(tree, at=3_600 * number))
    result = report(analyse(*traces))
    assert [alert.rule for alert in result.alerts].count("runaway_task") == 1
    assert (result.agents[0].trial.lower.tasks, result.agents[0].trial.higher.tasks) == (15, 15)
