"""What each call cost. Rates are looked up once for each model and half hour, and multiplied here."""

from zlib import crc32

import polars as pl

from sawtooth_analysis.options import Options
from sawtooth_analysis.prices import RATES, Tiers, listed_tiers, stated_tiers, tier_listed_from, unlisted_tier

_RATE_COLUMNS = {f"{name}_rate": pl.Float64 for name in RATES}
# A few providers charge less at night, and switch on the half hour.
_KEY = ("task_agent", "provider", "model", "slot", "service_tier", "speed")


def price(calls: pl.DataFrame, options: Options) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add `cost_usd`, and fold any server-side compaction into the billed counts.

    Also returns the rates in dollars a token: a row for each `price_id` and tier.
    """
    calls = calls.with_columns(slot=pl.col("started_at").dt.truncate("30m"))
    keys = calls.select(_KEY).unique()
    own = [options.prices_for(agent, model) for agent, _, model, *_ in keys.iter_rows()]
    asked = [key[1:] for key in keys.iter_rows()]
    lists = [stated_tiers(stated) if stated else listed_tiers(*key) for stated, key in zip(own, asked, strict=True)]
    ids = {tiers: _price_id(tiers) for tiers in set(lists) if tiers}
    rates = pl.DataFrame(
        [(id_, above, *(rate / 1e6 for rate in tier)) for tiers, id_ in ids.items() for above, tier in tiers],
        {"price_id": pl.Int64, "above_tokens": pl.Int64, **_RATE_COLUMNS},
        orient="row",
    ).sort("above_tokens", "price_id")
    keys = keys.with_columns(
        price_id=pl.Series([tiers and ids[tiers] for tiers in lists], dtype=pl.Int64),
        has_own_prices=pl.Series(map(bool, own), dtype=pl.Boolean),
        lacks_cache_rate=pl.Series([stated and stated.cache_read is None for stated in own], dtype=pl.Boolean),
        unlisted_tier=pl.Series([unlisted_tier(*key) for key in asked], dtype=pl.String),
    )
    calls = calls.join(keys, on=_KEY, how="left", nulls_equal=True, maintain_order="left")

    calls = _with_rates(calls, rates, pl.col("compaction_input_tokens"))
    calls = calls.with_columns(compaction_cost_usd=_cost("compaction_", pl.lit(0))).drop(_RATE_COLUMNS)
    calls = _with_rates(calls, rates, pl.coalesce("context_tokens", "input_tokens"))
    own_cost = _cost("", pl.col("cache_write_1h_tokens").fill_null(0))
    return calls.with_columns(
        *(
            pl.col(column) + pl.col(f"compaction_{column}").fill_null(0)
            for column in ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
        ),
        context_read_tokens="cache_read_tokens",
        context_write_tokens="cache_write_tokens",
        reply_tokens="output_tokens",
        cost_usd=own_cost + pl.col("compaction_cost_usd").fill_null(0),
    ), rates


def price_at_listed_tier(calls: pl.DataFrame, options: Options) -> pl.DataFrame:
    """Give priced calls a `tier_cost_usd`: at the first rates that the list has for their tier, if it has any."""
    by = ("provider", "model", "service_tier", "speed")
    keys = calls.select(by).unique()
    if keys.is_empty():
        return calls.with_columns(tier_cost_usd="cost_usd")
    dates = pl.Series([tier_listed_from(*key) for key in keys.iter_rows()], dtype=pl.Datetime("us", "UTC"))
    later = calls.drop("started_at", "price_id", "has_own_prices", "lacks_cache_rate", "unlisted_tier", *_RATE_COLUMNS)
    later = later.join(keys.with_columns(started_at=dates), on=by, nulls_equal=True).drop_nulls("started_at")
    costs = price(later, options)[0].select("row", tier_cost_usd="cost_usd")
    return calls.join(costs, on="row", how="left", maintain_order="left")


def _price_id(tiers: Tiers) -> int:
    return crc32(repr(tiers).encode())


def _with_rates(calls: pl.DataFrame, rates: pl.DataFrame, size: pl.Expr) -> pl.DataFrame:
    """A long request is billed whole at the rates of the highest tier that it passes."""
    tiers = (
        calls.select("row", "price_id", size=size)
        .join(rates, on="price_id")
        .filter(pl.col("size") > pl.col("above_tokens"))
        .filter(pl.col("above_tokens") == pl.col("above_tokens").max().over("row"))
    )
    return calls.join(tiers.select("row", *_RATE_COLUMNS), on="row", how="left", maintain_order="left")


def _cost(prefix: str, written_1h: pl.Expr) -> pl.Expr:
    read, written, output = (
        pl.col(f"{prefix}{n}_tokens").fill_null(0) for n in ("cache_read", "cache_write", "output")
    )
    written_1h = pl.min_horizontal(written_1h, written)
    fresh = (pl.col(f"{prefix}input_tokens") - read - written).clip(0)
    parts = (fresh, read, written - written_1h, written_1h, output)
    return pl.sum_horizontal(
        (tokens * pl.col(rate) for tokens, rate in zip(parts, _RATE_COLUMNS, strict=True)), ignore_nulls=False
    )
