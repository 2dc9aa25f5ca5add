"""From placed spans to calls, tool calls and markers, each in its task. The wide frame of spans ends here."""

from dataclasses import dataclass

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT, attach
from sawtooth_analysis.derive.frames import of_kind, with_latest
from sawtooth_analysis.derive.requests.branches import with_branch
from sawtooth_analysis.derive.requests.calls import find_calls
from sawtooth_analysis.derive.requests.grouping import group_traces
from sawtooth_analysis.derive.requests.tools import find_tool_calls
from sawtooth_analysis.derive.requests.totals import agents_sums, settle_counts
from sawtooth_analysis.prices import listed_window

_USAGE = """input_tokens cache_read_tokens cache_write_tokens cache_write_1h_tokens output_tokens other_usage
    compaction_input_tokens compaction_cache_read_tokens compaction_cache_write_tokens compaction_output_tokens
    provider model service_tier speed inference_geo passes"""
_CALLS = f"""row task_id trace_id trace_number span_id parent_id missing_parent start_ns end_ns
    service emitter scope from_transcript dropped_attributes
    branch is_announced outer_agent agent agent_row agent_run node conversation_id role in_compaction is_nested
    response_id previous_response_id finish_reason asks_tools failed error_kind error_preview rejected_tokens
    context_tokens {_USAGE} reasoning_tokens extra_output_tokens reply_chars miss_reason
    stated_cost_usd uncounted own_input running_total is_settled
    compaction_kind compacted trigger_tokens window_tokens listed_window
    parts identifiers phrases content_gap requested_tools answered_tools""".split()
_MARKERS = (
    *("task_id", "branch", "kind", "start_ns", "end_ns", "compaction_kind", "failed", "error_kind", "error_preview"),
    *("manual", "tokens_before", "tokens_after", "trigger_tokens", "window_tokens"),
)
_MARKER_KINDS = ("compaction", "reset", "interrupt", "note")
_TOOL_FINISH = "(?i)tool|function"


@dataclass(frozen=True)
class Requests:
    """Every frame has a `task_id`."""

    calls: pl.DataFrame
    tools: pl.DataFrame
    markers: pl.DataFrame
    traces: pl.DataFrame
    # These three are what else the spans say of the bill.
    agents_sums: pl.DataFrame
    stated_runs: pl.DataFrame  # of sub-agents, each with the usage of its last call
    impossible: pl.DataFrame  # the values that `clean` set aside


def in_tasks(
    spans: pl.DataFrame, reexports: pl.DataFrame, task_by: str
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The spans, the calls and the traces, each with its `task_id`. Calls come first, since a copy ties two traces."""
    calls = find_calls(spans)
    traces = group_traces(spans, calls, task_by)
    task_ids = traces.select("trace", "task_id", trace_conversation="conversation_id")
    spans = with_branch(attach(spans, task_ids, "trace"), calls)
    places = spans.select(pl.col("task_id", "branch", "is_announced", "trace_conversation").gather(calls["row"]))
    calls = calls.hstack(places).with_columns(conversation_id=pl.coalesce("conversation_id", "trace_conversation"))
    if len(reexports):
        copies = reexports.join(traces.rename({"trace": "original"}), on="original")
        traces = pl.concat([traces, copies.with_columns(trace_id="trace", is_twin=True)[traces.columns]])
    return spans, calls, traces


def find_requests(spans: pl.DataFrame, calls: pl.DataFrame, traces: pl.DataFrame) -> Requests:
    """Takes what `in_tasks` gives."""
    tools, sums = find_tool_calls(spans), agents_sums(spans)
    calls = _with_settings(settle_counts(calls, sums), of_kind(spans, "settings"))
    calls = calls.with_columns(asks_tools=_asks_tools(calls, tools), from_transcript=FROM_TRANSCRIPT)
    calls = attach(calls, _listed_windows(calls), ("provider", "model"), nulls_equal=True)
    impossible = spans["task_id", "span_id", "impossible", "impossible_value"]
    return Requests(
        calls[_CALLS],
        tools,
        spans[_MARKERS].filter(pl.col("kind").is_in(_MARKER_KINDS)),
        traces,
        sums,
        of_kind(spans["kind", "row", "task_id", "agent_run", *_USAGE.split()], "subagent"),
        impossible.drop_nulls("impossible") if spans["impossible"].count() else impossible.clear(),
    )


def _with_settings(calls: pl.DataFrame, settings: pl.DataFrame) -> pl.DataFrame:
    """What an agent states as it starts a conversation holds until it starts that conversation again."""
    if settings.is_empty():
        return calls
    by, columns = ("task_id", "conversation_id"), ("trigger_tokens", "window_tokens")
    stated = with_latest(calls[*by, "start_ns", "row"], settings[*by, "start_ns", *columns], by)
    return calls.update(stated.select("row", *columns), on="row")


def _listed_windows(calls: pl.DataFrame) -> pl.DataFrame:
    models = calls["provider", "model"].unique()
    return models.hstack([pl.Series("listed_window", [listed_window(*key) for key in models.iter_rows()], pl.Int64)])


def _asks_tools(calls: pl.DataFrame, tools: pl.DataFrame) -> pl.Expr:
    """Where finish reasons never name a tool call (Gemini's do not), a tool that runs next has to tell."""
    finish = pl.col("finish_reason")
    names_tool = finish.str.contains(_TOOL_FINISH)
    asks = names_tool | pl.col("requested_tools").is_not_null()
    is_untold = ~(finish.is_not_null() & names_tool.any().over("task_id", "provider"))
    if len(tools) and (untold := calls.select(is_untold).to_series()).any():
        by = ("task_id", "branch")
        askers = calls.filter(pl.col("role").ne_missing("side"), ~pl.col("failed"))[*by, "start_ns", "row"]
        followed = with_latest(tools[*by, "start_ns"], askers.sort("row"), by, or_same=False)
        asks |= pl.col("row").is_in(followed["row"].drop_nulls().implode()) & untold
    return asks.fill_null(False)
