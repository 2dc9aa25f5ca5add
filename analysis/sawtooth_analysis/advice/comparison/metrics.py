"""The figures by which an agent is followed and compared."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.comparison.intervals import Ratio, difference, ratio
from sawtooth_analysis.advice.success import wilson

Verdict = Literal["better", "worse", "no_change", "too_few"]
MIN_TASKS = 10  # on each side of a comparison


Lack = Literal["tasks", "outcomes", "long_outcomes", "successes", "usage", "prices", "arguments", "cache_counts"]
_HAS: dict[Lack, pl.Expr] = {
    "tasks": pl.lit(True),
    "outcomes": pl.col("success").is_not_null(),
    "long_outcomes": pl.col("long_success").is_not_null(),
    "successes": pl.col("success"),
    "usage": pl.col("input_tokens") > 0,
    "prices": pl.col("cost_usd").is_not_null(),
    "arguments": pl.col("comparable_tool_calls") > 0,
    "cache_counts": pl.col("cache_read_tokens").is_not_null(),
}


@dataclass(frozen=True)
class Metric:
    """The sum of `top` over the sum of `bottom`, across the tasks that have both."""

    top: str
    bottom: str | None  # None for the number of tasks
    needs: tuple[Lack, ...] = ()
    # A change matters from the larger of these: an amount, and a share of the value before.
    least_change: float = 0
    least_share: float = 0
    more_is_better: bool = False
    is_success_rate: bool = False

    def matters(self, before: float) -> float:
        return max(self.least_change, self.least_share * before)

    def verdict(self, before: Ratio, after: Ratio, interval: tuple[float, float] | None) -> Verdict:
        """It is `no_change` only where the interval rules out any change that matters."""
        if interval is None or min(before.tasks, after.tasks) < MIN_TASKS:
            return "too_few"
        low, high = interval
        if low > 0 or high < 0:
            return "better" if (low > 0) == self.more_is_better else "worse"
        return "no_change" if max(-low, high) <= self.matters(before.value or 0) else "too_few"


_SUCCESS_RATE = Metric("success", None, ("outcomes",), least_change=0.05, more_is_better=True, is_success_rate=True)
METRICS = {
    "success_rate": _SUCCESS_RATE,
    "long_task_success_rate": replace(_SUCCESS_RATE, top="long_success", needs=("outcomes", "long_outcomes")),
    "cost_per_task": Metric("cost_usd", None, ("usage", "prices"), least_share=0.2),
    "cost_per_success": Metric("cost_usd", "success", ("usage", "prices", "outcomes", "successes"), least_share=0.2),
    "compactions_per_task": Metric("compactions", None, least_change=0.1, least_share=0.2),
    "repeated_call_rate": Metric(
        "repeated_tool_calls", "comparable_tool_calls", ("arguments",), least_change=0.02, least_share=0.2
    ),
    "cached_share": Metric(
        "cache_read_tokens", "input_tokens", ("usage", "cache_counts"), least_change=0.05, more_is_better=True
    ),
}


class Figure(msgspec.Struct, frozen=True):
    name: str
    value: float | None
    tasks: int  # that it covers


class Comparison(msgspec.Struct, frozen=True):
    """`low` and `high` are the 95% interval of `after` less `before`."""

    name: str
    before: float | None
    after: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    tasks_before: int
    tasks_after: int
    lack: Lack | None = None  # why a side has no figure

    @property
    def is_known(self) -> bool:
        return self.before is not None or self.after is not None


def _with_long_success(tasks: pl.DataFrame, long_steps: int) -> pl.DataFrame:
    success = tasks["success"].alias("long_success")
    return tasks.hstack([success.set(tasks["steps"] < long_steps, None)])


def figures(tasks: pl.DataFrame, long_steps: int) -> list[Figure]:
    tasks = _with_long_success(tasks, long_steps)
    measured = {name: ratio(tasks, metric.top, metric.bottom) for name, metric in METRICS.items()}
    return [Figure(name, found.value, found.tasks) for name, found in measured.items()]


def trend(tasks: pl.DataFrame, long_steps: int, every: str) -> pl.DataFrame:
    """Each metric as a column, with a row for each `period` (such as `1d`) in which a task ended."""

    def value(metric: Metric) -> pl.Expr:
        sides = pl.col(metric.top), pl.col(metric.bottom) if metric.bottom else pl.lit(1)
        both = sides[0].is_not_null() & sides[1].is_not_null()
        top, bottom = (pl.when(both).then(side).cast(pl.Float64).sum() for side in sides)
        return pl.when(bottom > 0).then(top / bottom)

    return (
        _with_long_success(tasks, long_steps)
        .group_by(period=pl.col("ended_at").dt.truncate(every))
        .agg(tasks=pl.len(), **{name: value(metric) for name, metric in METRICS.items()})
        .sort("period")
    )


def compare_metrics(before: pl.DataFrame, after: pl.DataFrame, long_steps: int) -> list[Comparison]:
    sides = [_with_long_success(tasks, long_steps) for tasks in (before, after)]
    return [compare_metric(name, sides, _newcombe if METRICS[name].is_success_rate else difference) for name in METRICS]


def compare_metric(
    name: str, sides: Sequence[pl.DataFrame], interval_of: Callable[[Ratio, Ratio], tuple[float, float] | None]
) -> Comparison:
    metric = METRICS[name]
    before, after = found = [ratio(tasks, metric.top, metric.bottom) for tasks in sides]
    interval = interval_of(before, after)
    low, high = interval or (None, None)
    lack = next((_lack(tasks, metric) for tasks, own in zip(sides, found, strict=True) if own.value is None), None)
    verdict = metric.verdict(before, after, interval)
    return Comparison(name, before.value, after.value, low, high, verdict, before.tasks, after.tasks, lack)


def _lack(tasks: pl.DataFrame, metric: Metric) -> Lack | None:
    """The first need that no task is left to meet."""
    needs: tuple[Lack, ...] = ("tasks", *metric.needs)
    for need in needs:
        if (tasks := tasks.filter(_HAS[need])).is_empty():
            return need
    return None


def _newcombe(before: Ratio, after: Ratio) -> tuple[float, float] | None:
    """The difference of two shares, from their Wilson intervals. It holds near 0% and 100% too."""
    if before.value is None or after.value is None:
        return None
    before_low, before_high = wilson(round(before.value * before.tasks), before.tasks)
    after_low, after_high = wilson(round(after.value * after.tasks), after.tasks)
    change = after.value - before.value
    return (
        change - math.hypot(after.value - after_low, before_high - before.value),
        change + math.hypot(after_high - after.value, before.value - before_low),
    )
