"""The work under another cache lifetime, with results capped or the opening trimmed, or partly delegated."""

import numpy as np
import polars as pl

from sawtooth_analysis.advice.replay.tariff import Tariff
from sawtooth_analysis.columns import EACH_THREAD, IDLE_SECONDS, IS_MAIN, STEP

HOUR_SECONDS = 3_600
_LATEST_TASKS = 3
LEAST_DELEGATED_STEPS = 4
REPORTED_SHARE = 0.25  # of what a sub-agent read, which its report or the agent's own re-reading brings back
_LEAST_REPORT_TOKENS = 1_000
_LEAST_CHARS_PER_TOKEN = 2
_LASTS_AN_HOUR = (pl.col("write_1h_share").sum() > pl.col("write_share").sum() / 2).over(EACH_THREAD)


def has_lifetimes(work: pl.DataFrame, rates: pl.DataFrame) -> bool:
    """Whether the cache is written to, and the provider sells a longer one."""
    longer = rates.filter(pl.col("cache_write_1h_rate") > pl.col("cache_write_rate"))
    return bool(work["price_id"].filter(work["write_share"] > 0).is_in(longer["price_id"].implode()).any())


def lifetime_today(work: pl.DataFrame, tasks: pl.DataFrame) -> int:
    """That of the last few tasks."""
    latest = work.filter(IS_MAIN).join(tasks.tail(_LATEST_TASKS), on="task_id", how="semi", maintain_order="left")
    hourly = latest.with_columns(hourly=_LASTS_AN_HOUR).filter(previous=0)["hourly"]
    return HOUR_SECONDS if hourly.sum() > len(hourly) / 2 else IDLE_SECONDS


def with_lifetime(work: pl.DataFrame, seconds: int, *, main_only: bool) -> pl.DataFrame:
    """Only the steps after a gap between the two lifetimes hit or miss otherwise."""
    to_hour = seconds == HOUR_SECONDS
    changes = (IS_MAIN | (not main_only)) & _LASTS_AN_HOUR.ne(to_hour)
    is_between = pl.col("idle_seconds").is_between(IDLE_SECONDS, HOUR_SECONDS, closed="right").fill_null(False)
    flips = changes & is_between & (pl.col("previous") > 0) & ~pl.col("is_reset") & (pl.col("is_miss") == to_hour)
    if to_hour:
        flips &= pl.col("is_cut") | pl.col("miss_cause").eq_missing("idle gap")
    # Other tasks keep the start of the prompt warm.
    shared = pl.col("read").filter(pl.col("miss_cause") == "idle gap").median().fill_null(0)
    return work.with_columns(
        is_miss=pl.col("is_miss") != flips,
        follows_pause=IS_MAIN & (pl.col("follows_pause") != flips),
        read=pl.when(flips & (not to_hour)).then(pl.min_horizontal(shared, "read")).otherwise("read"),
        lag=pl.when(flips).then(0).otherwise("lag"),
        write_1h_share=pl.when(changes).then(pl.col("write_share") * to_hour).otherwise("write_1h_share"),
    )


def result_sizes(tool_calls: pl.DataFrame) -> pl.DataFrame:
    """A result that is known to be short did not cause the growth."""
    most = pl.col("result_chars") / _LEAST_CHARS_PER_TOKEN
    return tool_calls.drop_nulls("tokens").with_columns(size=pl.min_horizontal("tokens", most))


def with_cap(work: pl.DataFrame, tool_calls: pl.DataFrame, tokens: int) -> pl.DataFrame:
    over = result_sizes(tool_calls).group_by(STEP).agg(excess=(pl.col("size") - tokens).clip(0).sum())
    work = work.join(over.with_columns(pl.col("step") + 1), on=STEP, how="left", maintain_order="left")
    work = work.with_columns(pl.col("excess").fill_null(0) * (1 - pl.col("extra_before")))
    # A compaction hides its step's results, so that step is cut by as much as others of its mean growth are.
    seen = work.filter(~pl.col("is_cut"), pl.col("previous") > 0).sort("growth")
    means = seen.select(pl.col("growth", "excess").cum_sum(reverse=True) / pl.int_range(pl.len(), 0, -1))
    hidden = pl.Series(np.interp(work["growth"].to_numpy(), *means.to_numpy().T)) if len(seen) else 0
    return work.with_columns(growth=pl.col("growth") - pl.when("is_cut").then(hidden).otherwise("excess"))


def with_trimmed_opening(work: pl.DataFrame, tokens: int) -> pl.DataFrame:
    """Of the main threads. The cache loses the same share of the opening."""
    opening = pl.col("context_tokens").first().over(EACH_THREAD)
    trimmed = pl.min_horizontal(tokens, opening - 1) * IS_MAIN
    return work.with_columns(
        growth=pl.col("growth") - trimmed * (pl.col("previous") == 0),
        context_tokens=(pl.col("context_tokens") - trimmed).clip(1),
        read=pl.col("read") - trimmed * (pl.col("read") / opening).clip(0, 1),
    )


def with_delegation(work: pl.DataFrame, rates: pl.DataFrame, cached_share: float) -> tuple[pl.DataFrame, float, int]:
    """The work without its runs of read-only steps, what sub-agents would cost to do those, and how many runs.

    A run's first step asks the sub-agent, and the step after the run gets the report. A sub-agent opens as the agent's
    own sub-agents do, or else as the agent does, with `cached_share` of that already in the cache.
    """
    goes_on = (pl.col("previous") > 0) & ~pl.any_horizontal("is_cut", "is_reset", "follows_pause")
    takes_results = (IS_MAIN & goes_on & pl.col("only_reads").shift()).fill_null(False)
    work = work.with_columns(run=takes_results.rle_id(), takes_results=takes_results)
    is_handed = pl.col("takes_results") & (pl.len().over("run") >= LEAST_DELEGATED_STEPS)
    read_in_run = pl.col("growth").clip(0).cum_sum().over("run")
    work = work.with_columns(is_handed=is_handed, is_last=pl.col("run").is_last_distinct(), read_in_run=read_in_run)
    report = pl.min_horizontal("read_in_run", (REPORTED_SHARE * pl.col("read_in_run")).clip(_LEAST_REPORT_TOKENS))

    openings = work.filter(previous=0)
    opening = openings.select(pl.coalesce(*(pl.col("growth").filter(own).median() for own in (~IS_MAIN, IS_MAIN))))
    steps = work.filter("is_handed").with_columns(size=pl.col("read_in_run") + opening.item())
    later = steps.with_columns(
        read=(pl.col("size") - pl.col("growth").clip(0)) * ~pl.col("is_miss"),
        output=pl.when("is_last").then(_LEAST_REPORT_TOKENS).otherwise("output"),
    )
    first = steps.filter("is_last").with_columns(size=opening.item(), read=opening.item() * cached_share)
    calls, tariff = pl.concat([first, later], how="vertical_relaxed"), Tariff(rates)
    columns = (calls[name].to_numpy() for name in ("size", "read", "output", "write_share"))
    cost = tariff.cost(tariff.position(calls["price_id"].to_numpy()), *columns).sum()

    is_handed, is_last = pl.col("is_handed"), pl.col("is_last")
    left = work.with_columns(
        growth=pl.when(is_handed).then(report * is_last).otherwise("growth"),
        extra=pl.when(is_handed & ~is_last).then(1.0).otherwise("extra"),
    )
    return left, float(cost), len(first)
