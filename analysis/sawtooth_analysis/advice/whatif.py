"""What the tasks that ran under today's policy would have cost under another."""

from typing import Literal

import msgspec

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.recommend import Recommendation, recommend
from sawtooth_analysis.advice.replay.changes import has_lifetimes
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change
from sawtooth_analysis.advice.replay.predict import Assumptions, Prediction
from sawtooth_analysis.advice.setting import Setting, can_be_set, setting_for
from sawtooth_analysis.advice.sharing import SharedSetting, shared_settings
from sawtooth_analysis.options import Options, Tokens, parse_tokens
from sawtooth_analysis.tables import Tables


class Outlook(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    model: str | None
    policy: Policy
    asked: Tokens | None  # None for the recommended trigger
    change: Change
    framework: Framework | None
    tasks: int  # that were replayed
    unpriced_tasks: int
    actual_cost_usd: float | None = None
    actual_compactions: int | None = None
    trigger_tokens: int | None = None
    prediction: Prediction | None = None
    obstacle: Literal["prices", "no lifetimes", "no window", "floor", "window"] | None = None  # to a prediction
    is_near_window: bool = False
    setting: Setting | None = None
    modelling_error: float | None = None
    assumptions: Assumptions | None = None
    recommendation: Recommendation | None = None


class WhatIf(msgspec.Struct, frozen=True):
    agents: list[Outlook]


def whatif(tables: Tables, options: Options, trigger: Tokens | None, change: Change) -> WhatIf:
    """Without a trigger it is the recommended one, or for another cache lifetime or a cap, today's."""
    if trigger is not None:
        parse_tokens(trigger)
    outlooks = []
    for setting in shared_settings(tables, options):
        is_sweep = trigger is None and not (change.cache_seconds or change.cap_tokens)
        advice = recommend(setting, change) if is_sweep else None
        outlooks += [_outlook(setting, agent.current, trigger, change, advice) for agent in setting.all_models]
    return WhatIf(sorted(outlooks, key=lambda outlook: (outlook.agent, outlook.model or "")))


def _outlook(
    setting: SharedSetting, agent: Agent, asked: Tokens | None, change: Change, advice: Recommendation | None
) -> Outlook:
    policy, replay, costs = agent.policy, setting.replay(agent, change), agent.tables.tasks["cost_usd"]
    outlook = Outlook(
        agent=agent.name,
        model=agent.model,
        policy=policy,
        asked=asked,
        change=change,
        framework=agent.framework,
        tasks=costs.count(),
        unpriced_tasks=costs.null_count(),
        recommendation=advice,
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
    window = policy.window_tokens
    if asked is not None:
        tokens = parse_tokens(asked, window)
        if tokens is None:
            return msgspec.structs.replace(outlook, obstacle="no window")
        if tokens <= replay.compaction.floor.tokens and change.keep_tool_results is None:
            return msgspec.structs.replace(outlook, obstacle="floor")
        if window and tokens > window:
            return msgspec.structs.replace(outlook, obstacle="window")
    elif advice and advice.change and advice.trigger_tokens:
        tokens = setting.trigger_on(agent, advice.trigger_tokens)
    else:
        tokens = policy.fires_at

    (prediction,), error = replay.predict([tokens or UNREACHED])
    is_one_value = asked is not None and (len(setting.models) == 1 or parse_tokens(asked) is not None)
    is_settable = (
        is_one_value and tokens and change.keep_tool_results is None and can_be_set(agent.framework, policy, tokens)
    )
    return msgspec.structs.replace(
        outlook,
        trigger_tokens=tokens,
        prediction=prediction,
        is_near_window=agent.lacks_headroom(tokens or 0),
        setting=setting_for(agent.framework, policy, agent.model, tokens) if tokens and is_settable else None,
        modelling_error=error,
    )
