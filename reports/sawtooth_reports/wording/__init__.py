"""The words for what the analysis concludes."""

from sawtooth_reports.wording import (
    advice,
    agent,
    alerts,
    changes,
    decision,
    doctor,
    doubts,
    json,
    metrics,
    money,
    notes,
    success,
)

__all__ = [
    "advice",
    "agent",
    "alerts",
    "changes",
    "decision",
    "doctor",
    "doubts",
    "json",
    "metrics",
    "money",
    "notes",
    "success",
]
