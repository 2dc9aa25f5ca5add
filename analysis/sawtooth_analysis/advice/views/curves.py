"""Context curves, cut down to what a chart can show."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.sharing import policy_of
from sawtooth_analysis.columns import IS_MAIN
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import Tables

_DRAWN_TASKS = 40
_SLICES = 30  # of each of those tasks
_FINE_SLICES = 200


@dataclass(frozen=True)
class TaskCurves:
    """The main threads of many tasks. Every frame has `step` and `context_tokens`."""

    tasks: int
    outline: pl.DataFrame  # the largest context that any task had
    sample: pl.DataFrame  # tasks evenly spread from the shortest to the longest, by `task_id`
    example: pl.DataFrame  # one of the longer ones, in more detail


def of_tasks(tables: Tables) -> TaskCurves:
    steps = _sized(tables)
    ids = tables.tasks.drop_nulls("peak_context_tokens").sort("steps", "task_id")["task_id"]
    drawn = ids.gather(np.linspace(len(ids) - 1, 0, min(len(ids), _DRAWN_TASKS), dtype=int))
    example = ids.slice(len(ids) * 9 // 10, 1)
    outline = steps.group_by("step").agg(pl.col("context_tokens").max()).sort("step")
    return TaskCurves(
        len(ids),
        thin(outline.with_columns(task_id=pl.lit("")), _FINE_SLICES).drop("task_id"),
        thin(steps.filter(pl.col("task_id").is_in(drawn.implode())), _SLICES),
        thin(steps.filter(pl.col("task_id").is_in(example.implode())), _FINE_SLICES),
    )


def with_policy(tables: Tables, options: Options) -> tuple[TaskCurves, Policy]:
    """`tables` holds at least one task, of one agent on one model. All are drawn, against their latest policy."""
    return of_tasks(tables), policy_of(tables, options)


def thumbnails(tables: Tables, slices: int = 16) -> pl.DataFrame:
    """Each task's `curve`, as a short list of sizes."""
    return thin(_sized(tables), slices).group_by("task_id").agg(curve="context_tokens")


def thin(steps: pl.DataFrame, slices: int) -> pl.DataFrame:
    """Keep each task's ends, and the highest and lowest step of each slice: a mean would blunt the teeth."""
    position, count = pl.int_range(pl.len()).over("task_id"), pl.len().over("task_id")
    placed = steps.with_row_index("row").with_columns(
        slice=position * slices // count, is_end=(position == 0) | (position == count - 1)
    )
    row, size = pl.col("row"), pl.col("context_tokens")
    extremes = placed.group_by("task_id", "slice").agg(low=row.min_by(size), high=row.max_by(size))
    kept = pl.concat([extremes["low"], extremes["high"]]).implode()
    return placed.filter(pl.col("is_end") | row.is_in(kept)).select(steps.columns)


def thin_with_gaps(steps: pl.DataFrame, slices: int) -> pl.DataFrame:
    """`thin` for one thread. The first step of each stretch without a size stays, to break the curve."""
    is_sized = pl.col("context_tokens").is_not_null()
    rows = pl.concat([thin(steps.filter(is_sized), slices), steps.filter(~is_sized)]).sort("step")
    return rows.filter(is_sized | is_sized.shift(fill_value=False))


def _sized(tables: Tables) -> pl.DataFrame:
    return (
        tables.steps.select("task_id", "thread", "step", "context_tokens").filter(IS_MAIN).drop("thread").drop_nulls()
    )
