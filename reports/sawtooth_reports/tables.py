"""The tables of the report, with every cell in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sawtooth_analysis.advice.comparison.metrics import Comparison
from sawtooth_analysis.advice.health import AgentHealth
from sawtooth_analysis.advice.waste import Waste
from sawtooth_reports import wording
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import dollars, one_line, percent, tokens

_TOOLS_NAMED = 5


class Table(NamedTuple):
    """The first column names the row."""

    header: Sequence[str]
    rows: list[Sequence[str]]


def tables_of(agent: AgentHealth) -> list[Table]:
    tables = (*_trial(agent), _figures(agent), _success(agent), *_waste(agent.waste))
    return [table for table in map(_without_unknown, tables) if table.rows]


def _without_unknown(table: Table) -> Table:
    """A column that says only "unknown" is left out, and so is a table with nothing else."""
    kept = [column for column in zip(table.header, *table.rows, strict=True) if set(column[1:]) != {"unknown"}]
    header, *rows = zip(*kept, strict=True)
    return Table(header, [*rows] if len(header) > 1 else [])


def comparisons(changes: list[Comparison], before: str, after: str) -> Table:
    def row(change: Comparison) -> Sequence[str]:
        show = LABELS[change.name].show
        interval = wording.metrics.interval(change)
        verdict = wording.metrics.judgement(change)[0].lower()
        return LABELS[change.name].title, show(change.before), show(change.after), interval, verdict

    return Table(
        ("", before, after, "Change (interval)", "Verdict"), [row(change) for change in changes if change.is_known]
    )


def _trial(agent: AgentHealth) -> Iterator[Table]:
    if agent.decision and (trial := agent.decision.trial) and agent.is_leading:
        table = comparisons(
            [trial.judged[name] for name in wording.changes.TRIAL_FIGURES], *wording.changes.names(trial)
        )
        yield Table(("Trial", *table.header[1:]), table.rows)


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
            (one_line(t.tool or "unnamed"), f"{t.calls:,}", percent(t.share), dollars(t.carry_cost_usd))
            for t in waste.tools[:_TOOLS_NAMED]
        ],
    )
