"""Where the money goes that need not: work redone, cache misses, and tool output that is carried along."""

import math

import msgspec
import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN, THREAD, known_sum
from sawtooth_analysis.tables import Tables

_STEP = (*THREAD, "step")
_MIN_CALLS = 20  # on each side of the comparison
_CLEAR_Z = 2.33
_TOP_TOOLS = 15
_MAX_UNDERCOUNTED_SHARE = 0.05


class Rework(msgspec.Struct, frozen=True, kw_only=True):
    """Repeated tool calls in the first steps after a compaction, against the same agent's other steps."""

    steps: int
    calls_after: int
    rate_after: float
    rate_otherwise: float
    is_clear: bool  # more than chance would give
    extra_calls: float
    cost_usd: float | None


class RepeatedTool(msgspec.Struct, frozen=True):
    tool: str
    calls: int
    repeated: int
    cost_usd: float | None


class Repeats(msgspec.Struct, frozen=True):
    """All repeated tool calls, whatever came before them. Rework is a part of these."""

    calls: int  # that show their arguments
    repeated: int
    priced: int  # of the repeated
    cost_usd: float | None
    tools: list[RepeatedTool]


class Misses(msgspec.Struct, frozen=True):
    cause: str
    steps: int
    tokens: int
    cost_usd: float | None


class Kind(msgspec.Struct, frozen=True):
    kind: str
    fired: int
    failed: int
    broken_conversations: int  # requests then refused for a tool call without its result, or the reverse
    freed_tokens: float | None  # this and the rest are medians
    cost_usd: float | None
    pause_seconds: float | None
    payback_steps: float | None
    rewrite_cost_usd: float | None  # the part of the cost that is known without the summariser's call


class ToolLoad(msgspec.Struct, frozen=True):
    tool: str
    calls: int
    tokens: float
    share: float
    carry_cost_usd: float | None


class SubAgents(msgspec.Struct, frozen=True):
    runs: int
    explored_tokens: int | None
    returned_tokens: int | None
    cost_usd: float | None


class Waste(msgspec.Struct, frozen=True):
    repeats: Repeats | None
    rework: Rework | None
    cache_misses: list[Misses]
    compaction_kinds: list[Kind]
    tools: list[ToolLoad]
    subagents: SubAgents | None


def find_waste(tables: Tables, calls: pl.DataFrame, rework_steps: int) -> Waste:
    """`calls` is from `weigh_tool_calls`."""
    return Waste(
        _repeats(tables, calls),
        rework(calls, rework_steps),
        _misses(tables),
        _kinds(tables),
        _tools(calls),
        _subagents(tables),
    )


def weigh_tool_calls(tables: Tables) -> pl.DataFrame:
    """The tool calls, with `steps_since` the last compaction, the `tokens` of each result, and what it cost.

    Spans seldom size a result in tokens. It is the growth to the next step less the model's own output,
    shared among the step's calls. It is carried until the next compaction.
    """
    is_cached = (pl.col("context_read_tokens") > 0).any().over(EACH_THREAD)
    steps = tables.steps.with_columns(
        tooth=(pl.col("follows_compaction") | (pl.col("step") == 1)).cum_sum(),
        rate=pl.when(is_cached).then("cache_read_rate").otherwise("input_rate"),
    ).select(
        *_STEP,
        "cost_usd",
        steps_since=pl.when(pl.col("follows_compaction").first().over("tooth")).then(
            pl.int_range(1, pl.len() + 1).over("tooth")
        ),
        result_tokens=(-pl.col("context_tokens").diff(-1).over("tooth") - pl.col("reply_tokens").fill_null(0)).clip(0),
        carry_rate=pl.col("rate").cum_sum(reverse=True).over("tooth") - pl.col("rate"),
    )
    size = pl.when(pl.col("result_chars").null_count().over("row") == 0).then(pl.col("result_chars") + 1).otherwise(1)
    return (
        tables.tool_calls.join(steps.with_row_index("row"), on=_STEP, maintain_order="left")
        .with_columns(size=size, step_share=1 / pl.len().over("row"))
        .with_columns(tokens=pl.col("result_tokens") * pl.col("size") / pl.col("size").sum().over("row"))
        .with_columns(carry_cost_usd=pl.col("tokens") * pl.col("carry_rate"))
        .with_columns(cost_usd=pl.col("cost_usd") * pl.col("step_share") + pl.col("carry_cost_usd").fill_null(0))
        .drop("row", "size", "step_share", "result_tokens", "carry_rate")
    )


def _repeats(tables: Tables, weighed: pl.DataFrame) -> Repeats | None:
    """None if no call shows its arguments. A call outside any step counts, but has no cost."""
    if not tables.tool_calls["repeated"].count():
        return None
    name = pl.col("tool").fill_null("unnamed")
    counts = tables.tool_calls.drop_nulls("repeated").group_by(name).agg(pl.len(), pl.col("repeated").sum())
    costs = weighed.filter("repeated").group_by(name).agg(known_sum("cost_usd"), priced=pl.col("cost_usd").count())
    tools = counts.join(costs, on="tool", how="left").sort(
        "cost_usd", "repeated", "tool", descending=True, nulls_last=True
    )
    top = tools.filter(pl.col("repeated") > 0).drop("priced").head(_TOP_TOOLS)
    calls, repeated, priced, cost = tools.select(pl.col("len", "repeated", "priced").sum(), known_sum("cost_usd")).row(
        0
    )
    return Repeats(calls, repeated, priced, cost, [RepeatedTool(*row) for row in top.iter_rows()])


def rework(calls: pl.DataFrame, steps: int) -> Rework | None:
    """None if too few calls show their arguments."""
    if calls["repeated"].count() < 2 * _MIN_CALLS:
        return None
    calls = calls.drop_nulls("repeated")
    after = calls.filter(pl.col("steps_since") <= steps)
    # Early in a thread there is little to repeat, so later steps are the fairer baseline.
    others = calls.filter(pl.col("steps_since") > steps)
    if len(others) < max(_MIN_CALLS, len(after) / 4):
        others = calls.filter((pl.col("steps_since") > steps).fill_null(True))
    if min(len(after), len(others)) < _MIN_CALLS:
        return None
    repeats, usual_repeats = int(after["repeated"].sum()), int(others["repeated"].sum())
    rate, usual = repeats / len(after), usual_repeats / len(others)
    pooled = (repeats + usual_repeats) / (len(after) + len(others))
    error = math.sqrt(pooled * (1 - pooled) * (1 / len(after) + 1 / len(others)))
    extra = max(rate - usual, 0) * len(after)
    each = after.filter("repeated").select(pl.col("cost_usd").mean()).item()
    return Rework(
        steps=steps,
        calls_after=len(after),
        rate_after=rate,
        rate_otherwise=usual,
        is_clear=rate - usual > _CLEAR_Z * error,
        extra_calls=extra,
        cost_usd=each and each * extra,
    )


def repeats_by_step(calls: pl.DataFrame, steps: int = 12) -> pl.DataFrame:
    """The repeated share of tool calls at each of the first steps after a compaction."""
    return (
        calls.drop_nulls("repeated")
        .filter(pl.col("steps_since") <= steps)
        .group_by("steps_since")
        .agg(calls=pl.len(), rate=pl.col("repeated").mean())
        .sort("steps_since")
    )


def undercount_output(tasks: pl.DataFrame) -> bool:
    """Whether so many calls give an impossibly small output that none of the counts can be relied on."""
    undercounted, calls = tasks.select("undercounted_calls", "llm_calls").sum().row(0)
    return bool(undercounted > _MAX_UNDERCOUNTED_SHARE * calls)


def _misses(tables: Tables) -> list[Misses]:
    causes = (
        tables.steps.drop_nulls("miss_cause")
        .group_by("miss_cause")
        .agg(pl.len(), pl.col("missed_tokens").sum(), known_sum("miss_cost_usd"))
        .sort("missed_tokens", "miss_cause", descending=True)
    )
    return [Misses(*row) for row in causes.iter_rows()]


def broken_calls(tables: Tables) -> pl.DataFrame:
    """Requests refused for a split tool call, each with the `kind` of the compaction before it, if any."""
    broken = tables.calls.filter(pl.col("error_kind") == "broken_conversation").select(*THREAD, "after_step")
    if broken.is_empty():
        return broken.with_columns(kind=pl.lit(None, pl.String))
    return broken.sort("after_step").join_asof(
        tables.compactions.select(*THREAD, "after_step", "kind").sort("after_step"),
        on="after_step",
        by=THREAD,
        check_sortedness=False,
    )


def _kinds(tables: Tables) -> list[Kind]:
    if tables.compactions.is_empty() and tables.failed_compactions.is_empty():
        return []
    medians = ("freed_tokens", "cost_usd", "pause_seconds", "payback_steps", "rewrite_cost_usd")
    counts = ("fired", "failed", "broken")
    rows = pl.concat(
        [
            tables.compactions.select("kind", *medians, fired=1),
            tables.failed_compactions.select("kind", failed=1),
            broken_calls(tables).drop_nulls("kind").select("kind", broken=1),
        ],
        how="diagonal",
    )
    kinds = rows.group_by("kind").agg(pl.col(counts).sum(), pl.col(medians).median()).sort("kind")
    return [Kind(*row) for row in kinds.select("kind", *counts, *medians).iter_rows()]


def _tools(calls: pl.DataFrame) -> list[ToolLoad]:
    tools = (
        calls.group_by(pl.col("tool").fill_null("unnamed"))
        .agg(pl.len(), pl.col("tokens").sum(), known_sum("carry_cost_usd"))
        .filter(pl.col("tokens") > 0)
        .select(
            "tool",
            "len",
            "tokens",
            (pl.col("tokens") / pl.col("tokens").sum()).alias("share"),
            "carry_cost_usd",
        )
        .sort("tokens", "tool", descending=True)
    )
    return [ToolLoad(*row) for row in tools.head(_TOP_TOOLS).iter_rows()]


def _subagents(tables: Tables) -> SubAgents | None:
    """A sub-agent explores what its context grows by, and hands back its last reply."""
    if not tables.tasks["subagent_runs"].sum():
        return None
    context = pl.col("context_tokens").drop_nulls()
    runs = (
        tables.steps.filter(~IS_MAIN)
        .group_by(THREAD)
        .agg(
            known_sum("cost_usd"),
            explored=pl.when(context.len() > 0).then(context.diff().clip(0).sum()),
            returned=pl.when(not undercount_output(tables.tasks)).then(pl.col("reply_tokens").last()),
        )
    )
    totals = runs.select(pl.len(), *map(known_sum, ("explored", "returned", "cost_usd")))
    return SubAgents(*totals.row(0)) if len(runs) else None
