"""The window, the trigger and the floor, and the alert that a trigger is too high."""

from dataclasses import replace

import pytest

from building import START, agent, alerts, analyse, chat, chats, node, refused, report, simulate, task
from sawtooth_analysis.options import AgentOptions, parse_tokens
from sawtooth_ingest.errors import InputError
from sawtooth_reports import wording
from sawtooth_samples import EXACT, Agent, run

pytestmark = pytest.mark.slow

AGENT = Agent("simulated", steps=90, growth_tokens=3_000)


def health(tables, **options):
    (only,) = report(tables, **options).agents
    return only


def policy(tables, **options):
    return health(tables, **options).policy


@pytest.mark.parametrize(("steps", "total"), [(40, 1_466_000), (80, 5_652_000)])
def test_input_adds_up_as_the_square_of_the_steps(steps, total):
    assert task(simulate(replace(EXACT, steps=steps), tasks=1))["input_tokens"] == total


@pytest.mark.parametrize("evidence", ["marker", "summariser"])
def test_the_tasks_table_is_the_simulators_truth(evidence):
    settings = replace(AGENT, trigger_tokens=190_000, rereads=2, subagent_rate=0.02, rate_limit_rate=0.03)
    columns = (
        *("task_id", "success", "steps", "compactions", "peak_context_tokens", "final_context_tokens"),
        *("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "tool_calls"),
        *("repeated_tool_calls", "subagent_runs", "overflow_errors"),
    )
    truth = [
        tuple(getattr(t, column) for column in columns) for t in run(settings, tasks=25, seed=1, start=START, days=6)
    ]
    assert sorted(simulate(settings, tasks=25, evidence=evidence).tasks.select(columns).rows()) == sorted(truth)


@pytest.mark.parametrize("checks", ["next_request", "last_usage"])
@pytest.mark.parametrize("trigger", [40_000, 120_000])
def test_the_observed_trigger_is_within_three_percent(trigger, checks):
    found = policy(simulate(replace(AGENT, trigger_tokens=trigger, trigger_checks=checks), tasks=12, evidence="drop"))
    assert (found.trigger_tokens, found.trigger_source) == (pytest.approx(trigger, rel=0.03), "observed")
    assert found.fires_late == (checks == "last_usage")


@pytest.mark.parametrize(("trigger", "raised"), [(188_000, True), (100_000, False)])
def test_a_trigger_at_94_percent_of_the_window_raises_the_alert_and_one_at_50_does_not(trigger, raised):
    found = alerts(simulate(replace(AGENT, trigger_tokens=trigger), tasks=12))
    assert ("trigger_too_high" in found and "headroom" in found["trigger_too_high"].reasons) == raised


def test_a_context_near_the_window_where_nothing_compacts_lacks_headroom():
    alert = alerts(analyse(agent(*chats(9_000, 170_000))))["trigger_too_high"]
    assert (alert.severity, alert.reasons) == ("warning", ["headroom"])
    assert "170k, 85% of the 200k window" in alert.message


def test_an_overflow_is_critical_and_tells_the_window():
    tables = analyse(agent(chat(90_000), refused("This model's maximum context length is 128000 tokens")))
    alert = alerts(tables)["trigger_too_high"]
    assert (alert.severity, alert.reasons, alert.task_ids) == ("critical", ["overflow"], [task(tables)["task_id"]])
    assert (policy(tables).window_tokens, policy(tables).window_source) == (128_000, "traces")


def test_an_unknown_window_is_said_and_can_be_stated():
    tables = analyse(agent(*chats(9_000, 60_000, 10_000, model="our-own-model")))
    assert policy(tables).window_tokens is None
    assert any("window of our-own-model is unknown" in note for note in wording.agent.notes(health(tables)))
    assert "trigger_too_high" not in alerts(tables)
    assert "trigger_too_high" in alerts(tables, agents={"coder": AgentOptions(window="64k")})


def test_a_context_above_the_listed_window_disproves_it():
    tables = analyse(agent(*chats(9_000, 350_000)))
    assert (policy(tables).window_tokens, policy(tables).window_source) == (None, "disproved")
    assert "trigger_too_high" not in alerts(tables)


def test_a_stated_trigger_is_judged_before_it_has_fired():
    tables = analyse(agent(*chats(9_000, 20_000)))
    assert policy(tables, trigger="90%").trigger_tokens == 180_000
    assert alerts(tables, trigger="90%")["trigger_too_high"].reasons == ["headroom"]


def cycle(peak):
    return agent(*chats(5_000, peak - 2_000, peak, 10_000))


def test_one_early_compaction_does_not_move_the_trigger():
    found = policy(analyse(*map(cycle, (150_000, 151_000, 40_000, 150_500, 151_500))))
    assert (found.trigger_tokens, found.floor_tokens) == (150_000, 10_000)


def test_compactions_that_the_user_asked_for_do_not_move_the_trigger():
    tables = analyse(*map(cycle, (150_000, 40_000, 40_500, 151_000, 41_000, 40_200, 40_700)))
    by_hand = tables.compactions.with_columns(manual=tables.compactions["tokens_before"] < 100_000)
    assert policy(tables).trigger_tokens != pytest.approx(150_000, rel=0.03)
    assert policy(replace(tables, compactions=by_hand)).trigger_tokens == pytest.approx(150_000, rel=0.03)


def test_a_policy_that_counts_messages_has_no_trigger_in_tokens():
    found = policy(analyse(*map(cycle, (30_000, 90_000, 45_000, 120_000, 60_000, 25_000))))
    assert (found.trigger_tokens, found.trigger_source) == (None, "irregular")


def test_a_trigger_that_the_traces_state_is_taken():
    marker = node(
        "compact_events", {"gen_ai.compaction.trigger": "token_threshold", "gen_ai.compaction.token_threshold": 20_000}
    )
    found = policy(analyse(agent(chat(19_000), marker, chat(5_000))))
    assert (found.trigger_tokens, found.trigger_source, found.observed_trigger_tokens) == (20_000, "traces", 19_000)


@pytest.mark.parametrize(("old", "new"), [(188_000, 80_000), (None, 80_000), (60_000, 120_000), (60_000, None)])
def test_after_a_change_only_the_new_trigger_is_judged(old, new):
    settings = replace(AGENT, steps=90 if new else 45, steps_spread=0.2)
    tables = simulate(replace(settings, trigger_tokens=old), replace(settings, trigger_tokens=new), tasks=10)
    found = policy(tables)
    assert found.trigger_tokens == (new and pytest.approx(new, rel=0.03))
    change = health(tables).decision.follow_up.change
    assert change.before.trigger_tokens == (old and pytest.approx(old, rel=0.03))
    assert 7 <= (change.started_at - START).days <= 9
    assert not new or not {"trigger_too_high", "compaction_failed"} & set(alerts(tables))


def test_a_trigger_that_a_release_moves_a_little_is_the_same_one_where_it_fires_now():
    old = replace(AGENT, steps_spread=0.1, trigger_tokens=168_000)
    tables = simulate(old, replace(old, version="2", trigger_tokens=156_000), tasks=8)
    assert policy(tables).trigger_tokens == pytest.approx(156_000, rel=0.02)
    assert "trigger_too_high" not in alerts(tables)
    assert health(tables).decision.follow_up is None


def test_steady_growth_does_not_make_the_trigger_seem_to_fire_late():
    found = policy(simulate(replace(AGENT, growth_tokens=4_000, growth_spread=0.2, trigger_tokens=60_000), tasks=6))
    assert (found.trigger_tokens, found.fires_late) == (pytest.approx(60_000, rel=0.03), False)


@pytest.mark.parametrize(
    ("text", "count"), [("120k", 120_000), ("1.5M", 1_500_000), ("60%", 120_000), ("120,000", 120_000), (9, 9)]
)
def test_token_counts_are_read_as_people_type_them(text, count):
    assert parse_tokens(text, 200_000) == count


@pytest.mark.parametrize("text", ["", "lots", "-5k", "0", "0.6", "120.000k0", "150%", "1,5k", "120.000"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="not a token count"):
        parse_tokens(text)
