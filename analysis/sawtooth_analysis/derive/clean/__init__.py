"""From stored rows to spans that can be believed: no copies, no impossible numbers, and one meaning of input."""

import polars as pl

from sawtooth_analysis.derive.clean.copies import drop_doubles, drop_reexports, drop_replays, reconcile_transcripts
from sawtooth_analysis.derive.clean.messages import gather_messages
from sawtooth_analysis.derive.clean.plausibility import believe


def clean(stored: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The spans, and each `trace` that was dropped as a copy of its `original`."""
    spans, reexports = drop_reexports(reconcile_transcripts(_with_whole_input(believe(stored))))
    return gather_messages(drop_replays(drop_doubles(spans))), reexports


def _with_whole_input(spans: pl.DataFrame) -> pl.DataFrame:
    """Make `input_tokens` include the cache. A request cannot have had no input, so zero is unknown."""
    cached = pl.sum_horizontal("cache_read_tokens", "cache_write_tokens")
    stated = pl.col("input_tokens")
    excludes_cache = pl.col("excludes_cache") | (cached > stated)
    whole = pl.coalesce(
        stated + pl.when(excludes_cache).then(cached).otherwise(0), pl.col("uncached_input_tokens") + cached
    )
    is_blank = (stated == 0) & (pl.col("output_tokens").fill_null(0) == 0)
    others = pl.col("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "output_tokens")
    return spans.with_columns(input_tokens=whole).with_columns(
        pl.when(~is_blank.fill_null(False)).then(others),
        input_tokens=pl.when(stated > 0).then(stated),
        failed=pl.col("failed").fill_null(False)
        | (pl.col("finish_reason").eq_missing("error") & (stated.fill_null(0) == 0)),
    )
