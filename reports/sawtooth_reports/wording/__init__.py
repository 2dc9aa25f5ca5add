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
    levers,
    metrics,
    money,
    notes,
    success,
    trouble,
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
    "levers",
    "metrics",
    "money",
    "notes",
    "success",
    "trouble",
]
