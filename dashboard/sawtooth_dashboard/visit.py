"""What a page is given: the data that this visitor sees, and the way to the other pages."""

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st

from sawtooth_analysis.words import counted
from sawtooth_dashboard import filters, ui
from sawtooth_dashboard.context import Context
from sawtooth_dashboard.feed import Feed
from sawtooth_dashboard.view import Snapshot, Subject, View


@dataclass(frozen=True)
class Visit:
    context: Context
    feed: Feed
    snapshot: Snapshot
    view: View
    pages: Mapping[str, st.Page]

    def link(self, page: str, label: str, icon: str | None = None, **params: str) -> None:
        """`label` is Markdown, so it never holds a name from the traces."""
        st.page_link(self.pages[page], label=label, icon=icon, query_params=filters.in_url() | params)

    def go(self, page: str, **params: str) -> None:
        st.switch_page(self.pages[page], query_params=filters.in_url() | params)

    def pick_subject(self) -> Subject:
        """The agent and model to look at, among those that the filters leave. There is at least one."""
        subjects = {subject.label: subject for subject in self.view.subjects}
        if len(subjects) == 1:
            return self.view.subjects[0]
        return subjects[filters.choice("Agent and model", "show", list(subjects), hide_label=True, width=440)]

    def open_subject(self, title: str) -> Subject:
        """Head a page that is about one agent and model."""
        with st.container(horizontal=True, vertical_alignment="center"):
            head = st.container()
            subject = self.pick_subject()
        with head:
            about = f"{subject.label} · {counted(subject.health.tasks, 'task')}"
            ui.title(title, about, ui.simulated(subject.health.simulated))
        return subject
