"""The alert on single tasks. Unlike the rules, it also sees those that still run."""

from collections.abc import Iterable, Iterator

from sawtooth_analysis.advice.alerts.evidence import MAX_TASK_IDS, Alert
from sawtooth_analysis.advice.decision import Severity
from sawtooth_analysis.advice.runaways import Runaway

RUNAWAY_TASK = "runaway_task"


def severity_of(task: Runaway) -> Severity:
    return "critical" if task.running else "warning"


def runaway_alerts(tasks: Iterable[Runaway]) -> Iterator[Alert]:
    """One for each agent and model. Tasks that can still be stopped come first."""
    by_agent: dict[tuple[str, str | None], dict[str, Runaway]] = {}
    for task in sorted(tasks, key=lambda task: (not task.running, -(task.cost_usd or 0))):
        by_agent.setdefault((task.agent, task.model), {}).setdefault(task.task_id, task)
    for (agent, model), own in by_agent.items():
        yield Alert(
            rule=RUNAWAY_TASK,
            severity=severity_of(next(iter(own.values()))),
            agent=agent,
            model=model,
            reasons=sorted({reason for task in own.values() for reason in task.reasons}),
            facts={"tasks": list(own.values())},
            task_ids=list(own)[:MAX_TASK_IDS],
        )
