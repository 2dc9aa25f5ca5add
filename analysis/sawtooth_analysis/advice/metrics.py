"""The figures by which an agent is followed and compared."""

import math
from dataclasses import dataclass
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.intervals import Ratio, difference, ratio
from sawtooth_analysis.advice.success import wilson

Verdict = Literal["better", "worse", "no_change", "too_few"]
MIN_TASKS = 10  # on each side of a comparison


@dataclass(frozen=True)
class Metric:
    """The sum of `top` over the sum of `bottom`, across the tasks that have both."""

    top: pl.Expr
    bottom: pl.Expr
    more_is_better: bool = False
    is_success_rate: bool = False


_ONE, _SUCCESS, _COST = pl.lit(1), pl.col("success"), pl.col("cost_usd")
METRICS = {
    "success_rate": Metric(_SUCCESS, _ONE, more_is_better=True, is_success_rate=True),
    "long_task_success_rate": Metric(
        pl.when("is_long").then(_SUCCESS), _ONE, more_is_better=True, is_success_rate=True
    ),
    "cost_per_task": Metric(_COST, _ONE),
    "cost_per_success": Metric(_COST, _SUCCESS),
    "compactions_per_task": Metric(pl.col("compactions"), _ONE),
    "repeated_call_rate": Metric(pl.col("repeated_tool_calls"), pl.col("comparable_tool_calls")),
    "cached_share": Metric(pl.col("cache_read_tokens"), pl.col("input_tokens"), more_is_better=True),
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

    @property
    def is_known(self) -> bool:
        return self.before is not None or self.after is not None


def _measure(tasks: pl.DataFrame, metric: Metric, long_steps: int) -> Ratio:
    return ratio(tasks.with_columns(is_long=pl.col("steps") >= long_steps), metric.top, metric.bottom)


def figures(tasks: pl.DataFrame, long_steps: int) -> list[Figure]:
    measured = {name: _measure(tasks, metric, long_steps) for name, metric in METRICS.items()}
    return [Figure(name, found.value, found.tasks) for name, found in measured.items()]


def trend(tasks: pl.DataFrame, long_steps: int, every: str) -> pl.DataFrame:
    """Each metric as a column, with a row for each `period` (such as `1d`) in which a task ended."""

    def value(metric: Metric) -> pl.Expr:
        both = metric.top.is_not_null() & metric.bottom.is_not_null()
        top, bottom = (pl.when(both).then(side).cast(pl.Float64).sum() for side in (metric.top, metric.bottom))
        return pl.when(bottom > 0).then(top / bottom)

    return (
        tasks.with_columns(is_long=pl.col("steps") >= long_steps)
        .group_by(period=pl.col("ended_at").dt.truncate(every))
        .agg(tasks=pl.len(), **{name: value(metric) for name, metric in METRICS.items()})
        .sort("period")
    )


def compare_metrics(before: pl.DataFrame, after: pl.DataFrame, long_steps: int) -> list[Comparison]:
    return [
        _compare(name, metric, _measure(before, metric, long_steps), _measure(after, metric, long_steps))
        for name, metric in METRICS.items()
    ]


def _compare(name: str, metric: Metric, before: Ratio, after: Ratio) -> Comparison:
    interval = (_newcombe if metric.is_success_rate else difference)(before, after)
    verdict: Verdict = "no_change"
    if interval is None or min(before.tasks, after.tasks) < MIN_TASKS:
        verdict = "too_few"
    elif interval[0] > 0 or interval[1] < 0:
        verdict = "better" if (interval[0] > 0) == metric.more_is_better else "worse"
    low, high = interval or (None, None)
    return Comparison(name, before.value, after.value, low, high, verdict, before.tasks, after.tasks)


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
