"""Rates and windows of models, from the user's settings or from genai-prices."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from sawtooth_analysis.options import Prices
from sawtooth_analysis.price_list import snapshot

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, PriceVariant, TieredPrices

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
_STANDARD_TIERS = ("default", "standard", "standard_only", "auto", "normal", "on_demand", "none")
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
    if _BEDROCK_ID.match(bare):
        yield "aws", bare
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


def listed_tiers(
    provider: str | None, model: str | None, time: datetime, service_tier: str | None, speed: str | None
) -> Tiers | None:
    found = find_model(provider, model) if model else None
    if found is None:
        return None
    prices = found.get_prices(time, _context(service_tier, speed))
    return _tiers(*(getattr(prices, f"{name}_mtok", None) for name in RATES))


def _context(service_tier: str | None, speed: str | None) -> dict[str, str]:
    context = {"service_tier": service_tier, "speed": speed, "processing": "batch" if service_tier == "batch" else None}
    return {key: value for key, value in context.items() if value}


def _variants(provider: str | None, model: str | None, tier: str | None, speed: str | None) -> list[PriceVariant]:
    found = find_model(provider, model) if model else None
    variants = (found and found.price_variants) or ()
    return [v for v in variants if v.when.items() <= _context(tier, speed).items() and vars(v.prices)]


def unlisted_tier(
    provider: str | None, model: str | None, time: datetime, service_tier: str | None, speed: str | None
) -> str | None:
    """The name of a tier or speed that has rates of its own, if the list has none for it at that time."""
    name = next((name for name in (speed, service_tier) if name and name.lower() not in _STANDARD_TIERS), None)
    variants = _variants(provider, model, service_tier, speed) if name else ()
    return None if any(v.constraint is None or v.constraint.active(time) for v in variants) else name


def tier_listed_from(provider: str | None, model: str | None, tier: str | None, speed: str | None) -> datetime | None:
    from genai_prices.types import StartDateConstraint

    constraints = (variant.constraint for variant in _variants(provider, model, tier, speed))
    first = min((c.start_date for c in constraints if isinstance(c, StartDateConstraint)), default=None)
    return datetime(first.year, first.month, first.day, tzinfo=UTC) if first else None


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
