"""What stands in for a page when there is nothing to show."""

from urllib.parse import urlsplit

import streamlit as st

from sawtooth_dashboard import ui, uploads
from sawtooth_dashboard.page import Page
from sawtooth_dashboard.pages import schedules
from sawtooth_reports import wording


def show(page: Page) -> None:
    ui.title("Is your agent's compaction set right?")
    ui.write(
        ui.tag(
            "p",
            "lead",
            "An agent's context grows with every step until a compaction cuts it back, which draws a sawtooth. From"
            " OpenTelemetry traces, Sawtooth tells whether the cut comes too late or too often, what to set, and what"
            " that would save. The store has no task yet. There are three ways to start.",
        )
    )
    with st.container(border=True):
        ui.heading("Upload trace files", uploads.FORMATS)
        uploads.traces(page)
    live, samples = st.columns((3, 2), border=True)
    with live:
        ui.heading("Send traces live", "Point your agent's OTLP exporter here. This page changes when spans arrive.")
        address = urlsplit(st.context.url or "")._replace(path="", query="").geturl()
        settings = {"ENDPOINT": address, "PROTOCOL": "http/protobuf"}
        if page.context.has_token:
            settings["HEADERS"] = "Authorization=Bearer%20TOKEN"
            ui.write(ui.aside("In place of TOKEN, put the token that you signed in with."))
        lines = (f"OTEL_EXPORTER_OTLP_{name}={value}" for name, value in settings.items())
        st.code("\n".join(lines), language=None, wrap_lines=True)
    with samples:
        ui.heading("Try the samples", "Three simulated agents, in a store of their own.")
        st.code("sawtooth demo", language=None)
        page.link("lab", "Or try a policy in the Lab", ":material/science:")
    schedules.show(page.context)


def show_nothing_finished(page: Page) -> None:
    ui.title("No finished task to show")
    for alert in page.results.report.alerts:
        ui.empty(wording.alerts.worded(alert).message)
    if page.results.report.running_tasks:
        page.link("tasks", "See the running tasks")
