"""Run the work under several triggers at once.

Each step depends on the one before, so this walks through the steps, in arrays of threads by triggers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.triggers import Array
from sawtooth_analysis.advice.replay.compaction import Compaction, Measured, Summariser, refill_share
from sawtooth_analysis.advice.replay.work import NEVER
from sawtooth_analysis.columns import EACH_THREAD
from sawtooth_analysis.prices import RATES

UNREACHED = 10**9  # a trigger that stands for none
_READ = (
    *("growth", "context_tokens", "is_cut", "is_reset", "age", "is_miss", "read", "lag"),
    *("price", "output", "redo", "write_share", "write_1h_share"),
)
_LEAST_CLEARED = 0.1  # of the context. Every pass rewrites the cache, so smaller ones would only cost.


@dataclass(frozen=True)
class Change:
    """What changes besides the trigger. With `keep_tool_results`, the trigger is that of clearing."""

    summary_tokens: int | None = None
    keep_tool_results: int | None = None
    cache_seconds: int | None = None
    cap_tokens: int | None = None  # of each tool result


@dataclass(frozen=True)
class Step:
    """The same step of every thread that has one. Rows are threads; column 0 is the recorded policy."""

    context: Array
    cost: Array  # without the summariser's
    summariser: Array | None  # its cost as expected, at the least and at the most; None if nothing compacted
    compacted: Array


@dataclass(frozen=True)
class Totals:
    """Under one trigger, by thread and scenario. `summarisers` is first by price, as in `Step`."""

    steps: Array
    summarisers: Array
    compactions: Array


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


@dataclass(frozen=True)
class Engine:
    """With `keep`, triggers are those of clearing all but so many tool results, and summaries fire as recorded."""

    work: pl.DataFrame
    rates: pl.DataFrame
    policy: Policy
    compaction: Compaction
    keeps_share: bool  # a compaction is known to keep a share of the history
    keep: int | None = None

    def totals(self, triggers: Sequence[float], scenarios: int) -> list[Totals]:
        """Under the recorded policy, then under each trigger."""
        threads = int((self.work["previous"] == 0).sum())
        sums = np.zeros((5, threads, 1 + scenarios * len(triggers)))
        for step in self.walk(triggers, scenarios):
            running = sums[:, : len(step.cost)]
            running[0] += step.cost
            running[4] += step.compacted
            if step.summariser is not None:
                running[1:4] += step.summariser
        by_trigger = (sums[..., :1], *(sums[..., 1 + first :: len(triggers)] for first in range(len(triggers))))
        return [Totals(own[0], own[1:4], own[4]) for own in by_trigger]

    def walk(self, triggers: Sequence[float], scenarios: int) -> Iterator[Step]:
        """After the recorded policy come the triggers, once for each of the compaction's first `scenarios`."""
        tariff, own, fires_late = _Tariff(self.rates), self.compaction.own, self.policy.fires_late
        clears = self.keep is not None
        steps = _with_clearing(self.work, self.keep) if self.keep is not None else self.work
        steps = steps.with_columns(price=np.searchsorted(tariff.ids, steps["price_id"].to_numpy()))
        names = (*_READ, *("clearable", "kept_growth", "tool_output") * clears)
        column = {name: steps[name].to_numpy() for name in names}
        starts = np.flatnonzero(steps["previous"] == 0)
        lengths = steps["length"].to_numpy()[starts]

        trigger = np.array([np.inf, *[*triggers] * scenarios], dtype=float)
        is_recorded = np.arange(len(trigger)) == 0
        reached = np.minimum(triggers, self.policy.window_tokens or UNREACHED).astype(float)
        each = self.compaction.scenarios(reached, self.policy.fires_at, keeps_share=self.keeps_share)
        floor, refill = (np.r_[0, sizes[:scenarios].ravel()] for sizes in each)
        # Where no trigger shows, to set none is to leave the compactions where they were.
        cuts_as_recorded = is_recorded | ((trigger == UNREACHED) & (self.policy.fires_at is None))
        backstop = self.policy.fires_at or self.policy.window_tokens or np.inf
        summarise_at = np.maximum(trigger, backstop) if clears else trigger
        shares = refill_share(np.arange(own.refill_steps + 2), own.refill_steps)
        context = np.zeros((len(starts), len(trigger)))
        age = np.full(context.shape, NEVER)
        # Refills are large and small by turns. Near the floor, one small one buys more steps than a large one loses.
        swing = context + own.refill_spread * (-1) ** np.arange(len(starts))[:, None]
        gone = context.copy()  # how much of the thread's tool output is no longer in the context
        stable = context + column["growth"][starts, None]  # the prefix that the next clearing leaves alone

        for number, threads in enumerate(np.searchsorted(-lengths.astype(int), -np.arange(lengths[0]))):
            at = {name: values[starts[:threads, None] + number] for name, values in column.items()}
            last, age, gone, stable = context[:threads], age[:threads] + 1, gone[:threads], stable[:threads]
            swing = swing[:threads]
            # The refill is taken out where it was recorded, and put in after each compaction placed here.
            put_in, taken_out = shares.take(age, mode="clip") * (1 + swing), shares.take(at["age"], mode="clip")
            growth = at["growth"] + refill * (put_in - taken_out)
            size = np.maximum(last + growth, np.minimum(np.minimum(floor, last), at["context_tokens"]))
            history = size = np.where(at["is_reset"], np.minimum(last, at["context_tokens"]), np.maximum(size, 1))
            hit = np.maximum(last - at["lag"], np.minimum(at["read"], self.compaction.cached_tokens))
            cached = np.where(at["is_miss"], at["read"], hit)
            cleared, reread = np.zeros_like(size, dtype=bool), np.zeros_like(size)
            if clears and number:
                removable = np.minimum(at["clearable"] - gone, size - 1)
                cleared = ((last if fires_late else size) > trigger) & (removable > _LEAST_CLEARED * size)
                size = np.where(cleared, size - removable, size)
                cached = np.where(cleared, np.minimum(cached, stable), cached)
                stable = np.where(cleared, size - at["kept_growth"], stable)
                gone = np.where(cleared, at["clearable"], gone)
                reread = cleared * np.minimum(removable / (own.freed_tokens or np.inf), 1)

            checked = np.where(cleared, size, last) if fires_late else size
            cut = np.where(cuts_as_recorded, at["is_cut"], (checked > summarise_at) & (size > floor) & (number > 0))
            size = np.where(is_recorded, at["context_tokens"], size)
            summariser = None
            if cut.any():
                size, age = np.where(cut & ~is_recorded, floor, size), np.where(cut, 0, age)
                cached = np.where(cut, np.minimum(cached, self.compaction.cached_tokens), cached)
                reread = np.where(cut & ~is_recorded, 1, reread)
                swing = np.where(cut, -swing, swing)
                summariser = self._summarisers(tariff, cut, at["price"], history, last)
                if clears:
                    gone, stable = np.where(cut, at["tool_output"], gone), np.where(cut, size, stable)

            fresh = at["write_share"], at["write_1h_share"]
            cost = tariff.cost(at["price"], size, np.clip(cached, 0, size), at["output"], *fresh)
            context = size + reread * own.reread_tokens
            if at["redo"].any():
                # A step that only re-read is taken out. What it sent afresh is still sent, by the next one.
                carried = tariff.cost(at["price"], size, size * ~at["is_miss"], at["output"], *fresh)
                cost -= at["redo"] * ~is_recorded * carried
            if own.reread_tokens and reread.any():
                cost += reread * _reread_cost(own, tariff, at, size)
            yield Step(size, cost, summariser, cut | cleared)

    def _summarisers(self, tariff: _Tariff, cut: Array, price: Array, history: Array, last: Array) -> Array:
        costs = np.zeros((3, *cut.shape))
        rows, columns = np.nonzero(cut)
        for bound, summariser in enumerate(_bounds(self.compaction)):
            if summariser:
                sizes = history[rows, columns], last[rows, columns]
                costs[bound, rows, columns] = _summariser_cost(summariser, tariff, price[rows, 0], *sizes)
        return costs


def _bounds(compaction: Compaction) -> tuple[Summariser | None, ...]:
    """The summariser as expected, at its cheapest and at its dearest."""
    expected = compaction.summariser
    if expected and expected.is_assumed:
        whole_floor = max(compaction.floor.tokens - compaction.own.opening_tokens, expected.output_tokens)
        # Missing the cache costs more than writing the whole floor, where there is a cache to miss.
        is_cached = expected.read_share > 0.5
        return (
            expected,
            None,
            replace(expected, read_share=0) if is_cached else replace(expected, output_tokens=whole_floor),
        )
    return expected, replace(expected, read_share=np.inf) if expected and expected.may_be_cached else expected, expected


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


def _reread_cost(own: Measured, tariff: _Tariff, at: dict[str, Array], size: Array) -> Array:
    """The extra steps after a compaction, and sending what they read for the first time."""
    price, hits, shares = at["price"], ~at["is_miss"], (at["write_share"], at["write_1h_share"])
    grown, midway = size + own.reread_tokens, size + own.reread_tokens / 2
    steps = own.reread_steps * tariff.cost(price, midway, midway * hits, 0, *shares)
    sent = tariff.cost(price, grown, size * hits, own.reread_output_tokens, *shares)
    return steps + sent - tariff.cost(price, grown, grown * hits, 0, *shares)


def _summariser_cost(summariser: Summariser, tariff: _Tariff, price: Array, history: Array, last: Array) -> Array:
    if summariser.price_id is not None:
        price = np.full_like(price, np.searchsorted(tariff.ids, summariser.price_id))
    size = np.maximum(summariser.share * history + summariser.extra_tokens, 0)
    read = np.minimum(summariser.read_share * last, size)
    return tariff.cost(price, size, read, summariser.output_tokens, summariser.write_share)
