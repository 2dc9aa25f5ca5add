"""Ratios over tasks, and how sure their differences are."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import polars as pl

_TIGHTEST_TASKS = 600  # of both arms, at which a confidence sequence is at its narrowest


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
    return ratio_of(tops[is_known], bottoms[is_known])


def ratio_of(tops: npt.NDArray[np.float64], bottoms: npt.NDArray[np.float64]) -> Ratio:
    count = len(tops)
    if bottoms.sum() <= 0:
        return Ratio(None, math.inf, 0)
    value = float(tops.sum() / bottoms.sum())
    if count < 2:
        return Ratio(value, math.inf, count)
    return Ratio(value, float(((tops - value * bottoms) ** 2).sum() / bottoms.sum() ** 2 * count / (count - 1)), count)


def t_quantile(freedom: float, share: float) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(freedom, share))


def difference(before: Ratio, after: Ratio) -> tuple[float, float] | None:
    """Welch's 95% interval for `after` less `before`."""
    variance = before.variance + after.variance
    if before.value is None or after.value is None or math.isinf(variance):
        return None
    margin = 1e-9 * abs(before.value)  # rounding alone is no change
    if variance > 1e-30:
        freedom = variance**2 / sum(side.variance**2 / (side.tasks - 1) for side in (before, after))
        margin += t_quantile(freedom, 0.975) * math.sqrt(variance)
    return after.value - before.value - margin, after.value - before.value + margin


def pooled(first: Ratio, second: Ratio, *, is_share: bool) -> float:
    """The variance of their difference, if tasks vary alike on both sides."""
    tasks = first.tasks + second.tasks
    if is_share:  # with two more of each outcome, as all may so far be the same
        share = (sum((side.value or 0) * side.tasks for side in (first, second)) + 2) / (tasks + 4)
        each = share * (1 - share)
    else:
        each = sum(side.variance * side.tasks**2 for side in (first, second)) / tasks
    return each * (1 / first.tasks + 1 / second.tasks)


def sequence_width(first_tasks: float, second_tasks: float, alpha: float) -> float:
    """How many standard errors make an interval that holds at every look, but for a chance of `alpha`.

    It is the asymptotic confidence sequence of Waudby-Smith and others (arXiv 2103.06476).
    """
    tasks = 4 * first_tasks * second_tasks / (first_tasks + second_tasks)  # as many as even arms would need
    tuning = -2 * math.log(alpha)
    scaled = (tuning + math.log(tuning + 1)) * tasks / _TIGHTEST_TASKS
    return math.sqrt(2 * (1 + 1 / scaled) * math.log(math.sqrt(scaled + 1) / alpha))
