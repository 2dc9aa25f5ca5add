"""One agent on one main model: its finished tasks, and each conclusion about them, worked out when first needed."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import polars as pl

from sawtooth_analysis.advice import success, waste
from sawtooth_analysis.advice.comparison.trials import Trial, find_trial
from sawtooth_analysis.advice.policy import Policy, find_policy
from sawtooth_analysis.advice.policy.frameworks import Framework, find_framework
from sawtooth_analysis.advice.policy.history import History, find_history
from sawtooth_analysis.advice.policy.triggers import Triggers, find_triggers
from sawtooth_analysis.advice.replay.compaction import Measured, measure
from sawtooth_analysis.advice.replay.work import find_work
from sawtooth_analysis.advice.runaways import Runaway, find_runaways, gaps_between
from sawtooth_analysis.options import Options, parse_tokens
from sawtooth_analysis.tables import Tables

_MOSTLY_FAILING = 0.2  # the share of tasks that succeed
_PAST_STOCK = 1.04  # a framework's own trigger is seen to fire up to this much later


@dataclass(frozen=True)
class Agent:
    name: str
    model: str | None
    tables: Tables
    options: Options
    known: tuple[History, Policy, Trial | None] | None = None
    moved_to: int | None = None  # the trigger that its other models have changed to

    @cached_property
    def framework(self) -> Framework | None:
        return find_framework(self.name, self.tables)

    @cached_property
    def runaways(self) -> list[Runaway]:
        return [] if self.known else find_runaways(self.tables.tasks, self.tables.compactions, self.options.alerts)

    @cached_property
    def ordinary(self) -> Tables:
        """Without the runaway tasks, which must move neither the trigger nor the advice."""
        return self.tables.without([task.task_id for task in self.runaways])

    @cached_property
    def triggers(self) -> Triggers:
        return find_triggers(self.ordinary)

    @cached_property
    def trial(self) -> Trial | None:
        """With the runaway tasks, since an arm's trigger may be what made them run away."""
        if self.known:
            return self.known[2]
        return find_trial(self.tables, find_triggers(self.tables) if self.runaways else self.triggers)

    @cached_property
    def history(self) -> History:
        if self.known:
            return self.known[0]
        stated = self.options.trigger_for(self.name)
        typed = parse_tokens(stated) if stated else None
        offset = (self.framework and self.framework.offset_tokens) or 0
        return find_history(self.triggers, [size for size in (self.moved_to, typed, typed and typed - offset) if size])

    @cached_property
    def policy(self) -> Policy:
        if self.known:
            return self.known[1]
        policy = find_policy(self.name, self.model, self.ordinary, self.options, self.history, self.framework)
        return msgspec.structs.replace(policy, runaway_tasks=[task.task_id for task in self.runaways])

    @property
    def current(self) -> "Agent":
        """The same agent, with only the ordinary tasks that ran under the policy now in force."""
        return self._narrowed or self  # a reference to itself would keep its frames until the next collection

    @cached_property
    def _narrowed(self) -> "Agent | None":
        tables = self.policy.in_force(self.tables)
        known = self.history, self.policy, self.trial
        return None if tables is self.tables else Agent(self.name, self.model, tables, self.options, known)

    def under(self, trigger: int | None) -> "Agent":
        """The same agent, with only the tasks that ran under this other policy."""
        ids = [task_id for task_id, own in self.policy.other_tasks.items() if own == trigger]
        options = msgspec.structs.replace(self.options, window=self.policy.window_tokens, trigger=None, agents={})
        return Agent(self.name, self.model, self.tables.where(pl.col("task_id").is_in(ids)), options)

    @property
    def beside(self) -> list["Agent"]:
        """Under each other policy that is still in use."""
        return [self.under(other.trigger_tokens) for other in self.policy.beside]

    @cached_property
    def earlier(self) -> "Agent | None":
        """Before its trigger changed."""
        return self.under(self.policy.previous_trigger_tokens) if self.policy.trigger_changed_at else None

    @cached_property
    def tool_calls(self) -> pl.DataFrame:
        """Those that belong to a step, and so have been weighed."""
        calls = self.tables.tool_calls
        return calls.drop_nulls("step") if calls["step"].has_nulls() else calls

    @cached_property
    def waste(self) -> waste.Waste:
        return waste.find_waste(self.tables, self.tool_calls, self.options.alerts.rework_steps)

    @cached_property
    def success_test(self) -> success.SuccessTest:
        return success.assess(self.tables.tasks, self.options.alerts)

    @cached_property
    def work(self) -> pl.DataFrame | None:
        """None if the steps have no sizes or no prices."""
        return find_work(self.tables, self.policy, self.history.fired, self.tool_calls)

    @cached_property
    def measured(self) -> Measured | None:
        return None if self.work is None else measure(self.work, self.history.fired, self.policy.floor_tokens)

    @cached_property
    def overflows(self) -> pl.DataFrame:
        """The calls that were refused at the limit."""
        calls = self.tables.calls
        if not calls["error_kind"].count():
            return calls.clear()
        return calls.filter(pl.col("error_kind") == "overflow", pl.col("role") != "side")

    def steps_between_compactions(self, *, with_clearing: bool = False) -> pl.Series:
        return gaps_between(self.tables.compactions, with_clearing=with_clearing)["gap"].drop_nulls()

    def compacts_often(self, *, with_clearing: bool = False) -> bool:
        limits = self.options.alerts
        if len(self.tables.compactions) < limits.min_compactions:
            return False
        gaps = self.steps_between_compactions(with_clearing=with_clearing)
        return len(gaps) >= limits.min_compactions and (gaps <= limits.thrashing_steps).sum() >= len(gaps) / 2

    @property
    def mostly_fails(self) -> bool:
        outcomes = self.tables.tasks["success"]
        return outcomes.count() > 2 and outcomes.sum() <= _MOSTLY_FAILING * outcomes.count()

    def lacks_headroom(self, trigger: int) -> bool:
        """A framework's stock trigger has what it needs, however near the window."""
        window, stock = self.policy.window_tokens, self.policy.highest_tokens or 0
        return window is not None and trigger > max(self.options.alerts.headroom_share * window, _PAST_STOCK * stock)

    @cached_property
    def too_high(self) -> list[str]:
        """The reasons for which the trigger is too high."""
        policy, context = self.policy, self.success_test.context
        reasons = {
            "headroom": self.lacks_headroom(policy.fires_at or policy.peak_context_tokens or 0),
            "overflow": len(self.overflows) or "overflow" in self.tables.failed_compactions["error_kind"].to_list(),
            "success": context and context.is_harm,
            "trial": self.trial and self.trial.condemns(policy.fires_at) == "higher",
        }
        return [reason for reason, holds in reasons.items() if holds]

    @cached_property
    def too_low(self) -> list[str]:
        compaction = self.success_test.compaction
        # Clearing is meant to be frequent, but not so that work is redone or tasks fail.
        overclears = self.compacts_often(with_clearing=True) and (
            self.mostly_fails or (self.waste.rework and self.waste.rework.is_clear)
        )
        reasons = {
            "success": compaction and compaction.is_harm,
            "thrashing": self.compacts_often() or overclears,
            "trial": self.trial and self.trial.condemns(self.policy.fires_at) == "lower",
        }
        return [reason for reason, holds in reasons.items() if holds]
