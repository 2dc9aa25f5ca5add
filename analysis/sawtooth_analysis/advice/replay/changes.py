"""The work under another cache lifetime, or with tool results capped."""

import numpy as np
import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IDLE_SECONDS, IS_MAIN, STEP

HOUR_SECONDS = 3_600
_LATEST_TASKS = 3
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
    # A compaction hides its step's results. They lose what those of as large a mean growth do.
    seen = work.filter(~pl.col("is_cut"), pl.col("previous") > 0).sort("growth")
    means = seen.select(pl.col("growth", "excess").cum_sum(reverse=True) / pl.int_range(pl.len(), 0, -1))
    hidden = pl.Series(np.interp(work["growth"].to_numpy(), *means.to_numpy().T)) if len(seen) else 0
    return work.with_columns(growth=pl.col("growth") - pl.when("is_cut").then(hidden).otherwise("excess"))
