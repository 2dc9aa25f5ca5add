"""One agent's tasks on one main model under one trigger, and each conclusion about them, worked out when needed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice import success, waste
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.policy.triggers import same_trigger
from sawtooth_analysis.advice.replay.compaction import Measured, measure
from sawtooth_analysis.advice.replay.work import find_work
from sawtooth_analysis.advice.runaways import gaps_between
from sawtooth_analysis.advice.trouble import Rise, Trouble, find_trouble
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import Tables

_MOSTLY_FAILING = 0.2  # the share of tasks that succeed


class Fault(msgspec.Struct, frozen=True, kw_only=True):
    """What is wrong with a trigger, with the gravest reason first."""

    trigger_is: Literal["high", "low"]
    reasons: list[str]
    policy: Policy
    tasks: int
    compacts: bool = True
    refused_requests: int = 0
    refused_compactions: int = 0
    steps_apart: float | None = None  # of compactions that thrash
    harm: success.SuccessTest | None = None
    trouble: Rise | None = None

    @property
    def is_critical(self) -> bool:
        return self.reasons[0] not in ("headroom", "thrashing", "trouble")


def mostly_fail(outcomes: pl.Series) -> bool:
    return outcomes.count() > 2 and outcomes.sum() <= _MOSTLY_FAILING * outcomes.count()


@dataclass(frozen=True)
class Agent:
    name: str
    model: str | None
    tables: Tables
    options: Options
    framework: Framework | None
    policy: Policy
    fired: pl.DataFrame  # the compactions that the trigger set off

    @cached_property
    def tool_calls(self) -> pl.DataFrame:
        return waste.weighed(self.tables.tool_calls)

    @cached_property
    def rework(self) -> waste.Rework | None:
        return waste.rework(self.tool_calls, self.options.alerts.rework_steps)

    @cached_property
    def success_test(self) -> success.SuccessTest:
        return success.assess(self.tables.tasks, self.options.alerts)

    @cached_property
    def trouble(self) -> Trouble:
        return find_trouble(self.tool_calls)

    def _troubled(self, rise: Rise) -> Rise | None:
        """Trouble only stands in for failure, so outcomes outrank it. Of two rises, only the larger counts."""
        test, limits = self.success_test, self.options.alerts
        if test.status == "tested" or (test.tasks >= limits.min_outcomes and not test.falls_with_context):
            return None
        rises = [own for own in (self.trouble.with_context, self.trouble.after_compaction) if own.verdict == "rises"]
        return rise if rise in rises and rise.share >= max(limits.trouble_share, *(r.share for r in rises)) else None

    @cached_property
    def work(self) -> pl.DataFrame | None:
        """None if the steps have no sizes or no prices."""
        return find_work(self.tables, self.policy, self.fired, self.tool_calls)

    @cached_property
    def measured(self) -> Measured | None:
        return None if self.work is None else measure(self.work, self.fired, self.policy.floor_tokens)

    @cached_property
    def overflows(self) -> pl.DataFrame:
        """The calls that were refused at the limit."""
        calls = self.tables.calls
        if not calls["error_kind"].count():
            return calls.clear()
        return calls.filter(pl.col("error_kind") == "overflow", pl.col("role") != "side")

    def lacks_headroom(self, trigger: int) -> bool:
        """A framework that caps its trigger keeps the room that it needs, however near the window."""
        window, highest = self.policy.window_tokens, self.policy.highest_tokens or 0
        is_near = window is not None and trigger > self.options.alerts.headroom_share * window
        return is_near and trigger > highest and not same_trigger(trigger, highest)

    @cached_property
    def too_high(self) -> Fault | None:
        policy, context = self.policy, self.success_test.context
        failed = self.tables.failed_compactions["error_kind"].to_list().count("overflow")
        holds = {
            "overflow": len(self.overflows) or failed,
            "success": context and context.is_harm,
            "headroom": self.lacks_headroom(policy.fires_at or policy.peak_context_tokens or 0),
            "trouble": (trouble := self._troubled(self.trouble.with_context)),
        }
        if not any(holds.values()):
            return None
        return Fault(
            trigger_is="high",
            reasons=[reason for reason in holds if holds[reason]],
            policy=policy,
            tasks=len(self.tables.tasks),
            compacts=bool(len(self.tables.compactions) or policy.fires_at),
            refused_requests=len(self.overflows.filter(role="step")),
            refused_compactions=failed,
            harm=self.success_test if holds["success"] else None,
            trouble=trouble,
        )

    @cached_property
    def too_low(self) -> Fault | None:
        compaction, steps_apart = self.success_test.compaction, self._thrashing(with_clearing=False)
        # Clearing is meant to be frequent, but not so that work is redone or tasks fail.
        if not steps_apart and (gap := self._thrashing(with_clearing=True)):
            does_harm = mostly_fail(self.tables.tasks["success"]) or (self.rework and self.rework.is_clear)
            steps_apart = gap if does_harm else None
        trouble = self._troubled(self.trouble.after_compaction) if self.policy.fires_at and not self.too_high else None
        holds = {"success": compaction and compaction.is_harm, "thrashing": steps_apart, "trouble": trouble}
        if not any(holds.values()):
            return None
        return Fault(
            trigger_is="low",
            reasons=[reason for reason in holds if holds[reason]],
            policy=self.policy,
            tasks=len(self.tables.tasks),
            steps_apart=steps_apart,
            trouble=trouble,
            harm=self.success_test if holds["success"] else None,
        )

    def _thrashing(self, *, with_clearing: bool) -> float | None:
        """The median steps between compactions, if that is too few."""
        limits = self.options.alerts
        if len(self.tables.compactions) < limits.min_compactions:
            return None
        by_size = self.tables.compactions.filter(rolling=False)
        if self.policy.fires_at is None:  # with no trigger, a cut at a new turn is from a limit on turns
            by_size = by_size.filter(new_turn=False)
        gaps = gaps_between(by_size, with_clearing=with_clearing)["gap"].drop_nulls()
        is_frequent = len(gaps) >= limits.min_compactions and (gaps <= limits.thrashing_steps).sum() >= len(gaps) / 2
        return float(gaps.sort()[len(gaps) // 2]) if is_frequent else None
