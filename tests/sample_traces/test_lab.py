import json
import os
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
import pytest
import typer
from typer.testing import CliRunner

import sawtooth
from sawtooth.cli.lab import simulate
from sawtooth_ingest.errors import InputError
from sawtooth_samples import Agent, Tactics, run, write_runs
from sawtooth_samples.lab import Setup, experiment

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("SAWTOOTH_LAB_SEED", "1"))  # the lessons should hold at any
app = typer.Typer()
app.command()(simulate)


def trials(*policies, **setup):
    return experiment(policies, Setup(seed=SEED, **setup)).findings.policies


def figure(trial, name):
    return next(each.value for each in trial.figures if each.name == name)


def verdict(trial, name):
    return next(each.verdict for each in trial.changes if each.name == name)


def printed(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False).stdout


def test_pinning_the_task_repairs_a_sliding_window_whose_facts_are_noted():
    unpinned, pinned, pinned_only = trials("truncate,notes", "truncate,notes,pin", "truncate,pin", tasks=30)
    assert figure(unpinned, "success_rate") < 0.1
    assert figure(pinned, "success_rate") > 0.75
    assert verdict(pinned, "success_rate") == "better"
    # Alone, it saves the instruction but not the facts that slid out.
    assert unpinned.failures["lost_instruction"] > 27
    assert pinned_only.failures["lost_instruction"] == 0
    assert pinned_only.failures["lost_fact"] > 15


def test_64k_with_a_good_summary_is_cheaper_than_200k_and_no_less_successful():
    late, early = trials("trigger=200k,summary=3k,pin", "trigger=64k,summary=3k,pin", tasks=150)
    assert verdict(early, "cost_per_task") == "better"
    assert figure(early, "cost_per_task") < 0.85 * figure(late, "cost_per_task")
    assert figure(early, "success_rate") >= figure(late, "success_rate")


def test_notes_repair_a_weak_summariser_more_cheaply_than_a_larger_budget():
    weak, noted, larger = trials("summary=300,pin", "summary=300,pin,notes", "summary=3k,pin", tasks=60)
    assert figure(weak, "success_rate") < 0.5
    for repaired in (noted, larger):
        assert verdict(repaired, "success_rate") == "better"
        assert figure(repaired, "success_rate") > 0.75
    extra = [figure(trial, "cost_per_task") - figure(weak, "cost_per_task") for trial in (noted, larger)]
    assert 0 < extra[0] < extra[1] / 2


def test_clearing_too_hard_causes_refetching():
    gentle, hard = trials("clear=8,trigger=64k", "clear=1,trigger=20k", tasks=30)
    assert verdict(hard, "repeated_call_rate") == "worse"
    assert figure(hard, "repeated_call_rate") > 1.5 * figure(gentle, "repeated_call_rate")


def test_the_analysis_finds_what_each_tactic_did(tmp_path):
    base = Agent("simulated", growth_tokens=4_000, trigger_tokens=64_000)
    agents = [
        replace(base, name="truncate", tactics=Tactics(truncate=True, notes=True, retrieval=True)),
        replace(base, name="clear", tactics=Tactics(keep_tool_results=2)),
        replace(base, name="summary", trigger_tokens=20_000, tactics=Tactics(summarise=True, subagents=True)),
    ]
    start = datetime(2026, 12, 1, tzinfo=UTC)
    runs = [(agent, list(run(agent, tasks=4, seed=1, start=start, days=1))) for agent in agents]
    write_runs(tmp_path / "traces.binpb", runs, evidence="instrumented")
    sawtooth.ingest(tmp_path / "traces.binpb", store=tmp_path / "store")
    found = sawtooth.load(tmp_path / "store")

    columns = ["task_id", "steps", "input_tokens", "compactions", "repeated_tool_calls", "subagent_runs", "notes"]
    truth = [tuple(getattr(task, column) for column in columns) for _, tasks in runs for task in tasks]
    assert sorted(found.tasks.select(columns).rows()) == sorted(truth)
    kinds = found.compactions.join(found.tasks, on="task_id").select("agent", "kind").unique().rows()
    assert sorted(kinds) == [("clear", "clear"), ("summary", "summary"), ("truncate", "truncate")]


def test_the_summary_is_labelled_and_judged_and_leaves_the_store_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAWTOOTH_STORE", str(tmp_path / "store"))
    text = printed("Truncate, Notes", "truncate+notes+pin", "--tasks", 10, "--steps", 20, "--trigger", "10%")
    assert text.startswith("Simulated, not measured")
    assert "\nAssumptions\n" in text
    figures, _, judged = (line.split() for line in text.splitlines() if line.startswith("  truncate,notes,pin"))
    assert (figures[1], judged[1]) == ("20k", "better")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["traces.jsonl", "traces.binpb.gz"])
def test_the_traces_that_it_writes_give_the_same_figures(tmp_path, name):
    result = json.loads(printed("summary=1,500", "--tasks", 3, "--format", "json", "--output", tmp_path / name))
    assert (result["simulated"], result["setup"]["trigger"], bool(result["assumptions"])) == (True, 64_000, True)
    sawtooth.ingest(tmp_path / name, store=tmp_path / "store")
    [agent], [trial] = sawtooth.load(tmp_path / "store").report()["agents"], result["policies"]
    assert (agent["agent"], agent["simulated"], agent["trigger_tokens"]) == (trial["agent"], True, 64_000)
    reported = {each["name"]: each["value"] for each in agent["figures"]}
    assert all(each["value"] == pytest.approx(reported[each["name"]]) for each in trial["figures"])


def test_a_seed_gives_the_same_tasks_in_any_process():
    script = """
from datetime import UTC, datetime
from sawtooth_samples import Agent, Tactics, run
tactics = Tactics(summarise=True, notes=True, retrieval=True)
agent = Agent("simulated", trigger_tokens=20_000, summary_tokens=100, tactics=tactics)
print(list(run(agent, tasks=20, seed=1, start=datetime(2026, 12, 1, tzinfo=UTC), days=1)))
"""
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": order})
        for order in "12"
    }
    assert len(outputs) == 1


def test_an_unknown_model_has_no_cost():
    assert "No price is known for the model 'acme-1'" in printed("--model", "acme-1", "--tasks", 1)


def test_the_tables_hold_every_policys_tasks():
    result = experiment(["none", "subagents"], Setup(tasks=2, steps=17))
    has_runs = result.tables.tasks.select("agent", pl.col("subagent_runs") > 0).sort("agent").rows()
    plain, delegating = (trial.agent for trial in result.findings.policies)
    assert has_runs == [(plain, False)] * 2 + [(delegating, True)] * 2


@pytest.mark.parametrize(
    ("policies", "setup", "message"),
    [
        (["sumary"], {}, "'sumary' in 'sumary' is no part of a policy"),
        ([""], {}, "no part of a policy"),
        (["summary=big"], {}, "not a token count"),
        (["summary="], {}, "needs a size"),
        (["clear=0"], {}, "number of tool results to keep"),
        (["pin=1"], {}, "takes no size"),
        (["summary=1k,summary=2k"], {}, "summary twice"),
        (["none,pin"], {}, "cannot be combined"),
        (["trigger=64k,notes"], {}, "nothing to do at it"),
        (["summary=8k,trigger=10k"], {}, "above what a compaction leaves"),
        (["truncate"], {"window": "32k"}, "within the window"),
        (["summary", "summary=2k"], {}, "given twice"),
        ([f"clear={keep}" for keep in range(1, 12)], {}, "policies must be a count from 1 to 10"),
        (["none"], {"tasks": 0}, "from 1 to 5,000"),
        (["none", "truncate"], {"tasks": 10**9}, "from 1 to 2,500"),
        (["none"], {"steps": 0}, "steps must be a count from 10 to 1,000"),
        (["none"], {"window": "50%"}, "window must be a count"),
        (["none"], {"growth": "1m"}, "growth must be a count"),
    ],
)
def test_impossible_experiments_are_refused_with_the_reason(policies, setup, message):
    with pytest.raises(InputError, match=message):
        experiment(policies, Setup(**setup))


@pytest.mark.parametrize(("output", "message"), [("-", "name a file"), ("missing/traces.jsonl", "no folder missing")])
def test_the_traces_need_a_file_that_can_be_written(output, message):
    with pytest.raises(InputError, match=message):
        printed("--output", output)
