"""Where the money goes that need not: work redone, cache misses, and tool output that is carried along."""

import math

import msgspec
import polars as pl

from sawtooth_analysis.columns import IS_MAIN, THREAD, known_sum, known_total
from sawtooth_analysis.tables import Tables

_MIN_CALLS = 20  # on each side of the comparison
_CLEAR_Z = 2.33
_TOP_TOOLS = 15
_MAX_UNDERCOUNTED_SHARE = 0.05
_TOOL = pl.col("tool").fill_null("unnamed")
_LOAD = pl.len(), pl.col("tokens").sum(), known_sum("carry_cost_usd")


class Rework(msgspec.Struct, frozen=True, kw_only=True):
    """Redundant tool calls in the first steps after a compaction, against the same agent's other steps."""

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
    redundant: int
    cost_usd: float | None


class Repeats(msgspec.Struct, frozen=True):
    """All repeated tool calls. Only the redundant ones are priced, and rework is a part of those."""

    calls: int  # that show their arguments
    repeated: int
    redundant: int
    priced: int  # of the redundant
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


def weighed(calls: pl.DataFrame) -> pl.DataFrame:
    """The tool calls that belong to a step."""
    return calls.drop_nulls("step") if calls["step"].has_nulls() else calls


def find_waste(tables: Tables, rework_steps: int) -> Waste:
    calls = weighed(tables.tool_calls)
    return Waste(
        repeats(tables.tool_calls),
        rework(calls, rework_steps),
        _misses(tables),
        compaction_kinds(tables),
        _tools(calls),
        subagents(tables),
    )


def repeats(calls: pl.DataFrame) -> Repeats | None:
    """None if no call shows its arguments. A call outside any step counts, but has no cost."""
    if not calls["repeated"].count():
        return None
    cost = pl.col("cost_usd").filter("redundant")
    tools = calls.group_by(_TOOL).agg(
        pl.col("repeated").count().alias("calls"),
        pl.col("repeated", "redundant").sum(),
        pl.when(cost.count() > 0).then(cost.sum()),
    )
    found = [RepeatedTool(*row) for row in tools.rows() if row[2]]
    found.sort(key=lambda own: (own.cost_usd is not None, own.cost_usd or 0, own.repeated, own.tool), reverse=True)
    costs = calls["cost_usd"].filter(calls["redundant"])
    total = known_total(costs)
    repeated = calls["repeated"]
    return Repeats(repeated.count(), int(repeated.sum()), len(costs), costs.count(), total, found[:_TOP_TOOLS])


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
    repeats, usual_repeats = int(after["redundant"].sum()), int(others["redundant"].sum())
    rate, usual = repeats / len(after), usual_repeats / len(others)
    pooled = (repeats + usual_repeats) / (len(after) + len(others))
    error = math.sqrt(pooled * (1 - pooled) * (1 / len(after) + 1 / len(others)))
    extra = max(rate - usual, 0) * len(after)
    each = after.filter("redundant").select(pl.col("cost_usd").mean()).item()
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
    """The redundant share of tool calls at each of the first steps after a compaction."""
    return (
        calls.drop_nulls("repeated")
        .filter(pl.col("steps_since") <= steps)
        .group_by("steps_since")
        .agg(calls=pl.len(), rate=pl.col("redundant").mean())
        .sort("steps_since")
    )


def undercount_output(tasks: pl.DataFrame) -> bool:
    """Whether so many calls give an impossibly small output that none of the counts can be relied on."""
    return tasks["undercounted_calls"].sum() > _MAX_UNDERCOUNTED_SHARE * int(tasks["llm_calls"].sum())


def _misses(tables: Tables) -> list[Misses]:
    """The ledger's rows by cause, with the steps and tokens behind them."""
    if not tables.steps["miss_cause"].count():
        return []
    steps = tables.steps["miss_cause", "missed_tokens", "miss_cost_usd", "uses_cache"].filter("uses_cache")
    causes = steps.group_by("miss_cause").agg(pl.len(), pl.col("missed_tokens").sum(), known_sum("miss_cost_usd"))
    misses = (Misses(*row) for row in causes.rows() if row[0])
    return sorted(misses, key=lambda miss: (miss.tokens, miss.cause), reverse=True)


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


def compaction_kinds(tables: Tables) -> list[Kind]:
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
    tools = calls["tool", "tokens", "carry_cost_usd"].group_by(_TOOL).agg(_LOAD)
    total = tools["tokens"].sum()
    loads = (ToolLoad(tool, count, size, size / total, cost) for tool, count, size, cost in tools.rows() if size > 0)
    return sorted(loads, key=lambda load: (load.tokens, load.tool), reverse=True)[:_TOP_TOOLS]


def subagents(tables: Tables) -> SubAgents | None:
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
