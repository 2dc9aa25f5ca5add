"""Results as plain text."""

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sawtooth_analysis.advice.alerts import Severity
from sawtooth_analysis.advice.doctor import Diagnosis
from sawtooth_analysis.advice.health import Report
from sawtooth_analysis.advice.whatif import Replayed, WhatIf
from sawtooth_reports import wording
from sawtooth_reports.outline import outline
from sawtooth_reports.wording.money import Line
from sawtooth_reports.words import counted, dates, dollars, one_line, percent, tokens

WIDTH = 110
_BAR = 12


def join(blocks: Iterable[str]) -> str:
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


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> Iterator[str]:
    grid = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        grid.add_column(title, justify="left" if number < text_columns else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(str(cell)) for cell in row))
    if grid.row_count:
        buffer = io.StringIO()
        Console(file=buffer, width=WIDTH, color_system=None).print(Padding(grid, (1, 0, 0, 2), expand=False))
        yield from (line.rstrip() for line in buffer.getvalue().splitlines())


def ledger(lines: Sequence[Line]) -> Iterator[str]:
    width = max((len(line.name) for line in lines), default=0)
    yield from ["", "  Where the money went:"] * bool(lines)
    for name, usd, share, remedy in lines:
        bar = "█" * round(_BAR * share / max(line.share for line in lines))
        yield f"    {name:<{width}} {dollars(usd):>8} {percent(share):>5}  {bar:<{_BAR}}  {remedy}".rstrip()


def report(result: Report, *, detail: bool = False) -> str:
    page = outline(result, detail=detail)
    lines = [f"Sawtooth health report: {page.headline}", *filter(None, [page.period])]
    lines += ["", *indent(*page.spend)] if page.spend else []
    for own in page.decisions:
        lines += ["", _headed(own.severity, f"{own.name}: {own.lead}"), *indent(*own.lines)]
        lines += [*ledger(own.ledger), *indent(*own.remarks)]
    for alert in page.alerts:
        lines += ["", _headed(alert.severity, alert.title), *indent(*alert.lines)]
    lines += ["", *indent(*page.notes)] if page.notes else []
    for agent in page.agents:
        lines += ["", f"In detail: {agent.heading}", *indent(*agent.facts)]
        lines += (line for part in agent.tables for line in table(*part))
    return join(lines)


def _headed(severity: Severity | None, title: str) -> str:
    label = f"{severity.upper()}  " if severity in ("warning", "critical") else ""
    return next(indent(label + title)).removeprefix("  ")


def whatif(result: WhatIf) -> str:
    if not result.settings:
        return "There is no finished task to replay.\n"
    return "\n".join(join(_replayed(replayed)) for replayed in result.settings)


def _replayed(replayed: Replayed) -> Iterator[str]:
    models, decision = [own.model for own in replayed.models if own.is_current], replayed.decision
    others = f" and {counted(len(models) - 1, 'other model')}" * (len(models) > 1)
    yield f"{heading(replayed.agent, models[0])}{others}, {dates(replayed.since, replayed.until)}"
    yield from indent(*wording.advice.prediction(replayed))
    yield from indent(wording.decision.lead(decision), *wording.decision.how(decision)) if decision else ()
    yield from _levers(replayed)
    yield from indent(*wording.advice.caveats(replayed))
    rows = (
        (tokens(p.trigger_tokens), dollars(p.cost_usd), f"{dollars(p.low)} to {dollars(p.high)}", f"{p.compactions:,}")
        for p in {tokens(p.trigger_tokens): p for p in (decision.advice.sweep if decision else [])}.values()
    )
    yield from table(("Trigger", "Cost", "Range", "Compactions"), rows)


def _levers(replayed: Replayed) -> Iterator[str]:
    words, numbered = wording.levers, list(enumerate(replayed.levers, 1))
    rows = ((f"{n}  {words.action(own).capitalize()}", *words.figures(own)) for n, own in numbered)
    yield from table(("Lever", "Would have saved", "Likely"), rows)
    if numbered:
        yield from ["", *indent(words.ALONE)]
    for number, own in numbered:
        if own.lever != "trigger":  # the decision above says all that
            yield from indent(f"{number}  {words.unpriced(own)}", (line := words.setting(own)) and f"   {line}")
    yield from indent(words.NOTES * (replayed.needs_notes and bool(numbered)))
    yield from [""] * bool(numbered)


def heading(agent: str, model: str | None) -> str:
    return one_line(wording.agent.label(agent, model))


def doctor(result: Diagnosis) -> str:
    blocks = []
    for checkup in result.agents:
        emitters = ", ".join(checkup.emitters) or "gen_ai"
        lines = [f"{one_line(checkup.agent)}: {counted(checkup.tasks, 'task')}, read as {emitters}"]
        lines += indent(*(" ".join(gap.sentences()) for gap in wording.doctor.gaps(checkup)))
        blocks.append(join(lines if checkup.gaps else [*lines, "  Nothing is missing."]))
    return "\n".join([*blocks, join([wording.doctor.price_list(result.price_list)])] if blocks else [])
