"""What a page is given: the data that this visitor sees."""

from dataclasses import dataclass

import streamlit as st

from sawtooth_analysis.live import LiveAnalysis, Snapshot
from sawtooth_analysis.results import AgentResults, Results
from sawtooth_analysis.selection import Selection
from sawtooth_dashboard.context import Context
from sawtooth_reports import outline, wording

OF_ONE_AGENT = ("try", "replay", "penalty", "origin", "of", "trends")  # parameters that another agent voids


def label_of(found: AgentResults) -> str:
    return wording.agent.label(found.health.agent, found.health.model)


@dataclass(frozen=True)
class Page:
    context: Context
    live: LiveAnalysis
    snapshot: Snapshot
    results: Results

    @property
    def unfiltered(self) -> Results:
        return self.snapshot.results(Selection(zone=self.context.zone))

    @property
    def shown(self) -> AgentResults | None:
        """The agent and model that the URL names."""
        return next((own for own in self.results.agents if label_of(own) == st.query_params.get("show")), None)

    @property
    def leader(self) -> AgentResults | None:
        """The leading model of the decision that covers `shown`."""
        decision = self.shown and self.shown.health.decision
        return next((own for own in self.results.leaders if own.health.decision is decision), None)

    def name_of(self, leader: AgentResults) -> str:
        assert leader.health.decision
        return outline.name_of(leader.health.decision, self.results.report)
