"""Data in and out: uploads, what is loaded, what it lacks, and downloads."""

from functools import partial
from typing import Literal, get_args

import streamlit as st

from sawtooth_analysis import export
from sawtooth_analysis.advice.doctor import Checkup
from sawtooth_analysis.advice.views import listing
from sawtooth_analysis.results import Results
from sawtooth_analysis.tables import PUBLIC_COLUMNS
from sawtooth_dashboard import ui, uploads
from sawtooth_dashboard.page import Page
from sawtooth_dashboard.pages import schedules
from sawtooth_reports import wording
from sawtooth_reports.documents import render
from sawtooth_reports.words import counted, dollars

_REPORTS: dict[Literal["html", "markdown"], tuple[str, str]] = {
    "html": ("HTML", "html"),
    "markdown": ("Markdown", "md"),
}


def show(page: Page) -> None:
    ui.title("Data", "The store is in", ui.code(str(page.context.store.folder)))
    traces, outcomes = st.columns(2, border=True)
    with traces:
        ui.heading("Upload traces", uploads.FORMATS)
        uploads.traces()
        ui.write(ui.aside(ui.sentence("For larger files, use `sawtooth ingest`. Loading one twice changes nothing.")))
    with outcomes:
        ui.heading(
            "Upload outcomes",
            "Pass or fail for each task, as CSV, JSON Lines or Parquet,",
            "with a column task_id, trace_id or conversation_id.",
        )
        uploads.outcomes()
        uploads.outcome_removal(page)
    schedules.show(page.context)
    if page.snapshot.everything.tasks.is_empty():
        return
    with st.container(border=True):
        _loaded(page)
    with st.container(border=True):
        _doctor(page.results)
    tables, reports = st.columns(2, border=True)
    with tables:
        _tables(page.results)
    with reports:
        _reports(page.results)


def _loaded(page: Page) -> None:
    ui.heading("What is loaded", "The whole store, whatever the filters.")
    rows = (
        (
            ui.tag("span", "", own["agent"], ui.simulated(own["simulated"]))
            if own["agent"] is not None
            else ui.tag("strong", "", "Total"),
            "" if own["agent"] is None else own["model"] or "unnamed",
            f"{own['tasks']:,}" + f" ({own['running']:,} running)" * bool(own["running"]),
            *(f"{own[name]:,}" for name in ("outcomes", "llm_calls", "tool_calls")),
            dollars(own["cost_usd"], at_least=own["unpriced"] > 0),
            *(ui.when(own[end], page.context.zone, "%Y-%m-%d") for end in ("first", "last")),
        )
        for own in listing.inventory(page.snapshot.everything).iter_rows(named=True)
    )
    header = ("Agent", "Model", "Tasks", "Outcomes", "Model calls", "Tool calls", "Cost", "From", "To")
    ui.write(ui.table(header, rows, text_columns=2))


def _doctor(results: Results) -> None:
    ui.heading(
        "What the traces lack", ui.sentence("As `sawtooth doctor` finds it, with the setting that supplies each.")
    )
    diagnosis = results.diagnosis
    ui.write(*(ui.notice(wording.notes.note(note)) for note in diagnosis.notes))
    if not diagnosis.agents:
        ui.empty("No task fits the filters.")
    for checkup in diagnosis.agents:
        ui.write(*_checkup(checkup))


def _checkup(checkup: Checkup) -> list[ui.Html]:
    state = (
        ui.badge(counted(len(checkup.gaps), "gap"), "warning") if checkup.gaps else ui.badge("Nothing missing", "good")
    )
    head = ui.line(ui.tag("strong", "", checkup.agent), state)
    gaps = (gap.sentences() for gap in wording.doctor.gaps(checkup))
    return [head, *(ui.line(lack, ui.tag("span", "aside", affects, ui.sentence(fix))) for lack, affects, fix in gaps)]


def _tables(results: Results) -> None:
    ui.heading("Download a table", "The rows that the filters cover.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.selectbox("Table", list(PUBLIC_COLUMNS))
        format: export.Format = st.selectbox("Format", get_args(export.Format))
        ui.download(
            "Download",
            f"{name}.{format}",
            lambda: export.encode(results.tables.public(name, results.selection.zone), format),
        )


def _reports(results: Results) -> None:
    ui.heading("Download the report", "The decisions, alerts and figures that the filters cover, in one file.")
    with st.container(horizontal=True):
        for format, (name, suffix) in _REPORTS.items():
            ui.download(
                name, f"sawtooth-report.{suffix}", partial(render, results.report, results.tables, format, detail=True)
            )
