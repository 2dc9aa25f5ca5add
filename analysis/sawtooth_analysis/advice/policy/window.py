"""A model's window under one framework, where that fires with nothing set, and how high it can be set.

What the user states comes first, then what the traces show, then what `frameworks.py` and the price list say.
"""

import re
from datetime import datetime
from typing import Literal, NamedTuple

import polars as pl

from sawtooth_analysis.advice.policy.frameworks import ByModel, Framework
from sawtooth_analysis.advice.policy.triggers import same_trigger
from sawtooth_analysis.columns import IS_MAIN, largest
from sawtooth_analysis.prices import listed_window
from sawtooth_analysis.tables import Tables

WindowSource = Literal["stated", "traces", "framework", "price list", "disproved", "unknown"]

_INPUT_LIMITS = {400_000: 272_000}  # OpenAI lists this window with the room for output in it


class Limits(NamedTuple):
    window_tokens: int | None
    window_source: WindowSource
    stock_tokens: int | None  # where the framework fires when nothing is set
    highest_tokens: int | None  # that can be set. Up to here the framework itself keeps room for the summary.
    provider: str | None  # that served the model most recently


def find_limits(
    model: str | None, tables: Tables, framework: Framework | None, trigger: int | None, stated_window: int | None
) -> Limits:
    """`tables` holds the model's tasks, and `trigger` is where the latest of them were seen to compact."""
    calls = tables.calls["thread", "started_at", "provider", "failed", "context_tokens", "window_tokens"]
    calls = calls.filter(tables.calls["is_on_main_model"])
    named = calls.drop_nulls("provider")
    provider = None if (latest := named["started_at"].arg_max()) is None else named["provider"][latest]
    name = f"{provider or ''}/{model or ''}".lower()
    peak = largest(calls["context_tokens"].filter(~calls["failed"])) or 0

    listed = listed_window(provider, model)
    listed = listed and _INPUT_LIMITS.get(listed, listed)
    own = _own_window(framework, name, listed, trigger) if framework else None
    candidates: list[tuple[int | None, WindowSource]] = [
        (stated_window, "stated"),
        (_window_in_traces(tables.compactions, calls), "traces"),
        (own if own and peak <= own else None, "framework"),
        (listed if listed and peak <= listed else None, "price list"),
    ]
    missing: tuple[None, WindowSource] = None, "disproved" if listed else "unknown"
    window, source = next((found for found in candidates if found[0]), missing)
    if not (framework and window):
        return Limits(window, source, None, None, provider)

    highest = _cap(framework, window)
    stock = _size_for(name, framework.stock_triggers)
    if stock and _is_past(trigger or peak, stock):  # an older release, or an account with another default
        stock = None
    stock = min(filter(None, (stock, highest, round((framework.stock_share or 0) * window))), default=None)
    return Limits(window, source, stock, highest, provider)


def last_stated(rows: pl.DataFrame, column: str) -> tuple[datetime, int] | None:
    """When the main thread last gave a value in this column, and the value."""
    if not rows[column].count():
        return None
    stated = rows.drop_nulls(column).filter(IS_MAIN).sort("started_at")
    return stated["started_at", column].row(-1) if len(stated) else None


def _window_in_traces(compactions: pl.DataFrame, calls: pl.DataFrame) -> int | None:
    """The last one stated, unless a later call sent more than that."""
    told = [last for rows in (compactions, calls) if (last := last_stated(rows, "window_tokens"))]
    if not told:
        return None
    since, window = max(told, key=lambda last: last[0])
    later = calls.filter(~pl.col("failed"), pl.col("started_at") > since)
    return None if (later["context_tokens"] > window).any() else window


def _own_window(framework: Framework, name: str, listed: int | None, trigger: int | None) -> int | None:
    """A smaller window shows by firing at its cap. Any other low trigger is the user's setting."""
    smaller = _size_for(name, framework.smaller_windows)
    if smaller and smaller != listed and trigger and same_trigger(trigger, _cap(framework, smaller)):
        return smaller
    return _size_for(name, framework.windows)


def _cap(framework: Framework, window: int) -> int | None:
    cap = round((framework.cap_share or 0) * window) - framework.cap_reserve_tokens
    return cap if cap > 0 else None


def _size_for(name: str, sizes: ByModel) -> int | None:
    return next((tokens for pattern, tokens in sizes if re.search(pattern, name)), None)


def _is_past(tokens: int, trigger: int) -> bool:
    return tokens > trigger and not same_trigger(tokens, trigger)
