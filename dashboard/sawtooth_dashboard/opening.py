"""The last verdicts, which a visitor reads while a server that has just started analyses the store."""

from datetime import datetime, tzinfo

import msgspec
import streamlit as st

from sawtooth_analysis.results import Results
from sawtooth_dashboard import ui
from sawtooth_reports import outline, wording

_AGENTS = 6


class _Summary(msgspec.Struct):
    drawn_at: datetime
    headline: str
    coverage: str
    verdicts: list[tuple[str, bool, str]]  # the agent, whether it is simulated, and the verdict


def summarise(results: Results) -> bytes:
    report = results.report
    if not report.agents:
        return b""
    verdicts = [
        (outline.name_of(own, report), own.is_simulated, wording.decision.lead(own))
        for own in report.decisions[:_AGENTS]
    ]
    coverage = f"{outline.task_count(report)} · {outline.period(report)}"
    return msgspec.json.encode(_Summary(report.generated_at, outline.headline(report), coverage, verdicts))


def show(kept: bytes, zone: tzinfo) -> None:
    try:
        summary = msgspec.json.decode(kept, type=_Summary)
    except msgspec.DecodeError:  # there is none, or another release wrote it
        return
    ui.title(summary.headline, summary.coverage)
    ui.write(ui.notice(f"These verdicts are from {ui.when(summary.drawn_at, zone)}. Newer ones are being drawn."))
    for agent, is_simulated, verdict in summary.verdicts:
        with st.container(border=True):
            ui.write(ui.tag("h3", "", agent, ui.simulated(is_simulated)), ui.line(verdict))
