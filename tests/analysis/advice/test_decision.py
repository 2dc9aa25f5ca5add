"""One decision for each agent, which every part of the report words."""

from dataclasses import replace
from datetime import timedelta
from functools import cache
from random import Random

import polars as pl
import pytest

from building import START, agent, analyse, chat, chats, report, sawing, trace
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.whatif import whatif
from sawtooth_analysis.options import AgentOptions, Options
from sawtooth_analysis.selection import Selection
from sawtooth_reports import outline, text
from sawtooth_reports.wording.json import plain

HOUR, DAY = 3_600, 86_400
NUMBER = pl.int_range(pl.len())


@cache
def ran(*set_ups, tasks=40, apart=4 * HOUR):
    """So many tasks under each trigger and version in turn."""
    random, traces = Random(1), []
    for trigger, version in set_ups:
        for _ in range(tasks):
            tree = sawing(random, *[trigger] * (140_000 // (trigger - 20_000)), end=30_000)
            tree.attributes["gen_ai.agent.version"] = version
            traces.append(trace(tree, at=apart * len(traces)))
    return analyse(*traces)


def succeeding(tables, *rates):
    """The tasks in equal parts, each with its share of successes spread evenly."""
    rate = pl.Series(rates).gather(pl.Series(range(len(tables.tasks))) * len(rates) // len(tables.tasks))
    success = ((NUMBER + 1) * rate).floor() > (NUMBER * rate).floor()
    return replace(tables, tasks=tables.tasks.with_columns(success=success))


def decided(tables, selection=None, **options):
    found = plain(report(tables, selection, **options))
    (decision,) = found["decisions"]
    return decision, {alert["rule"]: alert for alert in found["alerts"]}


@pytest.mark.parametrize("versions", ["12", "11"], ids=["released", "with no new version"])
def test_a_change_of_trigger_that_saves_money_and_ruins_success_is_to_be_undone(versions):
    tables = succeeding(ran(*zip((150_000, 60_000), versions, strict=True)), 0.93, 0.1)
    decision, alerts = decided(tables)
    assert (decision["action"], decision["trigger_tokens"]) == ("undo", pytest.approx(150_000, rel=0.02))
    assert (alerts["success_drop"]["severity"], alerts["success_drop"]["reasons"]) == ("critical", ["change"])
    found = report(tables)
    (health,), said = plain(found)["agents"], text.report(found, detail=True)
    assert (health["follow_up"]["verdict"], health["follow_up"]["saving_usd"] > 0, found.fixes) == ("worse", True, [])
    assert health["recommended_trigger_tokens"] == decision["trigger_tokens"]
    assert outline.answer(found).startswith("Go back to 150k")
    assert [words for words in ("It helped", "Keep", "No trigger needs") if words in said] == []


def test_a_release_with_the_same_trigger_that_ruins_success_is_to_be_undone():
    tables = succeeding(ran((60_000, "1"), (60_000, "2")), 0.93, 0.05)
    decision, alerts = decided(tables)
    assert (decision["action"], decision["setting"], alerts["success_drop"]["severity"]) == ("undo", None, "critical")
    assert decision["message"].startswith("Go back to version 1. Success fell from 92% to 5%")


def test_a_bad_release_is_still_found_behind_a_later_one_and_not_once_it_is_mended():
    tables = ran((60_000, "1"), (60_000, "2"), (60_000, "3"))
    assert decided(succeeding(tables, 0.9, 0.3, 0.3))[0]["message"].startswith("Go back to version 1.")
    assert "success_drop" not in decided(succeeding(tables, 0.9, 0.3, 0.9))[1]


def test_a_bad_release_is_named_though_the_one_after_it_has_few_tasks():
    tables = ran((60_000, "1"), (60_000, "2"))
    tasks = tables.tasks.with_columns(version=pl.when(NUMBER >= 74).then(pl.lit("2.1")).otherwise("version"))
    decision, _ = decided(succeeding(replace(tables, tasks=tasks), 0.95, 0.1))
    assert decision["message"].startswith("Go back to version 1. Success fell from 95% to 10% with version 2 (40")


def test_with_nobody_waiting_only_the_users_own_penalty_is_a_reason_to_pay_more():
    tables = ran((70_000, "1"), tasks=10)
    assert (decided(tables)[0]["saving_usd"] or 0) >= 0
    decision, _ = decided(tables, compaction_penalty_usd=5)
    assert (decision["reason"], "worth more at $5.00 each" in decision["message"]) == ("waits", True)


def test_a_weekly_report_sees_a_change_that_was_made_as_the_week_began():
    tables = succeeding(ran((150_000, "1"), (60_000, "2")), 0.93, 0.1)
    week = Selection(START + timedelta(hours=160), START + timedelta(hours=320))
    assert (decided(tables, week)[0]["action"], decided(tables, week)[0]["tasks"]) == ("undo", 40)


def test_after_a_harmful_trigger_is_undone_its_saving_is_not_advised_again():
    tables = ran((150_000, "1"), (60_000, "2"), (150_000, "3"), tasks=25)
    assert decided(succeeding(tables, 0.95, 0.95, 0.95))[0]["action"] == "set_trigger"
    decision, alerts = decided(succeeding(tables, 0.95, 0.1, 0.95))
    assert (decision["action"], alerts) == ("keep", {})


def test_a_canary_release_that_fails_beside_the_old_one_is_ended():
    tables = ran((60_000, "1"), (60_000, "2"))
    is_canary = (NUMBER > 20) & (NUMBER % 4 == 0)
    tasks = tables.tasks.with_columns(version=is_canary.cast(pl.Int8).cast(pl.String), success=~is_canary)
    decision, alerts = decided(replace(tables, tasks=tasks))
    assert (decision["action"], alerts["success_drop"]["reasons"]) == ("end_trial", ["trial"])
    assert decision["message"].startswith("Move all traffic to version 0.")


def test_success_that_falls_with_no_change_is_to_be_looked_into_before_any_saving():
    decision, alerts = decided(succeeding(ran((150_000, "1"), (150_000, "1")), 0.93, 0.3))
    assert (decision["action"], alerts["success_drop"]["reasons"]) == ("investigate", ["period"])
    assert "cheaper_trigger" not in alerts


def test_an_unchanged_release_raises_nothing_and_does_not_narrow_the_advice():
    decision, alerts = decided(succeeding(ran((60_000, "1"), (60_000, "2")), 0.9, 0.85))
    assert (decision["action"] in ("keep", "set_trigger"), decision["tasks"], "success_drop" in alerts) == (
        True,
        80,
        False,
    )


def test_a_model_that_fails_and_never_compacts_is_not_told_to_change_its_trigger():
    def tasks(model, success):
        return [agent(*chats(3_000, 4_000, model=model), more={"task.success": success}) for _ in range(12)]

    tables = analyse(*tasks("small-local-model", False), *tasks("gpt-4.1", True))
    decision, _ = decided(tables)
    assert (decision["action"], decision["reason"], decision["trigger_tokens"]) == ("investigate", "failing", None)
    said = text.report(report(tables), detail=True)
    assert ("higher" in said, said.splitlines()[0].endswith("1 warning"), said.count("Find out why")) == (
        False,
        True,
        2,
    )


def sessions(days, *triggers, end=400_000, model="claude-opus-4-8", name="claude-code"):
    random = Random(days[0])
    return [trace(sawing(random, *triggers, end=end, name=name, model=model), at=day * DAY) for day in days]


@pytest.fixture(scope="module")
def half_a_year():
    """Winter's sessions compact at two sizes by release, in a window of 200k. Summer's grow to 400k."""
    old = {"end": 60_000, "model": "claude-opus-4-5"}
    winter = [*sessions(range(-150, -126, 2), 156_000, **old), *sessions(range(-149, -125, 2), 168_000, **old)]
    stray = trace(agent(chat(190_000), name="stray"), at=-150 * DAY)
    return analyse(*winter, stray, *sessions(range(0, 28, 4)), *sessions([1, 9], model="claude-opus-4-7"))


def test_half_a_year_gets_one_short_answer_about_its_latest_sessions(half_a_year):
    decision, alerts = decided(half_a_year)
    assert (decision["action"], decision["tasks"], decision["since"][:10]) == ("set_trigger", 9, "2026-06-01")
    assert set(alerts) == {"cheaper_trigger"}, "the agent that fell silent in winter raises nothing"
    said = text.report(report(half_a_year))
    assert len(said.splitlines()) < 30
    assert said.count("CLAUDE_CODE_AUTO_COMPACT_WINDOW") == 1
    assert [words for words in ("trial", "traffic", "156k", "-$", "dearest") if words in said] == []


def test_triggers_that_releases_moved_a_little_are_no_trial(half_a_year):
    (decision,) = report(half_a_year, Selection(until=START, agent="claude-code")).decisions
    assert (decision.trial, decision.follow_up, decision.tasks) == (None, None, 24)


def test_a_rate_a_month_is_over_the_tasks_own_dates_whatever_else_is_loaded(half_a_year):
    selections = (Selection(), Selection(agent="claude-code"), Selection(since=START - timedelta(days=40)))
    found = [decided(half_a_year, selection)[0] for selection in selections]
    assert [own["usd_per_month"] * 24 / 30.44 for own in found] == pytest.approx(
        [own["saving_usd"] for own in found], rel=0.01
    )
    assert found[0] == found[1]


@pytest.mark.parametrize("asked", [None, "200k"])
def test_what_if_gives_a_shared_setting_once(half_a_year, asked):
    said = text.whatif(whatif(half_a_year.where(pl.col("agent") == "claude-code"), Options(), asked, Change()))
    assert (said.count("CLAUDE_CODE_AUTO_COMPACT_WINDOW"), said.count("Recorded:")) == (1, 1)


def test_the_advice_has_the_least_bill_plus_penalty_and_a_waiting_person_raises_it(half_a_year):
    def advice(**options):
        return report(half_a_year, **options).decisions[0].advice

    waiting, free = advice(), advice(agents={"claude-code": AgentOptions(compaction_penalty_usd=0)})
    assert free.best.trigger_tokens < waiting.best.trigger_tokens <= waiting.cautious.trigger_tokens
    assert waiting.cautious == advice(compaction_penalty_usd=3 * waiting.penalty_usd).best
    settable = [own for own in waiting.sweep if own.trigger_tokens >= 67_000]
    assert waiting.best.prediction == min(
        settable, key=lambda own: own.cost_usd + waiting.penalty_usd * own.compactions
    )


def test_a_persons_wait_is_priced_at_100_dollars_an_hour(half_a_year):
    tables = replace(half_a_year, compactions=half_a_year.compactions.with_columns(pause_seconds=90.0))
    assert report(tables).decisions[0].advice.penalty_usd == pytest.approx(2.5)


def test_a_saving_is_measured_from_the_default_that_the_latest_sessions_run_under():
    newest = sessions(range(20, 25), end=350_000, model="claude-opus-5-5")
    decision, _ = decided(analyse(*sessions(range(10), end=600_000), *newest), compaction_penalty_usd=0.2)
    alone, _ = decided(analyse(*newest), compaction_penalty_usd=0.2)
    assert (decision["models"], decision["saving_usd"]) == (
        ["claude-opus-5-5"],
        pytest.approx(alone["saving_usd"], rel=0.1),
    )


def test_a_week_that_could_save_two_dollars_is_not_worth_a_change():
    tables = analyse(*sessions(range(3), 150_000, end=100_000, name="coder", model="claude-haiku-4-5"))
    decision, alerts = decided(tables, week := Selection(START, START + timedelta(days=7)))
    assert (decision["action"], decision["reason"], alerts) == ("keep", "small_sum", {})
    assert "under $10 a month" in " ".join(text.report(report(tables, week)).split())
    assert decided(tables)[0]["action"] == "set_trigger", "as a sample of more traffic, they do show a saving"


def test_the_most_urgent_decision_comes_first_and_then_the_most_costly():
    cheap = sessions([0], end=190_000, name="full", model="claude-haiku-4-5")
    tables = analyse(*cheap, *sessions(range(3), name="large"), *sessions(range(3), end=300_000, name="small"))
    assert [decision.agent for decision in report(tables).decisions] == ["full", "large", "small"]
