"""Tool calls: each counted once, placed after the step that asked for it, and marked if it repeats one."""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, FROM_TRANSCRIPT, STEP, attach, timestamp
from sawtooth_analysis.derive.cache import CARRY_RATE
from sawtooth_analysis.derive.copies import merge, pair_sources, simultaneous
from sawtooth_analysis.derive.tree import Tree

_COLUMNS = (
    *("task_id", "row", "branch", "start_ns", "end_ns", "span_id", "tool", "tool_call_id"),
    *("arguments_hash", "arguments_preview", "target", "result_chars", "failed"),
)
# Where replies are not captured, the next prompt repeats each one, unless it is the same prompt sent again.
_IS_RESENT = pl.col("parts") == pl.col("parts").shift()
_SHOWN_BY_NEXT = pl.when(~_IS_RESENT.fill_null(False)).then("answered_tools").shift(-1)
_SHOWN_BY_NEXT = pl.when(EACH_THREAD.shift(-1) == EACH_THREAD).then(_SHOWN_BY_NEXT)


def executed(spans: pl.DataFrame) -> pl.DataFrame:
    """The tool calls that have spans or log records. A summariser's own tools are not the agent's."""
    outer = pl.col("same_tool_row")
    wraps_same = (pl.col("tool") == pl.col("tool").gather(outer)) & (
        pl.col("tool_call_id") == pl.col("tool_call_id").gather(outer)
    ).fill_null(True)
    outermost = Tree(spans.select(pl.when(wraps_same).then(outer)).to_series()).top()
    tools = (
        spans.with_columns(group=outermost, trust=pl.col("signal") != "span")
        .filter(pl.col("kind") == "tool", pl.col("role").ne_missing("summariser"), ~pl.col("in_compaction"))
        .with_columns(other_traces=pl.lit([], pl.List(pl.String)))
    )
    nested, tools = tools.filter(pl.col("group").is_duplicated()), tools.drop("group")
    tools = _merge(tools, nested)
    tools = _merge(tools, _same_id(tools))
    if tools.select(pl.struct("signal", "scope", "emitter").n_unique()).item() > 1:
        tools = _merge(tools, pair_sources(simultaneous(tools, ["task_id", "tool"]), "tool_call_id"))
    return tools.select(_COLUMNS)


def _same_id(tools: pl.DataFrame) -> pl.DataFrame:
    """Some providers number their calls from zero in each reply, so an id alone proves nothing."""
    same_id = simultaneous(tools, ["task_id", "tool", "tool_call_id"])
    # A transcript lists each tool call once, and knows its thread where the telemetry may not.
    listed = FROM_TRANSCRIPT.sum().over("group")
    return same_id.filter((listed == 1) | ((listed == 0) & (pl.col("branch").n_unique().over("group") == 1)))


def _merge(tools: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    best = ~FROM_TRANSCRIPT, pl.col("depth")
    return merge(
        tools,
        groups,
        failed=pl.col("failed").any(),
        branch=pl.col("branch").sort_by(best).first(),
        # Telemetry may cut the arguments, or give only some.
        arguments_hash=pl.col("arguments_hash").sort_by(~FROM_TRANSCRIPT, maintain_order=True).drop_nulls().first(),
    )


def tool_calls(tools: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """`repeated` is null where the arguments are unknown."""
    requested = (
        steps.with_columns(requested_tools=pl.coalesce("requested_tools", _SHOWN_BY_NEXT))
        .filter(pl.col("requested_tools").is_not_null())
        .select("task_id", "thread", "step", "requested_tools", start_ns="end_ns")
        .explode("requested_tools")
        .unnest("requested_tools")
        .with_columns(row=pl.int_range(pl.len()))
    )
    by_id = ("task_id", "tool", "tool_call_id")
    asked = requested.filter(pl.struct(by_id).is_unique()).select(
        *by_id, pl.col("thread", "step", "arguments_hash").name.suffix("_asked")
    )
    placed = (
        tools.sort("start_ns")
        .join_asof(
            steps.select("task_id", "branch", "start_ns", "thread", "step").sort("start_ns", "step"),
            on="start_ns",
            by=("task_id", "branch"),
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .pipe(attach, asked, by_id)
        .with_columns(
            thread=pl.coalesce("thread_asked", "thread", pl.lit("main")),
            step=pl.coalesce("step_asked", "step"),
            arguments_hash=pl.coalesce("arguments_hash", "arguments_hash_asked"),
        )
    )
    # A bare SDK loop has no tool spans. What the model asked for is all there is to go by.
    unexecuted = requested.filter(~pl.col("task_id").is_in(tools["task_id"].unique().implode()))
    same_call = pl.struct("task_id", "thread", "tool", "arguments_hash")
    return (
        pl.concat([placed, unexecuted], how="diagonal")
        .sort("task_id", "thread", "start_ns", "row")
        .select(
            *("task_id", "thread", "step", "tool"),
            repeated=pl.when(pl.col("arguments_hash").is_not_null()).then(~same_call.is_first_distinct()),
            failed="failed",
            arguments="arguments_preview",
            target="target",
            result_chars="result_chars",
            span_id="span_id",
            started_at=timestamp("start_ns"),
        )
    )


def weigh(calls: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Add `steps_since` the last compaction, the `tokens` of each result, and what it cost.

    Spans seldom size a result in tokens. It is the growth to the next step less the model's own output,
    shared among the step's calls. It is carried until the next compaction.
    """
    steps = steps.with_columns(
        tooth=(pl.col("follows_compaction") | (pl.col("step") == 1)).cum_sum(),
        rate=CARRY_RATE,
    ).select(
        *STEP,
        *("row", "cost_usd"),
        steps_since=pl.when(pl.col("follows_compaction").first().over("tooth")).then(
            pl.int_range(1, pl.len() + 1).over("tooth")
        ),
        result_tokens=(-pl.col("context_tokens").diff(-1).over("tooth") - pl.col("reply_tokens").fill_null(0)).clip(0),
        carry_rate=pl.col("rate").cum_sum(reverse=True).over("tooth") - pl.col("rate"),
    )
    size = pl.when(pl.col("result_chars").null_count().over("row") == 0).then(pl.col("result_chars") + 1).otherwise(1)
    return (
        attach(calls, steps, STEP)
        .with_columns(size=size, step_share=1 / pl.len().over("row"))
        .with_columns(tokens=pl.col("result_tokens") * pl.col("size") / pl.col("size").sum().over("row"))
        .with_columns(carry_cost_usd=pl.col("tokens") * pl.col("carry_rate"))
        .with_columns(cost_usd=pl.col("cost_usd") * pl.col("step_share") + pl.col("carry_cost_usd").fill_null(0))
        .drop("row", "size", "step_share", "result_tokens", "carry_rate")
    )


def with_results(steps: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Add how many tool `results` followed each step, and how many of those were `repeats`."""
    counts = calls.group_by(STEP).agg(results=pl.len(), repeats=pl.col("repeated").sum())
    return attach(steps, counts, STEP).with_columns(pl.col("results", "repeats").fill_null(0))
