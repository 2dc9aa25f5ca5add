"""The dashboard's main function."""

from collections.abc import Callable
from datetime import UTC, datetime

import streamlit as st

from sawtooth_analysis import health, tables
from sawtooth_analysis.selection import Selection
from sawtooth_dashboard.context import Context

__all__ = ["Context", "build"]


def build(context: Context) -> Callable[[], None]:
    def main() -> None:
        everything = tables.load(context.store, context.options)
        for agent in health.report(everything, Selection(zone=context.zone), context.options, datetime.now(UTC)).agents:
            st.text(f"{agent.agent}: {agent.verdict}")

    return main
