"""The Compare page."""

import json
from dataclasses import replace

import pytest

from browsing import LATE, START, STEADY, add, context_of, text, visit
from sawtooth_dashboard import app

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("params", [{}, {"by": "date", "split": "2026-03-08"}, {"version": "2.0"}])
def test_compare_opens_on_the_agent_that_has_two_versions(main, params):
    said = text(visit(main, "compare", **params))
    before, after = ("before 2026-03-08", "from 2026-03-08") if "by" in params else ("version 1.0", "version 2.0")
    assert f"steady on claude-sonnet-4-5 · {before} (10 tasks), then {after} (11)" in said
    assert "Compactions per task 0.00 1.00 +1.00 to +1.00 Worse" in said


def test_two_agents_can_be_compared(main):
    assert "late (12 tasks), then steady (21)" in text(visit(main, "compare", of="late", by="agent"))


def test_compare_opens_on_the_two_models_that_have_enough_tasks(store):
    add(store, replace(STEADY, model="claude-opus-4-5"), 1, seed=3, start=START.replace(day=20))
    add(add(store, STEADY, 10), replace(STEADY, model="claude-haiku-4-5"), 10, seed=2, start=START.replace(day=9))
    said = text(visit(app.build(context_of(store)), "compare"))
    assert "Cost per task fell from $" in said
    assert "claude-sonnet-4-5 (10 tasks), then claude-haiku-4-5 (10)" in said


def scales_of(visitor):
    """The ends of the axes of each chart's first layer."""
    charts = (json.loads(chart.proto.spec)["layer"][0]["encoding"] for chart in visitor.get("vega_lite_chart"))
    return [[own[axis]["scale"]["domain"][1] for axis in "xy"] for own in charts]


def test_compare_draws_both_sides_to_one_scale_though_the_model_and_its_window_changed_too(store):
    later = replace(STEADY, version="2.0", model="home-made", steps=20)
    add(
        add(store, replace(LATE, name="steady", steps=25, steps_spread=0), 2),
        later,
        2,
        seed=2,
        start=START.replace(day=9),
    )
    visitor = visit(app.build(context_of(store)), "compare")
    assert "steady · version 1.0 (2 tasks), then version 2.0 (2) Simulated The model changed too" in text(visitor)
    assert scales_of(visitor) == [[25, 216_000]] * 2


def test_compare_draws_the_tasks_of_a_side_that_ran_under_an_earlier_trigger(store):
    add(store, replace(STEADY, steps=30, trigger_tokens=36_000), 5)
    add(store, replace(STEADY, steps=25), 5, seed=2, start=START.replace(day=9))
    add(store, replace(STEADY, version="2.0"), 1, seed=3, start=START.replace(day=16))
    [(steps, context), _] = scales_of(visit(app.build(context_of(store)), "compare", by="version"))
    assert steps == 30
    assert context > 34_000
