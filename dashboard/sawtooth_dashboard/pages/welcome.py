"""What stands in for a page when there is nothing to show."""

from urllib.parse import urlsplit

import streamlit as st

from sawtooth_analysis.advice.health import why_empty
from sawtooth_dashboard import ui, uploads, url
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
            " its traces or transcripts, Sawtooth tells whether the cut comes too late or too often, what to set, and"
            " what that would save. The store has no task yet. There are four ways to start.",
        )
    )
    with st.container(border=True):
        ui.heading(
            "Read your coding agent's transcripts",
            "Claude Code, Codex, Gemini CLI, pi and OpenClaw already keep their sessions on this machine. Stop this"
            " server, and start it again with:",
        )
        ui.write(ui.paste("sawtooth serve --local"))
    with st.container(border=True):
        ui.heading("Upload trace files", uploads.FORMATS)
        uploads.traces()
    live, samples = st.columns((3, 2), border=True)
    with live:
        ui.heading("Send traces live", "Point your agent's OTLP exporter here. This page changes when spans arrive.")
        address = urlsplit(st.context.url or "")._replace(path="", query="").geturl()
        settings = {"ENDPOINT": address, "PROTOCOL": "http/protobuf"}
        if page.context.has_token:
            settings["HEADERS"] = "Authorization=Bearer%20TOKEN"
            ui.write(ui.aside("In place of TOKEN, put the token that you signed in with."))
        lines = (f"OTEL_EXPORTER_OTLP_{name}={value}" for name, value in settings.items())
        ui.write(ui.paste("\n".join(lines)))
    with samples:
        ui.heading("Try the samples", "Three simulated agents, in a store of their own.")
        ui.write(ui.paste("sawtooth demo"), ui.line(url.link("Or try a policy in the Lab", to="lab")))
    schedules.show(page.context)


def show_no_task(page: Page) -> None:
    """Names each filter, with a way to lift it."""
    filters, why = page.results.report.filters, why_empty(page.snapshot.everything, page.results.selection)
    named = " and ".join(f"the {name} {value}" for name, value in filters.items())
    lifts = [url.button(f"Any {name}", to="", **{name: ""}) for name in filters]
    ui.title("No task fits the filters")
    ui.write(
        ui.line(wording.notes.no_tasks(why) if why.period else f"No task has {named}."),
        ui.tag("p", "buttons", *([url.button("Any time", period="")] if why.period else lifts)),
    )


def show_no_decision(page: Page) -> None:
    report = page.results.report
    ui.title("No decision yet" if report.tasks else "No finished task to show")
    ui.write(*(ui.notice(wording.notes.note(note)) for note in report.notes))
    for alert in report.alerts:
        ui.empty(wording.alerts.worded(alert).message)
    ui.write(url.button("See the running tasks" if report.running_tasks else "See the tasks", to="tasks"))
