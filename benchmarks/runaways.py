"""How often a healthy simulated fleet raises `runaway_task`, and how often one far longer task among it does.

python benchmarks/runaways.py
"""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from sawtooth_analysis.advice.runaways import find_runaways
from sawtooth_analysis.options import Thresholds
from sawtooth_samples import CODING, Agent, run

START = datetime(2026, 6, 1, tzinfo=UTC)
POOL, FLEETS, SIZES = 1_500, 200, (8, 30, 300)
AGENTS = {
    "default": Agent("simulated"),
    "coding agent": CODING,
    "never compacts": Agent("simulated", steps=70, growth_tokens=2_500, trigger_tokens=None, window_tokens=1_000_000),
    "lengths vary widely": Agent("simulated", steps_spread=1.0),
    "low trigger, uneven growth": Agent("simulated", trigger_tokens=25_000, growth_spread=1.0),
}


def cost(task):
    """At Sonnet's prices. Only the ratios between tasks matter."""
    fresh = task.input_tokens - task.cache_read_tokens - task.cache_write_tokens
    return (3 * fresh + 0.3 * task.cache_read_tokens + 3.75 * task.cache_write_tokens + 15 * task.output_tokens) / 1e6


def frames(agent, count, seed):
    """The columns of the tasks and the compactions from which runaways are found."""
    tasks, cuts = [], []
    for task in run(agent, tasks=count, seed=seed, start=START, days=14):
        tasks.append((task.task_id, cost(task), task.input_tokens, task.steps, len(task.calls), task.compactions))
        cuts += [(task.task_id, cut.after_step) for cut in task.main.compactions]
    tasks = pl.DataFrame(
        tasks, ["task_id", "cost_usd", "input_tokens", "steps", "llm_calls", "compactions"], orient="row"
    )
    named = {name: pl.lit("simulated") for name in ("agent", "service", "model")}
    flags = dict.fromkeys(("running", "between_turns", "cost_is_partial"), False)
    cuts = pl.DataFrame(cuts, {"task_id": pl.String, "after_step": pl.Int64}, orient="row")
    return (
        tasks.with_columns(**named, **flags, trace_ids=pl.lit([], pl.List(pl.String))).sort("task_id"),
        cuts.with_columns(thread=pl.lit("main"), kind=pl.lit("summary"), manual=False),
    )


if __name__ == "__main__":
    print(f"{'Fleets of':28}{SIZES} tasks with a false alarm | in which a task of 20 times the steps is found")
    for name, agent in AGENTS.items():
        random, (tasks, cuts) = np.random.default_rng(1), frames(agent, POOL, 1)
        long, long_cuts = frames(replace(agent, steps=20 * agent.steps, steps_spread=0), 1, 2)
        false, found = [], []
        for size in SIZES:
            fleets = [tasks[random.choice(POOL, size, replace=False)] for _ in range(FLEETS)]
            with_cuts = [(fleet, cuts.join(fleet, on="task_id", how="semi")) for fleet in fleets]
            false.append(np.mean([bool(find_runaways(*fleet, Thresholds())) for fleet in with_cuts]))
            named = (
                find_runaways(pl.concat([own, long]), pl.concat([its, long_cuts]), Thresholds())
                for own, its in with_cuts
            )
            found.append(np.mean([long["task_id"][0] in (task.task_id for task in each) for each in named]))
        print(
            f"{name:28}", *(f"{share:6.1%}" for share in false), "|", *(f"{share:6.1%}" for share in found), flush=True
        )
