"""The rules that need only token counts, tool calls and errors."""

import polars as pl

from sawtooth_analysis.advice import waste
from sawtooth_analysis.advice.alerts.evidence import OBSERVATIONAL, Evidence, Finding, Severity
from sawtooth_analysis.advice.intervals import difference, ratio
from sawtooth_analysis.words import counted, dollars, percent, tokens


def trigger_too_high(evidence: Evidence) -> Finding | None:
    agent = evidence.agent
    if not (reasons := agent.too_high):
        return None
    policy, tables = agent.policy, agent.tables
    trigger = max(policy.trigger_tokens or 0, policy.observed_trigger_tokens or 0)
    size = trigger or policy.peak_context_tokens
    if trigger:
        where = f"It fires at about {tokens(size)} tokens"
    else:
        state = "Compaction fires at no one size" if policy.trigger_source == "irregular" else "Nothing compacts"
        where = f"{state}, and the context reaches {tokens(size)} tokens" if size else state
    if size and policy.window_tokens:
        where += f", {percent(size / policy.window_tokens)} of the {tokens(policy.window_tokens)} window"
    refused = [
        counted(count, noun)
        for count, noun in (
            (len(agent.overflows.filter(role="step")), "request"),
            (len(tables.failed_compactions.filter(error_kind="overflow")), "compaction"),
        )
        if count
    ]
    lines = [
        f"{where}.",
        f"{' and '.join(refused)} overflowed, in {counted(len(tables.tasks), 'task')}." if refused else None,
        f"{agent.success_test.message} {OBSERVATIONAL}" if "success" in reasons else None,
    ]
    largest = tables.tasks.sort(pl.col("success").fill_null(True), -pl.col("peak_context_tokens"), nulls_last=True)
    rows = pl.concat([agent.overflows.select("task_id"), largest.select("task_id")])
    title = (
        "the compaction trigger is too high" if len(tables.compactions) or trigger else "the context needs compaction"
    )
    return Finding(
        "warning" if reasons == ["headroom"] else "critical", title, lines + _advice(evidence), rows, reasons
    )


def trigger_too_low(evidence: Evidence) -> Finding | None:
    agent = evidence.agent
    if not (reasons := agent.too_low):
        return None
    policy = agent.policy
    gap = agent.steps_between_compactions.to_frame().select(pl.first().median()).item()
    lines = [
        f"It fires at about {tokens(policy.fires_at)} tokens and leaves {tokens(policy.floor_tokens)}."
        if policy.fires_at
        else None,
        f"Compactions come every {counted(gap, 'step')}." if "thrashing" in reasons else None,
        f"{agent.success_test.message} {OBSERVATIONAL}" if "success" in reasons else None,
    ]
    advice: list[str | None] = ["The trigger cannot go higher, so make each compaction leave less."]
    lines += advice if agent.too_high else _advice(evidence)
    severity: Severity = "critical" if "success" in reasons else "warning"
    return Finding(severity, "the compaction trigger is too low", lines, agent.tables.compactions, reasons)


def _advice(evidence: Evidence) -> list[str | None]:
    return [evidence.advice.message, evidence.advice.setting]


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
    lines: list[str | None] = [
        f"Of the half with the largest contexts, {percent(large)} of tasks succeed; of the rest, {percent(small)}.",
        test.message,
        "Task length explains it, so the trigger is not to blame. Look at what makes these tasks hard."
        if test.status == "tested"
        else "To find out, try a lower trigger on part of the traffic and compare.",
    ]
    return Finding("info", "long tasks fail more", lines, tasks.filter(~pl.col("success")))


def cheaper_trigger(evidence: Evidence) -> Finding | None:
    agent, advice = evidence.agent, evidence.advice
    if not advice.change or not advice.saving_usd or not advice.actual_cost_usd:
        return None
    if advice.saving_usd < evidence.limits.saving_share * advice.actual_cost_usd:
        return None
    # The alert on the trigger itself gives the advice.
    advice_lines = [] if agent.too_high or agent.too_low else _advice(evidence)
    share = percent(advice.saving_usd / advice.actual_cost_usd)
    lines = [
        f"Replayed at {tokens(advice.trigger_tokens)}, these tasks cost {share} less.",
        *advice_lines,
        *advice.assumptions[1:],
    ]
    dearest = agent.tables.tasks.sort("cost_usd", descending=True, nulls_last=True)
    return Finding("info", "another trigger would be cheaper", lines, dearest)


def rework_after_compaction(evidence: Evidence) -> Finding | None:
    agent, limits = evidence.agent, evidence.limits
    rework = agent.waste.rework
    if not (rework and rework.is_clear and len(agent.tables.compactions) >= limits.min_compactions):
        return None
    if rework.rate_after - rework.rate_otherwise < limits.rework_rise:
        return None
    cost = f", which cost {dollars(rework.cost_usd)}" if rework.cost_usd else ""
    lines: list[str | None] = [
        f"In the {counted(rework.steps, 'step')} after a compaction, {percent(rework.rate_after)} of tool calls"
        f" repeat an earlier one, against {percent(rework.rate_otherwise)} otherwise.",
        f"That is about {counted(rework.extra_calls, 'extra call')}{cost}.",
        "Have the summary say what was read and found, keep more recent steps, or compact less often.",
    ]
    repeats = agent.tool_calls.filter("repeated", pl.col("steps_since") <= rework.steps)
    return Finding("warning", "work is redone after compactions", lines, repeats)


def compaction_failed(evidence: Evidence) -> Finding | None:
    tables = evidence.agent.tables
    failed = tables.failed_compactions
    if failed.is_empty():
        return None
    attempts = pl.concat(
        frame.select("task_id", "thread", "after_step") for frame in (failed, tables.compactions)
    ).n_unique()
    errors = failed["error"].drop_nulls()
    overflowed = (failed["error_kind"] == "overflow").any()
    lines = [
        f"{len(failed):,} of {counted(attempts, 'compaction')} met an error.",
        f"For example: {' '.join(errors[0].split())}" if len(errors) else None,
        "Lower the trigger, so that the summariser's request fits."
        if overflowed
        else "Retry the summariser, and fall back on truncation.",
    ]
    return Finding("warning", "compactions fail", lines, failed)


def ineffective_compaction(evidence: Evidence) -> Finding | None:
    limits = evidence.limits
    compactions = evidence.agent.tables.compactions.drop_nulls("freed_tokens")
    # A small edit that needs no summariser may still pay, so it counts only if it lasts too briefly for that.
    lasted = pl.col("after_step").shift(-1).over("task_id", "thread") - pl.col("after_step")
    frees_little = pl.col("freed_tokens") < limits.min_freed_share * pl.col("tokens_before")
    poor = compactions.filter(frees_little, (pl.col("kind") == "summary") | (pl.col("payback_steps") > lasted))
    if len(compactions) < limits.min_compactions or len(poor) < len(compactions) / 4:
        return None
    cost = f" They cost {dollars(float(poor['cost_usd'].sum()))}." if poor["cost_usd"].count() else ""
    lines: list[str | None] = [
        f"{len(poor):,} of {counted(len(compactions), 'compaction')} freed less than {percent(limits.min_freed_share)}"
        f" of the context.{cost}",
        "Keep fewer recent messages, cap the size of tool results, or raise the trigger.",
    ]
    return Finding("warning", "compactions free too little", lines, poor)


def cache_share_drop(evidence: Evidence) -> Finding | None:
    sides = (evidence.earlier, evidence.recent)
    before, after = (ratio(tasks, pl.col("cache_read_tokens"), pl.col("input_tokens")) for tasks in sides)
    interval = difference(before, after)
    if before.value is None or after.value is None or min(before.tasks, after.tasks) < evidence.limits.min_tasks:
        return None
    if interval is None or interval[1] >= 0 or before.value - after.value < evidence.limits.cache_drop:
        return None
    lines: list[str | None] = [
        f"{percent(after.value)} of input came from the cache in the last {counted(after.tasks, 'task')}, against"
        f" {percent(before.value)} in the period before.",
        "Look for something new that varies at the start of the prompt, such as a timestamp or the order of tools.",
    ]
    return Finding("warning", "the cached share fell", lines, evidence.recent.sort("cached_share", nulls_last=True))


def broken_conversation(evidence: Evidence) -> Finding | None:
    broken = waste.broken_calls(evidence.agent.tables)
    if broken.is_empty():
        return None
    kinds = broken.drop_nulls("kind").group_by("kind").len().sort("kind")
    lines = [
        f"The provider refused {counted(len(broken), 'request')} for a tool call or result without its partner.",
        *(f"{count:,} came after a compaction of kind {kind}." for kind, count in kinds.iter_rows()),
        "Cut the history only between a tool result and the next message.",
    ]
    return Finding("critical", "the history is cut inside a tool call", [*lines], broken)


def missing_usage(evidence: Evidence) -> Finding | None:
    answered = evidence.agent.tables.calls.filter(~pl.col("failed"))
    blind = answered.filter(pl.col("context_tokens").is_null())
    if len(answered) and len(blind) <= evidence.limits.missing_usage_share * len(answered):
        return None
    lines: list[str | None] = [
        f"{len(blind):,} of {counted(len(answered), 'model call')} do not give their size, so cost, peaks and"
        " compactions may be too low."
        if len(answered)
        else "No model call that succeeded was traced.",
        "Run `sawtooth doctor` for the setting that fixes it.",
    ]
    return Finding("warning", "token counts are missing", lines, blind)
