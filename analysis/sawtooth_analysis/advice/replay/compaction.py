"""What one compaction involves: as measured on the agent, then on its other tasks, then on public coding agents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy.triggers import Array
from sawtooth_analysis.columns import IS_MAIN, STEP


class Estimate(NamedTuple):
    tokens: float
    error: float  # standard


# From the marked compactions of public Claude Code, Codex, OpenClaw and pi runs. The errors span those agents.
_USUAL_ABOVE_OPENING, _USUAL_REFILL = Estimate(14_000, 7_000), Estimate(9_000, 8_000)
_USUAL_CACHED_SHARE = 0.6  # of the opening prompt
_BETWEEN_MODELS = 3_000  # how far one agent's figures differ from one model to the next
_BETWEEN_COMPACTIONS = 10_000  # in real runs. A few of them can agree by chance.
_SUMMARY_TOKENS = (2_000, 8_000)
_REFILL_STEPS, _LONGEST_REFILL_STEPS = 10, 40
_MIN_USUAL_STEPS = 20
_WIDEST_SPREAD = 0.6
_Z = 2


@dataclass(frozen=True)
class Summariser:
    """Its input is `share` of the history plus `extra_tokens`."""

    output_tokens: float
    read_share: float  # of the last step's context, read from the cache
    share: float = 1
    extra_tokens: float = 0
    write_share: float = 0  # of the rest, written to it
    price_id: int | None = None  # None for the step's own
    is_assumed: bool = False  # its usage is not in these traces, so neither is it in their bill
    may_be_cached: bool = False  # its cache counts are not, so the bill takes all of its input as fresh


@dataclass(frozen=True)
class Measured:
    """What the traces of one agent and model show. Without a compaction, that is only the first three."""

    tasks: int
    opening_tokens: float
    hit_share: float
    compactions: int = 0
    above_opening: Estimate | None = None  # the floor
    refill: Estimate | None = None  # besides the exact repeats
    refill_steps: int = _REFILL_STEPS
    refill_spread: float = 0  # from one compaction to the next, as a share of it
    cached_share: float | None = None  # of the opening prompt
    summariser: Summariser | None = None
    only_cuts: bool = False  # no model writes a summary
    reread_steps: float = 0  # this and the next two are the exact repeats
    reread_tokens: float = 0
    reread_output_tokens: float = 0
    freed_tokens: float | None = None


@dataclass(frozen=True)
class Compaction:
    """What a replay puts in each time that its trigger fires."""

    own: Measured
    is_measured: bool  # on enough compactions of its own
    has_lenders: bool  # other models or earlier tasks, with compactions to borrow from
    floor: Estimate
    refill: Estimate
    cached_tokens: float  # the prefix that stays in the cache
    summariser: Summariser | None

    def with_summary(self, tokens: int) -> Self:
        summariser = self.summariser
        kept = max(self.floor.tokens - (summariser.output_tokens if summariser else 0), 0)
        return replace(
            self,
            floor=self.floor._replace(tokens=kept + tokens),
            summariser=summariser and replace(summariser, output_tokens=tokens),
        )

    def with_hits(self, ratio: float) -> Self:
        """The summariser finds the cache alive about as often as a step does."""
        summariser = self.summariser
        return replace(self, summariser=summariser and replace(summariser, read_share=summariser.read_share * ratio))

    def scenarios(self, triggers: Array, today: int | None, *, keeps_share: bool) -> tuple[Array, Array]:
        """The floors and the refills by trigger: as expected, then at their plausible least and most, taken together.

        What is kept beside the summary may be a fixed amount or a share of the history. One trigger cannot tell which.
        """
        opening, errors = self.own.opening_tokens, np.array([self.floor.error, self.refill.error])
        floor, refill = np.outer(errors**2 / max(np.hypot(*errors), 1), [0, -_Z, _Z])[..., None]
        more = np.zeros_like(triggers)
        if today and today > opening:
            summary = self.summariser.output_tokens if self.summariser and not self.summariser.is_assumed else 0
            kept = max(self.floor.tokens - opening - summary, 0)
            more = kept * ((triggers - opening) / (today - opening) - 1)
        by_share = np.array([more] * 3 if keeps_share else [0 * more, np.minimum(more, 0), np.maximum(more, 0)])
        floors = np.maximum(self.floor.tokens + floor + by_share, min(opening, self.floor.tokens))
        return floors, np.maximum(self.refill.tokens + refill, 0) + 0 * floors

    @property
    def refill_tokens(self) -> float:
        return self.refill.tokens + self.own.reread_tokens


def refill_share(age: Array, steps: int) -> Array:
    """The part of a refill that comes so many steps after the compaction. It tails off, as in real runs."""
    share: Array = np.where(age > 0, np.maximum(steps + 1 - age, 0), 0) / (steps * (steps + 1) / 2)
    return share


def settle(own: Measured, lenders: Sequence[Measured], enough: int) -> Compaction:
    """Weigh each source by how sure it is."""
    if own.tasks < enough and not own.compactions:  # its few tasks may be resumed ones, which open large
        own = replace(own, opening_tokens=max([own, *lenders], key=lambda model: model.tasks).opening_tokens)
    others = [other for other in lenders if other.compactions]
    is_measured = own.compactions >= enough

    def borrowed(lender: Measured, estimate: Estimate | None, repeats: float = 0) -> Estimate | None:
        doubt = math.hypot(_BETWEEN_MODELS, _BETWEEN_COMPACTIONS / math.sqrt(lender.compactions))
        return estimate and Estimate(max(estimate.tokens, 0) + repeats, math.hypot(estimate.error, doubt))

    floors = [] if is_measured else [_USUAL_ABOVE_OPENING, *(borrowed(other, other.above_opening) for other in others)]
    above = _blend(own.above_opening, *floors)
    refills = (_USUAL_REFILL, *(borrowed(other, other.refill, other.reread_tokens) for other in others))
    refill = _blend(own.refill, *(each and each._replace(tokens=each.tokens - own.reread_tokens) for each in refills))
    nearest = own if own.compactions else max(others, key=lambda other: other.compactions, default=own)
    cached_share = _USUAL_CACHED_SHARE if nearest.cached_share is None else nearest.cached_share

    summariser = own.summariser
    if summariser is None and not nearest.only_cuts:
        # The rest of the floor is the steps that are kept and the files that are attached again.
        output = max(min(float(np.clip(above.tokens / 2, *_SUMMARY_TOKENS)), above.tokens), 0)
        summariser = replace(nearest.summariser or Summariser(output, own.hit_share), price_id=None, is_assumed=True)
    return Compaction(
        own=own,
        is_measured=is_measured,
        has_lenders=bool(others),
        floor=above._replace(tokens=own.opening_tokens + above.tokens),
        refill=refill._replace(tokens=max(refill.tokens, 0)),
        cached_tokens=own.opening_tokens * cached_share * (own.hit_share > 0),
        summariser=summariser,
    )


def _blend(*estimates: Estimate | None) -> Estimate:
    tokens, errors = np.array([estimate for estimate in estimates if estimate]).T
    weights = np.maximum(errors, 1) ** -2.0
    return Estimate(float(np.average(tokens, weights=weights)), float(weights.sum() ** -0.5))


def share_of_hits(work: pl.DataFrame) -> float:
    return work.select((~pl.col("is_miss")).filter(IS_MAIN, pl.col("previous") > 0).mean()).item() or 0


def measure(work: pl.DataFrame, fired: pl.DataFrame, floor_tokens: int | None) -> Measured:
    """`work` is from `find_work`. `fired` and the floor are those of the policy in force."""
    main = work.filter(IS_MAIN)
    tasks, opening = main.filter(previous=0).select(pl.len(), pl.col("context_tokens").median()).row(0)
    hit_share = share_of_hits(work)
    cuts = main.filter("is_cut").with_columns(history=pl.col("previous") + pl.col("growth"))
    if cuts.is_empty() or floor_tokens is None:
        return Measured(tasks, opening, hit_share)

    recorded = cuts.join(fired.with_columns(step=pl.col("after_step") + 1), on=STEP, suffix="_compaction")
    spread, cached, freed = cuts.select(
        spread=pl.col("context_tokens").std().fill_null(0),
        cached=pl.col("read").filter(~pl.col("is_miss")).mean(),
        freed=(pl.col("history") - pl.col("context_tokens")).mean().clip(1),
    ).row(0)
    above = floor_tokens - opening
    # A few floors may agree by chance, so a little of the usual spread is always allowed for.
    spread = math.hypot(spread, max(0.6 * above, 3_000) / len(cuts))
    redo = pl.col("redo")
    reread = main.select(redo.sum(), pl.col("reread").sum(), output=(redo * pl.col("output")).sum()).row(0)
    steps, tokens, output = (total / len(cuts) for total in reread)
    refill, refill_steps, refill_spread = _measure_refill(main, _REFILL_STEPS + round(steps))
    return Measured(
        tasks=tasks,
        opening_tokens=opening,
        hit_share=hit_share,
        compactions=len(cuts),
        above_opening=Estimate(above, spread / math.sqrt(len(cuts))),
        refill=refill,
        refill_steps=refill_steps,
        refill_spread=refill_spread,
        cached_share=None if cached is None else cached / opening,
        summariser=_measure_summariser(recorded, hit_share),
        only_cuts=bool(len(recorded) and recorded["kind"].is_in(("clear", "truncate")).all()),
        reread_steps=steps,
        reread_tokens=tokens,
        reread_output_tokens=output,
        freed_tokens=freed,
    )


def _measure_refill(steps: pl.DataFrame, length: int) -> tuple[Estimate | None, int, float]:
    """The growth above the usual rate after a compaction, the steps that it takes, and its spread."""
    # The growth that a compaction hid belongs to the end of the tooth before.
    steps = steps.select(
        *("previous", "growth", "redone"),
        age=pl.when("is_cut").then(pl.col("age").shift() + 1).otherwise("age"),
        tooth=pl.col("is_cut").shift(fill_value=False).cum_sum(),
    ).filter(pl.col("previous") > 0, pl.col("growth") >= 0)
    age, tooth, growth = (steps[name].to_numpy() for name in ("age", "tooth", "growth"))
    weight = 1 - steps["redone"].to_numpy()

    def excess(first: int, last: int) -> tuple[Estimate, float] | None:
        """In each tooth, over the steps of these ages, against older ones."""
        within, usual = (age > first) & (age <= last), age > last
        if not within.any() or usual.sum() < _MIN_USUAL_STEPS:
            return None
        rate = growth[usual].sum() / weight[usual].sum()
        sums = np.bincount(tooth[within], (growth - rate * weight)[within])
        # A task may end, or compact, in the midst of a refill.
        seen = np.bincount(tooth[within], refill_share(age[within] - first, last - first))
        mean = sums.sum() / seen.sum()
        by_tooth, by_chance = ((sums - mean * seen) ** 2).sum(), growth[usual].var() * within.sum()
        variance = max(by_tooth, by_chance) + growth[usual].var() * within.sum() ** 2 / usual.sum()
        spread = math.sqrt(max(by_tooth - by_chance, 0) / (seen**2).sum()) / max(mean, 1)
        return Estimate(float(mean), math.sqrt(variance) / float(seen.sum())), min(spread, _WIDEST_SPREAD)

    while length < _LONGEST_REFILL_STEPS and (later := excess(length, 2 * length)) and _is_clear(later[0]):
        length *= 2
    refill, spread = excess(0, length) or (None, 0)
    return refill, length, spread


def _is_clear(estimate: Estimate) -> bool:
    return estimate.tokens > 3 * estimate.error


def _measure_summariser(compactions: pl.DataFrame, hit_share: float) -> Summariser | None:
    known = compactions.drop_nulls(("summariser_cost_usd", "summariser_input_tokens", "summariser_price_id"))
    if known.is_empty():
        return None
    counts = (f"summariser_{name}_tokens" for name in ("input", "read", "write"))
    history, previous, input_, read, written, output = known.select(
        pl.col("history", "previous", *counts, "summary_tokens").fill_null(0).mean()
    ).row(0)
    # One that reads most of the history leaves out a fixed part: the prompt, and the steps that are kept.
    reads_most = 0.5 <= input_ / history <= 1.2
    return Summariser(
        output_tokens=output,
        read_share=read / previous,
        share=1 if reads_most else input_ / history,
        extra_tokens=input_ - history if reads_most else 0,
        write_share=written / max(input_ - read, 1),
        price_id=known.select(pl.col("summariser_price_id").mode().min()).item(),
        may_be_cached=hit_share > 0 and not known["summariser_read_tokens"].count(),
    )
