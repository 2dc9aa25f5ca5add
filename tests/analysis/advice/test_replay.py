"""What-if, and the recommendation that rests on it."""

import math
from dataclasses import replace
from functools import cache
from itertools import accumulate
from operator import attrgetter
from types import SimpleNamespace

import msgspec
import polars as pl
import pytest

from building import agent, analyse, chats, node, report, simulate
from sawtooth_analysis.advice.agent import Fault
from sawtooth_analysis.advice.recommend import recommend
from sawtooth_analysis.advice.replay import engine
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.sharing import shared_settings
from sawtooth_analysis.advice.whatif import whatif
from sawtooth_analysis.options import Options
from sawtooth_reports.wording.json import plain
from sawtooth_samples import CODING, EXACT, Agent

pytestmark = pytest.mark.slow

AGENT = Agent("simulated", steps=70, growth_tokens=2_500)


@cache
def ran(trigger, evidence="summariser", **settings):
    return simulate(replace(AGENT, trigger_tokens=trigger, **settings), tasks=25, evidence=evidence)


def predict(tables, trigger, **change):
    (outlook,) = plain(whatif(tables, Options(), trigger, Change(**change)))["agents"]
    return SimpleNamespace(**outlook)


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
def test_the_bill_at_another_trigger_is_predicted_within_four_percent(old, new, settings):
    outlook, rerun = predict(ran(old, **settings), new), ran(new, **settings)
    assert abs(outlook.actual_cost_usd / bill(rerun) - 1) > 0.05
    assert outlook.predicted_cost_usd == pytest.approx(bill(rerun), rel=0.04)
    assert outlook.low <= bill(rerun) <= outlook.high
    assert outlook.predicted_compactions == pytest.approx(rerun.tasks["compactions"].sum(), rel=0.15)


def test_the_bill_with_another_summary_size_is_predicted():
    outlook = predict(ran(50_000), 50_000, summary_tokens=10_000)
    assert outlook.predicted_cost_usd == pytest.approx(bill(ran(50_000, summary_tokens=10_000)), rel=0.03)


@pytest.mark.parametrize("change", [{}, {"keep_tool_results": 3}], ids=str)
def test_the_threads_may_be_walked_in_blocks_of_any_size(change, monkeypatch):
    tables = simulate(CODING, tasks=9)
    whole = predict(tables, "100k", **change)
    monkeypatch.setattr(engine, "_BLOCK_STEPS", 1)
    in_pairs = predict(tables, "100k", **change)
    figures = attrgetter("predicted_cost_usd", "low", "high", "predicted_compactions")
    assert figures(in_pairs) == pytest.approx(figures(whole), rel=1e-9)


def test_clearing_can_be_checked_by_hand():
    # Steps grow by 1,700, of which 1,500 are a tool's result. Step 6 would be 12,000, and keeps one of five results.
    # Half of the 6,000 that are cleared is read again.
    tables = simulate(replace(EXACT, steps=7), tasks=1)
    (found,) = shared_settings(tables, Options())
    curve = found.replay(found.leader, Change(keep_tool_results=1)).curve(tables.tasks["task_id"][0], 11_000)
    assert curve["replayed_tokens"].to_list() == [3_500, 5_200, 6_900, 8_600, 10_300, 9_000, 10_700]
    read, write = 0.3e-6, 3.75e-6
    before = (10_300 + 12_000) * read + 2 * 1_700 * write
    after = (3_500 + 9_000) * read + (5_500 + 1_700) * write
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


def advice(tables, **options):
    (health,) = plain(report(tables, **options))["agents"]
    return SimpleNamespace(**health["recommendation"])


def test_without_a_penalty_the_advice_is_near_the_steady_state_optimum():
    tables = simulate(replace(EXACT, steps=400, trigger_tokens=150_000), tasks=3)
    floor = tables.compactions["tokens_after"].mean()
    at_floor = 2_000 * 15e-6 + 2_000 * 3e-6 + (floor - 3_500) * 3.45e-6 + floor * 0.3e-6
    optimum = floor + math.sqrt(2 * 1_700 * at_floor / 0.3e-6)
    assert advice(tables, compaction_penalty_usd=0).trigger_tokens == pytest.approx(optimum, rel=0.2)
    assert advice(tables).trigger_tokens > advice(tables, compaction_penalty_usd=0).trigger_tokens


def test_following_the_advice_saves_what_it_said_and_then_nothing_needs_changing():
    first = advice(ran(140_000))
    followed = ran(first.trigger_tokens)
    assert first.change
    assert first.saving_usd == pytest.approx(bill(ran(140_000)) - bill(followed), rel=0.1)
    assert advice(followed).message.startswith("Keep")


def test_a_trigger_that_thrashes_is_raised():
    found = advice(ran(16_000, rereads=2))
    assert (found.trigger_tokens > 30_000, found.extra_compactions < 0) == (True, True)


@cache
def coded(trigger, evidence="marker", **settings):
    return simulate(replace(CODING, steps_spread=0.2, trigger_tokens=trigger, **settings), tasks=12, evidence=evidence)


@pytest.mark.parametrize("refill", [0, 20_000])
def test_the_refill_is_measured_from_the_curve_and_paid_after_each_compaction(refill):
    tables, rerun = coded(150_000, refill_tokens=refill), coded(95_000, refill_tokens=refill)
    (outlook,) = whatif(tables, Options(), 95_000, Change()).agents
    assert outlook.assumptions.refill_tokens == pytest.approx(refill, abs=3_500)
    assert outlook.prediction.cost_usd == pytest.approx(bill(rerun), rel=0.05)
    assert outlook.prediction.low <= bill(rerun) <= outlook.prediction.high


def test_the_range_widens_with_the_distance_from_what_was_seen():
    widths = [
        (found := predict(coded(150_000, refill_tokens=0), size)).high - found.low
        for size in (150_000, 120_000, 70_000)
    ]
    assert widths[0] == pytest.approx(0, abs=1e-9)
    assert 0 < widths[1] < widths[2]


def test_without_compactions_the_advice_is_assumed_and_holds_even_with_a_large_refill():
    never = {"window_tokens": 1_000_000, "model": "claude-opus-4-6", "refill_tokens": 25_000, "steps": 200}
    found = advice(coded(None, **never))
    saved = bill(coded(None, **never)) - bill(coded(found.trigger_tokens, **never))
    assert (found.basis, advice(ran(140_000)).basis) == ("assumed", "measured")
    assert saved >= 0.8 * found.saving_usd > 0


def test_the_cautious_trigger_takes_most_of_the_saving_with_fewer_compactions():
    found = advice(ran(140_000))
    assert found.trigger_tokens < found.cautious["trigger_tokens"] < 140_000
    assert found.cautious["saving_usd"] > found.saving_usd / 2
    assert found.cautious["extra_compactions"] < 0.75 * found.extra_compactions


def test_what_if_and_the_advice_replay_only_the_tasks_under_todays_trigger():
    tables = simulate(replace(AGENT, trigger_tokens=110_000), replace(AGENT, trigger_tokens=40_000), tasks=10)
    found, today, higher = report(tables).decisions[0].advice, predict(tables, "40k"), predict(tables, "60k")
    assert today.predicted_cost_usd == today.actual_cost_usd == found.actual_cost_usd < bill(tables) / 2
    assert higher.predicted_cost_usd == pytest.approx(
        next(p.cost_usd for p in found.sweep if p.trigger_tokens == 60_000)
    )
    assert "leaves out 10 tasks" in higher.notes[0]


def test_a_compaction_by_hand_stays_where_it_was():
    by_hand = node("compact", {"sawtooth.compaction.kind": "summary"})
    tables = analyse(agent(*chats(*range(10_000, 60_001, 10_000)), by_hand, *chats(12_000, 22_000)))
    tables = replace(tables, compactions=tables.compactions.with_columns(manual=True))
    (found,) = shared_settings(tables, Options())
    curve = found.replay(found.leader, Change()).curve(tables.tasks["task_id"][0], 150_000)
    assert curve["replayed_tokens"].to_list() == curve["recorded_tokens"].to_list()


def test_a_summariser_without_cache_counts_widens_the_range_down_to_the_true_bill():
    true = ran(140_000)
    fresh = pl.col("summariser_cost_usd") + pl.col("summariser_read_tokens") * 2.7e-6
    compactions = true.compactions.with_columns(
        summariser_cost_usd=fresh, summariser_read_tokens=pl.lit(None, pl.Int64)
    )
    extra = compactions["summariser_cost_usd"].sum() - true.compactions["summariser_cost_usd"].sum()
    tasks = true.tasks.with_columns(pl.col("cost_usd") + extra / len(true.tasks))
    outlook = predict(replace(true, compactions=compactions, tasks=tasks), 50_000)
    assert outlook.low <= bill(ran(50_000)) < 0.8 * outlook.predicted_cost_usd
    assert "how much of the summariser's input was cached" in outlook.assumptions[1]


def test_the_range_allows_for_a_floor_that_is_a_share_of_the_history():
    def keeping_a_third(trigger):
        sizes = accumulate(
            range(150), lambda size, _: size + 3_000 if size < trigger else 5_000 + size // 3, initial=5_000
        )
        return analyse(*[agent(*chats(*sizes))] * 3)

    outlook = predict(keeping_a_third(150_000), 80_000)
    assert outlook.low <= bill(keeping_a_third(80_000)) < 0.9 * outlook.predicted_cost_usd


def test_the_printed_assumptions_follow_the_size_of_the_summary():
    assert "writes 6k tokens" in predict(ran(50_000, "drop"), 80_000, summary_tokens=6_000).assumptions[1]


def test_the_advice_stays_below_the_sizes_that_do_harm_even_where_that_costs_more():
    (setting,) = shared_settings(ran(150_000), Options())
    judged, cheap = setting.leader, recommend(setting, Change()).best.trigger_tokens
    harm = msgspec.structs.replace(judged.success_test, split_tokens=cheap - 1)
    fault = Fault(trigger_is="high", reasons=["success"], policy=judged.policy, tasks=25, harm=harm)
    vars(judged).update(too_high=fault)  # finding it would take hundreds of tasks
    assert recommend(setting, Change()).best.trigger_tokens < cheap


def test_the_advice_leaves_the_summariser_room_after_a_large_step():
    uneven = [agent(*chats(*accumulate([5_000, *[2_000, 2_000, 45_000] * 2]), 5_000, 7_000)) for _ in range(8)]
    (health,) = report(analyse(*uneven), window="120k").agents
    assert health.decision.advice.sweep
    assert health.advised_tokens + 45_000 < 120_000


def test_headroom_is_advised_even_without_prices():
    tables = analyse(agent(*chats(9_000, 95_000, 10_000, model="our-own-model")))
    (health,) = report(tables, window="100k").agents
    assert (health.advised_tokens, health.decision.saving_usd) == (70_000, None)
