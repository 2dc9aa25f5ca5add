"""Each framework's window, stock trigger and line, and how the traces overrule them."""

import json
from random import Random

import pytest

from building import agent, analyse, chat, node, report, sawing, trace
from sawtooth_analysis.advice.policy.frameworks import FRAMEWORKS, find_framework
from sawtooth_analysis.advice.policy.window import find_limits
from sawtooth_analysis.advice.setting import can_be_set, setting_for
from sawtooth_analysis.advice.sharing import shared_settings
from sawtooth_analysis.options import Options

pytestmark = pytest.mark.slow


def one_step(name, model, size, provider=None, window=None, scope=""):
    told = {"gen_ai.provider.name": provider, "gen_ai.context.window_size": window}
    step = chat(size, model=model, more={key: value for key, value in told.items() if value})
    return analyse(trace(agent(step, name=name), scope=scope))


def compacting(name, model, trigger, scope=""):
    random = Random(1)
    trees = (sawing(random, trigger, trigger, name=name, model=model) for _ in range(3))
    return analyse(*(trace(tree, at=7_200 * number, scope=scope) for number, tree in enumerate(trees)))


def facts(tables):
    (shared,) = shared_settings(tables, Options())
    return shared.leader.framework, shared.leader.policy, shared.leader.model


@pytest.mark.parametrize(
    ("name", "model", "peak", "trigger", "window", "stock", "highest"),
    [
        ("claude-code", "claude-opus-5-5", 371_000, 371_000, 1_000_000, 367_000, 967_000),
        ("claude-code", "claude-opus-5-5", 103_000, 101_000, 1_000_000, 367_000, 967_000),  # a lowered setting
        ("claude-code", "claude-opus-5-5", 167_000, 167_000, 1_000_000, 367_000, 967_000),
        ("claude-code", "claude-opus-5-5", 520_000, None, 1_000_000, 967_000, 967_000),  # ran on past our belief
        ("claude-code", "claude-opus-5-5", 520_000, 368_000, 1_000_000, 367_000, 967_000),  # until a new release
        ("claude-code", "claude-opus-4-8", 167_000, 167_000, 1_000_000, 967_000, 967_000),
        ("claude-code", "claude-opus-4-6", 167_000, 167_000, 200_000, 167_000, 167_000),  # as some accounts have it
        ("claude-code", "claude-opus-4-6", 414_000, 167_000, 1_000_000, 967_000, 967_000),
        ("claude-code", "claude-opus-4-6", 100_000, 100_000, 1_000_000, 967_000, 967_000),
        ("claude-code", "claude-opus-4-6[1m]", 167_000, 167_000, 1_000_000, 967_000, 967_000),
        ("claude-code", "claude-sonnet-4-5", 90_000, None, 200_000, 167_000, 167_000),
        ("codex", "gpt-6.3-astra", 245_000, 245_000, 258_400, 244_800, 244_800),
        ("codex", "gpt-6.2-sol", 452_000, 452_000, 475_000, 450_000, 450_000),
        ("gemini-cli", "gemini-2.5-pro", 90_000, None, 1_048_576, 524_288, None),
        ("gemini-cli", "gemma-4-31b-it", 90_000, None, 256_000, 128_000, None),
        ("pi", "claude-opus-4-6", 183_000, 183_000, 200_000, 183_616, 183_616),
        ("coder", "claude-sonnet-4-5", 90_000, None, 200_000, None, None),
    ],
)
def test_window_stock_and_highest_trigger(name, model, peak, trigger, window, stock, highest):
    tables = one_step(name, model, peak)
    found = find_limits(model, tables, find_framework(name, tables), trigger, None)
    assert (found.window_tokens, found.stock_tokens, found.highest_tokens) == (window, stock, highest)


def test_a_window_that_the_traces_state_outranks_the_frameworks():
    tables = one_step("codex", "gpt-6.3-astra", 90_000, window=950_000)
    assert find_limits("gpt-6.3-astra", tables, find_framework("codex", tables), None, None)[:3] == (
        950_000,
        "traces",
        900_000,
    )


@pytest.mark.parametrize(("model", "trigger"), [("gpt-6.3-astra", 246_000), ("gpt-6.2-sol", 453_000)])
def test_an_untouched_codex_is_not_too_high(model, trigger):
    assert "trigger_too_high" not in [alert.rule for alert in report(compacting("codex", model, trigger)).alerts]


def test_claude_code_can_be_raised_above_stock_as_far_as_the_window_allows():
    framework, policy, _ = facts(compacting("claude-code", "claude-opus-5-5", 100_000))
    allowed = [can_be_set(framework, policy, trigger) for trigger in (60_000, 67_000, 500_000, 967_000, 980_000)]
    assert allowed == [False, True, True, True, False]


@pytest.mark.parametrize(("trigger", "undo"), [(367_000, "remove it"), (100_000, "put back the value")])
def test_undoing_removes_the_line_only_where_nothing_was_set(trigger, undo):
    assert setting_for(*facts(compacting("claude-code", "claude-opus-5-5", trigger)), 180_000).undo.startswith(undo)


@pytest.mark.parametrize(
    ("provider", "model", "reserve"),
    [("anthropic", "claude-opus-5-5", 850_000), ("openai-codex", "gpt-6.3-astra", 122_000)],
)
def test_pi_reserves_its_own_window_less_the_trigger(provider, model, reserve):
    line = setting_for(*facts(one_step("pi", model, 90_000, provider)), 150_000).line
    assert json.loads(f"{{{line}}}") == {f"{provider}/{model}": {"reserveTokens": reserve}}


@pytest.mark.parametrize(("provider", "model"), [(None, "claude-opus-5-5"), ("ollama", "homemade")])
def test_pi_gets_no_line_without_the_provider_and_the_window(provider, model):
    assert setting_for(*facts(one_step("pi", model, 90_000, provider)), 50_000).line is None


@pytest.mark.parametrize(
    ("scope", "line", "whole"),
    [
        ("opentelemetry.instrumentation.langchain", 'trigger=("tokens", 90_000)', "SummarizationMiddleware(model, {})"),
        ("strands.telemetry.tracer", "context_utilization=90_000", ".when({}, preserve_recent=4)"),
        ("agent_framework", "max_n=90_000", "TruncationStrategy({}, compact_to=30_000,"),
    ],
)
def test_a_line_is_one_argument_and_the_whole_object_is_for_agents_without_one(scope, line, whole):
    setting = setting_for(*facts(one_step("coder", "claude-sonnet-4-5", 150_000, scope=scope)), 90_000)
    assert setting.line == line
    assert whole.format(line) in setting.where


def test_an_agent_that_compacts_is_not_offered_a_new_object():
    tables = compacting("coder", "claude-sonnet-4-5", 150_000, "opentelemetry.instrumentation.langchain")
    assert setting_for(*facts(tables), 90_000).where == "in the agent's SummarizationMiddleware(...)"


@pytest.mark.parametrize(
    "scope", ["opentelemetry.instrumentation.langchain", "openinference.instrumentation.google_adk"]
)
@pytest.mark.parametrize(("kind", "has_line"), [("summary", True), ("truncate", False)])
def test_an_agent_that_only_truncates_is_not_sent_to_a_summariser(scope, kind, has_line):
    cut = node("compact", {"sawtooth.compaction.kind": kind})
    tables = analyse(trace(agent(chat(150_000), cut, chat(20_000)), scope=scope))
    assert (setting_for(*facts(tables), 90_000).line is not None) == has_line


def test_an_agent_framework_agent_that_summarises_is_not_told_to_truncate():
    assert (
        setting_for(*facts(compacting("coder", "claude-sonnet-4-5", 150_000, "agent_framework")), 90_000).line is None
    )


@pytest.mark.parametrize("framework", [each for each in FRAMEWORKS if each.line], ids=lambda each: each.sign)
def test_every_template_can_be_filled(framework):
    _, policy, model = facts(one_step("coder", "claude-sonnet-4-5", 150_000, "anthropic"))
    setting = setting_for(framework, policy, model, 90_000)
    assert setting.line
    assert "{" not in setting.where
