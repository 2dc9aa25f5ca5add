"""Which traces make up each task."""

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT, label


def group_traces(spans: pl.DataFrame, calls: pl.DataFrame, task_by: str) -> pl.DataFrame:
    """One row for each trace, with its `task_id`. Of several ids in a trace, the outermost wins."""

    def outermost(column: str) -> pl.Expr:
        order = (pl.col("tool_row").is_not_null(), pl.col("depth"), pl.col("row"))
        return pl.col(column).sort_by(order).drop_nulls().first()

    labels = [column for column in spans.columns if column.startswith("label_")]
    is_root = pl.col("parent_id").is_null() & (pl.col("signal") == "span")
    traces = spans.group_by("trace").agg(
        *map(outermost, ("conversation_id", "project", "version", "service", *labels)),
        trace_id=pl.col("trace_id").first(),
        start_ns=pl.col("start_ns").min(),
        end_ns=pl.col("end_ns").max(),
        from_transcript=FROM_TRANSCRIPT.any(),
        has_root=is_root.any(),
        root_failed=(is_root & pl.col("failed")).any(),
    )
    chosen = {"conversation": pl.col("conversation_id"), "trace": pl.lit(None, pl.String)}
    traces = traces.with_columns(key=chosen.get(task_by, pl.col(label(task_by))))

    # A trace that only repeats another's calls belongs with that one.
    twins = (
        calls.select(original="trace", trace="other_traces")
        .explode("trace")
        .filter(pl.col("trace") != pl.col("original"))
        .group_by("trace")
        .agg(pl.col("original").min())
        .join(traces.select(original="trace", shared=pl.coalesce("key", "trace")), on="original")
    )
    return (
        traces.join(twins, on="trace", how="left")
        .with_columns(task_id=pl.coalesce("key", "shared", "trace"), is_twin=pl.col("shared").is_not_null())
        .drop("key", "shared", "original")
    )
