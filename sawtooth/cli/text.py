"""Results as plain text."""

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sawtooth_analysis.compare import Compared
from sawtooth_analysis.doctor import Diagnosis
from sawtooth_analysis.health import AgentHealth, Report
from sawtooth_analysis.metrics import METRICS, Comparison
from sawtooth_analysis.waste import Waste
from sawtooth_analysis.whatif import Outlook, WhatIf
from sawtooth_analysis.words import counted, dollars, percent, tokens

WIDTH = 110
_TASKS_NAMED = 3


def _join(blocks: Iterable[str]) -> str:
    return "".join(block + "\n" for block in blocks)


def _indent(*paragraphs: str | None) -> Iterator[str]:
    for paragraph in filter(None, paragraphs):
        yield textwrap.fill(
            paragraph,
            WIDTH,
            initial_indent="  ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(title, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    if table.row_count:
        buffer = io.StringIO()
        Console(file=buffer, width=WIDTH, color_system=None).print(Padding(table, (1, 0, 0, 2), expand=False))
        yield from (line.rstrip() for line in buffer.getvalue().splitlines())


def _heading(agent: str, model: str | None) -> str:
    return " ".join(f"{agent} on {model or 'an unnamed model'}".split())


def report(result: Report) -> str:
    lines = ["Sawtooth health report"]
    if result.since and result.until:
        running = f", and {result.running_tasks:,} still running" if result.running_tasks else ""
        period = f"{result.since:%Y-%m-%d %H:%M} to {result.until:%Y-%m-%d %H:%M} ({result.timezone})"
        lines.append(f"{period}: {counted(result.tasks, 'task')}{running}")
    lines += _indent(*result.notes)
    for agent in result.agents:
        lines += [
            "",
            _heading(agent.agent, agent.model) + " (simulated)" * agent.simulated,
            *_indent(agent.verdict),
        ]
    for alert in result.alerts:
        who = f"{' '.join(alert.agent.split())}: " if alert.agent else ""
        has_several_models = sum(agent.agent == alert.agent for agent in result.agents) > 1
        lines += [
            "",
            f"{alert.severity.upper()}  {who}{alert.title}" + f" (on {alert.model})" * has_several_models,
        ]
        tasks = alert.task_ids and f"Tasks to look at: {', '.join(alert.task_ids[:_TASKS_NAMED])}"
        lines += _indent(*alert.message.splitlines(), tasks or None)
    if not result.alerts:
        lines += ["", "No alerts."]
    for agent in result.agents:
        lines += [
            "",
            f"In detail: {_heading(agent.agent, agent.model)}",
            *_details(agent),
            *_waste(agent.waste),
        ]
    return _join(lines)


def _details(agent: AgentHealth) -> Iterator[str]:
    window = f"{tokens(agent.window_tokens)} (from the {agent.window_source})" if agent.window_tokens else "unknown"
    trigger = (
        f"{tokens(agent.trigger_tokens)} ({agent.trigger_source})" if agent.trigger_tokens else agent.trigger_source
    )
    yield from _indent(
        f"{counted(agent.tasks, 'task')}, {counted(agent.compactions, 'compaction')}, cost {dollars(agent.cost_usd)}.",
        f"Window {window}, trigger {trigger}, floor {tokens(agent.floor_tokens)}.".replace("from the stated", "stated"),
        *agent.notes,
        *agent.recommendation.assumptions[1:],
        agent.success_test.message,
    )
    if agent.changes:
        yield from _comparisons(agent.changes, "Period before", "This period")
    else:
        known = (figure for figure in agent.figures if figure.value is not None)
        yield from _table(
            ("", "Value", "Tasks"),
            ((METRICS[f.name].title, METRICS[f.name].show(f.value), f"{f.tasks:,}") for f in known),
        )
    yield from _table(
        ("Final context", "Tasks", "Success", "95% interval"),
        (
            (
                f"{tokens(b.from_tokens)} to {tokens(b.to_tokens)}",
                f"{b.tasks:,}",
                percent(b.successes / b.tasks),
                f"{percent(b.low)} to {percent(b.high)}",
            )
            for b in agent.success_by_context
            if b.basis == "final"
        ),
    )


def _waste(waste: Waste) -> Iterator[str]:
    def whole(value: float | None, unit: str = "") -> str:
        return "unknown" if value is None else f"{value:,.0f}{unit}"

    yield from _table(
        ("Compactions", "Fired", "Failed", "Median freed", "Cost", "Pause", "Steps to pay back"),
        (
            (
                k.kind,
                k.fired,
                k.failed,
                tokens(k.freed_tokens),
                dollars(k.cost_usd),
                whole(k.pause_seconds, " s"),
                whole(k.payback_steps),
            )
            for k in waste.compaction_kinds
        ),
    )
    yield from _table(
        ("Cache misses", "Steps", "Tokens", "Cost"),
        ((m.cause, f"{m.steps:,}", tokens(m.tokens), dollars(m.cost_usd)) for m in waste.cache_misses),
    )
    yield from _table(
        ("Tool results", "Calls", "Share", "Cost to carry"),
        ((t.tool, f"{t.calls:,}", percent(t.share), dollars(t.carry_cost_usd)) for t in waste.tools[:5]),
    )
    if runs := waste.subagents:
        yield ""
        yield from _indent(
            f"{counted(runs.runs, 'sub-agent run')} explored {tokens(runs.explored_tokens)} tokens and handed back"
            f" {tokens(runs.returned_tokens)}."
        )


def _comparisons(comparisons: list[Comparison], before: str, after: str) -> Iterator[str]:
    def row(change: Comparison) -> tuple[str, ...]:
        metric = METRICS[change.name]
        interval = "" if change.low is None else f"{metric.show(change.low)} to {metric.show(change.high)}"
        return (
            metric.title,
            metric.show(change.before),
            metric.show(change.after),
            interval,
            change.verdict.replace("_", " "),
        )

    known = (change for change in comparisons if change.before is not None or change.after is not None)
    return _table(("", before, after, "Change (95% interval)", "Verdict"), map(row, known))


def whatif(result: WhatIf) -> str:
    return "\n".join(_join((_heading(outlook.agent, outlook.model), *_outlook(outlook))) for outlook in result.agents)


def _outlook(outlook: Outlook) -> Iterator[str]:
    advice = outlook.recommendation
    if outlook.actual_cost_usd is not None:
        trigger = f" at a trigger of {tokens(outlook.actual_trigger_tokens)}" if outlook.actual_trigger_tokens else ""
        yield from _indent(
            f"Recorded: {dollars(outlook.actual_cost_usd)} for {counted(outlook.tasks, 'task')}{trigger}, with"
            f" {counted(outlook.actual_compactions or 0, 'compaction')}."
        )
    if advice:
        yield from _indent(advice.message, advice.setting)
    elif outlook.predicted_cost_usd is not None:
        change = (
            outlook.actual_cost_usd and f", a change of {outlook.predicted_cost_usd / outlook.actual_cost_usd - 1:+.1%}"
        )
        yield from _indent(
            f"At {tokens(outlook.trigger_tokens)}: {dollars(outlook.predicted_cost_usd)} ({dollars(outlook.low)} to"
            f" {dollars(outlook.high)}){change or ''},"
            f" with {counted(outlook.predicted_compactions or 0, 'compaction')}."
        )
    error = outlook.modelling_error
    yield from _indent(
        *outlook.notes,
        *(outlook.assumptions or (advice.assumptions if advice else [])),
        None
        if error is None
        else f"Run under the recorded policy, its model is {error:+.1%} off the bill. That is corrected for.",
    )
    yield from _table(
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
                _heading(contrast.agent, contrast.model),
                *_indent(
                    f"Before: {contrast.before} ({counted(contrast.tasks_before, 'task')})."
                    f" After: {contrast.after} ({counted(contrast.tasks_after, 'task')}).",
                    *contrast.warnings,
                ),
                *_comparisons(contrast.metrics, "Before", "After"),
            )
        )
        for contrast in result.agents
    ]
    return "\n".join([*blocks, _join(result.notes)] if result.notes else blocks)


def doctor(result: Diagnosis) -> str:
    blocks = []
    for checkup in result.agents:
        emitters = ", ".join(checkup.emitters) or "gen_ai"
        lines = [f"{_heading(checkup.agent, checkup.model)}: {counted(checkup.tasks, 'task')}, read as {emitters}"]
        for gap in checkup.gaps:
            lines += _indent(
                f"{gap.missing:,} of {gap.total:,} {gap.unit} lack {gap.lack}. This affects {gap.affects}. {gap.fix}"
            )
        blocks.append(_join(lines if checkup.gaps else [*lines, "  Nothing is missing."]))
    return "\n".join(blocks)
