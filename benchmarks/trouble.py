"""How often trouble is said to rise where it does not, and how often a real rise is found. All is simulated.

python benchmarks/trouble.py [--fleets N]

Tasks differ in hardness. Harder ones run longer, grow faster and have more trouble, which also comes in streaks,
differs by tool, and rises with the step's number.
"""

import argparse

import numpy as np
import polars as pl

from sawtooth_analysis.advice.trouble import STEPS_AFTER_COMPACTION, find_trouble

FLOOR, STREAK = 30_000, 5
TOOLS = np.array([0.01, 0.02, 0.08])  # how often each has trouble
# The rise for each 100k tokens, the rise after a compaction, and the trigger.
TRUTHS = {
    "No rise": (0, 0, 170_000),
    "No rise, and nothing compacts": (0, 0, 10**7),
    "3 points for each 100k tokens": (0.03, 0, 170_000),
    "The same, and nothing compacts": (0.03, 0, 10**7),
    "5 points after a compaction": (0, 0.05, 170_000),
}


def task(random, name, per_100k, after, trigger):
    hardness = random.normal()
    steps = np.arange(1, int(100 * np.exp(0.6 * hardness)) + 2)
    grown = random.lognormal(7.2 + 0.2 * hardness, 0.8, len(steps)).cumsum()
    tooth, context = np.divmod(grown, trigger - FLOOR)
    since = steps - np.maximum.accumulate(np.where(np.diff(tooth, prepend=0) > 0, steps, 0)) + 1
    tool = random.integers(len(TOOLS), size=len(steps))
    streak = random.exponential(size=len(steps) // STREAK + 1).repeat(STREAK)[: len(steps)]
    chance = TOOLS[tool] * np.exp(0.5 * hardness) * streak + 0.004 * np.log(steps)
    chance += per_100k * context / 1e5 + after * (tooth > 0) * (since <= STEPS_AFTER_COMPACTION)
    return {
        "task_id": np.full(len(steps), name),
        "step": steps,
        "tool": tool,
        "context_tokens": FLOOR + context,
        "steps_since": np.where(tooth > 0, since, np.nan),
        "failed": random.random(len(steps)) < chance,
    }


def verdicts(random, tasks, truth):
    drawn = [task(random, name, *truth) for name in range(tasks)]
    calls = pl.DataFrame({name: np.concatenate([own[name] for own in drawn]) for name in drawn[0]}, nan_to_null=True)
    found = find_trouble(calls.with_columns(thread=0, interrupted=False, redundant=False))
    return found.with_context.verdict == "rises", found.after_compaction.verdict == "rises"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fleets", type=int, default=400)
    fleets, random, sizes = parser.parse_args().fleets, np.random.default_rng(1), (20, 200)
    print(f"Of {fleets} fleets, the share with a rise in long contexts, after compactions, and either")
    for name, truth in TRUTHS.items():
        cells = []
        for tasks in sizes:
            found = np.array([verdicts(random, tasks, truth) for _ in range(fleets)])
            shares = (*found.mean(axis=0), found.any(axis=1).mean())
            cells.append(f"{tasks} tasks: " + " ".join(f"{share:6.1%}" for share in shares))
        print(f"{name:32}", *cells, sep="   ", flush=True)
