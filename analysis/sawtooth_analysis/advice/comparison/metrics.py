"""The figures by which an agent is followed, and the one comparison of two groups of tasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.comparison import intervals
from sawtooth_analysis.advice.comparison.intervals import Interval, Look, ratio
from sawtooth_analysis.advice.success import long_from

Verdict = Literal["better", "worse", "no_change", "too_few"]
MIN_TASKS = 10  # on each side of a comparison
MIN_TASKS_ONCE = 5  # at a single look, whose intervals allow for so few
GATING = ("success_rate", "cost_per_success", "cost_per_task")
PAIR = "pair"  # the column that names the same task on both sides
_TRIVIAL_SHARE = 0.01  # of a cost. Paired runs that never vary would otherwise show one added word as worse.
_LARGE_LOSS = 0.1  # of success. Cost decides nothing until the cheaper side is known to lose less.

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

    def matters(self, before: float | None) -> float:
        return max(self.least_change, self.least_share * (before or 0))

    def pairs(self, sides: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
        """A row for each task that has this figure on both sides, with the mean of its runs."""
        columns = [self.top, *filter(None, [self.bottom])]
        old, new = (tasks.drop_nulls(columns).group_by(PAIR).agg(pl.col(columns).mean()) for tasks in sides)
        return [own.join(other, on=PAIR, how="semi").sort(PAIR) for own, other in ((old, new), (new, old))]

    def interval(self, sides: Sequence[pl.DataFrame], look: Look | None) -> Interval | None:
        if look and look.is_paired:
            bottom = pl.col(self.bottom) if self.bottom else pl.lit(1.0)
            before, after = (tasks.select(self.top, bottom).to_numpy().T for tasks in sides)
            if self.top.endswith("success"):
                return intervals.paired_difference_of_shares(before, after, look)
            if self.top == "cost_usd":
                return intervals.paired_difference_of_costs(before, after, look)
            return intervals.paired_difference(before, after, look)
        if self.bottom == "success":
            judged = [tasks.drop_nulls((self.top, self.bottom)) for tasks in sides]
            costs, successes = ([ratio(tasks, name) for tasks in judged] for name in (self.top, self.bottom))
            return intervals.difference_per_success(costs, successes, look)
        method = intervals.difference_of_shares if sides[0][self.top].dtype == pl.Boolean else intervals.difference
        return method(ratio(sides[0], self.top, self.bottom), ratio(sides[1], self.top, self.bottom), look)


_SUCCESS_RATE = Metric("success", None, ("outcomes",), least_change=0.05, more_is_better=True)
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
    """`low` and `high` are the interval of `after` less `before`."""

    name: str
    before: float | None
    after: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    tasks_before: int
    tasks_after: int
    lack: Lack | None = None  # why a side has no figure
    is_tested: bool = False  # it has an interval, from enough tasks

    @property
    def is_known(self) -> bool:
        return self.before is not None or self.after is not None

    @property
    def is_clear(self) -> bool:
        return self.verdict in ("better", "worse")


class Judged(msgspec.Struct, frozen=True):
    """Two groups of tasks compared: each figure, and the one that decides."""

    tasks_before: int
    tasks_after: int
    metrics: list[Comparison]
    is_gate: bool = False  # there, any figure that is worse decides

    def __getitem__(self, name: str) -> Comparison:
        return next(change for change in self.metrics if change.name == name)

    @property
    def success(self) -> Comparison:
        return self["success_rate"]

    @property
    def regressions(self) -> list[Comparison]:
        return [self[name] for name in GATING if self[name].verdict == "worse"]

    @property
    def is_tested(self) -> bool:
        return any(self[name].is_tested for name in GATING)

    @property
    def deciding(self) -> Comparison:
        """Success decides first, then cost per success, then cost."""
        if self.is_gate and self.regressions:
            return self.regressions[0]
        success, per_success, cost = self.success, self["cost_per_success"], self["cost_per_task"]
        if success.low is None or success.high is None:
            return success if cost.lack else cost
        by_cost = cost if success.verdict == "no_change" and not per_success.is_clear else per_success
        possible_loss = -success.low if by_cost.verdict == "better" else success.high
        return success if success.is_clear or by_cost.lack or possible_loss > _LARGE_LOSS else by_cost

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict

    @property
    def more_tasks_needed(self) -> int | None:
        """Roughly how many it would take to reach a verdict, if the difference stays as it is."""
        change = self.deciding
        if change.verdict != "too_few" or change.low is None or change.high is None:
            return None
        seen, matters = abs((change.after or 0) - (change.before or 0)), METRICS[change.name].matters(change.before)
        if change is self.success and self["cost_per_success"].is_clear:
            matters = _LARGE_LOSS
        growth = ((change.high - change.low) / 2 / max(seen, matters - seen, 1e-9)) ** 2
        growth = max(growth, 1.05, MIN_TASKS / min(change.tasks_before, change.tasks_after))
        return math.ceil((growth - 1) * (self.tasks_before + self.tasks_after))


def _measurable(tasks: pl.DataFrame, long_steps: int) -> pl.DataFrame:
    success = tasks["success"].alias("long_success")
    # A task whose cost is mostly unknown would pull the means down.
    costs = tasks["cost_usd"].set(~tasks["is_priced"].fill_null(False), None)
    return tasks.with_columns(costs, success.set(tasks["steps"] < long_steps, None))


def figures(tasks: pl.DataFrame, long_steps: int) -> list[Figure]:
    tasks = _measurable(tasks, long_steps)
    measured = {name: ratio(tasks, metric.top, metric.bottom) for name, metric in METRICS.items()}
    return [Figure(name, found.value, 0 if found.value is None else found.tasks) for name, found in measured.items()]


def trend(tasks: pl.DataFrame, long_steps: int, every: str) -> pl.DataFrame:
    """Each metric as a column, with a row for each `period` (such as `1d`) in which a task ended."""

    def value(metric: Metric) -> pl.Expr:
        sides = pl.col(metric.top), pl.col(metric.bottom) if metric.bottom else pl.lit(1)
        both = sides[0].is_not_null() & sides[1].is_not_null()
        top, bottom = (pl.when(both).then(side).cast(pl.Float64).sum() for side in sides)
        return pl.when(bottom > 0).then(top / bottom)

    return (
        _measurable(tasks, long_steps)
        .group_by(period=pl.col("ended_at").dt.truncate(every))
        .agg(tasks=pl.len(), **{name: value(metric) for name, metric in METRICS.items()})
        .sort("period")
    )


def judge(before: pl.DataFrame, after: pl.DataFrame, look: Look | None = None) -> Judged:
    long_steps = long_from(pl.concat(side.select("steps") for side in (before, after)))
    return Judged(len(before), len(after), compare_metrics(before, after, long_steps, look), is_gate=look is not None)


def compare_metrics(
    before: pl.DataFrame, after: pl.DataFrame, long_steps: int, look: Look | None = None
) -> list[Comparison]:
    sides = [_measurable(tasks, long_steps) for tasks in (before, after)]
    return [compare_metric(name, sides, look) for name in METRICS]


def compare_metric(name: str, sides: Sequence[pl.DataFrame], look: Look | None = None) -> Comparison:
    """It is `no_change` only where the interval rules out any change that matters."""
    metric = METRICS[name]
    before, after = found = [ratio(tasks, metric.top, metric.bottom) for tasks in sides]
    lack = next((_lack(tasks, metric) for tasks, own in zip(sides, found, strict=True) if own.value is None), None)
    if look and look.is_paired and not lack:
        sides = metric.pairs(sides)
        before, after = (ratio(tasks, metric.top, metric.bottom) for tasks in sides)
    low, high = (before.value is not None and after.value is not None and metric.interval(sides, look)) or (None, None)
    is_tested = low is not None and min(before.tasks, after.tasks) >= (MIN_TASKS_ONCE if look else MIN_TASKS)
    verdict: Verdict = "too_few"
    if low is not None and high is not None and is_tested:
        trivial = _TRIVIAL_SHARE * (before.value or 0) if look and metric.top == "cost_usd" else 0
        if low > trivial or high < -trivial:
            verdict = "better" if (low > 0) == metric.more_is_better else "worse"
        elif max(-low, high) <= metric.matters(before.value):
            verdict = "no_change"
    return Comparison(name, before.value, after.value, low, high, verdict, before.tasks, after.tasks, lack, is_tested)


def _lack(tasks: pl.DataFrame, metric: Metric) -> Lack | None:
    """The first need that no task is left to meet."""
    needs: tuple[Lack, ...] = ("tasks", *metric.needs)
    for need in needs:
        if (tasks := tasks.filter(_HAS[need])).is_empty():
            return need
    return None
