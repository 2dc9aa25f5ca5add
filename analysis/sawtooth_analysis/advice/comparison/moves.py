"""The rows of the ledger that differ between two groups of tasks."""

import msgspec
import polars as pl

from sawtooth_analysis.advice.comparison.intervals import Look
from sawtooth_analysis.advice.comparison.metrics import PAIR
from sawtooth_analysis.advice.spend import origins_of

_MOST = 5
_WORTH_SAYING = 0.01  # of a task's cost

Side = tuple[pl.DataFrame, pl.DataFrame]  # some tasks, and a ledger that has their rows


class Move(msgspec.Struct, frozen=True):
    """What the average task spent on one row. It explains a change of cost, and is not itself tested."""

    origin: str
    tool: str | None
    cause: str | None
    before_usd: float
    after_usd: float


def ledger_moves(before: Side, after: Side, look: Look) -> list[Move]:
    """The largest first. The average is that of the cost per task, so that all the rows would add up to its change."""
    old, new = (tasks.filter("is_priced") for tasks, _ in (before, after))
    unit = PAIR if look.is_paired else "task_id"
    if unit == PAIR:
        old, new = old.join(new, on=PAIR, how="semi"), new.join(old, on=PAIR, how="semi")
    if old.is_empty() or new.is_empty():
        return []
    was, now = _per_task(old, before[1], unit), _per_task(new, after[1], unit)
    least = _WORTH_SAYING * sum(was.values())
    moves = (Move(*row, was.get(row, 0), now.get(row, 0)) for row in was | now)
    large = (move for move in moves if abs(move.after_usd - move.before_usd) > least)
    return sorted(large, key=lambda move: -abs(move.after_usd - move.before_usd))[:_MOST]


def _per_task(tasks: pl.DataFrame, ledger: pl.DataFrame, unit: str) -> dict[tuple[str, str | None, str | None], float]:
    weights = tasks.select("task_id", weight=1 / pl.len().over(unit) / pl.col(unit).n_unique())
    weighed = ledger.join(weights, on="task_id").with_columns(pl.col("cost_usd") * pl.col("weight"))
    return {(own.origin, own.tool, own.cause): own.cost_usd for own in origins_of(weighed)}
