"""What the report says, in words and tables. Each format only lays this out, so that they cannot disagree."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import time, timedelta

from sawtooth_analysis.advice.alerts import SEVERITIES, Alert, Severity
from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.health import AgentHealth, Report
from sawtooth_reports import wording
from sawtooth_reports.detail import AgentSection, agent_section
from sawtooth_reports.wording.advice import Paste
from sawtooth_reports.wording.alerts import WordedAlert, worded
from sawtooth_reports.wording.money import Line
from sawtooth_reports.words import counted, dollars, one_line

_TASKS_NAMED = 3
_SHOWN_AGENTS = 12
_ID = re.compile(r"[0-9a-f]{8}|\d{2}", re.IGNORECASE)


@dataclass(frozen=True)
class AlertSection:
    severity: Severity
    title: str
    lines: list[str]


@dataclass(frozen=True)
class DecisionSection:
    """One with nothing to do has no severity, and seldom any lines."""

    severity: Severity | None
    name: str
    lead: str
    lines: list[str]
    ledger: list[Line]
    remarks: list[str]  # on the ledger


@dataclass(frozen=True)
class Outline:
    """In the order in which it is read."""

    headline: str
    severity: Severity | None
    period: str | None
    spend: list[str]
    decisions: list[DecisionSection]
    alerts: list[AlertSection]  # but for those that a decision words
    notes: list[str]
    agents: list[AgentSection]  # only in detail


def outline(report: Report, *, detail: bool = False) -> Outline:
    decisions, agents = report.decisions[:_SHOWN_AGENTS], shown_agents(report)
    costliest = max(decisions, key=lambda own: own.cost_usd or 0, default=None)
    hidden = {own.agent for own in report.decisions} - {own.agent for own in decisions}
    alerts = [own for own in other_alerts(report) if own.agent not in hidden or own.severity == "critical"]
    minor = [] if detail else [alert for alert in alerts if alert.severity == "info"]
    notes = [*map(wording.notes.note, report.notes), *([] if detail else _caveats(report, hidden)), *_the_rest(report)]
    if report.agents and not detail:
        more = f", and {counted(len(minor), 'alert')} for information" * bool(minor)
        notes.append(f"The report with --detail adds each model's figures{more}. `sawtooth whatif` prices every lever.")
    return Outline(
        headline=headline(report),
        severity=worst(report.alerts),
        period=f"{period(report)}: {task_count(report)}" if report.since and report.until else None,
        spend=[*(wording.money.spend(report.spend) if report.spend else ()), *wording.money.so_far(report.running)],
        decisions=[decision_section(own, report, detail or own is costliest) for own in decisions],
        alerts=[alert_section(worded(alert), report) for alert in alerts if detail or alert.severity != "info"],
        notes=notes,
        agents=[agent_section(agent) for agent in agents] if detail else [],
    )


def is_worded_by_decision(alert: Alert) -> bool:
    decision = alert.facts.get("decision")
    if not isinstance(decision, Decision):
        return False
    cause = alert.facts.get("fault") or alert.facts.get("versus")
    return cause is None or cause is decision.fault or cause is decision.versus or "trial" in alert.reasons


def other_alerts(report: Report) -> list[Alert]:
    return [alert for alert in report.alerts if not is_worded_by_decision(alert)]


def decision_section(decision: Decision, report: Report, with_ledger: bool = False) -> DecisionSection:
    """One with something to do always has its ledger."""
    ledger = decision.ledger if with_ledger or decision.severity else None
    lines = [*lines_of(decision, report), *tasks_line(tasks_to_look_at(decision, report))]
    lead = one_line(wording.decision.lead(decision))
    return DecisionSection(
        decision.severity,
        name_of(decision, report),
        lead,
        list(map(one_line, lines)),
        wording.money.lines(ledger) if ledger else [],
        list(wording.money.remarks(ledger, decision.since.tzinfo)) if ledger else [],
    )


def lines_of(decision: Decision, report: Report) -> Iterator[str]:
    """What follows a decision's lead, with the fixes that come on top of it."""
    if decision.severity or decision.trial:
        yield from wording.decision.lines(decision)
    elif decision.follow_up and decision.follow_up.is_recent:
        yield wording.changes.follow_up(decision.follow_up, decision.since.tzinfo)
    for fix in report.fixes:
        if fix.decision is decision and fix.lever != "trigger":
            yield f"Also, {wording.levers.action(fix)}. That would have saved {wording.levers.gain(fix)}."
            yield from wording.levers.steps(fix)


def to_paste(decision: Decision, report: Report) -> list[Paste]:
    typed = wording.decision.setting(decision)
    fixes = (wording.levers.to_paste(fix) for fix in report.fixes if fix.decision is decision)
    return [paste for paste in (typed and wording.advice.trigger_to_paste(typed), *fixes) if paste]


def name_of(decision: Decision, report: Report) -> str:
    has_several = sum(own.agent == decision.agent for own in report.decisions) > 1
    name = wording.agent.label(decision.agent, decision.models[0]) if has_several else decision.agent
    return one_line(name)


def tasks_to_look_at(decision: Decision, report: Report) -> list[str]:
    own = (alert for alert in report.alerts if alert.facts.get("decision") is decision and alert.severity != "info")
    return next((alert.task_ids[:_TASKS_NAMED] for alert in own if is_worded_by_decision(alert)), [])


def shown_agents(report: Report) -> list[AgentHealth]:
    """In the order of their decisions, and then those that have no current task."""
    return report.in_order()[:_SHOWN_AGENTS]


def _caveats(report: Report, hidden: set[str]) -> Iterator[str]:
    """Each once, however many agents and models it holds for."""
    said: dict[str, dict[str, None]] = {}
    for own in report.in_order():
        for note in wording.agent.notes(own) if own.is_current and own.agent not in hidden else ():
            said.setdefault(note, {})[own.agent] = None
    return (one_line(f"{', '.join(names)}: {note}") for note, names in said.items())


def _the_rest(report: Report) -> Iterator[str]:
    if silent := sorted({own.agent for own in report.agents} - {own.agent for own in report.decisions}):
        names = ", ".join(map(one_line, silent[:_TASKS_NAMED])) + " and others" * (len(silent) > _TASKS_NAMED)
        yield f"No decision for {names}, which had not run for a month."
    if not (rest := report.decisions[_SHOWN_AGENTS:]):
        return
    costs = [own.cost_usd for own in rest if own.cost_usd is not None]
    yield (
        f"Not shown: {len(rest):,} more, with {counted(sum(own.tasks for own in rest), 'task')} and a cost of"
        f" {dollars(sum(costs) if costs else None)}. Of those, {sum(bool(own.severity) for own in rest):,} need a"
        " decision. JSON lists them all."
    )
    if sum(own.tasks <= 2 and bool(_ID.search(own.agent)) for own in rest) > len(rest) / 2:
        yield (
            f"Most of these names look like ids, such as {one_line(rest[0].agent)}, and have a task or two each."
            " Give every run of an agent the same gen_ai.agent.name, so that its tasks are judged together."
        )


def worst(alerts: Iterable[Alert]) -> Severity | None:
    return max((alert.severity for alert in alerts), key=SEVERITIES.index, default=None)


def alert_section(alert: WordedAlert, report: Report) -> AlertSection:
    title = alert_title(alert, [own.agent for own in report.agents])
    return AlertSection(alert.severity, title, [*alert.message.splitlines(), *tasks_line(alert.task_ids)])


def alert_title(alert: WordedAlert, agents: list[str]) -> str:
    """`agents` names each agent once for each of its models."""
    title = f"{alert.agent}: {alert.title}" if alert.agent else alert.title
    return one_line(title + f" (on {alert.model})" * bool(alert.model and agents.count(alert.agent or "") > 1))


def tasks_line(task_ids: list[str]) -> list[str]:
    return [f"Tasks to look at: {', '.join(task_ids[:_TASKS_NAMED])}"] if task_ids else []


def headline(report: Report) -> str:
    critical = next((alert for alert in report.alerts if alert.severity == "critical"), None)
    if not (report.agents or critical):
        return "No data, so nothing can be called healthy"
    lead = alert_title(worded(critical), []) if critical and not report.agents else answer(report)
    counts = Counter(alert.severity for alert in report.alerts)
    nouns: dict[Severity, str] = {"critical": "critical alert", "warning": "warning"}
    pressing = [counted(counts[severity], noun) for severity, noun in nouns.items() if counts[severity]]
    return f"{lead}. {' and '.join(pressing) or 'No warnings'}"


def answer(report: Report) -> str:
    """The first decision, for a page that shows the alerts elsewhere."""
    if not (due := [own for own in report.decisions if own.severity or own.reason == "trial"]):
        judged = [own.action == "keep" for own in report.decisions]
        if not any(judged):
            return "These traces give too little to advise on the trigger"
        return "No trigger needs to change" + ("" if all(judged) else ", of those that can be judged")
    more = f", and {counted(len(due) - 1, 'more decision')}" * (len(due) > 1)
    return f"{wording.decision.answer(due[0])} in {name_of(due[0], report)}{more}"


def period(report: Report) -> str:
    """One that ends at midnight is named by its last day."""
    until = report.until
    is_whole_day = until is not None and until.time() == time.min
    end = f"the end of {until - timedelta(days=1):%Y-%m-%d}" if until and is_whole_day else f"{until:%Y-%m-%d %H:%M}"
    only = "".join(f", {name} {one_line(value)}" for name, value in report.filters.items())
    simulated = ", simulated" * (bool(report.agents) and all(own.simulated for own in report.agents))
    return f"{report.since:%Y-%m-%d %H:%M} to {end} ({report.timezone}){only}{simulated}"


def task_count(report: Report) -> str:
    running = f", and {report.running_tasks:,} still running" if report.running_tasks else ""
    return counted(report.tasks, "task") + running
