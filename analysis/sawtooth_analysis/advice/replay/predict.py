"""The bill under other triggers: the recorded bill, moved by what the replay says would differ."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import msgspec
import numpy as np
import polars as pl

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.replay import changes
from sawtooth_analysis.advice.replay.compaction import Compaction, share_of_hits
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change, Engine, Totals
from sawtooth_analysis.advice.replay.work import GROWN
from sawtooth_analysis.advice.success import Z95
from sawtooth_analysis.columns import IS_MAIN, THREAD, attach, mean

_PRECISION = 0.03  # of an observed trigger. One as near as this to today's gives the recorded bill.
# The allowance for all that the replay simplifies: a share of the predicted change, and a share of the bill for each
# time that the trigger is halved or doubled, up to `_FARTHEST` times.
_DOUBT, _DOUBT_BY_DISTANCE = 0.05, 0.02
_FARTHEST = 3
_DOUBT_OF_CLEARING = 0.1  # of the bill, for how often an agent fetches a cleared result again
_MOST_REFILL_STEPS = 4
_DELEGATION_DOUBT = np.array([-0.25, 0.5])  # a sub-agent may open smaller, or explore further


class Prediction(msgspec.Struct, frozen=True):
    """`low` and `high` bound the true bill, with any summarisers that the traces lack. The savings leave those out."""

    trigger_tokens: int
    cost_usd: float
    low: float
    high: float
    compactions: int
    saving_usd: float
    least_saving_usd: float
    most_saving_usd: float


class Assumptions(msgspec.Struct, frozen=True, kw_only=True):
    """What a replay puts in for a compaction, and how much of that the traces show."""

    model: str | None
    is_measured: bool
    compactions: int
    has_other_tasks: bool
    floor_tokens: float
    refill_tokens: float
    summary_tokens: float | None  # of a summariser that is assumed
    summariser_may_be_cached: bool
    change: Change
    caps_inferred_sizes: bool
    capped_share: float  # of the tool results, which the cap cuts
    summary_today_tokens: float | None
    pause_above_tokens: int | None
    delegated_runs: int


class Replay:
    """The priced tasks of an agent that has `work`, all of which ran under today's policy."""

    def __init__(self, agent: Agent, work: pl.DataFrame, compaction: Compaction, change: Change) -> None:
        self._agent, self._policy, self.work, self.change = agent, agent.policy, work, change
        priced, rates = agent.tables.tasks.filter("is_priced"), agent.tables.rates
        self.tasks = len(priced)
        self.actual_cost_usd = float(priced["cost_usd"].sum())
        self.actual_compactions = int(priced["compactions"].sum())
        framework = agent.framework
        self._as_recorded = Engine(work, rates, agent.policy, compaction, framework.keeps_share if framework else None)
        if change.summary_tokens:
            compaction = compaction.with_summary(change.summary_tokens)
        if change.keep_tool_results is not None and compaction.own.cuts_by != "clear":
            compaction = compaction.with_usual_refill()
        if change.cache_seconds and changes.has_lifetimes(work, rates):
            work = changes.with_lifetime(work, change.cache_seconds, main_only=bool(framework and framework.lifetime))
            compaction = compaction.with_hits(share_of_hits(work) / (compaction.own.hit_share or 1))
        if change.cap_tokens:
            work = changes.with_cap(work, agent.tool_calls, change.cap_tokens)
        if change.trim_tokens:
            trimmed = min(change.trim_tokens, int(compaction.own.opening_tokens) - 1)
            work, compaction = changes.with_trimmed_opening(work, trimmed), compaction.with_trimmed_opening(trimmed)
        self._delegated_usd, self._delegated_runs = 0.0, 0
        if change.delegate:
            cached_share = min(compaction.cached_tokens / compaction.own.opening_tokens, 1)
            work, self._delegated_usd, self._delegated_runs = changes.with_delegation(work, rates, cached_share)
        # Below this, the summary and the refill would cost about as much as sending the context again.
        worth_it = int(round(2 * (compaction.floor.tokens + compaction.refill_tokens), -3))
        self.compaction, self._pause_above = compaction, worth_it if change.before_pause else None
        self._engine = replace(
            self._as_recorded,
            work=work,
            compaction=compaction,
            keep=change.keep_tool_results,
            pause_above=self._pause_above,
        )
        self._totals: dict[int, Totals] = {}

    @property
    def assumptions(self) -> Assumptions:
        compaction, summariser = self.compaction, self.compaction.summariser
        cap, today = self.change.cap_tokens, self._as_recorded.compaction.summariser
        return Assumptions(
            model=self._agent.model,
            is_measured=compaction.is_measured,
            compactions=compaction.own.compactions,
            has_other_tasks=compaction.has_other_tasks,
            floor_tokens=compaction.floor.tokens,
            refill_tokens=compaction.refill_tokens,
            summary_tokens=summariser.output_tokens if summariser and summariser.is_assumed else None,
            summariser_may_be_cached=bool(summariser and summariser.may_be_cached and not summariser.is_assumed),
            change=self.change,
            caps_inferred_sizes=bool(cap and self._agent.tool_calls["result_chars"].has_nulls()),
            capped_share=(mean(changes.result_sizes(self._agent.tool_calls)["size"] > cap) or 0) if cap else 0,
            summary_today_tokens=today.output_tokens if today and not today.is_assumed else None,
            pause_above_tokens=self._pause_above,
            delegated_runs=self._delegated_runs,
        )

    def predict(self, triggers: Sequence[int]) -> tuple[list[Prediction], float]:
        """Also returns the modelling error.

        That is the share by which the replay misses the bill when it is not told where the compactions were, and
        has to place them itself at the trigger in force.
        """
        today = self._policy.fires_at or UNREACHED
        recorded, *tried, blind = self._engine.totals([*triggers, today], scenarios=3)
        if self.change != Change():
            recorded, blind = self._as_recorded.totals([today], scenarios=3)
        bills = self._threads["cost_usd"].to_numpy()
        misfit = blind.steps[:, 0] + self._is_summariser_billed * blind.summarisers[0, :, 0] - bills
        doubt = abs(misfit.sum()) + Z95 * np.sqrt((misfit**2).sum())
        predictions = []
        for trigger, totals in zip(triggers, tried, strict=True):
            if abs(trigger / today - 1) > _PRECISION:
                predictions.append(self._predict(trigger, recorded, totals, doubt))
            else:  # held against the replay's own placing of the compactions, so that its misfit cancels
                predictions.append(self._predict(trigger, blind, blind if self.change == Change() else totals, 0))
        return predictions, float(misfit.sum() / bills.sum()) if bills.sum() else 0.0

    def gain_over(self, other: "Replay", trigger: int) -> Prediction:
        """What this change saves beyond the other's, with both at one trigger."""
        return self._predict(trigger, other._at(trigger), self._at(trigger), 0, moves_trigger=False)

    def _at(self, trigger: int) -> Totals:
        if trigger not in self._totals:
            self._totals[trigger] = self._engine.totals([trigger], scenarios=3)[1]
        return self._totals[trigger]

    def compaction_cost_usd(self, trigger: int) -> float:
        """One compaction at this trigger: the summariser's call, caching the new prefix, and reading things again."""
        return self._engine.compaction_cost(trigger)

    def _predict(
        self, trigger: int, recorded: Totals, tried: Totals, misfit: float, *, moves_trigger: bool = True
    ) -> Prediction:
        summarisers = (tried.summarisers - recorded.summarisers).sum(axis=1)  # by price and scenario
        scenarios = (tried.steps - recorded.steps).sum(axis=0) + summarisers[0] + self._delegated_usd
        change, cost = scenarios[0], self.actual_cost_usd + scenarios[0]
        more = (tried.compactions - recorded.compactions)[:, 0]

        # Each doubt is a set of amounts by which the change could be off. They are independent, so add in quadrature.
        doubts = [scenarios - change, summarisers[:, 0] - summarisers[0, 0], self._delegated_usd * _DELEGATION_DOUBT]
        if more.any() or abs(change) > 1e-9:
            usual = self._policy.fires_at or self._policy.peak_context_tokens or trigger
            distance = abs(np.log2(trigger / usual)) if moves_trigger and more.any() else 0
            gross = np.abs((tried.steps - recorded.steps)[:, 0]).sum()
            far = _DOUBT * max(abs(change), gross) + _DOUBT_BY_DISTANCE * min(distance, _FARTHEST) * cost
            far += _DOUBT_OF_CLEARING * cost * (self.change.keep_tool_results is not None)
            # A thread that ends near the trigger has one compaction more or less by luck.
            each = tried.summarisers[0, :, 0] / np.maximum(tried.compactions[:, 0], 1) * more.any()
            either_way = np.sqrt(misfit**2 + far**2 + (each**2).sum())
            # The part of a refill that seems to ride on ordinary steps may have taken steps of its own.
            placed = more.sum() if self.change.keep_tool_results is None else tried.compactions[:, 0].sum()
            unseen_steps = placed * self._most_refill_steps * cost / len(self.work)
            doubts += [np.array([-either_way, either_way]), np.array([0, unseen_steps])]
        below, above = (float(np.linalg.norm([end(doubt) for doubt in doubts])) for end in (np.min, np.max))

        expected, least, most = recorded.summarisers[..., 0].sum(axis=1)
        billed = expected * self._is_summariser_billed
        return Prediction(
            trigger_tokens=trigger,
            cost_usd=float(cost),
            low=float(max(cost - below + least - billed, 0)),
            high=float(cost + above + most - billed),
            compactions=self.actual_compactions + round(more[self._threads["is_main"].to_numpy()].sum()),
            saving_usd=float(-change),
            least_saving_usd=float(-change - above),
            most_saving_usd=float(below - change),
        )

    @property
    def _is_summariser_billed(self) -> bool:
        return not (self.compaction.summariser and self.compaction.summariser.is_assumed)

    @cached_property
    def _most_refill_steps(self) -> float:
        """How many steps it would take, if each read three times as much as a usual step."""
        usual = self.work.select(GROWN.mean()).item() or 1
        return float(
            min((self.compaction.refill_tokens - self.compaction.own.extra_tokens) / (2 * usual), _MOST_REFILL_STEPS)
        )

    def curve(self, task_id: str, trigger: int) -> pl.DataFrame:
        """One task's main thread: `step`, `recorded_tokens`, `replayed_tokens`, and whether it `compacted` there."""
        steps = self.work.filter(IS_MAIN, task_id=task_id)
        walked = list(replace(self._engine, work=steps).walk([trigger], scenarios=1)) if len(steps) else []
        return steps.select(
            "step",
            recorded_tokens="context_tokens",
            replayed_tokens=pl.Series([round(step.context[1, 0]) for step in walked], dtype=pl.Int64),
            compacted=pl.Series([bool(step.compacted[1, 0]) for step in walked], dtype=pl.Boolean),
        )

    @cached_property
    def _threads(self) -> pl.DataFrame:
        """In the order of the work, with what the replayed part of each really cost."""
        summarisers = self._agent.tables.compactions.select(
            *THREAD, "summariser_cost_usd", step=pl.col("after_step") + 1
        )
        own = pl.col("cost_usd") - pl.col("compaction_cost_usd").fill_null(0)
        cuts = self.work.filter("is_cut").join(summarisers, on=(*THREAD, "step"))
        return (
            self.work.group_by(THREAD, maintain_order=True)
            .agg(own.sum())
            .pipe(attach, cuts.group_by(THREAD).agg(pl.col("summariser_cost_usd").sum()), THREAD)
            .select(cost_usd=pl.sum_horizontal("cost_usd", "summariser_cost_usd"), is_main=IS_MAIN)
        )
