"""What a rule is given, and what it hands back."""

from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.recommend import Recommendation
from sawtooth_analysis.options import Thresholds

Severity = Literal["info", "warning", "critical"]
OBSERVATIONAL = "This is observed, not a controlled trial: confirm it on part of the traffic."


@dataclass(frozen=True)
class Evidence:
    agent: Agent  # under the policy now in force
    advice: Recommendation
    earlier: pl.DataFrame  # the tasks of the period before `recent`
    recent: pl.DataFrame

    @property
    def limits(self) -> Thresholds:
        return self.agent.options.alerts


@dataclass(frozen=True)
class Finding:
    severity: Severity
    title: str
    lines: list[str | None]
    rows: pl.DataFrame  # with a `task_id`: the tasks with most rows, then the first, are the ones to look at
    reasons: list[str] = field(default_factory=list)
