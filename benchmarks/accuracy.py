"""How often the verdict is right, measured on seeded simulated agents whose truth is known.

python benchmarks/accuracy.py success | trigger | replay | shapes | lab | fixes | follow-up
python benchmarks/accuracy.py pairs FOLDER       # real programs, each run under several settings
python benchmarks/accuracy.py model TRACES...    # the replay's modelling error on your own traces
"""

import argparse
import json
import re
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import polars as pl
from genai_prices import Usage, calc_price

import sawtooth
from sawtooth_analysis.advice.success import assess
from sawtooth_analysis.options import Thresholds
from sawtooth_samples import CODING, Agent, Tactics, run, write, write_runs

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
SMALL = replace(BASE, model="claude-sonnet-4-6", steps=90, growth_tokens=2_500, trigger_tokens=150_000)
NEVER = {"trigger_tokens": None, "window_tokens": 1_000_000, "model": "claude-opus-4-6"}
OPENAI = {
    **{"provider": "openai", "model": "gpt-5", "window_tokens": 272_000, "trigger_tokens": 210_000},
    **{"growth_tokens": 2_000, "trigger_checks": "last_usage", "summariser_hits_cache": False},
}
# Each with its number of tasks, and what the traces show of a compaction.
FLEETS = {
    "with compactions": {
        "coding agent": (CODING, 60, "marker"),
        "coding agent, only the falls": (CODING, 60, "drop"),
        "OpenAI, late, uncached summariser": (replace(CODING, **OPENAI), 30, "summariser"),
        "small prompt, re-reads 3 steps": (replace(SMALL, rereads=3), 40, "summariser"),
        "small prompt, often idle, only falls": (replace(SMALL, idle_rate=0.1), 40, "drop"),
    },
    "without compactions": {
        "coding agent, long tasks": (replace(CODING, **NEVER, steps=220), 30, "marker"),
        "coding agent, short tasks": (replace(CODING, **NEVER, steps=80), 40, "marker"),
        "small prompt": (replace(SMALL, **NEVER, steps=50), 40, "marker"),
    },
    "refill hard to measure": {
        "only 8 tasks": (CODING, 8, "summariser"),
        "it varies widely": (replace(CODING, refill_spread=0.9), 40, "marker"),
        "it takes 3 steps of its own": (replace(CODING, refill_steps=3), 40, "marker"),
    },
}
LONG = replace(CODING, model="claude-opus-4-6", window_tokens=1_000_000, steps=200)
WIDE = replace(SMALL, window_tokens=1_000_000, steps=70)
# Each with its number of tasks, which gives it hundreds of compactions, and the triggers to predict.
SHAPES = {
    "no refill, tasks differ in pace": (replace(WIDE, pace_spread=0.5), 300, (35_000, 70_000, 300_000)),
    "the same, late, often idle": (
        replace(WIDE, pace_spread=0.8, trigger_tokens=120_000, trigger_checks="last_usage", idle_rate=0.05),
        250,
        (35_000, 70_000, 300_000),
    ),
    "the same, outsized results": (replace(WIDE, pace_spread=0.3, outsized_rate=0.01), 200, (50_000, 90_000, 300_000)),
    "no cache, re-reads 5 steps": (
        replace(WIDE, cache_seconds=0, rereads=5, pace_spread=0.4, trigger_tokens=80_000),
        130,
        (40_000, 120_000, 200_000),
    ),
    "coding agent, tasks differ in pace": (replace(LONG, pace_spread=0.5), 150, (80_000, 110_000, 350_000)),
    "a refill of 3 steps of its own": (replace(LONG, refill_steps=3), 150, (80_000, 110_000, 350_000)),
    "25k in 6 steps, from 140k": (
        replace(LONG, refill_steps=6, refill_tokens=25_000, trigger_tokens=140_000, pace_spread=0.3),
        100,
        (100_000, 200_000, 350_000),
    ),
    "OpenAI, 1 step, uncached summariser": (
        replace(CODING, **OPENAI, refill_steps=1, pace_spread=0.4),
        170,
        (80_000, 120_000, 260_000),
    ),
}
LAB = replace(WIDE, steps=40, steps_spread=0.3, growth_tokens=4_000, trigger_tokens=64_000, subagent_rate=0)
SUMMARY, CLEAR = Tactics(summarise=True), Tactics(keep_tool_results=3)
# The lab's policies: the agent's settings, and how to ask `whatif` for each, where one can.
POLICIES = {
    "none": ({"tactics": Tactics(), "trigger_tokens": None}, None),
    "truncate": ({"tactics": Tactics(truncate=True)}, None),
    "summary=2k": ({"tactics": SUMMARY}, {"summary": 2_000}),
    "summary=8k": ({"tactics": SUMMARY, "summary_tokens": 8_000}, {"summary": 8_000}),
    "clear=3": ({"tactics": CLEAR}, {"keep_tool_results": 3}),
    "clear=8": ({"tactics": Tactics(keep_tool_results=8)}, {"keep_tool_results": 8}),
    "clear=3,summary=2k": ({"tactics": replace(CLEAR, summarise=True)}, None),
}
REFILLS = (0, 9_000, 25_000)
SHARES = (0.5, 0.65, 0.8)  # of the recorded trigger, or of the largest context


def analyse(agent, tasks, seed, evidence="summariser"):
    with tempfile.TemporaryDirectory() as folder:
        file, store = Path(folder, "traces.binpb"), Path(folder, "store")
        write(file, agent, run(agent, tasks=tasks, seed=seed, start=START, days=14), evidence=evidence)
        sawtooth.ingest(file, store=store)
        # The true bill covers every task, so none may be left out of the replay as a runaway.
        (settings := Path(folder, "sawtooth.toml")).write_text("alerts.runaway_multiple = 1000")
        analysis = sawtooth.load(store, settings=settings)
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
            assert health["follow_up"] is None
            errors.append(health["trigger_tokens"] / true - 1)
        print(f"{name:30}", *(f"{error:+6.1%}" for error in errors), flush=True)


def true_bill(agent, tasks, seed):
    """From the simulator's own record of each call, at list prices. It shares no code with the analysis."""
    calls = [call for task in run(agent, tasks=tasks, seed=seed, start=START, days=14) for call in task.calls]
    # None of these models has a dearer tier for long requests, so the calls can be priced as one.
    counts = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
    sums = {count: sum(getattr(call, count) for call in calls) for count in counts}
    total = Usage(**sums, cache_write_1h_tokens=sums["cache_write_tokens"] * (agent.cache_seconds >= 3_600))
    return float(calc_price(total, agent.model, provider_id=agent.provider, genai_request_timestamp=START).total_price)


def judge(name, agent, tasks, seed, evidence):
    """Predict other triggers, and follow the advice, against re-runs of the same tasks."""
    analysis = analyse(agent, tasks, seed, evidence)
    bill = cache(lambda trigger: true_bill(replace(agent, trigger_tokens=trigger), tasks, seed))
    (health,) = analysis.report()["agents"]
    advice, today = health["recommendation"], bill(agent.trigger_tokens)
    unseen = today - health["cost_usd"]  # the summarisers that the traces leave out
    top = agent.trigger_tokens or health["peak_context_tokens"]
    errors, held = [], 0
    for trigger in (round(top * share) for share in SHARES):
        (outlook,) = analysis.whatif(trigger)["agents"]
        errors.append((outlook["predicted_cost_usd"] + unseen) / bill(trigger) - 1)
        held += outlook["low"] <= bill(trigger) <= outlook["high"]
    best = today - min(map(bill, range(agent.prompt_tokens // 10_000 * 10_000 + 30_000, min(top, 200_000), 10_000)))
    saved = today - bill(advice["trigger_tokens"]) if advice["change"] else 0
    promised = advice["saving_usd"]
    followed = f"{advice['trigger_tokens'] // 1000:>4}k {promised / today:8.0%}" if promised else f"{'keep':>5}{'':9}"
    print(
        f"{name:36}{agent.refill_tokens // 1000:>4}k {advice['basis']:>9}",
        *(f"{error:+6.1%}" for error in errors),
        f"{held}/{len(SHARES)}  {followed} {saved / today:6.0%} {best / today:5.0%}",
        flush=True,
    )
    return {
        "worst error": max(map(abs, errors)),
        "in range": held / len(SHARES),
        "least saved": saved / today,
        "least of promise": saved / promised if promised else None,
        "least of best": saved / best if best > 0.2 * today else None,
    }


def replay(seed):
    shares = " ".join(f"{share:6.0%}" for share in SHARES)
    print(f"{'Error of the predicted bill':36}refill    basis {shares} held advice promised saved  best")
    fleets = [(kind, name, *fleet) for kind, named in FLEETS.items() for name, fleet in named.items()]
    rows = pl.DataFrame(
        {"kind": kind, **judge(name, replace(agent, refill_tokens=refill), tasks, number, evidence)}
        for number, ((kind, name, agent, tasks, evidence), refill) in enumerate(product(fleets, REFILLS), 100 * seed)
    )
    worst = pl.col("worst error").max(), pl.col("in range").mean(), pl.col("^least.*$").min()
    with pl.Config(float_precision=3, tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True):
        print(rows.group_by("kind", maintain_order=True).agg(pl.len().alias("fleets"), *worst))


def shapes(seed):
    """With hundreds of the agent's own compactions to measure, against re-runs."""
    print(f"{'Error of the predicted bill':38}compactions")
    for number, (name, (agent, tasks, triggers)) in enumerate(SHAPES.items(), 100 * seed):
        analysis, found = analyse(agent, tasks, number), []
        for trigger in triggers:
            (outlook,) = analysis.whatif(trigger)["agents"]
            bill = true_bill(replace(agent, trigger_tokens=trigger), tasks, number)
            found.append(f"{trigger // 1000:>5}k {_error(outlook, bill)}")
        print(f"{name:38}{outlook['actual_compactions']:>11}", *found, flush=True)


def policies(seed):
    """From each of the lab's policies to each that can be asked for, and to the same one at other triggers."""
    asked = {name: (settings, change) for name, (settings, change) in POLICIES.items() if change}
    print(f"{'From, to':20}", *(f"{name:>14}" for name in (*asked, "own at 50k", "own at 100k")))
    for name, (settings, _) in POLICIES.items():
        agent = replace(LAB, **settings)
        analysis = analyse(agent, 100, seed, "instrumented")
        targets = [(replace(LAB, **other), change) for other, change in asked.values()]
        targets += [(replace(agent, trigger_tokens=size), {}) for size in (50_000, 100_000) if agent.trigger_tokens]
        errors = (
            _error(analysis.whatif(target.trigger_tokens, **change)["agents"][0], true_bill(target, 100, seed))
            for target, change in targets
        )
        print(f"{name:20}", *errors, flush=True)


def _error(outlook, bill):
    held = "held" if outlook["low"] - 1e-6 <= bill <= outlook["high"] + 1e-6 else "MISSED"
    return f"{outlook['predicted_cost_usd'] / bill - 1:+7.1%} {held:6}"


def fixes(seed):
    """Another cache lifetime and a cap, alone and with the trigger, against re-runs."""
    print(f"{'Change':58} actual  error  held")
    hour, idle, outsized = {"cache_seconds": 3_600}, {"idle_rate": 0.08}, {"outsized_rate": 0.03}
    for number, (name, agent, asked, changed) in enumerate(
        [
            ("to 1h, often idle", replace(CODING, **idle), {"cache_ttl": "1h"}, hour),
            ("to 1h, seldom idle", replace(SMALL, subagent_rate=0.02), {"cache_ttl": "1h"}, hour),
            ("to 5m, often idle", replace(CODING, **idle, **hour), {"cache_ttl": "5m"}, {"cache_seconds": 300}),
            ("to 5m, seldom idle", replace(SMALL, **hour), {"cache_ttl": "5m"}, {"cache_seconds": 300}),
            (
                "cap 5k, outsized results",
                replace(CODING, **outsized),
                {"cap_tool_results": 5_000},
                {"cap_tokens": 5_000},
            ),
            (
                "cap 10k, outsized results",
                replace(SMALL, **outsized, **NEVER),
                {"cap_tool_results": 10_000},
                {"cap_tokens": 10_000},
            ),
            ("cap 2k, ordinary results", SMALL, {"cap_tool_results": 2_000}, {"cap_tokens": 2_000}),
            (
                "all three",
                replace(CODING, **idle, **outsized),
                {"trigger": 110_000, "cache_ttl": "1h", "cap_tool_results": 5_000},
                {"trigger_tokens": 110_000, **hour, "cap_tokens": 5_000},
            ),
        ],
        100 * seed,
    ):
        (outlook,) = analyse(agent, 40, number, "marker").whatif(**asked)["agents"]
        bill = true_bill(replace(agent, **changed), 40, number)
        print(
            f"{name:58}{bill / outlook['actual_cost_usd'] - 1:+7.0%}{outlook['predicted_cost_usd'] / bill - 1:+7.1%} ",
            outlook["low"] <= bill <= outlook["high"],
            flush=True,
        )


def follow_up(seed):
    """Three machines take a new trigger, on one day or four days apart. The truth is a re-run at the old one."""
    print(f"{'Change':40}     true  reported  error  predicted  verdict")
    changes = [
        (SMALL, 150_000, 60_000),
        (SMALL, 60_000, 150_000),
        (CODING, 167_000, 100_000),
        (replace(LONG, refill_steps=3, refill_tokens=25_000, steps=300), 350_000, 140_000),
        (replace(CODING, **NEVER, steps=220), None, 140_000),
    ]
    for number, ((agent, old, new), days_apart) in enumerate(product(changes, (0, 4)), 100 * seed):
        before, after = (replace(agent, trigger_tokens=trigger) for trigger in (old, new))
        runs, truth = [], 0
        for machine in range(3):
            own, days = 6 * number + 2 * machine, 10 + machine * days_apart
            runs.append((before, run(before, tasks=days, seed=own, start=START, days=days)))
            runs.append(
                (after, run(after, tasks=28 - days, seed=own + 1, start=START + timedelta(days), days=28 - days))
            )
            truth += true_bill(before, 28 - days, own + 1) - true_bill(after, 28 - days, own + 1)
        with tempfile.TemporaryDirectory() as store:
            write_runs(file := Path(store, "traces.binpb"), runs)
            sawtooth.ingest(file, store=store)
            found = sawtooth.load(store).report()["agents"][0]["follow_up"]
        print(
            f"{f'{old} to {new}, {days_apart} days apart':40}{truth:9.2f}{found['saving_usd']:10.2f}"
            f"{found['saving_usd'] / truth - 1:+7.1%}{found['predicted_saving_usd']:11.2f}  {found['verdict']}",
            flush=True,
        )


def pairs(folder):
    """Real programs that played one script under several settings. Each run is predicted from each of the others."""
    for program in sorted(path for path in folder.iterdir() if path.is_dir()):
        runs = {path: json.loads((path / "run.json").read_text()) for path in sorted(program.iterdir())}
        for recorded in runs:
            with tempfile.TemporaryDirectory() as store:
                sawtooth.ingest(*recorded.glob("*.gz"), store=store)
                analysis = sawtooth.load(store)
                for path, truth in runs.items():
                    typed = int(re.findall(r"\d+", truth["setting"])[-1])
                    (outlook,) = analysis.whatif(typed - 33_000 * ("CLAUDE_CODE" in truth["setting"]))["agents"]
                    bill, low, high = truth["true_cost_usd"], outlook["low"], outlook["high"]
                    print(
                        f"{program.name:18}{recorded.name:>7} > {path.name:7} true ${bill:.2f}, predicted"
                        f" {outlook['predicted_cost_usd'] / bill - 1:+6.1%} (${low:.2f} to ${high:.2f}:"
                        f" {'held' if low - 0.005 <= bill <= high + 0.005 else 'MISSED'}),"
                        f" {outlook['predicted_compactions']} compactions against {truth['true_compactions']}"
                    )


def model(paths):
    with tempfile.TemporaryDirectory() as store:
        sawtooth.ingest(*paths, store=store)
        for outlook in sawtooth.load(store).whatif()["agents"]:
            if (error := outlook["modelling_error"]) is not None:
                print(f"{outlook['agent']} on {outlook['model']}: {error:+.2%} of ${outlook['actual_cost_usd']:,.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "what", choices=("success", "trigger", "replay", "shapes", "lab", "fixes", "follow-up", "pairs", "model")
    )
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--fleets", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    {
        "success": lambda: success(args.fleets),
        "trigger": trigger,
        "replay": lambda: replay(args.seed),
        "shapes": lambda: shapes(args.seed),
        "lab": lambda: policies(args.seed),
        "fixes": lambda: fixes(args.seed),
        "follow-up": lambda: follow_up(args.seed),
        "pairs": lambda: pairs(*args.traces),
        "model": lambda: model(args.traces),
    }[args.what]()
