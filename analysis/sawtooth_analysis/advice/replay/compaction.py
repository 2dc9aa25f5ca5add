"""What one compaction involves: as measured on the agent, then on its other tasks, then on public coding agents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy.triggers import Array
from sawtooth_analysis.advice.replay.refill import REFILL_STEPS, Estimate, measure_refill
from sawtooth_analysis.columns import IS_MAIN, STEP

# From the marked compactions of public Claude Code, Codex, OpenClaw and pi runs. The errors span those agents.
_USUAL_ABOVE_OPENING, _USUAL_REFILL = Estimate(14_000, 7_000), Estimate(9_000, 8_000)
_USUAL_CACHED_SHARE = 0.6  # of the opening prompt
_BETWEEN_MODELS = 3_000  # how far one agent's floor or refill differs from one model to the next
_BETWEEN_COMPACTIONS = 10_000  # and from one compaction to the next, in real runs
_SUMMARY_TOKENS = (2_000, 8_000)  # the least and the most that an unseen summariser is taken to write
_PLAUSIBLE_ERRORS = 2


@dataclass(frozen=True)
class Summariser:
    """The call that writes a summary. Its input is `share` of the history plus `offset_tokens`."""

    output_tokens: float
    read_share: float  # of the last step's context, read from the cache
    share: float = 1
    offset_tokens: float = 0
    write_share: float = 0  # of the rest, written to it
    price_id: int | None = None  # None for the step's own
    is_assumed: bool = False  # the traces lack its usage, so their bill lacks its cost
    may_be_cached: bool = False  # the traces lack its cache counts, so their bill takes its input as uncached


@dataclass(frozen=True)
class Measured:
    """What the traces of one agent and model show. Without a compaction, that is only the first three."""

    tasks: int
    opening_tokens: float
    hit_share: float
    compactions: int = 0
    above_opening: Estimate | None = None  # the floor
    refill: Estimate | None = None  # what ordinary steps read besides their own work
    refill_steps: int = REFILL_STEPS  # over which that is spread
    extra_steps: float = 0  # taken only to re-read, after each compaction
    extra_tokens: float = 0  # that those add to the context
    extra_output_tokens: float = 0  # of each of them
    cached_share: float | None = None  # of the opening prompt
    summariser: Summariser | None = None
    cuts_by: str | None = None  # "clear" or "truncate", where as a rule no model writes a summary


@dataclass(frozen=True)
class Compaction:
    """What a replay puts in each time that its trigger fires."""

    own: Measured
    is_measured: bool  # on enough compactions of its own
    has_other_tasks: bool  # of another model or trigger, whose compactions count too
    floor: Estimate
    refill: Estimate
    cached_tokens: float  # the prefix that stays in the cache
    summariser: Summariser | None
    new_refill_tokens: float = 0  # that another kind of compaction would add to the recorded kind's

    def with_summary(self, tokens: int) -> Self:
        """An agent that summarises goes on keeping what it keeps beside the summary. Any other keeps nothing."""
        own, summariser = self.own, self.summariser
        if summariser and (own.compactions or self.has_other_tasks):
            floor = self.floor._replace(tokens=max(self.floor.tokens - summariser.output_tokens, 0) + tokens)
            return replace(self, floor=floor, summariser=replace(summariser, output_tokens=tokens))
        return replace(
            self if own.cuts_by == "clear" else self.with_usual_refill(),
            own=replace(own, cuts_by=None),
            is_measured=False,
            floor=_USUAL_ABOVE_OPENING._replace(tokens=own.opening_tokens + tokens),
            cached_tokens=min(self.cached_tokens, own.opening_tokens),
            summariser=Summariser(tokens, own.hit_share, is_assumed=True),
        )

    def with_usual_refill(self) -> Self:
        """For a kind of edit that the agent has not made. It is taken to bring on at least the usual refill."""
        return replace(self, new_refill_tokens=max(_USUAL_REFILL.tokens - self.refill_tokens, 0))

    def with_trimmed_opening(self, tokens: int) -> Self:
        opening = self.own.opening_tokens - tokens
        return replace(
            self,
            own=replace(self.own, opening_tokens=opening),
            floor=self.floor._replace(tokens=self.floor.tokens - tokens),
            cached_tokens=self.cached_tokens * opening / self.own.opening_tokens,
        )

    def with_hits(self, ratio: float) -> Self:
        """The summariser finds the cache alive about as often as a step does."""
        summariser = self.summariser
        return replace(self, summariser=summariser and replace(summariser, read_share=summariser.read_share * ratio))

    def scenarios(self, triggers: Array, today: int | None, *, keeps_share: bool | None) -> tuple[Array, Array]:
        """The floors and the refills, by scenario and trigger: as expected, then the plausible least and most.

        What is kept beside the summary may be a fixed amount or a share of the history, and one trigger cannot tell
        which. Unless `keeps_share` says, truncation is expected to keep a share, and the others a fixed amount.
        """
        opening, errors = self.own.opening_tokens, np.array([self.floor.error, self.refill.error])
        # Both are seldom far out at once, so they share the error of their sum, in proportion to their variances.
        shifts = np.outer(errors**2 / max(np.hypot(*errors), 1), [0, -_PLAUSIBLE_ERRORS, _PLAUSIBLE_ERRORS])
        floor_shift, refill_shift = shifts[..., None]
        more = np.zeros_like(triggers)  # that a share would keep at each trigger than at today's
        if today and today > opening:
            summary = self.summariser.output_tokens if self.summariser and not self.summariser.is_assumed else 0
            kept = max(self.floor.tokens - opening - summary, 0)
            more = kept * ((triggers - opening) / (today - opening) - 1)
        expected = more * (keeps_share is None and self.own.cuts_by == "truncate")
        by_share = np.array([more] * 3 if keeps_share else [expected, np.minimum(more, 0), np.maximum(more, 0)])
        floors = np.maximum(self.floor.tokens + floor_shift + by_share, min(opening, self.floor.tokens))
        return floors, np.broadcast_to(np.maximum(self.refill.tokens + refill_shift, 0), floors.shape)

    @property
    def refill_tokens(self) -> float:
        return self.refill.tokens + self.new_refill_tokens + self.own.extra_tokens


def settle(own: Measured, related: Sequence[Measured], enough: int) -> Compaction:
    """Blend the agent's own figures with those of its other tasks and the usual ones, weighted by precision."""
    if own.tasks < enough and not own.compactions:  # its few tasks may be resumed ones, which open large
        own = replace(own, opening_tokens=max([own, *related], key=lambda model: model.tasks).opening_tokens)
    others = [other for other in related if other.compactions]
    is_measured = own.compactions >= enough

    def borrowed(other: Measured, estimate: Estimate | None, extra: float = 0) -> Estimate | None:
        doubt = math.hypot(_BETWEEN_MODELS, _BETWEEN_COMPACTIONS / math.sqrt(other.compactions))
        return estimate and Estimate(max(estimate.tokens, 0) + extra, math.hypot(estimate.error, doubt))

    floors = [] if is_measured else [_USUAL_ABOVE_OPENING, *(borrowed(other, other.above_opening) for other in others)]
    above = _blend(own.above_opening, *floors)
    refills = (_USUAL_REFILL, *(borrowed(other, other.refill, other.extra_tokens) for other in others))
    refill = _blend(own.refill, *(each and each._replace(tokens=each.tokens - own.extra_tokens) for each in refills))
    nearest = own if own.compactions else max(others, key=lambda other: other.compactions, default=own)
    cached_share = _USUAL_CACHED_SHARE if nearest.cached_share is None else nearest.cached_share

    summariser = own.summariser
    if summariser is None and not nearest.cuts_by:
        # The rest of the floor is the steps that are kept and the files that are attached again.
        output = max(min(float(np.clip(above.tokens / 2, *_SUMMARY_TOKENS)), above.tokens), 0)
        summariser = replace(nearest.summariser or Summariser(output, own.hit_share), price_id=None, is_assumed=True)
    return Compaction(
        own=own,
        is_measured=is_measured,
        has_other_tasks=bool(others),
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
    floor, spread, cached = cuts.select(
        pl.col("context_tokens").mean(),
        spread=pl.col("context_tokens").std().fill_null(0),
        cached=pl.col("read").filter(~pl.col("is_miss")).mean(),
    ).row(0)
    above = floor - opening
    # A few compactions may agree by chance, so the floor and the refill are always allowed some of the usual spread.
    spread = math.hypot(spread, max(0.6 * above, 3_000) / len(cuts))
    extra = pl.col("extra")
    steps, tokens, output = main.select(
        extra.sum(), pl.col("extra_growth").sum(), output=(extra * pl.col("output")).sum()
    ).row(0)
    refill, refill_steps = measure_refill(main)
    kinds = cuts["cut_kind"].filter(cuts["cut_kind"].is_in(("clear", "truncate")))
    cuts_by = kinds.mode().sort()[0] if len(kinds) > len(cuts) / 2 else None
    return Measured(
        tasks=tasks,
        opening_tokens=opening,
        hit_share=hit_share,
        compactions=len(cuts),
        above_opening=Estimate(above, spread / math.sqrt(len(cuts))),
        refill=refill and refill._replace(error=math.hypot(refill.error, _BETWEEN_COMPACTIONS / len(cuts))),
        refill_steps=refill_steps,
        extra_steps=steps / len(cuts),
        extra_tokens=tokens / len(cuts),
        extra_output_tokens=output / (steps or 1),
        cached_share=None if cached is None else cached / opening,
        summariser=None if cuts_by else _measure_summariser(recorded, hit_share),
        cuts_by=cuts_by,
    )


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
        offset_tokens=input_ - history if reads_most else 0,
        write_share=written / max(input_ - read, 1),
        price_id=known.select(pl.col("summariser_price_id").mode().min()).item(),
        may_be_cached=hit_share > 0 and not known["summariser_read_tokens"].count(),
    )
