"""Outcomes, and what they are allowed to say about the trigger."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from building import START, agent, alerts, analyse, chat, chats, log, report, simulate, tool, trace
from sawtooth_analysis.advice import success
from sawtooth_analysis.options import OutcomeOptions, Thresholds
from sawtooth_ingest.span import Event
from sawtooth_reports import wording
from sawtooth_samples import Agent, run

pytestmark = pytest.mark.slow

FLEET = Agent("simulated", steps=25, growth_tokens=7_000, trigger_tokens=150_000, subagent_rate=0)


def outcomes(*traces, **options):
    tables = analyse(*traces, outcomes=OutcomeOptions(**options))
    return tables.tasks["success"].to_list(), " ".join(map(wording.notes.note, tables.notes))


def graded(score=None, label=None):
    result = {
        "gen_ai.evaluation.name": "correct",
        "gen_ai.evaluation.score.value": score,
        "gen_ai.evaluation.score.label": label,
    }
    return agent(chat(1_000), events=[Event("gen_ai.evaluation.result", 0, result)])


def test_task_success_is_an_outcome_without_any_setting():
    runs = (agent(chat(1_000), more={"task.success": value}) for value in (True, "false", 1, "PASS", None))
    assert outcomes(*runs) == ([True, False, True, True, None], "")


def test_a_sub_agents_success_is_not_the_tasks():
    helper = tool("ask", None, agent(chat(500), name="scout", more={"task.success": True}))
    assert outcomes(agent(chat(1_000), helper))[0] == [None]


def test_span_status_is_an_outcome_only_when_asked():
    runs = agent(chat(1_000), failed=True), agent(chat(1_000))
    assert (outcomes(*runs)[0], outcomes(*runs, from_status=True)[0]) == ([None, None], [False, True])


def test_an_evaluation_passes_at_the_mark():
    assert outcomes(graded(0.9), graded(0.7), graded(0.2), evaluation="correct", pass_mark=0.7)[0] == [
        True,
        True,
        False,
    ]
    assert outcomes(graded(label="pass"), graded(label="fail"), evaluation="correct")[0] == [True, False]


def test_a_score_without_a_pass_mark_gets_a_message_not_a_guess():
    found, note = outcomes(graded(4), graded(1), evaluation="correct")
    assert found == [None, None]
    assert "pass_mark under [outcomes]" in note


def test_a_misnamed_evaluation_gets_the_names_that_there_are():
    assert "The traces hold: correct" in outcomes(graded(1), evaluation="corect")[1]


def test_an_evaluation_logged_later_finds_its_task_by_the_response():
    result = {"gen_ai.evaluation.name": "correct", "gen_ai.evaluation.score.value": 1.0, "gen_ai.response.id": "r"}
    spans = [*trace(agent(chat(1_000, more={"gen_ai.response.id": "r"}))), log("gen_ai.evaluation.result", result, 900)]
    assert outcomes(spans, evaluation="correct")[0] == [True]


@pytest.mark.parametrize(("successes", "tasks"), [(0, 1), (1, 1), (3, 10), (121, 230), (0, 40)])
def test_the_interval_is_wilsons(successes, tasks):
    assert success.wilson(successes, tasks) == pytest.approx(binomtest(successes, tasks).proportion_ci(method="wilson"))


def test_buckets_are_by_final_and_by_peak_context():
    runs = [
        agent(*chats(*sizes), more={"task.success": won})
        for *sizes, won in ((150_000, 20_000, False), (9_000, 20_000, True))
    ]
    (health,) = report(analyse(*runs, agent(chat(30_000)))).agents
    assert [(b.basis, b.from_tokens, b.to_tokens, b.tasks, b.successes) for b in health.success_by_context] == [
        ("final", 20_000, 40_000, 2, 1),
        ("peak", 20_000, 40_000, 1, 1),
        ("peak", 140_000, 160_000, 1, 0),
    ]


def assess(settings, tasks, seed=0):
    columns = ("success", "steps", "compactions", "growth_tokens", "final_context_tokens", "peak_context_tokens")
    ran = run(settings, tasks=tasks, seed=seed, start=START, days=7)
    return success.assess(pl.DataFrame([{c: getattr(task, c) for c in columns} for task in ran]), Thresholds())


def test_difficulty_alone_fools_the_buckets_but_not_the_test():
    tests = [assess(FLEET, 400, seed) for seed in range(8)]
    assert all(test.falls_with_context for test in tests)
    assert sum(test.context.is_harm or test.compaction.is_harm for test in tests) <= 1


@pytest.mark.parametrize("chance", [lambda steps: expit(3 - steps / 30), lambda steps: 0.95 - 0.005 * steps])
def test_the_trigger_is_not_blamed_whatever_shape_the_effect_of_length_has(chance):
    blamed = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        steps = rng.integers(10, 150, 600)
        growth = rng.normal(2_500 * steps, 1_300 * np.sqrt(steps)).astype(int)
        tasks = pl.DataFrame(
            {
                "success": rng.random(600) < chance(steps),
                "steps": steps,
                "growth_tokens": growth,
                "compactions": growth // 90_000,
                "final_context_tokens": 10_000 + growth % 90_000,
                "peak_context_tokens": 10_000 + np.minimum(growth, 90_000),
            }
        )
        test = success.assess(tasks, Thresholds())
        blamed += test.context.is_harm + test.compaction.is_harm
    assert blamed <= 3


def test_too_few_tasks_are_said_with_the_number_needed():
    test = assess(FLEET, 60)
    assert (test.status, test.context) == ("too_few", None)
    assert 100 < test.tasks_needed < 2_000
    assert f"{test.tasks_needed:,}" in wording.success.message(test)


def test_where_nothing_compacts_the_trigger_is_not_blamed():
    found = alerts(simulate(replace(FLEET, steps=8, growth_tokens=2_000, difficulty_harm=2), tasks=200))
    assert set(found) == {"long_tasks_fail"}
    assert "cannot tell a large context from a long task" in found["long_tasks_fail"].message


def test_harm_from_context_makes_the_trigger_too_high():
    result = report(simulate(replace(FLEET, context_harm=3, success_rate=0.95), tasks=250))
    found, (health,) = {alert.rule: alert for alert in result.alerts}, result.agents
    assert health.advised_tokens <= health.success_test.split_tokens
    assert (found["trigger_too_high"].reasons, "long_tasks_fail" in found) == (["success"], False)


def test_harm_from_compactions_makes_the_trigger_too_low():
    found = alerts(simulate(replace(FLEET, trigger_tokens=60_000, compaction_harm=2, success_rate=0.99), tasks=400))
    assert (found["trigger_too_low"].reasons, "trigger_too_high" in found) == (["success"], False)
