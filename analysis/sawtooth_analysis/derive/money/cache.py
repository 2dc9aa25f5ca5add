"""Cache misses: what each step paid to send again, and why."""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IDLE_SECONDS

_MIN_MISSED_TOKENS = 1_024  # caches work in blocks, so a little is always sent again
_MIN_MISSED_SHARE = 0.1
# Anthropic's other reasons say only that it could not tell.
_STATED_CAUSES = {
    "model_changed": "model switch",
    "system_changed": "system prompt change",
    "tools_changed": "tool change",
}
IS_CACHED = (pl.col("context_read_tokens") > 0).any().over(EACH_THREAD)
CARRY_RATE = pl.when(IS_CACHED).then("cache_read_rate").otherwise("input_rate")  # of a token that is sent again


def with_misses(steps: pl.DataFrame) -> pl.DataFrame:
    """Add `missed_tokens`, `miss_cost_usd` and `miss_cause`, which are null where the cache counts are."""
    context, read = pl.col("context_tokens"), pl.col("context_read_tokens")
    extended, reusable = pl.col("extended"), pl.col("reusable")
    stated = pl.col("miss_reason").replace_strict(_STATED_CAUSES, default=None, return_dtype=pl.String)
    # Some emitters leave out a count of zero.
    steps = steps.with_columns(
        extended=pl.int_range(pl.len()) - (pl.col("step") - pl.col("extends_step")),
        follows_compaction=pl.col("relation") == "cut",
        read=pl.coalesce(read, pl.when(read.is_not_null().any().over(EACH_THREAD)).then(0)),
    ).with_columns(reusable=pl.min_horizontal(context.gather(extended).fill_null(0), context))
    read = pl.col("read")
    missed = pl.when(context.is_not_null()).then(reusable - read)
    is_miss = (missed >= _MIN_MISSED_TOKENS) & (missed >= _MIN_MISSED_SHARE * reusable)
    written = pl.col("context_write_tokens").fill_null(0)
    written_1h = pl.min_horizontal(pl.col("cache_write_1h_tokens").fill_null(0), written)
    fresh_cost = (
        (context - read - written).clip(0) * pl.col("input_rate")
        + (written - written_1h) * pl.col("cache_write_rate")
        + written_1h * pl.col("cache_write_1h_rate")
    )
    premium = fresh_cost / (context - read).clip(1) - pl.col("cache_read_rate")
    return steps.with_columns(
        idle_seconds=pl.col("start_ns").diff().over(EACH_THREAD) / 1e9,
        missed_tokens=pl.when(is_miss | (pl.col("follows_compaction") & (missed > 0)))
        .then(missed)
        .when(missed.is_not_null())
        .then(0),
        premium=premium,
        uses_cache=((read > 0) | (written > 0)).any().over(EACH_THREAD),
    ).with_columns(
        miss_cost_usd=pl.col("missed_tokens") * pl.col("premium").clip(0),
        miss_cause=pl.when(pl.col("missed_tokens") > 0).then(
            pl.when("follows_compaction")
            .then(pl.lit("compaction"))
            .when(stated.is_not_null())
            .then(stated)
            .when(pl.col("model") != pl.col("model").gather(extended))
            .then(pl.lit("model switch"))
            .when(pl.col("start_ns") - pl.col("start_ns").gather(extended) > IDLE_SECONDS * 10**9)
            .then(pl.lit("idle gap"))
            .otherwise(pl.lit("unexplained"))
        ),
    )
