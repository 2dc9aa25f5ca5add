"""The alert rules. Each is a function from the evidence on one agent to a finding, or None."""

from collections.abc import Callable, Iterator

from sawtooth_analysis.advice.alerts import content, decided, usage
from sawtooth_analysis.advice.alerts.evidence import MAX_TASK_IDS, Alert, Evidence, Finding
from sawtooth_analysis.advice.decision import Severity

__all__ = ["RULES", "SEVERITIES", "Alert", "Evidence", "Severity", "find_alerts", "no_data"]

SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")


RULES: tuple[Callable[[Evidence], Finding | None], ...] = (
    decided.success_drop,
    decided.trigger_too_high,
    decided.trigger_too_low,
    decided.tasks_fail,
    usage.broken_conversation,
    content.dropped_instruction,
    content.summary_drift,
    usage.compaction_failed,
    usage.rework_after_compaction,
    usage.ineffective_compaction,
    usage.cache_share_drop,
    usage.missing_usage,
    decided.cheaper_trigger,
    content.stale_tool_output,
    usage.long_tasks_fail,
)


def find_alerts(evidence: Evidence) -> Iterator[Alert]:
    for rule in RULES:
        if finding := rule(evidence):
            counts = finding.rows.group_by("task_id", maintain_order=True).len()
            yield Alert(
                rule=rule.__name__,
                severity=finding.severity,
                agent=evidence.agent.name,
                model=evidence.agent.model,
                reasons=finding.reasons,
                facts=finding.facts,
                task_ids=counts.sort("len", descending=True, maintain_order=True)["task_id"]
                .head(MAX_TASK_IDS)
                .to_list(),
            )


def no_data(agent: str | None, severity: Severity = "warning", **facts: object) -> Alert:
    return Alert(rule="no_data", severity=severity, agent=agent, facts=facts)
