"""The replay against the same simulated tasks, really run under the other policy."""

from dataclasses import replace
from itertools import accumulate
from random import Random

import polars as pl
import pytest

from building import START, agent, analyse, chat, node, simulate
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.sharing import shared_settings
from sawtooth_analysis.options import Options
from sawtooth_samples import CODING, Agent, Tactics, run

pytestmark = pytest.mark.slow

SMALL = Agent("simulated", model="claude-sonnet-4-6", window_tokens=1_000_000, steps=60, growth_tokens=2_500)
OWN_STEPS = replace(CODING, model=SMALL.model, window_tokens=1_000_000, steps=200, refill_steps=3)


def replay_of(tables, **change):
    (shared,) = shared_settings(tables, Options())
    return shared.replay(shared.leader, Change(**change))


def predict(tables, trigger, **change):
    return replay_of(tables, **change).predict([trigger])[0][0]


def true_bill(settings, tasks, **changed):
    """At $3 a million tokens of input, $0.30 read from the cache, $3.75 written to it, and $15 of output."""
    ran = run(replace(settings, **changed), tasks=tasks, seed=1, start=START, days=6)
    return 1e-6 * sum(
        3 * call.input_tokens - 2.7 * call.cache_read_tokens + 0.75 * call.cache_write_tokens + 15 * call.output_tokens
        for task in ran
        for call in task.calls
    )


@pytest.mark.parametrize(("old", "new"), [(150_000, 70_000), (120_000, 35_000)])
def test_fast_tasks_compact_most_but_their_pace_is_no_refill(old, new):
    settings = replace(SMALL, trigger_tokens=old, pace_spread=0.5)
    tables = simulate(settings, tasks=60)
    assert replay_of(tables).compaction.refill_tokens < 2_500
    assert predict(tables, new).cost_usd == pytest.approx(true_bill(settings, 60, trigger_tokens=new), rel=0.03)


@pytest.mark.parametrize("tool", [pl.col("tool"), pl.lit("shell")], ids=["several tools", "one tool"])
def test_steps_that_only_re_read_are_paid_for_after_each_compaction(tool):
    tables = simulate(OWN_STEPS, tasks=25)
    tables = replace(tables, tool_calls=tables.tool_calls.with_columns(tool=tool))
    assert replay_of(tables).compaction.own.extra_steps == pytest.approx(3, abs=0.75)
    assert predict(tables, 80_000).cost_usd == pytest.approx(true_bill(OWN_STEPS, 25, trigger_tokens=80_000), rel=0.05)


def test_a_refill_within_ordinary_steps_adds_no_steps():
    found = replay_of(simulate(replace(OWN_STEPS, refill_steps=0), tasks=25)).compaction
    assert (found.own.extra_steps, found.refill_tokens) == (pytest.approx(0, abs=0.3), pytest.approx(9_000, abs=2_000))


def test_what_a_lower_trigger_saved_allows_for_the_steps_that_it_added():
    settings = replace(OWN_STEPS, trigger_tokens=140_000, refill_tokens=25_000)
    saved = true_bill(settings, 20, trigger_tokens=350_000) - true_bill(settings, 20)
    assert -predict(simulate(settings, tasks=20), 350_000).saving_usd == pytest.approx(saved, rel=0.05)


def test_the_reading_that_opens_a_task_does_not_hide_the_refill():
    random = Random(1)

    def tooth(first, burst):
        growths = [1_000 + burst * (step < 10) + random.randint(-100, 100) for step in range(40)]
        return [chat(size) for size in accumulate(growths, initial=first)]

    def task():
        # Ten steps read 3,000 more each at the opening, and 500 more each after a compaction.
        return agent(
            *tooth(10_000, 3_000), node("compact", {"sawtooth.compaction.kind": "summary"}), *tooth(15_000, 500)
        )

    assert replay_of(analyse(*(task() for _ in range(20)))).compaction.refill_tokens == pytest.approx(5_000, abs=400)


def test_a_trigger_that_the_traces_cannot_tell_from_todays_changes_nothing_and_a_near_one_does():
    tables = simulate(replace(SMALL, trigger_tokens=120_000, pace_spread=0.5), tasks=60)
    assert predict(tables, 121_000).saving_usd == 0
    assert predict(tables, 111_000).saving_usd > 0


LAB = replace(SMALL, steps=40, steps_spread=0.3, growth_tokens=4_000, trigger_tokens=64_000, subagent_rate=0)
TRUNCATES, SUMMARISES = Tactics(truncate=True, pin=True), Tactics(summarise=True, pin=True)
CLEARS = Tactics(keep_tool_results=3, pin=True)


@pytest.mark.parametrize(
    ("old", "new", "trigger", "change"),
    [
        (TRUNCATES, SUMMARISES, 64_000, {"summary_tokens": 2_000}),
        (TRUNCATES, CLEARS, 64_000, {"keep_tool_results": 3}),
        (TRUNCATES, TRUNCATES, 100_000, {}),
        (CLEARS, SUMMARISES, 64_000, {"summary_tokens": 2_000}),
        (SUMMARISES, CLEARS, 64_000, {"keep_tool_results": 3}),
        (replace(CLEARS, summarise=True), replace(CLEARS, summarise=True), 500_000, {}),
    ],
)
def test_another_of_the_labs_policies_is_predicted(old, new, trigger, change):
    tables = simulate(replace(LAB, tactics=old), tasks=30, evidence="instrumented")
    truth = true_bill(LAB, 30, tactics=new, trigger_tokens=trigger)
    assert predict(tables, trigger, **change).cost_usd == pytest.approx(truth, rel=0.07)


def test_one_compaction_costs_what_the_recorded_ones_did_and_more_at_a_higher_trigger():
    tables = simulate(replace(SMALL, trigger_tokens=50_000), evidence="summariser")
    replay = replay_of(tables)
    assert replay.compaction_cost_usd(50_000) == pytest.approx(tables.compactions["cost_usd"].mean(), rel=0.1)
    assert replay.compaction_cost_usd(150_000) > 1.1 * replay.compaction_cost_usd(50_000)
