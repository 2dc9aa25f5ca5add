"""Which falls show a trigger, and which trigger is in force today."""

from random import Random
from zoneinfo import ZoneInfo

import pytest

from building import NOW, agent, alerts, analyse, chat, node, refused, report, sawing
from sawtooth_analysis.advice import health
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_reports import documents
from sawtooth_reports.wording.json import plain

pytestmark = pytest.mark.slow


def fleet(*triggers, **settings):
    """One task for each trigger. With None it runs on to 180k."""
    random = Random(1)
    return analyse(
        *(
            sawing(random, *([trigger] * 2 if trigger else []), end=40_000 if trigger else 180_000, **settings)
            for trigger in triggers
        )
    )


def said(tables, **options):
    (only,) = plain(report(tables, **options))["agents"]
    return only


@pytest.mark.parametrize("canaries", [(20, 21, 22), (3, 11, 22)])
def test_a_few_canary_tasks_do_not_silence_the_warning_about_the_rest(canaries):
    tables = fleet(*(62_000 if number in canaries else 190_000 for number in range(23)))
    found = said(tables)
    assert (found["trigger_tokens"], found["follow_up"]) == (pytest.approx(190_000, rel=0.03), None)
    assert alerts(tables)["trigger_too_high"].reasons == ["headroom"]
    assert any("3 tasks ran under a second trigger: 6" in note for note in found["notes"])


def test_a_trigger_that_comes_back_after_a_spell_of_another_is_in_force():
    found = said(fleet(*[155_000] * 14, *[100_000] * 6, *[155_000] * 5))
    assert (found["trigger_tokens"], found["follow_up"]["tasks"]) == (pytest.approx(155_000, rel=0.02), 5)


def test_machines_that_change_over_on_different_days_make_one_change():
    tables = fleet(*[150_000] * 6, 70_000, 150_000, 70_000, 70_000, 150_000, *[70_000] * 9)
    found = said(tables)
    assert (found["follow_up"]["from_tokens"], found["trigger_tokens"]) == pytest.approx((150_000, 70_000), rel=0.04)
    assert found["follow_up"]["tasks"] == 12
    assert report(tables).agents[0].policy.peak_context_tokens < 75_000


@pytest.mark.parametrize("seed", range(3))
def test_of_two_triggers_side_by_side_the_higher_is_judged(seed):
    arms = [190_000, 70_000] * 8
    Random(seed).shuffle(arms)
    found = said(fleet(*arms))
    assert (found["trigger_tokens"], found["follow_up"]) == (pytest.approx(190_000, rel=0.03), None)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("marked", [False, True])
def test_compactions_at_scattered_sizes_show_no_trigger(seed, marked):
    random = Random(seed)
    tasks = [
        sawing(random, random.uniform(50_000, 170_000), end=random.uniform(30_000, 180_000), marked=marked)
        for _ in range(14)
    ]
    found = said(analyse(*tasks))
    assert (found["trigger_tokens"], found["trigger_source"]) == (None, "irregular")


def test_falls_at_one_size_that_most_other_tasks_pass_show_no_trigger():
    assert said(fleet(*[None, None, None, 100_000] * 3))["trigger_tokens"] is None


@pytest.mark.parametrize(("wait", "trigger"), [(0, pytest.approx(120_000, rel=0.04)), (12 * 3_600, None)])
def test_unmarked_falls_after_a_pause_show_no_trigger(wait, trigger):
    assert said(fleet(*[120_000] * 3, marked=False, wait=wait))["trigger_tokens"] == trigger


def test_one_unmarked_fall_is_too_weak():
    assert said(analyse(sawing(Random(1), 120_000, marked=False)))["trigger_tokens"] is None


def test_the_window_of_a_fallback_model_is_not_the_agents():
    too_long = refused("prompt is too long: 260000 tokens > 200000 maximum", model="claude-sonnet-4-5")
    steps = chat(250_000, model="claude-opus-4-6"), too_long, node("compact"), chat(50_000, model="claude-opus-4-6")
    assert said(analyse(agent(*steps)))["window_tokens"] == 1_000_000


def test_the_window_is_the_most_input_that_the_model_takes():
    assert said(analyse(agent(chat(9_000, model="gpt-5"))))["window_tokens"] == 272_000


def test_a_changed_trigger_is_reported_in_any_time_zone():
    tables = fleet(*[150_000] * 5, *[70_000] * 5)
    found = health.report(tables, Selection(zone=ZoneInfo("America/Los_Angeles")), Options(), NOW)
    assert plain(found)["agents"][0]["follow_up"]["changed_at"] == "2026-05-31T22:00:00-07:00"
    assert "on 2026-05-31" in documents.render(found, tables, "html")


@pytest.mark.parametrize("other", [None, 190_000])
def test_a_second_policy_that_is_too_high_raises_the_alert(other):
    tables = fleet(*[other, 60_000, 60_000] * 4)
    assert said(tables)["trigger_tokens"] == pytest.approx(60_000, rel=0.04)
    assert "4 tasks under a second policy" in alerts(tables)["trigger_too_high"].message


def test_a_second_change_is_followed_up_against_the_trigger_just_before():
    found = said(fleet(*[160_000] * 8, *[100_000] * 6, *[60_000] * 6))["follow_up"]
    assert (found["from_tokens"], found["to_tokens"]) == pytest.approx((100_000, 60_000), rel=0.06)


def test_stating_a_new_trigger_confirms_the_few_tasks_that_show_it():
    found = said(fleet(*[160_000] * 8, 60_000, 60_000), trigger="60k")
    assert (found["fires_at"], found["follow_up"]["tasks"]) == (60_000, 2)


def test_an_agent_whose_trigger_was_removed_borrows_from_its_earlier_compactions():
    assumed = report(fleet(*[60_000] * 5, *[None] * 5)).decisions[0].advice.assumptions
    assert (assumed.has_other_tasks, assumed.floor_tokens) == (True, pytest.approx(21_000, abs=1_500))


def test_compactions_at_no_one_size_are_no_misfit_of_the_replay():
    random = Random(1)
    tasks = (sawing(random, *(random.uniform(50_000, 170_000) for _ in range(3))) for _ in range(10))
    (found,) = report(analyse(*tasks)).decisions
    assert (found.policy.trigger_tokens, found.advice.modelling_error) == (None, pytest.approx(0, abs=0.02))


def test_huge_results_that_set_the_trigger_off_from_far_below_show_no_second_trigger():
    def task(random):
        size, steps = 10_000, []
        for _ in range(45):
            steps.append(chat(size))
            size += random.randint(60_000, 140_000) if random.random() < 0.02 else random.randint(1_000, 5_000)
            if size > 150_000:
                steps.append(node("compact", {"sawtooth.compaction.kind": "summary"}))
                size = 15_000
        return agent(*steps)

    (decision,) = report(analyse(*map(task, map(Random, range(120))))).decisions
    assert (decision.tasks, decision.trial, decision.today_tokens) == (120, None, pytest.approx(150_000, rel=0.01))
