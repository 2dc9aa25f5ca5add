"""Two triggers that run side by side, read as a trial of the lower against the higher."""

import math
from datetime import datetime
from functools import partial
from itertools import combinations
from typing import Literal

import msgspec
import numpy as np
import polars as pl

from sawtooth_analysis.advice.comparison.intervals import Ratio, pooled, sequence_width
from sawtooth_analysis.advice.comparison.metrics import METRICS, MIN_TASKS, Comparison, Verdict, compare_metric
from sawtooth_analysis.advice.policy.triggers import NO_TRIGGER, Array, Triggers
from sawtooth_analysis.advice.success import rounded_up
from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN
from sawtooth_analysis.tables import Tables

Assignment = Literal["stated_trigger", "version", "compactions"]
# Each with its share of a 5% chance that any is ever wrong.
MEASURES = {"success_rate": 0.025, "cost_per_task": 0.0125, "repeated_call_rate": 0.0125}
_MIN_ARM = 5
_MIN_WITNESSES, _AGREEING = 3, 0.9  # for a label to stand for an arm
_MIN_SWITCHES, _MIXED = 4, 1 / 3  # from one arm to the other; the second as a share of what chance would give
_BY_CHANCE = 0.001
_SAME_TRIGGER = 1.05


class Arm(msgspec.Struct, frozen=True):
    trigger_tokens: int | None  # None: one that no task reached
    tasks: int


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """In `metrics`, `before` is the higher trigger and `after` the lower. The intervals hold at every look."""

    higher: Arm
    lower: Arm
    started_at: datetime
    is_over: bool
    assigned_by: Assignment
    left_out_tasks: int  # of those that started while it ran
    metrics: list[Comparison]
    verdict: Verdict  # on the lower trigger: by success, or by cost where success is the same or unknown
    decided_by: str
    more_tasks_needed: int | None

    @property
    def harmful(self) -> Literal["lower", "higher"] | None:
        """The arm that succeeds less often."""
        verdict = self.metrics[0].verdict
        return "lower" if verdict == "worse" else "higher" if verdict == "better" else None

    def allows(self) -> tuple[float, float]:
        """The triggers that it leaves open: none between the arms is known to be harmless."""
        lower, higher = (arm.trigger_tokens or math.inf for arm in (self.lower, self.higher))
        return (
            higher / _SAME_TRIGGER if self.harmful == "lower" else 0,
            lower * _SAME_TRIGGER if self.harmful == "higher" else math.inf,
        )

    def condemns(self, trigger: int | None) -> Literal["lower", "higher"] | None:
        """The harmful arm, if the trigger is that or beyond it."""
        size, lower, higher = (
            size or math.inf for size in (trigger, self.lower.trigger_tokens, self.higher.trigger_tokens)
        )
        is_beyond = size <= lower * _SAME_TRIGGER if self.harmful == "lower" else size >= higher / _SAME_TRIGGER
        return self.harmful if is_beyond else None


def find_trial(tables: Tables, triggers: Triggers) -> Trial | None:
    """The latest. One that is over is kept only if it found harm, so that the advice does not lead back there."""
    if triggers.compactions.is_empty():
        return None
    latest = triggers.tasks.drop_nulls("trigger").group_by("trigger").agg(pl.col("position").max(), pl.len())
    numbers = latest.filter(pl.col("len") >= _MIN_WITNESSES).sort("position", descending=True)["trigger"]
    for pair in combinations(numbers, 2):
        lower, higher = sorted(pair, key=lambda number: math.inf if number == NO_TRIGGER else number)
        assigned_by, tasks = assign_arms(tables, triggers, lower, higher)
        assigned = tasks.drop_nulls("is_lower")
        if span := _side_by_side(assigned["is_lower"].to_numpy()):
            first, last = assigned["position"][span[0]], assigned["position"][span[1] - 1]
            is_over = span[1] < len(assigned) or bool((triggers.tasks["trigger"][last + 1 :].count()) >= MIN_TASKS)
            during = tasks[first if span[0] else 0 : last + 1 if is_over else None]
            trial = _judge(during, triggers.size(higher)[0], triggers.size(lower)[0], assigned_by, is_over)
            if trial.harmful or not is_over:
                return trial
    return None


def assign_arms(tables: Tables, triggers: Triggers, lower: int, higher: int) -> tuple[Assignment, pl.DataFrame]:
    """The tasks, with `is_lower` null for those that are left out. The trigger has no part in which those are."""
    stated = (
        tables.calls.filter(IS_MAIN, role="step").group_by("task_id").agg(stated_trigger=pl.first("trigger_tokens"))
    )
    tasks = tables.tasks.join(triggers.tasks.select("task_id", "position", "trigger"), on="task_id")
    tasks = tasks.join(stated, on="task_id", how="left").sort("position")
    labels: tuple[Assignment, ...] = ("stated_trigger", "version")
    for label in labels:
        usual = pl.when(pl.col(label).is_not_null(), pl.col("trigger").count() >= _MIN_WITNESSES).then(
            pl.col("trigger").drop_nulls().mode().min()
        )
        arms = tasks.with_columns(arm=usual.over(label))
        if all(
            arms.filter(trigger=n).select(pl.col("arm").eq_missing(n).mean()).item() >= _AGREEING
            for n in (lower, higher)
        ):
            return label, arms.with_columns(
                is_lower=pl.when(pl.col("arm").is_in((lower, higher))).then(pl.col("arm") == lower)
            )

    # Until a task comes to the lower trigger, both arms treat it alike. There one compacts it, and the other goes on.
    size, fires_late = triggers.size(lower)
    checked = pl.col("context_tokens").shift().over(EACH_THREAD) if fires_late else pl.col("context_tokens")
    passed = tables.steps.filter(IS_MAIN).filter(checked > (size or math.inf))["task_id"].unique()
    compacted = triggers.compactions.filter(trigger=lower)["task_id"].unique()
    is_ours = pl.col("trigger").is_in((lower, higher)).fill_null(True)
    return "compactions", tasks.with_columns(
        is_lower=pl.when(pl.col("task_id").is_in(compacted.implode()))
        .then(True)
        .when(pl.col("task_id").is_in(passed.implode()), is_ours)
        .then(False)
    )


def _side_by_side(is_lower: Array) -> tuple[int, int] | None:
    """The stretch in which the arms are mixed, without any long run of one arm before it or after."""
    switches = np.flatnonzero(is_lower[1:] != is_lower[:-1]) + 1
    if len(switches) < _MIN_SWITCHES:
        return None
    start, stop, inner = int(switches[0]), int(switches[-1]), is_lower[switches[0] : switches[-1]]
    if (inner == is_lower[0]).mean() ** start >= _BY_CHANCE:
        start = 0
    if (inner == is_lower[-1]).mean() ** (len(is_lower) - stop) >= _BY_CHANCE:
        stop = len(is_lower)
    lower = int(is_lower[start:stop].sum())
    higher = stop - start - lower
    is_mixed = len(switches) >= _MIXED * 2 * lower * higher / (lower + higher)
    return (start, stop) if is_mixed and min(lower, higher) >= _MIN_ARM else None


def interval(name: str, higher: Ratio, lower: Ratio) -> tuple[float, float] | None:
    """The confidence sequence for `lower` less `higher`."""
    variance = higher.variance + lower.variance
    if higher.value is None or lower.value is None or math.isinf(variance):
        return None
    # A small arm that has not yet met a dear or failed task would seem far too sure of itself.
    variance = max(variance, pooled(higher, lower, is_share=METRICS[name].is_success_rate))
    margin = sequence_width(higher.tasks, lower.tasks, MEASURES[name]) * math.sqrt(variance) + 1e-9 * higher.value
    return lower.value - higher.value - margin, lower.value - higher.value + margin


def _judge(tasks: pl.DataFrame, higher: int | None, lower: int | None, assigned_by: Assignment, is_over: bool) -> Trial:
    arms = [tasks.filter(is_lower=is_lower) for is_lower in (False, True)]
    metrics = [compare_metric(name, arms, partial(interval, name)) for name in MEASURES]
    success, cost, _ = metrics
    deciding = cost if success.lack or (success.verdict == "no_change" and not cost.lack) else success
    growth = _growth_needed(deciding) if deciding.verdict == "too_few" else None
    return Trial(
        higher=Arm(higher, len(arms[0])),
        lower=Arm(lower, len(arms[1])),
        started_at=tasks["started_at"][0],
        is_over=is_over,
        assigned_by=assigned_by,
        left_out_tasks=tasks["is_lower"].null_count(),
        metrics=metrics,
        verdict=deciding.verdict,
        decided_by=deciding.name,
        more_tasks_needed=rounded_up(math.ceil((growth - 1) * len(tasks))) if growth else None,
    )


def _growth_needed(change: Comparison) -> float | None:
    """How many times the tasks it takes to leave out zero or all that matters, if the difference stays as it is."""
    if change.low is None or change.high is None:
        return None
    seen, counts = abs(change.high + change.low) / 2, (change.tasks_before, change.tasks_after)
    wanted = max(seen, METRICS[change.name].matters(change.before or 0) - seen)
    width = partial(sequence_width, alpha=MEASURES[change.name])
    error = (change.high - change.low) / 2 / width(*counts)
    growth = max(1.05, MIN_TASKS / min(counts))
    while error * width(*(growth * count for count in counts)) > wanted * math.sqrt(growth):
        growth *= 1.05
    return growth
