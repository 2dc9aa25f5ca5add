"""How often a healthy simulated fleet raises `runaway_task`, and how often one far longer task among it does.

python benchmarks/runaways.py
"""

from dataclasses import replace

import numpy as np
import polars as pl
from trials import BASE, START, as_tables

from sawtooth_analysis.advice.runaways import find_runaways
from sawtooth_analysis.options import Thresholds
from sawtooth_samples import CODING, Agent, run

POOL, FLEETS, SIZES = 1_500, 200, (8, 30, 300)
AGENTS = {
    "default": Agent("simulated"),
    "coding agent": CODING,
    "never compacts": replace(BASE, trigger_tokens=None, window_tokens=1_000_000),
    "lengths vary widely": Agent("simulated", steps_spread=1.0),
    "low trigger, uneven growth": Agent("simulated", trigger_tokens=25_000, growth_spread=1.0),
}


def frames(agent, tasks, seed):
    tables = as_tables(run(agent, tasks=tasks, seed=seed, start=START, days=14))
    sizes = tables.steps.group_by("task_id").agg(
        steps=pl.len(),
        llm_calls=pl.len(),
        compactions=pl.sum("follows_compaction"),
        input_tokens=pl.sum("context_tokens"),
    )
    named = {name: pl.lit("simulated") for name in ("agent", "service", "model")}
    unused = {"running": False, "trace_ids": pl.lit([], pl.List(pl.String))}
    return tables.tasks.join(sizes, on="task_id").with_columns(**named, **unused).sort("task_id"), tables.compactions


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
