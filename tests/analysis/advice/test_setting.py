"""One answer for each setting, and what to type to get it."""

from dataclasses import replace
from random import Random

import pytest

from building import analyse, report, sawing, simulate, trace
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.whatif import whatif
from sawtooth_analysis.options import Options
from sawtooth_reports.wording.json import plain
from sawtooth_samples import Agent, Tactics

pytestmark = pytest.mark.slow


def tasks(trigger, name="coder", count=4, first=0, scope="", **settings):
    random = Random(trigger)
    triggers, end = ([trigger] * 2, trigger // 2) if trigger else ([], 150_000)
    trees = (sawing(random, *triggers, end=end, name=name, **settings) for _ in range(count))
    return [trace(tree, at=7_200 * (first + number), scope=scope) for number, tree in enumerate(trees)]


def said(*traces, **options):
    return plain(report(analyse(*traces), **options))


def advice(*traces, **options):
    return said(*traces, **options)["agents"][0]["recommendation"]


@pytest.mark.parametrize(
    ("known_by", "line", "offset", "least"),
    [
        ({"scope": "opentelemetry.instrumentation.langchain"}, 'trigger=("tokens", {:_})', 0, 0),
        ({"scope": "pydantic-ai"}, "tokens={:_}", 0, 0),
        ({"name": "claude-code"}, "CLAUDE_CODE_AUTO_COMPACT_WINDOW={}", 33_000, 67_000),
    ],
)  # fmt: skip
def test_the_setting_is_the_one_that_gives_the_trigger_within_the_frameworks_limits(known_by, line, offset, least):
    found = advice(*tasks(158_000, **known_by))
    for choice in (found, found["cautious"]):
        assert least <= choice["trigger_tokens"] <= 140_000
        assert choice["setting_tokens"] == choice["trigger_tokens"] + offset
        assert choice["setting"].endswith(line.format(choice["setting_tokens"]))
    assert (found["where"].startswith("It goes"), found["undo"].startswith("To undo")) == (True, True)


@pytest.mark.parametrize(
    ("known_by", "stated", "typed"),
    [
        ({"scope": "opentelemetry.instrumentation.langchain"}, "100k", lambda trigger: trigger * 2 / 3),
        ({"name": "claude-code"}, "183k", lambda trigger: trigger + 33_000),  # as typed
        ({"name": "claude-code"}, "150k", lambda trigger: trigger + 33_000),  # as it fires
        ({"name": "claude-code"}, "200k", lambda trigger: trigger + 50_000),
        ({"name": "claude-code"}, "100k", lambda trigger: trigger + 33_000),  # it has not taken effect
        ({"scope": "opentelemetry.instrumentation.langchain"}, "50k", lambda trigger: trigger),  # nor has this
        ({"name": "claude-code"}, "500k", lambda trigger: trigger + 33_000),  # the window decides
    ],
)
def test_a_stated_value_corrects_the_setting_and_leaves_the_advice_alone(known_by, stated, typed):
    traces = tasks(150_000, **known_by)
    (health,) = said(*traces, trigger=stated)["agents"]
    found = health["recommendation"]
    assert (found["trigger_tokens"], health["fires_at"]) == (
        advice(*traces)["trigger_tokens"],
        pytest.approx(150_000, rel=0.02),
    )
    assert found["setting_tokens"] == pytest.approx(typed(found["trigger_tokens"]), abs=2_000)
    assert health["verdict"].startswith("Compact at")


@pytest.mark.parametrize(("name", "warns"), [("claude-code", False), ("coder", True)])
def test_a_frameworks_stock_headroom_is_no_warning(name, warns):
    assert ("trigger_too_high" in [alert["rule"] for alert in said(*tasks(167_000, name))["alerts"]]) == warns


@pytest.mark.parametrize(
    ("name", "model", "trigger", "window"),
    [
        ("codex", "gpt-5.4", 232_000, 258_400),
        ("codex", "gpt-5.4", 400_000, 1_050_000),
        ("claude-code", "claude-opus-4-6", 167_000, 200_000),
        ("claude-code", "claude-opus-4-6", 300_000, 1_000_000),
        ("gemini-cli", "gemini-2.5-pro", 100_000, 1_048_576),
    ],
)
def test_the_window_is_the_frameworks_unless_the_traces_disprove_it(name, model, trigger, window):
    assert said(*tasks(trigger, name, count=1, model=model))["agents"][0]["window_tokens"] == window


def test_models_that_share_a_setting_share_one_answer_and_their_compactions():
    found = said(*tasks(232_000, "codex", model="gpt-5.4"), *tasks(0, "codex", first=4, model="gpt-5.5"))
    first, second = (health["recommendation"] for health in found["agents"])
    assert first == second
    assert [(own["tasks"], len(own["models"])) for own in found["decisions"]] == [(8, 2)]
    assert [alert["rule"] for alert in found["alerts"]].count("cheaper_trigger") == 1


def test_models_that_run_side_by_side_under_different_triggers_get_an_answer_each():
    found = said(*tasks(130_000), *tasks(50_000, model="claude-haiku-4-5"))
    assert [health["recommendation"]["models"] for health in found["agents"]] == [
        ["claude-haiku-4-5"],
        ["claude-sonnet-4-5"],
    ]


def test_a_model_that_was_left_behind_with_its_trigger_raises_no_warning():
    found = said(*tasks(190_000, count=3), *tasks(70_000, count=12, first=3, model="claude-opus-4-5"))
    assert "trigger_too_high" not in [alert["rule"] for alert in found["alerts"]]
    assert found["agents"][1]["verdict"].startswith("The agent has moved to claude-opus-4-5")


def test_a_task_or_two_get_no_verdict():
    (health,) = said(*tasks(120_000, count=2))["agents"]
    assert ("at least 3 tasks" in health["verdict"], health["recommendation"]["change"]) == (True, False)


@pytest.mark.parametrize(("success_rate", "verdict"), [(0.9, "Keep 45k"), (0.01, "why most tasks fail")])
def test_a_trigger_never_looks_right_when_nearly_every_task_fails(success_rate, verdict):
    tables = simulate(replace(Agent("simulated", steps=60, trigger_tokens=45_000), success_rate=success_rate), tasks=8)
    assert verdict in plain(report(tables))["agents"][0]["verdict"]


def test_the_model_that_runs_now_leads_even_with_fewer_tasks():
    found = said(*tasks(150_000, count=8), *tasks(60_000, count=5, first=8, model="claude-opus-4-5"))
    assert [(own["models"], own["tasks"]) for own in found["decisions"]] == [(["claude-opus-4-5"], 5)]


def test_a_model_with_few_tasks_follows_the_change_that_another_shows():
    opus = {"name": "claude-code", "model": "claude-opus-4-5"}
    before = *tasks(160_000, "claude-code"), *tasks(160_000, first=0.5, **opus)
    found = said(*before, *tasks(80_000, "claude-code", count=8, first=4), *tasks(80_000, count=2, first=8.5, **opus))
    assert [health["follow_up"]["tasks"] for health in found["agents"]] == [10, 10]


@pytest.mark.parametrize(("trigger", "typed"), [(120_000, "153000"), (190_000, "")])
def test_what_if_gives_a_setting_only_where_one_gives_that_trigger(trigger, typed):
    (outlook,) = plain(whatif(analyse(*tasks(165_000, "claude-code", count=2)), Options(), trigger, Change()))["agents"]
    assert (outlook["setting"] or "").rpartition("=")[2] == typed


def test_clearing_every_few_steps_is_too_low_where_the_tasks_fail():
    tactics = Tactics(keep_tool_results=1)
    tables = simulate(Agent("simulated", growth_tokens=4_000, trigger_tokens=20_000, tactics=tactics), tasks=8)
    assert report(tables).decisions[0].reason == "thrashing"
