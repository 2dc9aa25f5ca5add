"""Ratios over tasks, and intervals for their differences that hold however often one looks.

A scheduled report reads the same two groups every day, so an ordinary 95% interval would soon leave out zero by chance.
Only a comparison that is given a `Look` is taken to be read once, and gets the narrower ordinary interval.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
import numpy.typing as npt
import polars as pl

Interval = tuple[float, float]
Values = npt.NDArray[np.float64]

_ALPHA = 0.015  # the chance that an interval is wrong at any look
_TIGHTEST_TASKS = 150  # on both sides together, at which an interval is closest to an ordinary one
_LEAST_SWAPS = 2_048
_MOST_GROUPS = 100  # of pairs that swap sides together. That bounds the work, and the test stays exact.


@dataclass(frozen=True)
class Look:
    """The only one that will be taken at two groups."""

    chance: float  # that an interval lies wholly to one given side of the truth
    is_paired: bool = False

    def width(self, freedom: float) -> float:
        from scipy.special import stdtrit  # slow to import

        return float(stdtrit(max(freedom, 1), 1 - self.chance))


@dataclass(frozen=True)
class Ratio:
    """One sum over another. The task is the unit of chance, since the calls within one are alike."""

    value: float | None
    variance: float
    tasks: int


def ratio(tasks: pl.DataFrame, top: str, bottom: str | None = None) -> Ratio:
    """Of the tasks that have both columns. Without a `bottom`, it is the mean."""
    tops = tasks[top].cast(pl.Float64).to_numpy()
    bottoms = tasks[bottom].cast(pl.Float64).to_numpy() if bottom else np.ones(len(tasks))
    is_known = ~np.isnan(tops + bottoms)
    tops, bottoms, count = tops[is_known], bottoms[is_known], int(is_known.sum())
    if bottoms.sum() <= 0:
        return Ratio(None, math.inf, count)
    value = float(tops.sum() / bottoms.sum())
    if count < 2:
        return Ratio(value, math.inf, count)
    return Ratio(value, float(((tops - value * bottoms) ** 2).sum() / bottoms.sum() ** 2 * count / (count - 1)), count)


def _width(before: Ratio, after: Ratio, look: Look | None) -> float:
    """In standard errors: the asymptotic confidence sequence of Waudby-Smith and others (arXiv 2103.06476)."""
    tasks = 4 * before.tasks * after.tasks / (before.tasks + after.tasks)  # as many as even sides would need
    if look:
        return look.width(2 * min(before.tasks, after.tasks) - 2)
    tuning = -2 * math.log(_ALPHA)
    scaled = (tuning + math.log(tuning + 1)) * tasks / _TIGHTEST_TASKS
    return math.sqrt(2 * (1 + 1 / scaled) * math.log(math.sqrt(scaled + 1) / _ALPHA))


def difference(before: Ratio, after: Ratio, look: Look | None = None) -> Interval | None:
    """For `after` less `before`."""
    if before.value is None or after.value is None or math.isinf(before.variance + after.variance):
        return None
    # A small side that has not yet met a costly task would seem too sure of itself, so the pooled variance is a floor.
    per_task = sum(side.variance * side.tasks**2 for side in (before, after)) / (before.tasks + after.tasks)
    variance = max(before.variance + after.variance, per_task * (1 / before.tasks + 1 / after.tasks))
    margin = _width(before, after, look) * math.sqrt(variance) + 1e-9 * abs(before.value)  # rounding alone is no change
    return after.value - before.value - margin, after.value - before.value + margin


def difference_of_shares(before: Ratio, after: Ratio, look: Look | None = None) -> Interval | None:
    """Unlike `difference`, this holds near 0% and 100%."""
    if before.value is None or after.value is None:
        return None
    width = _width(before, after, look)
    return _combined((before.value, *_jeffreys(before, width)), (after.value, *_jeffreys(after, width)))


def difference_per_success(costs: list[Ratio], successes: list[Ratio], look: Look | None = None) -> Interval | None:
    """Of cost over success rate. A rate near zero makes that far from normal, so each part gets its own bounds."""
    sides = []
    for cost, success in zip(costs, successes, strict=True):
        if not (cost.value and success.value) or math.isinf(cost.variance):
            return None
        width = _width(costs[0], costs[1], look)
        by_cost = width * math.sqrt(cost.variance) / cost.value
        up, down = (math.hypot(by_cost, math.log(end / success.value)) for end in _jeffreys(success, width))
        value = cost.value / success.value
        sides.append((value, value * math.exp(-down), value * math.exp(up)))
    return _combined(*sides)


def paired_difference(before: Values, after: Values, look: Look) -> Interval | None:
    """By the jackknife over pairs. Each side has a row of tops and a row of bottoms, and a column for each pair."""
    if (count := before.shape[1]) < 2:
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        # Of all the pairs, and then without each in turn.
        sums = (side.sum(1, keepdims=True) - np.pad(side, ((0, 0), (1, 0))) for side in (before, after))
        old, new = (tops / bottoms for tops, bottoms in sums)
        changes = new - old
    if not np.isfinite(changes).all():
        return None
    margin = look.width(count - 1) * math.sqrt((count - 1) * changes[1:].var())
    margin += 1e-9 * abs(old[0])  # rounding alone is no change
    return float(changes[0] - margin), float(changes[0] + margin)


def paired_difference_of_costs(before: Values, after: Values, look: Look) -> Interval | None:
    """The factors on cost that a sign-flip permutation test does not reject. None if the pairs are too few.

    Where nothing changed, a pair's two runs could as well have swapped sides. So the test is exact for any costs.
    """
    starts = np.arange(0, before.shape[1], math.ceil(before.shape[1] / _MOST_GROUPS))
    swaps = _swaps(len(starts), max(_LEAST_SWAPS, math.ceil(4 / look.chance)))
    (old, old_units), (new, new_units) = before.sum(1), after.sum(1)
    (old_moved, old_units_moved), (new_moved, new_units_moved) = (
        np.add.reduceat(side, starts, axis=1) @ swaps for side in (before, after)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        gained = old_units_moved - new_units_moved
        seen = (new / new_units) / (old / old_units) * (new_units + gained) / (old_units - gained)
        # For each swap, the factor f at which it looks just like what was seen:
        # (new - new_moved + f * old_moved) / (old - old_moved + new_moved / f) = seen
        linear = new - new_moved - seen * (old - old_moved)
        factors = (np.sqrt(linear**2 + 4 * old_moved * new_moved * seen) - linear) / (2 * old_moved)
    # A swap of nothing looks so at every factor, and counts against both ends.
    is_tie, rejected = ~np.isfinite(factors), int(look.chance * len(factors))
    low, high = np.sort(np.where(is_tie, 0, factors))[rejected], np.sort(np.where(is_tie, np.inf, factors))[~rejected]
    return None if np.isinf(high) else (float(old / old_units * (low - 1)), float(old / old_units * (high - 1)))


@lru_cache(maxsize=4)
def _swaps(groups: int, most: int) -> Values:
    """A column for each choice of groups that swap sides: all choices, or a fixed sample. The first swaps none."""
    if 2**groups <= most:
        return (np.arange(2**groups) >> np.arange(groups)[:, None] & 1).astype(float)
    return np.pad(np.random.default_rng(0).integers(2, size=(groups, most - 1)), ((0, 0), (1, 0))).astype(float)


def paired_difference_of_shares(before: Values, after: Values, look: Look) -> Interval:
    """Bonett and Price's: one made-up pair that gains and one that loses keep a few changes from seeming sure."""
    changes = np.append(after[0] - before[0], [1, -1])
    margin = look.width(math.inf) * changes.std() / math.sqrt(len(changes))
    return max(float(changes.mean() - margin), -1), min(float(changes.mean() + margin), 1)


def _jeffreys(share: Ratio, width: float) -> Interval:
    from scipy.special import betaincinv  # slow to import

    value, tail = share.value or 0, NormalDist().cdf(-width)
    low, high = betaincinv(value * share.tasks + 0.5, (1 - value) * share.tasks + 0.5, [tail, 1 - tail])
    return min(float(low), value), max(float(high), value)


def _combined(before: tuple[float, ...], after: tuple[float, ...]) -> Interval:
    """Newcombe's interval for a difference, from each side's value, low and high."""
    (old, old_low, old_high), (new, new_low, new_high) = before, after
    return new - old - math.hypot(new - new_low, old_high - old), new - old + math.hypot(new_high - new, old - old_low)
