"""Which traces make up each task."""

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT, attach, label
from sawtooth_analysis.derive.sizes import FALL

# Runs are unrelated if, among this many, this share starts afresh.
_SOME_RUNS, _NEARLY_ALL = 10, 0.8
_MANY_RUNS, _OFTEN = 100, 0.3
_NAMES = ("conversation_id", "project", "version", "service")
_NO_TWINS = pl.DataFrame(schema={"trace": pl.String, "twin_of": pl.String})
_LATEST = ("title", "git_branch", "release")  # these may change as a session goes on


def group_traces(spans: pl.DataFrame, calls: pl.DataFrame, task_by: str) -> pl.DataFrame:
    """One row for each trace, with its `task_id`. Of several ids in a trace, the outermost wins."""

    labels = [column for column in spans.columns if column.startswith("label_")]
    is_root = pl.col("parent_id").is_null() & (pl.col("signal") == "span")
    # A score may be given days later, and is no activity of its task.
    is_score = pl.col("evaluations").is_not_null() & (pl.col("signal") != "span") & (pl.col("kind") != "call")
    outermost_first = (pl.col("tool_row").is_not_null(), pl.col("depth"), pl.col("row"))
    names = (pl.col(n).sort_by(outermost_first) if spans[n].count() else pl.col(n) for n in (*_NAMES, *labels))
    traces = spans.group_by("trace").agg(
        *(name.drop_nulls().first() for name in names),
        pl.col(_LATEST).drop_nulls().last(),
        trace_id=pl.col("trace_id").first(),
        start_ns=pl.col("start_ns").min(),
        end_ns=pl.coalesce(pl.col("end_ns").filter(~is_score).max(), pl.col("end_ns").max()),
        is_score=is_score.all(),
        from_transcript=FROM_TRANSCRIPT.any(),
        compacts=(pl.col("kind") == "compaction").any(),
        has_root=is_root.any(),
        root_failed=(is_root & pl.col("failed")).any(),
    )
    chosen = {"conversation": pl.col("conversation_id"), "trace": pl.lit(None, pl.String)}
    conversation = pl.col("conversation_id")
    shared_ids = _reused_conversation_ids(traces, calls) if task_by == "conversation" else []
    is_shared = conversation.is_in(shared_ids).fill_null(False)
    traces = traces.with_columns(
        key=pl.when(~is_shared).then(chosen.get(task_by, pl.col(label(task_by)))),
        shared_id=pl.when(is_shared).then(conversation),
    )

    twins = _twins(calls, traces)
    return attach(traces, twins, "trace").with_columns(
        task_id=pl.coalesce("key", "twin_of", "trace"), is_twin=pl.col("twin_of").is_not_null()
    )


def _twins(calls: pl.DataFrame, traces: pl.DataFrame) -> pl.DataFrame:
    """A trace that only repeats another's calls belongs to that one's task."""
    if not calls["other_traces"].list.len().max():
        return _NO_TWINS
    return (
        calls.select(original="trace", trace="other_traces")
        .explode("trace")
        .filter(pl.col("trace") != pl.col("original"))
        .group_by("trace")
        .agg(pl.col("original").min())
        .join(traces.select(original="trace", twin_of=pl.coalesce("key", "trace")), on="original")
        .drop("original")
    )


def _reused_conversation_ids(traces: pl.DataFrame, calls: pl.DataFrame) -> list[str]:
    """The conversation ids, such as `default`, under which no history builds up from run to run."""
    if traces["conversation_id"].count() < _SOME_RUNS:
        return []
    named = traces.drop_nulls("conversation_id").filter(pl.len().over("conversation_id") >= _SOME_RUNS)
    is_main = pl.col("role").is_null() & pl.col("tool_row").is_null()
    # A guardrail or a router on another model holds none of the history.
    main_model = pl.col("model").sort_by(is_main, "context_tokens", "row").last().over("trace")
    context = pl.col("context_tokens").filter("is_main")
    runs = (
        calls.select("trace", "row", "start_ns", "context_tokens", "model", "role", "tool_row", "in_compaction")
        .join(named, on="trace", how="semi")
        .drop_nulls("context_tokens")
        .with_columns(is_main=is_main & pl.col("model").eq_missing(main_model))
        .sort("start_ns", "row")
        .group_by("trace")
        .agg(
            opening=context.first(),
            final=context.last(),
            summarises=(pl.col("in_compaction") | (pl.col("role") == "summariser")).any(),
            is_main=pl.col("is_main").any(),
        )
        .join(named.filter(~pl.col("from_transcript")), on="trace")
        .sort("start_ns", "trace")
    )
    opening, final = (pl.col(name).filter("is_main") for name in ("opening", "final"))
    found = runs.group_by("conversation_id").agg(
        runs=opening.len(),
        afresh=(opening < (1 - FALL) * final.shift()).mean(),
        # A chat that forgets each turn's tool results still opens a little higher every time.
        builds_up=(opening.diff() > 0).mean() >= 0.75,
        # One with a sliding window levels off, but never again opens as low as it began.
        returns=opening.tail(opening.len() // 2).min() <= 1.05 * opening.first(),
        compacts=(pl.col("compacts") | pl.col("summarises")).mean(),
    )
    count, afresh = pl.col("runs"), pl.col("afresh") - pl.col("compacts")
    is_shared = ((count >= _SOME_RUNS) & (afresh >= _NEARLY_ALL)) | ((count >= _MANY_RUNS) & (afresh >= _OFTEN))
    return found.filter(is_shared, "returns", ~pl.col("builds_up"))["conversation_id"].to_list()
