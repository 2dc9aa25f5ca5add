"""What each call cost. Rates are looked up once for each model and half hour, and multiplied here."""

from typing import Any
from zlib import crc32

import polars as pl

from sawtooth_analysis.columns import attach
from sawtooth_analysis.options import Options, Prices
from sawtooth_analysis.prices import RATES, Quote, Tiers, quote, stated_tiers
from sawtooth_ingest.schema import LOCAL_CACHE

_RATE_COLUMNS = {f"{name}_rate": pl.Float64 for name in RATES}
# A few providers charge less at night, and switch on the half hour.
_KEY = ("task_agent", "provider", "model", "slot", "service_tier", "speed", "inference_geo")


def price(calls: pl.DataFrame, options: Options) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add `cost_usd`, and fold any server-side compaction into the billed counts.

    Also returns the rates in dollars a token: a row for each `price_id` and tier.
    """
    calls = calls.with_columns(
        slot=pl.col("started_at").dt.truncate("30m"),
        other_usage=pl.when(pl.col("service_tier").ne_missing(LOCAL_CACHE)).then("other_usage"),
    )
    keys = calls.select(_KEY).unique()
    own = [options.prices_for(agent, model) for agent, _, model, *_ in keys.iter_rows()]
    quotes = [_quote(options, *key) for key in keys.iter_rows()]
    lists = [each.tiers for each in quotes]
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
        unlisted_tier=pl.Series([each.unlisted_tier for each in quotes], dtype=pl.String),
        assumed_price=pl.Series([each.assumed for each in quotes], dtype=pl.String),
        quote=pl.int_range(pl.len()),
    )
    calls = calls.join(keys, on=_KEY, how="left", nulls_equal=True, maintain_order="left")
    calls = attach(calls, _other_units(calls, quotes), "row").drop("quote")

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
        cost_usd=own_cost + pl.col("units_cost_usd").fill_null(0) + pl.col("compaction_cost_usd").fill_null(0),
    ), rates


def _quote(options: Options, agent: str, provider: str | None, model: str | None, *terms: Any) -> Quote:
    if terms[1] == LOCAL_CACHE:
        return Quote(stated_tiers(Prices(input=0, output=0)))
    own = options.prices_for(agent, model)
    return Quote(stated_tiers(own)) if own else quote(provider, model, *terms)


def _other_units(calls: pl.DataFrame, quotes: list[Quote]) -> pl.DataFrame:
    """For each call with `other_usage`: what that adds to its cost, and the part of it that has no price."""
    rows = []
    for row, number, usage in calls.drop_nulls("other_usage").select("row", "quote", "other_usage").iter_rows():
        units = quotes[number].units
        cost = sum(each["count"] * units.get(each["name"], 0.0) for each in usage)
        rows.append((row, cost, [each for each in usage if each["name"] not in units] or None))
    schema = calls.clear().select("row", units_cost_usd=pl.lit(0.0), unpriced_usage="other_usage").schema
    return pl.DataFrame(rows, schema, orient="row")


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
