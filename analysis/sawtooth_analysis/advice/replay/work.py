"""The work that an agent did: its steps, with the compactions that its trigger set off removed.

A compaction by hand, a rewind or a fresh start would have happened under any trigger, so each stays where it was.
"""

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.triggers import IS_DEEP, same_trigger
from sawtooth_analysis.advice.replay.refill import find_extra_steps
from sawtooth_analysis.columns import EACH_THREAD, IDLE_SECONDS, IS_MAIN, STEP, THREAD, attach
from sawtooth_analysis.tables import Tables

NEVER = 10**6  # the `age` of a step that no compaction came before
GROWN = pl.col("growth").filter(pl.col("previous") > 0).clip(0)  # at each step but a thread's first
_LEAST_SEEN = 0.2  # the chance that a growth was seen, below which its weight would be too noisy
_KEPT = (
    *(*STEP, "context_tokens", "previous", "is_cut", "cut_kind", "is_reset", "age", "output", "results"),
    *("new_result_tokens", "idle_seconds", "miss_cause", "only_reads"),
    *(
        "extra",
        "is_miss",
        "read",
        "lag",
        "write_share",
        "write_1h_share",
        "price_id",
        "cost_usd",
        "compaction_cost_usd",
    ),
)


def can_be_replayed(tables: Tables) -> bool:
    """Whether a priced task has a step of its main thread with both a size and a price."""
    return bool((tables.tasks["is_priced"] & tables.tasks["has_priced_step"]).any())


def find_work(tables: Tables, policy: Policy, fired: pl.DataFrame, tool_calls: pl.DataFrame) -> pl.DataFrame | None:
    """The priced steps, longest thread first. None if no step has both a size and a price.

    | Column | |
    |---|---|
    | `previous` | The context of the step before, or 0 at a thread's start |
    | `is_cut`, `cut_kind` | A compaction that the replay moves came just before |
    | `is_reset` | One that it leaves in place did, or a fresh start |
    | `age` | Steps since the last cut |
    | `extra` | The chance that the step only re-read what a cut removed. `extra_before` is the last step's. |
    | `growth`, `extra_growth` | Since the step before, with no cut: from ordinary steps, and from extra ones |
    """
    if not can_be_replayed(tables):
        return None
    of_subagents = tables.compactions.filter(~IS_MAIN, ~pl.col("manual"), IS_DEEP)
    moved = pl.concat(
        rows.select(*THREAD, step=pl.col("after_step") + 1, moves=1, cut_kind=pl.col("kind").cast(pl.String))
        for rows in (fired, of_subagents, _clearing_at_trigger(tables, policy, fired))
    ).unique(STEP)
    deep = tables.compactions.filter(IS_DEEP).select(*THREAD, step=pl.col("after_step") + 1, is_deep=True)
    steps = attach(attach(tables.steps, moved, STEP), deep, STEP)
    steps = steps.with_columns(tooth=pl.col("moves").fill_null(0).cum_sum()).filter(
        pl.col("context_tokens").is_not_null(),
        pl.col("cost_usd").is_not_null(),
        ~pl.col("task_id").is_in(tables.tasks.filter(~pl.col("is_priced"))["task_id"].implode()),
    )
    # Sub-agents that ran on past the trigger have a policy of their own.
    if policy.fires_at and steps.select((~IS_MAIN & (pl.col("context_tokens") > 1.25 * policy.fires_at)).any()).item():
        steps = steps.filter(IS_MAIN)
    steps = _with_actions(_with_cache(_with_growth(steps, policy)), tool_calls)
    steps = steps.with_columns(extra=find_extra_steps(steps))
    measured = tables.composition.select(*STEP, "new_result_tokens")
    extra_before = pl.col("extra").shift().over(EACH_THREAD).fill_null(0)
    return (
        attach(steps, measured, STEP)
        .select(
            *_KEPT,
            growth=pl.col("growth") * (1 - extra_before),
            extra_growth=pl.col("growth") * extra_before,
            extra_before=extra_before,
            follows_pause=IS_MAIN & pl.col("is_miss") & pl.col("miss_cause").eq_missing("idle gap"),
            length=pl.len().over(EACH_THREAD),
        )
        .sort("length", descending=True, maintain_order=True)
    )


def _clearing_at_trigger(tables: Tables, policy: Policy, fired: pl.DataFrame) -> pl.DataFrame:
    """Some agents clear at their trigger, and summarise only when that frees too little. That clearing moves too."""
    clears = tables.compactions.filter(IS_MAIN, ~pl.col("manual"), kind="clear")
    usual_size = clears.select(pl.col("tokens_before").median()).item()
    return clears if len(clears) > len(fired) and same_trigger(usual_size, policy.fires_at or 0) else clears.clear()


def _with_growth(steps: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    is_cut, context, previous = pl.col("is_cut"), pl.col("context_tokens"), pl.col("previous")
    row = pl.int_range(pl.len())
    steps = steps.with_columns(
        previous=context.shift().over(EACH_THREAD).fill_null(0),
        is_cut=(pl.col("tooth").diff().over(EACH_THREAD) > 0).fill_null(False),
    ).with_columns(
        growth=(context - previous).cast(pl.Float64),
        is_reset=~is_cut & (previous > 0) & (pl.col("is_deep").fill_null(False) | pl.col("extends_step").is_null()),
        age=(row - pl.when(is_cut).then(row).forward_fill()).over(EACH_THREAD).fill_null(NEVER),
    )
    return steps.with_columns(growth=pl.when("is_cut").then(_hidden_growth(steps, policy)).otherwise("growth"))


def _hidden_growth(steps: pl.DataFrame, policy: Policy) -> pl.Series:
    """A compaction hides its step's growth. That is given the mean of the growths that could have set it off."""
    previous, growth = steps["previous"].to_numpy(), steps["growth"].to_numpy()
    is_seen = ~pl.col("is_cut") & (pl.col("previous") > 0) & (pl.col("growth") >= 0)
    pace = steps.select(pl.col("growth").filter(is_seen).median().over(EACH_THREAD).clip(1)).to_series()
    paces, seen = pace.fill_null(pace.median() or 1).to_numpy(), np.flatnonzero(steps.select(is_seen).to_series())
    if not len(seen):
        return pl.Series(np.zeros(len(steps)))
    seen = seen[np.argsort(growth[seen] / paces[seen])]
    sizes, weights, least = growth[seen] / paces[seen], np.ones(len(seen)), np.zeros(len(steps), dtype=int)

    # A policy that checks the next request fired because the growth was at least the room that was left.
    if policy.fires_at and not policy.fires_late:
        room = policy.fires_at - previous
        least = np.searchsorted(sizes, room / paces) % len(sizes)
        # So large growths are hidden more often than small ones, and each that was seen stands for more.
        rooms = np.sort(room[previous > 0])
        weights = 1 / (1 - np.searchsorted(rooms, growth[seen]) / len(rooms)).clip(_LEAST_SEEN)
    mean_from = np.cumsum((sizes * weights)[::-1])[::-1] / np.cumsum(weights[::-1])[::-1]
    return pl.Series(mean_from[least] * paces)


def _with_cache(steps: pl.DataFrame) -> pl.DataFrame:
    """A step either missed the cache and read `read` tokens, or hit it and fell `lag` short of the last context."""
    read, previous, context = pl.col("context_read_tokens").fill_null(0), pl.col("previous"), pl.col("context_tokens")
    is_plain = ~pl.col("is_cut") & (previous > 0)
    is_idle = pl.col("idle_seconds").fill_null(0) > IDLE_SECONDS
    # What a rewind or dropped thinking loses is the end of the history, however long that is.
    missed = (read < 0.9 * pl.min_horizontal(previous, context)) & (read <= 1.1 * context.first().over(EACH_THREAD))
    steps = steps.with_columns(missed=missed | pl.col("is_reset") | (previous == 0))
    missed = pl.col("missed")
    like_it_missed = missed.filter(is_plain).mean().over(is_idle).fill_null(0) > 0.5
    fresh = (context - read).clip(1)
    written = pl.col("context_write_tokens").fill_null(0)
    return steps.with_columns(
        read=read,
        is_miss=pl.when("is_cut").then(like_it_missed).otherwise(missed),
        lag=pl.when("is_cut")
        .then((previous - read).filter(is_plain & ~missed).median().fill_null(0))
        .otherwise(previous - read),
        write_share=(written / fresh).clip(0, 1),
        write_1h_share=(pl.min_horizontal(pl.col("cache_write_1h_tokens").fill_null(0), written) / fresh).clip(0, 1),
        output=pl.col("reply_tokens").fill_null(0),
    )


def _with_actions(steps: pl.DataFrame, tool_calls: pl.DataFrame) -> pl.DataFrame:
    """A step's `action` is the kind of thing that it did: calling some tool first, or only repeating earlier calls."""
    steps = attach(
        steps, tool_calls.group_by(STEP).agg(pl.col("tool").first(), only_reads=pl.col("read_only").all()), STEP
    )
    action = pl.col("tool")
    if steps["tool"].drop_nulls().n_unique() < 2:  # then only the length of its reply tells one step from another
        action = (pl.col("output") - pl.col("output").median()).sign().cast(pl.String)
    only_repeats = (pl.col("results") > 0) & (pl.col("repeats") == pl.col("results"))
    return steps.with_columns(action=pl.when(only_repeats).then(pl.lit("only repeats")).otherwise(action))
