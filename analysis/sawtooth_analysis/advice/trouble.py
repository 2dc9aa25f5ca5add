"""Whether tool calls go wrong more often in long contexts, or just after a compaction. This needs no outcomes.

Hard tasks grow large and have more trouble anyway, some tools fail more than others, and later steps have more to
repeat. So this is a linear regression within each thread and tool that controls for the log of the step's number.
"""

from typing import Literal

import msgspec
import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy.triggers import Array
from sawtooth_analysis.columns import EACH_THREAD

STEPS_AFTER_COMPACTION = 10
IS_TROUBLE = pl.any_horizontal(pl.col("failed", "interrupted", "redundant").fill_null(False))
_MIN_CALLS, _MIN_TASKS = 200, 5
_MIN_EVENTS = 3  # that are assumed where fewer were seen, so that the interval has a width
_WIDEST = 0.25  # an interval that reaches further than this each way says nothing


class Rise(msgspec.Struct, frozen=True):
    """The change in the share of tool calls in trouble, with its 95% interval."""

    verdict: Literal["rises", "no_rise", "too_few"] = "too_few"
    change: float | None = None
    low: float | None = None
    high: float | None = None
    share: float = 0  # of all tool calls, that this change accounts for


class Trouble(msgspec.Struct, frozen=True):
    calls: int
    with_context: Rise = Rise()  # for each 100k tokens
    after_compaction: Rise = Rise()
    tasks: int = 0  # that made those calls, where they were enough to test


def find_trouble(tool_calls: pl.DataFrame) -> Trouble:
    """The calls of each thread stand together, and each has a step."""
    if len(tool_calls) < _MIN_CALLS or not (tool_calls["failed"].count() or tool_calls["redundant"].count()):
        return Trouble(len(tool_calls))
    context = pl.col("context_tokens") / 100_000
    terms = {
        "trouble": IS_TROUBLE,
        "context": context - context.min().over(EACH_THREAD),
        "after": (pl.col("steps_since") <= STEPS_AFTER_COMPACTION).fill_null(False),
        "step": pl.col("step").log(),
    }
    rows = tool_calls.select(
        *(term.cast(pl.Float64).alias(name) for name, term in terms.items()),
        task=pl.col("task_id").rle_id(),
        group=pl.struct(EACH_THREAD, "tool").hash(),
    ).drop_nulls()
    if len(rows) < _MIN_CALLS:
        return Trouble(len(rows))
    within = rows.select(pl.col(name) - pl.col(name).mean().over("group") for name in terms).to_numpy()
    tasks, exposure = rows["task"].to_numpy(), rows["context", "after"].mean().row(0)
    # Each task's sums of products. Leaving a task out of the fit is then a subtraction.
    sums = np.array([[np.bincount(tasks, left * right) for right in within.T] for left in within.T]).T
    rate = max(float(rows["trouble"].sum()), _MIN_EVENTS) / len(rows)
    rises = [_rise(sums, term, rate * (1 - rate), exposure[term]) for term in (0, 1)]
    return Trouble(len(rows), rises[0], rises[1], rows["task"].n_unique())


def _rise(sums: Array, term: int, variance: float, exposure: float) -> Rise:
    """The error is the jackknife's over tasks, since the calls of one task are alike, and at least the ordinary one."""
    spread = sums[:, term + 1, term + 1]
    tasks = int((spread > 1e-9).sum())  # in which the term varies
    if tasks < _MIN_TASKS:
        return Rise()
    from scipy.special import stdtrit  # slow to import

    total = sums.sum(axis=0)
    fits = np.concatenate([total[None], total - sums])
    # The slight ridge leaves a term that never varies at zero, and gives one that others explain a huge error.
    inverses = np.linalg.inv(fits[:, 1:, 1:] + 1e-9 * np.eye(len(total) - 1))
    change, *without_each = (inverses @ fits[:, 1:, :1])[:, term, 0]
    jackknife = ((np.array(without_each) - change) ** 2).sum() * (tasks - 1) / tasks
    # A few long tasks may hold most of the evidence, and then count as few.
    freedom = max(spread.sum() ** 2 / (spread**2).sum() - 1, 2)
    margin = float(stdtrit(freedom, 0.975) * np.sqrt(max(jackknife, variance * inverses[0, term, term])))
    if margin > max(_WIDEST, change):
        return Rise()
    change = float(change)
    return Rise("rises" if change > margin else "no_rise", change, change - margin, change + margin, change * exposure)


def by_context(tool_calls: pl.DataFrame, buckets: int = 6) -> pl.DataFrame:
    """The `calls` and the `troubled` ones at each size of context, in `buckets` of about as many calls."""
    rows = tool_calls.select("context_tokens", troubled=IS_TROUBLE).drop_nulls()
    size = pl.col("context_tokens")
    return (
        rows.group_by(bucket=(size.rank("min") - 1) * buckets // pl.len())
        .agg(pl.col("troubled").sum(), calls=pl.len(), from_tokens=size.min(), to_tokens=size.max())
        .sort("bucket")
    )
