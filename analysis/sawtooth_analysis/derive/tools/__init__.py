"""Each tool call after the step that asked for it, and marked if it repeats one."""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, STEP, THREAD, attach, timestamp
from sawtooth_analysis.derive.frames import has, with_latest
from sawtooth_analysis.derive.tools.repeats import with_repeats

_OF_STEPS = (
    *(*STEP, "branch", "parent_id", "start_ns", "end_ns", "relation", "asks_tools", "context_tokens"),
    *("parts", "requested_tools", "answered_tools"),
)
# Where replies are not captured, the next prompt repeats each one, unless it is the same prompt sent again.
_IS_RESENT = pl.col("parts") == pl.col("parts").shift()
_SHOWN_BY_NEXT = pl.when(~_IS_RESENT.fill_null(False)).then("answered_tools").shift(-1)
_SHOWN_BY_NEXT = pl.when(EACH_THREAD.shift(-1) == EACH_THREAD).then(_SHOWN_BY_NEXT)


def place_tool_calls(tools: pl.DataFrame, calls: pl.DataFrame, markers: pl.DataFrame) -> pl.DataFrame:
    """`calls` have their lineage. `steps_since` counts from the last compaction, and is null before the first."""
    steps = calls[_OF_STEPS].drop_nulls("step")
    placed = _after_asker(tools, steps, "branch", "start_ns")
    if steps.select(pl.struct("task_id", "branch").n_unique() < pl.struct(THREAD).n_unique()).item():
        placed = _among_threads(placed, steps)
    if steps["requested_tools"].count() or steps["answered_tools"].count():
        placed = _with_requested(placed, steps)
    placed = placed.with_columns(pl.col("thread").fill_null("main")).sort(*THREAD, "start_ns", "row")
    step = pl.col("step")
    last_cut = pl.when(pl.col("relation") == "cut").then(step).forward_fill().over(EACH_THREAD)
    turn = (~pl.col("asks_tools")).cum_sum().shift(fill_value=0)
    placed = attach(placed, steps.select(*STEP, "context_tokens", steps_since=step - last_cut + 1, turn=turn), STEP)
    return with_repeats(placed).select(
        *(*STEP, "tool", "failed", "target", "result_chars", "span_id", "context_tokens", "steps_since"),
        *("read_only", "repeated", "redundant"),
        interrupted=_interrupted(placed, markers),
        arguments="arguments_preview",
        started_at=timestamp("start_ns"),
    )


def _after_asker(tools: pl.DataFrame, steps: pl.DataFrame, by: str, time: str) -> pl.DataFrame:
    """Add the `thread` and `step` of the last step before each tool call, going by that `time` of the steps."""
    askers = steps.select("task_id", by, "thread", "step", start_ns=time).sort("step")
    return with_latest(tools, askers, ("task_id", by), or_same=time == "end_ns")


def _among_threads(placed: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Where threads run side by side, the asker is the step that ended last, or the last with the same parent."""
    steps = steps.filter(pl.col("thread").n_unique().over("task_id", "branch") > 1).with_columns(own="thread")
    tools = placed.join(steps, on=("task_id", "branch"), how="semi").drop("thread", "step")
    parents = steps.group_by("task_id", "parent_id").agg(pl.col("own").unique())
    parents = parents.filter(pl.col("own").list.len() == 1).explode("own")
    by_parent = _after_asker(tools.join(parents, on=("task_id", "parent_id")), steps, "own", "start_ns")
    by_time = _after_asker(tools, steps.filter("asks_tools"), "branch", "end_ns")
    for better in (by_time, by_parent):
        placed = placed.update(better["row", "thread", "step"], on="row")
    return placed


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


def _interrupted(calls: pl.DataFrame, markers: pl.DataFrame) -> pl.Expr:
    """A person's interrupt is charged to the tool call before it."""
    if not has(markers["kind"], "interrupt"):
        return pl.lit(False)
    by = ("task_id", "branch")
    starts = calls.select(*by, "start_ns", at=pl.int_range(pl.len()))
    stopped = with_latest(markers.filter(kind="interrupt")[*by, "start_ns"], starts, by)
    return pl.int_range(pl.len()).is_in(stopped["at"].drop_nulls().implode())
