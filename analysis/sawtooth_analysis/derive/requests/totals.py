"""Correct a call's counts where a second figure settles them: its own total, its agent's sum, or their shape."""

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT, attach
from sawtooth_analysis.derive.frames import collect
from sawtooth_analysis.derive.tree import Tree

# So many calls whose output rises each time, and whose input rises ever faster, are no coincidence.
_SURE_CALLS, _SUSPECT_CALLS, _RISING_SHARE = 6, 3, 0.8
_REPLY_SHARE = 1 / 3  # of the input's growth
_CACHE = ("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")
_INPUT, _OUTPUT, _RUN = pl.col("input_tokens"), pl.col("output_tokens"), pl.col("run")
_READ, _WRITTEN = (pl.col(name).fill_null(0) for name in _CACHE[:2])

# The input that each task's agent spans state. If it rises at every turn, it may be a running total, and `so_far`
# is then the last figure.
_NO_SUMS = pl.DataFrame(schema={"task_id": pl.String, "span_id": pl.String, "stated": pl.Int64, "so_far": pl.Int64})
_NO_MARKS = pl.DataFrame(
    schema={"row": pl.Int64, "own_input": pl.Int64, "running_total": pl.Int64, "is_settled": pl.Boolean}
)


def agents_sums(spans: pl.DataFrame) -> pl.DataFrame:
    states_sum = spans.select((pl.col("kind") == "agent") & _INPUT.is_not_null()).to_series()
    if not states_sum.any():
        return _NO_SUMS
    outermost = spans.filter(states_sum & Tree(spans["parent"]).above(states_sum).is_null())
    rises = (_INPUT.sort_by("start_ns", "row").diff() > 0).all()
    return outermost.group_by("task_id").agg(
        pl.col("span_id").first(), stated=_INPUT.sum(), so_far=pl.when(rises).then(_INPUT.max())
    )


def settle_counts(calls: pl.DataFrame, sums: pl.DataFrame) -> pl.DataFrame:
    """What stays in doubt is in `uncounted`, and in `own_input`, `running_total` and `is_settled`."""
    return _without_running_totals(_up_to_stated_totals(calls), sums)


def _up_to_stated_totals(calls: pl.DataFrame) -> pl.DataFrame:
    """Add the cache or the thinking, where the stated total is higher by just that. The rest is `uncounted`."""
    if not calls["total_tokens"].count():
        return calls.with_columns(uncounted=pl.lit(None, pl.Int64))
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
    runs = collect(
        calls.lazy()
        .filter(pl.col("context_tokens") == _INPUT, _OUTPUT > 0, pl.col("role").is_null(), ~FROM_TRANSCRIPT)
        .select("row", "task_id", "branch", "model", "trace", "start_ns", "stated_cost_usd", _INPUT, _OUTPUT, *_CACHE)
        .sort("task_id", "branch", "model", "start_ns", "row")
        .with_columns(run=(~goes_on | (_OUTPUT.diff() < 0)).cum_sum(), is_last=~goes_on.shift(-1, fill_value=False))
        .filter((is_whole & (_OUTPUT.last() > _OUTPUT.first())).over(_RUN))
    )
    if runs.is_empty():
        return runs
    return (
        runs.with_columns(size)
        # Totals that do not fit a whole conversation may be those of each turn.
        .with_columns(run=_RUN + (is_new_trace & ~fits).cum_sum())
        .with_columns(size, own_output=_own("output_tokens"))
        .filter((is_whole & is_rising).over(_RUN))
        .with_columns(fits=fits)
        .filter(pl.col("fits") | (pl.len().over(_RUN) >= _SURE_CALLS))
    )


def _without_running_totals(calls: pl.DataFrame, sums: pl.DataFrame) -> pl.DataFrame:
    """Some emitters put the usage so far on each call. A run that has any other explanation is only marked."""
    size, stated = pl.col("own_input"), pl.col("stated")
    if (rows := _rising_runs(calls)).is_empty():
        return attach(calls, _NO_MARKS, "row")
    counted = calls.group_by("task_id").agg(counted=_INPUT.sum())
    rows = attach(rows, sums["task_id", "stated"].join(counted, on="task_id"), "task_id")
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
