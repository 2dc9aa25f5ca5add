"""The words for what the analysis concludes. Importing them all here registers their forms in JSON."""

from sawtooth_reports.wording import agent, alerts, doctor, json, metrics, notes, success

__all__ = ["agent", "alerts", "doctor", "json", "metrics", "notes", "success"]
