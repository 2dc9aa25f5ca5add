"""The one place that holds the bill against what else the traces say of it.

A count is corrected where a second figure settles it. What is left becomes a row of `doubts`, with both figures.
"""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, FROM_TRANSCRIPT, IDLE_SECONDS, attach, known_sum
from sawtooth_analysis.derive.tree import Tree
from sawtooth_analysis.prices import listed_window
from sawtooth_analysis.tables import DOUBTS, Doubt

# So many calls whose output rises each time, and whose input rises ever faster, are no coincidence.
_SURE_CALLS, _SUSPECT_CALLS, _RISING_SHARE = 6, 3, 0.8
_REPLY_SHARE = 1 / 3  # of the input's growth
# Many a model has a long window that the price list leaves out, and none has replies as long as that.
_LONG_WINDOW, _LONGEST_REPLY = 2**20, 400_000
_FEW_PASSES = 3
_SAME_COST = 0.005
_HOUR_SECONDS = 3_600
_CACHE = ("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")

_INPUT, _OUTPUT, _COST = pl.col("input_tokens"), pl.col("output_tokens"), pl.col("cost_usd")
_RUN = pl.col("run")
_READ, _WRITTEN, _WRITTEN_1H = (pl.col(name).fill_null(0) for name in _CACHE)
# What the writes would cost on top, if they were all kept for an hour.
_HOUR_PREMIUM = (_WRITTEN - _WRITTEN_1H) * (pl.col("cache_write_1h_rate") - pl.col("cache_write_rate"))


def settle_counts(calls: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    return _without_running_totals(_up_to_stated_totals(calls), spans)


def _up_to_stated_totals(calls: pl.DataFrame) -> pl.DataFrame:
    """Add the cache or the thinking, where the stated total is higher by just that. The rest is `uncounted`."""
    is_plain = pl.col("compaction_input_tokens").is_null() & (pl.col("context_tokens") == _INPUT)
    total, gap, more_input, more_output = map(pl.col, ("total_tokens", "gap", "more_input", "more_output"))
    cached, thinking, rest = _READ + _WRITTEN, pl.col("reasoning_tokens"), gap - more_input
    # Gemini's own count of output never holds its thinking, and few emitters pass that on.
    is_unstated = pl.col("model").str.contains("(?i)gemini") & thinking.is_null() & (gap > 0)
    return (
        calls.with_columns(gap=pl.when(is_plain, ~pl.col("hosts_calls"), total > 0).then(total - _INPUT - _OUTPUT))
        .with_columns(more_input=pl.when((gap == cached) | (gap == cached + thinking)).then(cached).otherwise(0))
        .with_columns(more_output=pl.when((rest == thinking) | is_unstated).then(rest).otherwise(0))
        .with_columns(
            pl.col("input_tokens", "context_tokens") + more_input,
            output_tokens=_OUTPUT + more_output,
            reasoning_tokens=pl.when(more_output > 0).then(more_output).otherwise(thinking),
            uncounted=(rest - more_output).clip(0),  # many totals leave the cache out, so a smaller one says nothing
        )
        .drop("gap", "more_input", "more_output")
    )


def _own(name: str) -> pl.Expr:
    """A call's own count, if its run is one of running totals."""
    return pl.col(name) - pl.when(_RUN.shift() == _RUN).then(pl.col(name).shift()).fill_null(0)


def _rising_runs(calls: pl.DataFrame) -> pl.DataFrame:
    """The calls of each `run` in which the output rises, and the input rises ever faster.

    It `fits` unless a difference is too small to be a prompt, next to the first count.
    """
    line, size = pl.struct("task_id", "branch", "model"), _own("input_tokens").alias("own_input")
    goes_on = (line.eq_missing(line.shift()) & (_INPUT.diff() > 0)).fill_null(False)
    own_input = pl.col("own_input")
    fits = (own_input.min() >= own_input.first() / 2).over(_RUN)
    is_new_trace = pl.col("trace").ne_missing(pl.col("trace").shift())
    is_rising = ((pl.col("own_output") > 0).mean() >= _RISING_SHARE) & ((own_input.diff() >= 0).mean() >= _RISING_SHARE)
    # Totals that start again take the input down too, so a run that only the output ends was a coincidence.
    is_whole = (pl.len() >= _SUSPECT_CALLS) & pl.col("is_last").last()
    return (
        calls.filter(pl.col("context_tokens") == _INPUT, _OUTPUT > 0, pl.col("role").is_null(), ~FROM_TRANSCRIPT)
        .select("row", "task_id", "branch", "model", "trace", "start_ns", "stated_cost_usd", _INPUT, _OUTPUT, *_CACHE)
        .sort("task_id", "branch", "model", "start_ns", "row")
        .with_columns(run=(~goes_on | (_OUTPUT.diff() < 0)).cum_sum(), is_last=~goes_on.shift(-1, fill_value=False))
        .filter(is_whole.over(_RUN))
        .with_columns(size)
        # Totals that do not fit a whole conversation may be those of each turn.
        .with_columns(run=_RUN + (is_new_trace & ~fits).cum_sum())
        .with_columns(size, own_output=_own("output_tokens"))
        .filter((is_whole & is_rising).over(_RUN))
        .with_columns(fits=fits)
        .filter(pl.col("fits") | (pl.len().over(_RUN) >= _SURE_CALLS))
    )


def _without_running_totals(calls: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Some emitters put the usage so far on each call. A run that has any other explanation is only marked."""
    size, stated = pl.col("own_input"), pl.col("stated")
    rows = _rising_runs(calls)
    sums = _agents_sums(spans.clear() if rows.is_empty() else spans, calls).select("task_id", "stated", counted=_INPUT)
    rows = rows.join(sums, on="task_id", how="left", maintain_order="left")
    rows = rows.filter((stated != pl.col("counted")).fill_null(True))
    corrected = pl.col("counted") - (_INPUT - size).sum().over("task_id")
    is_disputed = (stated > corrected).fill_null(False) | (pl.col("stated_cost_usd") > 0).any().over(_RUN)
    # Ever longer replies that stay in the history give the same shape.
    is_history = (_OUTPUT.sum() - _OUTPUT.last() >= _REPLY_SHARE * (_INPUT.last() - _INPUT.first())).over(_RUN)
    clear = rows.filter("fits", ~is_disputed, ~is_history)
    sure = clear.filter(pl.len().over(_RUN) >= _SURE_CALLS)
    is_cache_summed = (size < _READ + _WRITTEN).any().over(_RUN)
    settled = clear.join(sure, on="task_id", how="semi", maintain_order="left").select(
        "row",
        *(pl.when(is_cache_summed).then(_own(name).clip(0)).otherwise(name).alias(name) for name in _CACHE),
        input_tokens=size,
        context_tokens=size,
        output_tokens="own_output",
        reasoning_tokens=pl.lit(None, pl.Int64),
    )
    marks = rows.select("row", size, running_total=_INPUT, is_settled=pl.col("row").is_in(settled["row"].implode()))
    return attach(calls.update(settled, on="row", include_nulls=True), marks, "row")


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


def find_doubts(spans: pl.DataFrame, calls: pl.DataFrame, steps: pl.DataFrame, traces: pl.DataFrame) -> pl.DataFrame:
    """A row for each task and doubt. `calls` are priced."""
    listed = calls.filter(~pl.col("has_own_prices"), _COST.is_not_null())
    stated = listed.filter(pl.col("stated_cost_usd") > 0, _COST > 0)
    short = _agents_sums(spans, calls).filter(pl.col("stated") > _INPUT, pl.col("so_far").ne_missing(_INPUT))
    unpriced_usage = calls.filter(_COST.is_not_null()).drop_nulls("unpriced_usage").explode("unpriced_usage")
    unit = pl.col("unpriced_usage").struct
    usual_discount = 0.9 * _READ * pl.col("input_rate")
    counted = _INPUT + _OUTPUT
    # The values differ in kind, so one stands as the example.
    impossible = spans.drop_nulls("impossible").with_columns(
        value=pl.when(pl.struct("task_id", "impossible").is_first_distinct()).then("impossible_value")
    )
    found = (
        _rows("impossible", impossible, None, "value", "impossible"),
        _rows("beyond_model", _beyond_their_models(calls), _COST, counted, "model"),
        _rows("shared_id", traces.drop_nulls("shared_id").with_columns(span_id="trace_id"), None, None, "shared_id"),
        _rows("running_totals", calls.filter("is_settled"), _INPUT, "running_total"),
        _rows("maybe_running_totals", calls.filter(is_settled=False), _INPUT, "own_input"),
        _rows("stated_total", calls.filter(pl.col("uncounted") > 0), counted, counted + pl.col("uncounted")),
        _rows("lost_calls", short, _INPUT, "stated"),
        _rows("stated_cost", stated, _COST, "stated_cost_usd"),
        _rows("hour_cache", _outliving_the_cache(steps), _COST, _COST + _HOUR_PREMIUM),
        _rows("no_cache_rate", calls.filter("lacks_cache_rate", _READ > 0), _COST, _COST - usual_discount, "model"),
        _rows("unlisted_tier", listed.drop_nulls("unlisted_tier"), _COST, None, "unlisted_tier"),
        _rows("assumed_price", listed.drop_nulls("assumed_price"), _COST, None, "assumed_price"),
        _rows("unpriced_model", calls.filter(_COST.is_null(), _INPUT.is_not_null()), None, _INPUT, "model"),
        _rows("unpriced_usage", unpriced_usage, None, unit.field("count"), unit.field("name")),
    )
    return pl.concat(found).sort("task_id", "doubt", "name")


_NO_DOUBTS = pl.DataFrame(schema=DOUBTS)
_Value = str | pl.Expr | None


def _rows(doubt: Doubt, rows: pl.DataFrame, ours: _Value, theirs: _Value, name: _Value = None) -> pl.DataFrame:
    if rows.is_empty():
        return _NO_DOUBTS
    rows = rows.select("task_id", "span_id", doubt=pl.lit(doubt), name=name, count=1, ours=ours, theirs=theirs)
    return (
        rows.cast(DOUBTS)
        .group_by("task_id", "doubt", "name")
        .agg(pl.col("span_id").first(), *map(known_sum, ("count", "ours", "theirs")))
        .select(DOUBTS.names())
    )


def _agents_sums(spans: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """For each task whose agents' spans have a sum: the input that is `stated` there, and that of its calls."""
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
    own = (calls if len(stated) else calls.clear()).group_by("task_id").agg(_INPUT.sum())
    return stated.join(own, on="task_id")


def _beyond_their_models(calls: pl.DataFrame) -> pl.DataFrame:
    """The price list may be behind, so these calls are doubted but still counted."""
    models = calls.select("provider", "model").unique()
    windows = models.with_columns(listed=pl.Series([listed_window(*key) for key in models.iter_rows()], dtype=pl.Int64))
    window = pl.max_horizontal("listed", "window_tokens")
    # A count far above its neighbours has been taken for a sum of passes, which excuses only a few windows.
    context = pl.coalesce("context_tokens", pl.when(pl.col("passes").fill_null(1) <= 1).then(_INPUT / _FEW_PASSES))
    return calls.join(windows, on=models.columns, how="left", nulls_equal=True, maintain_order="left").filter(
        pl.col("listed").is_not_null(),
        (context > window.clip(_LONG_WINDOW)) | ((context == _INPUT) & (window.clip(0, _LONGEST_REPLY) < _OUTPUT)),
    )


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
