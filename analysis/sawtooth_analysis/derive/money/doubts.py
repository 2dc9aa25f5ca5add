"""Where the traces dispute the bill: a row for each task and doubt, with both figures."""

from typing import NamedTuple

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IDLE_SECONDS, known_sum
from sawtooth_analysis.derive.money.cost import HOUR_PREMIUM
from sawtooth_analysis.derive.requests import Requests
from sawtooth_analysis.derive.sizes import HELD_SHARE
from sawtooth_analysis.tables import DOUBTS, Doubt

# Many a model has a long window that the price list leaves out, and none has replies as long as that.
_LONG_WINDOW, _LONGEST_REPLY = 2**20, 400_000
_FEW_PASSES = 3
_HOUR_SECONDS = 3_600
_NO_DOUBTS = DOUBTS.to_frame()
_USUAL_DISCOUNT = 0.9  # on a token that is read from the cache

_INPUT, _OUTPUT, _COST = pl.col("input_tokens"), pl.col("output_tokens"), pl.col("cost_usd")
_READ, _COUNTED = pl.col("cache_read_tokens").fill_null(0), _INPUT + _OUTPUT
_IS_LISTED = ~pl.col("has_own_prices") & _COST.is_not_null()


class _Figures(NamedTuple):
    """See `DOUBTS`."""

    ours: str | pl.Expr | None = None
    theirs: str | pl.Expr | None = None
    name: str | pl.Expr | None = None


def _is_beyond_its_model() -> pl.Expr:
    """The price list may be behind, so these calls are doubted but still counted."""
    window = pl.max_horizontal("listed_window", "window_tokens")
    # A count far above its neighbours has been taken for a sum of passes, which excuses only a few windows.
    context = pl.coalesce("context_tokens", pl.when(pl.col("passes").fill_null(1) <= 1).then(_INPUT / _FEW_PASSES))
    is_too_long = (context == _INPUT) & (window.clip(0, _LONGEST_REPLY) < _OUTPUT)
    is_listed = pl.col("listed_window").is_not_null()
    return pl.col("is_beyond_window") | (is_listed & ((context > window.clip(_LONG_WINDOW)) | is_too_long))


# Which calls raise each doubt.
_OF_CALLS: dict[Doubt, tuple[pl.Expr, _Figures]] = {
    "beyond_model": (_is_beyond_its_model(), _Figures(_COST, _COUNTED, "model")),
    "running_totals": (pl.col("is_settled"), _Figures(_INPUT, "running_total")),
    "maybe_running_totals": (~pl.col("is_settled"), _Figures(_INPUT, "own_input")),
    "stated_total": (pl.col("uncounted") > 0, _Figures(_COUNTED, _COUNTED + pl.col("uncounted"))),
    "stated_cost": (_IS_LISTED & (pl.col("stated_cost_usd") > 0) & (_COST > 0), _Figures(_COST, "stated_cost_usd")),
    "no_cache_rate": (
        pl.col("lacks_cache_rate") & (_READ > 0),
        _Figures(_COST, _COST - _USUAL_DISCOUNT * _READ * pl.col("input_rate"), "model"),
    ),
    "unlisted_tier": (_IS_LISTED & pl.col("unlisted_tier").is_not_null(), _Figures(_COST, None, "unlisted_tier")),
    "assumed_price": (_IS_LISTED & pl.col("assumed_price").is_not_null(), _Figures(_COST, None, "assumed_price")),
    "unpriced_model": (_COST.is_null() & _INPUT.is_not_null(), _Figures(None, _INPUT, "model")),
}


def find_doubts(requests: Requests, calls: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """`calls` and `steps` are priced."""
    raised = calls.select(raises.alias(doubt) for doubt, (raises, _) in _OF_CALLS.items())
    found = [
        _rows(doubt, calls.filter(raised[doubt]), figures)
        for doubt, (_, figures) in _OF_CALLS.items()
        if raised[doubt].any()
    ]
    if len(requests.impossible):
        # The values differ in kind, so one stands as the example.
        example = pl.when(pl.struct("task_id", "impossible").is_first_distinct()).then("impossible_value")
        found.append(_rows("impossible", requests.impossible, _Figures(None, example, "impossible")))
    if requests.traces["shared_id"].count():
        sharing = requests.traces.drop_nulls("shared_id").with_columns(span_id="trace_id")
        found.append(_rows("shared_id", sharing, _Figures(name="shared_id")))
    if len(requests.agents_sums):
        sums = requests.agents_sums.join(calls.group_by("task_id").agg(_INPUT.sum()), on="task_id")
        short = sums.filter(pl.col("stated") > _INPUT, pl.col("so_far").ne_missing(_INPUT))
        found.append(_rows("lost_calls", short, _Figures(_INPUT, "stated")))
    if calls["unpriced_usage"].count():
        unit = pl.col("unpriced_usage").struct
        units = calls.drop_nulls(["cost_usd", "unpriced_usage"]).explode("unpriced_usage")
        found.append(_rows("unpriced_usage", units, _Figures(None, unit.field("count"), unit.field("name"))))
    if steps["cache_write_tokens"].count():
        found.append(_rows("hour_cache", _outliving_the_cache(steps), _Figures(_COST, _COST + HOUR_PREMIUM)))
    return pl.concat(found).sort("task_id", "doubt", "name") if any(map(len, found)) else _NO_DOUBTS


def _rows(doubt: Doubt, rows: pl.DataFrame, figures: _Figures) -> pl.DataFrame:
    if rows.is_empty():
        return _NO_DOUBTS
    return (
        rows.select("task_id", "span_id", doubt=pl.lit(doubt), count=1, **figures._asdict())
        .cast(DOUBTS)
        .group_by("task_id", "doubt", "name")
        .agg(pl.col("span_id").first(), *map(known_sum, ("count", "ours", "theirs")))
        .select(DOUBTS.names())
    )


def _outliving_the_cache(steps: pl.DataFrame) -> pl.DataFrame:
    """The steps of threads that read their history after a five-minute cache would have dropped it."""
    idle = (pl.col("start_ns") - pl.col("end_ns").shift()) / 1e9
    outlives = (
        idle.is_between(2 * IDLE_SECONDS, _HOUR_SECONDS)
        & (pl.col("step") > 2)
        & (HELD_SHARE * pl.col("context_tokens").shift() <= _READ)
    )
    is_unsaid = pl.col("cache_write_1h_tokens").is_null() & pl.col("stated_cost_usd").is_null()
    return steps.filter((outlives.any() & is_unsaid.all()).over(EACH_THREAD), HOUR_PREMIUM > 0)
