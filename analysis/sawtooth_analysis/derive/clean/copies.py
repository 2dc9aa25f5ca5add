"""Drop the spans that were exported, replayed or copied into a transcript a second time."""

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT, attach
from sawtooth_analysis.derive.frames import has_repeats, with_latest

_DOUBLED_CALLS = 3
_MIN_RESPONSE_ID = 12  # characters

_IS_SPAN = pl.col("signal") == "span"
_IDENTITY = (
    *("name", "start_ns", "end_ns", "service", "conversation_id", "agent", "version", "model", "response_id"),
    *("input_tokens", "output_tokens", "tool_call_id", "arguments_hash", "failed"),
)


def drop_reexports(spans: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Keep one of the traces that are equal in all but their ids. Also returns `trace` and its `original`."""
    labels = [column for column in spans.columns if column.startswith("label_")]
    outlines = spans.group_by("trace").agg(pl.len(), pl.col("start_ns").min(), pl.col("end_ns").max())
    if not has_repeats(outlines["start_ns"]):
        return spans, pl.DataFrame(schema={"trace": pl.String, "original": pl.String})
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
    if not has_repeats(spans["start_ns"]):
        return spans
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
    kept = spans.join(copies, on=("trace", "span_id"), how="anti")
    kept = attach(kept, copies.rename({"span_id": "parent_id"}), ("trace", "parent_id"))
    return kept.with_columns(parent_id=pl.coalesce("kept", "parent_id")).drop("kept")


def drop_replays(spans: pl.DataFrame) -> pl.DataFrame:
    """A response that is reported again later, with the same id and counts, was paid for once.

    The tool calls that follow it go too. A mock gives all its responses one id, or short ones, which prove nothing.
    """
    if not has_repeats(spans["response_id"]):
        return spans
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
    asked = with_latest(spans.filter(kind="tool")["at", "trace", "start_ns"], askers.sort("is_replay"), ["trace"])
    return spans.filter(~pl.col("at").is_in(pl.concat([replays, asked.filter("is_replay")["at"]]).implode())).drop("at")


def reconcile_transcripts(spans: pl.DataFrame) -> pl.DataFrame:
    """Keep what a resumed or forked session repeats only in the session that it came from.

    The original is taken to be the session whose own records begin first, or that has none.
    """
    if not spans.select(FROM_TRANSCRIPT.any()).item():
        return spans
    written = spans.with_row_index("at").filter(FROM_TRANSCRIPT)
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
