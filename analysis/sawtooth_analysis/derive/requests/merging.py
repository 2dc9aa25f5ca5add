"""Find the rows that report one and the same request or tool call, and merge them."""

from collections.abc import Sequence

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT

# A log record is written a moment after its work, and may not say when that began.
LOG_SLACK_NS = 2 * 10**9
SOURCE = pl.struct("signal", "scope", "emitter", "name")
_IS_SPAN = pl.col("signal") == "span"
# What describes a row's place comes from the copy that sits best in a trace. A transcript knows it best.
_PLACE = (
    *("row", "trace", "trace_number", "trace_id", "span_id", "parent_id", "name", "signal", "scope", "scope_version"),
    *("emitter", "service", "depth", "trace_spans", "agent_row", "tool_row", "host_row", "missing_parent"),
)


def simultaneous(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The rows that share `keys` with another, with a `group` for each run of them that overlaps in time."""
    slack = pl.when(_IS_SPAN).then(0).otherwise(LOG_SLACK_NS)
    start, end = pl.col("start_ns") - slack, pl.max_horizontal("end_ns", pl.col("start_ns") + 1) + slack
    alike = rows.filter(pl.all_horizontal(pl.col(keys).is_not_null()), pl.struct(keys).hash().is_duplicated())
    if alike.is_empty():
        return alike.with_columns(group="row")
    return (
        alike.sort(*keys, start, "row")
        .with_columns(group=(start >= end.cum_max().shift().over(keys)).fill_null(True).cum_sum())
        .filter(pl.col("group").is_duplicated())
    )


def pair_sources(candidates: pl.DataFrame, *must_agree: str | pl.Expr) -> pl.DataFrame:
    """Within a group, match the nth row of each source with the nth of every other.

    One source does not report a thing twice, so two of its rows that look alike are two things.
    """
    pair = pl.struct("group", nth=pl.int_range(pl.len()).over("group", SOURCE))
    paired = candidates.with_columns(group=pair).with_columns(group=pl.col("row").min().over("group"))
    columns = (pl.col(column) if isinstance(column, str) else column for column in must_agree)
    return paired.filter(*(column.drop_nulls().n_unique().over("group") <= 1 for column in columns))


def merge(rows: pl.DataFrame, groups: pl.DataFrame, **combined: pl.Expr) -> pl.DataFrame:
    """Merge the rows that `groups` gives one `group`.

    The copies come to `combined` most trusted first, by their `trust` column. Any other column takes the
    first value that is known. `other_traces` gathers the traces that the merged rows were in.
    """
    if groups.is_empty():
        return rows
    members = rows.join(groups.select("row", "group"), on="row").sort("trust", "depth", "row", descending=True)
    best = [~FROM_TRANSCRIPT, ~_IS_SPAN, -pl.col("trace_spans").cast(pl.Int64), pl.col("depth"), pl.col("row")]
    # The tightest span is closest to the request itself.
    start = pl.coalesce(pl.col("start_ns").filter(_IS_SPAN).max(), pl.col("start_ns").min())
    end = pl.coalesce(pl.col("end_ns").filter(_IS_SPAN).min(), pl.col("end_ns").max())
    special = {
        **{column: pl.col(column).sort_by(best).first() for column in _PLACE},
        "start_ns": start,
        "end_ns": pl.max_horizontal(start, end),
        "other_traces": pl.concat_list("other_traces", "trace").explode().drop_nulls().unique(),
        **combined,
    }
    merged = members.group_by("group").agg(
        special.get(column, pl.col(column).drop_nulls().first()).alias(column) for column in rows.columns
    )
    return pl.concat([rows.join(members, on="row", how="anti"), merged.drop("group")])
