"""What the current tasks would have cost under another policy."""

from datetime import datetime
from typing import Literal

import msgspec

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.decision import Decision, decide
from sawtooth_analysis.advice.levers import Lever, find_levers
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.replay.changes import has_lifetimes
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change
from sawtooth_analysis.advice.replay.predict import Assumptions, Prediction
from sawtooth_analysis.advice.setting import Setting
from sawtooth_analysis.advice.sharing import SharedSetting, shared_settings
from sawtooth_analysis.options import Options, Tokens, parse_tokens
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables


class Outlook(msgspec.Struct, frozen=True, kw_only=True):
    """For one agent on one model."""

    agent: str
    model: str | None
    is_current: bool
    policy: Policy
    asked: Tokens | None
    tasks: int  # that were replayed
    unpriced_tasks: int
    other_tasks: int  # that are not current, or ran away
    actual_cost_usd: float | None = None
    actual_compactions: int | None = None
    trigger_tokens: int | None = None
    prediction: Prediction | None = None
    obstacle: Literal["prices", "no lifetimes", "no window", "floor", "window", "opening"] | None = None
    is_near_window: bool = False
    modelling_error: float | None = None
    assumptions: Assumptions | None = None


class Replayed(msgspec.Struct, frozen=True, kw_only=True):
    """For the models that share one setting."""

    agent: str
    since: datetime
    until: datetime
    cost_is_partial: bool
    change: Change
    framework: Framework | None
    setting: Setting | None  # that gives the trigger that was asked for
    decision: Decision | None  # if none was asked for
    levers: list[Lever]  # if nothing was asked for
    needs_notes: bool  # work is redone after its compactions
    models: list[Outlook]


class WhatIf(msgspec.Struct, frozen=True):
    settings: list[Replayed]

    @property
    def agents(self) -> list[Outlook]:
        outlooks = (outlook for setting in self.settings for outlook in setting.models)
        return sorted(outlooks, key=lambda outlook: (outlook.agent, outlook.model or ""))


def whatif(
    tables: Tables, options: Options, trigger: Tokens | None, change: Change, selection: Selection | None = None
) -> WhatIf:
    """Without a trigger it is the advised one. For a change that leaves compaction as it is, it is today's."""
    if trigger is not None:
        parse_tokens(trigger)
    return WhatIf([_replayed(setting, trigger, change) for setting in shared_settings(tables, options, selection)])


def _replayed(setting: SharedSetting, asked: Tokens | None, change: Change) -> Replayed:
    is_sweep = asked is None and change == Change(change.summary_tokens, change.keep_tool_results)
    decision = decide(setting, change) if is_sweep else None
    outlooks = [_outlook(setting, agent, asked, change, decision) for agent in setting.all_models]
    tokens = outlooks[0].trigger_tokens
    is_one_value = asked is not None and len({own.trigger_tokens for own in outlooks if own.is_current}) == 1
    is_settable = is_one_value and tokens and change.keep_tool_results is None and setting.can_be_set(tokens)
    return Replayed(
        agent=setting.name,
        since=setting.dates[0],
        until=setting.dates[1],
        cost_is_partial=bool(setting.tasks["cost_is_partial"].any()),
        change=change,
        framework=setting.framework,
        setting=setting.to_type(tokens) if tokens and is_settable else None,
        decision=decision,
        levers=find_levers(setting, decision) if decision and change == Change() else [],
        needs_notes=any(agent.rework and agent.rework.is_clear for agent in setting.current),
        models=outlooks,
    )


def _outlook(
    setting: SharedSetting, agent: Agent, asked: Tokens | None, change: Change, decision: Decision | None
) -> Outlook:
    policy, replay, costs = agent.policy, setting.replay(agent, change), agent.tables.tasks["cost_usd"]
    outlook = Outlook(
        agent=agent.name,
        model=agent.model,
        is_current=any(agent is own for own in setting.current),
        policy=policy,
        asked=asked,
        tasks=replay.tasks if replay else 0,
        unpriced_tasks=len(costs) - (replay.tasks if replay else 0),
        other_tasks=len(setting.set_ups.selected(setting.of_model(agent.model).tasks)) - len(costs),
    )
    if replay is None:
        return msgspec.structs.replace(outlook, obstacle="prices")
    outlook = msgspec.structs.replace(
        outlook,
        actual_cost_usd=replay.actual_cost_usd,
        actual_compactions=replay.actual_compactions,
        assumptions=replay.assumptions,
    )
    if change.cache_seconds and not has_lifetimes(replay.work, agent.tables.rates):
        return msgspec.structs.replace(outlook, obstacle="no lifetimes")
    if change.trim_tokens and agent.measured and change.trim_tokens >= agent.measured.opening_tokens:
        return msgspec.structs.replace(outlook, obstacle="opening")
    window = policy.window_tokens
    if asked is not None:
        tokens = parse_tokens(asked, window)
        if tokens is None:
            return msgspec.structs.replace(outlook, obstacle="no window")
        if tokens <= replay.compaction.floor.tokens and change.keep_tool_results is None:
            return msgspec.structs.replace(outlook, obstacle="floor")
        if window and tokens > window:
            return msgspec.structs.replace(outlook, obstacle="window")
    elif decision and decision.choice and outlook.is_current:
        tokens = setting.trigger_on(agent, decision.choice.trigger_tokens)
    else:
        tokens = policy.fires_at

    (prediction,), error = replay.predict([tokens or UNREACHED])
    return msgspec.structs.replace(
        outlook,
        trigger_tokens=tokens,
        prediction=prediction,
        is_near_window=agent.lacks_headroom(tokens or 0),
        modelling_error=error,
    )
