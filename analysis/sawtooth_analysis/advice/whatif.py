"""What the recorded tasks would have cost under another policy."""

import msgspec

from sawtooth_analysis import words
from sawtooth_analysis.advice.agent import Agent, agents
from sawtooth_analysis.advice.recommend import Recommendation, recommend
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.replay.predict import SAME_WORK
from sawtooth_analysis.options import Options, Tokens, parse_tokens
from sawtooth_analysis.tables import Tables


class Outlook(msgspec.Struct, frozen=True, kw_only=True):
    """`low` and `high` bound the predicted cost. Where nothing can be predicted, `notes` says why."""

    agent: str
    model: str | None
    tasks: int
    actual_trigger_tokens: int | None
    actual_cost_usd: float | None = None
    actual_compactions: int | None = None
    trigger_tokens: int | None = None
    predicted_cost_usd: float | None = None
    low: float | None = None
    high: float | None = None
    predicted_compactions: int | None = None
    modelling_error: float | None = None
    assumptions: list[str] = []
    notes: list[str] = []
    recommendation: Recommendation | None = None


class WhatIf(msgspec.Struct, frozen=True):
    agents: list[Outlook]


def whatif(tables: Tables, options: Options, trigger: Tokens | None, change: Change) -> WhatIf:
    """Without a trigger, each agent is replayed at the one recommended for it."""
    if trigger is not None:
        parse_tokens(trigger)
    return WhatIf([outlook(agent, trigger, change) for agent in agents(tables, options)])


def outlook(agent: Agent, trigger: Tokens | None, change: Change) -> Outlook:
    advice = recommend(agent, change) if trigger is None else None
    agent = agent.current if advice else agent
    policy, replay = agent.policy, agent.replay(change)
    tasks = agent.tables.tasks
    known = Outlook(
        agent=agent.name,
        model=agent.model,
        tasks=tasks["cost_usd"].count(),
        actual_trigger_tokens=policy.trigger_tokens,
        actual_cost_usd=replay.actual_cost_usd if replay else None,
        actual_compactions=replay.actual_compactions if replay else None,
        recommendation=advice,
    )

    def unknown(why: str) -> Outlook:
        return msgspec.structs.replace(known, notes=[why])

    if replay is None:
        return unknown(
            f"{agent.model or 'The model'} has no price, or its calls have no usage. Give prices in the settings."
        )
    tokens = parse_tokens(trigger, policy.window_tokens) if trigger is not None else advice and advice.trigger_tokens
    if advice and tokens is None:
        cost = replay.actual_cost_usd
        return msgspec.structs.replace(
            known,
            predicted_cost_usd=cost,
            low=cost,
            high=cost,
            predicted_compactions=replay.actual_compactions,
        )
    if not isinstance(tokens, int):
        return unknown(f"The window is unknown, so {trigger} of it is too. Give it with --window.")
    if tokens <= replay.floor_tokens and change.keep_tool_results is None:
        return unknown(
            f"A compaction leaves about {words.tokens(replay.floor_tokens)} tokens, so the trigger must be above that."
        )
    if policy.window_tokens and tokens > policy.window_tokens:
        return unknown(f"The window is {words.tokens(policy.window_tokens)} tokens, so the trigger must be below that.")

    (prediction,), error = replay.predict([tokens])
    notes = []
    if policy.window_tokens and tokens > agent.options.alerts.headroom_share * policy.window_tokens:
        notes.append("So near the window, requests and compactions may overflow. That is not priced.")
    if unpriced := tasks["cost_usd"].null_count():
        notes.append(f"{words.counted(unpriced, 'task')} without a cost left out.")
    clearing = [
        "Old tool results are cleared when that frees a tenth of the context or more, and are re-read as often as"
        " after the recorded compactions. Summaries still fire at the recorded trigger."
    ]
    return msgspec.structs.replace(
        known,
        trigger_tokens=tokens,
        predicted_cost_usd=prediction.cost_usd,
        low=prediction.low,
        high=prediction.high,
        predicted_compactions=prediction.compactions,
        modelling_error=error,
        assumptions=[SAME_WORK, *replay.work.assumptions, *clearing * (change.keep_tool_results is not None)],
        notes=notes,
    )
