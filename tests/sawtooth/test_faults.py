"""One fault, in a record or in Sawtooth, does not spread."""

import json
import random
import sys
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from polars.exceptions import PanicException

from building import agent, as_otlp, chat, chats, tool, trace
from sawtooth.notify.scheduling import Job
from sawtooth_analysis import live
from sawtooth_analysis.advice import health
from sawtooth_analysis.options import Options
from sawtooth_ingest.store import Store

ODD_NUMBERS = (0, 1, -1, -(2**31), 2**32 - 1, 2**63 - 1, 2**64 - 1, 4_102_444_800 * 10**9)
ODD_TEXTS = ("", "NaN", "\ud83d", '{"a": "\\ud83d"}', "['\\ud83d']", "\x1b[2J\0", "[" * 5_000, "x" * 70_000)
ODD_FIELDS = (*map(str, ODD_NUMBERS), *ODD_TEXTS, None, [], {}, 1e308, True)
ODD_VALUES = (
    *({"intValue": str(number)} for number in ODD_NUMBERS),
    *({"stringValue": text} for text in ODD_TEXTS),
    *({"doubleValue": number} for number in (1e308, "NaN", 0.5)),
    *({"boolValue": True}, {"arrayValue": {}}, {}, None),
)


def requests(number):
    """The lines of one task, parsed."""
    steps, last = [], 0
    for size in (9_000, 30_000, 60_000, 12_000, 15_000):
        size += number
        more = {
            "gen_ai.response.id": f"resp_{size:012}",
            "gen_ai.usage.total_tokens": size + 20,
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "a"}]}]),
        }
        steps += [chat(size, read=min(last, size - 500), write=400, more=more), tool("read", {"path": size % 3})]
        last = size
    root = agent(*steps, more={"gen_ai.conversation.id": f"task-{number}", "task.success": number % 2 == 0})
    return [json.loads(as_otlp(span)) for span in trace(root, 3_600 * number)]


def spoil(request, rng):
    [resource] = request["resourceSpans"]
    [span] = resource["scopeSpans"][0]["spans"]
    if rng.random() < 0.3:
        span[rng.choice(list(span))] = rng.choice(ODD_FIELDS)
    else:
        rng.choice(span["attributes"] + resource["resource"]["attributes"])["value"] = rng.choice(ODD_VALUES)


def save(name, tasks):
    Path(name).write_text("".join(f"{json.dumps(request)}\n" for task in tasks for request in task))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_spoiling_one_field_of_one_span_leaves_every_other_task_as_it_was(command, seed):
    """Each of many tasks has one field spoilt, and the sound ones beside them must not notice."""
    rng, tasks = random.Random(seed), [requests(number) for number in range(200)]
    save("sound.jsonl", tasks)
    for task in tasks[::2]:
        spoil(rng.choice(task), rng)
    save("spoilt.jsonl", tasks)

    def rows(name):
        assert command("ingest", f"{name}.jsonl", "--store", name)[0] in (0, 2)
        status, output, errors = command("export", "tasks", "--format", "json", "--store", name)
        assert status == 0, errors
        by_id = {row["task_id"]: row for row in json.loads(output)}
        return [by_id[f"task-{number}"] for number in range(1, len(tasks), 2)]

    assert rows("spoilt") == rows("sound")
    status, _, errors = command("report", "--store", "spoilt")
    assert status == 0, errors


@pytest.fixture
def two_agents(command):
    runs = [trace(agent(*chats(900, 1_000), name=name), 60 * n) for n, name in enumerate(("a\x1b[2J", "b"))]
    Path("traces.jsonl").write_text("\n".join(as_otlp(span) for run in runs for span in run))
    command("ingest", "traces.jsonl")


def panic(*_, **__):
    raise PanicException("index out of bounds")


@pytest.mark.usefixtures("two_agents")
def test_a_failure_on_one_agent_leaves_the_others_report(command, monkeypatch):
    decide = health.decide
    monkeypatch.setattr(health, "decide", lambda s, *a, **k: (decide if s.name == "b" else panic)(s, *a, **k))
    status, output, _ = command("report", "--format", "json")
    result = json.loads(output)
    assert (status, [entry["agent"] for entry in result["agents"]]) == (3, ["b"])
    assert "index out of bounds" in result["notes"][0]


@pytest.mark.usefixtures("two_agents")
def test_an_export_cannot_steer_the_terminal_but_a_file_gets_the_names_whole(command, monkeypatch):
    assert "\x1b" in command("export", "tasks")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "a\N{REPLACEMENT CHARACTER}[2J" in command("export", "tasks")[1]


def test_a_panic_reaches_the_dashboard_as_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "Snapshot", panic)
    with Store(tmp_path) as store, pytest.raises(RuntimeError, match="out of bounds"):
        live.LiveAnalysis(store, Options(), UTC).latest()


def test_a_panic_does_not_end_the_scheduler(tmp_path, caplog):
    job = Job("report", "0 8 * * *", ZoneInfo("UTC"), panic, tmp_path / "job.json")
    for day in (1, 2):
        job.tick(datetime(2026, 6, day, 9, tzinfo=UTC))
    assert "will be tried again" in caplog.text
