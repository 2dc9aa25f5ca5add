"""How often the gate fails an unchanged agent, and a worse one. All is simulated.

python benchmarks/gate.py [--runs N]

Each run draws an evaluation set, and runs it twice. A task's difficulty sets its usual cost and its chance of success.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from sawtooth_analysis.advice.comparison.gate import look_at
from sawtooth_analysis.advice.comparison.metrics import GATING, PAIR, compare_metric

SIZES = (5, 8, 12, 20, 50, 200)


@dataclass(frozen=True)
class Case:
    name: str
    task_spread: float = 0.8  # of the logarithm of cost, from task to task
    run_spread: float = 0.25  # and from run to run of one task
    astray_share: float = 0  # of the runs, which cost 8 times as much
    has_outcomes: bool = True
    cost_factor: float = 1
    lost_share: float = 0  # of the successes


CASES = (
    Case("Unchanged"),
    Case("Unchanged, with wild costs", task_spread=1.5, run_spread=0.8),
    Case("Unchanged, with wild costs and no outcomes", task_spread=1.5, run_spread=0.8, has_outcomes=False),
    Case("Unchanged, with like tasks and no outcomes", task_spread=0, has_outcomes=False),
    Case("Unchanged, with runs astray and no outcomes", 0, 0.15, astray_share=0.15, has_outcomes=False),
    Case("Costs 20% more", cost_factor=1.2),
    Case("Costs 50% more", cost_factor=1.5),
    Case("Success falls from 75% to 56%", lost_share=0.25),
)


def draw(case, tasks, random):
    difficulty = random.normal(size=tasks)
    for factor, lost in ((1, 0), (case.cost_factor, case.lost_share)):
        cost = factor * np.exp(case.task_spread * difficulty + case.run_spread * random.normal(size=tasks))
        cost *= np.where(random.random(tasks) < case.astray_share, 8, 1)
        success = random.random(tasks) < (1 - lost) * expit(1.8 - 2 * difficulty)
        yield pl.DataFrame({PAIR: np.arange(tasks), "cost_usd": cost, "success": success, "input_tokens": 1})


def failed_share(case, tasks, is_paired, runs):
    figures = GATING if case.has_outcomes else ["cost_per_task"]
    look, random = look_at(len(figures), is_paired=is_paired), np.random.default_rng(tasks)
    draws = (list(draw(case, tasks, random)) for _ in range(runs))
    return np.mean([any(compare_metric(name, sides, look).verdict == "worse" for name in figures) for sides in draws])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2_000)
    runs = parser.parse_args().runs
    print(f"| Runs that fail, paired / unpaired | {' | '.join(f'{size} tasks' for size in SIZES)} |")
    print("|---|" + "--:|" * len(SIZES))
    for case in CASES:
        cells = (" / ".join(f"{failed_share(case, size, own, runs):.1%}" for own in (True, False)) for size in SIZES)
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)
