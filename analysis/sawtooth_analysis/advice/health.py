"""The health report: everything that is concluded about a period, as plain data for any front end."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import polars as pl

from sawtooth_analysis.advice import success
from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.alerts import SEVERITIES, Alert, Evidence, find_alerts, no_data
from sawtooth_analysis.advice.alerts.runaway import runaway_alerts
from sawtooth_analysis.advice.comparison import metrics
from sawtooth_analysis.advice.decision import Decision, decide
from sawtooth_analysis.advice.doubts import disputes
from sawtooth_analysis.advice.levers import Lever, find_fixes
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.runaways import runaways_in
from sawtooth_analysis.advice.setups import RECENT
from sawtooth_analysis.advice.sharing import SharedSetting, settings_by_agent
from sawtooth_analysis.advice.spend import (
    RunningSpend,
    Shortfall,
    Spend,
    find_spend,
    running_spend,
    shortfall_of,
    spend_before,
)
from sawtooth_analysis.advice.trouble import Trouble
from sawtooth_analysis.advice.waste import Waste, find_waste
from sawtooth_analysis.columns import known_total
from sawtooth_analysis.faults import FAULTS
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Note, Tables, Unconcluded
from sawtooth_ingest.errors import InputError

_WEEKEND = timedelta(days=3)  # for which a period may go on after its last task, in a rate
_AGENTS_AT_ONCE = 2  # one keeps the cores busy while the other is in Python
_MANY_STEPS = 10_000  # for an agent. Smaller ones are nearly all Python, where two threads only hinder each other.


class Empty(msgspec.Struct, frozen=True):
    """Why a selection has no task."""

    agents: list[str]  # of all that is loaded
    period: tuple[datetime, datetime] | None  # in which tasks that fit its names ended, if any do


class AgentHealth(msgspec.Struct, frozen=True, kw_only=True):
    """One agent on one main model. The policy and the test of success cover its latest tasks; the rest, the period."""

    agent: str
    model: str | None
    simulated: bool
    tasks: int
    cost_usd: float | None
    shortfall: Shortfall | None
    compactions: int
    policy: Policy
    decision: Decision | None  # None if the agent has long been silent
    triggers: dict[str, int | None]  # by id, of the tasks that the policy does not cover
    runaway_tasks: list[str]
    beside: list[tuple[int, int | None]]  # the number of tasks under each other trigger in use, and that trigger
    lacks_cache_counts: bool  # though tasks are priced
    figures: list[metrics.Figure]
    changes: list[metrics.Comparison]  # against the period before; empty if that has no tasks
    success_by_context: list[success.ContextBucket]
    success_coverage: success.Coverage
    success_test: success.SuccessTest
    trouble: Trouble
    waste: Waste

    @property
    def is_current(self) -> bool:
        return self.decision is not None and self.model in self.decision.models

    @property
    def is_leading(self) -> bool:
        return self.decision is not None and self.model == self.decision.models[0]

    @property
    def advised_tokens(self) -> int | None:
        return self.decision.trigger_tokens if self.decision and self.is_current else None


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """Without a stated period, `since` and `until` are those of the data."""

    schema_version: int = 1
    generated_at: datetime
    timezone: str
    since: datetime | None
    until: datetime | None
    tasks: int
    running_tasks: int
    notes: list[Note]
    filters: dict[str, str]
    spend: Spend | None
    running: RunningSpend | None = None
    decisions: list[Decision]  # the most urgent first, and then the most costly
    fixes: list[Lever]  # the largest saving first
    agents: list[AgentHealth]
    alerts: list[Alert]

    @property
    def is_whole(self) -> bool:
        return not any(isinstance(note, Unconcluded) for note in self.notes)

    def in_order(self) -> list[AgentHealth]:
        """The agents and models in the order of their decisions, and then those that have no current task."""
        places = {id(decision): place for place, decision in enumerate(self.decisions)}

        def order(own: AgentHealth) -> tuple[float, ...]:
            return not own.is_current, places.get(id(own.decision), 0), not own.is_leading, -(own.cost_usd or 0)

        return sorted(self.agents, key=order)


class Concluded(msgspec.Struct):
    """About one agent. It holds for as long as its tasks have this `digest`, and its settings are as silent."""

    digest: int | None
    is_silent: dict[datetime, bool] = {}  # by the end of each setting's last task
    healths: list[AgentHealth] = []
    fixes: list[Lever] = []
    alerts: list[Alert] = []
    decisions: list[Decision] = []
    faults: list[Unconcluded] = []


def report(
    everything: Tables,
    selection: Selection,
    options: Options,
    now: datetime,
    unread_files: int = 0,
    *,
    titles: bool = False,
    kept: dict[str, Concluded] | None = None,
) -> Report:
    """`everything` must reach back over the period before the selected one.

    A task's title may say more than its owner would tell others, so only a report with `titles` names any.
    `kept` carries conclusions from one report to the next on the same selection and options, and is brought up to date.
    """
    tables, both = selection.apply(everything), selection.with_period_before(now).apply(everything)
    first, last = tables.tasks.select(pl.col("started_at").min(), pl.col("ended_at").max()).row(0)
    since, until = selection.since or first, selection.until or (max(now, selection.since) if selection.since else last)
    end = min(last or now, now)
    digests = {} if kept is None else both.finished().digests()

    def silent(since: datetime) -> bool:
        return since < end - RECENT

    def conclude(name: str, settings: Iterable[SharedSetting]) -> Concluded:
        known = kept.get(name) if kept else None
        if (
            known
            and known.digest == digests[name]
            and all(silent(last) == was for last, was in known.is_silent.items())
        ):
            return known
        found = Concluded(digests.get(name))
        try:
            for setting in settings:
                is_silent = found.is_silent[setting.dates[1]] = silent(setting.dates[1])
                decision = None if is_silent else decide(setting, Change(), titles=titles)
                found.healths += (_health(agent, setting, decision) for agent in setting.all_models)
                if decision:
                    found.decisions.append(decision)
                    found.fixes += find_fixes(setting, decision)
                    for agent in setting.current:
                        found.alerts += find_alerts(Evidence(agent, setting, decision))
        except InputError:
            raise
        except FAULTS as error:
            if os.environ.get("SAWTOOTH_DEBUG"):
                raise
            found.faults.append(Unconcluded(name, repr(error)))
        return found

    agents = settings_by_agent(both, options, selection.closed(now))
    with ThreadPoolExecutor(_AGENTS_AT_ONCE if len(both.steps) > _MANY_STEPS * len(agents) else 1) as pool:
        concluded = list(pool.map(conclude, agents, agents.values()))
    if kept is not None:
        kept.clear()
        kept.update((name, own) for name, own in zip(agents, concluded, strict=True) if not own.faults)
    healths = [health for own in concluded for health in own.healths]
    unconcluded = [fault for own in concluded for fault in own.faults]
    alerts = list(runaway_alerts(runaways_in(everything, selection, now, options.alerts, end - RECENT)))
    alerts += (alert for own in concluded for alert in own.alerts)
    before = spend_before(everything, selection.before(now))
    running = int(tables.tasks["running"].sum())
    if not (healths or unconcluded):
        alerts.append(no_data(selection.agent, running=running, empty=why_empty(everything, selection)))
    else:
        idle = both.tasks.join(tables.tasks, on="agent", how="anti").group_by("agent").len().sort("agent")
        alerts += (no_data(name, "info", tasks_before=count) for name, count in idle.iter_rows())
        if unread_files:
            alerts.append(no_data(None, unread_files=unread_files))
    return Report(
        generated_at=now.astimezone(selection.zone),
        timezone=str(selection.zone),
        since=since and since.astimezone(selection.zone),
        until=until and until.astimezone(selection.zone),
        tasks=len(tables.tasks) - running,
        running_tasks=running,
        notes=[*unconcluded, *everything.notes, *disputes(tables)],
        filters={
            name: value for name in ("agent", "model", "version", "project") if (value := getattr(selection, name))
        },
        spend=find_spend(tables, min(until, last + _WEEKEND) - max(since, first), before) if first else None,
        running=running_spend(tables.tasks),
        decisions=sorted((decision for own in concluded for decision in own.decisions), key=_urgency, reverse=True),
        fixes=sorted((fix for own in concluded for fix in own.fixes), key=lambda fix: -fix.saving_usd),
        agents=sorted(healths, key=lambda health: (health.agent, health.model or "")),
        alerts=sorted(alerts, key=lambda alert: -SEVERITIES.index(alert.severity)),
    )


def _urgency(decision: Decision) -> tuple[int, bool, float, int]:
    rank = SEVERITIES.index(decision.severity) if decision.severity else -1
    return rank, decision.action in ("undo", "end_trial"), decision.cost_usd or 0, decision.tasks


def why_empty(everything: Tables, selection: Selection) -> Empty:
    ended = replace(selection, since=None, until=None).apply(everything).tasks["ended_at"].sort()
    period = (ended[0].astimezone(selection.zone), ended[-1].astimezone(selection.zone)) if len(ended) else None
    return Empty(everything.tasks["agent"].unique().sort().to_list(), period)


def _health(agent: Agent, setting: SharedSetting, decision: Decision | None) -> AgentHealth:
    seen, since = setting.of_model(agent.model), setting.set_ups.since
    tables = seen.where(pl.col("ended_at") >= since.astimezone(UTC)) if since else seen
    tasks = tables.tasks
    earlier = seen.tasks.join(tasks, on="task_id", how="anti") if len(seen.tasks) > len(tasks) else None
    triggers = setting.set_ups.triggers_of(set(tasks["task_id"]) - set(agent.tables.tasks["task_id"]))
    return AgentHealth(
        agent=agent.name,
        model=agent.model,
        simulated=bool(tasks["simulated"].any()),
        tasks=len(tasks),
        cost_usd=known_total(tasks["cost_usd"]),
        shortfall=shortfall_of(tasks),
        compactions=int(tasks["compactions"].sum()),
        policy=agent.policy,
        decision=decision,
        triggers=triggers,
        runaway_tasks=[task_id for task_id in setting.set_ups.runaways if task_id in triggers],
        beside=[(len(own.tables.tasks), own.policy.fires_at) for own in setting.beside if own.model == agent.model],
        lacks_cache_counts=bool(tasks["cost_usd"].count() and not tasks["cache_read_tokens"].count()),
        figures=metrics.figures(tasks, success.long_from(tasks)),
        changes=[] if earlier is None else metrics.judge(earlier, tasks).metrics,
        success_by_context=success.by_context(tasks),
        success_coverage=success.coverage(tasks),
        success_test=agent.success_test,
        trouble=agent.trouble,
        waste=find_waste(tables, agent.options.alerts.rework_steps),
    )
