"""What a decision rests on, for the pages. It comes from the decision's own tasks, so that no two figures disagree."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import polars as pl

from sawtooth_analysis.advice import trouble, waste
from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.decision import Decision, decide
from sawtooth_analysis.advice.levers import Lever, find_levers
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.triggers import same_trigger
from sawtooth_analysis.advice.recommend import Choice
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.sharing import SharedSetting
from sawtooth_analysis.advice.views.curves import thin_with_gaps
from sawtooth_analysis.columns import IS_MAIN
from sawtooth_analysis.options import AgentOptions
from sawtooth_analysis.tables import Tables

_OFFERED_TASKS = 50
_SLICES = 300


@dataclass(frozen=True)
class Example:
    """One task's main thread: `step`, `context_tokens` and, under another trigger, `replayed_tokens`."""

    curve: pl.DataFrame
    policy: Policy  # of its model
    trigger_tokens: int | None  # at which it was replayed


@dataclass(frozen=True)
class Grounds:
    decision: Decision
    setting: SharedSetting
    _by_penalty: dict[float, Decision] = field(default_factory=dict)
    _examples: dict[tuple[str, int | None], Example] = field(default_factory=dict)

    @cached_property
    def tables(self) -> Tables:
        return self.setting.set_ups.tables.where(pl.col("task_id").is_in(self.setting.tasks["task_id"].implode()))

    @property
    def most_used_model(self) -> str | None:
        return max(self.setting.current, key=lambda own: len(own.tables.tasks)).model

    @cached_property
    def levers(self) -> list[Lever]:
        return find_levers(self.setting, self.decision)

    @cached_property
    def choices(self) -> dict[int, Choice]:
        """The replayed triggers that can be set, without a round one that is as good as today's."""
        decision, advice, today = self.decision, self.decision.advice, self.decision.policy.fires_at
        return {
            size: Choice(size, self.setting.to_type(size), own, own.compactions - advice.actual_compactions)
            for own in advice.sweep
            if (size := own.trigger_tokens) in (today, decision.trigger_tokens)
            or (self.setting.can_be_set(size) and not same_trigger(size, today))
        }

    def at_penalty(self, usd: float) -> Decision:
        """The decision that the report would give if the settings stated this penalty."""
        if usd not in self._by_penalty:
            options, name = self.setting.options, self.setting.name
            own = msgspec.structs.replace(options.agents.get(name, AgentOptions()), compaction_penalty_usd=usd)
            stated = msgspec.structs.replace(options, agents={**options.agents, name: own})
            self._by_penalty[usd] = decide(replace(self.setting, options=stated), Change())
        return self._by_penalty[usd]

    @cached_property
    def longest(self) -> pl.DataFrame:
        """The tasks that can be drawn, from the one that grew most. Those without a price come last."""
        sized = self.setting.tasks.drop_nulls("peak_context_tokens")
        return sized.sort("is_priced", "growth_tokens", "task_id", descending=True, nulls_last=True)

    @property
    def offered(self) -> pl.DataFrame:
        """To replay: a spread of the tasks that grew most, from the typical one."""
        longer = self.longest.head(max(len(self.longest) // 2, _OFFERED_TASKS))
        spread = longer.gather_every(len(longer) // _OFFERED_TASKS + 1)
        return longer.filter(pl.col("task_id").is_in([*spread["task_id"], self.typical]))

    @property
    def typical(self) -> str | None:
        """A long task, but no freak: a twentieth of the others grew more."""
        return self.longest["task_id"][len(self.longest) // 21] if len(self.longest) else None

    def example(self, task_id: str, trigger: int | None) -> Example:
        if (task_id, trigger) not in self._examples:
            agent = next(own for own in self.setting.current if task_id in own.tables.tasks["task_id"])
            self._examples[task_id, trigger] = self._example(agent, task_id, trigger)
        return self._examples[task_id, trigger]

    def _example(self, agent: Agent, task_id: str, trigger: int | None) -> Example:
        steps = agent.tables.steps.filter(IS_MAIN, task_id=task_id).select("task_id", "step", "context_tokens")
        drawn = thin_with_gaps(steps, _SLICES)
        if not (trigger and (replay := self.setting.replay(agent, Change()))):
            return Example(drawn, agent.policy, None)
        trigger = self.setting.trigger_on(agent, trigger)
        replayed = replay.curve(task_id, trigger).select("step", "replayed_tokens")
        if replayed.is_empty():
            return Example(drawn, agent.policy, None)
        both = steps.join(replayed, on="step", how="left", maintain_order="left")
        turns = thin_with_gaps(both.with_columns(context_tokens="replayed_tokens"), _SLICES)["step"]
        kept = pl.concat([drawn["step"], turns]).implode()
        return Example(both.filter(pl.col("step").is_in(kept)), agent.policy, trigger)

    @cached_property
    def troubled(self) -> Tables:
        """The tasks that the decision's test of trouble covers, which may be all that the agent has."""
        leader = self.setting.leader
        return leader.tables if self.setting.trouble is leader.trouble else self.setting.set_ups.tables

    @cached_property
    def trouble_by_context(self) -> pl.DataFrame:
        return trouble.by_context(waste.weighed(self.troubled.tool_calls))

    @cached_property
    def compaction_kinds(self) -> list[waste.Kind]:
        """Of the main threads, which are all that the decision counts."""
        tables = self.tables
        cuts = {name: getattr(tables, name).filter(IS_MAIN) for name in ("compactions", "failed_compactions")}
        return waste.compaction_kinds(replace(tables, **cuts))
