"""What `spend` and `show` print."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sawtooth_analysis.advice.views.spending import EARLIER, PERIODS, Row, Spending
from sawtooth_analysis.advice.views.story import Story
from sawtooth_reports import wording
from sawtooth_reports.text import indent, join, ledger, table
from sawtooth_reports.wording.money import shortened
from sawtooth_reports.words import counted, dates, dollars, one_line, percent, tokens

_ROWS = 25
_CURVE_WIDTH, _CURVE_HEIGHT = 90, 8
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_COMPACTIONS = 15
_ORIGINS = 12


def spend(found: Spending) -> str:
    if not found.period:
        return ""
    rows = found.rows if found.by in PERIODS else found.rows[:_ROWS]
    has_previous = any(row.previous_usd is not None for row in rows)
    names = ("Task", "Title", "Project", "Ended") if found.by == "task" else (found.by.capitalize(),)
    figures = ("Cost", "Share", *["Tasks"] * (found.by != "task"), *["Before", "Change"] * has_previous)
    cells = [line for row in rows for line in _cells(row, found, has_previous)]
    notes = (
        f"{len(found.rows) - len(rows):,} more are not shown. JSON lists them all." * (len(rows) < len(found.rows)),
        f'"{EARLIER}" is what these tasks spent before the period began.' * any(r.name == EARLIER for r in rows),
        "A + marks a cost with a part missing, and a ~ a change that is therefore rough."
        * any(row.cost_is_partial for row in rows),
        wording.doubts.left_out(found.shortfall),
        wording.money.LIST_PRICES * found.from_transcripts,
        "`sawtooth show` opens a task by the start of its id." * (found.by == "task"),
    )
    heading = wording.money.total(found, f" {dates(*found.period)}{', simulated' * found.is_simulated}")
    return join(
        [
            *(line.removeprefix("  ") for line in indent(heading)),
            *table((*names, *figures), cells, len(names)),
            *[""] * any(notes),
            *indent(*notes),
        ]
    )


def _cells(row: Row, found: Spending, has_previous: bool) -> Iterator[Sequence[str]]:
    def share(usd: float | None) -> str:
        return percent(usd / found.cost_usd) if usd is not None and found.cost_usd else ""

    cost = dollars(row.cost_usd) + ("+" if row.cost_is_partial and row.cost_usd is not None else " ")
    if found.by == "task":
        title = shortened((row.title or "").strip("… ") or row.branch or "", 44)
        name = _start_of_id(row.name, [other.name for other in found.rows])
        yield name, title, shortened(row.project or "", 16), f"{row.ended_at:%Y-%m-%d}", cost, share(row.cost_usd)
        return
    name = f"{row.name}: {wording.money.ORIGINS[row.name][0]}" if found.by == "origin" else one_line(row.name)
    before = "" if row.previous_usd is None else dollars(row.previous_usd)
    moved = f"{row.cost_usd / row.previous_usd - 1:+,.0%}" if row.previous_usd and row.cost_usd is not None else ""
    moved = "~" * bool(moved and row.cost_is_partial) + moved
    yield name, cost, share(row.cost_usd), f"{row.tasks:,}", *[before, moved] * has_previous
    for own in row.targets:
        name = f"  {shortened(own.name, 50)} ({counted(own.calls, 'call')})"
        yield name, dollars(own.cost_usd) + " ", share(own.cost_usd), "", *["", ""] * has_previous


def _start_of_id(task_id: str, ids: list[str]) -> str:
    """Enough to tell it from the others."""
    for chars in range(13, len(task_id), 5):
        if sum(other.startswith(task_id[:chars]) for other in ids) == 1:
            return one_line(task_id[:chars])
    return one_line(task_id)


def story(task: Story) -> str:
    outcome = "still running" if task.running else {True: "passed", False: "failed", None: None}[task.success]
    about = (
        wording.agent.label(task.agent, task.model) + " (simulated)" * task.simulated,
        task.project and f"project {task.project}",
        task.branch and f"branch {task.branch}",
        outcome,
    )
    counts = {"step": len(task.contexts), "compaction": len(task.compactions), "sub-agent run": task.subagent_runs}
    lines = [
        one_line(f"{task.title} ({task.task_id})" if task.title else task.task_id),
        *indent(
            one_line(", ".join(filter(None, about))),
            f"{task.started_at:%Y-%m-%d %H:%M} to {task.ended_at:%Y-%m-%d %H:%M} ({task.ended_at.tzinfo})",
            f"Cost {dollars(task.cost_usd, at_least=task.shortfall is not None)}, for"
            f" {', '.join(counted(number, noun) for noun, number in counts.items())}.",
            wording.doubts.left_out(task.shortfall),
        ),
        *_curve(task),
    ]
    cuts = (
        (
            f"after step {c.after_step:,}" if c.after_step else "before step 1",
            c.kind + ", by hand" * c.manual,
            *map(tokens, (c.tokens_before, c.tokens_after)),
            dollars(c.cost_usd),
        )
        for c in task.compactions[:_COMPACTIONS]
    )
    lines += table(("Compaction", "Kind", "Before", "After", "Cost"), cuts, 2)
    lines += indent(f"And {len(task.compactions) - _COMPACTIONS:,} more." * (len(task.compactions) > _COMPACTIONS))
    if task.ledger:
        lines += [*ledger(wording.money.lines(task.ledger, _ORIGINS)), *indent(*wording.money.uncached(task.ledger))]
    if task.resume:
        lines += ["", f"  To resume it, in its own folder: {one_line(task.resume)}"]
    return join(lines)


def _curve(task: Story) -> Iterator[str]:
    """Each column is the largest context among its steps, and a ^ stands below each compaction."""
    steps, peak = len(task.contexts), max(filter(None, task.contexts), default=0)
    if not peak:
        return
    width = min(steps * 3, _CURVE_WIDTH)
    starts = [column * steps // width for column in range(width + 1)]
    sizes = [max(filter(None, task.contexts[a : max(b, a + 1)]), default=0) for a, b in pairwise(starts)]
    heights = [max(round(8 * _CURVE_HEIGHT * size / peak), bool(size)) for size in sizes]
    yield ""
    for level in reversed(range(_CURVE_HEIGHT)):
        label = tokens(peak) if level == _CURVE_HEIGHT - 1 else "" if level else "0"
        yield (f"{label:>7} │" + "".join(_EIGHTHS[min(max(height - 8 * level, 0), 8)] for height in heights)).rstrip()
    cut_at = {min(cut.after_step * width // steps, width - 1) for cut in task.compactions}
    yield f"{'└':>9}" + "".join("^" if column in cut_at else "─" for column in range(width))
    yield f"{'':9}step 1{steps:>{max(width - 6, 4)},}"
