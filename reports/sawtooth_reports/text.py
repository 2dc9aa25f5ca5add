"""Results as plain text."""

import io
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sawtooth_analysis.advice.alerts import Alert
from sawtooth_analysis.advice.comparison.compare import Compared
from sawtooth_analysis.advice.doctor import Diagnosis
from sawtooth_analysis.advice.health import Report
from sawtooth_analysis.advice.whatif import Outlook, WhatIf
from sawtooth_reports import wording
from sawtooth_reports.escape import inert, printable
from sawtooth_reports.outline import AlertSection, alert_section, heading, outline
from sawtooth_reports.tables import comparisons
from sawtooth_reports.wording.alerts import WordedAlert, worded
from sawtooth_reports.words import counted, dollars, tokens

WIDTH = 110


def _join(blocks: Iterable[str]) -> str:
    return "".join(block + "\n" for block in blocks)


def indent(*paragraphs: str | None) -> Iterator[str]:
    for paragraph in filter(None, paragraphs):
        yield textwrap.fill(
            paragraph,
            WIDTH,
            initial_indent="  ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    grid = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        grid.add_column(title, justify="right" if number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(str(cell)) for cell in row))
    if grid.row_count:
        buffer = io.StringIO()
        Console(file=buffer, width=WIDTH, color_system=None).print(Padding(grid, (1, 0, 0, 2), expand=False))
        yield from (line.rstrip() for line in buffer.getvalue().splitlines())


def report(result: Report) -> str:
    page = outline(result)
    lines = [f"Sawtooth health report: {page.headline}", *filter(None, [page.period])]
    lines += ["", *indent(*page.spend)] if page.spend else []
    lines += _alerts(page.faults)
    for fix in page.fixes:
        lines += ["", f"FIX {fix.title}", *indent(*fix.lines)]
    for agent in page.agents:
        lines += ["", agent.heading, *indent(agent.verdict, agent.follow_up, agent.trial, agent.change)]
    lines += ["", *indent(*page.notes)] if page.notes else []
    lines += _alerts(page.alerts)
    for agent in page.agents:
        lines += ["", f"In detail: {agent.heading}", *indent(*agent.facts)]
        lines += (line for part in agent.tables for line in table(*part))
    return _join(lines)


def _alerts(alerts: Iterable[AlertSection]) -> Iterator[str]:
    for alert in alerts:
        yield from ("", f"{alert.severity.upper()}  {alert.title}", *indent(*alert.lines))


def message(result: Report, alerts: Mapping[str, list[WordedAlert]], *, with_agents: bool) -> tuple[str, str]:
    """The title and body to deliver, with `alerts` by their status. Chats cut long messages, so those come first."""
    page = outline(result)
    blocks = [[line] for line in (page.period, *map(wording.notes.note, result.notes)) if line]
    for status, group in alerts.items():
        for shown in (alert_section(alert, result) for alert in group):
            lines = [] if status == "RESOLVED" else shown.lines
            blocks.append([f"{status} ({shown.severity}) {shown.title}", *lines])
    if with_agents:
        blocks += filter(None, [page.spend, [f"Fix {fix.title}" for fix in page.fixes]])
        blocks += [
            [own.heading, *filter(None, [own.verdict, own.follow_up, own.trial, own.change])] for own in page.agents
        ]
    return f"Sawtooth: {page.headline}", _body(blocks)


def urgent_message(alerts: Sequence[Alert]) -> tuple[str, str]:
    """The title and body of alerts that are sent without a report."""
    said = list(map(worded, alerts))
    blocks = ([f"NEW ({own.severity}) {own.agent}: {own.title}", *own.message.splitlines()] for own in said)
    return f"Sawtooth: {said[0].title}", _body(blocks)


def _body(blocks: Iterable[Iterable[str]]) -> str:
    return inert(printable("\n\n".join("\n  ".join(" ".join(line.split()) for line in block) for block in blocks)))


def whatif(result: WhatIf) -> str:
    return "\n".join(
        _join((heading(outlook.agent, outlook.model), *indent(*wording.advice.outlook(outlook)), *_sweep(outlook)))
        for outlook in result.agents
    )


def _sweep(outlook: Outlook) -> Iterator[str]:
    rows = (
        (tokens(p.trigger_tokens), dollars(p.cost_usd), f"{dollars(p.low)} to {dollars(p.high)}", f"{p.compactions:,}")
        for p in (outlook.recommendation.sweep if outlook.recommendation else [])
    )
    return table(("Trigger", "Cost", "Range", "Compactions"), rows)


def compare(result: Compared) -> str:
    blocks = []
    for contrast in result.agents:
        before, after = wording.metrics.side_names(contrast)
        sides = (
            f"Before: {before} ({counted(contrast.tasks_before, 'task')})."
            f" After: {after} ({counted(contrast.tasks_after, 'task')})."
        )
        lines = [
            heading(contrast.agent, contrast.model),
            *indent(sides, *map(wording.notes.note, contrast.warnings), *wording.metrics.coverage(contrast)),
        ]
        blocks.append(_join([*lines, *table(*comparisons(contrast.metrics, "Before", "After"))]))
    return "\n".join([*blocks, _join(map(wording.notes.note, result.notes))] if result.notes else blocks)


def doctor(result: Diagnosis) -> str:
    blocks = []
    for checkup in result.agents:
        emitters = ", ".join(checkup.emitters) or "gen_ai"
        lines = [f"{heading(checkup.agent, checkup.model)}: {counted(checkup.tasks, 'task')}, read as {emitters}"]
        lines += indent(*(" ".join(gap.sentences()) for gap in wording.doctor.gaps(checkup)))
        blocks.append(_join(lines if checkup.gaps else [*lines, "  Nothing is missing."]))
    return "\n".join([*blocks, _join([wording.doctor.price_list(result.price_list)])] if blocks else [])
