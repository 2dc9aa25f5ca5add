"""The alerts that announce a decision, or a fault of the trigger. Their remedy is always the decision."""

import polars as pl
from msgspec.structs import replace

from sawtooth_analysis.advice.agent import Fault
from sawtooth_analysis.advice.alerts.evidence import Evidence, Finding
from sawtooth_analysis.advice.decision import Severity


def success_drop(evidence: Evidence) -> Finding | None:
    """It is raised even where the decision is about a graver fault."""
    decision, over_time = evidence.decision, evidence.setting.over_time
    if not evidence.is_leader:
        return None
    if decision.versus and decision.versus.judged.success.is_clear and decision.action != "investigate":
        versus, reason = decision.versus, "trial" if decision.versus is decision.trial else "change"
    elif over_time and over_time.judged.success.verdict == "worse":
        versus, reason = over_time, "period"
    else:
        return None
    failed = evidence.setting.set_ups.tasks.filter(~pl.col("success")).reverse()
    return Finding("critical", failed, [reason], versus=versus, decision=decision)


def trigger_too_high(evidence: Evidence) -> Finding | None:
    beside = evidence.setting.beside if evidence.is_leader else []
    agent = next((agent for agent in (evidence.agent, *beside) if agent.too_high), evidence.agent)
    if not (fault := _with_trial(evidence, agent.too_high, is_lower=False)):
        return None
    tasks = agent.tables.tasks.sort(pl.col("success").fill_null(True), -pl.col("peak_context_tokens"), nulls_last=True)
    rows = pl.concat([agent.overflows.select("task_id"), tasks.select("task_id")])
    return _finding(evidence, fault, rows, is_second=agent is not evidence.agent)


def trigger_too_low(evidence: Evidence) -> Finding | None:
    fault = _with_trial(evidence, evidence.agent.too_low, is_lower=True)
    return _finding(evidence, fault, evidence.agent.tables.compactions, is_second=False) if fault else None


def _with_trial(evidence: Evidence, fault: Fault | None, *, is_lower: bool) -> Fault | None:
    """Adds the reason `trial` where today's trigger is the arm that lost one on success."""
    decision, agent = evidence.decision, evidence.agent
    trial = decision.trial
    has_lost = trial and decision.versus is trial and decision.reason == "success" and decision.moves_trigger
    if not (evidence.is_leader and trial and has_lost and (trial.loser is trial.after) == is_lower):
        return fault
    fault = fault or Fault(
        trigger_is="low" if is_lower else "high", reasons=[], policy=agent.policy, tasks=len(agent.tables.tasks)
    )
    return replace(fault, reasons=["trial", *fault.reasons])


def _finding(evidence: Evidence, fault: Fault, rows: pl.DataFrame, *, is_second: bool) -> Finding:
    severity: Severity = "critical" if fault.is_critical else "warning"
    return Finding(severity, rows, fault.reasons, fault=fault, is_second=is_second, decision=evidence.decision)


def tasks_fail(evidence: Evidence) -> Finding | None:
    decision = evidence.decision
    if not (decision.failing and decision.failing.model == evidence.agent.model):
        return None
    return Finding("warning", evidence.agent.tables.tasks.filter(~pl.col("success")).reverse(), decision=decision)


def cheaper_trigger(evidence: Evidence) -> Finding | None:
    decision = evidence.decision
    least_usd = evidence.limits.saving_share * (decision.advice.actual_cost_usd or 0)
    if not (evidence.is_leader and decision.saving_usd and decision.saving_usd >= least_usd):
        return None
    return Finding("info", evidence.setting.tasks.sort("cost_usd", descending=True, nulls_last=True), decision=decision)
