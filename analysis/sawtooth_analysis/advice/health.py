"""The health report: everything that is concluded about a period, as plain data for any front end."""

from dataclasses import replace
from datetime import datetime, timedelta

import msgspec
import polars as pl

from sawtooth_analysis.advice import metrics, success
from sawtooth_analysis.advice.agent import Agent, agents
from sawtooth_analysis.advice.alerts import SEVERITIES, Alert, Evidence, find_alerts, no_data
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.recommend import Recommendation, recommend
from sawtooth_analysis.advice.waste import Waste, undercount_output
from sawtooth_analysis.columns import known_sum
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables
from sawtooth_analysis.words import counted, percent, tokens

_USUAL_PERIOD = timedelta(days=7)


class AgentHealth(Policy, frozen=True, kw_only=True):
    """The policy, the test of success and the recommendation describe the policy now in force; the rest, the period."""

    agent: str
    model: str | None
    simulated: bool
    tasks: int
    priced_tasks: int
    cost_usd: float | None
    compactions: int
    verdict: str
    notes: list[str]
    recommended_trigger_tokens: int | None
    recommendation: Recommendation
    figures: list[metrics.Figure]
    changes: list[metrics.Comparison]  # against the period before; empty if that has no tasks
    success_by_context: list[success.ContextBucket]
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
    notes: list[str]
    agents: list[AgentHealth]
    alerts: list[Alert]


def report(everything: Tables, selection: Selection, options: Options, now: datetime, unread_files: int = 0) -> Report:
    """`everything` must reach back over the period before the selected one."""
    tables = selection.apply(everything)
    before = selection.before(now)
    earlier = before.apply(everything).finished().tasks if before else tables.tasks.clear()
    healths: list[AgentHealth] = []
    alerts: list[Alert] = []
    for agent in agents(tables, options):
        own = earlier.filter(pl.col("agent") == agent.name, pl.col("model").eq_missing(agent.model))
        sides = (own, agent.tables.tasks) if before else _last_two_periods(agent.tables.tasks)
        evidence = Evidence(agent.current, recommend(agent), *sides)
        healths.append(_health(agent, evidence, own, selection))
        alerts += find_alerts(evidence)
        del agent, evidence  # or their frames would be held beside the next agent's

    running = int(tables.tasks["running"].sum())
    if not healths:
        why = f"No task has finished, and {running:,} still running." if running else why_empty(everything, selection)
        alerts.append(no_data(selection.agent, why))
    else:
        silent = earlier.join(tables.tasks, on="agent", how="anti").group_by("agent").len().sort("agent")
        for name, count in silent.iter_rows():
            alerts.append(no_data(name, f"It has no task in this period, and had {count:,} in the one before."))
        if unread_files:
            why = f"{counted(unread_files, 'file')} could not be read in full, so tasks may be missing or cut short."
            alerts.append(no_data(None, why, "the report is incomplete"))
    first, last = tables.tasks.select(pl.col("started_at").min(), pl.col("ended_at").max()).row(0)
    since, until = selection.since or first, selection.until or (max(now, selection.since) if selection.since else last)
    return Report(
        generated_at=now.astimezone(selection.zone),
        timezone=str(selection.zone),
        since=since and since.astimezone(selection.zone),
        until=until and until.astimezone(selection.zone),
        tasks=len(tables.tasks) - running,
        running_tasks=running,
        notes=list(everything.notes),
        agents=healths,
        alerts=sorted(alerts, key=lambda alert: -SEVERITIES.index(alert.severity)),
    )


def _last_two_periods(tasks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A report on all the data has no period before it, so its last week is held against the one before."""
    ended = pl.col("ended_at")
    first, last = tasks.select(first=ended.min(), last=ended.max()).row(0)
    length = min(_USUAL_PERIOD, (last - first) / 2)
    return tasks.filter(ended.is_between(last - 2 * length, last - length)), tasks.filter(ended > last - length)


def why_empty(everything: Tables, selection: Selection) -> str:
    if everything.tasks.is_empty():
        return "No model or tool call has been loaded. Load traces with `sawtooth ingest`, or try `sawtooth demo`."
    any_time = replace(selection, since=None, until=None).apply(everything).tasks
    if any_time.is_empty():
        return (
            f"No task fits the filter. The agents are: {', '.join(everything.tasks['agent'].unique().sort().head(20))}."
        )
    ended = any_time["ended_at"].sort()
    first, last = (time.astimezone(selection.zone) for time in (ended[0], ended[-1]))
    return f"No task ended in this period. The traces run from {first:%Y-%m-%d} to {last:%Y-%m-%d}."


def _health(agent: Agent, evidence: Evidence, earlier: pl.DataFrame, selection: Selection) -> AgentHealth:
    tasks, advice = agent.tables.tasks, evidence.advice
    long_steps = success.long_from(tasks)
    changed_at = agent.policy.trigger_changed_at
    policy = msgspec.structs.replace(
        agent.policy, trigger_changed_at=changed_at and changed_at.astimezone(selection.zone)
    )
    return AgentHealth(
        **msgspec.structs.asdict(policy),
        agent=agent.name,
        model=agent.model,
        simulated=bool(tasks["simulated"].any()),
        tasks=len(tasks),
        priced_tasks=tasks["cost_usd"].count(),
        cost_usd=tasks.select(known_sum("cost_usd")).item(),
        compactions=int(tasks["compactions"].sum()),
        verdict=_verdict(agent.current, advice),
        notes=_notes(agent, policy),
        recommended_trigger_tokens=advice.trigger_tokens,
        recommendation=advice,
        figures=metrics.figures(tasks, long_steps),
        changes=metrics.compare_metrics(earlier, tasks, long_steps) if len(earlier) else [],
        success_by_context=success.by_context(tasks),
        success_by_length=success.by_length(tasks),
        success_by_compactions=success.by_compactions(tasks),
        success_test=agent.current.success_test,
        waste=agent.waste,
    )


def _verdict(agent: Agent, advice: Recommendation) -> str:
    policy = agent.policy
    if policy.peak_context_tokens is None:
        return "The traces do not give the size of the context, so the trigger cannot be judged."
    if policy.trigger_tokens:
        share = (
            f", {percent(policy.trigger_tokens / policy.window_tokens)} of the window" if policy.window_tokens else ""
        )
        judged = (
            "is too high" if agent.too_high
            else "is too low" if agent.too_low
            else "is safe, but costly" if advice.change and policy.window_tokens
            else "is costly" if advice.change
            else "looks right" if advice.sweep and policy.window_tokens
            else "shows no fault"
        )  # fmt: skip
        state = f"The trigger ({tokens(policy.trigger_tokens)}{share}) {judged}."
    else:
        how = "Compaction fires at no one size" if policy.trigger_source == "irregular" else "Nothing compacts"
        judged = ", which is too high" if agent.too_high else ", too often" if agent.too_low else ""
        peak = f", and the context peaks at {tokens(policy.peak_context_tokens)}"
        state = f"{how}{judged}{peak}." if agent.too_low and not agent.too_high else f"{how}{peak}{judged}."
    message = advice.message if policy.trigger_tokens else advice.message.replace("Set it to", "Set a trigger of")
    return f"{state} {message}"


def _notes(agent: Agent, policy: Policy) -> list[str]:
    """What a reader must know before trusting the figures."""
    tasks, notes = agent.tables.tasks, []
    give_window = "Give it with --window, or as window in the settings."
    if policy.window_source == "unknown":
        notes.append(
            f"The window of {agent.model or 'its model'} is unknown, so headroom is not checked. {give_window}"
        )
    elif policy.window_source == "disproved":
        notes.append(f"Contexts pass the listed window of {agent.model}, so the real one is unknown. {give_window}")
    if policy.trigger_changed_at:
        sizes = (policy.previous_trigger_tokens, policy.trigger_tokens)
        old, new = (tokens(size) if size else "one that no task reached" for size in sizes)
        notes.append(
            f"The trigger changed from {old} to {new} on {policy.trigger_changed_at:%Y-%m-%d}. The verdict and alerts"
            f" cover the {counted(len(agent.current.tables.tasks), 'task')} since."
        )
    if policy.trigger_tokens and policy.fires_at != policy.trigger_tokens:
        notes.append(
            f"The trigger is set to {tokens(policy.trigger_tokens)}, but fires at about {tokens(policy.fires_at)}."
        )
    if unpriced := tasks["cost_usd"].null_count():
        notes.append(
            f"The cost leaves out {counted(unpriced, 'task')} with no price or no usage. `sawtooth doctor` says which."
        )
    if tasks["cost_usd"].count() and not tasks["cache_read_tokens"].count():
        notes.append(
            "The traces give no cache counts, so all input is priced as fresh. The real bill may be far lower."
        )
    if undercount_output(tasks):
        notes.append("Many calls report less output than a tool call takes, so the real bill may be higher.")
    return notes
