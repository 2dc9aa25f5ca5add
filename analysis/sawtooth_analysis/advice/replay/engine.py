"""Run the work under several triggers at once.

Each step depends on the one before, so this walks through the steps, in arrays of threads by triggers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from sawtooth_analysis.advice.replay.work import Compaction, Work
from sawtooth_analysis.columns import EACH_THREAD
from sawtooth_analysis.prices import RATES

Array = npt.NDArray[Any]
_LEAST_CLEARED = 0.1  # of the context. Every pass rewrites the cache, so smaller ones would only cost.


@dataclass(frozen=True)
class Change:
    """What changes besides the trigger. With `keep_tool_results`, the trigger is that of clearing."""

    summary_tokens: int | None = None
    keep_tool_results: int | None = None


@dataclass(frozen=True)
class Step:
    """The same step of every thread that has one. Rows are threads; column 0 is the recorded policy."""

    context: Array
    cost: Array
    overhead: Array  # the part that pays the summariser and the re-reading
    assumed_cost: Array  # the part that pays a summariser which the traces do not show
    compacted: Array


class _Tariff:
    def __init__(self, rates: pl.DataFrame) -> None:
        lists = rates.sort("price_id", "above_tokens").partition_by("price_id", maintain_order=True)
        self.ids = np.array([tiers["price_id"][0] for tiers in lists])
        self._starts = np.full((len(lists), max(map(len, lists))), np.inf)
        self._rates = np.zeros((len(RATES), *self._starts.shape))
        for position, tiers in enumerate(lists):
            self._starts[position, : len(tiers)] = tiers["above_tokens"]
            self._rates[:, position, : len(tiers)] = tiers.select(f"{name}_rate" for name in RATES).to_numpy().T

    def cost(self, price: Array, size: Array, read: Array, output: Any, written: Any = 0, written_1h: Any = 0) -> Array:
        """`written` and `written_1h` are shares of what was not read from the cache."""
        tier = sum(size > self._starts[price, n] for n in range(1, self._starts.shape[1]))
        tier = tier if np.any(tier) else 0  # one tier for all spares looking up the rates at every size
        input_rate, read_rate, write_rate, write_1h_rate, output_rate = self._rates[:, price, tier]
        fresh_rate = input_rate + written * (write_rate - input_rate) + written_1h * (write_1h_rate - write_rate)
        cost: Array = read * read_rate + (size - read) * fresh_rate + output * output_rate
        return cost


def floor_tokens(work: Work, change: Change) -> float:
    summariser = work.compaction.summariser
    if change.summary_tokens is None:
        return work.compaction.floor_tokens
    return (
        max(work.compaction.floor_tokens - (summariser.output_tokens if summariser else 0), 0) + change.summary_tokens
    )


def walk(
    work: Work,
    rates: pl.DataFrame,
    triggers: Sequence[float],
    change: Change,
    *,
    fires_late: bool,
    backstop: float,
) -> Iterator[Step]:
    """`backstop` is the trigger for summaries while `triggers` are those of clearing."""
    tariff, compaction = _Tariff(rates), work.compaction
    steps = _with_clearing(work.steps, change.keep_tool_results or 0)
    steps = steps.with_columns(price=np.searchsorted(tariff.ids, steps["price_id"].to_numpy()))
    column = {
        name: steps[name].to_numpy()
        for name in (*_READ, "previous", "length", "clearable", "kept_growth", "tool_output")
    }
    starts = np.flatnonzero(column["previous"] == 0)
    lengths = column["length"][starts]

    is_recorded = np.arange(len(triggers) + 1) == 0
    trigger = np.array([np.inf, *triggers], dtype=float)
    clears = change.keep_tool_results is not None
    summarise_at = np.maximum(trigger, backstop) if clears else trigger
    floor = floor_tokens(work, change)
    context = np.zeros((len(starts), len(trigger)))
    gone = context.copy()  # how much of the thread's tool output is no longer in the context
    stable = context + column["growth"][starts, None]  # the prefix that the next clearing leaves alone

    for number, threads in enumerate(np.searchsorted(-lengths.astype(int), -np.arange(lengths[0]))):
        rows = starts[:threads, None] + number
        at = {name: column[name][rows] for name in _READ}
        last, gone, stable = context[:threads], gone[:threads], stable[:threads]
        history = size = np.maximum(last + at["growth"], 1)
        cached = np.where(at["is_miss"], np.minimum(at["read"], last) if number else at["read"], last - at["lag"])
        reread = np.zeros_like(size)
        cleared = np.zeros_like(size, dtype=bool)
        if clears and number:
            removable = np.minimum(column["clearable"][rows] - gone, size - 1)
            cleared = ((last if fires_late else size) > trigger) & (removable > _LEAST_CLEARED * size)
            size = np.where(cleared, size - removable, size)
            cached = np.where(cleared, np.minimum(cached, stable), cached)
            stable = np.where(cleared, size - column["kept_growth"][rows], stable)
            gone = np.where(cleared, column["clearable"][rows], gone)
            reread = cleared * np.minimum(removable / compaction.freed_tokens, 1)

        checked = np.where(cleared, size, last) if fires_late else size
        cut = np.where(is_recorded, at["is_cut"], (checked > summarise_at) & (size > floor) & (number > 0))
        size = np.where(is_recorded, at["context_tokens"], size)
        extra = assumed = np.zeros_like(size)
        if cut.any():
            size = np.where(cut & ~is_recorded, floor, size)
            cached = np.where(cut, np.minimum(cached, compaction.cached_tokens), cached)
            gone, stable = np.where(cut, column["tool_output"][rows], gone), np.where(cut, size, stable)
            reread = np.where(cut & ~is_recorded, 1, reread)
            extra = cut * _summariser_cost(work, change, tariff, at["price"], history, last, is_recorded)
            assumed = extra * bool(compaction.summariser and compaction.summariser.is_assumed)

        cached = np.clip(cached, 0, size)
        shares = at["write_share"], at["write_1h_share"]
        cost = tariff.cost(at["price"], size, cached, at["output"], *shares)
        context = size + reread * compaction.reread_tokens
        if at["redo"].any():
            # A step that only re-read is taken out. What it sent afresh is still sent, by the next one.
            cost -= (
                at["redo"] * ~is_recorded * tariff.cost(at["price"], size, size * ~at["is_miss"], at["output"], *shares)
            )
        if compaction.reread_tokens and reread.any():
            extra = extra + reread * _reread_cost(compaction, tariff, at, size)
        yield Step(size, cost + extra, extra, assumed, cut | cleared)


_READ = (
    "growth",
    "is_miss",
    "read",
    "lag",
    "is_cut",
    "context_tokens",
    "price",
    "output",
    "redo",
    "write_share",
    "write_1h_share",
)


def _with_clearing(steps: pl.DataFrame, keep: int) -> pl.DataFrame:
    """Running totals of each thread's tool output: all of it, and what lies before the last `keep` results."""
    results = pl.col("results").shift().over(EACH_THREAD).fill_null(0).cast(pl.Int64)
    # Without captured messages, all growth but the model's own reply is taken for tool output.
    guessed = pl.when(results > 0).then(pl.col("growth") - pl.col("output").shift()).otherwise(0)
    output = pl.coalesce(pl.col("new_result_tokens").clip(upper_bound=pl.col("growth")), guessed).clip(0)
    results = pl.max_horizontal(results, output > 0)
    steps = steps.with_columns(tool_output=output, seen=results.cum_sum()).with_columns(
        pl.col("tool_output").cum_sum().over(EACH_THREAD), grown=pl.col("growth").cum_sum().over(EACH_THREAD)
    )
    seen, rows = steps["seen"].to_numpy(), np.arange(len(steps))
    first = np.maximum.accumulate(np.where(steps["previous"].to_numpy() == 0, rows, 0))
    old = np.clip(np.searchsorted(seen, seen - keep, side="right") - 1, first, rows)
    return steps.with_columns(
        clearable=pl.col("tool_output").gather(old), kept_growth=pl.col("grown") - pl.col("grown").gather(old)
    )


def _reread_cost(compaction: Compaction, tariff: _Tariff, at: dict[str, Array], size: Array) -> Array:
    """The extra steps after a compaction, and sending what they read for the first time."""
    price, hits, shares = at["price"], ~at["is_miss"], (at["write_share"], at["write_1h_share"])
    grown, midway = size + compaction.reread_tokens, size + compaction.reread_tokens / 2
    steps = compaction.reread_steps * tariff.cost(price, midway, midway * hits, 0, *shares)
    sent = tariff.cost(price, grown, size * hits, compaction.reread_output_tokens, *shares)
    return steps + sent - tariff.cost(price, grown, grown * hits, 0, *shares)


def _summariser_cost(
    work: Work, change: Change, tariff: _Tariff, price: Array, history: Array, last: Array, is_recorded: Array
) -> Array:
    summariser = work.compaction.summariser
    if summariser is None:
        return np.zeros_like(history)
    if summariser.price_id is not None:
        price = np.full_like(price, np.searchsorted(tariff.ids, summariser.price_id))
    size = np.maximum(summariser.share * history + summariser.extra_tokens, 0)
    output = np.where(is_recorded, summariser.output_tokens, change.summary_tokens or summariser.output_tokens)
    return tariff.cost(price, size, np.minimum(summariser.read_share * last, size), output, summariser.write_share)
