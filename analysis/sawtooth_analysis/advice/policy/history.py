"""Which trigger is in force today, since when, and which others run beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy.triggers import IS_MARKED, NO_TRIGGER, Array, Triggers

_RECENT_TASKS = 30
MIN_TASKS_TO_REPLACE = 5  # fewer at a new size may be a canary
_MIN_OLD_TASKS = 2
_EARLY_WEIGHT = 4
_BY_CHANCE = 0.001
_AS_EXPECTED = 0.1
_MIN_SHARE = 0.4  # of the recent witnesses
_IS_AUTOMATIC = IS_MARKED & pl.col("tells")  # wherever it fired


class Beside(msgspec.Struct, frozen=True):
    """Another policy that is still in use. Without a size, its tasks ran on past every trigger."""

    trigger_tokens: int | None
    tasks: int


@dataclass(frozen=True)
class History:
    """`fired` holds the compactions that the policy in force set off, and that another trigger would move."""

    fired: pl.DataFrame
    other_tasks: dict[str, int | None] = field(default_factory=dict)  # by id, each with the trigger that it ran under
    observed_tokens: int | None = None
    fires_late: bool = False
    changed_at: datetime | None = None
    previous_tokens: int | None = None  # None after a change means that nothing compacted before
    beside: list[Beside] = field(default_factory=list)


def find_history(triggers: Triggers, expected: Sequence[int] = ()) -> History:
    """Only the tasks that show their trigger are witnesses. The others would have run alike under any.

    If the last witness shows an `expected` size, it needs no others to replace the old trigger.
    """
    if triggers.compactions.is_empty():
        return History(triggers.compactions)
    witnesses = triggers.tasks.drop_nulls("trigger")
    shown = witnesses["trigger"].to_numpy()
    live = _live(shown)
    if len(live) > 1 and (latest := triggers.size(shown[-1])[0]):
        live = [int(shown[-1])] if any(abs(latest / size - 1) < _AS_EXPECTED for size in expected) else live
    without_trigger = History(triggers.compactions.filter(_IS_AUTOMATIC))
    if not live:
        return without_trigger
    today = _leading(shown[np.isin(shown, live)])

    # The change is where the tasks since agree best with today's trigger.
    split = _start_of(shown == today, 1)
    old = shown[:split]
    older = old[old != today]
    previous = _leading(older[np.isin(older, _live(older))]) if split else today
    has_changed = previous not in live and (old == previous).sum() >= _MIN_OLD_TASKS
    if has_changed:  # machines change over on different days, and it begins with the first few
        after_first = int(np.argmax(shown == previous)) + 1
        split = after_first + _start_of(shown[after_first:] == today, _EARLY_WEIGHT)
    first = _first_under(triggers.tasks, *witnesses["position"][split - 1 : split + 1]) if has_changed else 0
    since = triggers.tasks[first:]
    if today != NO_TRIGGER and _is_scattered(triggers.compactions.filter(pl.col("position") >= first), today):
        return without_trigger
    tasks = since.filter(pl.col("trigger").fill_null(today) == today)
    own = triggers.compactions.join(tasks, on="task_id", how="semi")
    fired = own.filter(_IS_AUTOMATIC | pl.col("trigger").is_not_null())
    freed = pl.col("tokens_before") - pl.col("tokens_after")
    # A small edit may come near the trigger by chance.
    is_small_edit = ~pl.col("tells") & (freed < freed.filter(pl.col("tells")).median() / 2)
    observed, fires_late = triggers.size(today)
    others = triggers.tasks.join(tasks, on="task_id", how="anti").select(
        "task_id", pl.col("trigger").fill_null(previous)
    )
    sizes = {number: triggers.size(number)[0] for number in others["trigger"].unique()}
    return History(
        other_tasks={task_id: sizes[number] for task_id, number in others.iter_rows()},
        fired=fired.filter(~is_small_edit.fill_null(False)),
        observed_tokens=observed,
        fires_late=fires_late,
        changed_at=since["started_at"][0] if has_changed else None,
        previous_tokens=sizes[previous] if has_changed else None,
        beside=[Beside(sizes[other], len(since.filter(trigger=other))) for other in live if other != today],
    )


def _live(shown: Array) -> list[int]:
    return [int(number) for number in np.unique(shown) if not _is_replaced(shown == number)]


def _start_of(is_new: Array, weight: float) -> int:
    """Where the stretch up to the end begins in which the new, at that weight, most outnumber the rest."""
    return len(is_new) - 1 - int(np.argmax(np.cumsum(np.where(is_new, weight, -1)[::-1])))


def _leading(shown: Array) -> int:
    """The commonest of late. Of two with like shares it is the higher trigger, which is the one that can overflow."""
    numbers, counts = np.unique(shown[-_RECENT_TASKS:], return_counts=True)
    leading = numbers[counts >= min(counts.max(), _MIN_SHARE * counts.sum())]
    return NO_TRIGGER if NO_TRIGGER in leading else int(leading[-1])


def _is_replaced(is_its: Array) -> bool:
    """Whether so many witnesses have come since its last one that its share of the traffic cannot explain it."""
    first, last = np.flatnonzero(is_its)[[0, -1]]
    since = len(is_its) - 1 - last
    share = is_its[first : last + 1][-_RECENT_TASKS:].mean()
    return bool(since >= MIN_TASKS_TO_REPLACE and (1 - share) ** since < _BY_CHANCE)


def _is_scattered(compactions: pl.DataFrame, today: int) -> bool:
    """Whether it is only the likeliest of many sizes, as by hand or under a policy that counts messages."""
    telling = compactions.filter("tells")
    if telling.filter(IS_MARKED, trigger=today).height:
        telling = telling.filter(IS_MARKED)
    tasks = (
        telling.group_by("position")
        .agg(pl.first("trigger"), fired=pl.col("trigger").eq_missing(today).mean())
        .sort("position")
    )
    # Beside a lower trigger, most compactions are that one's.
    share = pl.len().over("trigger") / pl.len()
    recent = tasks.tail(_RECENT_TASKS)
    rivals = recent.filter(pl.col("trigger") != today, share >= _MIN_SHARE)["trigger"].unique()
    fired = tasks.filter(~pl.col("trigger").is_in(rivals.implode()).fill_null(False))["fired"].tail(_RECENT_TASKS)
    return fired.sum() < _MIN_SHARE * max(len(fired), 1)


def _first_under(tasks: pl.DataFrame, last_old: int, first_new: int) -> int:
    """The tasks between the two never reached either trigger. A new version among them dates the change."""
    released = tasks[last_old + 1 : first_new].filter(pl.col("version").ne_missing(tasks["version"][last_old]))
    return int(released["position"][0]) if len(released) else first_new
