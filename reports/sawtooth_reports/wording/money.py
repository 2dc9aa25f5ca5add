"""What was spent, and where the ledger says that it went."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import NamedTuple

from sawtooth_analysis.advice.comparison.moves import Move
from sawtooth_analysis.advice.spend import Ledger, Origin, RunningSpend, Spend
from sawtooth_analysis.advice.views.spending import Spending
from sawtooth_reports.wording import doubts
from sawtooth_reports.words import counted, dollars, one_line

LIST_PRICES = "These are the API's list prices, which a subscriber does not pay."
# The name of each origin, and what to do about it.
ORIGINS = {
    "opening": ("the opening prompt", "trim memory files and unused tools"),
    "own_output": ("earlier output, carried", "compact sooner, or have it write less"),
    "tool_result": ("tool results", "have it ask for less at a time"),
    "user_input": ("the user's messages", "paste less into the conversation"),
    "summary": ("what compactions left", "keep fewer recent messages"),
    "cache_miss": ("cache misses", "keep the start of the prompt fixed"),
    "output": ("new output", "lower the reasoning effort on easy work"),
    "summariser": ("writing summaries", "compact less often"),
    "side_call": ("side calls", "give titles and checks a cheaper model"),
    "unattributed": ("unexplained growth", "look for hooks or attachments that add text"),
}
CAUSES = {
    "compaction": ("caching after compactions", "compact less often"),
    "idle gap": ("cache expired in pauses", "compact before a long pause"),
    "model switch": ("cache lost to model switches", "stay on one model within a task"),
    "system prompt change": ("cache lost to prompt changes", "keep the system prompt fixed within a task"),
    "tool change": ("cache lost to tool changes", "keep the list of tools fixed within a task"),
    "unexplained": ("unexplained cache misses", "look for what varies early in the prompt"),
}
_WORTH_SAYING = 0.03  # of the bill
_SHOWN_ORIGINS = 6
_TOOL_CHARS = 24


class Line(NamedTuple):
    name: str
    cost_usd: float
    share: float
    remedy: str


def spend(spent: Spend) -> Iterator[str]:
    rate = "" if spent.usd_per_month is None else f" (about {dollars(spent.usd_per_month)} a month)"
    yield total(spent, rate) + f" {LIST_PRICES}" * spent.from_transcripts
    yield from filter(None, [doubts.left_out(spent.shortfall)])


def opening(spent: Spend) -> str:
    """For a message, which has no room for more."""
    return total(spent, " at list prices" * spent.from_transcripts)


def so_far(running: RunningSpend | None) -> Iterator[str]:
    if running:
        verb = "has" if running.tasks == 1 else "have"
        amount = dollars(running.cost_usd, at_least=running.is_partial)
        yield f"{counted(running.tasks, 'running task')} {verb} cost {amount} so far."


def total(spent: Spend | Spending, remark: str = "") -> str:
    """The spend and its change, which is a percentage only between two whole sums."""
    amount = dollars(spent.cost_usd, at_least=spent.shortfall is not None)
    said = f"Spent {'an unknown sum' if spent.cost_usd is None else amount} on {counted(spent.tasks, 'task')}{remark}"
    if not (before := spent.before):
        return f"{said}."
    then = f"{dollars(before.cost_usd, at_least=before.is_partial)} on {counted(before.tasks, 'task')}"
    if before.only_from:
        return f"{said}. The period before has tasks only from {before.only_from:%Y-%m-%d %H:%M}: {then}."
    if before.is_partial or spent.shortfall or spent.cost_usd is None:
        return f"{said}, against {then} in the period before."
    change = round(100 * (spent.cost_usd / before.cost_usd - 1))
    moved = f"{abs(change):,}% {'more' if change > 0 else 'less'} than" if change else "the same as"
    return f"{said}, {moved} in the period before ({then})."


def name_of(row: Origin | Move) -> str:
    name, _ = CAUSES.get(row.cause or "") or ORIGINS[row.origin]
    return f"{shortened(row.tool, _TOOL_CHARS)} results" if row.tool else name


def lines(ledger: Ledger, most: int = _SHOWN_ORIGINS) -> list[Line]:
    """The largest origins, and then the rest as one."""

    def line(own: Origin) -> Line:
        _, remedy = CAUSES.get(own.cause or "") or ORIGINS[own.origin]
        if own.origin == "opening":
            remedy = f"each 1k tokens less saves {dollars(ledger.usd_per_1k_opening)}"
        return Line(name_of(own), own.cost_usd, own.cost_usd / ledger.cost_usd, remedy)

    shown, rest = ledger.origins[:most], sum(own.cost_usd for own in ledger.origins[most:])
    return [*map(line, shown), *[Line("all the rest", rest, rest / ledger.cost_usd, "")] * (rest > 0)]


def remarks(ledger: Ledger, zone: tzinfo | None) -> Iterator[str]:
    yield from uncached(ledger)
    task = ledger.costliest
    about = ", ".join(
        filter(None, [task.title and f'"{task.title}"', task.project, f"{task.ended_at.astimezone(zone):%Y-%m-%d}"])
    )
    yield one_line(
        f"Most expensive: {dollars(task.cost_usd, at_least=task.cost_is_partial)} for {task.task_id} ({about})."
    )


def uncached(ledger: Ledger) -> Iterator[str]:
    if ledger.uncached_usd >= _WORTH_SAYING * ledger.cost_usd:
        saving = dollars(ledger.uncached_usd)
        yield f"Some prompts never came from the cache. A working one would have saved up to {saving}."


def shortened(text: str, chars: int) -> str:
    text = one_line(text)
    return text if len(text) <= chars else text[: chars - 1] + "…"
