"""Results as plain text."""

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sawtooth_analysis.advice.compare import Compared
from sawtooth_analysis.advice.doctor import Diagnosis
from sawtooth_analysis.advice.health import Report
from sawtooth_analysis.advice.whatif import Outlook, WhatIf
from sawtooth_analysis.words import counted, dollars, tokens
from sawtooth_reports.outline import comparisons, heading, outline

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
    for agent in page.agents:
        lines += ["", agent.heading, *indent(agent.verdict, agent.change)]
    if page.notes:
        lines += ["", *indent(*page.notes)]
    for alert in page.alerts:
        lines += ["", f"{alert.severity.upper()}  {alert.title}", *indent(*alert.lines)]
    for agent in page.agents:
        lines += ["", f"In detail: {agent.heading}", *indent(*agent.facts)]
        lines += (line for part in agent.tables for line in table(*part))
    return _join(lines)


def whatif(result: WhatIf) -> str:
    return "\n".join(_join((heading(outlook.agent, outlook.model), *_outlook(outlook))) for outlook in result.agents)


def _outlook(outlook: Outlook) -> Iterator[str]:
    advice = outlook.recommendation
    if outlook.actual_cost_usd is not None:
        trigger = f" at a trigger of {tokens(outlook.actual_trigger_tokens)}" if outlook.actual_trigger_tokens else ""
        yield from indent(
            f"Recorded: {dollars(outlook.actual_cost_usd)} for {counted(outlook.tasks, 'task')}{trigger}, with"
            f" {counted(outlook.actual_compactions or 0, 'compaction')}."
        )
    if advice:
        yield from indent(advice.message, advice.setting)
    elif outlook.predicted_cost_usd is not None:
        change = (
            outlook.actual_cost_usd and f", a change of {outlook.predicted_cost_usd / outlook.actual_cost_usd - 1:+.1%}"
        )
        yield from indent(
            f"At {tokens(outlook.trigger_tokens)}: {dollars(outlook.predicted_cost_usd)} ({dollars(outlook.low)} to"
            f" {dollars(outlook.high)}){change or ''},"
            f" with {counted(outlook.predicted_compactions or 0, 'compaction')}."
        )
    error = outlook.modelling_error
    yield from indent(
        *outlook.notes,
        *(outlook.assumptions or (advice.assumptions if advice else [])),
        None
        if error is None
        else f"As a check, it placed the compactions itself at today's trigger, and was {error:+.1%} off the bill.",
    )
    yield from table(
        ("Trigger", "Cost", "Range", "Compactions"),
        (
            (
                tokens(p.trigger_tokens),
                dollars(p.cost_usd),
                f"{dollars(p.low)} to {dollars(p.high)}",
                f"{p.compactions:,}",
            )
            for p in (advice.sweep if advice else [])
        ),
    )


def compare(result: Compared) -> str:
    blocks = [
        _join(
            (
                heading(contrast.agent, contrast.model),
                *indent(
                    f"Before: {contrast.before} ({counted(contrast.tasks_before, 'task')})."
                    f" After: {contrast.after} ({counted(contrast.tasks_after, 'task')}).",
                    *contrast.warnings,
                ),
                *table(*comparisons(contrast.metrics, "Before", "After")),
            )
        )
        for contrast in result.agents
    ]
    return "\n".join([*blocks, _join(result.notes)] if result.notes else blocks)


def doctor(result: Diagnosis) -> str:
    blocks = []
    for checkup in result.agents:
        emitters = ", ".join(checkup.emitters) or "gen_ai"
        lines = [f"{heading(checkup.agent, checkup.model)}: {counted(checkup.tasks, 'task')}, read as {emitters}"]
        for gap in checkup.gaps:
            lines += indent(
                f"{gap.missing:,} of {gap.total:,} {gap.unit} lack {gap.lack}. This affects {gap.affects}. {gap.fix}"
            )
        blocks.append(_join(lines if checkup.gaps else [*lines, "  Nothing is missing."]))
    return "\n".join(blocks)
