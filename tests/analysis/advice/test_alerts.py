"""Each rule fires on its fault, and a healthy agent raises none."""

from dataclasses import replace
from datetime import timedelta

import pytest

from building import START, agent, alerts, analyse, chat, chats, node, refused, report, simulate, tool, trace
from sawtooth_analysis.advice.alerts import RULES
from sawtooth_analysis.advice.doctor import diagnose
from sawtooth_analysis.options import Options, Thresholds
from sawtooth_analysis.selection import Selection
from sawtooth_reports import wording
from sawtooth_samples import Agent

pytestmark = pytest.mark.slow

HEALTHY = Agent("simulated", steps=60, trigger_tokens=45_000)


def compact(*children, kind="summary"):
    return node("compact", {"sawtooth.compaction.kind": kind}, *children)


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_agent_raises_no_warning(seed):
    found = report(simulate(replace(HEALTHY, repeat_rate=0.1), tasks=40, seed=seed))
    assert [alert.rule for alert in found.alerts if alert.severity != "info"] == []
    assert [decision.action for decision in found.decisions] == ["keep"]


def test_every_rule_has_its_words():
    assert [rule.__name__ for rule in RULES if not hasattr(wording.alerts, rule.__name__)] == []


def test_thrashing():
    tables = simulate(replace(HEALTHY, trigger_tokens=11_000), tasks=5)
    assert alerts(tables)["trigger_too_low"].reasons == ["thrashing"]
    assert "trigger_too_low" not in alerts(tables, alerts=Thresholds(thrashing_steps=1))


def test_rework_is_counted_against_the_agents_own_baseline():
    tables = simulate(replace(HEALTHY, rereads=2, repeat_rate=0.1), tasks=30)
    assert "rework_after_compaction" in alerts(tables)
    assert report(tables).agents[0].waste.rework.extra_calls == pytest.approx(2 * len(tables.compactions), rel=0.25)


def test_a_clear_saving_is_told():
    assert (
        alerts(simulate(replace(HEALTHY, steps=100, trigger_tokens=150_000), tasks=10))["cheaper_trigger"].severity
        == "info"
    )


def test_a_compaction_that_fails_for_any_reason():
    alert = alerts(analyse(agent(chat(90_000), compact(refused("529 overloaded")), chat(91_000))))["compaction_failed"]
    assert "1 of 1 compaction" in alert.message
    assert "529 overloaded" in alert.message


@pytest.mark.parametrize(("after", "count", "raised"), [(48_000, 5, True), (20_000, 5, False), (48_000, 2, False)])
def test_compactions_that_free_too_little(after, count, raised):
    tables = analyse(*(agent(chat(50_000), compact(), chat(after)) for _ in range(count)))
    assert ("ineffective_compaction" in alerts(tables)) == raised


@pytest.mark.parametrize("since", [None, START + timedelta(days=6)])
@pytest.mark.parametrize(("read", "raised"), [(2_000, True), (8_500, False)])
def test_a_fall_in_the_cached_share(read, raised, since):
    days = [trace(agent(chat(10_000, read=(9_000 if day < 6 else read) + day)), at=day * 86_400) for day in range(12)]
    assert ("cache_share_drop" in alerts(analyse(*days), Selection(since))) == raised


def test_a_tool_result_split_from_its_call_is_laid_to_the_kind_of_compaction():
    tables = analyse(
        agent(chat(90_000), compact(kind="truncate"), refused("unexpected tool_use_id found in tool_result blocks"))
    )
    assert "1 came after a compaction of kind truncate" in alerts(tables)["broken_conversation"].message
    assert report(tables).agents[0].waste.compaction_kinds[0].broken_conversations == 1


def test_missing_usage():
    assert "1 of 3 model calls" in alerts(analyse(agent(*chats(1_000, None, 2_000))))["missing_usage"].message


@pytest.mark.parametrize(
    ("selection", "why"),
    [(Selection(since=START + timedelta(days=30)), "No task ended in this period"), (Selection(agent="codr"), "The agents are: coder")],
)  # fmt: skip
def test_no_data_never_reads_as_healthy(selection, why):
    (alert,) = map(wording.alerts.worded, report(analyse(agent(chat(1_000))), selection).alerts)
    assert (alert.rule, alert.severity, why in alert.message) == ("no_data", "warning", True)


def test_an_agent_that_was_idle_is_mentioned_without_a_warning():
    tables = analyse(agent(chat(1_000), name="old"), agent(chat(1_000), name="new"))
    (alert,) = alerts(tables, Selection(since=START + timedelta(minutes=30))).values()
    assert (alert.rule, alert.agent, alert.severity) == ("no_data", "old", "info")


def test_a_task_that_ends_on_the_stroke_belongs_to_the_later_period_alone():
    tables = analyse(trace(chat(1_000), at=-1))
    assert tables.tasks["ended_at"].to_list() == [START]
    assert [report(tables, period).tasks for period in (Selection(until=START), Selection(since=START))] == [0, 1]


def test_a_running_task_is_in_no_figure():
    without_root = trace(agent(*chats(5_000, 9_000)))[1:]
    result = report(analyse(without_root, trace(agent(chat(2_000))), now=START + timedelta(minutes=1)))
    (health,) = result.agents
    assert (result.running_tasks, health.tasks, health.policy.peak_context_tokens) == (1, 1, 2_000)


def test_tools_are_charged_for_carrying_their_output():
    steps = chat(1_000, out=100), tool("read"), chat(11_100, out=100), tool("list"), chat(12_200, out=100), chat(12_300)
    read, listed = report(analyse(agent(*steps))).agents[0].waste.tools
    assert (read.tool, read.tokens, listed.tokens) == ("read", 10_000, 1_000)
    assert read.carry_cost_usd == pytest.approx(10_000 * 3 * 3e-6)


def test_a_sub_agent_hands_back_less_than_it_explored():
    scout = tool("ask", None, agent(chat(2_000), chat(42_000, out=500, finish="stop"), name="scout"))
    runs = report(analyse(agent(chat(5_000), scout, chat(5_600)))).agents[0].waste.subagents
    assert (runs.runs, runs.explored_tokens, runs.returned_tokens) == (1, 40_000, 500)


@pytest.mark.parametrize(("out", "returned", "undercounted"), [(1, None, [2]), (12, 12, [])])
def test_output_counted_at_the_start_of_a_stream_is_said_and_not_believed(out, returned, undercounted):
    scout = agent(chat(2_000, out=out), tool(), chat(42_000, out=out, finish="stop"), name="scout")
    tables = analyse(agent(chat(5_000, out=out), tool("ask", None, scout), chat(5_600, out=out, finish="stop")))
    (health,), (checkup,) = report(tables).agents, diagnose(tables, Options()).agents
    assert health.waste.subagents.returned_tokens == returned
    assert (health.shortfall is not None) == bool(undercounted)
    assert [gap.missing for gap in wording.doctor.gaps(checkup) if "output" in gap.lack] == undercounted


def gaps(tables):
    (checkup,) = diagnose(tables, Options()).agents
    return {gap.lack.split(",")[0]: gap for gap in wording.doctor.gaps(checkup)}


def test_the_doctor_names_each_gap_and_its_setting():
    steps = chats(90_000, 9_000, model="our-own-model"), chat(None, model="our-own-model", dropped_attributes=7)
    found = gaps(analyse(agent(*steps[0], steps[1], tool())))
    assert set(found) == {
        *("usage", "attributes", "cache counts", "prices", "tool arguments", "outcomes"),
        *("the summariser's usage", "a known window", "captured messages"),
    }
    assert (found["usage"].missing, found["usage"].total) == (1, 3)
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in found["attributes"].fix


def test_the_doctor_names_a_gap_once_for_an_agent_and_asks_a_coding_agents_user_for_no_tracing():
    models = ("claude-opus-4-5", "claude-sonnet-4-5")
    tables = analyse(
        *(agent(chat(90_000, model=m), compact(), chat(9_000, model=m), name="claude-code") for m in models)
    )
    found = gaps(tables)["the summariser's usage"]
    assert (found.missing, found.fix) == (2, "This agent does not record it, and no setting supplies it.")


def test_the_doctor_finds_nothing_in_complete_traces():
    assert not {"usage", "cache counts", "prices", "tool arguments", "outcomes"} & set(gaps(simulate(HEALTHY, tasks=3)))
