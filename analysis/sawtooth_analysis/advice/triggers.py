"""Read a trigger, and when it changed, from the sizes at which compactions happened."""

from datetime import datetime

import numpy as np
import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN, THREAD
from sawtooth_analysis.tables import Tables

_OUTLIER = 0.6  # a compaction below this share of the usual size was asked for by hand
_IRREGULAR_SPREAD = 0.35
_MIN_SHIFT = 0.1
_BEYOND = 0.25  # this and the shift are in natural logarithms, so about shares
_MIN_OLD_TASKS, _MIN_NEW_TASKS, _NEARBY_TASKS = 2, 3, 30
_MIN_SHIFT_AT_RELEASE, _MIN_RELEASE_COMPACTIONS = 0.05, 5


def set_off(tables: Tables) -> pl.DataFrame:
    """The main thread's compactions that the policy set off, with the context of the step before the last."""
    passed = tables.steps.filter(IS_MAIN).select(
        *THREAD, "reply_tokens", after_step="step", passed_tokens=pl.col("context_tokens").shift().over(EACH_THREAD)
    )
    fired = (
        tables.compactions.filter(IS_MAIN, ~pl.col("manual"), pl.col("tokens_before").is_not_null())
        .join(passed, on=(*THREAD, "after_step"), how="left")
        .sort("started_at", "task_id")
    )
    # Clearing often runs beside summarising, at a lower trigger of its own.
    is_deep = (pl.col("kind") == "summary") | (pl.col("tokens_after") < 0.7 * pl.col("tokens_before"))
    deep = fired.filter(is_deep, pl.col("kind") != "clear")
    return deep if len(deep) else fired


def observe(fired: pl.DataFrame) -> tuple[int | None, bool]:
    """The trigger, and whether it fires late.

    A policy that checks the last step's usage compacts only after contexts above the trigger, so the trigger is
    where those begin. One that checks the next request never sends such a context, so it is where they end.
    """
    before = pl.col("tokens_before")
    by_trigger = fired.filter(~pl.col("overflowed"))
    fired = by_trigger if len(by_trigger) >= len(fired) / 2 else fired
    if fired.is_empty():
        return None, False
    low, middle, high = np.quantile(fired["tokens_before"].to_numpy(), (0.25, 0.5, 0.75))
    if len(fired) >= 4 and high - low > _IRREGULAR_SPREAD * middle:
        return None, False
    fired = fired.filter(before >= _OUTLIER * middle)
    # Firing late, every context that passed is below every one that did not, give or take the reply.
    passed = pl.col("passed_tokens").filter(pl.col("passed_tokens") <= before).quantile(0.97, "higher")
    fires_late = bool(fired.select((before + pl.col("reply_tokens").fill_null(0) > passed).mean() >= 0.97).item())
    edge = before.quantile(0.1, "lower") if fires_late else before.quantile(0.95, "higher")
    return round(fired.select(edge).item()), fires_late


def last_change(tables: Tables) -> tuple[datetime | None, int | None]:
    """When the trigger last changed, and what it was before. None for that means that nothing compacted."""
    fired = set_off(tables)
    levels = fired.group_by("task_id").agg(
        level=pl.coalesce(pl.col("trigger_tokens").max(), pl.col("tokens_before").max()).log()
    )
    # Three steps beyond a size show that no trigger lay there.
    reaches = (
        tables.steps.filter(IS_MAIN)
        .group_by("task_id")
        .agg(reach=pl.col("context_tokens").sort(descending=True, nulls_last=True).slice(2, 1).first().log())
    )
    tasks = (
        tables.tasks.join(levels, on="task_id", how="left", maintain_order="left")
        .join(reaches, on="task_id", how="left", maintain_order="left")
        .with_row_index("position")
    )
    compacting = tasks.drop_nulls("level")
    if compacting.is_empty():
        return None, None

    def trigger_of(part: pl.DataFrame) -> int | None:
        return observe(fired.join(part, on="task_id", how="semi"))[0]

    latest, noise = compacting.select(
        latest=pl.col("level").tail(_MIN_NEW_TASKS).median(),
        noise=pl.col("level").tail(_NEARBY_TASKS).diff().abs().median(),
    ).row(0)
    tolerance: float = max(_MIN_SHIFT, 3 * (noise or 0))
    offset = pl.col("level") - latest
    # Each task that says anything puts the trigger above the latest one (1), below it (-1), or at it (0).
    witnesses = tasks.with_columns(
        side=pl.when(offset.is_not_null())
        .then(offset.sign() * (offset.abs() > tolerance))
        .when(pl.col("reach") - latest > max(tolerance, _BEYOND))
        .then(1.0)
    ).drop_nulls("side")

    unchecked = witnesses.filter(pl.col("position") > compacting["position"][-1])
    is_new = (
        not witnesses.filter(pl.col("position") < compacting["position"][-1]).tail(_NEARBY_TASKS)["level"].null_count()
    )
    if len(unchecked) >= _MIN_OLD_TASKS and is_new:
        recent = witnesses.filter(side=0).tail(_NEARBY_TASKS)
        return _changed_at(tasks, compacting["position"][-1], unchecked["position"][0]), trigger_of(recent)

    agrees = witnesses["side"].to_numpy() == 0
    split = len(agrees) - 1 - int(np.argmax(np.cumsum(np.where(agrees, 1, -1)[::-1])))
    old, new = witnesses[:split].tail(_NEARBY_TASKS), witnesses[split:]
    if len(old) < _MIN_OLD_TASKS or len(new) < _MIN_NEW_TASKS or abs(float(old["side"].sum())) < 0.85 * len(old):
        return None, None
    return _changed_at(tasks, old["position"][-1], new["position"][0]), trigger_of(old)


def _changed_at(tasks: pl.DataFrame, last_old: int, first_new: int) -> datetime:
    """The tasks between the two never reached either trigger. A new version among them dates the change."""
    between = tasks[last_old + 1 : first_new + 1]
    released = between.filter(pl.col("version").ne_missing(tasks["version"][last_old]))
    time: datetime = (released if len(released) else between.tail(1))["started_at"][0]
    return time


def last_release_with_change(tables: Tables) -> tuple[datetime, int] | None:
    """A new version says where to look, so a smaller step will do than `last_change` needs."""
    releases = tables.tasks.with_columns(release=pl.col("version").rle_id())
    versions = releases["version"].n_unique()
    if versions < 2 or releases["release"].n_unique() > versions + _MIN_OLD_TASKS:
        return None  # there is one, or they run side by side
    fired = set_off(tables).join(releases.select("task_id", "release"), on="task_id")
    for release in fired["release"].unique().sort(descending=True).slice(1, _NEARBY_TASKS):
        sides = fired.filter(release=release), fired.filter(pl.col("release") > release)
        (old, _), (new, _) = map(observe, sides)
        if not old or not new or min(map(len, sides)) < _MIN_RELEASE_COMPACTIONS:
            continue
        error = max(side.select(pl.col("tokens_before").std() / pl.len().sqrt()).item() for side in sides)
        if abs(new - old) > max(_MIN_SHIFT_AT_RELEASE * old, 5 * error):
            return releases.filter(release=sides[1]["release"].min())["started_at"][0], old
    return None
