"""Two set-ups that run side by side, read as a trial."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import combinations
from typing import Literal

import msgspec
import numpy as np
import polars as pl

from sawtooth_analysis.advice.comparison.metrics import Judged, judge
from sawtooth_analysis.advice.policy.spells import Spell
from sawtooth_analysis.advice.policy.triggers import Array, Triggers
from sawtooth_analysis.advice.success import rounded_up
from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN
from sawtooth_analysis.tables import Tables

Assignment = Literal["stated_trigger", "version", "compactions"]
_MIN_ARM = 5
_MIN_SHOWN, _AGREEING = 3, 0.9  # of the tasks that show a trigger, for a label to stand for its arm
_MIN_SWITCHES, _MIXED = 4, 1 / 3  # from one arm to the other; the second as a share of what chance would give
_BY_CHANCE = 0.001
_TOLD_APART = 1.2  # under triggers nearer than this, a task's compactions may seem to be the other's


class SetUp(msgspec.Struct, frozen=True):
    trigger_tokens: int | None
    version: str | None = None
    model: str | None = None  # the one that it mostly ran on


class Versus(msgspec.Struct, frozen=True, kw_only=True):
    """Two set-ups compared. The verdicts are on `after`."""

    before: SetUp
    after: SetUp
    started_at: datetime
    judged: Judged

    @property
    def moves_trigger(self) -> bool:
        return self.before.trigger_tokens != self.after.trigger_tokens

    @property
    def winner(self) -> SetUp:
        return self.after if self.judged.verdict == "better" else self.before

    @property
    def loser(self) -> SetUp:
        return self.before if self.judged.verdict == "better" else self.after


class Trial(Versus, frozen=True, kw_only=True):
    """`before` is the higher trigger, or under one trigger the older version."""

    ended_at: datetime  # the start of its last task
    is_over: bool
    assigned_by: Assignment
    left_out_tasks: int

    @property
    def more_tasks_needed(self) -> int | None:
        """Counting those that will be left out."""
        needed, counted = self.judged.more_tasks_needed, self.judged.tasks_before + self.judged.tasks_after
        return needed and rounded_up(math.ceil(needed * (1 + self.left_out_tasks / counted)))


def trial_of_triggers(tables: Tables, tasks: pl.DataFrame, triggers: Triggers, latest: Spell) -> Trial | None:
    """The latest. One that is over is kept only if an arm did harm, so that the advice does not lead back there.

    `tasks` are those of `SetUps`.
    """
    in_use = {latest.key, *latest.beside}
    seen = tasks.drop_nulls("shown").group_by("shown").agg(pl.col("position").max(), pl.len())
    numbers = seen.filter(pl.col("len") >= _MIN_SHOWN).sort("position", descending=True)["shown"]
    for lower, higher in map(sorted, combinations(numbers, 2)):
        assigned_by, arms = assign_arms(tables, tasks, triggers, lower, higher)
        set_ups = SetUp(triggers.size(higher)[0]), SetUp(triggers.size(lower)[0])
        high, low = (own.trigger_tokens or math.inf for own in set_ups)
        if assigned_by == "compactions" and high < _TOLD_APART * low:
            continue
        trial = _trial(arms, set_ups, assigned_by, is_over=not {lower, higher} <= in_use)
        if trial and (trial.judged.success.is_clear or not trial.is_over):
            return trial
    return None


def trial_of_versions(
    tasks: pl.DataFrame, names: Sequence[str | None], latest: Spell, trigger: int | None
) -> Trial | None:
    """Versions run side by side for many reasons, so they are a trial only where their success differs."""
    for keys in combinations(sorted([latest.key, *latest.beside])[-3:], 2):
        older, newer = (names[key] for key in keys)
        is_in_either = pl.col("version").is_in([older, newer], nulls_equal=True)
        arms = tasks.with_columns(is_after=pl.when(is_in_either).then(pl.col("version").eq_missing(newer)))
        trial = _trial(arms, (SetUp(trigger, older), SetUp(trigger, newer)), "version", is_over=False)
        if trial and trial.judged.success.is_clear:
            return trial
    return None


def assign_arms(
    tables: Tables, tasks: pl.DataFrame, triggers: Triggers, lower: int, higher: int
) -> tuple[Assignment, pl.DataFrame]:
    """The tasks, with `is_after` true under the lower trigger, and null for those that are left out.

    Which tasks are left out must not depend on their arm, or the arms would hold different kinds of task.
    """
    stated = (
        tables.calls.filter(IS_MAIN, role="step").group_by("task_id").agg(stated_trigger=pl.first("trigger_tokens"))
    )
    tasks, shown = tasks.join(stated, on="task_id", how="left", maintain_order="left"), pl.col("shown")
    labels: tuple[Assignment, ...] = ("stated_trigger", "version")
    for label in labels:
        usual = pl.when(pl.col(label).is_not_null(), shown.count() >= _MIN_SHOWN).then(shown.drop_nulls().mode().min())
        arms, arm = tasks.with_columns(arm=usual.over(label)), pl.col("arm")
        if all(arms.filter(shown=n).select(arm.eq_missing(n).mean()).item() >= _AGREEING for n in (lower, higher)):
            return label, arms.with_columns(is_after=pl.when(arm.is_in((lower, higher))).then(arm == lower))

    # Until a task comes to the lower trigger, both arms treat it alike. There one compacts it, and the other goes on.
    size, fires_late = triggers.size(lower)
    checked = pl.col("context_tokens").shift().over(EACH_THREAD) if fires_late else pl.col("context_tokens")
    passed = tables.steps.filter(IS_MAIN).filter(checked > (size or math.inf))["task_id"].unique()
    compacted = triggers.compactions.filter(trigger=lower)["task_id"].unique()
    ran_away = ~pl.col("task_id").is_in(triggers.tasks["task_id"].implode())  # and so was not fitted
    was_cut = ran_away & (pl.col("compactions") > 0) & ~pl.col("task_id").is_in(passed.implode())
    return "compactions", tasks.with_columns(
        is_after=pl.when(pl.col("task_id").is_in(compacted.implode()) | was_cut)
        .then(True)
        .when(pl.col("task_id").is_in(passed.implode()), shown.is_in((lower, higher)).fill_null(True))
        .then(False)
    )


def _trial(
    tasks: pl.DataFrame, set_ups: tuple[SetUp, SetUp], assigned_by: Assignment, *, is_over: bool
) -> Trial | None:
    assigned = tasks.with_row_index("row").drop_nulls("is_after")
    if not (span := _side_by_side(assigned["is_after"].to_numpy())):
        return None
    first, last = assigned["row"][span[0]], assigned["row"][span[1] - 1]
    is_over = is_over or span[1] < len(assigned)
    during = tasks[first if span[0] else 0 : last + 1 if is_over else None]
    before, after = (during.filter(is_after=is_after) for is_after in (False, True))
    if not set(before["model"]) & set(after["model"]):  # it would be the models that are compared
        return None
    return Trial(
        before=set_ups[0],
        after=set_ups[1],
        started_at=during["started_at"][0],
        ended_at=during["started_at"][-1],
        judged=judge(before, after),
        is_over=is_over,
        assigned_by=assigned_by,
        left_out_tasks=during["is_after"].null_count(),
    )


def _side_by_side(arm: Array) -> tuple[int, int] | None:
    """The stretch in which the arms are mixed, without any long run of one arm before it or after."""
    switches = np.flatnonzero(arm[1:] != arm[:-1]) + 1
    if len(switches) < _MIN_SWITCHES:
        return None
    start, stop, inner = int(switches[0]), int(switches[-1]), arm[switches[0] : switches[-1]]
    if (inner == arm[0]).mean() ** start >= _BY_CHANCE:
        start = 0
    if (inner == arm[-1]).mean() ** (len(arm) - stop) >= _BY_CHANCE:
        stop = len(arm)
    one = int(arm[start:stop].sum())
    other = stop - start - one
    is_mixed = len(switches) >= _MIXED * 2 * one * other / (one + other)
    return (start, stop) if is_mixed and min(one, other) >= _MIN_ARM else None
