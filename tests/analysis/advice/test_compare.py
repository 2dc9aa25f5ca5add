from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from building import START, agent, analyse, chat, simulate
from sawtooth_analysis.advice.comparison.compare import Sides, compare
from sawtooth_analysis.advice.comparison.metrics import compare_metric, judge
from sawtooth_reports import comparison
from sawtooth_reports.wording.json import plain
from sawtooth_reports.wording.notes import note
from sawtooth_samples import Agent

pytestmark = pytest.mark.slow

OLD = Agent("simulated", version="9", steps=80, steps_spread=0.15, trigger_tokens=150_000)
NEW = replace(OLD, version="10", trigger_tokens=45_000)


def verdicts(contrast):
    return {metric.name: metric.verdict for metric in contrast.judged.metrics}


@pytest.mark.parametrize("sides", [Sides(), Sides(split=START + timedelta(days=7))], ids=["by version", "by date"])
def test_a_cheaper_trigger_shows_as_cheaper_and_says_nothing_of_success_from_twenty_tasks(sides):
    (contrast,) = compare(simulate(OLD, NEW, tasks=20), sides).agents
    found = verdicts(contrast)
    assert (found["cost_per_task"], found["success_rate"], found["compactions_per_task"]) == (
        "better",
        "too_few",
        "worse",
    )
    assert (contrast.judged.tasks_before, contrast.judged.tasks_after, contrast.warnings) == (20, 20, [])


def test_a_few_tasks_get_no_verdict():
    (contrast,) = compare(simulate(OLD, NEW, tasks=4), Sides()).agents
    assert set(verdicts(contrast).values()) == {"too_few"}


def test_a_change_in_the_mix_of_tasks_is_warned_of():
    (contrast,) = compare(simulate(replace(OLD, steps=10), replace(NEW, steps=20), tasks=15), Sides()).agents
    assert "mix of tasks changed" in note(contrast.warnings[0])


@pytest.mark.parametrize(
    "change",
    [
        {"growth_tokens": 4_000},
        {"trigger_tokens": 20_000, "refill_tokens": 9_000, "refill_steps": 3},
        {"trigger_tokens": 20_000, "rereads": 4},
    ],
    ids=["larger tool results", "a refill that takes steps", "work redone"],
)
def test_the_same_tasks_under_another_policy_or_with_other_tool_output_are_no_change_of_mix(change):
    old = replace(OLD, steps=40)
    (contrast,) = compare(simulate(old, replace(old, version="10", **change), tasks=15), Sides()).agents
    assert contrast.warnings == []


def versions(*names):
    return analyse(*(agent(chat(1_000), more={"gen_ai.agent.version": name}) for name in names))


@pytest.mark.parametrize(
    ("names", "sides", "chosen"),
    [
        ("cba", Sides(), ("b", "a")),
        ("cba", Sides(before="c"), ("c", "a")),
        ("cba", Sides(after="b"), ("c", "b")),
        (["treated", "control"] * 3, Sides(), ("control", "treated")),
    ],
)
def test_the_sides_are_the_last_two_values_unless_named(names, sides, chosen):
    (contrast,) = compare(versions(*names), sides).agents
    assert (contrast.before, contrast.after) == chosen


def test_one_version_is_nothing_to_compare():
    result = compare(versions("a", "a"), Sides())
    assert (result.agents, [*map(note, result.notes)]) == (
        [],
        ["coder has only a for version, so there is nothing to compare."],
    )


def group(tasks, successes, cost):
    """Costs lie within a third of `cost`. With no `successes` there are no outcomes."""
    return (
        analyse(agent(chat(1_000)))
        .tasks[[0] * tasks]
        .with_columns(
            cost_usd=pl.Series(np.resize([2 / 3, 1, 4 / 3], tasks) * cost),
            success=pl.lit(None, pl.Boolean) if successes is None else pl.int_range(tasks) < successes,
        )
    )


@pytest.mark.parametrize(
    ("before", "after", "decided"),
    [
        ((100, 93, 2), (100, 10, 1), ("success_rate", "worse")),  # however much cheaper
        ((100, 50, 1), (100, 95, 3), ("success_rate", "better")),
        ((600, 540, 2), (600, 540, 1), ("cost_per_success", "better")),
        ((30, 27, 2), (30, 27, 1), ("success_rate", "too_few")),  # cheaper, but a large loss of success is possible
        ((30, None, 2), (30, None, 1), ("cost_per_task", "better")),
        ((3_000, 2_850, 1), (3_000, 2_850, 1), ("cost_per_task", "no_change")),
    ],
)
def test_success_decides_first_then_cost_per_success_then_cost(before, after, decided):
    judged = judge(group(*before), group(*after))
    assert (judged.deciding.name, judged.verdict) == decided


@pytest.mark.parametrize(("tasks", "successes"), [(30, 1), (60, 2), (200, 7)])
def test_a_cost_per_success_that_soars_is_worse_though_successes_are_few(tasks, successes):
    change = judge(group(tasks, round(0.93 * tasks), 1.28), group(tasks, successes, 1.15))["cost_per_success"]
    assert (change.before, change.after) == pytest.approx((1.38, 34), rel=0.05)
    assert change.verdict == "worse"


@pytest.mark.parametrize("name", ["success_rate", "cost_per_task", "cost_per_success"])
def test_like_groups_of_unlike_size_seldom_get_a_verdict_at_any_look(name):
    random, wrong = np.random.default_rng(1), 0
    for _ in range(60):
        sides = [
            pl.DataFrame({"success": random.random(600) < 0.9, "cost_usd": random.lognormal(size=600)}) for _ in "ab"
        ]
        looks = (compare_metric(name, [sides[0][: 30 * day], sides[1][: 4 * day]]) for day in range(1, 21))
        wrong += any(change.is_clear for change in looks)
    assert wrong <= 2


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([1] * 11 + [10], [1] * 11 + [23], "too_few"),  # 62% dearer
        ([1, 2] * 200, [2, 1] * 200, "no_change"),
        ([1, 2] * 200, [1.2, 2.2] * 200, "worse"),
    ],
)
def test_no_change_is_said_only_where_a_change_that_matters_is_ruled_out(before, after, verdict):
    sides = [pl.DataFrame({"cost_usd": map(float, costs)}) for costs in (before, after)]
    assert compare_metric("cost_per_task", sides).verdict == verdict


def test_every_task_is_accounted_for_and_a_missing_price_is_called_that():
    def task(version, model):
        return agent(chat(1_000, model=model), more={"gen_ai.agent.version": version} if version else {})

    ran = [(None, "home-made"), ("0", "home-made"), ("1", "home-made"), ("1", "gpt-4o")]
    tables = analyse(*(task(*each) for each in [*ran, ("2", "home-made"), ("2", "gpt-5"), ("2", "gpt-5")]))
    by_date = compare(tables, Sides(split=START + timedelta(hours=4)))
    assert [(own.model, own.judged.tasks_before, own.judged.tasks_after) for own in by_date.agents] == [
        ("home-made", 3, 1),
        ("gpt-5", 0, 2),
        ("gpt-4o", 1, 0),
    ]
    assert "gpt-5 has 2 tasks after, and none on the other side" in comparison.as_text(by_date)
    assert "Unknown, with no price: cost per task" in comparison.as_text(by_date)
    reasons = {metric["name"]: metric["reason"] for metric in plain(by_date)["agents"][0]["metrics"]}
    assert (reasons["cost_per_task"], reasons["success_rate"], reasons["compactions_per_task"]) == (
        "No price",
        "No outcomes",
        None,
    )
    assert plain(compare(tables, Sides()))["notes"] == [
        "Left out of coder: 1 task with no version, 1 task of another version."
    ]
