"""Altair charts of analysis results. They need no Streamlit, and leave width and heading to whoever places them."""

from sawtooth_reports.charts.context import TASK_CURVES_KEY, example, task_curves
from sawtooth_reports.charts.figures import repeats, success_by_context, trend, trouble_by_context
from sawtooth_reports.charts.money import ledger_over_time, saving_by_compactions
from sawtooth_reports.charts.parts import Chart

__all__ = [
    "TASK_CURVES_KEY",
    "Chart",
    "example",
    "ledger_over_time",
    "repeats",
    "saving_by_compactions",
    "success_by_context",
    "task_curves",
    "trend",
    "trouble_by_context",
]
