"""What a page is given: the data that this visitor sees, and the way to the other pages."""

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st

from sawtooth_analysis.live import LiveAnalysis, Snapshot
from sawtooth_analysis.results import AgentResults, Results
from sawtooth_analysis.selection import Selection
from sawtooth_dashboard import ui, url
from sawtooth_dashboard.context import Context
from sawtooth_reports import wording
from sawtooth_reports.words import counted


def label_of(found: AgentResults) -> str:
    return wording.agent.label(found.health.agent, found.health.model)


@dataclass(frozen=True)
class Page:
    context: Context
    live: LiveAnalysis
    snapshot: Snapshot
    results: Results
    menu: Mapping[str, st.Page]

    @property
    def unfiltered(self) -> Results:
        return self.snapshot.results(Selection(zone=self.context.zone))

    def link(self, to: str, label: str, icon: str | None = None, **params: str) -> None:
        """`label` is Markdown, so it never holds a name from the traces."""
        st.page_link(self.menu[to], label=label, icon=icon, query_params=url.carried() | params)

    def pick_agent(self) -> AgentResults:
        """The agent and model to look at, among those that the filters leave. There is at least one."""
        by_label = {label_of(found): found for found in self.results.agents}
        if len(by_label) == 1:
            return self.results.agents[0]
        shown = url.choice("Agent and model", "show", list(by_label), clears=("try", "of"), hide_label=True, width=440)
        return by_label[shown]

    def open_agent(self, title: str) -> AgentResults:
        """Head a page that is about one agent and model."""
        with st.container(horizontal=True, vertical_alignment="center"):
            head = st.container()
            found = self.pick_agent()
        with head:
            about = f"{label_of(found)} · {counted(found.health.tasks, 'task')}"
            ui.title(title, about, ui.simulated(found.health.simulated))
        return found
