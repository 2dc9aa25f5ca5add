"""The words for what the analysis concludes. Importing them all here registers their forms in JSON."""

from sawtooth_reports.wording import advice, agent, alerts, doctor, json, metrics, money, notes, success, trials

__all__ = ["advice", "agent", "alerts", "doctor", "json", "metrics", "money", "notes", "success", "trials"]
