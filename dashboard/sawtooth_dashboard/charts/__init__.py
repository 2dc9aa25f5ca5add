"""Altair charts of analysis results. They need no Streamlit, and leave width and heading to whoever places them."""

from sawtooth_dashboard.charts.context import fleet, replayed
from sawtooth_dashboard.charts.figures import cost_by_trigger, success_by_context, trend
from sawtooth_dashboard.charts.parts import Chart
from sawtooth_dashboard.charts.waste import cache_misses, repeats, tools

__all__ = [
    "Chart",
    "cache_misses",
    "cost_by_trigger",
    "fleet",
    "repeats",
    "replayed",
    "success_by_context",
    "tools",
    "trend",
]
