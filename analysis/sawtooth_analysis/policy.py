"""An agent's window, trigger and floor: as stated, or as its compactions show them."""

from datetime import datetime
from typing import Literal

import msgspec
import numpy as np
import polars as pl

from sawtooth_analysis.columns import IS_MAIN, THREAD
from sawtooth_analysis.options import Options, parse_tokens
from sawtooth_analysis.prices import listed_window
from sawtooth_analysis.tables import Tables

WindowSource = Literal["stated", "traces", "price list", "disproved", "unknown"]
# "irregular": compactions happen, but at no one size, as under a policy that counts messages.
TriggerSource = Literal["stated", "traces", "observed", "irregular", "none"]

_OUTLIER = 0.6  # a compaction below this share of the usual size was asked for by hand
_IRREGULAR_SPREAD = 0.35
_MIN_SHIFT = 0.1
_BEYOND = 0.25  # this and the shift are in natural logarithms, so about shares
_MIN_OLD_TASKS, _MIN_NEW_TASKS, _NEARBY_TASKS = 2, 3, 30


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """The policy now in force: since `trigger_changed_at`, if it changed."""

    window_tokens: int | None
    window_source: WindowSource
    trigger_tokens: int | None
    trigger_source: TriggerSource
    observed_trigger_tokens: int | None
    fires_at: int | None  # the trigger, or the observed one where a framework's own count of tokens is far off
    fires_late: bool  # after a step has passed the trigger, rather than before one would
    floor_tokens: int | None
    peak_context_tokens: int | None
    trigger_changed_at: datetime | None
    previous_trigger_tokens: int | None

    def in_force(self, tables: Tables) -> Tables:
        return _since(tables, self.trigger_changed_at)


def find_policy(agent: str, model: str | None, tables: Tables, options: Options) -> Policy:
    changed_at, previous = _last_change(tables)
    current = _since(tables, changed_at)
    window, window_source = _window(agent, model, tables, options)
    fired = _fired(current)
    observed, fires_late = _observe(fired)
    stated = options.trigger_for(agent)
    told = [frame["trigger_tokens"].drop_nulls() for frame in (fired, current.calls.filter(IS_MAIN).sort("started_at"))]
    candidates: list[tuple[int | None, TriggerSource]] = [
        (parse_tokens(stated, window) if stated else None, "stated"),
        (next((values[-1] for values in told if len(values)), None), "traces"),
        (observed, "observed"),
    ]
    missing: tuple[None, TriggerSource] = None, "irregular" if len(fired) else "none"
    trigger, trigger_source = next((found for found in candidates if found[0]), missing)
    floor = fired.select(pl.col("tokens_after").median()).item()
    return Policy(
        window_tokens=window,
        window_source=window_source,
        trigger_tokens=trigger,
        trigger_source=trigger_source,
        observed_trigger_tokens=observed,
        fires_at=observed if observed and not _agree(trigger, observed, current) else trigger,
        fires_late=fires_late,
        floor_tokens=floor and round(floor),
        peak_context_tokens=current.tasks.select(pl.col("peak_context_tokens").max()).item(),
        trigger_changed_at=changed_at,
        previous_trigger_tokens=previous,
    )


def _agree(trigger: int | None, observed: int, tables: Tables) -> bool:
    """No step shows the size that set a compaction off, so an observed trigger may be a step or two out."""
    growth = tables.steps.filter(IS_MAIN).select(pl.col("context_tokens").diff().over("task_id").alias("growth"))
    usual = growth.filter(pl.col("growth") > 0).select(pl.col("growth").mean()).item() or 0
    return trigger is not None and abs(observed - trigger) <= max(_MIN_SHIFT * trigger, 2 * usual)


def _since(tables: Tables, time: datetime | None) -> Tables:
    return tables.where(pl.col("started_at") >= time) if time else tables


def _window(agent: str, model: str | None, tables: Tables, options: Options) -> tuple[int | None, WindowSource]:
    if stated := options.window_for(agent, model):
        return stated, "stated"
    own = pl.col("model").eq_missing(model)
    # A failed call names only the model that was asked for, which may be spelt otherwise.
    calls = tables.calls.filter(IS_MAIN, own | ((pl.col("role") == "step") & pl.col("failed"))).sort("started_at")
    told = pl.concat(
        frame.select("started_at", "window_tokens") for frame in (calls, tables.compactions.filter(IS_MAIN))
    )
    told = told.drop_nulls().sort("started_at")
    passed = calls.filter(~pl.col("failed"))
    if len(told):
        since, window = told.row(-1)
        if not (passed.filter(pl.col("started_at") > since)["context_tokens"] > window).any():
            return window, "traces"
    listed = listed_window(calls.select(pl.col("provider").drop_nulls().last()).item(), model)
    if listed is None:
        return None, "unknown"
    return (None, "disproved") if (passed["context_tokens"] > listed).any() else (listed, "price list")


def _fired(tables: Tables) -> pl.DataFrame:
    """The main thread's compactions that the policy set off, with the context of the step before the last."""
    passed = tables.steps.filter(IS_MAIN).select(*THREAD, after_step=pl.col("step") + 1, passed_tokens="context_tokens")
    fired = (
        tables.compactions.filter(IS_MAIN, ~pl.col("manual"), pl.col("tokens_before").is_not_null())
        .join(passed, on=(*THREAD, "after_step"), how="left")
        .sort("started_at", "task_id")
    )
    # Clearing often runs beside summarising, at a lower trigger of its own.
    is_deep = (pl.col("kind") == "summary") | (pl.col("tokens_after") < 0.7 * pl.col("tokens_before"))
    deep = fired.filter(is_deep, pl.col("kind") != "clear")
    return deep if len(deep) else fired


def _observe(fired: pl.DataFrame) -> tuple[int | None, bool]:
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
    passed = pl.col("passed_tokens").filter(pl.col("passed_tokens") <= before).quantile(0.9, "higher")
    fires_late = bool(fired.select((before > passed).mean() >= 0.85).item())
    edge = before.quantile(0.1, "lower") if fires_late else before.quantile(0.95, "higher")
    return round(fired.select(edge).item()), fires_late


def _last_change(tables: Tables) -> tuple[datetime | None, int | None]:
    """When the trigger last changed, and what it was before. None for that means that nothing compacted."""
    fired = _fired(tables)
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
        return _observe(fired.join(part, on="task_id", how="semi"))[0]

    latest, noise = compacting.select(
        latest=pl.col("level").tail(_MIN_NEW_TASKS).median(),
        noise=pl.col("level").tail(_NEARBY_TASKS).diff().abs().median(),
    ).row(0)
    tolerance: float = max(_MIN_SHIFT, 5 * (noise or 0))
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
    released = between.filter(pl.col("version") != tasks["version"][last_old])
    time: datetime = (released if len(released) else between.tail(1))["started_at"][0]
    return time
