"""What was spent, the fixes beyond the trigger, and whether a change helped."""

from dataclasses import replace
from functools import cache, partial

import pytest

from building import agent, analyse, chat, chats, node, report, simulate, tool, trace
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.whatif import whatif
from sawtooth_analysis.options import Options
from sawtooth_reports import text
from sawtooth_reports.wording.json import plain
from sawtooth_samples import Agent

WASTEFUL = Agent(
    "simulated", model="claude-opus-4-5", steps=70, trigger_tokens=150_000, idle_rate=0.08, outsized_rate=0.04
)


@cache
def ran(**settings):
    return simulate(replace(WASTEFUL, **settings), tasks=8)


def bill(tables):
    return tables.tasks["cost_usd"].sum()


def predict(tables, **change):
    (outlook,) = plain(whatif(tables, Options(), None, Change(**change)))["agents"]
    return outlook


def test_the_bill_is_divided_into_parts_that_add_up():
    # Sonnet 4.5 takes $3 for input, $0.30 for a read, $3.75 for a write and $15 for output.
    steps = chat(100_000, write=100_000, read=0, out=1_000), chat(110_000, write=10_000, read=100_000, out=1_000)
    late = chat(120_000, write=120_000, read=0, out=1_000, wait=600)
    spend = report(
        analyse(agent(*steps, late, node("compact", {"sawtooth.compaction.kind": "summary"}, chat(10_000, out=0))))
    ).spend
    parts = (spend.cache_read_usd, spend.new_input_usd, spend.output_usd, spend.other_calls_usd)
    assert parts == pytest.approx((0.03, 0.8625, 0.045, 0.03))
    assert (spend.cost_usd, spend.idle_gaps_usd) == pytest.approx((sum(parts), 110_000 * 3.45e-6))


@pytest.mark.parametrize(("days", "rate"), [(3, None), (10, pytest.approx(2 * 0.003 * 3.044, rel=0.01))])
def test_a_monthly_rate_takes_a_week_of_tasks(days, rate):
    assert (
        report(analyse(*(trace(chat(1_000, out=0), at=day * 86_400) for day in (0, days)))).spend.usd_per_month == rate
    )


@pytest.mark.parametrize(("old", "new"), [({}, {"cache_seconds": 3_600}), ({"cache_seconds": 3_600}, {"cache_seconds": 300}), ({}, {"cap_tokens": 5_000})])  # fmt: skip
def test_another_lifetime_or_a_cap_is_predicted_within_four_percent(old, new):
    outlook, rerun = predict(ran(**old), **new), bill(ran() if old else ran(**new))
    assert abs(outlook["actual_cost_usd"] / rerun - 1) > 0.15
    assert outlook["predicted_cost_usd"] == pytest.approx(rerun, rel=0.04)


def test_the_lifetime_in_force_changes_nothing_and_a_provider_without_one_gets_no_number():
    same = predict(ran(), cache_seconds=300)
    assert same["predicted_cost_usd"] == pytest.approx(same["actual_cost_usd"])
    other = predict(analyse(agent(*chats(5_000, 9_000, model="gpt-5"))), cache_seconds=3_600)
    assert (other["predicted_cost_usd"], "only one lifetime" in other["notes"][0]) == (None, True)


def test_a_result_that_is_known_to_be_short_is_not_capped():
    def saved(result):
        steps = chat(1_000, out=0), tool(more=result and {"gen_ai.tool.call.result": result}), chat(31_000, out=0)
        outlook = predict(analyse(agent(*steps)), cap_tokens=10_000)
        return outlook["actual_cost_usd"] - outlook["predicted_cost_usd"], "step's growth" in str(
            outlook["assumptions"]
        )

    assert saved(None) == (pytest.approx(20_000 * 3e-6), True)
    assert saved("ok") == (pytest.approx(0), False)


def test_the_fixes_together_save_their_sum_and_the_largest_comes_first():
    pausing = partial(ran, idle_rate=0.12)  # enough for the longer lifetime to pay at the lower trigger too
    found = plain(report(pausing()))
    fixes = {fix["fix"]: fix for fix in found["fixes"]}
    savings = [fix["saving_usd"] for fix in found["fixes"]]
    assert (set(fixes), savings) == ({"trigger", "cache_ttl", "cap_tool_results"}, sorted(savings, reverse=True))
    assert "results of read_file" in fixes["cap_tool_results"]["setting"]
    assert '"ttl": "1h"' in fixes["cache_ttl"]["setting"]
    trigger, cap = (
        found["agents"][0]["recommended_trigger_tokens"],
        int(fixes["cap_tool_results"]["setting"].split()[6]),
    )
    followed = pausing(trigger_tokens=trigger, cache_seconds=3_600, cap_tokens=cap)
    assert sum(savings) == pytest.approx(bill(pausing()) - bill(followed), rel=0.06)


def test_an_agent_with_ordinary_results_and_few_pauses_is_offered_only_the_trigger():
    assert [fix.fix for fix in report(ran(idle_rate=0, outsized_rate=0, growth_tokens=3_000)).fixes] == ["trigger"]


def test_the_report_opens_with_the_decision_and_the_money_and_keeps_the_rest_for_the_detail():
    found = report(ran())
    said, detailed = text.report(found), text.report(found, detail=True)
    places = [detailed.index(words) for words in ("Compact at", "Spent $", "CRITICAL", "Also, ", "In detail")]
    assert places == sorted(places)
    assert (said.count("More cautiously") <= 1, "In detail" in said, "assumes" in said) == (True, False, False)


@pytest.mark.parametrize(("old", "new", "verdict"), [(130_000, 50_000, "better"), (50_000, 130_000, "worse")])
def test_a_change_of_trigger_is_followed_up_against_the_same_tasks_under_the_old_one(old, new, verdict):
    before, after = (
        Agent("simulated", steps=70, steps_spread=0.2, growth_tokens=2_500, trigger_tokens=size) for size in (old, new)
    )
    tables = simulate(before, after, tasks=7)
    truth = bill(simulate(before, tasks=7, seed=2)) - tables.tasks["cost_usd"].tail(7).sum()
    found = plain(report(tables))["agents"][0]["follow_up"]
    assert (found["verdict"], found["tasks"], found["success"]["tasks_before"]) == (verdict, 7, 7)
    assert found["saving_usd"] == pytest.approx(truth, rel=0.15)
    assert found["low"] <= truth <= found["high"]
    assert found["predicted_saving_usd"] == pytest.approx(truth, rel=0.3)


def test_of_many_agents_the_text_shows_the_costliest_and_says_that_the_names_look_like_ids():
    result = report(analyse(*(agent(chat(1_000 * number), name=f"run-{number:08x}") for number in range(1, 17))))
    said = " ".join(text.report(result).split())
    assert (len(result.agents), "run-00000010:" in said, "run-00000002:" in said) == (16, True, False)
    assert "Not shown: 4 more" in said
    assert "look like ids" in said


def test_a_lifetime_that_the_latest_tasks_already_have_is_no_fix():
    idle = replace(WASTEFUL, steps=30, trigger_tokens=40_000, idle_rate=0.2, outsized_rate=0)
    assert "cache_ttl" in [fix.fix for fix in report(simulate(idle, tasks=4)).fixes]
    assert "cache_ttl" not in [
        fix.fix for fix in report(simulate(idle, replace(idle, cache_seconds=3_600), tasks=4)).fixes
    ]
