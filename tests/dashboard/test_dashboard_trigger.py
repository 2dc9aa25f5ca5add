"""The Trigger page: its sliders and its evidence."""

import html
import json
import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from browsing import STEADY, add, add_sessions, context_of, markup, report_of, text, visit
from sawtooth_analysis import loading
from sawtooth_analysis.advice import health
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_dashboard import app
from sawtooth_reports import wording
from sawtooth_reports.words import dollars, tokens
from transcribing import Claude

pytestmark = pytest.mark.slow


def stops_of(visitor):
    return dict(json.loads(html.unescape(re.findall('data-stops="(.*?)"', markup(visitor.main))[-1])))


def test_the_slider_starts_at_the_recommendation_and_gives_the_reports_figures(main, report):
    advice = report.decisions[0]
    visitor = visit(main, "trigger")
    assert f"All 12 tasks at {tokens(advice.trigger_tokens)}" in text(visitor)
    assert f"Saving {dollars(advice.saving_usd)}" in text(visitor)
    stops = list(stops_of(visitor).values())
    assert f"{tokens(advice.today_tokens)}, as today" in stops
    assert "180k" not in stops  # too near today's 187k to be told from it
    assert "likely $0.00" not in text(visit(main, "trigger", **{"try": str(advice.today_tokens)}))
    other = advice.advice.sweep[1]
    visitor = visit(main, "trigger", **{"try": str(other.trigger_tokens)})
    assert f"All 12 tasks at {tokens(other.trigger_tokens)} {dollars(other.cost_usd)}" in text(visitor)


def test_a_penalty_gives_the_advice_that_the_same_setting_gives(main, two_agents, report):
    options = Options(compaction_penalty_usd=50)
    stated = health.report(loading.load(two_agents, options), Selection(), options, datetime.now(UTC)).decisions[0]
    assert stated.trigger_tokens > report.decisions[0].trigger_tokens
    said = text(visit(main, "trigger", penalty="50"))
    assert (
        f"compaction_penalty_usd = 50 in the settings, the advice would be: {wording.decision.answer(stated)}" in said
    )
    assert f"All 12 tasks at {tokens(stated.trigger_tokens)}" in said


def test_the_slider_gives_the_line_to_type_and_offers_only_what_can_be_set(store):
    add_sessions(store, *(Claude(name).steps(*range(10_000, 180_000, 5_000)) for name in "abc"))
    visitor = visit(app.build(context_of(store)), "trigger", **{"try": "80000"})
    assert min(own.trigger_tokens for own in report_of(store).decisions[0].advice.sweep) < 67_000
    assert min(map(int, stops_of(visitor))) == 70_000  # Claude Code takes nothing under 100k, and fires 33k below
    assert "CLAUDE_CODE_AUTO_COMPACT_WINDOW=113000 Copy All 3 sessions at 80k" in text(visitor)


def test_the_evidence_shows_a_trials_arms(store):
    add(add(store, STEADY, 15), replace(STEADY, version="2.0", trigger_tokens=12_000), 14, seed=2)
    trial = report_of(store).decisions[0].trial
    cost, names = trial.judged["cost_per_task"], wording.changes.names(trial)
    said = text(visit(app.build(context_of(store)), "trigger"))
    assert f"{names[0]}: 15 tasks {names[1]}: 14 tasks" in said
    assert f"Cost per task {dollars(cost.before)} {dollars(cost.after)}" in said
