"""How often a trial of two triggers is wrong when looked at daily, and how often it finds harm. All is simulated.

python benchmarks/trials.py [--trials N] [--pool N]

A pool of tasks is run under both triggers, and the product tells each run's arm. Each trial then draws its tasks from
the pool, and their arms by a coin, so the true difference is the pool's. No spans are written.
"""

import argparse
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import polars as pl

from sawtooth_analysis.advice.comparison.intervals import difference, ratio_of
from sawtooth_analysis.advice.comparison.metrics import METRICS
from sawtooth_analysis.advice.comparison.trials import MEASURES, assign_arms, interval
from sawtooth_analysis.advice.policy.triggers import find_triggers
from sawtooth_samples import CODING, Agent, Call, run

START = datetime(2026, 6, 1, tzinfo=UTC)
LOOKS = 60
BASE = Agent("simulated", steps=70, growth_tokens=2_500, trigger_tokens=160_000, subagent_rate=0, success_rate=0.95)
SHORT = replace(BASE, steps=30, steps_spread=0.8, success_rate=0.7, rereads=2, trigger_checks="last_usage")
# Each with its lower trigger.
AGENTS = {
    "160k against 40k": (BASE, 40_000),
    "160k against 80k": (BASE, 80_000),
    "short tasks, late, 160k against 60k": (SHORT, 60_000),
    "coding agent, 167k against 100k": (replace(CODING, subagent_rate=0), 100_000),
}
RATES = {"fresh": 3, "read": 0.3, "written": 3.75, "output": 15}  # dollars per million tokens


def cost(call: Call):
    cached = call.cache_read_tokens, call.cache_write_tokens
    return float(np.dot((call.input_tokens - sum(cached), *cached, call.output_tokens), list(RATES.values()))) / 1e6


def as_tables(runs):
    """The columns from which the product fits triggers and tells arms. All runs have the same version."""
    tasks, steps, cuts = [], [], []
    for task in runs:
        after = {cut.after_step for cut in task.main.compactions}
        calls = [event for event in task.main.events if isinstance(event, Call)]
        tasks.append(
            (task.task_id, task.success, sum(map(cost, task.calls)), task.repeated_tool_calls, task.tool_calls)
        )
        steps += [
            (task.task_id, n + 1, call.input_tokens, call.output_tokens, n in after) for n, call in enumerate(calls)
        ]
        cuts += [
            (task.task_id, n, calls[n - 1].input_tokens, calls[n].input_tokens) for n in sorted(after) if n < len(calls)
        ]

    def frame(rows, names, **constants):
        columns = {name: pl.lit(value) for name, value in (constants | {"thread": "main"}).items()}
        schema = {"task_id": pl.String} | dict.fromkeys(names.split(), None if rows else pl.Int64)
        return pl.DataFrame(rows, schema, orient="row").with_columns(**columns)

    steps = frame(steps, "step context_tokens reply_tokens follows_compaction", role="step", trigger_tokens=None)
    marked = {"kind": "summary", "evidence": "marker", "manual": False, "overflowed": False, "idle_seconds": 0}
    return SimpleNamespace(
        tasks=frame(tasks, "success cost_usd repeated_tool_calls comparable_tool_calls", started_at=START, version="1"),
        steps=steps,
        calls=steps.cast({"trigger_tokens": pl.Int64}),
        compactions=frame(cuts, "after_step tokens_before tokens_after", **marked),
    )


def pool(agent, lower, size):
    """The same tasks under each trigger. `harmed` is the outcome if each compaction costs 0.5 log-odds."""
    arms = [replace(agent, trigger_tokens=trigger) for trigger in (agent.trigger_tokens, lower)]
    tables = as_tables(task for arm in arms for task in run(arm, tasks=size, seed=1, start=START, days=LOOKS))
    triggers = find_triggers(tables)
    assert triggers.tasks["trigger"].max() == 1
    _, tasks = assign_arms(tables, triggers, 0, 1)
    harmed = (replace(arm, compaction_harm=0.5) for arm in arms)
    outcomes = [task.success for arm in harmed for task in run(arm, tasks=size, seed=1, start=START, days=LOOKS)]
    return tasks.with_columns(harmed=pl.Series(outcomes), is_truly_lower=pl.int_range(pl.len()) >= size)


def columns(tasks, name):
    metric = METRICS[name]
    return tasks.select(top=metric.top, bottom=metric.bottom or 1).cast(pl.Float64).to_numpy().T.copy()


def looks(values, arms, rows, window=LOOKS):
    """Both arms' figures at the end of each day. `arms` holds 0, 1, or NaN for a task that is left out."""
    days = np.linspace(0, len(rows), LOOKS + 1).astype(int)
    own = [(values[:, rows[arms[rows] == arm]], np.cumsum([0, *(arms[rows] == arm)])[days]) for arm in (0, 1)]
    for day in range(1, LOOKS + 1):
        yield [ratio_of(*drawn[:, ends[max(day - window, 0)] : ends[day]]) for drawn, ends in own]


def draw(random, size, tasks, lower_share):
    return random.integers(size, size=tasks) + size * (random.random(tasks) < lower_share)


def verdicts(name, seen, ordinary=False):
    metric = METRICS[name]
    return [metric.verdict(*arms, difference(*arms) if ordinary else interval(name, *arms)) for arms in seen]


def is_false(said):
    return bool({"better", "worse"} & set(said))


def measure(name, tasks, trials):
    size, random = len(tasks) // 2, np.random.default_rng(1)
    stated, shown = (tasks[arm].cast(pl.Float64).to_numpy() for arm in ("is_truly_lower", "is_lower"))
    same, harmed = columns(tasks, "success_rate"), columns(tasks.with_columns(success="harmed"), "success_rate")
    twice = {name: columns(pl.concat([tasks[:size]] * 2), name) for name in MEASURES}

    def share(judge, count, lower_share=0.5):
        return f"{np.mean([judge(draw(random, size, count, lower_share)) for _ in range(trials)]):6.1%}"

    def false_success(arms, window=LOOKS, ordinary=False):
        return lambda rows: is_false(verdicts("success_rate", looks(same, arms, rows, window), ordinary))

    def false_any(rows):
        return any(is_false(verdicts(name, looks(values, stated, rows))) for name, values in twice.items())

    def found(arms, last=0):
        return lambda rows: "worse" in verdicts("success_rate", looks(harmed, arms, rows))[last:]

    rates = [f"{harmed[0, stated == arm].mean():.0%}" for arm in (0, 1)]
    print(f"{name}: with harm, success is {' against '.join(rates)}; {np.isnan(shown).mean():.0%} of tasks show no arm")
    for title, figures in {
        "false on success, 600 and 6,000 tasks, arms stated": [share(false_success(stated), n) for n in (600, 6_000)],
        "the same, arms told from compactions": [share(false_success(shown), n) for n in (600, 6_000)],
        "the same, stated, a tenth in the lower arm": [share(false_success(stated), n, 0.1) for n in (600, 6_000)],
        "the same, stated, looking at the last 7 days": [share(false_success(stated, 7), n) for n in (600, 6_000)],
        "the same, stated, by ordinary intervals": [
            share(false_success(stated, ordinary=True), n) for n in (600, 6_000)
        ],
        "false on any of three figures, identical arms": [share(false_any, n) for n in (600, 6_000)],
        "harm found by the last look, stated and told": [share(found(arms), 600) for arms in (stated, shown)],
        "harm found at the last look, stated and told": [share(found(arms, -1), 600) for arms in (stated, shown)],
    }.items():
        print(f"  {title:52}", *figures, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--pool", type=int, default=1_500)
    args = parser.parse_args()
    for name, (agent, lower) in AGENTS.items():
        measure(name, pool(agent, lower, args.pool), args.trials)
