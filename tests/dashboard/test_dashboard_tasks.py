"""The list of tasks, and the page of one."""

import io
import json
import re
from dataclasses import replace

import pytest

from browsing import LATE, context_of, listed, text, trace_file, visit
from sawtooth_analysis import loading
from sawtooth_analysis.options import Options
from sawtooth_dashboard import app
from sawtooth_dashboard.pages import tasks as tasks_page
from sawtooth_ingest.load import Loader
from sawtooth_reports.words import tokens

pytestmark = pytest.mark.slow


def test_the_list_puts_failures_first_and_can_be_searched(main):
    outcomes = re.findall("Failed|Passed", text(visit(main, "tasks")))
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {"Failed", "Passed"}
    assert len(listed(visit(main, "tasks", search="STEADY 2.0"))) == 11


def test_the_list_is_sorted_and_paged_by_the_url(main, tables, monkeypatch):
    monkeypatch.setattr(tasks_page, "_ROWS", 5)
    dearest = tables.tasks.sort("cost_usd", descending=True)["task_id"]
    assert listed(visit(main, "tasks", sort="-cost", page="2")) == list(dearest[5:10])


def test_a_tasks_trigger_does_not_depend_on_the_filters(main, tables, report):
    task_id = tables.tasks.filter(agent="late").sort("steps")["task_id"][0]
    drawn = (visit(main, "tasks", task=task_id, **only).get("vega_lite_chart")[0] for only in ({}, {"agent": "steady"}))
    whole, filtered = (re.findall(r"trigger \d+k", str(chart.proto)) for chart in drawn)
    assert whole == filtered == [f"trigger {tokens(report.agents[0].policy.fires_at)}"]


def test_a_running_task_is_not_named_after_its_sub_agent_and_its_trace_id_finds_it_later(store, tmp_path):
    request = json.loads(trace_file(tmp_path, replace(LATE, steps=12, subagent_rate=0.3), 1).read_text())
    scope = request["resourceSpans"][0]["scopeSpans"][0]
    spans = sorted(scope["spans"], key=lambda span: int(span["endTimeUnixNano"]))
    subagent = next(n for n, span in enumerate(spans) if span["name"].startswith("invoke_agent"))
    for arrived in (subagent + 1, subagent + 2, len(spans)):
        scope["spans"] = spans[:arrived]
        with Loader(store) as loader:
            loader.read("live", io.BytesIO(json.dumps(request).encode()))
        [(task_id, agent)] = loading.load(store, Options()).tasks.select("task_id", "agent").rows()
        assert agent == "late"
    assert text(visit(app.build(context_of(store)), "tasks", task=spans[0]["traceId"])).startswith(task_id)


def test_a_task_shows_its_largest_step_and_its_compaction(main, tables):
    """3,500 tokens and 1,700 more at each step: step 10 sends 18,800, and step 11 would pass the trigger."""
    task_id = tables.tasks.filter(version="2.0")["task_id"][0]
    said = text(visit(main, "tasks", task=task_id))
    assert "Steps 15 Peak context 19k Compactions 1" in said
    assert "Step 10, the largest" in said
    assert "Context 19k Cached 17k Fresh 1.7k" in said
    assert "A compaction followed, from 19k tokens to 5.5k." in said


def test_a_sub_agents_thread_can_be_drawn(main, tables):
    steps = tables.steps
    task_id, thread = steps.filter(steps["thread"] != "main").select("task_id", "thread").row(0)
    assert "This thread alone" in text(visit(main, "tasks", task=task_id, thread=thread))
