"""Which alerts are new, ongoing or resolved for a channel, and the message that says so."""

from dataclasses import dataclass

from sawtooth.cli.output import printable
from sawtooth_analysis.advice.alerts import SEVERITIES, Alert, Severity
from sawtooth_analysis.advice.health import Report
from sawtooth_reports.escape import inert
from sawtooth_reports.outline import notice, outline


@dataclass(frozen=True)
class News:
    new: list[Alert]  # or more severe than when last told
    ongoing: list[Alert]
    resolved: list[Alert]
    unjudged: list[Alert]  # told before, of an agent that has no tasks now: silence resolves nothing

    @property
    def open(self) -> list[Alert]:
        return self.new + self.ongoing + self.unjudged


def find_news(report: Report, told: list[Alert], min_severity: Severity | None) -> News:
    """An alert that was told stays ongoing until it is gone, even below `min_severity`."""
    news = News([], [], [], [])
    earlier = {_identity(alert): alert for alert in told}
    for alert in report.alerts:
        rank, was = SEVERITIES.index(alert.severity), earlier.pop(_identity(alert), None)
        if was and rank <= SEVERITIES.index(was.severity):
            news.ongoing.append(alert)
        elif rank >= SEVERITIES.index(min_severity or "info"):
            news.new.append(alert)
        elif was:
            news.ongoing.append(alert)
    for alert in earlier.values():
        is_judged = any(alert.agent in (None, agent.agent) for agent in report.agents)
        (news.resolved if is_judged else news.unjudged).append(alert)
    return news


def _identity(alert: Alert) -> tuple[str | None, ...]:
    return alert.rule, alert.agent, alert.model


def message(report: Report, news: News, changes_only: bool) -> tuple[str, str]:
    """The title and the body, as plain text. Chats cut long messages, so the news comes first."""
    page = outline(report)
    blocks = [[line] for line in (page.period, *report.notes) if line]
    for status, alerts in (("NEW", news.new), ("RESOLVED", news.resolved), ("ONGOING", news.ongoing)):
        if status == "ONGOING" and changes_only:
            continue
        for shown in (notice(alert, report) for alert in alerts):
            lines = [] if status == "RESOLVED" else shown.lines
            blocks.append([f"{status} ({shown.severity}) {shown.title}", *lines])
    if not changes_only:
        blocks += [[agent.heading, agent.verdict, *filter(None, [agent.change])] for agent in page.agents]
    body = "\n\n".join("\n  ".join(" ".join(line.split()) for line in block) for block in blocks)
    return f"Sawtooth: {page.headline}", inert(printable(body))
