"""Rates and windows of models, from the user's settings or from genai-prices."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from operator import mul
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from sawtooth_analysis.options import Prices
from sawtooth_analysis.price_list import snapshot

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, PriceVariant, TieredPrices

    _Rate = float | Decimal | TieredPrices | None

RATES = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
# Each tier: the size that a request must pass, then dollars per million tokens in the order of RATES.
Tiers = tuple[tuple[int, tuple[float, ...]], ...]

_ALIASES = {
    "gcp.gen_ai": "google",
    "vertex_ai": "google",
    "x_ai": "x-ai",
    "xai": "x-ai",
    "amazon-bedrock": "aws",
}
# Names that the list lacks, with the model that served each from a date, as its provider has announced.
_SERVED_BY = {"codex-auto-review": ((date.min, "gpt-5.4"), (date(2026, 7, 30), "gpt-5.6-luna"))}
_STANDARD_TIERS = ("default", "standard", "standard_only", "auto", "normal", "on_demand", "none")
_US_ONLY = 1.1  # Anthropic's surcharge, which the list leaves out
_MEDIA = ("audio", "image", "video")
_SELF_HOSTED = re.compile(r"ollama|vllm|lm_?studio|llama\.?cpp", re.IGNORECASE)
_BEDROCK_ID = re.compile(r"([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen)\.[a-z]")


def find_model(provider: str | None, model: str) -> ModelInfo | None:
    return _find_model(provider, model, snapshot().timestamp)


@lru_cache(maxsize=4096)
def _find_model(provider: str | None, model: str, _list_read_at: datetime) -> ModelInfo | None:
    """A model that runs on the user's own machines has no list price, whoever else sells it."""
    if _SELF_HOSTED.search(f"{provider} {model.rpartition('/')[0]}"):
        return None
    for provider_id, name in _spellings(provider and provider.lower(), model.lower().removesuffix("[1m]")):
        try:
            return snapshot().find_provider_model(name, None, _ALIASES.get(provider_id or "", provider_id), None)[1]
        except LookupError:
            continue
    return None


def _spellings(provider: str | None, model: str) -> Iterator[tuple[str | None, str]]:
    """The provider attribute names the client's API, so a route in the model id says more about the bill."""
    route, _, rest = model.partition("/")
    bare = model.rpartition("/")[2]
    if found := _BEDROCK_ID.match(bare):
        yield "aws", bare
        if found[1] and found[1] not in ("global.", "us-gov."):
            # Bedrock charges all regions alike, and the list does not name them all for every model
            yield "aws", "us." + bare.removeprefix(found[1])
    if route in ("openrouter", "azure", "vertex_ai"):
        yield route, rest
    yield provider, model
    if rest:
        yield provider, bare
        yield route, rest
    yield None, bare


def listed_window(provider: str | None, model: str | None) -> int | None:
    if model and model.lower().endswith("[1m]"):
        return 1_000_000
    found = find_model(provider, model) if model else None
    return found.context_window if found else None


class Quote(NamedTuple):
    """What a model costs at one time and on one tier."""

    tiers: Tiers | None = None
    units: Mapping[str, float] = MappingProxyType(
        {}
    )  # dollars for one of each other unit, on top of what it costs as text
    assumed: str | None = None  # the model or tier that is not on the list, and whose rates were inferred
    unlisted_tier: str | None = None  # one that was priced as the standard tier, for want of any rates


def quote(
    provider: str | None, model: str | None, time: datetime, tier: str | None, speed: str | None, geo: str | None
) -> Quote:
    stand_in = _stand_in(model, time)
    found = find_model(provider, stand_in or model) if model else None
    if found is None:
        return Quote()
    tier, speed = (name.lower() if name and name.lower() not in _STANDARD_TIERS else None for name in (tier, speed))
    named = {"service_tier": tier, "speed": speed, "processing": "batch" if tier == "batch" else None}
    context = {key: value for key, value in named.items() if value}
    variants = [v for v in found.price_variants or () if v.when.items() <= context.items() and vars(v.prices)]
    listed_from = _listed_from(variants, time)
    prices = found.get_prices(time, context)
    factors = [_US_ONLY if geo == "us" and "claude" in found.id else 1.0] * len(RATES)
    if listed_from:
        # The list has a tier's rates only from the day they were looked up. Before, assume the same multiple.
        on_tier, standard = (_listed_tiers(found.get_prices(listed_from, each)) for each in (context, None))
        if on_tier and standard:
            pairs = zip(factors, on_tier[0][1], standard[0][1], strict=True)
            factors = [factor * (rate / usual if usual else 1) for factor, rate, usual in pairs]
    tiers = _listed_tiers(prices)
    return Quote(
        tiers and tuple((start, tuple(map(mul, rates, factors))) for start, rates in tiers),
        _unit_prices(prices, tiers[0][1], factors[0]) if tiers else {},
        assumed=f"{model} as {stand_in}" if stand_in else (speed or tier) if listed_from else None,
        unlisted_tier=None if variants else speed or tier,
    )


def _stand_in(model: str | None, time: datetime) -> str | None:
    """The model that serves a name which is only an alias."""
    return next((name for since, name in reversed(_SERVED_BY.get(model or "", ())) if time.date() >= since), None)


def _listed_from(variants: list[PriceVariant], time: datetime) -> datetime | None:
    """When the first of these rates begin, unless some hold already."""
    from genai_prices.types import StartDateConstraint

    constraints = [variant.constraint for variant in variants]
    if any(constraint is None or constraint.active(time) for constraint in constraints):
        return None
    first = min((c.start_date for c in constraints if isinstance(c, StartDateConstraint)), default=None)
    return datetime(first.year, first.month, first.day, tzinfo=UTC) if first else None


def _listed_tiers(prices: ModelPrice) -> Tiers | None:
    return _tiers(*(getattr(prices, f"{name}_mtok", None) for name in RATES))


def _unit_prices(prices: ModelPrice, rates: tuple[float, ...], factor: float) -> dict[str, float]:
    """A medium with no rate of its own costs what text does."""

    def premium(unit: str, as_text: str) -> float:
        rate = getattr(prices, f"{unit}_mtok", None)
        return 0.0 if rate is None else factor * (_above(rate, 0) - rates[RATES.index(as_text)]) / 1e6

    units: dict[str, float] = {}
    for medium in _MEDIA:
        units |= {f"{side}_{medium}": premium(f"{side}_{medium}", side) for side in ("input", "output")}
        for way in ("read", "write"):  # the count of a medium's input includes these
            cached = f"cache_{medium}_{way}"
            units[cached] = premium(cached, f"cache_{way}") - units[f"input_{medium}"]
    if (searches := getattr(prices, "web_searches_kcount", None)) is not None:
        units["web_searches"] = _above(searches, 0) / 1e3
    return units


def with_listed_cache_rates(prices: Prices, listed: Tiers | None) -> Prices:
    """A cache rate that the user left out is the same multiple of the input rate as on the list."""
    rates = dict(zip(RATES, listed[0][1], strict=True)) if listed else {}
    if not rates.get("input"):
        return prices
    # A stated `cache_write` also stands for the one-hour rate.
    names = ("cache_read",) + ("cache_write", "cache_write_1h") * (prices.cache_write is None)
    left_out = (name for name in names if getattr(prices, name) is None)
    return replace(prices, **{name: prices.input * rates[name] / rates["input"] for name in left_out})


def stated_tiers(prices: Prices) -> Tiers | None:
    return _tiers(*(getattr(prices, name) for name in RATES))


def _tiers(input_: _Rate, read: _Rate, write: _Rate, write_1h: _Rate, output: _Rate) -> Tiers | None:
    if input_ is None or output is None:
        return None
    read, write = (input_ if rate is None else rate for rate in (read, write))
    rates = (input_, read, write, write if write_1h is None else write_1h, output)
    starts = {0, *(tier.start for rate in rates if not isinstance(rate, int | float | Decimal) for tier in rate.tiers)}
    return tuple((start, tuple(_above(rate, start) for rate in rates)) for start in sorted(starts))


def _above(rate: float | Decimal | TieredPrices, start: int) -> float:
    if isinstance(rate, int | float | Decimal):
        return float(rate)
    return float(next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base))
