"""One row for each tool call that has spans or log records, however many of them report it."""

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT
from sawtooth_analysis.derive.frames import has_repeats
from sawtooth_analysis.derive.requests.merging import merge, pair_sources, simultaneous
from sawtooth_analysis.derive.tree import Tree

COLUMNS = (
    *("task_id", "row", "branch", "outer_agent", "missing_parent", "start_ns", "end_ns", "span_id", "parent_id"),
    *("tool", "tool_call_id", "arguments_hash", "arguments_preview", "target", "result_chars", "failed"),
)
_TO_MATCH = ("trace", "signal", "scope", "emitter", "name", "depth", "trace_spans", "kind", "role", "in_compaction")
# Claude Code's span names the file, but not the lines. In real sessions, 93% of the reads that repeat a file differ.
_IS_PARTLY_KNOWN = (
    (pl.col("emitter") == "claude-code")
    & (pl.col("signal") == "span")
    & (pl.col("tool") == "Read")
    & pl.col("result_chars").is_null()
)


def find_tool_calls(spans: pl.DataFrame) -> pl.DataFrame:
    """A summariser's own tools are not the agent's."""
    tools = (
        spans[*COLUMNS, *_TO_MATCH]
        .filter(pl.col("kind") == "tool", pl.col("role").ne_missing("summariser"), ~pl.col("in_compaction"))
        .with_columns(trust=pl.col("signal") != "span", other_traces=pl.lit([], pl.List(pl.String)))
    )
    if spans["same_tool_row"].count():
        tools = _merge(tools, _nested(tools, spans))
    if has_repeats(tools["tool_call_id"]):
        tools = _merge(tools, _same_id(tools))
    if any(tools[name].n_unique() > 1 for name in ("signal", "scope", "emitter")):
        tools = _merge(tools, pair_sources(simultaneous(tools, ["task_id", "tool"]), "tool_call_id"))
    return tools.select(*COLUMNS, is_partly_known=_IS_PARTLY_KNOWN.fill_null(False))


def _nested(tools: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Two layers of instrumentation each open a span for one tool call."""
    outer, call_id = pl.col("same_tool_row"), pl.col("tool_call_id")
    wraps_same = (pl.col("tool") == pl.col("tool").gather(outer)) & (call_id == call_id.gather(outer)).fill_null(True)
    outermost = Tree(spans.select(pl.when(wraps_same).then(outer)).to_series()).top()
    return tools.select("row", group=outermost.gather(tools["row"])).filter(pl.col("group").is_duplicated())


def _same_id(tools: pl.DataFrame) -> pl.DataFrame:
    """Some providers number their calls from zero in each reply, so an id alone proves nothing."""
    same_id = simultaneous(tools, ["task_id", "tool", "tool_call_id"])
    # A transcript lists each tool call once, and knows its thread where the telemetry may not.
    listed = FROM_TRANSCRIPT.sum().over("group")
    return same_id.filter((listed == 1) | ((listed == 0) & (pl.col("branch").n_unique().over("group") == 1)))


def _merge(tools: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    best = ~FROM_TRANSCRIPT, pl.col("depth")
    return merge(
        tools,
        groups,
        failed=pl.col("failed").any(),
        branch=pl.col("branch").sort_by(best).first(),
        # Telemetry may cut the arguments, or give only some.
        arguments_hash=pl.col("arguments_hash").sort_by(~FROM_TRANSCRIPT, maintain_order=True).drop_nulls().first(),
    )
