"""Cache misses: what each step paid to send again, and why."""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IDLE_SECONDS
from sawtooth_analysis.derive.money.cost import sent_cost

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

_CONTEXT, _READ, _STATED_READ = pl.col("context_tokens"), pl.col("read"), pl.col("context_read_tokens")
_WRITTEN = pl.col("context_write_tokens").fill_null(0)
_EXTENDED = pl.int_range(pl.len()) - (pl.col("step") - pl.col("extends_step"))  # the row of that step
_REUSABLE = pl.min_horizontal(_CONTEXT.gather(_EXTENDED).fill_null(0), _CONTEXT)
_UNREAD = pl.when(_CONTEXT.is_not_null()).then(_REUSABLE - _READ)
_IS_CUT = pl.col("relation") == "cut"
_IS_MISS = _IS_CUT | (pl.max_horizontal(_MIN_MISSED_TOKENS, _MIN_MISSED_SHARE * _REUSABLE) <= _UNREAD)
_SENT_COST = sent_cost(_CONTEXT - _READ, _WRITTEN, pl.col("cache_write_1h_tokens").fill_null(0))
_CAUSE = pl.coalesce(
    pl.when(_IS_CUT).then(pl.lit("compaction")),
    pl.col("miss_reason").replace_strict(_STATED_CAUSES, default=None, return_dtype=pl.String),
    pl.when(pl.col("model") != pl.col("model").gather(_EXTENDED)).then(pl.lit("model switch")),
    pl.when(pl.col("start_ns") - pl.col("start_ns").gather(_EXTENDED) > IDLE_SECONDS * 10**9).then(pl.lit("idle gap")),
    pl.when(pl.col("evidence") == "slide").then(pl.lit("compaction")),
    pl.lit("unexplained"),
)


def with_misses(steps: pl.DataFrame) -> pl.DataFrame:
    """Add `missed_tokens`, `miss_cost_usd` and `miss_cause`, which are null where the cache counts are."""
    # Some emitters leave out a count of zero.
    read = pl.coalesce(_STATED_READ, pl.when(_STATED_READ.is_not_null().any().over(EACH_THREAD)).then(0))
    steps = steps.with_columns(read=read).with_columns(
        follows_compaction=_IS_CUT,
        idle_seconds=pl.col("start_ns").diff().over(EACH_THREAD) / 1e9,
        missed_tokens=_UNREAD.clip(0) * _IS_MISS,
        premium=_SENT_COST / (_CONTEXT - _READ).clip(1) - pl.col("cache_read_rate"),  # of a token that was not read
        uses_cache=((_READ > 0) | (_WRITTEN > 0)).any().over(EACH_THREAD),
    )
    missed = pl.col("missed_tokens")
    return steps.with_columns(
        miss_cost_usd=missed * pl.col("premium").clip(0), miss_cause=pl.when(missed > 0).then(_CAUSE)
    )
