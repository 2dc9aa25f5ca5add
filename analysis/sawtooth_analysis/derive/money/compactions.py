"""A compaction costs its summariser and the rewrite of the cache, and saves carrying what it freed."""

import polars as pl

from sawtooth_analysis.columns import THREAD, attach, known_sum, timestamp
from sawtooth_analysis.derive.money.cache import CARRY_RATE, IS_CACHED

_GAP = (*THREAD, "after_step")
# Where a summariser's call has each figure, and where a step has it if the provider compacted within the request.
_SUMMARISER = {
    "summariser_cost_usd": ("cost_usd", "compaction_cost_usd"),
    "summariser_input_tokens": ("input_tokens", "compaction_input_tokens"),
    "summariser_read_tokens": ("cache_read_tokens", "compaction_cache_read_tokens"),
    "summariser_write_tokens": ("cache_write_tokens", "compaction_cache_write_tokens"),
    "summary_tokens": ("output_tokens", "compaction_output_tokens"),
}
_ADDED = pl.Schema(
    {name: pl.Int64 for name in _SUMMARISER if name.endswith("_tokens")}
    | dict.fromkeys(("summariser_price_id", "freed_tokens"), pl.Int64)
    | dict.fromkeys(("summariser_cost_usd", "rewrite_cost_usd", "cost_usd", "payback_steps"), pl.Float64)
    | {"next_span_id": pl.String, "started_at": pl.Datetime("us", "UTC")}
).to_frame()


def with_costs(cuts: pl.DataFrame, calls: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    if cuts.is_empty():
        return cuts.hstack(_ADDED)
    is_call = pl.col("role") == "summariser"
    figures = {name: pl.when(is_call).then(own).otherwise(within) for name, (own, within) in _SUMMARISER.items()}
    summarisers = (
        calls.drop_nulls("summarises_for")
        .select(*THREAD, "price_id", after_step="summarises_for", **figures)
        .group_by(_GAP)
        .agg(*map(known_sum, _SUMMARISER), summariser_price_id=pl.col("price_id").max())
    )
    following = steps.select(
        *THREAD,
        "follows_compaction",
        after_step=pl.col("step") - 1,
        next_span_id="span_id",
        rewrite_cost_usd=pl.when(IS_CACHED).then("miss_cost_usd").when(pl.col("cost_usd").is_not_null()).then(0.0),
        carry_rate=CARRY_RATE,
    ).filter("follows_compaction")
    freed = pl.col("tokens_before") - pl.col("tokens_after")
    needs_no_summariser = pl.col("kind").is_in(("clear", "truncate"))
    summariser = pl.coalesce("summariser_cost_usd", pl.when(needs_no_summariser).then(0.0))
    cost = summariser + pl.when(pl.col("next_span_id").is_null()).then(0.0).otherwise("rewrite_cost_usd")
    saving = freed * pl.col("carry_rate")
    return attach(attach(cuts, summarisers, _GAP), following, _GAP).with_columns(
        freed_tokens=freed,
        cost_usd=cost,
        payback_steps=pl.when(saving > 0).then(cost / saving),
        started_at=timestamp("start_ns"),
    )[*cuts.columns, *_ADDED.columns]
