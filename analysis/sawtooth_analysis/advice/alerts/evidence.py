"""What a rule is given, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import polars as pl

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.decision import Decision, Severity
from sawtooth_analysis.advice.sharing import SharedSetting
from sawtooth_analysis.options import Thresholds

MAX_TASK_IDS = 10


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    """It is worded by the function of the rule's name in `sawtooth_reports.wording.alerts`, from its `facts`."""

    rule: str
    severity: Severity
    agent: str | None
    model: str | None = None
    reasons: list[str] = []
    facts: dict[str, object]
    task_ids: list[str] = []


@dataclass(frozen=True)
class Evidence:
    agent: Agent  # one model's part of the current tasks
    setting: SharedSetting
    decision: Decision

    @property
    def is_leader(self) -> bool:
        """What concerns the whole setting is said once, with the first of its models."""
        return self.agent is self.setting.leader

    @property
    def limits(self) -> Thresholds:
        return self.agent.options.alerts


class Finding:
    """`rows` have a `task_id`: the tasks with most rows, then the first, are the ones to look at.

    `facts` are the arguments of the function that words the alert.
    """

    def __init__(self, severity: Severity, rows: pl.DataFrame, reasons: Sequence[str] = (), **facts: object) -> None:
        self.severity, self.rows, self.reasons, self.facts = severity, rows, list(reasons), facts
