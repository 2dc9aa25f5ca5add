"""Run the work under several triggers at once.

Each step depends on the one before, so this walks through the steps in order. Its arrays have a column for each thread,
and a row for each trigger in each scenario. Row 0 keeps the recorded contexts, and is what the others are held against.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.triggers import Array
from sawtooth_analysis.advice.replay.compaction import Compaction, Measured, Summariser
from sawtooth_analysis.advice.replay.refill import refill_share
from sawtooth_analysis.advice.replay.tariff import Tariff, cost_on
from sawtooth_analysis.advice.replay.work import GROWN, NEVER
from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN

UNREACHED = 10**9  # a trigger that stands for none
_SIZES = ("growth", "context_tokens", "read", "lag", "output", "extra", "write_share", "write_1h_share")
_OTHERS = ("is_cut", "is_reset", "follows_pause", "is_miss", "age", "price_id")
_BLOCK_STEPS = 100_000  # walked together. More would outgrow the processor's cache.


@dataclass(frozen=True)
class Change:
    """What changes besides the trigger. With `keep_tool_results`, the trigger is that of clearing."""

    summary_tokens: int | None = None
    keep_tool_results: int | None = None
    cache_seconds: int | None = None
    cap_tokens: int | None = None  # of each tool result
    trim_tokens: int | None = None  # off the opening
    before_pause: bool = False  # a large context is compacted before each pause that let the cache expire
    delegate: bool = False  # runs of read-only steps go to a sub-agent


class _Cuts(NamedTuple):
    """The compactions at one step: where they are in the arrays, and the sizes that price their summarisers."""

    row: Array
    thread: Array
    price: Array
    history: Array  # the context that the step would have had
    last: Array  # that of the step before


@dataclass(frozen=True)
class Step:
    """The same step of every thread that has one. Columns are threads; row 0 is the recorded policy."""

    context: Array
    cost: Array  # without the summariser's
    compacted: Array
    cuts: _Cuts


@dataclass(frozen=True)
class Totals:
    """Under one trigger, by thread and scenario. `summarisers` is first by price: expected, least and most."""

    steps: Array
    summarisers: Array
    compactions: Array


@dataclass(frozen=True)
class Engine:
    """With `keep`, triggers are those of clearing all but so many tool results, and summaries fire as recorded."""

    work: pl.DataFrame
    rates: pl.DataFrame
    policy: Policy
    compaction: Compaction
    keeps_share: bool | None  # of the history, as the framework is known to or not
    keep: int | None = None
    pause_above: float | None = None  # the context above which it compacts before a pause

    def totals(self, triggers: Sequence[float], scenarios: int) -> list[Totals]:
        """Under the recorded policy, then under each trigger."""
        starts = np.flatnonzero(self.work["previous"] == 0)
        firsts = starts[np.unique(starts // _BLOCK_STEPS, return_index=True)[1]]
        blocks = (replace(self, work=self.work[first:end]) for first, end in pairwise([*firsts, len(self.work)]))
        sums = np.concatenate([block._sums(triggers, scenarios) for block in blocks], axis=2).swapaxes(1, 2)
        by_trigger = (sums[..., :1], *(sums[..., 1 + first :: len(triggers)] for first in range(len(triggers))))
        return [Totals(own[0], own[1:4], own[4]) for own in by_trigger]

    def compaction_cost(self, trigger: float) -> float:
        """At the main thread's usual prices. Carrying the summary and the refill afterwards is not counted."""
        tariff, compaction, main = Tariff(self.rates), self.compaction, self.work.filter(IS_MAIN)
        price = tariff.position(main["price_id"].mode().sort().head(1).to_numpy())
        shares = main.select(pl.col("write_share", "write_1h_share").mean()).row(0)
        at_trigger, hits = np.array([float(trigger)]), compaction.own.hit_share
        floor = compaction.scenarios(at_trigger, self.policy.fires_at, keeps_share=self.keeps_share)[0][0]
        refilled, own = floor + compaction.refill_tokens, compaction.own
        # Against a step of the same size that finds the cache as the others do.
        cost = tariff.cost(price, refilled, np.minimum(compaction.cached_tokens, floor) * hits, 0, *shares)
        cost -= tariff.cost(price, refilled, refilled * hits, 0, *shares)
        cost += own.extra_steps * tariff.cost(price, floor, floor * hits, own.extra_output_tokens, *shares)
        if compaction.summariser:
            history = at_trigger + (main.select(GROWN.mean()).item() or 0)
            cost += _summariser_cost(compaction.summariser, tariff, price, history, at_trigger)
        return float(cost[0])

    def _sums(self, triggers: Sequence[float], scenarios: int) -> Array:
        """The cost of the steps, the three of the summarisers, and the compactions: each by row and thread."""
        threads = int((self.work["previous"] == 0).sum())
        sums, each_cuts = np.zeros((5, 1 + scenarios * len(triggers), threads)), []
        for step in self.walk(triggers, scenarios):
            running = sums[..., : step.cost.shape[1]]
            running[0] += step.cost
            running[4] += step.compacted
            each_cuts.append(step.cuts)
        cuts, tariff = _Cuts(*map(np.concatenate, zip(*each_cuts, strict=True))), Tariff(self.rates)
        for costs, summariser in zip(sums[1:4], _bounds(self.compaction), strict=True):
            if summariser:
                each = _summariser_cost(summariser, tariff, cuts.price, cuts.history, cuts.last)
                np.add.at(costs, (cuts.row, cuts.thread), each)
        return sums

    def walk(self, triggers: Sequence[float], scenarios: int) -> Iterator[Step]:
        """After the recorded policy come the triggers, once for each of the compaction's first `scenarios`."""
        tariff, own, fires_late = Tariff(self.rates), self.compaction.own, self.policy.fires_late
        clears, prefix = self.keep is not None, self.compaction.cached_tokens
        trigger = np.array([np.inf, *[*triggers] * scenarios], dtype=float)[:, None]
        reached = np.minimum(triggers, self.policy.window_tokens or UNREACHED).astype(float)
        each = self.compaction.scenarios(reached, self.policy.fires_at, keeps_share=self.keeps_share)
        floor, refill = (np.r_[0, sizes[:scenarios].ravel()][:, None] for sizes in each)
        new_refill = refill + self.compaction.new_refill_tokens
        whole_refill = new_refill + own.extra_tokens
        # These rows keep the recorded compactions: row 0, and "no trigger" for an agent that shows none today.
        cuts_as_recorded = np.r_[0, np.flatnonzero((trigger == UNREACHED) & (self.policy.fires_at is None))]
        backstop = self.policy.fires_at or self.policy.window_tokens or np.inf
        summarise_at = np.maximum(trigger, backstop) if clears else trigger
        shares = refill_share(np.arange(own.refill_steps + 2), own.refill_steps)

        openings = self.work.filter(previous=0)["growth"].to_numpy()
        context = np.zeros((len(trigger), len(openings)))
        age: Array = np.full(context.shape, NEVER)
        gone = context.copy()  # how much of the thread's tool output is no longer in the context
        stable = context + openings  # the prefix that the next clearing leaves alone

        for number, at in enumerate(self._steps(tariff, shares)):
            last = context
            if len(at["growth"]) < last.shape[1]:  # some threads have ended
                states: tuple[Array, ...] = last, age, gone, stable
                last, age, gone, stable = (state[:, : len(at["growth"])] for state in states)
            age += 1
            # The refill is taken out where it was recorded, and put in after each compaction placed here.
            size = last + at["growth"]
            size += new_refill * shares.take(age, mode="clip") - refill * at["refill_share"]
            # A recorded fall, or a refill taken out, must not take a smaller context below the floor.
            np.maximum(size, np.maximum(np.minimum(np.minimum(last, floor), at["context_tokens"]), 1), out=size)
            if np.count_nonzero(at["is_reset"]):
                size = np.where(at["is_reset"], np.minimum(last, at["context_tokens"]), size)
            history = size  # before any clearing
            cached = np.maximum(last - at["lag"], at["least_read"])
            checked = last if fires_late else size
            cleared, reread = np.zeros(size.shape, bool), np.zeros(size.shape)
            if clears and number:
                removable = np.minimum(at["clearable"] - gone, size - 1)
                cleared = (checked > trigger) & (removable > 0)
                # Clearing frees part of what a summary would, and brings on that part of a refill.
                # The agent is never taken to re-read more than half of what was cleared.
                whole = np.maximum(np.maximum(size - floor, removable), 2 * whole_refill)
                reread = cleared * removable / whole.clip(1)
                size = np.where(cleared, size - removable, size)
                checked = np.where(cleared, size, checked)
                cached = np.where(cleared, np.minimum(cached, stable), cached)
                stable = np.where(cleared, np.maximum(size - at["kept_growth"], 0), stable)
                size = size + reread * new_refill
                gone = np.where(cleared, at["clearable"] - reread * whole_refill, gone)

            cut = (checked > summarise_at) & (size > floor) & (number > 0)
            cut[cuts_as_recorded] = at["is_cut"]
            if self.pause_above:
                cut[1:] |= at["follows_pause"] & (last[1:] > self.pause_above)
            row, thread = where = _positions(cut)  # few are cut at any one step, so indexing beats masking
            cuts = _Cuts(row, thread, at["price"][thread], history[where], last[where])  # before `size` is overwritten
            size[where], age[where], reread[where] = floor[row, 0], 0, row > 0
            size[0] = at["context_tokens"]
            cached[where] = np.minimum(cached[where], prefix)
            if clears:
                gone[where], stable[where] = at["tool_output"][thread], size[where]

            cost = cost_on(at["terms"], size, np.minimum(cached, size))
            context = size
            if np.count_nonzero(at["extra"]):
                # A step that only re-read is taken out. What it sent afresh is still sent, by the next one.
                cost[1:] -= at["extra"] * cost_on(at["terms"], size[1:], size[1:] * ~at["is_miss"])
            if own.extra_steps and reread.any():
                context = context + reread * own.extra_tokens
                _, thread = where = _positions(reread > 0)
                cost[where] += reread[where] * _extra_cost(own, tariff, at, thread, size[where])
            yield Step(size, cost, cut | cleared, cuts)

    def _steps(self, tariff: Tariff, refill_shares: Array) -> Iterator[dict[str, Array]]:
        """The first steps of all threads, then the second steps of those that have one, and so on."""
        steps, sizes = self.work, list(_SIZES)
        if self.keep is not None:
            steps, sizes = _with_clearing(steps, self.keep), [*sizes, "clearable", "kept_growth", "tool_output"]
        starts = np.flatnonzero(steps["previous"] == 0)
        number = np.arange(len(steps)) - np.repeat(starts, steps["length"].to_numpy()[starts])
        steps = steps.select(pl.col(sizes).cast(pl.Float64), *_OTHERS)[np.argsort(number, kind="stable")]
        at = {column.name: column.to_numpy() for column in steps}
        # What is the same under every trigger is worked out here, since a thread may have thousands of steps.
        at["price"], read = tariff.position(at.pop("price_id")), at.pop("read")
        at["terms"] = tariff.terms(at["price"], at.pop("output"), at["write_share"], at["write_1h_share"])
        at["refill_share"] = refill_shares.take(at.pop("age"), mode="clip")
        at["lag"] = np.where(at["is_miss"], np.inf, at["lag"])
        at["least_read"] = np.where(at["is_miss"], read, np.minimum(read, self.compaction.cached_tokens))
        for first, end in pairwise([0, *np.bincount(number).cumsum()]):
            yield {name: values[..., first:end] for name, values in at.items()}


def _positions(marks: Array) -> tuple[Array, Array]:
    """As `np.nonzero`, which is several times slower in two dimensions."""
    return np.divmod(marks.ravel().nonzero()[0], marks.shape[1])


def _bounds(compaction: Compaction) -> tuple[Summariser | None, ...]:
    """The summariser as expected, at its cheapest and at its most expensive."""
    expected = compaction.summariser
    if expected and expected.is_assumed:
        whole_floor = max(compaction.floor.tokens - compaction.own.opening_tokens, expected.output_tokens)
        # At worst a cached one misses the cache, and an uncached one writes the whole floor.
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


def _extra_cost(own: Measured, tariff: Tariff, at: dict[str, Array], thread: Array, size: Array) -> Array:
    """The extra steps after a compaction, and sending what they read for the first time."""
    price, misses, *shares = (at[name][thread] for name in ("price", "is_miss", "write_share", "write_1h_share"))
    hits, grown, midway = ~misses, size + own.extra_tokens, size + own.extra_tokens / 2
    steps = own.extra_steps * tariff.cost(price, midway, midway * hits, own.extra_output_tokens, *shares)
    sent = tariff.cost(price, grown, size * hits, 0, *shares) - tariff.cost(price, grown, grown * hits, 0, *shares)
    cost: Array = steps + sent
    return cost


def _summariser_cost(summariser: Summariser, tariff: Tariff, price: Array, history: Array, last: Array) -> Array:
    price = price if summariser.price_id is None else tariff.position(summariser.price_id)
    size = np.maximum(summariser.share * history + summariser.offset_tokens, 0)
    read = np.minimum(summariser.read_share * last, size)
    return tariff.cost(price, size, read, summariser.output_tokens, summariser.write_share)
