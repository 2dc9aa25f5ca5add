"""The models of one agent that share one setting, and so get one answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from math import inf

import msgspec
import polars as pl

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.policy.history import MIN_TASKS_TO_REPLACE
from sawtooth_analysis.advice.replay.compaction import settle
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change
from sawtooth_analysis.advice.replay.predict import Prediction, Replay
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import Tables

_RECENT_TASKS = 30
_SAME_SETTING = 1.25  # one setting gives triggers this far apart, as models keep different room for output
_NEAR_WINDOW = 0.7  # a trigger above this share of the window may be the window's doing


@dataclass(frozen=True)
class SharedSetting:
    """The first of `models` is the one most used of late. Triggers are named in its terms."""

    models: list[Agent]
    replaced: list[Agent]  # ran under another trigger, and no longer run

    @property
    def leader(self) -> Agent:
        return self.models[0].current

    @property
    def all_models(self) -> list[Agent]:
        return [*self.models, *self.replaced]

    @property
    def current(self) -> list[Agent]:
        return [agent.current for agent in self.models]

    def replay(self, agent: Agent, change: Change) -> Replay | None:
        """Over the tasks that ran under today's policy. None if their steps have no sizes or no prices."""
        lenders = [own for model in self.all_models for own in (model.current, model.earlier) if own]
        return replay_of(agent.current, lenders, change)

    def trigger_on(self, agent: Agent, trigger: int) -> int:
        """Where a model would fire under the setting that gives the leader this trigger."""
        own, leading, framework = agent.policy, self.leader.policy, self.leader.framework
        if trigger == leading.fires_at:
            return own.fires_at or UNREACHED
        if framework and framework.takes_share and own.window_tokens and leading.window_tokens:
            trigger = round(trigger * own.window_tokens / leading.window_tokens)
        if own.highest_tokens and trigger >= own.highest_tokens:
            is_at_stock = own.fires_at and own.fires_at * _SAME_SETTING > own.highest_tokens
            return own.fires_at if own.fires_at and is_at_stock else own.highest_tokens
        return trigger

    def predict(self, replays: dict[str | None, Replay], triggers: Sequence[int]) -> tuple[list[Prediction], float]:
        """As `Replay.predict`, added up over the models."""
        rows, misfit = [], 0.0
        for agent in self.current:
            if replay := replays.get(agent.model):
                own, error = replay.predict([self.trigger_on(agent, trigger) for trigger in triggers])
                rows.append([msgspec.structs.astuple(prediction)[1:] for prediction in own])
                misfit += error * replay.actual_cost_usd
        sums = ([sum(parts) for parts in zip(*by_model, strict=True)] for by_model in zip(*rows, strict=True))
        bill = sum(replay.actual_cost_usd for replay in replays.values())
        return [Prediction(t, *own) for t, own in zip(triggers, sums, strict=True)], misfit / bill if bill else 0.0


def replay_of(agent: Agent, lenders: Sequence[Agent], change: Change) -> Replay | None:
    """Where it has few compactions of its own, it borrows from those of `lenders`."""
    if agent.work is None or agent.measured is None:
        return None
    lent = [lender.measured for lender in lenders if lender is not agent and lender.measured]
    return Replay(agent, agent.work, settle(agent.measured, lent, agent.options.alerts.min_compactions), change)


def shared_settings(tables: Tables, options: Options) -> Iterator[SharedSetting]:
    for settings in settings_by_agent(tables, options).values():
        yield from settings


def settings_by_agent(tables: Tables, options: Options) -> dict[str, Iterator[SharedSetting]]:
    """An agent's settings are worked out only as they are taken, in any order and on any thread."""
    parts = tables.finished().by_agent()

    def models(pairs: list[tuple[str, str | None]]) -> Iterator[Agent]:
        return (Agent(*pair, parts[pair](), options) for pair in pairs)

    return {name: _settings_of(models(list(pairs))) for name, pairs in groupby(parts, key=lambda pair: pair[0])}


def _settings_of(models: Iterator[Agent]) -> Iterator[SharedSetting]:
    left = _by_recent_use(list(models))
    while left:
        leader, *others = left
        setting, left = SharedSetting([leader], []), []
        for agent in others:
            if leader.policy.trigger_changed_at and agent.policy.beside:
                agent = replace(agent, moved_to=leader.policy.fires_at)
            is_alike = _could_share(leader, agent)
            if not is_alike and _times(agent)[1] < _times(leader)[0]:
                setting.replaced.append(agent)
            elif is_alike or (leader.framework and leader.framework.is_coding_agent):
                setting.models.append(agent)
            else:
                left.append(agent)
        yield setting


def _by_recent_use(models: list[Agent]) -> list[Agent]:
    if len(models) == 1:
        return models
    tasks = pl.concat(agent.tables.tasks.select("model", "started_at", "steps") for agent in models)
    recent = tasks.sort("started_at").tail(_RECENT_TASKS)
    steps = dict(recent.group_by("model").agg(pl.col("steps").sum()).iter_rows())
    latest = set(recent["model"].tail(MIN_TASKS_TO_REPLACE))
    return sorted(
        models, key=lambda agent: (agent.model not in latest, -steps.get(agent.model, 0), -len(agent.tables.tasks))
    )


def _could_share(*pair: Agent) -> bool:
    """Whether one setting could give both what they show."""
    lowest, highest = 0.0, inf
    for policy in (agent.policy for agent in pair):
        lowest = max(lowest, policy.fires_at or policy.peak_context_tokens or 0)
        if policy.fires_at and policy.fires_at < _NEAR_WINDOW * (policy.window_tokens or inf):
            highest = min(highest, policy.fires_at)
    return lowest <= _SAME_SETTING * highest


def _times(agent: Agent) -> tuple[datetime, datetime]:
    starts = agent.current.tables.tasks["started_at"]
    return starts[0], starts[-1]
