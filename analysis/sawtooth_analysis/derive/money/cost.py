"""What each call cost. Rates are looked up once for each model and half hour, and multiplied here."""

from functools import cache
from typing import Any
from zlib import crc32

import polars as pl

from sawtooth_analysis.columns import attach
from sawtooth_analysis.options import Options, Prices
from sawtooth_analysis.prices import RATES, Quote, Tiers, quote, stated_tiers, with_listed_cache_rates
from sawtooth_ingest.schema import LOCAL_CACHE

_RATE_COLUMNS = {f"{name}_rate": pl.Float64 for name in RATES}
# A few providers charge less at night, and switch on the half hour.
_KEY = ("task_agent", "provider", "model", "slot", "service_tier", "speed", "inference_geo")
_SAME_COST = 0.005
_COST = pl.col("cost_usd")
_WRITTEN, _WRITTEN_1H = pl.col("cache_write_tokens").fill_null(0), pl.col("cache_write_1h_tokens").fill_null(0)
# What the writes would cost on top, if they were all kept for an hour.
HOUR_PREMIUM = (_WRITTEN - _WRITTEN_1H) * (pl.col("cache_write_1h_rate") - pl.col("cache_write_rate"))


def price(calls: pl.DataFrame, options: Options) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add `cost_usd`, and fold any server-side compaction into the billed counts.

    Also returns the rates in dollars a token: a row for each `price_id` and tier.
    """
    calls = calls.with_columns(
        slot=pl.col("started_at").dt.truncate("30m"),
        other_usage=pl.when(pl.col("service_tier").ne_missing(LOCAL_CACHE)).then("other_usage"),
    )
    keys = calls[_KEY].unique()
    own = [_own_prices(options, *key) for key in keys.iter_rows()]
    quotes = [_quote(stated, *key[1:]) for stated, key in zip(own, keys.iter_rows(), strict=True)]
    lists = {_price_id(each.tiers): each.tiers for each in quotes if each.tiers}
    rows = [(id_, above, *(rate / 1e6 for rate in tier)) for id_, tiers in lists.items() for above, tier in tiers]
    rates = pl.DataFrame(rows, {"price_id": pl.Int64, "above_tokens": pl.Int64, **_RATE_COLUMNS}, orient="row")
    terms = [
        pl.Series("price_id", [each.tiers and _price_id(each.tiers) for each in quotes], pl.Int64),
        pl.Series("has_own_prices", map(bool, own), pl.Boolean),
        pl.Series("lacks_cache_rate", [stated and stated.cache_read is None for stated in own], pl.Boolean),
        pl.Series("unlisted_tier", [each.unlisted_tier for each in quotes], pl.String),
        pl.Series("assumed_price", [each.assumed for each in quotes], pl.String),
        pl.Series("quote", range(len(quotes)), pl.Int64),
    ]
    calls = attach(calls, keys.hstack(terms), _KEY, nulls_equal=True)
    calls = _with_other_units(calls, quotes)

    compaction_cost = pl.lit(None, pl.Float64)
    if calls["compaction_input_tokens"].count():
        on_server = _with_rates(calls, rates, pl.col("compaction_input_tokens"))
        compaction_cost = pl.lit(on_server.select(_cost("compaction_")).to_series())
    return _with_rates(calls, rates, pl.coalesce("context_tokens", "input_tokens")).with_columns(
        *(
            pl.col(column) + pl.col(f"compaction_{column}").fill_null(0)
            for column in ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
        ),
        context_read_tokens="cache_read_tokens",
        context_write_tokens="cache_write_tokens",
        reply_tokens="output_tokens",
        compaction_cost_usd=compaction_cost,
        cost_usd=_cost("") + pl.col("units_cost_usd").fill_null(0) + compaction_cost.fill_null(0),
    ), rates


def with_hour_cache(calls: pl.DataFrame) -> pl.DataFrame:
    """The emitter's own cost shows a write to be kept for an hour, where nothing else says so."""
    if not calls["stated_cost_usd"].count():
        return calls
    is_hour = (HOUR_PREMIUM > 0) & (
        (pl.col("stated_cost_usd") - _COST - HOUR_PREMIUM).abs()
        <= pl.min_horizontal(_SAME_COST * _COST + 1e-6, HOUR_PREMIUM / 10)
    )
    return calls.with_columns(
        cache_write_1h_tokens=pl.when(is_hour).then(_WRITTEN).otherwise("cache_write_1h_tokens"),
        cost_usd=pl.when(is_hour).then(_COST + HOUR_PREMIUM).otherwise(_COST),
    )


def _own_prices(options: Options, agent: str, provider: str | None, model: str | None, *terms: Any) -> Prices | None:
    own = options.prices_for(agent, model)
    return own and with_listed_cache_rates(own, quote(provider, model, *terms).tiers)


def _quote(own: Prices | None, provider: str | None, model: str | None, *terms: Any) -> Quote:
    if terms[1] == LOCAL_CACHE:
        return Quote(stated_tiers(Prices(input=0, output=0)))
    return Quote(stated_tiers(own)) if own else quote(provider, model, *terms)


def _with_other_units(calls: pl.DataFrame, quotes: list[Quote]) -> pl.DataFrame:
    """Add what a call's `other_usage` costs, and the part of it that has no price."""
    rows = []
    if calls["other_usage"].count():
        for row, number, usage in calls["row", "quote", "other_usage"].drop_nulls().iter_rows():
            units = quotes[number].units
            cost = sum(each["count"] * units.get(each["name"], 0.0) for each in usage)
            rows.append((row, cost, [each for each in usage if each["name"] not in units] or None))
    schema = pl.Schema(
        {"row": pl.Int64(), "units_cost_usd": pl.Float64(), "unpriced_usage": calls["other_usage"].dtype}
    )
    return attach(calls, pl.DataFrame(rows, schema, orient="row"), "row")


@cache
def _price_id(tiers: Tiers) -> int:
    return crc32(repr(tiers).encode())


def _with_rates(calls: pl.DataFrame, rates: pl.DataFrame, size: pl.Expr) -> pl.DataFrame:
    """A long request is billed whole at the rates of the highest tier that it passes."""
    tier = pl.lit(None, pl.Int64)
    for above in sorted(set(rates["above_tokens"])):
        places = {id_: at for at, (id_, own, *_) in enumerate(rates.iter_rows()) if own == above}
        reached = pl.col("price_id").replace_strict(places, default=None, return_dtype=pl.Int64)
        tier = pl.coalesce(pl.when(size > above).then(reached), tier)
    tiers = calls.with_columns(tier=tier)["tier"]
    return calls.hstack(rates.select(pl.col(*_RATE_COLUMNS).gather(tiers)))


def sent_cost(tokens: pl.Expr, written: pl.Expr, written_1h: pl.Expr) -> pl.Expr:
    """Of the input `tokens` that did not come from the cache, some of which were written to it."""
    written_1h = pl.min_horizontal(written_1h, written)
    return (
        (tokens - written).clip(0) * pl.col("input_rate")
        + (written - written_1h) * pl.col("cache_write_rate")
        + written_1h * pl.col("cache_write_1h_rate")
    )


@cache
def _cost(prefix: str) -> pl.Expr:
    read, written, output = (
        pl.col(f"{prefix}{n}_tokens").fill_null(0) for n in ("cache_read", "cache_write", "output")
    )
    sent = sent_cost(pl.col(f"{prefix}input_tokens") - read, written, pl.lit(0) if prefix else _WRITTEN_1H)
    return sent + read * pl.col("cache_read_rate") + output * pl.col("output_rate")
