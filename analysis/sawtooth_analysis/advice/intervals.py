"""Ratios over tasks, and how sure their differences are."""

import math
from dataclasses import dataclass

import polars as pl
from scipy.special import stdtrit


@dataclass(frozen=True)
class Ratio:
    """One sum over another. The task is the unit of chance, since the calls within one are alike."""

    value: float | None
    variance: float
    tasks: int


def ratio(tasks: pl.DataFrame, top: pl.Expr, bottom: pl.Expr) -> Ratio:
    pairs = tasks.with_columns(_top=top, _bottom=bottom).select("_top", "_bottom").drop_nulls().cast(pl.Float64)
    tops, bottoms, count = pairs["_top"].to_numpy(), pairs["_bottom"].to_numpy(), len(pairs)
    if bottoms.sum() <= 0:
        return Ratio(None, math.inf, 0)
    value = float(tops.sum() / bottoms.sum())
    if count < 2:
        return Ratio(value, math.inf, count)
    return Ratio(value, float(((tops - value * bottoms) ** 2).sum() / bottoms.sum() ** 2 * count / (count - 1)), count)


def difference(before: Ratio, after: Ratio) -> tuple[float, float] | None:
    """Welch's 95% interval for `after` less `before`."""
    variance = before.variance + after.variance
    if before.value is None or after.value is None or math.isinf(variance):
        return None
    margin = 1e-9 * abs(before.value)  # rounding alone is no change
    if variance > 1e-30:
        freedom = variance**2 / sum(side.variance**2 / (side.tasks - 1) for side in (before, after))
        margin += float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return after.value - before.value - margin, after.value - before.value + margin
