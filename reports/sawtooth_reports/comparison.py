"""Before against after: as text, and as a comment for a pull request."""

from collections.abc import Iterable, Iterator, Sequence

from sawtooth_analysis.advice.comparison.compare import Compared, Contrast
from sawtooth_analysis.advice.comparison.gate import Gated, Unmatched
from sawtooth_reports import text, wording
from sawtooth_reports.escape import markdown
from sawtooth_reports.tables import Table, comparisons
from sawtooth_reports.words import counted, dollars

_NAMED = 4  # in a headline


def as_text(result: Compared | Gated) -> str:
    blocks = [[headline(result)]] if isinstance(result, Gated) else []
    for contrast in result.agents:
        lines = [text.heading(contrast.agent, contrast.model), *text.indent(*_sentences(contrast, result))]
        blocks.append([*lines, *(line for table in _tables(contrast) for line in text.table(*table))])
    blocks += filter(None, [list(map(wording.notes.note, result.notes))])
    return "\n".join("".join(f"{line}\n" for line in block) for block in blocks)


def as_markdown(result: Compared | Gated) -> str:
    blocks = [f"## Sawtooth: {markdown(headline(result))}"]
    for contrast in sorted(result.agents, key=lambda own: not own.judged.regressions):
        verdict, *rest = map(markdown, _sentences(contrast, result))
        blocks += [f"### {markdown(text.heading(contrast.agent, contrast.model))}", f"**{verdict}** {' '.join(rest)}"]
        blocks += ("\n".join(_markdown_table(table)) for table in _tables(contrast) if table.rows)
    blocks += (markdown(wording.notes.note(note)) for note in result.notes)
    return "\n\n".join(blocks) + "\n"


def headline(result: Compared | Gated) -> str:
    if worse := [own.agent for own in result.agents if own.judged.regressions]:
        others = f" and {counted(len(worse) - 1, 'other')}" * (len(worse) > 1)
        return f"{worse[0]}{others} got clearly worse."
    if not any(own.judged.is_tested for own in result.agents):
        return "Nothing could be judged: there are too few tasks with a cost or an outcome."
    if unjudged := list(_unjudged(result)):
        if len(unjudged) > _NAMED:
            unjudged[_NAMED:] = [f"and {len(unjudged) - _NAMED:,} more"]
        return f"Not judged: {'; '.join(unjudged)}. The rest is not clearly worse."
    return "Nothing is clearly worse."


def _unjudged(result: Compared | Gated) -> Iterator[str]:
    for own in result.agents:
        whose = f" of {own.agent}" * (len(result.agents) > 1)
        yield from (f"{figure}{whose} ({why})" for figure, why in wording.metrics.unjudged(own.judged))
    unmatched = [note for note in result.notes if isinstance(note, Unmatched)]
    if missing := sum(note.base for note in unmatched):
        yield f"{counted(missing, 'task')} missing from the new run"
    if added := sum(note.new for note in unmatched):
        yield f"{counted(added, 'task')} only in the new run"


def _sentences(contrast: Contrast, result: Compared | Gated) -> Iterator[str]:
    judged, (before, after) = contrast.judged, wording.metrics.side_names(contrast)
    if isinstance(result, Gated):
        yield wording.metrics.at_gate(judged)
    else:
        yield wording.metrics.overall(judged)
    yield (
        f"Before: {before} ({counted(judged.tasks_before, 'task')})."
        f" After: {after} ({counted(judged.tasks_after, 'task')})."
    )
    if isinstance(result, Gated):
        yield f"Paired by {result.paired_by}." if result.paired_by else "With --pair-by, smaller changes would show."
    yield from map(wording.notes.note, contrast.warnings)
    yield from wording.metrics.coverage(contrast, is_paired=isinstance(result, Gated) and bool(result.paired_by))


def _tables(contrast: Contrast) -> Iterator[Table]:
    yield comparisons(contrast.judged.metrics, "Before", "After")
    rows: list[Sequence[str]] = []
    for move in contrast.moves:
        change = "+" * (move.after_usd > move.before_usd) + dollars(move.after_usd - move.before_usd)
        rows.append((wording.money.name_of(move), dollars(move.before_usd), dollars(move.after_usd), change))
    yield Table(("Cost of a task, by origin", "Before", "After", "Change"), rows)


def _markdown_table(table: Table) -> Iterator[str]:
    def row(cells: Iterable[object]) -> str:
        return f"| {' | '.join(markdown(str(cell)) for cell in cells)} |"

    yield row(table.header)
    yield "|---|" + "--:|" * (len(table.header) - 1)
    yield from map(row, table.rows)
