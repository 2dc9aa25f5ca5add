"""Failed, interrupted and redundant tool calls against context size and compactions."""

import math
from random import Random

import pytest

from building import agent, alerts, analyse, chat, node, report, tool
from sawtooth_reports import text
from sawtooth_reports.wording.json import plain

pytestmark = pytest.mark.slow


def fleet(chance, tasks=16, success=None):
    """`chance` that a tool call fails, from its task's hardness, step, context and steps since a compaction."""

    def task(random):
        hardness, size, since, steps = random.random(), 10_000, math.inf, []
        for step in range(1, 40 + int(60 * hardness)):
            if size > 140_000:
                steps.append(node("compact", {"sawtooth.compaction.kind": "summary"}))
                size, since = 20_000, 1
            steps += chat(size), tool(failed=random.random() < chance(hardness, step, size, since))
            size, since = size + random.randint(2_000, 7_000), since + 1
        return agent(*steps, more={"task.success": random.random() < success} if success else None)

    return analyse(*(task(Random(number)) for number in range(tasks)))


def in_long_contexts(hardness, step, size, since):
    return 0.02 + 0.25 * size / 100_000


def trouble(tables):
    return plain(report(tables))["agents"][0]["trouble"]


def test_hard_tasks_and_late_steps_are_not_blamed_on_the_context_and_the_bound_is_given():
    tables = fleet(lambda hardness, step, *_: 0.2 * hardness + 0.04 * math.log(step))
    found = trouble(tables)
    assert (found["verdict"], found["after_compaction"]["verdict"]) == ("no_rise", "no_rise")
    assert found["low"] < 0 < found["high"] < 0.15
    said = " ".join(text.report(report(tables), detail=True).split())
    assert "tool calls in 16 tasks, the share that goes wrong shows no rise in long contexts (at most +" in said
    assert not {"trigger_too_high", "trigger_too_low"} & set(alerts(tables))


def test_a_rise_with_context_makes_the_trigger_too_high():
    tables = fleet(in_long_contexts)
    found, result = trouble(tables), report(tables)
    assert (found["verdict"], found["low"] < 0.25 < found["high"]) == ("rises", True)
    assert alerts(tables)["trigger_too_high"].reasons == ["trouble"]
    assert (result.decisions[0].action, result.decisions[0].trigger_tokens < 130_000) == ("set_trigger", True)


def test_a_rise_after_compactions_makes_the_trigger_too_low():
    tables = fleet(lambda hardness, step, size, since: 0.02 + 0.4 * (since <= 10))
    found = trouble(tables)
    assert (found["verdict"], found["after_compaction"]["verdict"]) == ("no_rise", "rises")
    assert found["after_compaction"]["change"] == pytest.approx(0.4, abs=0.08)
    assert alerts(tables)["trigger_too_low"].reasons == ["trouble"]


@pytest.mark.parametrize("success", [0.6, 1])
def test_outcomes_outrank_trouble(success):
    result = report(fleet(in_long_contexts, tasks=110, success=success))
    assert result.agents[0].trouble.with_context.verdict == "rises"
    assert result.decisions[0].fault is None


def test_of_two_rises_only_the_larger_blames_the_trigger():
    tables = fleet(lambda hardness, step, size, since: 0.2 * size / 100_000 + 0.75 * (since <= 10), tasks=50)
    found = trouble(tables)
    assert (found["verdict"], found["after_compaction"]["verdict"]) == ("rises", "rises")
    assert {"trigger_too_high", "trigger_too_low"} & set(alerts(tables)) == {"trigger_too_low"}


def test_a_few_tasks_are_too_few():
    assert trouble(fleet(in_long_contexts, tasks=4))["verdict"] == "too_few"
