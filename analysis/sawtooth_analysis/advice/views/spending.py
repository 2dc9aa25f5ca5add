"""The bill, divided by time, by whose it was, or by what it paid for."""

from datetime import date, datetime
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.spend import Shortfall, SpendBefore, shortfall_of, spend_before
from sawtooth_analysis.columns import known_sum
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables

By = Literal["day", "week", "month", "agent", "model", "project", "task", "origin", "tool"]

PERIODS = {"day": "1d", "week": "1w", "month": "1mo"}
EARLIER = "earlier"  # the row for what the period's tasks spent before it began
NO_TOOL = "not a tool's result"
_TARGETS = 3  # named for each tool
_COST = pl.col("cost_usd")


class Target(msgspec.Struct, frozen=True):
    """A file or a command."""

    name: str
    calls: int
    cost_usd: float


class Row(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    cost_usd: float | None
    tasks: int
    cost_is_partial: bool
    previous_usd: float | None = None  # None if the traces do not reach back to the period before
    targets: list[Target] = []  # of a tool
    title: str | None = None  # this and the rest are a task's
    project: str | None = None
    branch: str | None = None
    ended_at: datetime | None = None


class Spending(msgspec.Struct, frozen=True, kw_only=True):
    """Of the selected tasks, running ones too. The rows add up to the cost."""

    by: By
    rows: list[Row]  # in order of time, or the costliest first
    cost_usd: float | None
    before: SpendBefore | None
    tasks: int
    period: tuple[datetime, datetime] | None
    shortfall: Shortfall | None
    is_simulated: bool
    from_transcripts: bool


def find_spending(everything: Tables, selection: Selection, by: By, now: datetime) -> Spending:
    """`everything` must reach back over the period before the selected one."""
    tables, period = selection.apply(everything), selection.before(now)
    before = spend_before(everything, period)
    rows, tasks = _sums(tables, by, selection), tables.tasks
    if by in PERIODS:
        rows = _in_order_of_time(rows, by)
    else:
        if period and before and by != "task":
            earlier = _sums(period.apply(everything), by, selection).select("name", previous_usd="cost_usd")
            rows = rows.join(earlier, on="name", how="full", coalesce=True)
            is_gone = pl.col("tasks").is_null()
            rows = rows.with_columns(
                pl.col("previous_usd", "tasks", "cost_is_partial").fill_null(strategy="zero"),
                cost_usd=pl.when(is_gone).then(0.0).otherwise(_COST),
            )
        rows = rows.sort(pl.col("name") == NO_TOOL, -_COST, "name", nulls_last=True)
    if by == "task":
        ended = pl.col("ended_at").dt.convert_time_zone(str(selection.zone))
        about = tasks.select("title", "project", "branch", ended, name="task_id")
        rows = rows.join(about, on="name", how="left", maintain_order="left")
    targets = _targets(tables.tool_calls) if by == "tool" else {}
    first, last = tasks.select(pl.col("started_at").min(), pl.col("ended_at").max()).row(0)
    return Spending(
        by=by,
        rows=[Row(**row, targets=targets.get(row["name"], [])) for row in rows.iter_rows(named=True)],
        cost_usd=tasks.select(known_sum("cost_usd")).item(),
        before=before,
        tasks=len(tasks),
        period=(first.astimezone(selection.zone), last.astimezone(selection.zone)) if first else None,
        shortfall=shortfall_of(tasks),
        is_simulated=bool(len(tasks) and tasks["simulated"].all()),
        from_transcripts=bool(tasks["from_transcript"].any()),
    )


def _sums(tables: Tables, by: By, selection: Selection) -> pl.DataFrame:
    """A call's cost goes to its own day and model, and a task may have several of each."""
    if by in PERIODS:
        time = pl.col("started_at").dt.convert_time_zone(str(selection.zone))
        name = time.dt.date().dt.truncate(PERIODS[by]).cast(pl.String)
        if selection.since:
            name = pl.when(time.dt.epoch("s") < selection.since.timestamp()).then(pl.lit(EARLIER)).otherwise(name)
        rows = tables.calls
    elif by == "model":
        rows, name = tables.calls.filter(~pl.col("failed") | (_COST > 0)), pl.col("model").fill_null("unnamed")
    elif by == "origin":
        rows, name = tables.ledger, pl.col("origin")
    elif by == "tool":
        rows, is_result = tables.ledger, pl.col("origin") == "tool_result"
        name = pl.when(is_result).then(pl.col("tool").fill_null("unnamed")).otherwise(pl.lit(NO_TOOL))
    else:
        rows, name = tables.tasks, pl.col("task_id" if by == "task" else by).fill_null("none")
    partial = tables.tasks.filter(pl.col("cost_is_partial") | _COST.is_null(), pl.col("llm_calls") > 0)["task_id"]
    return rows.group_by(name=name).agg(
        known_sum("cost_usd"),
        tasks=pl.col("task_id").n_unique(),
        cost_is_partial=pl.col("task_id").is_in(partial.implode()).any(),
    )


def _in_order_of_time(rows: pl.DataFrame, by: By) -> pl.DataFrame:
    """Each beside the day, week or month before it, in which nothing may have been spent."""
    rows = rows.sort(pl.col("name") != EARLIER, "name")
    start = pl.col("name").str.to_date("%Y-%m-%d", strict=False)
    costs: dict[date, float] = dict(rows.select(start, _COST).drop_nulls().iter_rows())
    previous = start.dt.offset_by(f"-{PERIODS[by]}")
    known = previous.replace_strict(costs, default=0.0, return_dtype=pl.Float64) if costs else pl.lit(0.0)
    return rows.with_columns(
        previous_usd=pl.when(previous >= start.min()).then(known),
        name=pl.col("name").str.head(len("2026-12") if by == "month" else 10),
    )


def _targets(tool_calls: pl.DataFrame) -> dict[str, list[Target]]:
    sums = (
        tool_calls.drop_nulls(("target", "carry_cost_usd"))
        .group_by(pl.col("tool").fill_null("unnamed"), "target")
        .agg(pl.len(), pl.col("carry_cost_usd").sum())
        .sort(-pl.col("carry_cost_usd"), "target")
    )
    found: dict[str, list[Target]] = {}
    for tool, *target in sums.group_by("tool", maintain_order=True).head(_TARGETS).iter_rows():
        found.setdefault(tool, []).append(Target(*target))
    return found
