"""What was spent, at what rate, and where it went."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec
import polars as pl

from sawtooth_analysis.columns import mean
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables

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


class Origin(msgspec.Struct, frozen=True):
    """The ledger's rows of one origin, tool and cause, added up."""

    origin: str
    tool: str | None
    cause: str | None
    cost_usd: float


class CostlyTask(msgspec.Struct, frozen=True):
    task_id: str
    project: str | None
    ended_at: datetime
    cost_usd: float
    cost_is_partial: bool
    title: str | None = None


class Ledger(msgspec.Struct, frozen=True, kw_only=True):
    """Where the money of some tasks went."""

    cost_usd: float
    origins: list[Origin]  # the largest first. They add up to the cost.
    usd_per_1k_opening: float
    uncached_usd: float  # that a cache would have saved in the threads that used none
    costliest: CostlyTask


class Spend(msgspec.Struct, frozen=True, kw_only=True):
    """Of the finished tasks that have a cost."""

    cost_usd: float
    tasks: int
    usd_per_month: float | None
    origins: list[Origin]
    from_transcripts: bool
    shortfall: Shortfall | None
    before: SpendBefore | None


class RunningSpend(msgspec.Struct, frozen=True):
    """What the running tasks have cost so far."""

    cost_usd: float
    tasks: int
    is_partial: bool


def running_spend(tasks: pl.DataFrame) -> RunningSpend | None:
    """None if no running task has a cost."""
    running = tasks.filter("running")
    total = float(running["cost_usd"].sum())
    return RunningSpend(total, len(running), shortfall_of(running) is not None) if total else None


def per_month(usd: float, period: timedelta) -> float | None:
    return usd * (_MONTH / period) if period >= timedelta(days=MIN_DAYS - 0.5) else None


def spend_before(everything: Tables, before: Selection | None) -> SpendBefore | None:
    if not (before and before.since and before.until):
        return None
    finished = everything.tasks.filter(~pl.col("running"), *before.conditions())
    if not (total := float(finished["cost_usd"].sum())):
        return None
    first = finished["started_at"].sort()[0]
    is_late = first > before.since + _LATE_SHARE * (before.until - before.since)
    only_from = first.astimezone(before.zone) if is_late else None
    return SpendBefore(total, finished["cost_usd"].count(), shortfall_of(finished) is not None, only_from)


def origins_of(ledger: pl.DataFrame) -> list[Origin]:
    # Rounded, because the last digits of a sum depend on the order in which threads add it up.
    sums = ledger.group_by("origin", "tool", "cause").agg(pl.col("cost_usd").sum().round(10))
    origins = (Origin(*row) for row in sums.iter_rows())
    return sorted(origins, key=lambda own: (-own.cost_usd, own.origin, own.tool or own.cause or ""))


def find_ledger(parts: Sequence[Tables], *, titles: bool) -> Ledger | None:
    """None if no task has a cost."""
    origins = origins_of(pl.concat(part.ledger for part in parts))
    if not origins:
        return None
    tasks = pl.concat(part.tasks[CostlyTask.__struct_fields__[: None if titles else -1]] for part in parts)
    steps = pl.concat(part.steps["opening_tokens", "uses_cache", "miss_cost_usd"] for part in parts)
    opening_usd = sum(own.cost_usd for own in origins if own.origin == "opening")
    return Ledger(
        cost_usd=float(tasks["cost_usd"].sum()),
        origins=origins,
        usd_per_1k_opening=1_000 * opening_usd / (mean(steps["opening_tokens"]) or 1),
        uncached_usd=float(steps["miss_cost_usd"].filter(~steps["uses_cache"]).sum()),
        costliest=CostlyTask(*tasks.row(tasks["cost_usd"].arg_max() or 0)),
    )


def find_spend(tables: Tables, period: timedelta, before: SpendBefore | None) -> Spend | None:
    """None if no task has a cost."""
    finished = tables.tasks.filter(~pl.col("running"))
    tasks = finished.drop_nulls("cost_usd")
    if not (total := float(tasks["cost_usd"].sum())):
        return None
    return Spend(
        cost_usd=total,
        tasks=len(tasks),
        usd_per_month=per_month(total, period),
        origins=origins_of(tables.ledger.join(tasks, on="task_id", how="semi")),
        from_transcripts=bool(tasks["from_transcript"].any()),
        shortfall=shortfall_of(finished),
        before=before,
    )
