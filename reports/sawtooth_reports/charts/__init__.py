"""Altair charts of analysis results. They need no Streamlit, and leave width and heading to whoever places them."""

from sawtooth_reports.charts.context import TASK_CURVES_KEY, replayed, task_curves
from sawtooth_reports.charts.figures import cost_by_trigger, success_by_context, trend
from sawtooth_reports.charts.parts import Chart
from sawtooth_reports.charts.waste import cache_misses, repeats, tools

__all__ = [
    "TASK_CURVES_KEY",
    "Chart",
    "cache_misses",
    "cost_by_trigger",
    "repeats",
    "replayed",
    "success_by_context",
    "task_curves",
    "tools",
    "trend",
]
