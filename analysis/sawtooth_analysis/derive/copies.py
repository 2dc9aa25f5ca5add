"""Find the rows that report one and the same thing, and merge them."""

from collections.abc import Sequence

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT

# A log record is written a moment after its work, and may not say when that began.
LOG_SLACK_NS = 2 * 10**9
_DOUBLED_CALLS = 3
_MIN_RESPONSE_ID = 12  # characters

SOURCE = pl.struct("signal", "scope", "emitter", "name")
_IS_SPAN = pl.col("signal") == "span"
# What describes a row's place comes from the copy that sits best in a trace. A transcript knows it best.
_PLACE = (
    *("row", "trace", "trace_id", "span_id", "parent_id", "name", "signal", "scope", "scope_version"),
    *("emitter", "service", "depth", "trace_spans", "agent_row", "tool_row", "host_row", "missing_parent"),
)
_IDENTITY = (
    *("name", "start_ns", "end_ns", "service", "conversation_id", "agent", "version", "model", "response_id"),
    *("input_tokens", "output_tokens", "tool_call_id", "arguments_hash", "failed"),
)


def drop_reexports(spans: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Keep one of the traces that are equal in all but their ids. Also returns `trace` and its `original`."""
    labels = [column for column in spans.columns if column.startswith("label_")]
    outlines = spans.group_by("trace").agg(pl.len(), pl.col("start_ns").min(), pl.col("end_ns").max())
    alike = outlines.filter(pl.struct("len", "start_ns", "end_ns").is_duplicated())["trace"]
    originals = (
        spans.filter(pl.col("trace").is_in(alike.implode()))
        .group_by("trace")
        .agg(content=(pl.struct(*_IDENTITY, *labels).hash() // 2**24).sum(), spans=pl.len())
        .select("trace", original=pl.col("trace").min().over("content", "spans"))
        .filter(pl.col("trace") != pl.col("original"))
    )
    return spans.filter(~pl.col("trace").is_in(originals["trace"].implode())), originals


def drop_doubles(spans: pl.DataFrame) -> pl.DataFrame:
    """Keep one of each span in a trace that was exported again with new span ids.

    Work that runs in parallel can look alike too, so it takes a second root, or several calls under one parent.
    """
    is_root = pl.col("parent_id").is_null()
    signs = spans.filter(_IS_SPAN, is_root | (pl.col("input_tokens") > 0)).select("trace", "parent_id", *_IDENTITY)
    doubled = (
        signs.filter(pl.struct("trace", "start_ns", "end_ns").hash().is_duplicated())
        .filter(pl.struct(pl.all()).is_duplicated())
        .unique()
        .filter(is_root | (pl.len().over("trace") >= _DOUBLED_CALLS))
    )
    if doubled.is_empty():
        return spans
    copies = (
        spans.join(doubled, on="trace", how="semi")
        .filter(pl.col("signal") != "log")
        .select("trace", "span_id", kept=pl.col("span_id").min().over("trace", "kind", "scope", *_IDENTITY))
        .filter(pl.col("span_id") != pl.col("kept"))
    )
    return (
        spans.join(copies, on=("trace", "span_id"), how="anti")
        .join(copies.rename({"span_id": "parent_id"}), on=("trace", "parent_id"), how="left")
        .with_columns(parent_id=pl.coalesce("kept", "parent_id"))
        .drop("kept")
    )


def drop_replays(spans: pl.DataFrame) -> pl.DataFrame:
    """A response that is reported again later, with the same id and counts, was paid for once.

    The tool calls that follow it go too. A mock gives all its responses one id, or short ones, which prove nothing.
    """
    response = pl.col("response_id")
    spans = spans.with_row_index("at")
    calls = spans.filter(pl.col("kind").is_in(("call", "unlabelled")), pl.col("input_tokens") > 0, ~FROM_TRANSCRIPT)
    shared = calls.filter(response.str.len_bytes() >= _MIN_RESPONSE_ID, response.is_duplicated())
    same = ("response_id", "service", "scope", "signal", "name")
    is_sound = pl.struct("input_tokens", "output_tokens").n_unique() == 1
    is_later = pl.col("start_ns") > pl.col("end_ns").min()
    replays = shared.filter((is_sound & is_later).over(same)).filter(response.n_unique().over("trace") > 1)["at"]
    if replays.is_empty():
        return spans.drop("at")
    askers = calls.select("trace", "start_ns", is_replay=pl.col("at").is_in(replays.implode()))
    tools = spans.filter(kind="tool").select("at", "trace", "start_ns").sort("start_ns")
    asked = tools.join_asof(askers.sort("start_ns", "is_replay"), on="start_ns", by="trace", check_sortedness=False)
    return spans.filter(~pl.col("at").is_in(pl.concat([replays, asked.filter("is_replay")["at"]]).implode())).drop("at")


def reconcile_transcripts(spans: pl.DataFrame) -> pl.DataFrame:
    """Keep what a resumed or forked session repeats only in the session that it came from.

    That is taken to be the one that went on first, or not at all.
    """
    written = spans.with_row_index("at").filter(FROM_TRANSCRIPT)
    if written.is_empty():
        return spans
    same = pl.struct("span_id", "input_tokens", "arguments_hash")
    went_on = pl.col("start_ns").filter(~pl.col("is_shared")).min().over("trace")
    repeats = (
        written.select("at", "trace", "start_ns", "end_ns", same=same, is_shared=same.is_duplicated())
        .sort(went_on, "trace", -pl.col("end_ns"), "start_ns")
        .filter(~pl.col("same").is_first_distinct())
    )
    # The telemetry of a sub-agent may pass its run off as a conversation of its own.
    runs = written.drop_nulls("agent_run").group_by("agent_run").agg(pl.col("conversation_id").min())
    conversation = pl.col("conversation_id")
    session = conversation.replace_strict(runs["agent_run"], runs["conversation_id"], default=None)
    return spans.filter(~pl.int_range(pl.len()).is_in(repeats["at"].cast(pl.Int64).implode())).with_columns(
        conversation_id=pl.coalesce(session, conversation),
        agent_run=pl.coalesce("agent_run", pl.when(session.is_not_null()).then(conversation)),
    )


def simultaneous(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The rows that share `keys` with another, with a `group` for each run of them that overlaps in time."""
    slack = pl.when(_IS_SPAN).then(0).otherwise(LOG_SLACK_NS)
    start, end = (
        pl.col("start_ns") - slack,
        pl.max_horizontal(pl.col("end_ns"), pl.col("start_ns") + 1) + slack,
    )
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
