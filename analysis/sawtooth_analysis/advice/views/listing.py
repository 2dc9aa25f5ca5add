"""Lists to browse: the tasks, worst first, and what has been loaded."""

import polars as pl

from sawtooth_analysis.columns import known_sum
from sawtooth_analysis.tables import Tables


def worst_first(tables: Tables) -> pl.DataFrame:
    """Tasks that failed come first, then those with `errors` of context, then the costliest and the largest."""
    refused = tables.calls.filter(pl.col("error_kind").is_in(("overflow", "broken_conversation")))
    # A summariser that overflowed is both a refused call and a failed compaction.
    errors = pl.concat(
        [refused.filter(pl.col("role") == "step").select("task_id"), tables.failed_compactions.select("task_id")]
    )
    return (
        tables.tasks.join(errors.group_by("task_id").len("errors"), on="task_id", how="left")
        .with_columns(pl.col("errors").fill_null(0))
        .sort(
            pl.col("success").eq_missing(False),
            pl.col("errors") > 0,
            "cost_usd",
            "peak_context_tokens",
            "task_id",
            descending=True,
            nulls_last=True,
        )
    )


def search(tasks: pl.DataFrame, text: str) -> pl.DataFrame:
    """The tasks that have every word of `text` in an id or title, or in the name of something that they belong to."""
    if not (wanted := text.lower().split()):
        return tasks
    columns = "task_id", "title", "branch", "project", "agent", "model", "version"
    names = pl.concat_str(*columns, pl.col("trace_ids").list.join(" "), separator=" ", ignore_nulls=True)
    return tasks.filter(names.str.to_lowercase().str.contains(word, literal=True) for word in wanted)


def values(tasks: pl.DataFrame, column: str) -> list[str]:
    return tasks[column].drop_nulls().unique().sort().to_list()


def named(tables: Tables, name: str) -> Tables:
    """The task with this id, else the one with this trace: a running task's id changes when its root span arrives."""
    is_own, has_trace = pl.col("task_id") == name, pl.col("trace_ids").list.contains(name.lower())
    ids = tables.tasks.filter(is_own | has_trace).sort(~is_own, "task_id")["task_id"].head(1)
    return tables.where(pl.col("task_id").is_in(ids.implode()))


def inventory(tables: Tables) -> pl.DataFrame:
    """A row for each agent and main model, running tasks included. Several are followed by a total, with no agent."""
    figures = (
        pl.col("running", "llm_calls", "tool_calls").sum(),
        known_sum("cost_usd"),
        (pl.col("cost_usd").is_null() | pl.col("cost_is_partial")).sum().alias("unpriced"),
        pl.col("simulated").any(),
        pl.len().alias("tasks"),
        pl.col("success").count().alias("outcomes"),
        pl.col("started_at").min().alias("first"),
        pl.col("ended_at").max().alias("last"),
    )
    each = tables.tasks.group_by("agent", "model").agg(*figures).sort("agent", "model")
    return pl.concat([each, tables.tasks.select(*figures)], how="diagonal") if len(each) > 1 else each
