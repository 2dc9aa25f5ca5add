"""Which triggers the compactions show, and which of them each task ran under.

A trigger is a ceiling. The last context before each of its compactions lies within a step's growth of it, and no
task goes on beyond it. A size is taken for a trigger when that explains the tasks far better than falls at any size.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN, THREAD, attach
from sawtooth_analysis.tables import Tables

Array = npt.NDArray[Any]
NO_TRIGGER = 1_000  # triggers are numbered from the lowest. This is for a task that went on past them all.

_SAME_TRIGGER = 1.1  # releases of Claude Code have moved one setting's trigger between 156k and 168k
_BLUR = 0.025  # frameworks estimate the size, so one trigger fires at slightly different ones
# The density, in log size, of a compaction that no trigger set off. One that the agent marked is seldom that.
_STRAY_UNMARKED, _STRAY_MARKED = 0.3, 0.03
_PASSING = 1e-4  # the chance that a task goes on past its own trigger
_CONVINCING = 5  # in log-likelihood: two unmarked falls at one size, or one marked compaction
_SHARES = np.array([0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 1])  # of the tasks, that may be under one more trigger
_FITTED_TASKS, _FITTED_LATEST = 400, 100
_PAUSE_SECONDS = 3_600
_FIRST_STEPS = 3
_DEEP = 0.6  # a cut leaves less than this share. Clearing leaves more.

IS_MARKED = pl.col("evidence") != "drop"
IS_DEEP = (pl.col("kind") == "summary") | (
    (pl.col("kind") != "clear") & (pl.col("tokens_after") < _DEEP * pl.col("tokens_before"))
)
# An overflow forces a compaction at any size, unless that is the policy.
_IS_UNFORCED = ~pl.col("overflowed") | (pl.col("overflowed").mean() > 0.5)


def same_trigger(one: float | None, other: float | None) -> bool:
    """Whether two sizes are too close for anyone to have meant the difference. None is no trigger."""
    return max(one, other) <= _SAME_TRIGGER * min(one, other) if one and other else one == other


@dataclass(frozen=True)
class Triggers:
    tasks: pl.DataFrame  # all, in order, with the number of the `trigger` that each shows, or null if it cannot tell
    compactions: pl.DataFrame  # the automatic ones, with the number of the `trigger` that set each off, or null

    def fired(self, task_ids: pl.Series, number: int | None) -> pl.DataFrame:
        """The compactions of these tasks that their trigger set off, and that another trigger would move."""
        if self.compactions.is_empty():
            return self.compactions
        own = self.compactions.filter(pl.col("task_id").is_in(task_ids.implode()))
        if number is None:
            return own.filter(IS_MARKED, "tells")
        freed = pl.col("tokens_before") - pl.col("tokens_after")
        # A small edit may come near the trigger by chance.
        is_small_edit = ~pl.col("tells") & (freed < freed.filter(pl.col("tells")).median() / 2)
        fired = own.filter((IS_MARKED & pl.col("tells")) | pl.col("trigger").is_not_null())
        return fired.filter(~is_small_edit.fill_null(False))

    def size(self, number: int | None) -> tuple[int | None, bool]:
        """A trigger in tokens, and whether it fires late.

        A policy that checks the last step's usage compacts only after contexts above the trigger, so the trigger is
        where those begin. One that checks the next request never sends such a context, so it is where they end.
        """
        before = pl.col("tokens_before")
        if number is None or (fired := self.compactions.filter(trigger=number)).is_empty():
            return None, False
        # Where releases have moved it a little, it is where it fired lately.
        fired = fired.filter(_IS_UNFORCED)
        fired = fired.filter(pl.col("fitted") == pl.col("fitted").sort_by("position").tail(5).mode().max())
        # Firing late, every context that passed is below every one that did not, give or take the reply.
        passed = pl.col("passed_tokens").filter(pl.col("passed_tokens") <= before).quantile(0.97, "higher")
        fires_late = bool(fired.select((pl.col("used_tokens") > passed).mean() >= 0.97).item())
        edge = before.quantile(0.1, "lower") if fires_late else before.quantile(0.95, "nearest")
        return round(fired.select(edge).item()), fires_late


def find_triggers(tables: Tables) -> Triggers:
    tasks = tables.tasks["task_id", "started_at", "version", "model"].with_row_index("position")
    if tables.compactions.is_empty() or (automatic := _automatic(tables)).is_empty():
        unknown = pl.Series("trigger", [None] * len(tasks), pl.Int64)
        return Triggers(tasks.hstack([unknown]), tables.compactions.clear().hstack([unknown.clear()]))

    steps = tables.steps.filter(IS_MAIN).select(
        *THREAD,
        "context_tokens",
        after_step="step",
        passed_tokens=pl.col("context_tokens").shift().over(EACH_THREAD),
        used_tokens=pl.col("context_tokens") + pl.col("reply_tokens").fill_null(0),
        is_cut="follows_compaction",
    )
    # Far fewer rows to join. A thread's last step may come before a compaction too.
    is_last = pl.col("task_id").ne_missing(pl.col("task_id").shift(-1))
    before_cuts = steps.filter(pl.col("is_cut").shift(-1) | is_last).drop("context_tokens", "is_cut")
    automatic = attach(automatic, before_cuts, (*THREAD, "after_step"))
    automatic = automatic.join(tasks.select("task_id", "position"), on="task_id", maintain_order="left")
    evidence = _Evidence(tasks, automatic, steps)
    sizes, are_late = evidence.fit()
    while True:
        of_tasks, of_compactions = evidence.assign(sizes, are_late)
        automatic = automatic.with_columns(trigger=of_compactions, fitted=of_compactions)
        found = Triggers(tasks.with_columns(trigger=of_tasks), automatic)
        # The fit can split one trigger's compactions between two sizes, which then show as nearly the same.
        shown = [found.size(number)[0] or size for number, size in enumerate(sizes)]
        if not len(twins := np.flatnonzero(abs(np.diff(np.log(shown))) < 2 * _BLUR)):
            break
        lesser = min(twins[0], twins[0] + 1, key=lambda number: (of_compactions == number).sum())
        sizes, are_late = np.delete(sizes, lesser), np.delete(are_late, lesser)
    # One that seems to fire late shows a step lower, so the sizes that were compacted are compared as well.
    usual = dict(automatic.group_by("trigger").agg(pl.col("tokens_before").median()).iter_rows())
    are_same = (
        same_trigger(shown[low], shown[high]) or same_trigger(usual.get(low, shown[low]), usual.get(high, shown[high]))
        for low, high in pairwise(range(len(shown)))
    )
    numbers = np.cumsum([0, *(not is_same for is_same in are_same)])
    merged = pl.col("trigger").replace(dict(enumerate(numbers.tolist())))
    return Triggers(found.tasks.with_columns(merged), found.compactions.with_columns(merged))


def _automatic(tables: Tables) -> pl.DataFrame:
    """The main thread's compactions that a trigger may have set off. `tells` marks the best evidence among them."""
    after_pause = ~IS_MARKED & (pl.col("idle_seconds") > _PAUSE_SECONDS).fill_null(False)
    by_size = ~pl.col("manual") & ~pl.col("rolling") & ~after_pause
    automatic = tables.compactions.filter(IS_MAIN, by_size, pl.col("tokens_before") > 0)
    # Clearing often runs beside summarising, at a lower trigger of its own or at every turn.
    is_deep = IS_DEEP.fill_null(False)
    tells = pl.when(is_deep.any()).then(is_deep).otherwise(pl.col("task_id").is_first_distinct())
    automatic = automatic.with_columns(tells=tells & _IS_UNFORCED, is_deep=is_deep)
    return automatic.with_columns(
        tells=pl.col("tells") & (IS_MARKED | ~(IS_MARKED & pl.col("tells")).any().over("task_id"))
    )


def _distance_to(marks: Array) -> Array:
    """From each place to the nearest marked one. With none marked, it is farther than any place."""
    places = np.arange(len(marks))
    marked = np.r_[-len(marks), np.flatnonzero(marks), 2 * len(marks)]
    after = np.searchsorted(marked, places)
    distances: Array = np.minimum(marked[after] - places, places - marked[after - 1]).astype(float)
    return distances


class _Evidence:
    """How much likelier a trigger makes each compaction and each task, than no trigger does."""

    def __init__(self, tasks: pl.DataFrame, automatic: pl.DataFrame, steps: pl.DataFrame) -> None:
        self._before = automatic["tokens_before"].to_numpy()
        self._used = automatic["used_tokens"].fill_null(automatic["tokens_before"]).to_numpy()
        self._stray = np.where(automatic.select(IS_MARKED).to_series(), _STRAY_MARKED, _STRAY_UNMARKED)
        self._task, self._tells = automatic["position"].to_numpy(), automatic["tells"].to_numpy()

        # What clearing cannot remove goes on growing, so only the way to the first one shows that trigger.
        counts = pl.lit(bool(automatic["is_deep"].any())) | (pl.col("is_cut").cum_sum().over(EACH_THREAD) == 0)
        gone_on_from = pl.col("passed_tokens").filter(~pl.col("is_cut") & pl.col("counts"))
        reaches = steps.with_columns(counts=counts).group_by("task_id").agg(reach=gone_on_from.top_k(2).min())
        self._reach = (
            tasks.join(reaches, on="task_id", how="left", maintain_order="left")["reach"].fill_null(0).to_numpy()
        )

        # A large step near the trigger is hidden by the compaction that it sets off, so large steps count from lower
        # down too. A task's first steps do not, since they are often huge.
        passed, context = pl.col("passed_tokens"), pl.col("context_tokens")
        height = pl.when(pl.col("after_step") > _FIRST_STEPS).then(context).otherwise(passed)
        high = steps.filter(~pl.col("is_cut"), context > passed, height >= np.quantile(self._before, 0.25) / 2)
        gaps = high.select(context - passed).to_series().sort().to_numpy()
        # The share of crossings that leave a gap below each growth. Large steps cross a line more often than small.
        self._gaps = np.concatenate([[0], gaps if len(gaps) else [1]])
        below = np.cumsum(self._gaps) + self._gaps * np.arange(len(self._gaps))[::-1]
        self._gap_shares = below / below[-1]

    def fit(self) -> tuple[Array, Array]:
        """Add the size that explains most, for as long as that is convincing."""
        telling = np.unique(self._task[self._tells])
        fitted = np.union1d(
            np.arange(0, len(self._reach), 1 + len(telling) // _FITTED_TASKS), telling[-_FITTED_LATEST:]
        )
        low, high = np.log(np.quantile(self._before[self._tells], (0, 1)))
        grid = np.exp(np.arange(low - 0.1, high + 0.2, 0.01))
        sizes, are_late = np.tile(grid, 2), np.repeat([False, True], len(grid))
        rows = np.flatnonzero(self._tells & np.isin(self._task, fitted))
        support = self._support(fitted, rows, self._odds(rows, sizes, are_late), sizes)

        found: list[int] = []
        mixture, is_open = np.zeros((len(fitted), 1)), np.ones(len(sizes), dtype=bool)
        while is_open.any():
            with np.errstate(divide="ignore"):
                weights = np.log(1 - _SHARES), np.log(_SHARES)
            mixed = np.stack([np.logaddexp(mixture + old, support + new) for old, new in zip(*weights, strict=True)])
            gains = np.where(is_open, (mixed - mixture).sum(axis=1), 0)
            share, column = np.unravel_index(gains.argmax(), gains.shape)
            if gains[share, column] < _CONVINCING:
                break
            found.append(int(column))
            mixture = mixed[share, :, column, None]
            is_open &= abs(np.log(sizes / sizes[column])) > 2 * _BLUR
            # One that fires a step late, a step lower, is the same trigger.
            is_open &= (are_late == are_late[column]) | (abs(sizes - sizes[column]) > 2 * self._gaps.mean())
        found.sort(key=lambda column: sizes[column])
        return sizes[found], are_late[found]

    def assign(self, sizes: Array, are_late: Array) -> tuple[pl.Series, pl.Series]:
        """Each task's trigger and each compaction's, by its place among `sizes`."""
        tasks, rows = np.arange(len(self._reach)), np.arange(len(self._before))
        if not len(sizes):
            return pl.Series([None] * len(tasks), dtype=pl.Int64), pl.Series([None] * len(rows), dtype=pl.Int64)
        odds = self._odds(rows, sizes, are_late)
        support = self._support(tasks, rows[self._tells], odds[self._tells], sizes)
        best, compacts = support.argmax(axis=1), support.max(axis=1) > 0
        passed = np.searchsorted(sizes * (1 + _BLUR), self._reach)
        # A task that passed some triggers and never compacted ran under a higher one: the one seen nearest to it.
        certain = np.where(compacts, best, np.where(passed == len(sizes), passed, -1))
        distances = np.array([_distance_to(certain == number) for number in range(len(sizes) + 1)])
        distances[np.arange(len(distances))[:, None] < passed] = np.inf
        shown = np.where(compacts, best, distances.argmin(axis=0))
        own = shown[self._task]
        is_set_off = (own < len(sizes)) & (odds[rows, own % len(sizes)] > 1)
        shown[shown == len(sizes)] = NO_TRIGGER
        return (
            pl.Series(shown).set(pl.Series(~compacts & (passed == 0)), None),
            pl.Series(own).set(pl.Series(~is_set_off), None),
        )

    def _odds(self, rows: Array, sizes: Array, are_late: Array) -> Array:
        """By compaction and trigger. Even under a trigger, half of all compactions may have another cause."""
        before, used = self._before[rows, None], self._used[rows, None]
        gap = np.where(are_late, used - sizes, sizes - before)
        within = np.diff(
            [np.interp(gap + side * _BLUR * sizes, self._gaps, self._gap_shares) for side in (-1, 1)], axis=0
        )[0]
        odds: Array = (1 + within / (2 * _BLUR) / self._stray[rows, None]) / 2
        return odds

    def _support(self, tasks: Array, rows: Array, odds: Array, sizes: Array) -> Array:
        """By task and trigger, in log odds."""
        support: Array = np.log(_PASSING) * (self._reach[tasks, None] > sizes * (1 + _BLUR))
        np.add.at(support, np.searchsorted(tasks, self._task[rows]), np.log(odds))
        return support
