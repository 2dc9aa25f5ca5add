"""Single tasks that thrash or overspend: named, and kept out of the advice."""

from datetime import timedelta
from random import Random

import polars as pl
import pytest

from building import START, agent, alerts, analyse, report, sawing, trace
from sawtooth_analysis.advice.runaways import find_runaways
from sawtooth_analysis.options import Thresholds
from sawtooth_analysis.selection import Selection
from sawtooth_reports import text
from sawtooth_reports.message import message
from sawtooth_reports.wording.json import plain

HOUR = 3_600


def reasons(*tasks):
    """Each task is its cost, or that with its gaps between compactions, or those and whether it still runs."""
    rows, cuts = [], []
    for number, task in enumerate(tasks):
        cost, gaps, running = (*task, False)[:3] if isinstance(task, tuple) else (task, [], False)
        named = {
            "task_id": str(number),
            "trace_ids": [],
            "agent": "a",
            "service": "s",
            "model": "m",
            "running": running,
            "compactions": len(gaps),
            "cost_is_partial": False,
        }
        rows.append(named | {"steps": 20 + sum(gaps), "llm_calls": 50, "cost_usd": float(cost), "input_tokens": 1})
        cuts += [(str(number), "main", "summary", False, sum(gaps[: n + 1])) for n in range(len(gaps))]
    schema = {"task_id": str, "thread": str, "kind": str, "manual": bool, "after_step": int}
    found = find_runaways(pl.DataFrame(rows), pl.DataFrame(cuts, schema, orient="row"), Thresholds())
    return {int(task.task_id): task.reasons for task in found}


USUAL = [1 + number / 20 for number in range(20)]
THRASHES = (1, [2] * 8)


@pytest.mark.parametrize(
    ("tasks", "found"),
    [
        pytest.param([4, *USUAL], {}, id="twice the costliest"),
        pytest.param([6, *USUAL], {0: ["cost"]}, id="three times the costliest"),
        pytest.param([30, 31, 900, *USUAL], {0: ["cost"], 1: ["cost"], 2: ["cost"]}, id="one hides no other"),
        pytest.param([30] * 6 + USUAL, {}, id="a second kind of work"),
        pytest.param([90, *(1.2**n for n in range(20))], {}, id="costs that spread widely"),
        pytest.param([(90, [], True), 1, 1], {}, id="too few others"),
        pytest.param([(90, [], True), *USUAL], {0: ["cost"]}, id="still running"),
        pytest.param([(1, [60] * 9 + [2] * 5), *USUAL], {0: ["thrashing"]}, id="thrashes after a long calm"),
        pytest.param([THRASHES] * 8 + USUAL, {}, id="many thrash"),
        pytest.param([(1, [5] * 8), *[(1, [7] * 8)] * 9], {}, id="the others compact nearly as often"),
        pytest.param([THRASHES], {}, id="the only task"),
        pytest.param([(*THRASHES, True)], {0: ["thrashing"]}, id="the only task, still running"),
    ],
)
def test_what_is_a_runaway(tasks, found):
    assert reasons(*tasks) == found


@pytest.fixture(scope="module")
def tables():
    """Eight healthy tasks, then one that thrashes, then a long one that has not ended."""
    random = Random(1)
    healthy = [trace(sawing(random, 150_000), at=n * HOUR) for n in range(8)]
    thrashing = trace(sawing(random, *[26_000] * 40), at=8 * HOUR)
    endless = trace(agent(*sawing(random, *[150_000] * 12).children), at=12 * HOUR)[1:]
    return analyse(*healthy, thrashing, endless, now=START + timedelta(hours=12.3))


def test_a_runaway_is_named_with_its_cost_and_moves_no_advice(tables):
    finished = tables.finished()
    task_id, cost = finished.tasks.select("task_id", "cost_usd").row(-1)
    found, healthy = report(finished), report(finished.where(pl.col("task_id") != task_id))
    (said,), (unmoved,) = plain(found)["agents"], plain(healthy)["agents"]
    for field in ("recommendation", "trigger_tokens", "floor_tokens", "verdict"):
        assert said[field] == unmoved[field]
    assert (said["runaway_tasks"], said["cost_usd"]) == ([task_id], pytest.approx(unmoved["cost_usd"] + cost))
    assert [alert.rule for alert in found.alerts] == ["runaway_task", *(alert.rule for alert in healthy.alerts)]
    alert = alerts(finished)["runaway_task"]
    assert (alert.severity, alert.reasons, alert.task_ids) == ("warning", ["thrashing"], [task_id])
    assert f"{task_id} cost ${cost:.2f}" in alert.message
    assert "leave out 1 task that ran away" in " ".join(text.report(found).split())


def test_a_running_task_is_held_against_the_period_before(tables):
    assert tables.tasks.filter("running")["agent"].to_list() == ["shop"]  # only its root span names the agent
    found = alerts(tables, Selection(since=START + timedelta(hours=12), agent="coder"))
    assert (found["runaway_task"].severity, found["runaway_task"].reasons) == ("critical", ["cost"])
    assert "is still running" in found["runaway_task"].message
    assert "no_data" in found


def test_a_report_with_only_a_runaway_names_it_first_and_says_what_it_has_cost(tables):
    said = message(report(tables, Selection(since=START + timedelta(hours=12))))
    assert said.title == "Sawtooth: coder: a task is running away. 1 critical alert and 1 warning"
    runaway, no_data = said.alerts
    opening, first, second = said.body({"NEW": [no_data], "ONGOING": [runaway]}, with_decisions=True).split("\n\n")[:3]
    assert opening.startswith(
        f"1 running task has cost ${tables.tasks.filter('running')['cost_usd'].item():.2f} so far."
    )
    assert first.startswith("ONGOING (critical)")
    assert second.startswith("NEW (warning) no task has finished yet")
