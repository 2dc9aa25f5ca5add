"""What-if, and the recommendation that rests on it."""

import math
from dataclasses import replace
from functools import cache
from itertools import accumulate

import msgspec
import pytest

from building import agent, analyse, chats, report, simulate, trace
from sawtooth_analysis.advice.agent import agents
from sawtooth_analysis.advice.recommend import recommend
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.whatif import whatif
from sawtooth_analysis.options import Options
from sawtooth_samples import EXACT, Agent

AGENT = Agent("simulated", steps=70, growth_tokens=2_500)


@cache
def ran(trigger, evidence="summariser", **settings):
    return simulate(replace(AGENT, trigger_tokens=trigger, **settings), tasks=25, evidence=evidence)


def predict(tables, trigger, **change):
    (outlook,) = whatif(tables, Options(), trigger, Change(**change)).agents
    return outlook


def bill(tables):
    return tables.tasks["cost_usd"].sum()


def test_the_recorded_policy_gives_the_recorded_bill():
    tables = ran(50_000)
    outlook = predict(tables, "50k")
    assert outlook.predicted_cost_usd == outlook.actual_cost_usd == pytest.approx(bill(tables))
    assert outlook.predicted_compactions == tables.tasks["compactions"].sum()
    assert 0 < abs(outlook.modelling_error) < 0.02


@pytest.mark.parametrize(
    "settings",
    [{}, {"rereads": 3}, {"rereads": 12, "growth_tokens": 1_500}, {"trigger_checks": "last_usage", "idle_rate": 0.1}],
    ids=str,
)
@pytest.mark.parametrize(("old", "new"), [(50_000, 140_000), (140_000, 50_000)])
def test_the_bill_at_another_trigger_is_predicted_within_three_percent(old, new, settings):
    outlook, rerun = predict(ran(old, **settings), new), ran(new, **settings)
    assert abs(outlook.actual_cost_usd / bill(rerun) - 1) > 0.05
    assert outlook.predicted_cost_usd == pytest.approx(bill(rerun), rel=0.03)
    assert outlook.low <= bill(rerun) <= outlook.high
    assert outlook.predicted_compactions == pytest.approx(rerun.tasks["compactions"].sum(), rel=0.15)


def test_the_bill_with_another_summary_size_is_predicted():
    outlook = predict(ran(50_000), 50_000, summary_tokens=10_000)
    assert outlook.predicted_cost_usd == pytest.approx(bill(ran(50_000, summary_tokens=10_000)), rel=0.03)


def test_clearing_can_be_checked_by_hand():
    # Steps grow by 1,700, of which 1,500 are a tool's result. Step 6 would be 12,000, and keeps one of five results.
    tables = simulate(replace(EXACT, steps=7), tasks=1)
    (found,) = agents(tables, Options())
    curve = found.replay(Change(keep_tool_results=1)).curve(tables.tasks["task_id"][0], 11_000)
    assert curve["replayed_tokens"].to_list() == [3_500, 5_200, 6_900, 8_600, 10_300, 6_000, 7_700]
    read, write = 0.3e-6, 3.75e-6
    before = (10_300 + 12_000) * read + 2 * 1_700 * write
    after = (3_500 + 6_000) * read + (2_500 + 1_700) * write
    outlook = predict(tables, 11_000, keep_tool_results=1)
    assert outlook.predicted_cost_usd - outlook.actual_cost_usd == pytest.approx(after - before)


def test_what_the_traces_lack_is_named_as_an_assumption():
    assert "hold no compaction" in predict(ran(None, steps=20), 30_000).assumptions[1]
    assert "no summariser's usage" in predict(ran(50_000, "drop"), 80_000).assumptions[1]
    assert len(predict(ran(50_000), 80_000).assumptions) == 1


@pytest.mark.parametrize(("trigger", "why"), [(3_000, "must be above"), (300_000, "must be below")])
def test_an_impossible_trigger_gets_no_number(trigger, why):
    outlook = predict(ran(50_000), trigger)
    assert outlook.predicted_cost_usd is None
    assert why in outlook.notes[0]


def test_an_unpriced_model_gets_no_number():
    outlook = predict(analyse(agent(*chats(5_000, 9_000, model="our-own-model"))), 8_000)
    assert (outlook.actual_cost_usd, outlook.predicted_cost_usd) == (None, None)


def advice(tables):
    (health,) = report(tables).agents
    return health.recommendation


def test_the_cheap_range_holds_the_steady_state_optimum():
    tables = simulate(replace(EXACT, steps=600, trigger_tokens=150_000), tasks=2)
    floor = tables.compactions["tokens_after"].mean()
    at_floor = 2_000 * 15e-6 + 2_000 * 3e-6 + (floor - 3_500) * 3.45e-6 + floor * 0.3e-6
    found = advice(tables)
    assert found.from_tokens <= floor + math.sqrt(2 * 1_700 * at_floor / 0.3e-6) <= found.to_tokens


def test_following_the_advice_saves_what_it_said_and_then_nothing_needs_changing():
    first = advice(ran(140_000))
    followed = ran(first.trigger_tokens)
    assert first.change
    assert first.saving_usd == pytest.approx(bill(ran(140_000)) - bill(followed), rel=0.1)
    assert advice(followed).message.startswith("Change nothing")


def test_a_trigger_that_thrashes_is_raised():
    found = advice(ran(16_000, rereads=2))
    assert (found.trigger_tokens > 30_000, found.extra_compactions < 0) == (True, True)


@pytest.mark.parametrize(
    ("scope", "setting", "least"),
    [
        ("opentelemetry.instrumentation.langchain", 'SummarizationMiddleware(trigger=("tokens", {:_}))', 0),
        ("pydantic-ai", "CompactionThreshold(tokens={:_})", 0),
        ("com.anthropic.claude_code", "CLAUDE_CODE_AUTO_COMPACT_WINDOW={}", 100_000),
    ],
)
def test_the_frameworks_own_setting_is_given_within_its_limits(scope, setting, least):
    steps = chats(*[*range(10_000, 190_000, 2_000)] * 2)
    for step in steps:
        step.name = "claude_code.llm_request" if least else step.name
    found = advice(analyse(trace(agent(*steps), scope=scope)))
    assert least <= found.trigger_tokens <= 160_000
    assert setting.format(found.trigger_tokens) in found.setting


def test_the_advice_stays_below_the_sizes_that_do_harm_even_where_that_costs_more():
    (judged,) = agents(ran(150_000), Options())
    cheap = recommend(judged).from_tokens
    harm = msgspec.structs.replace(judged.success_test, split_tokens=cheap - 1)
    vars(judged).update(too_high=["success"], success_test=harm)  # finding it would take hundreds of tasks
    assert recommend(judged).to_tokens < cheap


def test_the_advice_leaves_the_summariser_room_after_a_large_step():
    uneven = [agent(*chats(*accumulate([5_000, *[2_000, 2_000, 45_000] * 2]), 5_000, 7_000)) for _ in range(8)]
    (health,) = report(analyse(*uneven), window="120k").agents
    assert health.recommendation.sweep
    assert health.recommended_trigger_tokens + 45_000 < 120_000


def test_headroom_is_advised_even_without_prices():
    tables = analyse(agent(*chats(9_000, 95_000, 10_000, model="our-own-model")))
    (health,) = report(tables, window="100k").agents
    assert (health.recommended_trigger_tokens, health.recommendation.saving_usd) == (70_000, None)
