"""The rules that need captured content. Losing raw tool output is what compaction is for, so loss alone is no alert."""

import math

import polars as pl
from scipy.special import ndtr

from sawtooth_analysis.advice import waste
from sawtooth_analysis.advice.alerts.evidence import OBSERVATIONAL, Evidence, Finding
from sawtooth_analysis.columns import IS_MAIN, THREAD
from sawtooth_analysis.words import counted, percent, tokens

_MIN_STALE_TOKENS = 2_000  # less is not worth a rewrite of the cache
_MIN_KEPT_DIFFERENCE = 0.05
_KEPT = pl.col("identifiers_kept_share")


def dropped_instruction(evidence: Evidence) -> Finding | None:
    tables = evidence.agent.tables
    dropped = tables.compactions.filter(~pl.col("instruction_kept")).unique(THREAD, keep="first", maintain_order=True)
    if dropped.is_empty():
        return None
    step = dropped.select(pl.col("after_step").median()).item()
    lines: list[str | None] = [
        f"In {dropped['task_id'].n_unique():,} of {counted(tables.compactions['task_id'].n_unique(), 'task')} that"
        f" compacted, the task statement was cut with no summary in its place, typically after step {step:,.0f}.",
        "Pin the first user message, so that no compaction removes it.",
    ]
    return Finding("warning", "compaction drops the instruction", lines, dropped)


def summary_drift(evidence: Evidence) -> Finding | None:
    summaries = evidence.agent.tables.compactions.filter(_KEPT.is_not_null(), kind="summary")
    if len(summaries) < evidence.limits.min_compactions:
        return None
    harms = {"rework": _rework(evidence, summaries), "failure": _failure(evidence, summaries)}
    if not (reasons := [reason for reason, line in harms.items() if line]):
        return None
    lines = [
        f"Over {counted(len(summaries), 'compaction')}, the median summary kept"
        f" {percent(summaries.select(_KEPT.median()).item())} of the identifiers, such as order numbers and paths.",
        *harms.values(),
        "Tell the summariser to keep identifiers word for word, or have the agent write them to notes.",
    ]
    worst = summaries.sort(_KEPT, maintain_order=True).unique("task_id", keep="first", maintain_order=True)
    return Finding("warning", "summaries lose what the agent needs", lines, worst, reasons)


def _rework(evidence: Evidence, summaries: pl.DataFrame) -> str | None:
    limits, since = evidence.limits, pl.col("steps_since")
    lossy = summaries.filter(limits.drift_share > _KEPT).select(*THREAD, "after_step", is_lossy=True)
    calls = (
        evidence.agent.tool_calls.with_columns(after_step=pl.col("step") - since)
        .join(lossy, on=(*THREAD, "after_step"), how="left")
        .filter(pl.col("is_lossy") | (since > limits.rework_steps).fill_null(True))
    )
    rework = waste.rework(calls, limits.rework_steps)
    if not (rework and rework.is_clear and rework.rate_after - rework.rate_otherwise >= limits.rework_rise):
        return None
    return (
        f"After those that kept under {percent(limits.drift_share)}, {percent(rework.rate_after)} of tool calls repeat"
        f" an earlier one, against {percent(rework.rate_otherwise)} otherwise."
    )


def _failure(evidence: Evidence, summaries: pl.DataFrame) -> str | None:
    agent, limits = evidence.agent, evidence.limits
    if "success" in agent.too_low and summaries.select(_KEPT.median()).item() < limits.drift_share:
        return f"Among tasks of like length, success falls with each compaction. {OBSERVATIONAL}"
    kept, success = pl.col("kept"), pl.col("success")
    tasks = (
        summaries.group_by("task_id")
        .agg(kept=_KEPT.mean())
        .join(agent.tables.tasks, on="task_id")
        .drop_nulls("success")
    )
    if min(tasks["success"].sum(), (~tasks["success"]).sum()) < limits.min_tasks:
        return None
    # Long tasks fail more and summarise more, so each is held only against tasks with as many compactions.
    x, y = kept - kept.mean(), success - success.mean()
    strata = tasks.group_by("compactions").agg(
        covariance=(x * y).sum(), variance=(x**2).sum() * (y**2).sum() / (pl.len() - 1).clip(1)
    )
    covariance, variance = strata.select(pl.col("covariance", "variance").sum()).row(0)
    good, bad = tasks.select(good=kept.filter(success).mean(), bad=kept.filter(~success).mean()).row(0)
    if (
        good - bad < _MIN_KEPT_DIFFERENCE
        or not variance
        or ndtr(-covariance / math.sqrt(variance)) > limits.significance
    ):
        return None
    return (
        f"They kept {percent(bad)} in tasks that failed, and {percent(good)} in tasks that succeeded. {OBSERVATIONAL}"
    )


def stale_tool_output(evidence: Evidence) -> Finding | None:
    limits, stale = evidence.limits, pl.col("stale_tokens")
    # Every context is stale at the tip of a tooth. Tasks end anywhere on one, unless nothing ever clears it.
    steps = evidence.agent.tables.composition.filter(IS_MAIN).drop_nulls("stale_tokens")
    ends = steps.unique("task_id", keep="last", maintain_order=True)
    share, size = ends.select(share=(stale / pl.col("context_tokens")).median(), size=stale.median()).row(0)
    if share is None or share <= limits.stale_share or size < _MIN_STALE_TOKENS:
        return None
    lines: list[str | None] = [
        f"At the end of the median task, tool results more than {counted(limits.stale_steps, 'step')} old are"
        f" {percent(share)} of the context, about {tokens(size)} tokens. That is over {counted(len(ends), 'task')}.",
        "Cap their size, or clear old ones. Clearing rewrites the cache, so price it first with"
        " `sawtooth whatif --keep-tool-results 3`.",
    ]
    return Finding("info", "old tool results fill the context", lines, ends.sort(-stale, "task_id"))
