"""One thread of one task, step by step. Every function takes the tables of that task alone."""

from itertools import accumulate

import polars as pl

from sawtooth_analysis.columns import IDLE_SECONDS, IS_MAIN, known_sum
from sawtooth_analysis.tables import ADDED, Tables


def steps(task: Tables, thread: str) -> pl.DataFrame:
    """The steps, with `cached_tokens` and `fresh_tokens` that add up to the context where the cache is reported."""
    read, size = pl.col("context_read_tokens"), pl.col("context_tokens")
    cached = pl.when(read.count() > 0, size.is_not_null()).then(read.fill_null(0).clip(upper_bound=size))
    return (
        task.steps.filter(thread=thread)
        .with_columns(cached_tokens=cached)
        .with_columns(fresh_tokens=size - pl.col("cached_tokens"))
    )


def origins(steps: pl.DataFrame) -> pl.DataFrame:
    """Add a column for each origin in the context, with its tokens at each step. They add up to the context."""
    kept = steps["kept"].fill_null(1).to_list()  # a step without a size changes nothing

    def carried(name: str) -> pl.Series:
        added = zip(kept, steps[name].fill_null(0), strict=True)
        return pl.Series(list(accumulate(added, lambda held, step: held * step[0] + step[1], initial=0.0))[1:])

    is_sized = pl.col("context_tokens").is_not_null()
    parts = {name.removeprefix("added_"): pl.when(is_sized).then(carried(name)) for name in ADDED}
    return steps.with_columns(opening=pl.col("opening_tokens").cast(pl.Float64), **parts)


def pauses(steps: pl.DataFrame) -> pl.DataFrame:
    """Each `step` that came so many `idle_seconds` after the last that a cache may have expired."""
    return steps.filter(pl.col("idle_seconds") > IDLE_SECONDS).select("step", "idle_seconds")


def events(task: Tables, thread: str) -> pl.DataFrame:
    """The `count` of each `event` at a `step`: a repeated call, an error, a cache miss, a sub-agent and so on."""
    tools, calls = task.tool_calls.filter(thread=thread), task.calls.filter(thread=thread)
    failed_calls = calls.filter("failed").select(step="after_step", role="role")
    # A compaction whose summariser failed is already among the failed calls.
    failed_compactions = (
        task.failed_compactions.filter(thread=thread)
        .select(step="after_step")
        .join(failed_calls.filter(role="summariser"), on="step", how="anti")
    )
    found = [
        ("repeated call", tools.filter("repeated")),
        *(("error", rows) for rows in (tools.filter("failed"), failed_calls, failed_compactions)),
        ("cache miss", task.steps.filter("uses_cache", pl.col("miss_cause") != "compaction", thread=thread)),
        *[("sub-agent", subagents(task))] * (thread == "main"),
        ("note written", task.notes_written.filter(thread=thread).select(step="after_step")),
        ("watched phrase left", task.watched.filter(thread=thread).select(step="left_at_step").drop_nulls()),
    ]
    step = pl.col("step").cast(pl.Int64).fill_null(1).clip(1)
    return (
        pl.concat(rows.select(step).with_columns(event=pl.lit(event)) for event, rows in found)
        .group_by("step", "event")
        .len("count")
        .sort("step", "event")
    )


def errors_after(task: Tables, thread: str, step: int) -> tuple[pl.Series, pl.Series]:
    """Of the model calls, and of the compactions, that failed after a step. A summariser's is its compaction's."""
    after = pl.col("thread") == thread, pl.col("after_step").clip(1) == step  # where `events` marks them
    calls = task.calls.filter("failed", pl.col("role") != "summariser", *after)
    return calls["error"], task.failed_compactions.filter(*after)["error"]


def composition(task: Tables, thread: str) -> pl.DataFrame:
    """Every step with its `composition`. One that has no messages at all has the `content_gap` "absent"."""
    parts = task.composition.filter(thread=thread).drop("task_id", "thread", "context_tokens")
    return (
        task.steps.filter(thread=thread)
        .select("task_id", "step", "context_tokens")
        .join(parts, on="step", how="left", maintain_order="left")
        .with_columns(
            content_gap=pl.when(pl.col("step").is_in(parts["step"].implode()))
            .then("content_gap")
            .otherwise(pl.lit("absent"))
        )
    )


def survival(task: Tables, thread: str) -> pl.DataFrame:
    """What each compaction kept of the instruction and the identifiers, and how that compounds."""
    compounded = task.survival.filter(thread=thread).select("after_step", "compounded_share")
    return task.compactions.filter(thread=thread).join(compounded, on="after_step", how="left", maintain_order="left")


def subagents(task: Tables) -> pl.DataFrame:
    """A row for each sub-agent thread, with the `step` of the main thread after which it began."""
    runs = (
        task.calls.filter(~IS_MAIN)
        .group_by("thread")
        .agg(
            known_sum("cost_usd"),
            started_at=pl.col("started_at").min(),
            steps=pl.col("step").count(),
            peak_context_tokens=pl.col("context_tokens").max(),
        )
        .filter(pl.col("steps") > 0)
    )
    cuts = task.compactions.group_by("thread").len("compactions")
    runs = runs.join(cuts, on="thread", how="left").with_columns(pl.col("compactions").fill_null(0))
    return _at_step(runs, task.steps.filter(IS_MAIN))


def spending(task: Tables, thread: str) -> pl.DataFrame:
    """`spent_usd` by the end of each `step`. The main thread's takes in every call, so it ends at the task's cost."""
    own = task.steps.filter(thread=thread)
    calls = task.calls if thread == "main" else task.calls.filter(thread=thread)
    is_own = pl.col("thread").eq(thread) & pl.col("step").is_not_null()
    others = _at_step(calls.filter(~is_own).select("started_at", "cost_usd"), own)
    return (
        pl.concat(rows.select(pl.col("step").fill_null(1), "cost_usd") for rows in (own, others))
        .group_by("step")
        .agg(pl.col("cost_usd").sum())
        .sort("step")
        .select("step", spent_usd=pl.col("cost_usd").cum_sum())
    )


def _at_step(rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    starts = steps.select("started_at", "step").sort("started_at", "step")
    return rows.sort("started_at").join_asof(starts, on="started_at")
