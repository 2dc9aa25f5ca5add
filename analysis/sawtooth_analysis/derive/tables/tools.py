"""The table of tool calls: each after the step that asked for it, and marked if it repeats one."""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, STEP, attach, timestamp
from sawtooth_analysis.derive.money.cache import CARRY_RATE

# Where replies are not captured, the next prompt repeats each one, unless it is the same prompt sent again.
_IS_RESENT = pl.col("parts") == pl.col("parts").shift()
_SHOWN_BY_NEXT = pl.when(~_IS_RESENT.fill_null(False)).then("answered_tools").shift(-1)
_SHOWN_BY_NEXT = pl.when(EACH_THREAD.shift(-1) == EACH_THREAD).then(_SHOWN_BY_NEXT)


def tool_calls(tools: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """`repeated` is null where the arguments are unknown."""
    askers = steps["task_id", "branch", "start_ns", "thread", "step"].sort("start_ns", "step")
    placed = tools.sort("start_ns").join_asof(
        askers, on="start_ns", by=("task_id", "branch"), allow_exact_matches=False, check_sortedness=False
    )
    if steps["requested_tools"].count() or steps["answered_tools"].count():
        placed = _with_requested(placed, steps)
    thread = pl.col("thread").fill_null("main")
    same_call = pl.struct("task_id", thread, "tool", "arguments_hash")
    listed = placed.sort("task_id", thread, "start_ns", "row").select(
        *("task_id", thread, "step", "tool", "failed", "target", "result_chars", "span_id"),
        repeated=pl.when(pl.col("arguments_hash").is_not_null()).then(~same_call.is_first_distinct()),
        arguments="arguments_preview",
        started_at=timestamp("start_ns"),
    )
    return _weigh(listed, steps)


def _with_requested(tools: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """The captured replies say which step asked for a tool call, and with what arguments."""
    requested = (
        steps.select(*STEP, requested_tools=pl.coalesce("requested_tools", _SHOWN_BY_NEXT), start_ns="end_ns")
        .drop_nulls("requested_tools")
        .explode("requested_tools")
        .unnest("requested_tools")
        .with_columns(row=pl.int_range(pl.len()))
    )
    by_id = ("task_id", "tool", "tool_call_id")
    asked = requested.filter(pl.struct(by_id).is_unique()).select(
        *by_id, pl.col("thread", "step", "arguments_hash").name.suffix("_asked")
    )
    executed = attach(tools, asked, by_id).with_columns(
        thread=pl.coalesce("thread_asked", "thread"),
        step=pl.coalesce("step_asked", "step"),
        arguments_hash=pl.coalesce("arguments_hash", "arguments_hash_asked"),
    )
    # A bare SDK loop has no tool spans. What the model asked for is all there is to go by.
    unexecuted = requested.filter(~pl.col("task_id").is_in(tools["task_id"].unique().implode()))
    return pl.concat([executed, unexecuted], how="diagonal")


def _weigh(calls: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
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
    has_sizes = pl.col("result_chars").null_count().over("row") == 0
    size, carry_cost = pl.col("size"), pl.col("tokens") * pl.col("carry_rate")
    return (
        attach(calls, steps, STEP)
        .with_columns(size=pl.when(has_sizes).then(pl.col("result_chars") + 1).otherwise(1))
        .with_columns(tokens=pl.col("result_tokens") * size / size.sum().over("row"))
        .select(
            *calls.columns,
            *("steps_since", "tokens"),
            carry_cost_usd=carry_cost,
            cost_usd=pl.col("cost_usd") / pl.len().over("row") + carry_cost.fill_null(0),
        )
    )


def with_results(steps: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Add how many tool `results` followed each step, and how many of those were `repeats`."""
    counts = calls.group_by(STEP).agg(results=pl.len(), repeats=pl.col("repeated").sum())
    return attach(steps, counts, STEP).with_columns(pl.col("results", "repeats").fill_null(0))
