"""Take the recorded policy out of the steps, leaving the work, and measure what a compaction involves."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sawtooth_analysis import words
from sawtooth_analysis.advice import waste
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.columns import EACH_THREAD, IDLE_SECONDS, IS_MAIN, THREAD
from sawtooth_analysis.tables import Tables

_STEP = (*THREAD, "step")
_REPLAYED = (
    *(*_STEP, "context_tokens", "previous", "is_cut", "output", "results", "new_result_tokens", "redo"),
    *("is_miss", "read", "lag", "write_share", "write_1h_share", "price_id", "cost_usd", "compaction_cost_usd"),
)
_REREAD_STEPS = 10  # doubled for as long as re-reading goes on beyond it
_ASSUMED_SUMMARY_TOKENS = 2_000
_ASSUMED_KEPT_STEPS = 2


@dataclass(frozen=True)
class Summariser:
    """Its input is `share` of the history plus `extra_tokens`."""

    is_assumed: bool
    share: float = 1
    extra_tokens: float = 0
    read_share: float = 0  # of the last step's context, read from the cache
    write_share: float = 0  # of the rest, written to it
    output_tokens: float = _ASSUMED_SUMMARY_TOKENS
    price_id: int | None = None  # None for the step's own


@dataclass(frozen=True)
class Compaction:
    floor_tokens: float
    cached_tokens: float  # the prefix that stays in the cache
    summariser: Summariser | None  # None where history is only cut
    reread_steps: float
    reread_tokens: float
    reread_output_tokens: float
    freed_tokens: float


@dataclass(frozen=True)
class Work:
    """`steps` holds the priced steps, longest thread first, with what they would have added under any policy."""

    steps: pl.DataFrame
    compaction: Compaction
    assumptions: list[str]


def find_work(tables: Tables, policy: Policy, tool_calls: pl.DataFrame) -> Work | None:
    """None if no step has both a size and a price. `tool_calls` is from `waste.weigh_tool_calls`."""
    steps = tables.steps.with_columns(tooth=pl.col("follows_compaction").cum_sum()).drop_nulls(
        ("context_tokens", "cost_usd")
    )
    steps = steps.join(tables.tasks.drop_nulls("cost_usd"), on="task_id", how="semi", maintain_order="left")
    # Sub-agents that ran on past the trigger have a policy of their own.
    if policy.fires_at and (steps.filter(~IS_MAIN)["context_tokens"] > 1.25 * policy.fires_at).any():
        steps = steps.filter(IS_MAIN)
    if steps.filter(IS_MAIN).is_empty():
        return None
    steps = _with_redo(_with_cache(_with_growth(steps, policy)), tool_calls)
    measured = tables.composition.select(*_STEP, "new_result_tokens")
    steps = steps.join(measured, on=_STEP, how="left", maintain_order="left")
    compaction, assumptions = _measure(steps, tables.compactions)
    kept = 1 - pl.col("redo_results").shift().over(EACH_THREAD).fill_null(0)
    steps = steps.select(*_REPLAYED, growth=pl.col("growth") * kept, length=pl.len().over(EACH_THREAD))
    return Work(steps.sort("length", descending=True, maintain_order=True), compaction, assumptions)


def _with_growth(steps: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """A compaction hides the growth of its step. That is given the mean of the growths that could have been."""
    steps = steps.with_columns(
        previous=pl.col("context_tokens").shift().over(EACH_THREAD).fill_null(0),
        is_cut=(pl.col("tooth").diff().over(EACH_THREAD) > 0).fill_null(False),
    ).with_columns(growth=(pl.col("context_tokens") - pl.col("previous")).cast(pl.Float64))
    seen = np.sort(steps.filter(~pl.col("is_cut"), pl.col("previous") > 0)["growth"].to_numpy())
    seen = seen if len(seen) else np.zeros(1)
    mean_from = np.cumsum(seen[::-1])[::-1] / np.arange(len(seen), 0, -1)
    # A policy that checks the next request fired because the growth was at least what was left to the trigger.
    left = (policy.fires_at or 0) - steps["previous"].to_numpy()
    least = np.where((left > 0) & (left <= seen[-1]) & (not policy.fires_late), np.searchsorted(seen, left), 0)
    return steps.with_columns(growth=pl.when("is_cut").then(pl.Series(mean_from[least])).otherwise("growth"))


def _with_cache(steps: pl.DataFrame) -> pl.DataFrame:
    """A step either missed the cache and read `read` tokens, or hit it and fell `lag` short of the last context."""
    read, previous = pl.col("context_read_tokens").fill_null(0), pl.col("previous")
    is_plain = ~pl.col("is_cut") & (previous > 0)
    is_idle = pl.col("idle_seconds").fill_null(0) > IDLE_SECONDS
    missed = (read < 0.5 * previous) | (pl.col("missed_tokens") > 0).fill_null(False)
    like_it_missed = missed.filter(is_plain).mean().over(is_idle).fill_null(0) > 0.5
    fresh = (pl.col("context_tokens") - read).clip(1)
    written = pl.col("context_write_tokens").fill_null(0)
    return steps.with_columns(
        read=read,
        is_miss=pl.when("is_cut").then(like_it_missed).otherwise(missed | (previous == 0)),
        lag=pl.when("is_cut")
        .then((previous - read).filter(is_plain & ~missed).mean().fill_null(0))
        .otherwise(previous - read),
        write_share=(written / fresh).clip(0, 1),
        write_1h_share=(pl.min_horizontal(pl.col("cache_write_1h_tokens").fill_null(0), written) / fresh).clip(0, 1),
        output=pl.col("reply_tokens").fill_null(0),
    )


def _with_redo(steps: pl.DataFrame, tool_calls: pl.DataFrame) -> pl.DataFrame:
    """What only re-read what a compaction took away: the part `redo` of a step, and `redo_results` of its results.

    A step that also made a new call would have been taken anyway.
    """
    reach = _REREAD_STEPS
    while (later := waste.rework(tool_calls.filter(pl.col("steps_since") > reach), 2 * reach)) and later.is_clear:
        reach *= 2
    rework = waste.rework(tool_calls, reach)
    caused = 1 - rework.rate_otherwise / rework.rate_after if rework and rework.is_clear else 0
    is_suspect = (pl.col("repeated") & (pl.col("steps_since") <= reach)).fill_null(False)
    by_step = tool_calls.group_by(_STEP).agg(
        redo=is_suspect.all() * caused, redo_results=is_suspect.mean() * caused, results=pl.len()
    )
    return steps.join(by_step, on=_STEP, how="left", maintain_order="left").with_columns(
        pl.col("redo", "redo_results", "results").fill_null(0)
    )


def _measure(steps: pl.DataFrame, compactions: pl.DataFrame) -> tuple[Compaction, list[str]]:
    cuts = steps.filter("is_cut").with_columns(history=pl.col("previous") + pl.col("growth"))
    # Small edits beside real compactions would blur the floor.
    for narrower in (IS_MAIN, pl.col("context_tokens") < 0.7 * pl.col("previous")):
        cuts = cuts.filter(narrower) if len(cuts.filter(narrower)) else cuts
    opening = steps.filter(IS_MAIN, pl.col("previous") == 0).select(pl.col("context_tokens").median()).item()
    hit_share = steps.filter(pl.col("previous") > 0).select((~pl.col("is_miss")).mean()).item() or 0
    assumed = Summariser(is_assumed=True, read_share=hit_share)
    summary = words.tokens(_ASSUMED_SUMMARY_TOKENS)
    if cuts.is_empty():
        growth = steps.filter(pl.col("previous") > 0).select(pl.col("growth").mean().clip(0)).item() or 0
        floor = opening + _ASSUMED_SUMMARY_TOKENS + _ASSUMED_KEPT_STEPS * growth
        note = (
            f"The traces hold no compaction. One is assumed to leave {words.tokens(floor)} tokens: the opening prompt,"
            f" a {summary} summary by the agent's own model and the last {_ASSUMED_KEPT_STEPS} steps,"
            " with no re-reading."
        )
        return Compaction(floor, opening * (hit_share > 0), assumed, 0, 0, 0, floor), [note]

    recorded = cuts.join(compactions.with_columns(step=pl.col("after_step") + 1), on=_STEP, suffix="_compaction")
    summariser: Summariser | None = _measure_summariser(recorded)
    notes = []
    if summariser is None and not (len(recorded) and recorded["kind"].is_in(("clear", "truncate")).all()):
        summariser = assumed
        notes.append(
            "The traces hold no summariser's usage. Each compaction more or less is assumed to cost one call to the"
            f" agent's own model that reads the whole context and writes {summary} tokens."
        )
    redo = pl.col("redo")
    reread = steps.select(
        steps=redo.sum(),
        tokens=(pl.col("redo_results") * pl.col("growth").shift(-1).over(EACH_THREAD)).sum(),
        output=(redo * pl.col("output")).sum(),
    ).row(0)
    floor, cached, freed = cuts.select(
        pl.col("context_tokens").mean(),
        pl.col("read").filter(~pl.col("is_miss")).mean().fill_null(0),
        freed=(pl.col("history") - pl.col("context_tokens")).mean().clip(1),
    ).row(0)
    each_steps, each_tokens, each_output = (total / steps["is_cut"].sum() for total in reread)
    return Compaction(floor, cached, summariser, each_steps, each_tokens, each_output, freed), notes


def _measure_summariser(compactions: pl.DataFrame) -> Summariser | None:
    known = compactions.drop_nulls(("summariser_cost_usd", "summariser_input_tokens", "summariser_price_id"))
    if known.is_empty():
        return None
    columns = (
        "history",
        "previous",
        "summariser_input_tokens",
        "summariser_read_tokens",
        "summariser_write_tokens",
    )
    history, previous, input_, read, written, output = known.select(
        pl.col(*columns, "summary_tokens").fill_null(0).mean()
    ).row(0)
    # One that reads most of the history leaves out a fixed part: the prompt, and the steps that are kept.
    reads_most = 0.5 <= input_ / history <= 1.2
    return Summariser(
        is_assumed=False,
        share=1 if reads_most else input_ / history,
        extra_tokens=input_ - history if reads_most else 0,
        read_share=read / previous,
        write_share=written / max(input_ - read, 1),
        output_tokens=output,
        price_id=known.select(pl.col("summariser_price_id").mode().min()).item(),
    )
