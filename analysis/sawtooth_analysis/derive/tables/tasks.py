"""One row for each task."""

import polars as pl

from sawtooth_analysis.columns import IS_MAIN, IS_UNDERCOUNTED, SIMULATED, attach, known_sum, label, timestamp

_COUNTS = ("steps", "llm_calls", "compactions", "tool_calls", "subagent_runs", "overflow_errors")
_IS_ANSWERED, _IS_MAIN_STEP = ~pl.col("failed"), IS_MAIN & pl.col("step").is_not_null()
_CURVE, _MODEL = pl.col("context_tokens").filter("is_main_step"), pl.col("model")
_OF_CALLS = {
    **{name: known_sum(name) for name in ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")},
    **{f"{name}s": pl.col(name).filter("is_main").unique().sort().str.join(" ") for name in ("emitter", "scope")},
    "llm_calls": _IS_ANSWERED.sum(),
    "calls_without_usage": (_IS_ANSWERED & pl.col("input_tokens").is_null()).sum().cast(pl.Int64),
    "undercounted_calls": IS_UNDERCOUNTED.sum(),
    "subagent_runs": pl.col("thread").filter(~pl.col("is_main")).n_unique(),
    "overflow_errors": (pl.col("error_kind") == "overflow").sum(),
    "model": pl.coalesce(_MODEL.filter("is_main_step").drop_nulls().mode().min(), _MODEL.drop_nulls().first()),
    "steps": pl.col("is_main_step").sum(),
    "has_priced_step": pl.when(pl.col("is_main_step").any()).then(
        (pl.col("is_main_step") & pl.col("context_tokens").is_not_null() & pl.col("cost_usd").is_not_null()).any()
    ),
    "peak_context_tokens": _CURVE.max(),
    "final_context_tokens": _CURVE.last(),
    "growth_tokens": _CURVE.drop_nulls().first() + _CURVE.drop_nulls().diff().clip(0).sum(),
}


def name_tasks(calls: pl.DataFrame, tools: pl.DataFrame, traces: pl.DataFrame) -> pl.DataFrame:
    """Each task as its traces describe it. Its `agent` is the outermost name above the main thread, or the service."""
    columns, cut_at = ("task_id", "outer_agent", "missing_parent"), pl.col("missing_parent")
    main = calls[*columns, "thread", "role"].filter(IS_MAIN).sort(pl.col("role") != "step", maintain_order=True)
    tools = tools[*columns, "branch", "row"].filter(branch="").sort("row")[columns]
    # Until the root span arrives, a sub-agent is the outermost one of its own piece of the trace.
    is_in_first_piece = cut_at.is_null() | cut_at.first().is_null() | (cut_at == cut_at.first())
    name = pl.col("outer_agent").filter(is_in_first_piece).drop_nulls().first()
    named = pl.concat([main[columns], tools]).group_by("task_id").agg(name)
    agent = pl.coalesce("outer_agent", "service", pl.lit("unnamed agent"))
    return attach(named, _from_traces(traces), "task_id").select(pl.exclude("outer_agent"), agent=agent)


def summarise_tasks(
    tasks: pl.DataFrame, calls: pl.DataFrame, compactions: pl.DataFrame, tool_calls: pl.DataFrame, notes: pl.DataFrame
) -> pl.DataFrame:
    repeats = tool_calls.group_by("task_id").agg(
        tool_calls=pl.len(),
        repeated_tool_calls=known_sum("repeated"),
        comparable_tool_calls=pl.col("repeated").count(),
    )
    counted = {"compactions": compactions.filter(IS_MAIN) if len(compactions) else compactions, "notes": notes}
    counts = (rows["task_id"].value_counts(name=name) for name, rows in counted.items())
    of_calls = calls.with_columns(is_main=IS_MAIN, is_main_step=_IS_MAIN_STEP).group_by("task_id").agg(**_OF_CALLS)
    for part in (of_calls, repeats, *counts):
        tasks = attach(tasks, part, "task_id")
    return tasks.with_columns(
        pl.col(*_COUNTS, "comparable_tool_calls", "notes").fill_null(0).cast(pl.Int64),
        repeated_tool_calls=pl.when(pl.col("tool_calls") > 0).then("repeated_tool_calls").otherwise(0).cast(pl.Int64),
        # Emitters that report the cache often leave out a count of zero, so every call of such a task counts.
        cached_share=pl.col("cache_read_tokens") / pl.col("input_tokens"),
    )


def with_main_model(calls: pl.DataFrame, tasks: pl.DataFrame) -> pl.DataFrame:
    """Say which calls are in the main thread and on its model, and so bound by that model's window."""
    model, main = pl.col("model"), pl.col("task_id").replace_strict(tasks["task_id"], tasks["model"], default=None)
    # A failed call names only the model that was asked for, which may lack the date. A fallback is another model.
    is_own = model.eq_missing(main) | (pl.col("failed") & main.str.starts_with(model).fill_null(True))
    return calls.with_columns(is_on_main_model=IS_MAIN & is_own)


def _from_traces(traces: pl.DataFrame) -> pl.DataFrame:
    labels = [column for column in traces.columns if column.startswith("label_")]
    is_own = ~pl.col("is_twin")
    return (
        traces.filter(~pl.col("is_score"))
        .sort("start_ns", "trace")
        .group_by("task_id")
        .agg(
            pl.col("conversation_id", "project", "version", "title", "release", *labels).drop_nulls().last(),
            pl.col("service").sort_by("is_twin", maintain_order=True).first(),
            pl.col("from_transcript").any(),
            branch=pl.col("git_branch").drop_nulls().last(),
            trace_ids=pl.col("trace_id").filter(pl.col("trace_id") != ""),
            start_ns=pl.col("start_ns").min(),
            end_ns=pl.col("end_ns").max(),
            has_root=pl.col("has_root").filter(is_own).last(),
            turns=(pl.col("has_root") & is_own).sum(),
        )
        .with_columns(
            started_at=timestamp("start_ns"),
            ended_at=timestamp("end_ns"),
            simulated=pl.col(label(SIMULATED)).str.to_lowercase().eq_missing("true"),
        )
    )
