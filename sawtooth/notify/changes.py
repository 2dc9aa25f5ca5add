"""Which alerts are new, ongoing or resolved for a channel."""

from collections.abc import Collection
from dataclasses import dataclass

from sawtooth_analysis.advice.alerts import SEVERITIES, Severity
from sawtooth_analysis.advice.alerts.runaway import RUNAWAY_TASK
from sawtooth_analysis.advice.runaways import Runaway
from sawtooth_reports.message import Message
from sawtooth_reports.wording.alerts import WordedAlert


@dataclass(frozen=True)
class Changes:
    new: list[WordedAlert]  # or more severe than when last told
    ongoing: list[WordedAlert]
    resolved: list[WordedAlert]
    unjudged: list[WordedAlert]  # told before, of an agent that has no tasks now: silence resolves nothing

    @property
    def open(self) -> list[WordedAlert]:
        return self.new + self.ongoing + self.unjudged


def find_changes(
    message: Message, sent: list[WordedAlert], min_severity: Severity | None, unheard: Collection[Runaway]
) -> Changes:
    """An alert that was told stays ongoing until it is gone, even below `min_severity`.

    A runaway task is news once. That it has left the period resolves nothing, so that is not told.
    """
    changes = Changes([], [], [], [])
    earlier = {_identity(alert): alert for alert in sent if alert.rule != RUNAWAY_TASK}
    for alert in message.alerts:
        rank, was = SEVERITIES.index(alert.severity), earlier.pop(_identity(alert), None)
        is_told = alert.rule == RUNAWAY_TASK and not any(is_about(alert, task) for task in unheard)
        if is_told and rank < SEVERITIES.index(min_severity or "info"):
            continue
        if is_told or (was and rank <= SEVERITIES.index(was.severity)):
            changes.ongoing.append(alert)
        elif rank >= SEVERITIES.index(min_severity or "info"):
            changes.new.append(alert)
        elif was:
            changes.ongoing.append(alert)
    for alert in earlier.values():
        is_judged = any(alert.agent in (None, agent) for agent in message.agents)
        (changes.resolved if is_judged else changes.unjudged).append(alert)
    return changes


def is_about(alert: WordedAlert, task: Runaway) -> bool:
    return _identity(alert) == (RUNAWAY_TASK, task.agent, task.model)


def _identity(alert: WordedAlert) -> tuple[str | None, ...]:
    return alert.rule, alert.agent, alert.model
