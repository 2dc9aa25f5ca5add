"""The rules that need only token counts, tool calls and errors."""

import polars as pl

from sawtooth_analysis.advice import waste
from sawtooth_analysis.advice.alerts.evidence import Evidence, Finding
from sawtooth_analysis.advice.comparison.metrics import compare_metric
from sawtooth_analysis.columns import known_sum


def long_tasks_fail(evidence: Evidence) -> Finding | None:
    agent = evidence.agent
    test = agent.success_test
    if not test.falls_with_context or any(fault and fault.harm for fault in (agent.too_high, agent.too_low)):
        return None
    tasks = agent.tables.tasks.drop_nulls(("success", "peak_context_tokens")).sort(
        "peak_context_tokens", descending=True
    )
    large, small = (
        part.select(pl.col("success").mean()).item() for part in (tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :])
    )
    return Finding("info", tasks.filter(~pl.col("success")), large=large, small=small, test=test)


def rework_after_compaction(evidence: Evidence) -> Finding | None:
    agent, limits = evidence.agent, evidence.limits
    rework = agent.rework
    if not (rework and rework.is_clear and len(agent.tables.compactions) >= limits.min_compactions):
        return None
    if rework.rate_after - rework.rate_otherwise < limits.rework_rise:
        return None
    redone = agent.tool_calls.filter("redundant", pl.col("steps_since") <= rework.steps)
    return Finding("warning", redone, rework=rework)


def compaction_failed(evidence: Evidence) -> Finding | None:
    tables = evidence.agent.tables
    failed = tables.failed_compactions
    if failed.is_empty():
        return None
    attempts = pl.concat(
        frame.select("task_id", "thread", "after_step") for frame in (failed, tables.compactions)
    ).n_unique()
    example = failed["error"].drop_nulls().first()
    overflowed = (failed["error_kind"] == "overflow").any()
    return Finding("warning", failed, failed=len(failed), attempts=attempts, example=example, overflowed=overflowed)


def ineffective_compaction(evidence: Evidence) -> Finding | None:
    limits = evidence.limits
    if evidence.agent.tables.compactions["freed_tokens"].count() < limits.min_compactions:
        return None
    compactions = evidence.agent.tables.compactions.drop_nulls("freed_tokens")
    # A small edit that needs no summariser may still pay, so it counts only if it lasts too briefly for that.
    lasted = pl.col("after_step").shift(-1).over("task_id", "thread") - pl.col("after_step")
    frees_little = pl.col("freed_tokens") < limits.min_freed_share * pl.col("tokens_before")
    poor = compactions.filter(frees_little, (pl.col("kind") == "summary") | (pl.col("payback_steps") > lasted))
    if len(poor) < len(compactions) / 4:
        return None
    cost = poor.select(known_sum("cost_usd")).item()
    return Finding("warning", poor, poor=len(poor), total=len(compactions), share=limits.min_freed_share, cost_usd=cost)


def cache_share_drop(evidence: Evidence) -> Finding | None:
    limits, periods = evidence.limits, evidence.setting.periods
    if min(map(len, periods)) < limits.min_tasks:
        return None
    sides = [tasks.filter(pl.col("model").eq_missing(evidence.agent.model)) for tasks in periods]
    change = compare_metric("cached_share", sides)
    if change.before is None or change.after is None or min(change.tasks_before, change.tasks_after) < limits.min_tasks:
        return None
    if (change.high or 0) >= 0 or change.before - change.after < limits.cache_drop:
        return None
    worst = sides[1].sort("cached_share", nulls_last=True)
    return Finding("warning", worst, before=change.before, after=change.after, tasks=change.tasks_after)


def broken_conversation(evidence: Evidence) -> Finding | None:
    tables = evidence.agent.tables
    if not tables.calls["error_kind"].count() or (broken := waste.broken_calls(tables)).is_empty():
        return None
    kinds = broken.drop_nulls("kind").group_by("kind").len().sort("kind")
    return Finding("critical", broken, requests=len(broken), by_kind=dict(kinds.iter_rows()))


def missing_usage(evidence: Evidence) -> Finding | None:
    calls = evidence.agent.tables.calls
    sizes = calls["context_tokens"].filter(~calls["failed"] & ~calls["is_set_aside"])
    if len(sizes) and sizes.null_count() <= evidence.limits.missing_usage_share * len(sizes):
        return None
    blind = calls.filter(~pl.col("failed"), ~pl.col("is_set_aside"), pl.col("context_tokens").is_null())
    return Finding("warning", blind, missing=len(blind), calls=len(sizes))
