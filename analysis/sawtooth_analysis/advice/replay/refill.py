"""What an agent reads again after a compaction, found by comparing the steps after one with its usual steps.

A refill shows in two ways. Steps that only re-read change the mix of tools, and all re-reading adds to the growth.
"""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy.triggers import Array
from sawtooth_analysis.columns import IS_MAIN

REFILL_STEPS = 10  # doubled for as long as the refill clearly goes on beyond that
_LONGEST_REFILL_STEPS = 40
_OPENING_STEPS = 10  # a task begins by reading a lot, so these are no usual steps either
_MIN_USUAL_STEPS = 20
_MIN_COMPACTIONS = 3  # with fewer, one busy stretch of work passes for a pattern
_MOST_ACTIONS = 8
_CLEAR_ERRORS = 3


class Estimate(NamedTuple):
    tokens: float  # or steps, where those are what is counted
    error: float  # standard


def refill_share(age: Array, steps: int) -> Array:
    """The part of a refill that comes so many steps after the compaction. It tails off, as in real runs."""
    share: Array = np.where(age > 0, np.maximum(steps + 1 - age, 0), 0) / (steps * (steps + 1) / 2)
    return share


def find_extra_steps(steps: pl.DataFrame) -> pl.Series:
    """For each step, the chance that it was taken only to re-read what a compaction had removed.

    Extra steps make some `action` more frequent than usual. The other actions show how much ordinary work was done
    meanwhile, and so how often that action would have been taken anyway.
    """
    extra, main = np.zeros(len(steps)), steps.filter(IS_MAIN)
    if not main["is_cut"].any():
        return pl.Series(extra)
    teeth = _Teeth(main, age=pl.col("age") + 1)
    counts = main.drop_nulls("action").group_by("action").len().sort("len", "action", descending=True)
    takes = {action: main["action"].eq_missing(action).to_numpy() for action in counts["action"].head(_MOST_ACTIONS)}
    reaches = {action: teeth.reach(taken) for action, taken in takes.items()}
    more = [action for action, taken in takes.items() if teeth.rises(taken, 0, reaches[action])]
    if not more:
        return pl.Series(extra)

    reach = max(reaches[action] for action in more)
    is_young = teeth.age <= reach
    seen = np.array([takes[action][is_young].sum() for action in more])
    usual = np.array([teeth.baseline(takes[action], reach).rate[is_young].sum() for action in more])
    ordinary_share = (is_young.sum() - seen.sum()) / max(is_young.sum() - usual.sum(), 1)
    for action, chance in zip(more, 1 - ordinary_share * usual / seen, strict=True):
        extra[(steps["action"].eq_missing(action) & (steps["age"] < reach)).to_numpy()] = chance
    return pl.Series(extra)


def measure_refill(main: pl.DataFrame) -> tuple[Estimate | None, int]:
    """The growth above the usual after a compaction, besides that of the extra steps, and how many steps it lasts."""
    # The growth that a compaction hid belongs to the tooth that it ended.
    age = pl.when("is_cut").then(pl.col("age").shift() + 1).otherwise("age")
    main = main.with_columns(age=age, is_cut=pl.col("is_cut").shift(fill_value=False))
    counts = (pl.col("previous") > 0) & (pl.col("growth") >= 0)
    teeth, growth = _Teeth(main, weight=counts * (1 - pl.col("extra_before"))), main["growth"].to_numpy()
    growth = growth * (teeth.weight > 0)
    reach = teeth.reach(growth)
    return teeth.excess(growth, 0, reach), reach


class _Baseline(NamedTuple):
    rate: Array  # expected of each step
    step_variance: float
    thread_variance: Array  # of each thread's rate
    steps: float


class _Teeth:
    """The main threads' steps, with the `age` of each since a compaction. A step counts for its `weight`."""

    def __init__(self, main: pl.DataFrame, age: pl.Expr | str = "age", weight: pl.Expr | int = 1) -> None:
        is_first = pl.col("previous") == 0
        thread = is_first.cum_sum() - 1
        columns = main.select(
            age=age,
            weight=weight,
            thread=thread,
            tooth=pl.col("is_cut").cum_sum(),
            is_opening=pl.int_range(pl.len()) - pl.when(is_first).then(pl.int_range(pl.len())).forward_fill()
            <= _OPENING_STEPS,
        )
        self.age, self.weight, self._thread, self._tooth, self._is_opening = (each.to_numpy() for each in columns)

    def reach(self, values: Array) -> int:
        """For how many steps after a compaction the values are raised."""
        steps = REFILL_STEPS
        while steps < _LONGEST_REFILL_STEPS and self.rises(values, steps, 2 * steps):
            steps *= 2
        return steps

    def rises(self, values: Array, after: int, until: int) -> bool:
        found = self.excess(values, after, until)
        return bool(found and found.tokens > _CLEAR_ERRORS * found.error) and self._tooth[-1] >= _MIN_COMPACTIONS

    def excess(self, values: Array, after: int, until: int) -> Estimate | None:
        """By how much the steps between these ages add up to more than usual, for each compaction."""
        within = (self.age > after) & (self.age <= until) & (self.weight > 0)
        if not within.any() or self.weight[self.age > until].sum() < _MIN_USUAL_STEPS:
            return None
        usual, tooth, weight = self.baseline(values, until), self._tooth[within], self.weight[within]
        sums = np.bincount(tooth, (values - usual.rate * self.weight)[within])
        # A task may end, or compact again, before its refill is over.
        seen = np.bincount(tooth, refill_share(self.age[within] - after, until - after))
        mean = sums.sum() / seen.sum()

        by_thread = np.bincount(self._thread[within], weight, len(usual.thread_variance))
        by_chance = usual.step_variance * weight.sum() + by_thread**2 @ usual.thread_variance
        of_fleet_rate = usual.step_variance * weight.sum() ** 2 / usual.steps
        variance = max(((sums - mean * seen) ** 2).sum(), by_chance) + of_fleet_rate
        return Estimate(float(mean), math.sqrt(variance) / float(seen.sum()))

    def baseline(self, values: Array, after: int) -> _Baseline:
        """The usual value a step, from the steps above this age.

        Tasks differ in pace, and the fast ones compact most, so against the fleet's rate they would show a refill
        that is not there. Each thread has its own rate, shrunk towards the fleet's as far as it could be chance.
        """
        is_usual = self.age > after
        settled = is_usual & ~self._is_opening
        if self.weight[settled].sum() >= _MIN_USUAL_STEPS:
            # A thread that compacts every few steps shows its pace only in its opening.
            has_few = np.bincount(self._thread, self.weight * settled) < _OPENING_STEPS
            compacts = np.bincount(self._thread, ~is_usual) > 0
            is_usual = settled | (is_usual & (has_few & compacts)[self._thread])
        steps, sums = (np.bincount(self._thread, each * is_usual) for each in (self.weight, values))
        total, fleet = steps.sum(), sums.sum() / steps.sum()
        own = np.divide(sums, steps, out=np.full(len(steps), fleet), where=steps > 0)

        # An analysis of variance: within threads, and between them.
        threads = np.count_nonzero(steps)
        within = ((values - own[self._thread] * self.weight)[is_usual] ** 2).sum() / max(total - threads, 1)
        between = max(steps @ (own - fleet) ** 2 - (threads - 1) * within, 0) / total
        trust = steps * between / np.maximum(steps * between + within, 1e-9)
        return _Baseline((fleet + trust * (own - fleet))[self._thread], within, between * (1 - trust), total)
