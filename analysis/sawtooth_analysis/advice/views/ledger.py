"""The ledger of some tasks, divided again: over time, by whose tasks they were, and task by task."""

from datetime import timedelta, tzinfo

import polars as pl

from sawtooth_analysis.advice.spend import Origin
from sawtooth_analysis.advice.views.spending import PERIODS
from sawtooth_analysis.tables import Tables

_COST = pl.col("cost_usd")
_LONGEST = {"day": timedelta(days=45), "week": timedelta(days=400)}


def rows_of(tables: Tables, origin: Origin | None) -> pl.DataFrame:
    """The ledger's rows of one origin, tool and cause, or all."""
    if origin is None:
        return tables.ledger
    return tables.ledger.filter(pl.col(name).eq_missing(getattr(origin, name)) for name in ("origin", "tool", "cause"))


def over_time(tables: Tables, rows: pl.DataFrame, zone: tzinfo) -> tuple[str, pl.DataFrame]:
    """The unit of time, and the `cost_usd` of each `origin` from each `start` until its `end`.

    A task's rows are shared out by what its calls cost in each period, so that the totals are those of `spend`.
    """
    calls = tables.calls.select("task_id", "started_at", "cost_usd").filter(_COST > 0)
    length = calls.select(pl.col("started_at").max() - pl.col("started_at").min()).item() or timedelta(0)
    unit = next((unit for unit, longest in _LONGEST.items() if length <= longest), "month")
    start = pl.col("started_at").dt.convert_time_zone(str(zone)).dt.date().dt.truncate(PERIODS[unit])
    shares = (
        calls.group_by("task_id", start=start)
        .agg(_COST.sum())
        .select("task_id", "start", share=_COST / _COST.sum().over("task_id"))
    )
    sums = rows.group_by("task_id", "origin").agg(_COST.sum()).join(shares, on="task_id")
    periods = sums.group_by("start", "origin").agg((_COST * pl.col("share")).sum()).sort("start", "origin")
    return unit, periods.with_columns(end=pl.col("start").dt.offset_by(PERIODS[unit]))


def by(tables: Tables, rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """For each `name` in a column of the tasks, the costliest first: its cost, and that of each of its `origins`."""
    names = tables.tasks.select("task_id", is_partial="cost_is_partial", name=column)
    return (
        rows.join(names, on="task_id")
        .group_by("name", "origin")
        .agg(_COST.sum(), pl.col("is_partial").any())
        .group_by("name")
        .agg(_COST.sum(), pl.col("is_partial").any(), origins=pl.struct("origin", "cost_usd"))
        .sort(-_COST, "name")
    )
