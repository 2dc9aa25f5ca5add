"""The results of the analysis, each worked out when a page first asks and then kept."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache, partial

import polars as pl

from sawtooth_analysis.advice import curves, doctor, health, listing, metrics, success, waste
from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.alerts import SEVERITIES, Alert
from sawtooth_analysis.advice.policy import Policy, find_policy
from sawtooth_analysis.advice.replay.predict import Replay
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables
from sawtooth_dashboard.context import Context
from sawtooth_reports import wording

_KEPT_VIEWS = 6  # each holds a copy of its tasks' rows
_KEPT_SIDES = 64
_TREND_PERIODS = ((timedelta(days=2), "1h"), (timedelta(days=60), "1d"), (timedelta(days=400), "1w"))


@dataclass(frozen=True)
class Subject:
    """One agent on one main model."""

    health: health.AgentHealth
    alerts: list[Alert]
    view: "View"

    @property
    def label(self) -> str:
        return wording.agent.label(self.health.agent, self.health.model)

    @cached_property
    def agent(self) -> Agent:
        name, model = self.health.agent, self.health.model
        own = self.view.tables.where(pl.col("agent") == name, pl.col("model").eq_missing(model), ~pl.col("running"))
        return Agent(name, model, own, self.view.context.options, known_policy=self.health)

    @cached_property
    def fleet(self) -> curves.Fleet:
        return curves.fleet(self.agent.tables, self.health)

    @cached_property
    def replay(self) -> Replay | None:
        return self.agent.current.replay()

    @cached_property
    def repeats(self) -> pl.DataFrame:
        return waste.repeats_by_step(self.agent.tool_calls)

    @cached_property
    def trend(self) -> pl.DataFrame:
        tasks = self.agent.tables.tasks.with_columns(
            pl.col("ended_at").dt.convert_time_zone(str(self.view.context.zone)).dt.replace_time_zone(None)
        )
        length = tasks.select(pl.col("ended_at").max() - pl.col("ended_at").min()).item()
        every = next((every for longest, every in _TREND_PERIODS if length <= longest), "1mo")
        return metrics.trend(tasks, success.long_from(tasks), every)

    @property
    def urgency(self) -> int:
        """0 without alerts, and 1 to 3 by the gravest."""
        return max((SEVERITIES.index(alert.severity) + 1 for alert in self.alerts), default=0)


@dataclass(frozen=True)
class View:
    """The tasks that a selection covers."""

    context: Context
    everything: Tables
    selection: Selection

    @cached_property
    def tables(self) -> Tables:
        return self.selection.apply(self.everything)

    @cached_property
    def report(self) -> health.Report:
        return health.report(self.everything, self.selection, self.context.options, datetime.now(UTC))

    @cached_property
    def subjects(self) -> list[Subject]:
        """The most urgent first, and among equals the dearest."""
        alerts = self.report.alerts
        found = [
            Subject(own, [alert for alert in alerts if (alert.agent, alert.model) == (own.agent, own.model)], self)
            for own in self.report.agents
        ]
        return sorted(found, key=lambda one: (-one.urgency, -(one.health.cost_usd or 0), -one.health.tasks))

    @cached_property
    def tasks(self) -> pl.DataFrame:
        """Worst first, each with a thumbnail of its `curve`."""
        thumbnails = curves.thumbnails(self.tables)
        return listing.worst_first(self.tables).join(thumbnails, on="task_id", how="left", maintain_order="left")

    @cached_property
    def diagnosis(self) -> doctor.Diagnosis:
        return doctor.diagnose(self.tables, self.context.options)


class Snapshot:
    """The whole store at one moment."""

    def __init__(self, context: Context, everything: Tables) -> None:
        self.everything = everything
        self._whole = View(context, everything, Selection(zone=context.zone))
        self._narrower = lru_cache(_KEPT_VIEWS)(lambda selection: View(context, everything, selection))
        self.side = lru_cache(_KEPT_SIDES)(partial(_side, context, everything))
        # The store's files also change when nothing was added, which is not worth telling a visitor.
        counts = pl.col("running", "llm_calls", "tool_calls", "comparable_tool_calls", "input_tokens", "success")
        self.fingerprint = everything.tasks.select("task_id", "ended_at", counts).hash_rows().sum()

    def view(self, selection: Selection) -> View:
        return self._whole if selection == self._whole.selection else self._narrower(selection)

    def warm(self) -> None:
        """Work out the report, which every page starts from."""
        _ = self._whole.subjects


def _side(context: Context, everything: Tables, selection: Selection, model: str | None) -> tuple[curves.Fleet, Policy]:
    """One side of a comparison. `selection` names an agent."""
    own = selection.apply(everything).where(pl.col("model").eq_missing(model), ~pl.col("running"))
    policy = find_policy(selection.agent or "", model, own, context.options)
    return curves.fleet(own, policy), policy
