"""The bill under other triggers: the recorded bill, moved by what the replay says would differ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.replay.engine import Array, Change, Step, floor_tokens, walk
from sawtooth_analysis.advice.replay.work import Work
from sawtooth_analysis.advice.success import Z95
from sawtooth_analysis.columns import IS_MAIN
from sawtooth_analysis.tables import Tables

SAME_WORK = "The replay assumes that the agent would have done the same work."
_SAME_TRIGGER = 0.02  # an observed trigger is known no better than this
_DOUBT = 0.05  # of the predicted change, for all that the replay simplifies


class Prediction(msgspec.Struct, frozen=True):
    trigger_tokens: int
    cost_usd: float
    low: float
    high: float
    compactions: int


class Replay:
    """The priced tasks of one agent and model."""

    def __init__(self, tables: Tables, policy: Policy, work: Work, change: Change) -> None:
        self._tables, self._policy, self.work, self.change = tables, policy, work, change
        priced = tables.tasks.drop_nulls("cost_usd")
        self.actual_cost_usd = float(priced["cost_usd"].sum())
        self.actual_compactions = int(priced["compactions"].sum())
        self.floor_tokens = floor_tokens(work, change)

    def predict(self, triggers: Sequence[int]) -> tuple[list[Prediction], float]:
        """Also returns the modelling error.

        That is the share by which the replay misses the bill when it is not told where the compactions were, and
        has to place them itself at the trigger in force.
        """
        threads = self._threads()
        is_main, in_force = threads["is_main"].to_numpy(), threads["in_force"].to_numpy()
        own_trigger = [self._policy.fires_at] if self._policy.fires_at else []
        cost, assumed, overhead, count = totals = self._totals([*triggers, *own_trigger], self.change, len(threads))
        blind = totals if self.change == Change() else self._totals(own_trigger, Change(), len(threads))
        lane = -1 if own_trigger else 0
        bill = threads["cost_usd"].to_numpy()
        misfit = (blind[0, :, lane] - blind[1, :, 0] - bill)[in_force]
        error = float(misfit.sum() / bill[in_force].sum()) if bill[in_force].sum() else 0.0
        doubt = abs(misfit.sum()) + Z95 * np.sqrt((misfit**2).sum())

        predictions = []
        for lane, trigger in enumerate(triggers, 1):
            moved = ~(in_force & self._is_recorded(trigger))
            change = (cost[:, lane] - cost[:, 0])[moved]
            predicted = self.actual_cost_usd + change.sum()
            unseen = abs((assumed[:, lane] - assumed[:, 0])[moved].sum())
            # What a compaction costs was measured on the recorded ones, which may be few.
            sampled = abs((overhead[:, lane] - overhead[:, 0])[moved].sum()) / np.sqrt(max(count[:, 0].sum(), 1))
            margin = doubt * change.any() + _DOUBT * np.abs(change).sum() + max(unseen, sampled)
            compactions = self.actual_compactions + (count[:, lane] - count[:, 0])[moved & is_main].sum()
            bounds = float(max(predicted - margin, 0)), float(predicted + margin)
            predictions.append(Prediction(trigger, float(predicted), *bounds, round(compactions)))
        return predictions, error

    def _totals(self, triggers: Sequence[int], change: Change, threads: int) -> Array:
        """Cost, its assumed part, its overhead, and compactions: each by thread and trigger."""
        totals = np.zeros((4, threads, len(triggers) + 1))
        for step in self._walk(self.work, triggers, change):
            totals[:, : len(step.cost)] += (step.cost, step.assumed_cost, step.overhead, step.compacted)
        return totals

    def curve(self, task_id: str, trigger: int) -> pl.DataFrame:
        """One task's main thread: `step`, `recorded_tokens`, `replayed_tokens`, and whether it `compacted` there."""
        steps = self.work.steps.filter(IS_MAIN, task_id=task_id)
        walked = list(self._walk(replace(self.work, steps=steps), [trigger], self.change)) if len(steps) else []
        return steps.select(
            "step",
            recorded_tokens="context_tokens",
            replayed_tokens=pl.Series([round(step.context[0, 1]) for step in walked], dtype=pl.Int64),
            compacted=pl.Series([bool(step.compacted[0, 1]) for step in walked], dtype=pl.Boolean),
        )

    def _walk(self, work: Work, triggers: Sequence[int], change: Change) -> Iterator[Step]:
        policy = self._policy
        backstop = policy.fires_at or policy.window_tokens or np.inf
        return walk(work, self._tables.rates, triggers, change, fires_late=policy.fires_late, backstop=backstop)

    def _is_recorded(self, trigger: int) -> bool:
        known = (self._policy.trigger_tokens, self._policy.observed_trigger_tokens)
        return self.change == Change() and any(t and abs(trigger / t - 1) <= _SAME_TRIGGER for t in known)

    def _threads(self) -> pl.DataFrame:
        """In the order of the work, with what the replayed part of each really cost."""
        thread = ("task_id", "thread")
        own_cost = pl.col("cost_usd") - pl.col("compaction_cost_usd").fill_null(0)
        summarisers = (
            self._tables.compactions.drop_nulls("next_span_id")
            .group_by(thread)
            .agg(pl.col("summariser_cost_usd").sum())
        )
        in_force = self._policy.in_force(self._tables).tasks["task_id"].implode()
        return (
            self.work.steps.group_by(thread, maintain_order=True)
            .agg(own_cost.sum())
            .join(summarisers, on=thread, how="left", maintain_order="left")
            .select(
                cost_usd=pl.col("cost_usd") + pl.col("summariser_cost_usd").fill_null(0),
                is_main=IS_MAIN,
                in_force=pl.col("task_id").is_in(in_force),
            )
        )
