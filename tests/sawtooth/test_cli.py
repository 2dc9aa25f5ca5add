"""The commands and the Python API, as a user runs them."""

import csv
import gzip
import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import zstandard
from polars.testing import assert_frame_equal

import sawtooth
from building import START, agent, chat, tool, trace
from format_samples import Pipe
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from sawtooth_samples import Agent, run, write

HIGH = Agent("high", steps=90, steps_spread=0.1, growth_tokens=3_000, trigger_tokens=175_000)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Three tasks of each of two agents, which end on 1 to 3 June."""
    folder = tmp_path_factory.mktemp("traces")
    for settings in (HIGH, replace(HIGH, name="fine", trigger_tokens=50_000)):
        write(folder / f"{settings.name}.jsonl", settings, run(settings, tasks=3, seed=1, start=START, days=3))
    return folder


@pytest.fixture(scope="module")
def store_of_traces(traces, tmp_path_factory):
    sawtooth.ingest(traces, store=(folder := tmp_path_factory.mktemp("store")))
    return folder


@pytest.fixture
def loaded(store_of_traces, tmp_path):
    """The default store holds the traces."""
    shutil.copytree(store_of_traces, tmp_path / ".sawtooth")


@pytest.fixture
def answer(command):
    def parse(*words):
        status, output, errors = command(*words, "--format", "json")
        assert status == 0, errors
        return json.loads(output)

    return parse


def test_loading_twice_changes_nothing(command, answer, traces):
    assert command("ingest", traces)[0] == 0
    first = answer("export", "steps")
    assert "; 0 new" in command("ingest", traces)[1]
    assert answer("export", "steps") == first
    assert len(answer("export", "tasks")) == 6


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_standard_input_is_read(pack, traces, command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=Pipe(pack((traces / "high.jsonl").read_bytes()))))
    assert command("ingest", "-")[0] == 0
    assert len(sawtooth.load().tasks) == 3


def test_a_damaged_record_is_named_and_the_rest_is_stored(command, answer, traces):
    Path("bad.jsonl").write_bytes(
        b'{"resourceSpans": []}\n{"resourceSpans": [oops\n' + (traces / "high.jsonl").read_bytes()
    )
    status, _, errors = command("ingest", "bad.jsonl")
    assert (status, "bad.jsonl, line 2" in errors, len(answer("export", "tasks"))) == (2, True, 3)


def test_an_unfinished_last_line_is_only_a_warning(command, answer, traces):
    Path("live.jsonl").write_bytes((traces / "high.jsonl").read_bytes() + b'{"resourceSpans": [{"reso')
    status, _, errors = command("ingest", "live.jsonl")
    assert (status, "live.jsonl, line" in errors, len(answer("export", "tasks"))) == (0, True, 3)


def test_a_report_that_could_not_read_every_file_does_not_read_as_healthy(command, traces):
    Path("grades.csv").write_text("task_id,success\nt1,true\n")
    status, output, errors = command("report", traces / "fine.jsonl", "grades.csv")
    assert (status, "the report is incomplete" in output, "`sawtooth outcomes`" in errors) == (2, True, True)


def test_a_store_among_the_traces_is_not_read_as_traces(command, traces):
    Path("all").mkdir()
    Path("all/fine.jsonl").write_bytes((traces / "fine.jsonl").read_bytes())
    assert command("ingest", "all", "--store", "all/store")[0] == 0
    Path("all/store/schedules.json").write_text('{"weekly": 1}')
    assert command("ingest", "all", "--store", "all/store")[0] == 0


def test_a_period_in_the_future_does_not_run_backwards(answer, loaded):
    result = answer("report", "--since", "2099-01-01")
    assert result["since"] <= result["until"]


def test_a_report_on_files_leaves_no_store(answer, traces):
    result = answer("report", traces)
    assert (result["schema_version"], [a["agent"] for a in result["agents"]]) == (1, ["fine", "high"])
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("name", "flags", "status"),
    [("high", [], 0), ("high", ["--fail-on", "warning"], 1), ("high", ["--fail-on", "critical"], 0), ("fine", ["--fail-on", "warning"], 0)],
)  # fmt: skip
def test_fail_on_sets_the_exit_status(command, traces, name, flags, status):
    ended, output, _ = command("report", traces / f"{name}.jsonl", *flags)
    assert (ended, "WARNING  high: Compact at" in output) == (status, name == "high")


@pytest.mark.slow
def test_settings_are_by_agent_and_flags_overrule_them(answer, loaded):
    Path("sawtooth.toml").write_text('[agents.high]\nwindow = "400k"\n')
    assert [a["window_tokens"] for a in answer("report")["agents"]] == [200_000, 400_000]
    assert [a["window_tokens"] for a in answer("report", "--window", "1m")["agents"]] == [1_000_000] * 2


def test_periods_tile_and_are_read_in_the_time_zone(answer, loaded):
    early, late = (
        answer("export", "tasks", flag, "2026-06-03", "--timezone", "Asia/Tokyo") for flag in ("--until", "--since")
    )
    assert len(early) + len(late) == 6
    assert max(t["ended_at"] for t in early) < "2026-06-03" < min(t["ended_at"] for t in late)
    assert late[0]["ended_at"].endswith("+09:00")


def test_an_outcomes_file_overrules_the_traces_and_says_what_matched(command, answer, loaded):
    tasks = answer("export", "tasks")
    rows = "".join(f"{t['trace_ids'][0].upper()};{'no' if t['success'] else 'Yes'}\n" for t in tasks)
    Path("grades.csv").write_text(f"Grades\n\nTrace ID;Success\n{rows}{'f' * 32};pass\n")
    assert "6 matched a task, and 1 matched no task" in command("outcomes", "grades.csv")[1]
    assert [t["success"] for t in answer("export", "tasks")] == [not t["success"] for t in tasks]
    assert "Removed 7 outcomes" in command("outcomes", "--remove", "all")[1]
    assert answer("export", "tasks") == tasks


def test_tasks_can_be_compared_by_any_attribute(answer):
    runs = [
        trace(agent(chat(1_000 + n + 9_000 * (n % 2)), more={"exp.arm": "ab"[n % 2]}), at=60 * n) for n in range(20)
    ]
    with Store(Path(".sawtooth")) as store:
        store.add(to_rows(span for spans in runs for span in spans))
    (contrast,) = answer("compare", "--by", "exp.arm")["agents"]
    assert {m["name"]: m["verdict"] for m in contrast["metrics"]}["cost_per_task"] == "worse"


def test_text_from_traces_stays_text_in_a_spreadsheet_and_a_terminal(command):
    with Store(Path(".sawtooth")) as store:
        store.add(to_rows(trace(agent(chat(1_000), tool("@SUM(A1)"), name="=cmd|\x1b[2J[bold]"))))
    assert next(csv.DictReader(io.StringIO(command("export", "tool_calls")[1])))["tool"] == "'@SUM(A1)"
    assert "=cmd|\N{REPLACEMENT CHARACTER}[2J[bold]" in command("report")[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ingest", "nowhere"], "no file or folder nowhere"),
        (["outcomes", "nowhere.csv"], "no file nowhere.csv"),
        (["report", "--since", "01/02/2026"], "is not a time"),
        (["report", "--since", "2026-06-02", "--until", "2026-06-02"], "period is empty"),
        (["report", "--window", "big"], "not a token count"),
        (["report", "--timezone", "Mars"], "not a time zone"),
        (["report", "--settings", "nowhere.toml"], "nowhere.toml"),
        (["report", "--output", "weekly.pdf"], ".html"),
        (["whatif", "--trigger", "lots"], "not a token count"),
        (["compare", "--by", "version", "--split", "7d"], "not both"),
        (["export", "spans"], "tasks"),
        (["export", "tasks", "--output", "no/where.csv"], "no folder no"),
    ],
)
def test_a_mistake_gets_status_2_and_its_cause(command, words, cause):
    status, _, errors = command(*words)
    assert (status, cause in errors, "Traceback" in errors) == (2, True, False), errors


def test_a_misspelt_setting_is_named(command):
    Path("sawtooth.toml").write_text("[agents.coder]\nwindw = 5\n")
    status, _, errors = command("report")
    assert (status, "windw" in errors) == (2, True)


@pytest.mark.parametrize("words", [["whatif"], ["compare"], ["doctor"], ["export", "compactions"], ["report"]])
def test_reading_without_a_store_says_so_and_makes_none(command, words):
    status, _, errors = command(*words)
    assert (status, "no store in .sawtooth" in errors, list(Path().iterdir())) == (0, True, [])


@pytest.mark.slow
def test_the_python_api_gives_what_the_commands_give(command, answer, traces):
    assert sawtooth.ingest(traces) > 1_000
    analysis = sawtooth.load(agent="high")
    command("export", "compactions", "--agent", "high", "--output", "out.parquet")
    assert_frame_equal(pl.read_parquet("out.parquet"), analysis.compactions)
    assert analysis.whatif("40%") == answer("whatif", "--trigger", "80k", "--agent", "high")
    assert analysis.report()["agents"] == answer("report", "--agent", "high")["agents"]
    assert analysis.doctor() == answer("doctor", "--agent", "high")


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["whatif"], "Compact at"),
        (["whatif", "--trigger", "80k", "--summary", "4k"], "At 80k: $"),
        (["compare", "--split", "2026-06-02"], "too few"),
        (["doctor"], "lack captured messages"),
    ],
)
def test_each_command_speaks_text(command, loaded, words, line):
    assert line in command(*words)[1]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sawtooth", "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"duckdb", "polars", "streamlit", "pyarrow"}
