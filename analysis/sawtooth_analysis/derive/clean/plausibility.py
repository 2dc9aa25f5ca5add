"""The one place that disbelieves what a span says. An impossible value costs its own record, and no more."""

from typing import cast

import polars as pl

from sawtooth_ingest.schema import MAX_CALL_TOKENS

_MAX_OUTPUT_TOKENS = 1_000_000
_MAX_PASSES = 100_000
_MAX_SUM = 2 * 10**9  # of many calls; just under where 32 bits wrap around
_DAY_NS = 86_400 * 10**9
_LONGEST_TRACE_NS, _LONGEST_CALL_NS = 366 * _DAY_NS, 7 * _DAY_NS
_EARLIEST_NS = 1_500_000_000 * 10**9  # 2017. An earlier time is that of a clock which was never set.

# Part of a prompt's size would pass for a compaction, so these stand or fall together.
_PROMPT = ("input_tokens", "uncached_input_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")
_SUMMABLE = {
    **dict.fromkeys(_PROMPT, MAX_CALL_TOKENS),
    **dict.fromkeys(("output_tokens", "reasoning_tokens", "extra_output_tokens"), _MAX_OUTPUT_TOKENS),
    "total_tokens": MAX_CALL_TOKENS + _MAX_OUTPUT_TOKENS,
}
_LIMITS = {
    **_SUMMABLE,
    **{f"compaction_{part}_tokens": MAX_CALL_TOKENS for part in ("input", "cache_read", "cache_write")},
    "compaction_output_tokens": _MAX_OUTPUT_TOKENS,
    **dict.fromkeys(("last_pass_tokens", "tokens_before", "tokens_after", "window_tokens"), MAX_CALL_TOKENS),
    **dict.fromkeys(("rejected_tokens", "result_chars", "trigger_tokens"), _MAX_SUM),
    "passes": _MAX_PASSES,
    "stated_cost_usd": 100_000,
}


def believe(spans: pl.DataFrame) -> pl.DataFrame:
    """Impossible counts become unknown, and impossible times move into their trace.

    `impossible` names the first such column of a span, and `impossible_value` is what it held.
    """
    unmarked = spans.with_columns(impossible=pl.lit(None, pl.String), impossible_value=pl.lit(None, pl.Float64))
    return _believe_counts(_believe_times(unmarked))


def _marked(spans: pl.DataFrame, faults: dict[str, pl.Expr]) -> pl.DataFrame:
    return spans.with_columns(
        impossible=pl.coalesce("impossible", *(pl.when(fault).then(pl.lit(name)) for name, fault in faults.items())),
        impossible_value=pl.coalesce(
            "impossible_value", *(pl.when(fault).then(name) for name, fault in faults.items())
        ),
    )


def _believe_counts(spans: pl.DataFrame) -> pl.DataFrame:
    is_sum = (pl.col("kind") == "agent") | (pl.col("passes") > 1).fill_null(False)

    def is_impossible(name: str) -> pl.Expr:
        count = pl.col(name)
        is_too_large = count > _LIMITS[name]
        if name in _SUMMABLE:
            # A running total gets there by degrees.
            before = count.forward_fill().shift().over("trace", order_by=("start_ns", "span_id"))
            is_gradual = count.is_between(before, 1.5 * before, closed="right").fill_null(False)
            is_too_large &= (count > _MAX_SUM) | ~(is_sum | is_gradual)
        return ((count < 0) | is_too_large).fill_null(False)

    faults = {name: is_impossible(name) for name, limit in _LIMITS.items() if not _is_within(spans[name], limit)}
    if not faults:
        return spans
    in_prompt = pl.any_horizontal(False, *(fault for name, fault in faults.items() if name in _PROMPT))
    lost = faults | dict.fromkeys(_PROMPT, in_prompt)
    return _marked(spans, faults).with_columns(pl.when(~fault).then(name).alias(name) for name, fault in lost.items())


def _is_within(counts: pl.Series, limit: int) -> bool:
    return not counts.count() or (cast(int, counts.min()) >= 0 and cast(int, counts.max()) <= limit)


def _believe_times(spans: pl.DataFrame) -> pl.DataFrame:
    start, end = pl.col("start_ns"), pl.col("end_ns")
    is_endless = (pl.col("kind") == "call") & (end - start > _LONGEST_CALL_NS)
    if not spans.select(is_endless.any() | ((end.max() - start.min()).over("trace") > _LONGEST_TRACE_NS).any()).item():
        return spans
    known = pl.when(start > _EARLIEST_NS).then(start).otherwise(end)
    # The median of the plausible times, or else the latest time.
    middle = known.sort(descending=True).get((known > _EARLIEST_NS).sum() // 2).over("trace")
    bad_start = (start - middle).abs() > _LONGEST_TRACE_NS
    bad_end = ((end - middle).abs() > _LONGEST_TRACE_NS) | (is_endless & ~bad_start)
    began = pl.when(~bad_start).then(start).when(~bad_end).then(end).otherwise(middle)
    return _marked(spans, {"start_ns": bad_start, "end_ns": bad_end}).with_columns(
        start_ns=began, end_ns=pl.when(bad_end).then(began).otherwise(end)
    )
