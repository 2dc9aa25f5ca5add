"""The results of the analysis, each worked out when a page first asks and then kept."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

import msgspec
import polars as pl

from sawtooth_analysis.advice import doctor, health, success, waste
from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.comparison import metrics
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.triggers import same_trigger
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.replay.predict import Prediction, Replay
from sawtooth_analysis.advice.sharing import SharedSetting, policy_of, shared_settings
from sawtooth_analysis.advice.views import curves, listing
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables

_OFFERED_TASKS = 50
_TREND_PERIODS = ((timedelta(days=2), "1h"), (timedelta(days=60), "1d"), (timedelta(days=400), "1w"))


@dataclass(frozen=True)
class AgentResults:
    """One agent on one main model."""

    health: health.AgentHealth
    results: "Results"

    @cached_property
    def _shared(self) -> tuple[SharedSetting, Agent]:
        results = self.results
        both = replace(results.selection, agent=self.health.agent).with_period_before(results.report.generated_at)
        settings = shared_settings(both.apply(results.everything), results.options, results.selection)
        return next((s, agent) for s in settings for agent in s.all_models if agent.model == self.health.model)

    @property
    def agent(self) -> Agent:
        return self._shared[1]

    @property
    def _is_own(self) -> pl.Expr:
        is_named = (pl.col("agent") == self.health.agent) & pl.col("model").eq_missing(self.health.model)
        return is_named & ~pl.col("running")

    @property
    def tasks(self) -> pl.DataFrame:
        """Those of the period, under any trigger."""
        return self.results.tables.tasks.filter(self._is_own)

    @cached_property
    def task_curves(self) -> curves.TaskCurves:
        return curves.of_tasks(self.results.tables.where(self._is_own).without(self.health.triggers))

    @cached_property
    def replay(self) -> Replay | None:
        return self._shared[0].replay(self.agent, Change())

    @cached_property
    def sweep(self) -> dict[int, Prediction]:
        """By trigger, without a round one that is as good as today's."""
        if not ((decision := self.health.decision) and self.health.is_current):
            return {}
        today = decision.policy.fires_at
        named = (today, decision.trigger_tokens)
        every = {prediction.trigger_tokens: prediction for prediction in decision.advice.sweep}
        return {size: own for size, own in every.items() if size in named or not same_trigger(size, today)}

    @property
    def first_trigger_to_try(self) -> int:
        wanted = self.health.advised_tokens or max(self.sweep)
        return min(self.sweep, key=lambda size: abs(size - wanted))

    @cached_property
    def tasks_to_replay(self) -> dict[str, int]:
        """The steps of those that grew most, by id."""
        tasks = self.agent.tables.tasks.filter("is_priced").drop_nulls("growth_tokens")
        longest = tasks.sort("growth_tokens", "task_id", descending=True).head(_OFFERED_TASKS)
        return dict(longest.select("task_id", "steps").iter_rows())

    @cached_property
    def repeats(self) -> pl.DataFrame:
        return waste.repeats_by_step(waste.weighed(self.results.tables.where(self._is_own).tool_calls))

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
    kept: dict[str, health.Concluded] | None = None  # from the last results on this selection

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
        return policy_of(task, self.options)[0]

    def usual_split(self, tasks: pl.DataFrame) -> date:
        """For one agent's tasks, the day on which its trigger changed, else the middle one of their days."""
        for own in self.report.decisions:
            if own.agent == tasks["agent"][0] and own.follow_up:
                return own.follow_up.change.started_at.astimezone(self.selection.zone).date()
        days = tasks["ended_at"].dt.convert_time_zone(str(self.selection.zone)).dt.date().unique().sort()
        middle: date = days[len(days) // 2]
        return middle
