"""What the report says, in words and tables. Each format only lays this out, so that they cannot disagree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sawtooth_analysis.advice.alerts import SEVERITIES, Alert, Severity
from sawtooth_analysis.advice.health import AgentHealth, Report
from sawtooth_analysis.advice.metrics import MIN_TASKS, Comparison
from sawtooth_analysis.advice.waste import Waste
from sawtooth_reports import wording
from sawtooth_reports.wording.alerts import WordedAlert, worded
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, dollars, percent, tokens

_TASKS_NAMED = 3
_TOOLS_NAMED = 5


class Table(NamedTuple):
    """The first column names the row."""

    header: Sequence[str]
    rows: list[Sequence[str]]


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
    change: str | None  # against the period before
    facts: list[str]
    tables: list[Table]


@dataclass(frozen=True)
class Outline:
    headline: str
    severity: Severity | None
    period: str | None
    notes: list[str]
    agents: list[AgentSection]
    alerts: list[AlertSection]


def outline(report: Report) -> Outline:
    is_compared = any(agent.changes for agent in report.agents)
    uncompared = "There are no tasks in the period before, so no change is shown. Try a shorter period, with --since."
    return Outline(
        headline=_headline(report),
        severity=worst(report.alerts),
        period=f"{period(report)}: {task_count(report)}" if report.since and report.until else None,
        notes=[*map(wording.notes.note, report.notes), *[uncompared] * bool(report.agents and not is_compared)],
        agents=[_agent_section(agent, report.alerts, is_compared) for agent in report.agents],
        alerts=[alert_section(worded(alert), report) for alert in report.alerts],
    )


def worst(alerts: Iterable[Alert]) -> Severity | None:
    return max((alert.severity for alert in alerts), key=SEVERITIES.index, default=None)


def heading(agent: str, model: str | None) -> str:
    return _one_line(wording.agent.label(agent, model))


def alert_section(alert: WordedAlert, report: Report) -> AlertSection:
    title = f"{alert.agent}: {alert.title}" if alert.agent else alert.title
    if alert.model and sum(agent.agent == alert.agent for agent in report.agents) > 1:
        title += f" (on {alert.model})"
    lines = alert.message.splitlines()
    if alert.task_ids:
        lines.append(f"Tasks to look at: {', '.join(alert.task_ids[:_TASKS_NAMED])}")
    return AlertSection(alert.severity, _one_line(title), lines)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _headline(report: Report) -> str:
    if not report.agents:
        return "No data, so nothing can be called healthy"
    counts = Counter(alert.severity for alert in report.alerts)
    nouns: dict[Severity, str] = {"critical": "critical alert", "warning": "warning"}
    if pressing := [counted(counts[severity], noun) for severity, noun in nouns.items() if counts[severity]]:
        return " and ".join(pressing)
    return f"No warnings, and {counted(counts['info'], 'note')}" if counts else "No alerts"


def period(report: Report) -> str:
    return f"{report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} ({report.timezone})"


def task_count(report: Report) -> str:
    running = f", and {report.running_tasks:,} still running" if report.running_tasks else ""
    return counted(report.tasks, "task") + running


def _agent_section(agent: AgentHealth, alerts: list[Alert], is_compared: bool) -> AgentSection:
    tables = (_figures(agent), _success(agent), *_waste(agent.waste))
    return AgentSection(
        heading=heading(agent.agent, agent.model) + " (simulated)" * agent.simulated,
        severity=worst(alert for alert in alerts if (alert.agent, alert.model) == (agent.agent, agent.model)),
        verdict=wording.agent.verdict(agent),
        change=_change(agent.changes) if is_compared else None,
        facts=list(filter(None, _facts(agent))),
        tables=[table for table in tables if table.rows],
    )


def _change(changes: list[Comparison]) -> str:
    if not changes:
        return "It has no tasks in the period before."
    if all(change.verdict == "too_few" for change in changes):
        return f"Against the period before: too few tasks to tell. Each period needs {MIN_TASKS}."

    def moved(change: Comparison) -> str:
        metric = LABELS[change.name]
        before, after = metric.show(change.before), metric.show(change.after)
        if before == after:
            return f"{metric.title.lower()} about {after} in both (slightly {change.verdict})"
        return f"{metric.title.lower()} {before} to {after} ({change.verdict})"

    clear = [moved(change) for verdict in ("worse", "better") for change in changes if change.verdict == verdict]
    return f"Against the period before: {', '.join(clear) or 'no clear change'}."


def _facts(agent: AgentHealth) -> Iterator[str | None]:
    source = "stated" if agent.window_source == "stated" else f"from the {agent.window_source}"
    window = f"{tokens(agent.window_tokens)} ({source})" if agent.window_tokens else "unknown"
    source = "from the traces" if agent.trigger_source == "traces" else agent.trigger_source
    trigger = f"{tokens(agent.trigger_tokens)} ({source})" if agent.trigger_tokens else source
    yield f"{counted(agent.tasks, 'task')}, {counted(agent.compactions, 'compaction')}, cost {dollars(agent.cost_usd)}."
    yield f"Window {window}, trigger {trigger}, floor {tokens(agent.floor_tokens)}."
    yield from wording.agent.notes(agent)
    yield from wording.advice.assumptions(agent.recommendation.assumptions)
    yield wording.success.message(agent.success_test)
    if runs := agent.waste.subagents:
        yield wording.notes.subagents(runs)


def comparisons(changes: list[Comparison], before: str, after: str) -> Table:
    def row(change: Comparison) -> Sequence[str]:
        show = LABELS[change.name].show
        interval = "" if change.low is None else f"{show(change.low)} to {show(change.high)}"
        verdict = change.verdict.replace("_", " ")
        return LABELS[change.name].title, show(change.before), show(change.after), interval, verdict

    return Table(
        ("", before, after, "Change (95% interval)", "Verdict"), [row(change) for change in changes if change.is_known]
    )


def _figures(agent: AgentHealth) -> Table:
    if agent.changes:
        return comparisons(agent.changes, "Period before", "This period")
    known = (figure for figure in agent.figures if figure.value is not None)
    return Table(
        ("", "Value", "Tasks"), [(LABELS[f.name].title, LABELS[f.name].show(f.value), f"{f.tasks:,}") for f in known]
    )


def _success(agent: AgentHealth) -> Table:
    return Table(
        ("Final context", "Tasks", "Success", "95% interval"),
        [
            (
                f"{tokens(b.from_tokens)} to {tokens(b.to_tokens)}",
                f"{b.tasks:,}",
                percent(b.successes / b.tasks),
                f"{percent(b.low)} to {percent(b.high)}",
            )
            for b in agent.success_by_context
            if b.basis == "final"
        ],
    )


def _waste(waste: Waste) -> Iterator[Table]:
    def whole(value: float | None, unit: str = "") -> str:
        return "unknown" if value is None else f"{value:,.0f}{unit}"

    yield Table(
        ("Compactions, all threads", "Fired", "Failed", "Median freed", "Cost", "Pause", "Steps to pay back"),
        [
            (
                k.kind,
                whole(k.fired),
                whole(k.failed),
                tokens(k.freed_tokens),
                dollars(k.cost_usd),
                whole(k.pause_seconds, " s"),
                whole(k.payback_steps),
            )
            for k in waste.compaction_kinds
        ],
    )
    yield Table(
        ("Cache misses", "Steps", "Tokens", "Cost"),
        [(m.cause, f"{m.steps:,}", tokens(m.tokens), dollars(m.cost_usd)) for m in waste.cache_misses],
    )
    yield Table(
        ("Tool results", "Calls", "Share", "Cost to carry"),
        [
            (_one_line(t.tool or "unnamed"), f"{t.calls:,}", percent(t.share), dollars(t.carry_cost_usd))
            for t in waste.tools[:_TOOLS_NAMED]
        ],
    )
