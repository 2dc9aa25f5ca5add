"""One agent on one main model: its finished tasks, and each conclusion about them, worked out when first needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from sawtooth_analysis.advice import success, waste
from sawtooth_analysis.advice.policy import Policy, find_policy
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.replay.predict import Replay
from sawtooth_analysis.advice.replay.work import Work, find_work
from sawtooth_analysis.columns import IS_MAIN
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import Tables


@dataclass(frozen=True)
class Agent:
    name: str
    model: str | None
    tables: Tables
    options: Options
    known_policy: Policy | None = None

    @cached_property
    def policy(self) -> Policy:
        return self.known_policy or find_policy(self.name, self.model, self.tables, self.options)

    @property
    def current(self) -> "Agent":
        """The same agent, with only the tasks that ran under the policy now in force."""
        return self._since_change or self  # a reference to itself would keep its frames until the next collection

    @cached_property
    def _since_change(self) -> "Agent | None":
        tables = self.policy.in_force(self.tables)
        return None if tables is self.tables else Agent(self.name, self.model, tables, self.options, self.policy)

    @cached_property
    def tool_calls(self) -> pl.DataFrame:
        return waste.weigh_tool_calls(self.tables)

    @cached_property
    def waste(self) -> waste.Waste:
        return waste.find_waste(self.tables, self.tool_calls, self.options.alerts.rework_steps)

    @cached_property
    def success_test(self) -> success.SuccessTest:
        return success.assess(self.tables.tasks, self.options.alerts)

    @cached_property
    def _work(self) -> Work | None:
        return find_work(self.tables, self.policy, self.tool_calls)

    def replay(self, change: Change | None = None) -> Replay | None:
        """None if the steps have no sizes or no prices."""
        return Replay(self.tables, self.policy, self._work, change or Change()) if self._work else None

    @cached_property
    def overflows(self) -> pl.DataFrame:
        """The calls that were refused at the limit."""
        return self.tables.calls.filter(pl.col("error_kind") == "overflow", pl.col("role") != "side")

    @cached_property
    def steps_between_compactions(self) -> pl.Series:
        """Edits of tool results are meant to be frequent, so they are left out."""
        cuts = self.tables.compactions.filter(IS_MAIN, pl.col("kind") != "clear", ~pl.col("manual"))
        return cuts.select(pl.col("after_step").diff().over("task_id")).to_series().drop_nulls()

    @cached_property
    def too_high(self) -> list[str]:
        """The reasons for which the trigger is too high."""
        policy, context = self.policy, self.success_test.context
        reached = max(policy.trigger_tokens or 0, policy.observed_trigger_tokens or 0) or policy.peak_context_tokens
        limit = policy.window_tokens and policy.window_tokens * self.options.alerts.headroom_share
        reasons = {
            "headroom": reached and limit and reached > limit,
            "overflow": len(self.overflows) or (self.tables.failed_compactions["error_kind"] == "overflow").any(),
            "success": context and context.is_harm,
        }
        return [reason for reason, holds in reasons.items() if holds]

    @cached_property
    def too_low(self) -> list[str]:
        gaps, thresholds, compaction = (
            self.steps_between_compactions,
            self.options.alerts,
            self.success_test.compaction,
        )
        reasons = {
            "success": compaction and compaction.is_harm,
            "thrashing": len(gaps) >= thresholds.min_compactions
            and (gaps <= thresholds.thrashing_steps).sum() >= len(gaps) / 2,
        }
        return [reason for reason, holds in reasons.items() if holds]


def agents(tables: Tables, options: Options) -> Iterator[Agent]:
    for name, model, own in tables.finished().by_agent():
        yield Agent(name, model, own, options)
