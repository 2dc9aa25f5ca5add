"""What was spent, at what rate, and where it went."""

from dataclasses import replace
from datetime import datetime, timedelta

import msgspec
import polars as pl

from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables

LONG_CONTEXT_TOKENS = 200_000
COSTLIEST_TASKS = 5
MIN_DAYS = 7  # of a rate. Fewer would be all weekdays, or all weekend.
_LATE_SHARE = 0.15  # a day of a week
_MONTH = timedelta(days=365.25 / 12)


class Shortfall(msgspec.Struct, frozen=True):
    """What the cost of some tasks leaves out."""

    subagent_runs: int
    summarisers: int
    placeholder_calls: int  # whose output count is not the real one
    calls_without_usage: int
    estimate_usd: float  # of the first three
    unpriced_models: list[str]


def shortfall_of(tasks: pl.DataFrame) -> Shortfall | None:
    if not (tasks["cost_is_partial"].any() or tasks["cost_usd"].has_nulls()):
        return None
    counts = ("missing_subagent_runs", "missing_summarisers", "placeholder_calls", "calls_without_usage")
    runs, summarisers, placeholders, uncounted = (int(tasks[name].sum()) for name in counts)
    models = tasks["unpriced_models"].explode().drop_nulls().unique().sort().to_list()
    if not (models or uncounted or tasks["cost_is_partial"].any()):  # tasks with no call cost nothing
        return None
    return Shortfall(runs, summarisers, placeholders, uncounted, float(tasks["missing_cost_usd"].sum()), models)


class SpendBefore(msgspec.Struct, frozen=True):
    """In the period before."""

    cost_usd: float
    tasks: int
    is_partial: bool
    only_from: datetime | None  # where the tasks begin well into that period, as in a new store


class Spend(msgspec.Struct, frozen=True, kw_only=True):
    """Of the finished tasks that have a cost. The four parts add up to it; the figures after them overlap."""

    cost_usd: float
    tasks: int
    usd_per_month: float | None
    cache_read_usd: float
    new_input_usd: float  # sent afresh, or written to the cache
    output_usd: float
    other_calls_usd: float  # summarisers and side calls
    long_context_usd: float
    costliest_tasks_usd: float
    idle_gaps_usd: float  # sending again what the cache dropped in a pause
    from_transcripts: bool
    shortfall: Shortfall | None
    before: SpendBefore | None = None


def per_month(usd: float, period: timedelta) -> float | None:
    return usd * (_MONTH / period) if period >= timedelta(days=MIN_DAYS - 0.5) else None


def spend_before(everything: Tables, before: Selection | None) -> SpendBefore | None:
    if not (before and before.since and before.until):
        return None
    finished = everything.tasks.filter(~pl.col("running"), *before.conditions())
    if not (total := float(finished["cost_usd"].sum())):
        return None
    first = everything.tasks.filter(*replace(before, since=None).conditions())["started_at"].sort()[0]
    is_late = first > before.since + _LATE_SHARE * (before.until - before.since)
    only_from = first.astimezone(before.zone) if is_late else None
    return SpendBefore(total, finished["cost_usd"].count(), shortfall_of(finished) is not None, only_from)


def find_spend(tables: Tables, period: timedelta, before: SpendBefore | None = None) -> Spend | None:
    """None if no task has a cost."""
    finished = tables.tasks.filter(~pl.col("running"))
    tasks = finished.drop_nulls("cost_usd")
    if not (total := float(tasks["cost_usd"].sum())):
        return None
    tier = ("price_id", "input_rate")
    cost = pl.col("cost_usd") - pl.col("compaction_cost_usd").fill_null(0)
    steps, read, output, long, idle = (
        tables.steps.lazy()
        .join(tasks.lazy(), on="task_id", how="semi")
        .join(tables.rates.lazy().select(*tier, "output_rate").unique(tier), on=tier)
        .select(
            steps=cost.sum(),
            read=(pl.col("context_read_tokens") * pl.col("cache_read_rate")).sum(),
            output=(pl.col("reply_tokens") * pl.col("output_rate")).sum(),
            long=cost.filter(pl.col("context_tokens") > LONG_CONTEXT_TOKENS).sum(),
            idle=pl.col("miss_cost_usd").filter(pl.col("miss_cause") == "idle gap").sum(),
        )
        .collect()
        .row(0)
    )
    return Spend(
        cost_usd=total,
        tasks=len(tasks),
        usd_per_month=per_month(total, period),
        cache_read_usd=read,
        new_input_usd=steps - read - output,
        output_usd=output,
        other_calls_usd=max(total - steps, 0),
        long_context_usd=long,
        costliest_tasks_usd=float(tasks["cost_usd"].top_k(COSTLIEST_TASKS).sum()),
        idle_gaps_usd=idle,
        from_transcripts=bool(tasks["from_transcript"].any()),
        shortfall=shortfall_of(finished),
        before=before,
    )
