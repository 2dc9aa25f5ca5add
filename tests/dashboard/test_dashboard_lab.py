"""The Lab page."""

import re
from pathlib import Path

import pytest

from browsing import context_of, markup, text, visit
from sawtooth_dashboard import app
from sawtooth_ingest.store import Store
from sawtooth_reports.words import dollars, percent
from sawtooth_samples import lab, lessons
from sawtooth_samples.tactics import ASSUMPTIONS

pytestmark = pytest.mark.slow


@pytest.fixture
def visitor(tmp_path):
    """On the lesson about clearing. Fails the test if the page writes to the store."""
    with Store(tmp_path / "store") as store:
        opened = visit(app.build(context_of(store)), "lab", lesson="clear", tasks="25")
        yield opened
        assert not store.exists()


def run(visitor, **params):
    visitor.query_params.update(params)
    visitor.query_params["run"] = re.search(r"run=(\w+)", markup(visitor.run().main))[1]
    visitor.run()
    assert not visitor.exception
    return text(visitor)


def test_the_lessons_are_those_of_the_manual():
    manual = (Path(__file__).parents[2] / "docs/lab.md").read_text()
    documented = {frozenset(words.split(",")) for words in re.findall(r"\| `(\S+)` \| \d+%", manual)}
    policies = (policy for lesson in lessons.LESSONS.values() for policy in lesson.policies)
    assert {frozenset(policy.words.split(",")) for policy in policies} == documented


def test_a_changed_lesson_gives_the_labs_figures_with_the_assumptions(visitor):
    said = run(visitor, b_summary="2k", b_notes="on", b_pin="on")
    findings = lab.experiment(["clear=8", "trigger=20k,clear=1,summary=2k,pin,notes"], lab.Setup(tasks=25)).findings
    for trial in findings.policies:
        success, cost = (figure.value for figure in trial.figures[:2])
        assert f"{percent(success)} succeed, {dollars(cost)} a task Simulated {trial.policy} " in said
    assert all(assumption in said for assumption in ASSUMPTIONS)
    visitor.query_params["a_trigger"] = "32k"
    assert "succeed," not in text(visitor.run())


def test_too_much_work_is_refused(visitor):
    assert "about 32,000 steps, and this page runs up to 24,000" in run(visitor, tasks="200", steps="80")


def test_a_second_experiment_does_not_start_beside_the_first(visitor):
    with lessons._RUNNING:
        assert "Another experiment is running" in run(visitor)


def test_a_trigger_above_the_window_is_explained(visitor):
    assert "within the window (32k)" in run(visitor, window="32k")
