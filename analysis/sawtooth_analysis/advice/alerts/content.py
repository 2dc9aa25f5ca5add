"""The rules that need captured content. Losing raw tool output is what compaction is for, so loss alone is no alert."""

import math
from statistics import NormalDist

import polars as pl

from sawtooth_analysis.advice import waste
from sawtooth_analysis.advice.alerts.evidence import Evidence, Finding
from sawtooth_analysis.columns import IS_MAIN, THREAD

_MIN_STALE_TOKENS = 2_000  # less is not worth a rewrite of the cache
_MIN_KEPT_DIFFERENCE = 0.05
_KEPT = pl.col("identifiers_kept_share")


def dropped_instruction(evidence: Evidence) -> Finding | None:
    tables = evidence.agent.tables
    if tables.compactions["instruction_kept"].all():
        return None
    dropped = tables.compactions.filter(~pl.col("instruction_kept")).unique(THREAD, keep="first", maintain_order=True)
    step = dropped.select(pl.col("after_step").median()).item()
    tasks, compacted = dropped["task_id"].n_unique(), tables.compactions["task_id"].n_unique()
    return Finding("warning", dropped, tasks=tasks, compacted=compacted, step=step)


def summary_drift(evidence: Evidence) -> Finding | None:
    if not evidence.agent.tables.compactions["identifiers_kept_share"].count():
        return None
    summaries = evidence.agent.tables.compactions.filter(_KEPT.is_not_null(), kind="summary")
    if len(summaries) < evidence.limits.min_compactions:
        return None
    agent, limit, kept = evidence.agent, evidence.limits.drift_share, summaries.select(_KEPT.median()).item()
    rework, compactions_harm = _rework(evidence, summaries), bool(agent.too_low and agent.too_low.harm) and kept < limit
    by_outcome = None if compactions_harm else _kept_by_outcome(evidence, summaries)
    harms = {"rework": rework, "failure": compactions_harm or by_outcome}
    if not (reasons := [reason for reason, holds in harms.items() if holds]):
        return None
    return Finding(
        "warning",
        summaries.sort(_KEPT, maintain_order=True).unique("task_id", keep="first", maintain_order=True),
        reasons,
        summaries=len(summaries),
        kept=kept,
        limit=limit,
        rework=rework,
        compactions_harm=compactions_harm,
        by_outcome=by_outcome,
    )


def _rework(evidence: Evidence, summaries: pl.DataFrame) -> waste.Rework | None:
    limits, since = evidence.limits, pl.col("steps_since")
    lossy = summaries.filter(limits.drift_share > _KEPT).select(*THREAD, "after_step", is_lossy=True)
    calls = (
        evidence.agent.tool_calls.with_columns(after_step=pl.col("step") - since)
        .join(lossy, on=(*THREAD, "after_step"), how="left")
        .filter(pl.col("is_lossy") | (since > limits.rework_steps).fill_null(True))
    )
    rework = waste.rework(calls, limits.rework_steps)
    is_harm = rework and rework.is_clear and rework.rate_after - rework.rate_otherwise >= limits.rework_rise
    return rework if is_harm else None


def _kept_by_outcome(evidence: Evidence, summaries: pl.DataFrame) -> tuple[float, float] | None:
    """The share kept in tasks that failed and in those that succeeded, if the first is clearly lower."""
    agent, limits = evidence.agent, evidence.limits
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
        or NormalDist().cdf(-covariance / math.sqrt(variance)) > limits.significance
    ):
        return None
    return bad, good


def stale_tool_output(evidence: Evidence) -> Finding | None:
    if evidence.agent.tables.composition.is_empty():
        return None
    limits, stale = evidence.limits, pl.col("stale_tokens")
    # Every context is stale at the tip of a tooth. Tasks end anywhere on one, unless nothing ever clears it.
    steps = evidence.agent.tables.composition.filter(IS_MAIN).drop_nulls("stale_tokens")
    ends = steps.unique("task_id", keep="last", maintain_order=True)
    share, size = ends.select(share=(stale / pl.col("context_tokens")).median(), size=stale.median()).row(0)
    if share is None or share <= limits.stale_share or size < _MIN_STALE_TOKENS:
        return None
    worst = ends.sort(-stale, "task_id")
    return Finding("info", worst, steps=limits.stale_steps, share=share, size=size, tasks=len(ends))
