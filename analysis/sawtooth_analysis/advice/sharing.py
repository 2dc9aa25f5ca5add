"""The models of one agent that share one setting, and so get one decision."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from math import inf

import msgspec
import polars as pl

from sawtooth_analysis.advice import setting
from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.comparison.metrics import MIN_TASKS, judge
from sawtooth_analysis.advice.comparison.trials import Versus
from sawtooth_analysis.advice.policy import Policy, find_policy
from sawtooth_analysis.advice.policy.frameworks import Framework, find_framework
from sawtooth_analysis.advice.policy.spells import MIN_TASKS_TO_REPLACE, RECENT_TASKS
from sawtooth_analysis.advice.policy.triggers import same_trigger
from sawtooth_analysis.advice.replay.compaction import Measured, settle
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change
from sawtooth_analysis.advice.replay.predict import Prediction, Replay
from sawtooth_analysis.advice.runaways import find_runaways
from sawtooth_analysis.advice.setups import RECENT, SetUps
from sawtooth_analysis.advice.trouble import Trouble, find_trouble
from sawtooth_analysis.advice.waste import weighed
from sawtooth_analysis.options import Options, parse_tokens
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables

_WEEK = timedelta(days=7)
_MOST_SOURCES = 4  # of other tasks, from which to learn what a compaction costs


@dataclass(frozen=True)
class SharedSetting:
    name: str
    set_ups: SetUps
    options: Options
    selection: Selection
    framework: Framework | None

    @cached_property
    def current(self) -> list[Agent]:
        """Each model's part of the current tasks. The first leads, and triggers are named in its terms."""
        leader, *others = self._by_model(self.set_ups.current)
        began, limit = leader.tables.tasks["started_at"][0], _today(leader) or inf

        def is_outdated(agent: Agent) -> bool:
            """It gave way to a model that compacts sooner, which has already made a part of any saving."""
            peak = agent.policy.peak_context_tokens or 0
            return agent.tables.tasks["started_at"][-1] < began and peak > limit and not same_trigger(peak, limit)

        return [leader, *(agent for agent in others if not is_outdated(agent))]

    @property
    def leader(self) -> Agent:
        return self.current[0]

    @property
    def today_tokens(self) -> int | None:
        return _today(self.leader)

    @cached_property
    def tasks(self) -> pl.DataFrame:
        """The current ones."""
        tasks = [agent.tables.tasks for agent in self.current]
        return tasks[0] if len(tasks) == 1 else pl.concat(tasks).sort("started_at", "task_id")

    @cached_property
    def trouble(self) -> Trouble:
        """Over all of the agent's tasks, which give the tightest bounds. A rise counts only if it shows today."""
        if len(self.leader.tables.tasks) == len(self.set_ups.tasks):
            return self.leader.trouble
        ever = find_trouble(weighed(self.set_ups.tables.tool_calls))
        return self.leader.trouble if "rises" in (ever.with_context.verdict, ever.after_compaction.verdict) else ever

    @cached_property
    def dates(self) -> tuple[datetime, datetime]:
        """From the start of the current tasks to their end."""
        first, last = self.tasks["started_at"][0], self.tasks["ended_at"].sort()[-1]
        return first.astimezone(self.selection.zone), last.astimezone(self.selection.zone)

    @cached_property
    def all_models(self) -> list[Agent]:
        """A model without current tasks is described by those under its own last trigger."""
        tasks, current = self.set_ups.selected(self.set_ups.tasks), [agent.model for agent in self.current]
        if set(tasks["model"]) <= set(current):
            return self.current
        is_last = pl.col("trigger").eq_missing(pl.col("trigger").last().over("model"))
        return self.current + self._by_model(tasks.filter(~pl.col("model").is_in(current, nulls_equal=True), is_last))

    @cached_property
    def beside(self) -> list[Agent]:
        """Under each other trigger that is still in use."""
        return [agent for tasks in self.set_ups.beside for agent in self._by_model(tasks, is_today=False)]

    @cached_property
    def earlier(self) -> list[Agent]:
        """Under the trigger before today's."""
        return self._by_model(self.set_ups.under(1), is_today=False)

    def _by_model(self, tasks: pl.DataFrame, *, is_today: bool = True) -> list[Agent]:
        parts = tasks.partition_by("model") if tasks["model"].n_unique() > 1 else [tasks]
        if len(parts) > 1:
            recent = tasks.filter(pl.col("ended_at") > pl.col("ended_at").max() - RECENT).tail(RECENT_TASKS)
            steps = dict(recent.group_by("model").agg(pl.col("steps").sum()).iter_rows())
            latest = set(recent["model"].tail(MIN_TASKS_TO_REPLACE))
            parts.sort(key=lambda own: (own["model"][0] not in latest, -steps.get(own["model"][0], 0), -len(own)))
        return [self._agent(own, is_today) for own in parts]

    def _agent(self, tasks: pl.DataFrame, is_today: bool) -> Agent:
        model, number, triggers = tasks["model"][0], tasks["trigger"][-1], self.set_ups.triggers
        seen = self.of_model(model)
        ids = tasks["task_id"]
        if self.set_ups.runaways and len(ordinary := ids.filter(~ids.is_in(self.set_ups.runaways))):
            ids = ordinary
        tables = seen if len(ids) == len(seen.tasks) else seen.where(pl.col("task_id").is_in(ids.implode()))
        # What the user states is about today.
        window = self.options.window_for(self.name, model)
        options = (
            self.options if is_today else msgspec.structs.replace(self.options, trigger=None, agents={}, window=window)
        )
        fired = triggers.fired(ids, number)
        policy = find_policy(tables, seen, triggers.size(number), fired, options, self.framework)
        return Agent(self.name, model, tables, options, self.framework, policy, fired)

    def of_model(self, model: str | None) -> Tables:
        """All its tasks, under any trigger."""
        return self._of_models[self.name, model]

    @cached_property
    def _of_models(self) -> dict[tuple[str, str | None], Tables]:
        return {pair: take() for pair, take in self.set_ups.tables.by_agent().items()}

    @cached_property
    def periods(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The tasks of the period before, and the current ones of this. With no period chosen, it is the last week."""
        tasks, ended = self.set_ups.tasks, pl.col("ended_at")
        if len(tasks) < 2 * min(MIN_TASKS, self.options.alerts.min_tasks):
            return tasks.clear(), tasks.clear()
        if since := self.set_ups.since:
            return tasks.filter(ended < since.astimezone(UTC)), self.set_ups.current
        first, last = tasks.select(first=ended.min(), last=ended.max()).row(0)
        start = last - min(_WEEK, (last - first) / 2)
        return tasks.filter(ended.is_between(start - RECENT, start)), self.set_ups.current.filter(ended > start)

    @cached_property
    def over_time(self) -> Versus | None:
        before, after = self.periods
        if not (before["success"].count() and after["success"].count()):
            return None
        old, new = map(self.set_ups.set_up_of, self.periods)
        if after["version"].n_unique() > 1:  # no one release can be named
            new = msgspec.structs.replace(new, version=old.version)
        return Versus(before=old, after=new, started_at=after["started_at"][0], judged=judge(before, after))

    @cached_property
    def harmless(self) -> tuple[float, float]:
        """The lowest and highest trigger to consider. None between a good one and a harmful one is known to be safe."""
        lowest, highest = 0.0, inf
        for versus in filter(None, [*self.set_ups.changes, self.set_ups.trial]):
            if versus.moves_trigger and versus.judged.success.is_clear:
                good, bad = (side.trigger_tokens or inf for side in (versus.winner, versus.loser))
                lowest, highest = (max(lowest, good), highest) if bad < good else (lowest, min(highest, good))
        return lowest, highest

    def replay(self, agent: Agent, change: Change, *, borrows: bool = True) -> Replay | None:
        """None if the steps have no sizes or no prices."""
        if agent.work is None or agent.measured is None:
            return None
        others = [own for own in self._measured if own is not agent.measured] if borrows else []
        return Replay(agent, agent.work, settle(agent.measured, others, self.options.alerts.min_compactions), change)

    @cached_property
    def _measured(self) -> list[Measured]:
        """A model with few compactions of its own learns from the other models, and from earlier tasks."""
        past = self.set_ups.tasks.join(self.tasks, on="task_id", how="anti", maintain_order="left")
        parts = [own for own in past.partition_by("model", "trigger") if own["compactions"].sum()]
        agents = (*self.current, *(self._agent(own, is_today=False) for own in parts[-_MOST_SOURCES:]))
        return [agent.measured for agent in agents if agent.measured]

    def can_be_set(self, trigger: int) -> bool:
        """The setting may pass the leader's limit for the sake of a model with a larger window."""
        widest = max(self.current, key=lambda agent: agent.policy.highest_tokens or 0)
        return setting.can_be_set(self.framework, widest.policy, trigger)

    def to_type(self, trigger: int) -> setting.Setting:
        return setting.setting_for(self.framework, self.leader.policy, self.leader.model, trigger)

    def trigger_on(self, agent: Agent, trigger: int) -> int:
        """Where a model would fire under the setting that gives the leader this trigger."""
        own, leading = agent.policy, self.leader.policy
        if trigger == leading.fires_at:
            return own.fires_at or UNREACHED
        if self.framework and self.framework.takes_share and own.window_tokens and leading.window_tokens:
            trigger = round(trigger * own.window_tokens / leading.window_tokens)
        if own.highest_tokens and trigger >= own.highest_tokens:
            return (
                own.fires_at if own.fires_at and same_trigger(own.fires_at, own.highest_tokens) else own.highest_tokens
            )
        return trigger

    def predict(self, replays: dict[str | None, Replay], triggers: Sequence[int]) -> tuple[list[Prediction], float]:
        """As `Replay.predict`, added up over the models."""
        rows, misfit = [], 0.0
        for agent in self.current:
            if replay := replays.get(agent.model):
                own, error = replay.predict([self.trigger_on(agent, trigger) for trigger in triggers])
                rows.append(own)
                misfit += error * replay.actual_cost_usd
        bill = sum(replay.actual_cost_usd for replay in replays.values())
        return list(map(add_up, triggers, zip(*rows, strict=True))), misfit / bill if bill else 0.0


def _today(agent: Agent) -> int | None:
    """Where it compacts, or else where its framework would, unless the tasks have gone past that."""
    policy = agent.policy
    is_unreached = (policy.peak_context_tokens or 0) <= (policy.stock_tokens or 0)
    return policy.fires_at or (policy.stock_tokens if is_unreached else None)


def add_up(trigger: int, predictions: Sequence[Prediction]) -> Prediction:
    figures = (msgspec.structs.astuple(prediction)[1:] for prediction in predictions)
    return Prediction(trigger, *map(sum, zip(*figures, strict=True)))


def shared_settings(tables: Tables, options: Options, selection: Selection | None = None) -> Iterator[SharedSetting]:
    for settings in settings_by_agent(tables, options, selection or Selection()).values():
        yield from settings


def settings_by_agent(tables: Tables, options: Options, selection: Selection) -> dict[str, Iterator[SharedSetting]]:
    """`tables` holds the selected tasks, and may hold earlier ones to compare them with.

    An agent's settings are worked out only as they are taken, in any order and on any thread.
    """

    def settings(name: str, take: Callable[[], Tables]) -> Iterator[SharedSetting]:
        own = take()
        framework, stated = find_framework(name, own), options.trigger_for(name)
        typed = parse_tokens(stated) if stated else None
        runaways = find_runaways(own.tasks, own.compactions, options.alerts)
        set_ups = SetUps(
            own,
            since=selection.since,
            runaways=[task.task_id for task in runaways],
            # Users state the trigger as often as what they typed to get it.
            stated=[typed, typed - ((framework and framework.offset_tokens) or 0)] if typed else [],
            is_coding_agent=bool(framework and framework.is_coding_agent),
        )
        for part in _divided(set_ups, framework):
            if len(part.current):
                yield SharedSetting(name, part, options, selection, framework)

    return {name: settings(name, take) for (name,), take in tables.finished().by_agent(("agent",)).items()}


def _divided(set_ups: SetUps, framework: Framework | None) -> Iterator[SetUps]:
    """Models that run side by side under different triggers have a setting each, unless the framework has only one."""
    if framework and framework.is_set_per_model:
        yield from (replace(set_ups, tables=take()) for take in set_ups.tables.by_agent().values())
    elif set_ups.is_coding_agent or not set_ups.models_apart:
        yield set_ups
    else:
        is_apart = pl.col("model").is_in(set_ups.models_apart, nulls_equal=True)
        for condition in (~is_apart, is_apart):
            yield from _divided(replace(set_ups, tables=set_ups.tables.where(condition)), framework)


def policy_of(tables: Tables, options: Options) -> Policy:
    """Today's policy among some tasks of one agent, running or not."""
    ended = replace(tables, tasks=tables.tasks.with_columns(running=False))
    return next(shared_settings(ended, options)).leader.policy
