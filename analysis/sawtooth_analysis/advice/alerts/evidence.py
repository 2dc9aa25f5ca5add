"""What a rule is given, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.recommend import Recommendation
from sawtooth_analysis.options import Thresholds

Severity = Literal["info", "warning", "critical"]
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
    agent: Agent  # under the policy now in force
    advice: Recommendation
    tasks: pl.DataFrame  # of the period, under any policy
    earlier: pl.DataFrame | None  # those of the period before, if a period was chosen
    beside: Sequence[Agent] = ()  # under each other policy that is still in use

    @property
    def is_replaced(self) -> bool:
        """The agent has since moved to another model and another trigger."""
        return self.agent.model not in self.advice.models

    @property
    def limits(self) -> Thresholds:
        return self.agent.options.alerts


class Finding:
    """`rows` have a `task_id`: the tasks with most rows, then the first, are the ones to look at.

    `facts` are the arguments of the function that words the alert.
    """

    def __init__(self, severity: Severity, rows: pl.DataFrame, reasons: Sequence[str] = (), **facts: object) -> None:
        self.severity, self.rows, self.reasons, self.facts = severity, rows, list(reasons), facts
