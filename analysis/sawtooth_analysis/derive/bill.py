"""The one place that holds the bill against what else the traces say of it.

A count is corrected where a second figure settles it. What is left becomes a row of `doubts`, with both figures.
"""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, FROM_TRANSCRIPT, IDLE_SECONDS, known_sum
from sawtooth_analysis.derive.cost import price_at_listed_tier
from sawtooth_analysis.derive.tree import Tree
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import DOUBTS, Doubt

# So many calls whose output rises each time, and whose input rises ever faster, are no coincidence.
_SURE_CALLS, _SUSPECT_CALLS, _RISING_SHARE = 6, 3, 0.8
_SAME_COST = 0.005
_HOUR_SECONDS = 3_600
_CACHE = ("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")

_INPUT, _OUTPUT, _COST = pl.col("input_tokens"), pl.col("output_tokens"), pl.col("cost_usd")
_READ, _WRITTEN, _WRITTEN_1H = (pl.col(name).fill_null(0) for name in _CACHE)
# What the writes would cost on top, if they were all kept for an hour.
_HOUR_PREMIUM = (_WRITTEN - _WRITTEN_1H) * (pl.col("cache_write_1h_rate") - pl.col("cache_write_rate"))


def settle_counts(calls: pl.DataFrame) -> pl.DataFrame:
    return _without_running_totals(_up_to_stated_totals(calls))


def _up_to_stated_totals(calls: pl.DataFrame) -> pl.DataFrame:
    """Add the cache or the thinking, where the stated total is higher by just that. The rest is `uncounted`."""
    is_plain = pl.col("compaction_input_tokens").is_null() & (pl.col("context_tokens") == _INPUT)
    gap = pl.when(is_plain, ~pl.col("hosts_calls"), pl.col("total_tokens") > 0).then(
        pl.col("total_tokens") - _INPUT - _OUTPUT
    )
    cached, thinking = _READ + _WRITTEN, pl.col("reasoning_tokens")
    # Gemini's own count of output never holds its thinking, and few emitters pass that on.
    is_unstated = pl.col("model").str.contains("(?i)gemini") & (thinking.fill_null(0) == 0) & (gap > 0)
    more_input = pl.when((gap == cached) | (gap == cached + thinking)).then(cached).otherwise(0)
    rest = gap - more_input
    more_output = pl.when((rest == thinking) | is_unstated).then(rest).otherwise(0)
    return calls.with_columns(
        pl.col("input_tokens", "context_tokens") + more_input,
        output_tokens=_OUTPUT + more_output,
        reasoning_tokens=pl.when(more_output > 0).then(more_output).otherwise(thinking),
        uncounted=(rest - more_output).clip(0),  # many totals leave the cache out, so a smaller one says nothing
    )


def _without_running_totals(calls: pl.DataFrame) -> pl.DataFrame:
    """Some emitters put the usage so far on each call. Without a long run to prove it, a task is only marked."""
    line = pl.struct("task_id", "branch", "model")
    run = pl.col("run")

    def own(name: str) -> pl.Expr:
        return pl.col(name) - pl.when(run == run.shift()).then(pl.col(name).shift()).fill_null(0)

    rows = (
        calls.filter(pl.col("context_tokens") == _INPUT, _OUTPUT > 0, pl.col("role").is_null(), ~FROM_TRANSCRIPT)
        .select("row", "task_id", "branch", "model", "start_ns", "input_tokens", "output_tokens", *_CACHE)
        .sort("task_id", "branch", "model", "start_ns", "row")
        .with_columns(run=(line.ne_missing(line.shift()) | (_INPUT.diff() <= 0)).fill_null(True).cum_sum())
        .with_columns(own_input=own("input_tokens"), own_output=own("output_tokens"))
        .filter(((pl.col("own_output") > 0).all() & (pl.len() >= _SUSPECT_CALLS)).over(run))
    )
    size = pl.col("own_input")
    rows = rows.filter((((size.diff() >= 0).mean() >= _RISING_SHARE) & (size.min() >= size.first() / 2)).over(run))
    is_cache_summed = (size < _READ + _WRITTEN).any().over(run)
    sure = rows.filter(pl.len().over(run) >= _SURE_CALLS)
    settled = rows.join(sure, on="task_id", how="semi", maintain_order="left").select(
        "row",
        *(pl.when(is_cache_summed).then(own(name).clip(0)).otherwise(name).alias(name) for name in _CACHE),
        input_tokens=size,
        context_tokens=size,
        output_tokens="own_output",
        reasoning_tokens=pl.lit(None, pl.Int64),
        stated_cost_usd=pl.lit(None, pl.Float64),
    )
    marks = rows.select("row", "own_input", running_total=_INPUT)
    return calls.update(settled, on="row", include_nulls=True).join(marks, on="row", how="left", maintain_order="left")


def settle_costs(calls: pl.DataFrame) -> pl.DataFrame:
    """The emitter's own cost shows a write to be kept for an hour, where nothing else says so."""
    is_hour = (_HOUR_PREMIUM > 0) & (
        (pl.col("stated_cost_usd") - _COST - _HOUR_PREMIUM).abs()
        <= pl.min_horizontal(_SAME_COST * _COST + 1e-6, _HOUR_PREMIUM / 10)
    )
    return calls.with_columns(
        cache_write_1h_tokens=pl.when(is_hour).then(_WRITTEN).otherwise("cache_write_1h_tokens"),
        cost_usd=pl.when(is_hour).then(_COST + _HOUR_PREMIUM).otherwise(_COST),
    )


def find_doubts(
    spans: pl.DataFrame, calls: pl.DataFrame, steps: pl.DataFrame, traces: pl.DataFrame, options: Options
) -> pl.DataFrame:
    """A row for each task and doubt. `calls` are priced."""
    listed = calls.filter(~pl.col("has_own_prices"), _COST.is_not_null())
    stated = listed.filter(pl.col("stated_cost_usd") > 0)
    summed = calls.drop_nulls("running_total")
    is_settled = (pl.col("running_total") != _INPUT).any().over("task_id")
    tiers = price_at_listed_tier(listed.drop_nulls("unlisted_tier"), options)
    usual_discount = 0.9 * _READ * pl.col("input_rate")
    counted = _INPUT + _OUTPUT
    # The values differ in kind, so one stands as the example.
    impossible = spans.drop_nulls("impossible").with_columns(
        value=pl.when(pl.struct("task_id", "impossible").is_first_distinct()).then("impossible_value")
    )
    found = (
        _rows("impossible", impossible, None, "value", "impossible"),
        _rows("shared_id", traces.drop_nulls("shared_id").with_columns(span_id="trace_id"), None, None, "shared_id"),
        _rows("running_totals", summed.filter(is_settled), _INPUT, "running_total"),
        _rows("maybe_running_totals", summed.filter(~is_settled), _INPUT, "own_input"),
        _rows("stated_total", calls.filter(pl.col("uncounted") > 0), counted, counted + pl.col("uncounted")),
        _rows("lost_calls", _short_of_agents(spans, calls), _INPUT, "stated"),
        _rows("stated_cost", stated, _COST, "stated_cost_usd"),
        _rows("hour_cache", _outliving_the_cache(steps), _COST, _COST + _HOUR_PREMIUM),
        _rows("no_cache_rate", calls.filter("lacks_cache_rate", _READ > 0), _COST, _COST - usual_discount, "model"),
        _rows("unlisted_tier", tiers, _COST, "tier_cost_usd", "unlisted_tier"),
    )
    return pl.concat(found).sort("task_id", "doubt", "name")


_Value = str | pl.Expr | None


def _rows(doubt: Doubt, rows: pl.DataFrame, ours: _Value, theirs: _Value, name: _Value = None) -> pl.DataFrame:
    rows = rows.select("task_id", "span_id", doubt=pl.lit(doubt), name=name, count=1, ours=ours, theirs=theirs)
    return (
        rows.cast(DOUBTS)
        .group_by("task_id", "doubt", "name")
        .agg(pl.col("span_id").first(), *map(known_sum, ("count", "ours", "theirs")))
        .select(DOUBTS.names())
    )


def _short_of_agents(spans: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """The tasks whose calls add up to less than their agents' spans state."""
    states_sum = spans.select((pl.col("kind") == "agent") & _INPUT.is_not_null()).to_series()
    outermost = (
        spans.filter(states_sum & Tree(spans["parent"]).above(states_sum).is_null())
        if states_sum.any()
        else spans.clear()
    )
    # Where each turn's sum is above the last, it may be that of the conversation so far.
    in_order = _INPUT.sort_by("start_ns", "row")
    stated = outermost.group_by("task_id").agg(
        pl.col("span_id").first(), stated=_INPUT.sum(), so_far=pl.when((in_order.diff() > 0).all()).then(_INPUT.max())
    )
    own = calls.group_by("task_id").agg(_INPUT.sum())
    return stated.join(own, on="task_id").filter(pl.col("stated") > _INPUT, pl.col("so_far").ne_missing(_INPUT))


def _outliving_the_cache(steps: pl.DataFrame) -> pl.DataFrame:
    """The steps of threads that read their history after a five-minute cache would have dropped it."""
    idle = (pl.col("start_ns") - pl.col("end_ns").shift()) / 1e9
    outlives = (
        idle.is_between(2 * IDLE_SECONDS, _HOUR_SECONDS)
        & (pl.col("step") > 2)
        & (0.9 * pl.col("context_tokens").shift() <= _READ)
    )
    is_unsaid = pl.col("cache_write_1h_tokens").is_null() & pl.col("stated_cost_usd").is_null()
    return steps.filter((outlives.any() & is_unsaid.all()).over(EACH_THREAD), _HOUR_PREMIUM > 0)
