"""What the server does by the clock, and the reports that it has kept."""

from datetime import tzinfo

import streamlit as st

from sawtooth_dashboard import ui
from sawtooth_dashboard.context import Context
from sawtooth_reports.archive import KEPT_REPORTS, JobState, past_reports


def show(context: Context) -> None:
    jobs, past = context.jobs(), past_reports(context.reports_folder) if context.reports_folder else []
    if not (jobs or past):
        return
    with st.container(border=True):
        ui.heading("Schedules and past reports", f"The latest {KEPT_REPORTS} reports of each schedule are kept.")
        ui.write(*(said for job in jobs for said in _describe(job, context.zone)))
        if past:
            with st.container(horizontal=True, vertical_alignment="bottom"):
                path = st.selectbox("Past reports", past, format_func=lambda path: path.name, key="past", width=440)
                ui.download("Download", path.name, path.read_bytes)


def _describe(job: JobState, zone: tzinfo) -> list[ui.Html]:
    title, coming = ui.tag("strong", "", f"The {job.title}"), f"Next run {ui.when(job.next_at, zone)} ({zone})."
    if job.last is None:
        return [ui.line(ui.badge("Not yet run"), title), ui.aside(coming)]
    state = ui.badge("Failed", "critical") if job.has_failed else ui.badge("Ran", "good")
    runs = dict.fromkeys(filter(None, (job.last, job.news)))
    told = (ui.aside(f"{ui.when(run.at, zone)} ({zone}): {run.message}") for run in runs)
    return [ui.line(state, title), *told, ui.aside(coming)]
