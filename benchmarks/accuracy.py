"""How often the verdict is right, measured on seeded simulated agents whose truth is known.

python benchmarks/accuracy.py success | trigger | replay
python benchmarks/accuracy.py model TRACES...    # the replay's modelling error on your own traces
"""

import argparse
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

import sawtooth
from sawtooth_analysis.advice.success import assess
from sawtooth_analysis.options import Thresholds
from sawtooth_samples import Agent, run, write

START = datetime(2026, 6, 1, tzinfo=UTC)
BASE = Agent("simulated", steps=60, trigger_tokens=100_000)
VARIETIES = {
    "plain": {},
    "checks the last usage": {"trigger_checks": "last_usage"},
    "re-reads 3 steps": {"rereads": 3},
    "uneven growth": {"growth_spread": 1.0, "growth_tokens": 2_500},
    "often idle": {"idle_rate": 0.1},
    "no cache": {"cache_seconds": 0},
    "uncached summariser": {"summariser_hits_cache": False, "summary_tokens": 6_000},
    "OpenAI prices": {"provider": "openai", "model": "gpt-5"},
}


def analyse(agent, tasks, seed, evidence="summariser"):
    with tempfile.TemporaryDirectory() as folder:
        file, store = Path(folder, "traces.binpb"), Path(folder, "store")
        write(file, agent, run(agent, tasks=tasks, seed=seed, start=START, days=14), evidence=evidence)
        sawtooth.ingest(file, store=store)
        analysis = sawtooth.load(store)
        assert len(analysis.tasks) == tasks
        return analysis


def as_analysed(task):
    """The task's row as the analysis derives it. Writing and loading its spans would be far slower."""
    contexts = task.main.contexts
    known = ("success", "steps", "compactions", "final_context_tokens", "peak_context_tokens")
    growth = contexts[0] + sum(max(later - earlier, 0) for earlier, later in pairwise(contexts))
    return {name: getattr(task, name) for name in known} | {"growth_tokens": growth}


def success(fleets):
    base = replace(BASE, steps=70, growth_tokens=2_500, trigger_tokens=160_000, subagent_rate=0)
    print(f"{'Truth':36} too high  too low  (of {fleets} fleets of 600 tasks)")
    for truth, agent in {
        "only difficulty drives failure": base,
        "the same, with re-reading": replace(base, rereads=3),
        "the same, linear in steps": base,
        "1.6 log-odds lost per 100k": replace(base, context_harm=1.6),
        "1.0 log-odds lost per 100k": replace(base, context_harm=1.0),
        "0.5 log-odds lost per compaction": replace(
            base, compaction_harm=0.5, trigger_tokens=40_000, success_rate=0.95
        ),
    }.items():
        high = low = 0
        for seed in range(fleets):
            tasks = run(agent, tasks=600, seed=seed, start=START, days=14)
            frame = pl.DataFrame(map(as_analysed, tasks))
            if "linear" in truth:
                luck = np.random.default_rng(seed).logistic(size=len(frame))
                frame = frame.with_columns(success=3 - pl.col("steps") / 40 > pl.Series(luck))
            test = assess(frame, Thresholds())
            high, low = high + test.context.is_harm, low + test.compaction.is_harm
        print(f"{truth:36} {high / fleets:8.1%} {low / fleets:8.1%}", flush=True)


def trigger():
    print(f"{'Error of the observed trigger':30}    30k    60k   120k")
    for seed, (name, settings) in enumerate(VARIETIES.items()):
        errors = []
        for true in (30_000, 60_000, 120_000):
            (health,) = analyse(replace(BASE, **settings, trigger_tokens=true), 30, seed, "drop").report()["agents"]
            assert health["trigger_changed_at"] is None
            errors.append(health["trigger_tokens"] / true - 1)
        print(f"{name:30}", *(f"{error:+6.1%}" for error in errors), flush=True)


def replay():
    triggers = (40_000, 80_000, 150_000)
    pairs = [(old, new) for old in triggers for new in triggers if old != new]
    print(f"{'Error of the predicted bill':28}", *(f"{old // 1000:>4}>{new // 1000:<3}" for old, new in pairs))
    covered = 0
    for seed, (name, settings) in enumerate(VARIETIES.items()):
        runs = {size: analyse(replace(BASE, **settings, trigger_tokens=size), 60, seed) for size in triggers}
        errors = []
        for old, new in pairs:
            (outlook,), bill = runs[old].whatif(new)["agents"], runs[new].tasks["cost_usd"].sum()
            errors.append(outlook["predicted_cost_usd"] / bill - 1)
            covered += outlook["low"] <= bill <= outlook["high"]
        print(f"{name:28}", *(f"{error:+8.1%}" for error in errors), flush=True)
    print(f"The range held the bill {covered} times of {len(pairs) * len(VARIETIES)}.")


def model(paths):
    with tempfile.TemporaryDirectory() as store:
        sawtooth.ingest(*paths, store=store)
        for health in sawtooth.load(store).report()["agents"]:
            if (error := health["recommendation"]["modelling_error"]) is not None:
                print(f"{health['agent']} on {health['model']}: {error:+.2%} of ${health['cost_usd']:,.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("success", "trigger", "replay", "model"))
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--fleets", type=int, default=200)
    args = parser.parse_args()
    {
        "success": lambda: success(args.fleets),
        "trigger": trigger,
        "replay": replay,
        "model": lambda: model(args.traces),
    }[args.what]()
