import random
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from scipy.stats import ttest_ind

from building import START, agent, analyse, chat, simulate
from sawtooth_analysis.advice.comparison.compare import Sides, compare
from sawtooth_analysis.advice.comparison.intervals import difference, ratio
from sawtooth_analysis.advice.comparison.metrics import compare_metric
from sawtooth_reports import text
from sawtooth_reports.wording.json import plain
from sawtooth_reports.wording.notes import note
from sawtooth_samples import Agent

OLD = Agent("simulated", version="9", steps=80, steps_spread=0.15, trigger_tokens=150_000)
NEW = replace(OLD, version="10", trigger_tokens=45_000)


def verdicts(contrast):
    return {metric.name: metric.verdict for metric in contrast.metrics}


@pytest.mark.parametrize("sides", [Sides(), Sides(split=START + timedelta(days=7))], ids=["by version", "by date"])
def test_a_cheaper_trigger_shows_as_cheaper_and_says_nothing_of_success_from_twenty_tasks(sides):
    (contrast,) = compare(simulate(OLD, NEW, tasks=20), sides).agents
    found = verdicts(contrast)
    assert (found["cost_per_task"], found["success_rate"], found["compactions_per_task"]) == (
        "better",
        "too_few",
        "worse",
    )
    assert (contrast.tasks_before, contrast.tasks_after, contrast.warnings) == (20, 20, [])


def test_a_few_tasks_get_no_verdict():
    (contrast,) = compare(simulate(OLD, NEW, tasks=4), Sides()).agents
    assert set(verdicts(contrast).values()) == {"too_few"}


def test_a_change_in_the_mix_of_tasks_is_warned_of():
    (contrast,) = compare(simulate(replace(OLD, steps=10), replace(NEW, steps=20), tasks=15), Sides()).agents
    assert "mix of tasks changed" in note(contrast.warnings[0])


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


def test_the_interval_of_a_mean_is_welchs():
    rng = random.Random(5)
    before, after = (
        [rng.gauss(mean, spread) for _ in range(count)] for mean, spread, count in ((5, 1, 12), (6, 3, 30))
    )
    sides = (ratio(pl.DataFrame({"x": side}), "x") for side in (before, after))
    assert difference(*sides) == pytest.approx(ttest_ind(after, before, equal_var=False).confidence_interval())


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([1] * 11 + [10], [1] * 11 + [23], "too_few"),  # 62% dearer
        ([1, 2] * 100, [2, 1] * 100, "no_change"),
        ([1, 2] * 100, [1.2, 2.2] * 100, "worse"),
    ],
)
def test_no_change_is_said_only_where_a_change_that_matters_is_ruled_out(before, after, verdict):
    sides = [pl.DataFrame({"cost_usd": map(float, costs)}) for costs in (before, after)]
    assert compare_metric("cost_per_task", sides, difference).verdict == verdict


def test_every_task_is_accounted_for_and_a_missing_price_is_called_that():
    def task(version, model):
        return agent(chat(1_000, model=model), more={"gen_ai.agent.version": version} if version else {})

    ran = [(None, "home-made"), ("0", "home-made"), ("1", "home-made"), ("1", "gpt-4o")]
    tables = analyse(*(task(*each) for each in [*ran, ("2", "home-made"), ("2", "gpt-5"), ("2", "gpt-5")]))
    by_date = compare(tables, Sides(split=START + timedelta(hours=4)))
    assert [(own.model, own.tasks_before, own.tasks_after) for own in by_date.agents] == [
        ("home-made", 3, 1),
        ("gpt-5", 0, 2),
        ("gpt-4o", 1, 0),
    ]
    assert "gpt-5 has 2 tasks after, and none on the other side" in text.compare(by_date)
    assert "Unknown, with no price: cost per task" in text.compare(by_date)
    reasons = {metric["name"]: metric["reason"] for metric in plain(by_date)["agents"][0]["metrics"]}
    assert (reasons["cost_per_task"], reasons["success_rate"], reasons["compactions_per_task"]) == (
        "No price",
        "No outcomes",
        None,
    )
    assert plain(compare(tables, Sides()))["notes"] == [
        "Left out of coder: 1 task with no version, 1 task of another version."
    ]
