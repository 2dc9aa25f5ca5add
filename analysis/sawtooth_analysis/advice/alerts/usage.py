"""The rules that need only token counts, tool calls and errors."""

from datetime import timedelta

import polars as pl

from sawtooth_analysis.advice import waste
from sawtooth_analysis.advice.alerts.evidence import Evidence, Finding
from sawtooth_analysis.advice.comparison.intervals import difference, ratio
from sawtooth_analysis.columns import known_sum

_USUAL_PERIOD = timedelta(days=7)


def trigger_too_high(evidence: Evidence) -> Finding | None:
    agent = next((agent for agent in (evidence.agent, *evidence.beside) if agent.too_high), None)
    if evidence.is_replaced or agent is None:
        return None
    policy, tables, reasons = agent.policy, agent.tables, agent.too_high
    largest = tables.tasks.sort(pl.col("success").fill_null(True), -pl.col("peak_context_tokens"), nulls_last=True)
    return Finding(
        "warning" if reasons == ["headroom"] else "critical",
        pl.concat([agent.overflows.select("task_id"), largest.select("task_id")]),
        reasons,
        policy=policy,
        compacts=bool(len(tables.compactions) or policy.fires_at),
        requests=len(agent.overflows.filter(role="step")),
        compactions=len(tables.failed_compactions.filter(error_kind="overflow")),
        tasks=len(tables.tasks),
        harm=agent.success_test if "success" in reasons else None,
        trial=agent.trial if "trial" in reasons else None,
        advice=evidence.advice if agent is evidence.agent else None,
    )


def trigger_too_low(evidence: Evidence) -> Finding | None:
    agent = evidence.agent
    if evidence.is_replaced or not (reasons := agent.too_low):
        return None
    gap = (
        agent.steps_between_compactions(with_clearing=not agent.compacts_often())
        .to_frame()
        .select(pl.first().median())
        .item()
    )
    return Finding(
        "warning" if reasons == ["thrashing"] else "critical",
        agent.tables.compactions,
        reasons,
        policy=agent.policy,
        steps_apart=gap if "thrashing" in reasons else None,
        harm=agent.success_test if "success" in reasons else None,
        trial=agent.trial if "trial" in reasons else None,
        advice=None if agent.too_high else evidence.advice,
    )


def long_tasks_fail(evidence: Evidence) -> Finding | None:
    agent = evidence.agent
    test = agent.success_test
    if not test.falls_with_context or "success" in agent.too_high + agent.too_low:
        return None
    tasks = agent.tables.tasks.drop_nulls(("success", "peak_context_tokens")).sort(
        "peak_context_tokens", descending=True
    )
    large, small = (
        part.select(pl.col("success").mean()).item() for part in (tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :])
    )
    return Finding("info", tasks.filter(~pl.col("success")), large=large, small=small, test=test)


def cheaper_trigger(evidence: Evidence) -> Finding | None:
    agent, advice = evidence.agent, evidence.advice
    # Once for each setting.
    if agent.model != advice.models[0] or not advice.saving_usd or not advice.actual_cost_usd:
        return None
    if advice.saving_usd < evidence.limits.saving_share * advice.actual_cost_usd:
        return None
    dearest = agent.tables.tasks.sort("cost_usd", descending=True, nulls_last=True)
    share = advice.saving_usd / advice.actual_cost_usd
    return Finding("info", dearest, share=share, advice=advice, is_at_fault=bool(agent.too_high or agent.too_low))


def rework_after_compaction(evidence: Evidence) -> Finding | None:
    agent, limits = evidence.agent, evidence.limits
    rework = agent.waste.rework
    if not (rework and rework.is_clear and len(agent.tables.compactions) >= limits.min_compactions):
        return None
    if rework.rate_after - rework.rate_otherwise < limits.rework_rise:
        return None
    return Finding("warning", agent.tool_calls.filter("repeated", pl.col("steps_since") <= rework.steps), rework=rework)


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
    if len(evidence.tasks) < evidence.limits.min_tasks:
        return None
    sides = _last_two_periods(evidence.tasks) if evidence.earlier is None else (evidence.earlier, evidence.tasks)
    before, after = (ratio(tasks, "cache_read_tokens", "input_tokens") for tasks in sides)
    interval = difference(before, after)
    if before.value is None or after.value is None or min(before.tasks, after.tasks) < evidence.limits.min_tasks:
        return None
    if interval is None or interval[1] >= 0 or before.value - after.value < evidence.limits.cache_drop:
        return None
    worst = sides[1].sort("cached_share", nulls_last=True)
    return Finding("warning", worst, before=before.value, after=after.value, tasks=after.tasks)


def _last_two_periods(tasks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A report on all the data has no period before it, so its last week is held against the one before."""
    ended = pl.col("ended_at")
    first, last = tasks.select(first=ended.min(), last=ended.max()).row(0)
    length = min(_USUAL_PERIOD, (last - first) / 2)
    return tasks.filter(ended.is_between(last - 2 * length, last - length)), tasks.filter(ended > last - length)


def broken_conversation(evidence: Evidence) -> Finding | None:
    tables = evidence.agent.tables
    if not tables.calls["error_kind"].count() or (broken := waste.broken_calls(tables)).is_empty():
        return None
    kinds = broken.drop_nulls("kind").group_by("kind").len().sort("kind")
    return Finding("critical", broken, requests=len(broken), by_kind=dict(kinds.iter_rows()))


def missing_usage(evidence: Evidence) -> Finding | None:
    calls = evidence.agent.tables.calls
    sizes = calls["context_tokens"].filter(~calls["failed"])  # of those that were answered
    if len(sizes) and sizes.null_count() <= evidence.limits.missing_usage_share * len(sizes):
        return None
    blind = calls.filter(~pl.col("failed"), pl.col("context_tokens").is_null())
    return Finding("warning", blind, missing=len(blind), calls=len(sizes))
