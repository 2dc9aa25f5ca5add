"""The health report: everything that is concluded about a period, as plain data for any front end."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice import success
from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.alerts import SEVERITIES, Alert, Evidence, find_alerts, no_data
from sawtooth_analysis.advice.alerts.runaway import runaway_alerts
from sawtooth_analysis.advice.comparison import metrics
from sawtooth_analysis.advice.comparison.trials import Trial
from sawtooth_analysis.advice.doubts import disputes
from sawtooth_analysis.advice.fixes import Fix, find_fixes
from sawtooth_analysis.advice.follow_up import FollowUp, follow_up
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.recommend import MIN_TASKS, Recommendation, recommend
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.runaways import Runaway, runaways_in
from sawtooth_analysis.advice.sharing import SharedSetting, settings_by_agent
from sawtooth_analysis.advice.spend import Spend, find_spend
from sawtooth_analysis.advice.waste import Waste, undercount_output
from sawtooth_analysis.faults import FAULTS
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Note, Tables, Unconcluded
from sawtooth_ingest.errors import InputError

_AGENTS_AT_ONCE = 2  # one keeps the cores busy while the other is in Python
# "replaced": the agent has moved to another model and trigger. "unsure": no fault is found, but too little is known.
Verdict = Literal[
    "unmeasured", "replaced", "too_high", "too_low", "too_few", "costly", "failing", "compacts_often", "unsure", "right"
]


class Caveats(msgspec.Struct, frozen=True):
    lacks_cache_counts: bool  # though tasks are priced
    undercounts_output: bool
    zone: tzinfo  # in which its times are shown


class Empty(msgspec.Struct, frozen=True):
    """Why a selection has no task."""

    agents: list[str]  # of all that is loaded
    period: tuple[datetime, datetime] | None  # in which tasks that fit its names ended, if any do


class AgentHealth(Policy, frozen=True, kw_only=True):
    """The policy, the test of success and the recommendation describe the policy now in force; the rest, the period."""

    agent: str
    model: str | None
    simulated: bool
    tasks: int
    priced_tasks: int
    cost_usd: float | None
    compactions: int
    verdict: Verdict
    caveats: Caveats
    recommended_trigger_tokens: int | None
    recommendation: Recommendation
    follow_up: FollowUp | None
    trial: Trial | None
    figures: list[metrics.Figure]
    changes: list[metrics.Comparison]  # against the period before; empty if that has no tasks
    success_by_context: list[success.ContextBucket]
    success_coverage: success.Coverage
    success_by_length: list[success.Group]
    success_by_compactions: list[success.Group]
    success_test: success.SuccessTest
    waste: Waste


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
    fixes: list[Fix]  # the largest saving first
    agents: list[AgentHealth]
    alerts: list[Alert]


class _Concluded(msgspec.Struct):
    """About one agent."""

    healths: list[AgentHealth] = []
    fixes: list[Fix] = []
    alerts: list[Alert] = []
    runaways: list[Runaway] = []
    faults: list[Unconcluded] = []


def report(everything: Tables, selection: Selection, options: Options, now: datetime, unread_files: int = 0) -> Report:
    """`everything` must reach back over the period before the selected one."""
    tables = selection.apply(everything)
    before = selection.before(now)
    earlier = before.apply(everything).finished().tasks if before else tables.tasks.clear()
    earlier_by_agent = earlier.partition_by("agent", "model", as_dict=True)
    first, last = tables.tasks.select(pl.col("started_at").min(), pl.col("ended_at").max()).row(0)
    since, until = selection.since or first, selection.until or (max(now, selection.since) if selection.since else last)
    # Rates are over the time in which there could have been tasks.
    start, end = (max(since, first), min(until, max(now, last))) if first else (now, now)

    def conclude(name: str, settings: Iterable[SharedSetting]) -> _Concluded:
        found = _Concluded()
        try:
            for setting in settings:
                advice = recommend(setting, Change())
                found.fixes += find_fixes(setting, advice, start, end)
                for agent in setting.all_models:
                    own = earlier_by_agent.get((agent.name, agent.model), earlier.clear()) if before else None
                    evidence = Evidence(agent.current, advice, agent.tables.tasks, own, agent.beside)
                    found.healths.append(_health(agent, evidence, selection))
                    found.alerts += find_alerts(evidence)
                    found.runaways += agent.runaways
        except InputError:
            raise
        except FAULTS as error:
            if os.environ.get("SAWTOOTH_DEBUG"):
                raise
            found.faults.append(Unconcluded(name, repr(error)))
        return found

    agents = settings_by_agent(tables, options)
    with ThreadPoolExecutor(_AGENTS_AT_ONCE) as pool:
        concluded = list(pool.map(conclude, agents, agents.values()))
    healths = [health for own in concluded for health in own.healths]
    unconcluded = [fault for own in concluded for fault in own.faults]
    runaways = runaways_in(everything, selection, now, options.alerts)
    alerts = list(runaway_alerts(runaways + [task for own in concluded for task in own.runaways]))
    alerts += (alert for own in concluded for alert in own.alerts)
    running = int(tables.tasks["running"].sum())
    if not (healths or unconcluded):
        alerts.append(no_data(selection.agent, running=running, empty=why_empty(everything, selection)))
    else:
        silent = earlier.join(tables.tasks, on="agent", how="anti").group_by("agent").len().sort("agent")
        alerts += (no_data(name, tasks_before=count) for name, count in silent.iter_rows())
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
        spend=find_spend(tables, end - start),
        fixes=sorted((fix for own in concluded for fix in own.fixes), key=lambda fix: -fix.saving_usd),
        agents=sorted(healths, key=lambda health: (health.agent, health.model or "")),
        alerts=sorted(alerts, key=lambda alert: -SEVERITIES.index(alert.severity)),
    )


def why_empty(everything: Tables, selection: Selection) -> Empty:
    ended = replace(selection, since=None, until=None).apply(everything).tasks["ended_at"].sort()
    period = (ended[0].astimezone(selection.zone), ended[-1].astimezone(selection.zone)) if len(ended) else None
    return Empty(everything.tasks["agent"].unique().sort().to_list(), period)


def _health(agent: Agent, evidence: Evidence, selection: Selection) -> AgentHealth:
    tasks, earlier, advice = evidence.tasks, evidence.earlier, evidence.advice
    long_steps = success.long_from(tasks)
    return AgentHealth(
        **msgspec.structs.asdict(agent.policy),
        agent=agent.name,
        model=agent.model,
        simulated=bool(tasks["simulated"].any()),
        tasks=len(tasks),
        priced_tasks=tasks["cost_usd"].count(),
        cost_usd=float(tasks["cost_usd"].sum()) if tasks["cost_usd"].count() else None,
        compactions=int(tasks["compactions"].sum()),
        verdict=_verdict(evidence),
        caveats=Caveats(
            lacks_cache_counts=bool(tasks["cost_usd"].count() and not tasks["cache_read_tokens"].count()),
            undercounts_output=undercount_output(tasks),
            zone=selection.zone,
        ),
        recommended_trigger_tokens=advice.trigger_tokens,
        recommendation=advice,
        follow_up=None if evidence.is_replaced else follow_up(agent),
        trial=agent.trial,
        figures=metrics.figures(tasks, long_steps),
        changes=metrics.compare_metrics(earlier, tasks, long_steps) if earlier is not None and len(earlier) else [],
        success_by_context=success.by_context(tasks),
        success_coverage=success.coverage(tasks),
        success_by_length=success.by_length(tasks),
        success_by_compactions=success.by_compactions(tasks),
        success_test=agent.current.success_test,
        waste=agent.waste,
    )


def _verdict(evidence: Evidence) -> Verdict:
    agent, advice = evidence.agent, evidence.advice
    holds: dict[Verdict, object] = {
        "unmeasured": agent.policy.peak_context_tokens is None,
        "replaced": evidence.is_replaced,
        "too_high": agent.too_high,
        "too_low": agent.too_low,
        "too_few": len(agent.tables.tasks) < MIN_TASKS,
        "costly": (advice.saving_usd or 0) > 0,
        "failing": agent.mostly_fails,
        "compacts_often": agent.compacts_often(with_clearing=True),
        "unsure": advice.change or advice.lack or not agent.policy.window_tokens,
    }
    return next((verdict for verdict, is_so in holds.items() if is_so), "right")
