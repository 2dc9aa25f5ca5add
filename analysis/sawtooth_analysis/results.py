"""The results of the analysis, each worked out when a page first asks and then kept."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

import msgspec
import polars as pl

from sawtooth_analysis.advice import doctor, health, success
from sawtooth_analysis.advice.comparison import metrics
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.sharing import policy_of, shared_settings
from sawtooth_analysis.advice.views import curves, listing
from sawtooth_analysis.advice.views.grounds import Grounds
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables

_TREND_PERIODS = ((timedelta(days=2), "1h"), (timedelta(days=60), "1d"), (timedelta(days=400), "1w"))


@dataclass(frozen=True)
class AgentResults:
    """One agent on one main model."""

    health: health.AgentHealth
    results: "Results"

    @cached_property
    def grounds(self) -> Grounds:
        """Of its decision, which it must have."""
        results, decision = self.results, self.health.decision
        assert decision
        now = results.report.generated_at.astimezone(UTC)
        both = replace(results.selection, agent=decision.agent).with_period_before(now).apply(results.everything)
        settings = shared_settings(both, results.options, results.selection.closed(now))
        return Grounds(decision, next(own for own in settings if own.leader.model == decision.models[0]))

    @property
    def tasks(self) -> pl.DataFrame:
        """Those of the period, under any trigger."""
        is_named = (pl.col("agent") == self.health.agent) & pl.col("model").eq_missing(self.health.model)
        return self.results.tables.tasks.filter(is_named, ~pl.col("running"))

    @cached_property
    def trend(self) -> pl.DataFrame:
        tasks = self.tasks.with_columns(
            pl.col("ended_at").dt.convert_time_zone(str(self.results.selection.zone)).dt.replace_time_zone(None)
        )
        length = tasks.select(pl.col("ended_at").max() - pl.col("ended_at").min()).item()
        every = next((every for longest, every in _TREND_PERIODS if length <= longest), "1mo")
        return metrics.trend(tasks, success.long_from(tasks), every)


@dataclass(frozen=True)
class Results:
    """On the tasks that a selection covers."""

    options: Options
    everything: Tables
    selection: Selection
    kept: dict[str, health.Concluded] | None = None  # from earlier results on this selection

    @cached_property
    def tables(self) -> Tables:
        return self.selection.apply(self.everything)

    @cached_property
    def report(self) -> health.Report:
        return health.report(
            self.everything, self.selection, self.options, datetime.now(UTC), titles=True, kept=self.kept
        )

    @cached_property
    def agents(self) -> list[AgentResults]:
        return [AgentResults(own, self) for own in self.report.in_order()]

    @property
    def leaders(self) -> list[AgentResults]:
        """One for each decision, in their order."""
        return [own for own in self.agents if own.health.is_leading]

    @cached_property
    def tasks(self) -> pl.DataFrame:
        """Worst first, each with a thumbnail of its `curve`."""
        thumbnails = curves.thumbnails(self.tables)
        return listing.worst_first(self.tables).join(thumbnails, on="task_id", how="left", maintain_order="left")

    @cached_property
    def diagnosis(self) -> doctor.Diagnosis:
        return doctor.diagnose(self.tables, self.options)

    def policy_of(self, task: Tables) -> Policy:
        """Its agent's policy when one task ran. A task that the report does not cover has only itself to go by."""
        task_id, agent, model = task.tasks.select("task_id", "agent", "model").row(0)
        for own in self.report.agents:
            if (own.agent, own.model) == (agent, model):
                return msgspec.structs.replace(own.policy, fires_at=own.triggers.get(task_id, own.policy.fires_at))
        return policy_of(task, self.options)

    def usual_split(self, tasks: pl.DataFrame) -> date:
        """For one agent's tasks, the day on which its trigger changed, else the middle one of their days."""
        for own in self.report.decisions:
            if own.agent == tasks["agent"][0] and own.follow_up:
                return own.follow_up.change.started_at.astimezone(self.selection.zone).date()
        days = tasks["ended_at"].dt.convert_time_zone(str(self.selection.zone)).dt.date().unique().sort()
        middle: date = days[len(days) // 2]
        return middle
