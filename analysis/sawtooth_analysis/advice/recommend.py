"""The best trigger for a setting: of those that are safe, the one with the least bill plus penalty for compactions."""

from collections.abc import Sequence
from math import inf
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.policy.triggers import same_trigger
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.replay.predict import Assumptions, Prediction, Replay
from sawtooth_analysis.advice.replay.work import GROWN, can_be_replayed
from sawtooth_analysis.advice.setting import Setting
from sawtooth_analysis.advice.sharing import SharedSetting

Lack = Literal["usage", "prices", "steps", "tasks", "room"]

MIN_STEPS, MIN_TASKS = 50, 3
WAITING_USD_PER_HOUR = 100
_ROUND = [
    round(step * 10**power)
    for power in range(3, 7)
    for step in (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
]
_CAUTION = 3  # times the penalty
_USUAL_PAUSE_SECONDS = 60  # in real Claude Code and Codex sessions
_LATEST_PAUSES = 15
_SUMMARY_ROOM = 4_000
_MAX_RAISE = 4  # the traces say little about contexts far beyond their own


class Choice(msgspec.Struct, frozen=True):
    """A trigger to set, with what the replay makes of it, if there is one."""

    trigger_tokens: int
    setting: Setting
    prediction: Prediction | None = None
    extra_compactions: int | None = None


class Recommendation(msgspec.Struct, frozen=True, kw_only=True):
    """What the replay of the current tasks favours. Whether to act on it is for the decision to say."""

    lack: Lack | None = None  # why the best trigger cannot be named
    best: Choice | None = None
    cautious: Choice | None = None
    penalty_usd: float | None = None  # for each compaction
    pause_seconds: float | None = None  # of a compaction, where a person waits for it
    basis: Literal["measured", "assumed"] | None = None
    actual_cost_usd: float | None = None
    actual_compactions: int = 0
    modelling_error: float | None = None
    assumptions: Assumptions | None = None
    sweep: list[Prediction] = []


def recommend(setting: SharedSetting, change: Change) -> Recommendation:
    models, today = setting.current, setting.leader.policy.fires_at
    if not any(agent.policy.peak_context_tokens for agent in models):
        return Recommendation(lack="usage")
    if sum(len(agent.tables.steps) for agent in models) < MIN_STEPS:  # spares thousands of small agents their work
        return _without_replay(setting, "steps" if any(can_be_replayed(a.tables) for a in models) else "prices")
    replays = {agent.model: replay for agent in models if (replay := setting.replay(agent, change))}
    if not replays or sum(len(replay.work) for replay in replays.values()) < MIN_STEPS:
        return _without_replay(setting, "steps" if replays else "prices")

    main = max(replays.values(), key=lambda replay: replay.actual_cost_usd)
    growth = pl.concat(replay.work.select(GROWN) for replay in replays.values())
    usual, large = growth.select(pl.first().mean(), large=pl.first().quantile(0.99)).fill_null(0).row(0)
    refilled = main.compaction.floor.tokens + main.compaction.refill_tokens
    top = max(map(_top, models))
    triggers = [size for size in _ROUND if refilled + 2 * usual < size <= top]
    sweep, error = setting.predict(replays, sorted({*triggers, *filter(None, [today])}))
    actual = sum(replay.actual_cost_usd for replay in replays.values())
    measured = sum(replay.actual_cost_usd for replay in replays.values() if replay.compaction.is_measured)
    advice = Recommendation(
        pause_seconds=_pause_seconds(setting),
        basis="measured" if measured > actual / 2 else "assumed",
        actual_cost_usd=actual,
        actual_compactions=sum(replay.actual_compactions for replay in replays.values()),
        modelling_error=error,
        assumptions=main.assumptions,
        sweep=sweep,
    )
    if sum(replay.tasks for replay in replays.values()) < MIN_TASKS:
        return _without_replay(setting, "tasks", advice)

    lowest = max(refilled + 2 * setting.options.alerts.thrashing_steps * usual, setting.harmless[0])
    if any(agent.too_low for agent in models):
        lowest = max(lowest, 1.2 * (today or 0))
    safe = [own for own in sweep if own.trigger_tokens in triggers and _is_safe(setting, own.trigger_tokens, large)]
    allowed = [own for own in safe if own.trigger_tokens >= lowest] or safe[-1:]
    return _choose(setting, advice, allowed, main) if allowed else _without_replay(setting, "room", advice)


def _choose(
    setting: SharedSetting, advice: Recommendation, allowed: Sequence[Prediction], main: Replay
) -> Recommendation:
    penalty = setting.options.penalty_for(setting.name)
    if penalty is None:
        if not advice.pause_seconds:  # with nobody waiting, a guess at the lost detail is no reason to pay more
            allowed = [own for own in allowed if own.saving_usd >= 0] or allowed
        in_tokens = main.compaction_cost_usd(min(allowed, key=lambda own: own.cost_usd).trigger_tokens)
        penalty = max(in_tokens, (advice.pause_seconds or 0) / 3_600 * WAITING_USD_PER_HOUR)

    def least(each_usd: float) -> Choice:
        best = min(reversed(allowed), key=lambda own: own.cost_usd + each_usd * own.compactions)
        extra = best.compactions - advice.actual_compactions
        return Choice(best.trigger_tokens, setting.to_type(best.trigger_tokens), best, extra)

    return msgspec.structs.replace(advice, penalty_usd=penalty, best=least(penalty), cautious=least(_CAUTION * penalty))


def _pause_seconds(setting: SharedSetting) -> float | None:
    """Only a coding agent is taken to keep a person waiting. Models differ in speed, so the latest pauses count."""
    if not setting.set_ups.is_coding_agent:
        return None
    pauses = setting.set_ups.tables.compactions.filter(kind="summary").sort("started_at")["pause_seconds"]
    pauses = pauses.drop_nulls().tail(_LATEST_PAUSES)
    return float(pauses.sort()[len(pauses) // 2]) if len(pauses) else _USUAL_PAUSE_SECONDS


def _top(agent: Agent) -> float:
    """The highest trigger that is worth replaying."""
    policy = agent.policy
    reach: int = agent.tables.tasks.select(pl.col("growth_tokens").max()).item() or 0
    limit = policy.highest_tokens or policy.window_tokens or policy.peak_context_tokens or 0
    return min(limit, 1.25 * reach, _MAX_RAISE * (policy.fires_at or reach))


def _is_safe(setting: SharedSetting, trigger: int, large_growth: float) -> bool:
    highest = setting.harmless[1]
    return (
        setting.can_be_set(trigger)
        and (trigger <= highest or same_trigger(trigger, highest))
        and all(setting.trigger_on(agent, trigger) <= _highest(agent, large_growth) for agent in setting.current)
    )


def _highest(agent: Agent, large_growth: float) -> float:
    """The summariser must still fit after a large step, or two where the policy fires late."""
    policy, limits = agent.policy, [inf]
    if policy.window_tokens and not policy.highest_tokens:
        room = large_growth * (1 + policy.fires_late) + _SUMMARY_ROOM
        usable = agent.options.alerts.headroom_share * policy.window_tokens
        limits.append(max(min(usable, policy.window_tokens - room), usable / 2))
    if agent.too_high and (reached := policy.fires_at or policy.peak_context_tokens):
        limits.append(0.9 * min(reached, policy.highest_tokens or reached))
    if agent.too_high and agent.too_high.harm and agent.too_high.harm.split_tokens:
        limits.append(agent.too_high.harm.split_tokens)
    return min(limits)


def _without_replay(setting: SharedSetting, lack: Lack, advice: Recommendation | None = None) -> Recommendation:
    """Room for the compaction call can be given without knowing any cost."""
    policy = setting.leader.policy
    needs_room = policy.window_tokens and any(agent.too_high for agent in setting.current)
    fitting = [
        size
        for size in (_ROUND if needs_room else ())
        if size > 1.5 * (policy.floor_tokens or 0)
        and setting.can_be_set(size)
        and _is_safe(setting, round(size / 0.9), 0)
    ]
    best = Choice(fitting[-1], setting.to_type(fitting[-1])) if fitting else None
    return msgspec.structs.replace(advice or Recommendation(), best=best, lack=lack)
