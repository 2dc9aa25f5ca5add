"""Which run of a sub-agent each span is in, as far as the spans' structure says."""

import polars as pl

from sawtooth_analysis.columns import attach
from sawtooth_analysis.derive.frames import has, has_repeats
from sawtooth_analysis.derive.tree import Tree

POOL = "unnamed"  # the branch of the spans that say only that some sub-agent made them


def with_branch(spans: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """`branch` names the run, and is empty at the top level. It `is_announced` if the spans call it a sub-agent."""
    depth, agent, tool = pl.col("depth"), pl.col("agent_row"), pl.col("tool_row")
    agent_is_nearer = (depth.gather(agent) > depth.gather(tool)).fill_null(False)
    is_nested = agent_is_nearer | (tool.is_null() & agent.is_in(_sub_agents(spans, calls).implode()))
    run = pl.when(is_nested).then(agent).otherwise(tool)
    branch = pl.coalesce(
        pl.when(~agent_is_nearer).then("run " + pl.col("agent_run")),
        run.cast(pl.String).str.zfill(10),  # so that branches sort alike wherever the numbering starts
        pl.when(pl.col("role") == "subagent").then(pl.lit(POOL)),
        pl.lit(""),
    )
    is_announced = agent_is_nearer | pl.col("agent_run").is_not_null() | pl.col("role").eq_missing("subagent")
    return spans.with_columns(branch=branch, is_announced=is_announced)


def _sub_agents(spans: pl.DataFrame, calls: pl.DataFrame) -> pl.Series:
    """The rows of the agents that run within another's loop, beside one of their own name, or as sub-agents."""
    agents = spans["trace_number"].filter(spans["kind"] == "agent")
    if not has_repeats(agents) and not has(spans["role"], "subagent"):
        return spans["row"].clear()
    steps = calls.filter(pl.col("role").fill_null("subagent") == "subagent")
    spans = spans["row", "parent", "trace", "agent", "depth", "role", "start_ns", "end_ns"]
    spans = attach(spans, steps.group_by(row="agent_row").len("own_calls"), "row")
    # Several agent spans may wrap one agent. Only one with a loop of its own makes the next a sub-agent.
    under_loop = Tree(spans["parent"]).above(spans["own_calls"] > 1).is_not_null()
    peers, start, end = ("trace", "agent", "depth"), pl.col("start_ns"), pl.col("end_ns")
    overlaps = (start < end.cum_max().shift().over(peers)) | (end > start.shift(-1).over(peers))
    callers = spans.with_columns(under_loop=under_loop).filter(pl.col("own_calls") > 0)
    return callers.filter(pl.col("under_loop") | overlaps | (pl.col("role") == "subagent"))["row"]
