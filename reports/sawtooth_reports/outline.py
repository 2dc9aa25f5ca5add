"""What the report says, in words and tables. Each format only lays this out, so that they cannot disagree."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import time, timedelta

from msgspec.structs import replace

from sawtooth_analysis.advice.alerts import SEVERITIES, Alert, Severity
from sawtooth_analysis.advice.comparison.metrics import Comparison
from sawtooth_analysis.advice.fixes import Fix
from sawtooth_analysis.advice.health import AgentHealth, Report
from sawtooth_reports import wording
from sawtooth_reports.tables import Table, tables_of
from sawtooth_reports.wording.alerts import WordedAlert, worded
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, dollars, one_line, tokens

_TASKS_NAMED = 3
_SHOWN_AGENTS, _SHOWN_FIXES = 12, 8
_ID = re.compile(r"[0-9a-f]{8}|\d{2}", re.IGNORECASE)


@dataclass(frozen=True)
class AlertSection:
    severity: Severity
    title: str
    lines: list[str]


@dataclass(frozen=True)
class AgentSection:
    """One agent on one model."""

    heading: str
    severity: Severity | None  # of its worst alert
    verdict: str
    follow_up: str | None  # on a change of trigger
    trial: str | None
    change: str | None  # against the period before
    facts: list[str]
    tables: list[Table]


@dataclass(frozen=True)
class FixSection:
    title: str
    lines: list[str]


@dataclass(frozen=True)
class Outline:
    """In the order in which it is read."""

    headline: str
    severity: Severity | None
    period: str | None
    spend: list[str]
    faults: list[AlertSection]  # the critical alerts
    fixes: list[FixSection]
    agents: list[AgentSection]
    notes: list[str]
    alerts: list[AlertSection]


def outline(report: Report) -> Outline:
    shown = shown_agents(report)
    names = {(agent.agent, agent.model) for agent in shown}
    left_out = [agent for agent in report.agents if (agent.agent, agent.model) not in names]
    hidden = {(agent.agent, agent.model) for agent in left_out}
    fixes = [fix_section(fix, number) for number, fix in enumerate(report.fixes[:_SHOWN_FIXES], 1)]
    alerts = [
        alert_section(without_fixes(worded(alert), report.fixes[:_SHOWN_FIXES]), report)
        for alert in report.alerts
        if alert.rule != "cheaper_trigger" and (alert.agent, alert.model) not in hidden  # that one is among the fixes
    ]
    is_compared = any(agent.changes for agent in report.agents)
    uncompared = "There are no tasks in the period before, so no change is shown. A shorter period may have some."
    return Outline(
        headline=headline(report),
        severity=worst(report.alerts),
        period=f"{period(report)}: {task_count(report)}" if report.since and report.until else None,
        spend=list(wording.money.spend(report.spend)) if report.spend else [],
        faults=[alert for alert in alerts if alert.severity == "critical"],
        fixes=fixes,
        agents=[_agent_section(agent, report, is_compared) for agent in shown],
        notes=[
            *map(wording.notes.note, report.notes),
            *_the_rest(left_out, report),
            *[uncompared] * bool(report.agents and not is_compared),
        ],
        alerts=[alert for alert in alerts if alert.severity != "critical"],
    )


def shown_agents(report: Report) -> list[AgentHealth]:
    """Those that matter most: the most urgent first, and among equals the dearest."""
    urgency = {(alert.agent, alert.model): SEVERITIES.index(alert.severity) for alert in reversed(report.alerts)}
    ordered = sorted(report.agents, key=lambda own: (-urgency.get((own.agent, own.model), 0), -(own.cost_usd or 0)))
    return ordered[:_SHOWN_AGENTS]


def _the_rest(agents: list[AgentHealth], report: Report) -> Iterator[str]:
    if more_fixes := report.fixes[_SHOWN_FIXES:]:
        yield f"Smaller fixes would save another {dollars(sum(fix.saving_usd for fix in more_fixes))}. JSON lists them."
    if not agents:
        return
    names = {(agent.agent, agent.model) for agent in agents}
    alerts = sum((alert.agent, alert.model) in names for alert in report.alerts)
    costs = [agent.cost_usd for agent in agents if agent.cost_usd is not None]
    yield (
        f"Not shown: {len(agents):,} more by agent and model, with {counted(sum(a.tasks for a in agents), 'task')},"
        f" a cost of {dollars(sum(costs) if costs else None)} and {counted(alerts, 'alert')}. JSON lists them all."
    )
    if sum(agent.tasks <= 2 and bool(_ID.search(agent.agent)) for agent in agents) > len(agents) / 2:
        yield (
            f"Most of these names look like ids, such as {one_line(agents[0].agent)}, and have a task or two each."
            " Give every run of an agent the same gen_ai.agent.name, so that its tasks are judged together."
        )


def fix_section(fix: Fix, number: int) -> FixSection:
    title = f"{number}. {fix.agent}: {wording.money.action(fix)}. It {wording.money.gain(fix)}"
    return FixSection(one_line(title), [one_line(line) for line in wording.money.steps(fix)])


def without_fixes(alert: WordedAlert, fixes: list[Fix]) -> WordedAlert:
    """An alert whose advice is one of these fixes points to that."""
    lines = alert.message.splitlines()
    for number, fix in enumerate(fixes, 1):
        said = wording.advice.recommendation(fix.advice) if (fix.fix, fix.agent) == ("trigger", alert.agent) else []
        if said and said[0] in lines:
            pointer = _pointer(fix, number)
            return replace(alert, message="\n".join([*(line for line in lines if line not in said), pointer]))
    return alert


def worst(alerts: Iterable[Alert]) -> Severity | None:
    return max((alert.severity for alert in alerts), key=SEVERITIES.index, default=None)


def heading(agent: str, model: str | None) -> str:
    return one_line(wording.agent.label(agent, model))


def alert_section(alert: WordedAlert, report: Report) -> AlertSection:
    title = f"{alert.agent}: {alert.title}" if alert.agent else alert.title
    if alert.model and sum(agent.agent == alert.agent for agent in report.agents) > 1:
        title += f" (on {alert.model})"
    lines = alert.message.splitlines()
    if alert.task_ids:
        lines.append(f"Tasks to look at: {', '.join(alert.task_ids[:_TASKS_NAMED])}")
    return AlertSection(alert.severity, one_line(title), lines)


def headline(report: Report) -> str:
    if not report.agents:
        return "No data, so nothing can be called healthy"
    counts = Counter(alert.severity for alert in report.alerts)
    nouns: dict[Severity, str] = {"critical": "critical alert", "warning": "warning"}
    pressing = [counted(counts[severity], noun) for severity, noun in nouns.items() if counts[severity]]
    calm = f"No warnings, and {counted(counts['info'], 'note')}" if counts else "No alerts"
    if report.fixes:
        return f"{' and '.join(pressing) or 'No warnings'}; {saving(report)}"
    return " and ".join(pressing) or calm


def saving(report: Report) -> str:
    total = sum(fix.saving_usd for fix in report.fixes)
    return f"{dollars(total)} of {dollars(report.spend.cost_usd if report.spend else None)} could have been saved"


def answer(report: Report) -> str:
    """What there is to gain, for a page that shows the alerts elsewhere."""
    if report.fixes:
        return saving(report)
    agents = {own.agent for own in report.agents}
    to_change = {own.agent for own in report.agents if own.recommendation.change}
    if not to_change:
        judged = [not own.recommendation.lack for own in report.agents]
        if not any(judged):
            return "These traces give too little to advise on the trigger"
        return "No trigger needs to change" + ("" if all(judged) else ", of those that can be judged")
    if len(agents) == 1:
        return "This agent needs a different trigger"
    return f"{len(to_change)} of {len(agents)} agents {'needs' if len(to_change) == 1 else 'need'} a different trigger"


def period(report: Report) -> str:
    """One that ends at midnight is named by its last day."""
    until = report.until
    is_whole_day = until is not None and until.time() == time.min
    end = f"the end of {until - timedelta(days=1):%Y-%m-%d}" if until and is_whole_day else f"{until:%Y-%m-%d %H:%M}"
    only = "".join(f", {name} {one_line(value)}" for name, value in report.filters.items())
    return f"{report.since:%Y-%m-%d %H:%M} to {end} ({report.timezone}){only}"


def task_count(report: Report) -> str:
    running = f", and {report.running_tasks:,} still running" if report.running_tasks else ""
    return counted(report.tasks, "task") + running


def verdict(agent: AgentHealth, report: Report) -> str:
    """The advice on a setting is given once: among the fixes, or else with the first of its models."""
    advice, judgement = agent.recommendation, wording.agent.judgement(agent)
    for number, fix in enumerate(report.fixes[:_SHOWN_FIXES], 1):
        if fix.fix == "trigger" and fix.agent == agent.agent and agent.model in fix.advice.models:
            return f"{judgement} {_pointer(fix, number)}"
    return wording.agent.verdict(agent) if agent.model == advice.models[0] else judgement


def _pointer(fix: Fix, number: int) -> str:
    return f"Make it {wording.money.action(fix)}: see fix {number}."


def _agent_section(agent: AgentHealth, report: Report, is_compared: bool) -> AgentSection:
    alerts = report.alerts
    return AgentSection(
        heading=heading(agent.agent, agent.model) + " (simulated)" * agent.simulated,
        severity=worst(alert for alert in alerts if (alert.agent, alert.model) == (agent.agent, agent.model)),
        verdict=verdict(agent, report),
        follow_up=" ".join(wording.money.follow_up(agent.follow_up, agent.caveats.zone)) if agent.follow_up else None,
        trial=wording.trials.summary(agent.trial) if agent.trial else None,
        change=_change(agent.changes) if is_compared else None,
        facts=list(filter(None, _facts(agent))),
        tables=tables_of(agent),
    )


def _change(changes: list[Comparison]) -> str:
    if not changes:
        return "It has no tasks in the period before."
    if all(change.verdict == "too_few" for change in changes):
        return "Against the period before: too few tasks to tell."

    def moved(change: Comparison) -> str:
        metric = LABELS[change.name]
        before, after = metric.show(change.before), metric.show(change.after)
        if before == after:
            return f"{metric.title.lower()} about {after} in both (slightly {change.verdict})"
        return f"{metric.title.lower()} {before} to {after} ({change.verdict})"

    clear = [moved(change) for verdict in ("worse", "better") for change in changes if change.verdict == verdict]
    unsure = [LABELS[c.name].title.lower() for c in changes if c.verdict == "too_few" and not c.lack]
    otherwise = f"too few tasks to tell for {', '.join(unsure)}" if unsure else "no clear change"
    return f"Against the period before: {', '.join(clear) or otherwise}."


def _facts(agent: AgentHealth) -> Iterator[str | None]:
    source = "stated" if agent.window_source == "stated" else f"from the {agent.window_source}"
    window = f"{tokens(agent.window_tokens)} ({source})" if agent.window_tokens else "unknown"
    source = "from the traces" if agent.trigger_source == "traces" else agent.trigger_source
    trigger = f"{tokens(agent.trigger_tokens)} ({source})" if agent.trigger_tokens else "none seen"
    yield f"{counted(agent.tasks, 'task')}, {counted(agent.compactions, 'compaction')}, cost {dollars(agent.cost_usd)}."
    yield f"Window {window}, trigger {trigger}, floor {tokens(agent.floor_tokens)}."
    yield from wording.agent.notes(agent)
    if (assumed := agent.recommendation.assumptions) and assumed.model == agent.model:
        yield from wording.advice.assumptions(assumed)
    yield wording.success.message(agent.success_test)
    yield wording.success.left_out(agent.success_coverage)
    if repeats := agent.waste.repeats:
        yield wording.notes.repeats(repeats)
    if rework := agent.waste.rework:
        yield wording.alerts.rework_found(rework)
    if runs := agent.waste.subagents:
        yield wording.notes.subagents(runs)
