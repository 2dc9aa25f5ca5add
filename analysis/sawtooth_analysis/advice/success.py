"""Success against context size: the plain buckets, and the test that allows for task length.

Hard tasks run longer, grow larger and fail more, so buckets alone cannot blame the context. But tasks of one
length end at different points of the tooth, and a regression can tell that from their length.
"""

import math
from functools import partial
from statistics import NormalDist
from typing import Literal

import msgspec
import numpy as np
import numpy.typing as npt
import polars as pl

from sawtooth_analysis.columns import largest
from sawtooth_analysis.options import Thresholds

Array = npt.NDArray[np.float64]
Z95 = NormalDist().inv_cdf(0.975)
_PER_TOKENS = 100_000
_HARM_TO_DETECT = 1.6  # log-odds per 100k tokens, nine times in ten
_USUAL_NEED = 600
_MIN_OF_EACH = 10  # successes, failures, and tasks that compacted
_MAX_BUCKETS = 8


class Rate(msgspec.Struct, frozen=True, kw_only=True):
    """Successes among some tasks, with the 95% Wilson interval of their share."""

    tasks: int
    successes: int
    low: float
    high: float


class ContextBucket(Rate, frozen=True, kw_only=True):
    basis: Literal["final", "peak"]
    from_tokens: int
    to_tokens: int  # not included


class Coverage(msgspec.Struct, frozen=True):
    """The tasks in the buckets of final context, and why the others are not."""

    tasks: int
    without_outcome: int
    without_final_context: int  # of those with an outcome
    without_any_context: int  # of those again. The buckets of peak context lack only these.


class Effect(msgspec.Struct, frozen=True):
    """A change in the share of tasks that succeed, with its 95% interval."""

    change: float
    low: float
    high: float
    is_harm: bool


class SuccessTest(msgspec.Struct, frozen=True, kw_only=True):
    status: Literal["no_outcomes", "too_few", "cannot_separate", "tested"]
    tasks: int
    failures: int = 0
    compacted: int = 0  # tasks
    is_uniform: bool = False  # there are enough tasks, but all have the same outcome
    tasks_needed: int | None = None
    falls_with_context: bool = False  # before any allowance for length
    split_tokens: int | None = None
    context: Effect | None = None  # of ending above `split_tokens` rather than below
    compaction: Effect | None = None  # of one more compaction


def wilson(successes: int, tasks: int) -> tuple[float, float]:
    centre = successes + Z95**2 / 2
    margin = Z95 * math.sqrt(successes * (tasks - successes) / tasks + Z95**2 / 4)
    low, high = ((centre + side * margin) / (tasks + Z95**2) for side in (-1, 1))
    return (0.0 if successes == 0 else low), (1.0 if successes == tasks else high)


def _rates(tasks: pl.DataFrame, key: pl.Expr) -> list[tuple[int, dict[str, float]]]:
    if not tasks["success"].count():
        return []
    counts = (
        tasks.drop_nulls("success").group_by(key=key).agg(pl.len(), pl.col("success").sum()).drop_nulls().sort("key")
    )
    return [
        (
            key,
            dict(zip(("tasks", "successes", "low", "high"), (count, won, *wilson(won, count)), strict=True)),
        )
        for key, count, won in counts.iter_rows()
    ]


def _of_judged(tasks: pl.DataFrame, column: str) -> pl.Series:
    success = tasks["success"]
    return tasks[column].filter(success | ~success)  # as `is_not_null`, which is a query


def by_context(tasks: pl.DataFrame) -> list[ContextBucket]:
    peak = largest(_of_judged(tasks, "peak_context_tokens")) or 0
    widths = (step * 10**power for power in range(2, 11) for step in (1, 2, 2.5, 5))
    width = round(next(width for width in widths if peak < width * _MAX_BUCKETS))
    return [
        msgspec.convert(rate | {"basis": basis, "from_tokens": n * width, "to_tokens": (n + 1) * width}, ContextBucket)
        for basis in ("final", "peak")
        for n, rate in _rates(tasks, pl.col(f"{basis}_context_tokens") // width)
    ]


def coverage(tasks: pl.DataFrame) -> Coverage:
    final, peak = (_of_judged(tasks, f"{basis}_context_tokens") for basis in ("final", "peak"))
    return Coverage(final.count(), len(tasks) - len(final), final.null_count(), peak.null_count())


def long_from(tasks: pl.DataFrame) -> int:
    """A task is long if it has at least this many steps: more than the median task."""
    return int(np.median(tasks["steps"].to_numpy()) if len(tasks) else 0) + 1


def assess(tasks: pl.DataFrame, thresholds: Thresholds) -> SuccessTest:
    """Two logistic regressions: on final context, and on compactions, each beside the same measures of length.

    They are kept apart, and length enters both plainly and as a logarithm, because final context and compactions
    together add up to length. They would be blamed for whatever of its effect the other terms miss.
    """
    if not (count := _of_judged(tasks, "final_context_tokens").count()):
        return SuccessTest(status="no_outcomes", tasks=0)
    tasks = tasks.drop_nulls(("success", "final_context_tokens"))
    won = tasks["success"].to_numpy().astype(float)

    def terms(first: pl.Expr, *others: pl.Expr) -> Array:
        return tasks.select(first.alias("first"), *others, one=1.0).to_numpy().astype(float)

    length = (pl.col("steps", "growth_tokens").log().name.prefix("log_"), pl.col("steps") / pl.col("steps").mean())
    context = terms(pl.col("final_context_tokens") / _PER_TOKENS, *length)
    critical = NormalDist().inv_cdf(1 - thresholds.significance)
    rarer, compacted = min(won.sum(), count - won.sum()), int((tasks["compactions"] > 0).sum())
    falls = bool(
        rarer >= _MIN_OF_EACH and _Fit(terms(pl.col("peak_context_tokens") / _PER_TOKENS), won).z() < -critical
    )
    is_enough = count >= thresholds.min_outcomes
    result = partial(SuccessTest, tasks=count, failures=int(count - won.sum()), compacted=compacted)

    if rarer == 0 and is_enough:
        return result(status="cannot_separate", is_uniform=True)
    if compacted == 0 or (compacted < _MIN_OF_EACH and is_enough):
        return result(status="cannot_separate", falls_with_context=falls)
    needed = _tasks_needed(context, won, critical)
    if not is_enough or min(rarer, compacted) < _MIN_OF_EACH:
        needed = max(needed, thresholds.min_outcomes, math.ceil(count * _MIN_OF_EACH / max(min(rarer, compacted), 1)))
        return result(status="too_few", tasks_needed=rounded_up(needed))

    final = context[:, 0]
    split = float(np.median(final))
    gap = final[final >= split].mean() - final[final <= split].mean()
    of_context = _Fit(context, won).effect(gap, critical)
    of_compaction = _Fit(terms(pl.col("compactions"), *length), won).effect(1, critical)
    could_miss = count < rounded_up(needed) and not (of_context.is_harm or of_compaction.is_harm)
    return result(
        status="tested",
        tasks_needed=rounded_up(needed) if could_miss else None,
        falls_with_context=falls,
        split_tokens=round(split * _PER_TOKENS),
        context=of_context,
        compaction=of_compaction,
    )


def _log_expit(odds: Array) -> Array:
    return -np.logaddexp(0, -odds)


def _expit(odds: Array) -> Array:
    return np.exp(_log_expit(odds))


class _Fit:
    """A fit whose first term is the one in question. A slight ridge keeps Newton's method finite."""

    def __init__(self, terms: Array, won: Array) -> None:
        self.terms, self._won = terms, won
        self.weights = np.zeros(terms.shape[1])
        ridge = 1e-3 * np.eye(terms.shape[1])
        for _ in range(50):
            chance = _expit(terms @ self.weights)
            self.covariance = np.linalg.inv((terms.T * chance * (1 - chance)) @ terms + ridge)
            step = self.covariance @ (terms.T @ (won - chance) - ridge @ self.weights)
            self.weights = self.weights + step
            if np.abs(step).max() < 1e-7:
                break

    def likelihood(self) -> float:
        return float(_log_expit((2 * self._won - 1) * (self.terms @ self.weights)).sum())

    def z(self) -> float:
        """From the likelihood ratio, which unlike the standard error holds up when the effect is stark."""
        without = _Fit(self.terms[:, 1:], self._won)
        return math.copysign(math.sqrt(max(2 * (self.likelihood() - without.likelihood()), 0)), self.weights[0])

    def effect(self, amount: float, critical: float) -> Effect:
        odds, margin = self.terms @ self.weights, Z95 * math.sqrt(self.covariance[0, 0])
        change, low, high = (
            float(np.mean(_expit(odds + weight * amount / 2) - _expit(odds - weight * amount / 2)))
            for weight in self.weights[0] + np.array([0, -margin, margin])
        )
        return Effect(change, low, high, self.z() < -critical)


def _tasks_needed(terms: Array, won: Array, critical: float) -> int:
    if len(won) < 20 or won.min() == won.max():
        return _USUAL_NEED
    others = terms[:, 1:]
    spread = np.var(terms[:, 0] - others @ np.linalg.lstsq(others, terms[:, 0])[0])
    # A task whose length all but decides its outcome says little about anything else.
    chance = np.clip(_expit(others @ _Fit(others, won).weights), 0.05, 0.95)
    need = ((critical + NormalDist().inv_cdf(0.9)) / _HARM_TO_DETECT) ** 2 / max(
        float(spread * np.mean(chance * (1 - chance))), 1e-7
    )
    return math.ceil(need)


def rounded_up(count: int) -> int:
    unit = 10 ** max(len(str(count)) - 2, 1)
    return int(math.ceil(count / unit) * unit)
