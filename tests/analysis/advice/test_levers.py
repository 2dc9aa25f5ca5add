"""The levers, the fixes beyond the trigger, and whether a change helped."""

from dataclasses import replace
from functools import cache, partial

import pytest

import transcribing
from building import agent, analyse, analyse_files, chat, chats, report, simulate, tool, trace
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.whatif import whatif
from sawtooth_analysis.options import Options
from sawtooth_reports import text
from sawtooth_reports.wording.json import plain
from sawtooth_samples import Agent
from sawtooth_samples.agent import CODING

pytestmark = pytest.mark.slow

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
    assert [fix.lever for fix in report(ran(idle_rate=0, outsized_rate=0, growth_tokens=3_000)).fixes] == ["trigger"]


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
    assert "cache_ttl" in [fix.lever for fix in report(simulate(idle, tasks=4)).fixes]
    assert "cache_ttl" not in [
        fix.lever for fix in report(simulate(idle, replace(idle, cache_seconds=3_600), tasks=4)).fixes
    ]


def test_a_smaller_opening_is_predicted_within_three_percent():
    before, after = (simulate(replace(CODING, steps=90, prompt_tokens=size), tasks=4) for size in (42_000, 27_000))
    outlook = predict(before, trim_tokens=15_000)
    assert bill(after) < 0.93 * bill(before)
    assert outlook["predicted_cost_usd"] == pytest.approx(bill(after), rel=0.03)
    assert predict(before, trim_tokens=50_000)["notes"] == ["That is more than the whole opening prompt."]


def cached_steps(sizes, pause_at=None, name="read"):
    for last, size in zip([0, *sizes], sizes, strict=False):
        read = 0 if size == pause_at else last
        yield chat(size, read=read, write=size - read, out=0, wait=7_200 * (size == pause_at))
        yield tool(name)


def test_compacting_before_a_pause_spares_sending_a_large_context_again():
    def outlook(pause_at):
        return predict(analyse(agent(*cached_steps(range(10_000, 190_001, 10_000), pause_at))), before_pause=True)

    small, large = outlook(30_000), outlook(190_000)
    assert (small["predicted_compactions"], small["predicted_cost_usd"]) == (0, pytest.approx(small["actual_cost_usd"]))
    # 190k written at $3.75 gives way to a summary (190k read from the cache, 7k written at $15) and a floor of 24k.
    assert large["predicted_compactions"] == 1
    assert large["actual_cost_usd"] - large["predicted_cost_usd"] == pytest.approx(0.7125 - 0.162 - 0.09, abs=0.07)


def test_only_runs_that_read_are_handed_to_a_sub_agent():
    def outlook(name):
        reading = cached_steps(range(10_000, 110_001, 10_000), name=name)
        working = list(cached_steps(range(110_000, 116_001, 100), name="edit"))[2:]
        return predict(analyse(agent(*reading, *working)), delegate=True)

    edits, reads = outlook("edit"), outlook("read")
    assert edits["predicted_cost_usd"] == pytest.approx(edits["actual_cost_usd"])
    # 60 later steps carry 75k less, at $0.30. The sub-agent's opening, its report and writing that cost about $0.14.
    assert reads["actual_cost_usd"] - reads["predicted_cost_usd"] == pytest.approx(1.35 - 0.14, abs=0.04)


def levers(tables):
    return {own["lever"]: own for own in plain(whatif(tables, Options(), None, Change()))["levers"]}


def test_each_lever_is_priced_as_its_own_flag_prices_it_and_the_fixes_are_among_them():
    found = levers(ran())
    assert set(found) >= {"trigger", "keep_tool_results", "cap_tool_results", "cache_ttl", "compact_before_pause"}
    assert all(own["low"] <= own["saving_usd"] <= own["high"] and own["unpriced"] for own in found.values())
    capped = predict(ran(), cap_tokens=found["cap_tool_results"]["value"])
    assert found["cap_tool_results"]["saving_usd"] == pytest.approx(
        capped["actual_cost_usd"] - capped["predicted_cost_usd"]
    )
    result = report(ran())
    assert found["trigger"]["saving_usd"] == result.decisions[0].saving_usd
    assert {fix.lever for fix in result.fixes} <= set(found)


def test_a_coding_agent_is_offered_only_what_it_can_do_with_its_own_lines(tmp_path):
    for number in range(3):
        session = transcribing.Claude(f"s{number}", at=number * 86_400)
        session.steps(*range(30_000, 150_000, 4_000)).write(tmp_path / f"{number}.jsonl")
    found = levers(analyse_files(tmp_path))
    assert {"trim_opening", "cache_ttl"} <= set(found) <= {"trigger", "trim_opening", "cache_ttl", "delegate"}
    assert "promptCacheTtl" in found["cache_ttl"]["setting"]


@pytest.mark.parametrize(("change", "is_harmful"), [({"cap_tokens": 100}, True), ({"cap_tokens": 20_000}, False), ({"summary_tokens": 300}, True), ({"summary_tokens": 3_000}, False)])  # fmt: skip
def test_a_cap_or_a_summary_says_what_it_would_break(change, is_harmful):
    said = " ".join(text.whatif(whatif(ran(), Options(), 100_000, Change(**change))).split())
    assert ("not priced" in said, "do not count on this saving" in said) == (True, is_harmful)
