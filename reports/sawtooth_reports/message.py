"""The message that is delivered. Chats cut long messages, so the gist is first."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from sawtooth_analysis.advice.alerts import Alert, Severity
from sawtooth_analysis.advice.health import Report
from sawtooth_analysis.tables import StaleSource
from sawtooth_reports import wording
from sawtooth_reports.escape import inert, printable
from sawtooth_reports.outline import alert_title, is_worded_by_decision, outline, tasks_line
from sawtooth_reports.wording.alerts import WordedAlert, worded

Block = list[str]  # a paragraph, whose later lines are indented


class Message(msgspec.Struct, frozen=True, kw_only=True):
    """A report in words, but for the status of each alert, which depends on what a channel was told before."""

    title: str
    severity: Severity | None
    is_stale: bool
    opening: list[Block]
    decisions: list[Block]
    alerts: list[WordedAlert]
    explained: list[WordedAlert]  # by a decision
    how: list[Block]
    notes: list[Block]
    agents: list[str]  # once for each of an agent's models

    def body(self, alerts: Mapping[str, list[WordedAlert]], *, with_decisions: bool) -> str:
        """`alerts` are by their status."""
        told = []
        listed = [(status, alert) for status, group in alerts.items() for alert in group]
        # A critical alert that still holds comes first, even if it is not new.
        for status, alert in sorted(listed, key=lambda own: own[0] == "RESOLVED" or own[1].severity != "critical"):
            is_brief = status == "RESOLVED" or (with_decisions and alert in self.explained)
            lines = [] if is_brief else [*alert.message.splitlines(), *tasks_line(alert.task_ids)]
            told.append([f"{status} ({alert.severity}) {alert_title(alert, self.agents)}", *lines])
        middle = [*self.decisions, *told, *self.how] if with_decisions else told
        return _body([*self.opening, *middle, *self.notes])


def message(report: Report) -> Message:
    page = outline(report)
    spent = [wording.money.opening(report.spend)] if report.spend else []
    spent += wording.money.so_far(report.running)
    stale = [note for note in report.notes if isinstance(note, StaleSource)]
    opening = [list(filter(None, [" ".join(spent), page.period])), *([wording.notes.note(note)] for note in stale)]
    left_out = wording.doubts.left_out(report.spend.shortfall) if report.spend else None
    notes = [left_out, *(wording.notes.note(note) for note in report.notes if note not in stale)]
    return Message(
        title=inert(printable(f"Sawtooth: {page.headline}")) + " (stale data)" * bool(stale),
        severity=page.severity,
        is_stale=bool(stale),
        opening=list(filter(None, opening)),
        decisions=[[f"{own.name}: {own.lead}"] for own in page.decisions],
        alerts=list(map(worded, report.alerts)),
        explained=[worded(alert) for alert in report.alerts if is_worded_by_decision(alert)],
        how=[[f"More on {own.name}:", *own.lines] for own in page.decisions if own.lines],
        notes=[[note] for note in notes if note],
        agents=[own.agent for own in report.agents],
    )


def urgent_message(alerts: Sequence[Alert]) -> tuple[str, str]:
    """The title and body of alerts that are sent without a report."""
    said = list(map(worded, alerts))
    blocks = ([f"NEW ({own.severity}) {own.agent}: {own.title}", *own.message.splitlines()] for own in said)
    return f"Sawtooth: {said[0].title}", _body(blocks)


def _body(blocks: Iterable[Block]) -> str:
    return inert(printable("\n\n".join("\n  ".join(" ".join(line.split()) for line in block) for block in blocks)))
