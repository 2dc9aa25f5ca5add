import asyncio
import json
import subprocess
import sys
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from typer.testing import CliRunner

from sawtooth import instrument
from sawtooth.cli import app

ROOT = Path(__file__).parents[2]


@pytest.fixture
def provider(monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # the global one can be set only once
    return provider


@pytest.fixture
def spans(provider):
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return exporter.get_finished_spans


def python(*arguments):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True)


def mark_everything():
    with instrument.task("agent", conversation_id="c-1", version="2") as task:
        with instrument.compaction("clear", tokens_before=90, trigger_tokens=80, window_tokens=200) as compaction:
            compaction.set_tokens_after(0)
        with instrument.subagent("helper"):
            instrument.note(chars=12)
        task.set_outcome(False)
    return "done"


def test_each_mark_of_the_example_is_counted(tmp_path):
    (tmp_path / "traces.json").write_text(python(ROOT / "examples" / "instrumented_agent.py"))
    store = ("--store", str(tmp_path / "store"))
    assert CliRunner().invoke(app, ["ingest", str(tmp_path / "traces.json"), *store]).exit_code == 0

    def ask(*command):
        return json.loads(CliRunner().invoke(app, [*command, "--format", "json", *store]).stdout)

    [task] = ask("export", "tasks")
    assert (task["task_id"], task["agent"], task["version"]) == ("ticket-1", "order-checker", "1.0")
    assert (task["steps"], task["compactions"], task["subagent_runs"], task["notes"]) == (17, 2, 1, 16)
    assert (task["success"], task["simulated"]) == (True, True)
    compactions = [(each["after_step"], each["kind"], each["evidence"]) for each in ask("export", "compactions")]
    assert compactions == [(6, "summary", "marker"), (12, "summary", "marker")]
    [agent] = ask("report")["agents"]
    assert (agent["trigger_tokens"], agent["window_tokens"]) == (10_000, 200_000)


def test_the_marks_are_the_attributes_that_the_docs_list(spans):
    mark_everything()
    assert {span.name: dict(span.attributes) for span in spans()} == {
        "invoke_agent agent": {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "agent",
            "gen_ai.agent.version": "2",
            "gen_ai.conversation.id": "c-1",
            "task.success": False,
        },
        "compact": {
            "gen_ai.operation.name": "compact",
            "sawtooth.compaction.kind": "clear",
            "sawtooth.compaction.tokens_before": 90,
            "sawtooth.compaction.tokens_after": 0,
            "sawtooth.compaction.trigger_tokens": 80,
            "sawtooth.compaction.window_tokens": 200,
        },
        "invoke_agent helper": {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "helper",
            "sawtooth.subagent": True,
        },
        "create_memory": {"gen_ai.operation.name": "create_memory", "sawtooth.note.chars": 12},
    }
    page = (ROOT / "docs" / "traces.md").read_text()
    assert all(f"`{name}`" in page for span in spans() for name in span.attributes)


def test_it_loads_nothing_heavy_and_needs_no_sdk():
    script = """
import sys
from sawtooth import instrument
with instrument.task("agent") as task:
    task.set_outcome(True)
print([name for name in ("duckdb", "polars", "streamlit", "numpy", "opentelemetry.sdk") if name in sys.modules])
"""
    assert python("-c", script) == "[]\n"


@dataclass(frozen=True)
class Frozen(Exception):
    pass


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("error", [ValueError("too long"), Frozen(), Unprintable(), asyncio.CancelledError()])
def test_an_exception_marks_the_compaction_failed_and_passes_unchanged(spans, error):
    with pytest.raises(type(error)) as caught, instrument.compaction("summary"):
        raise error
    assert caught.value is error
    assert spans()[0].attributes["error.type"] == type(error).__name__
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_a_task_that_raises_has_no_outcome(spans):
    with pytest.raises(ValueError, match="no more"), instrument.task("agent"):
        raise ValueError("no more")
    [span] = spans()
    assert (span.status.is_ok, span.status.description, "task.success" in span.attributes) == (False, "no more", False)


@pytest.mark.parametrize("value", ["false", 0.3e100, -1, float("nan"), np.array([1, 2]), object()])
def test_a_value_that_cannot_be_recorded_is_logged_and_left_out(spans, caplog, value):
    with instrument.task("agent") as task, instrument.compaction(value, tokens_before=value) as compaction:
        compaction.set_tokens_after(value)
        task.set_outcome(value)
    assert [set(span.attributes) - {"gen_ai.operation.name"} for span in spans()] == [set(), {"gen_ai.agent.name"}]
    assert len(caplog.records) == 4


def test_values_of_neighbouring_types_are_recorded(spans):
    kind = Enum("Kind", {"CLEAR": "clear"}, type=str).CLEAR
    with instrument.task("agent", conversation_id=UUID(int=1)) as task:
        task.set_outcome(np.True_)
        with instrument.compaction(kind, tokens_before=np.int64(9), trigger_tokens=0.8 * 200_000):
            pass
    compaction, task = (list(span.attributes.values()) for span in spans())
    assert json.dumps(compaction) == '["compact", "clear", 9, 160000]'
    assert json.dumps(task[2:]) == '["00000000-0000-0000-0000-000000000001", true]'


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_broken_tracing_does_not_reach_the_agent(provider, caplog, hook):
    def fail(*_, **__):
        raise OSError("the exporter is down")

    provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: fail})())
    assert mark_everything() == "done"
    assert "the exporter is down" in caplog.text
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_concurrent_tasks_keep_their_own_marks(spans):
    async def work(number):
        with instrument.task(f"agent-{number}"):
            await asyncio.sleep(0)
            with instrument.subagent(f"helper-{number}"):
                await asyncio.sleep(0)
                instrument.note(chars=number)

    async def both():
        await asyncio.gather(work(1), work(2))

    asyncio.run(both())
    names = {span.context.span_id: span.attributes.get("gen_ai.agent.name") for span in spans()}
    parents = {
        names[span.context.span_id] or span.attributes["sawtooth.note.chars"]: names[span.parent.span_id]
        for span in spans()
        if span.parent
    }
    assert parents == {1: "helper-1", 2: "helper-2", "helper-1": "agent-1", "helper-2": "agent-2"}
