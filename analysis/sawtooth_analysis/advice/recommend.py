"""One trigger for an agent: cheap, with room for the compaction call, and clear of the sizes that do harm."""

import msgspec
import polars as pl

from sawtooth_analysis import words
from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.frameworks import Framework, find_framework
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.replay.predict import SAME_WORK, Prediction, Replay

_ROUND = [
    round(step * 10**power)
    for power in range(3, 7)
    for step in (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
]
_ABOUT_THE_SAME = 0.03
_NO_DEARER = 0.01
_MIN_STEPS = 50
_SUMMARY_ROOM = 4_000
_MAX_RAISE = 4  # the traces say little about contexts far beyond their own


class Recommendation(msgspec.Struct, frozen=True, kw_only=True):
    """With `change` false, `trigger_tokens` is today's. Dollars and compactions are over the tasks replayed."""

    change: bool
    message: str
    trigger_tokens: int | None
    from_tokens: int | None = None  # the range that costs about the same
    to_tokens: int | None = None
    setting: str | None = None
    actual_cost_usd: float | None = None
    saving_usd: float | None = None
    extra_compactions: int | None = None
    modelling_error: float | None = None
    assumptions: list[str] = []
    sweep: list[Prediction] = []


def recommend(agent: Agent, change: Change | None = None) -> Recommendation:
    agent = agent.current
    framework = find_framework(agent.name, agent.tables)
    replay = agent.replay(change)
    if replay is None or len(replay.work.steps) < _MIN_STEPS:
        lack = "no prices" if replay is None else f"fewer than {_MIN_STEPS} steps"
        return _without_replay(agent, framework, f"With {lack}, the cheapest trigger cannot be worked out.")

    policy = agent.policy
    growth = replay.work.steps.filter(pl.col("previous") > 0)["growth"].clip(0)
    usual, large = (
        growth.to_frame().select(pl.col("growth").mean(), large=pl.col("growth").quantile(0.99)).fill_null(0).row(0)
    )
    reach = agent.tables.tasks.select(pl.col("growth_tokens").max()).item()
    top = min(
        policy.window_tokens or (policy.peak_context_tokens or 0),
        1.25 * reach,
        _MAX_RAISE * (policy.fires_at or reach),
    )
    floor = replay.floor_tokens + replay.work.compaction.reread_tokens
    triggers = [trigger for trigger in _ROUND if floor + 2 * usual < trigger <= top]
    sweep, error = replay.predict(sorted({*triggers, *filter(None, [policy.fires_at])}))

    highest = _highest(agent, large)
    lowest = max(floor + 2 * agent.options.alerts.thrashing_steps * usual, framework.least_tokens if framework else 0)
    if agent.too_low:
        lowest = max(lowest, 1.2 * (policy.fires_at or 0))
    safe = [p for p in sweep if p.trigger_tokens in triggers and p.trigger_tokens <= highest]
    allowed = [p for p in safe if p.trigger_tokens >= lowest] or safe[-1:]
    if not allowed:
        lack = "The context leaves no room to compact into, or never grows enough to need it."
        return _without_replay(agent, framework, lack)
    return msgspec.structs.replace(
        _choose(agent, framework, replay, allowed),
        actual_cost_usd=replay.actual_cost_usd,
        modelling_error=error,
        assumptions=[SAME_WORK, *replay.work.assumptions],
        sweep=sweep,
    )


def _highest(agent: Agent, large_growth: float) -> float:
    """The summariser must still fit after a large step, or two where the policy fires late."""
    policy = agent.policy
    limits = [float("inf")]
    if policy.window_tokens:
        room = large_growth * (1 + policy.fires_late) + _SUMMARY_ROOM
        share = agent.options.alerts.headroom_share
        limits.append(
            max(
                min(share * policy.window_tokens, policy.window_tokens - room),
                share * policy.window_tokens / 2,
            )
        )
    if agent.too_high and (reached := policy.fires_at or policy.peak_context_tokens):
        limits.append(0.9 * reached)
    if "success" in agent.too_high and agent.success_test.split_tokens:
        limits.append(agent.success_test.split_tokens)
    return min(limits)


def _choose(agent: Agent, framework: Framework | None, replay: Replay, allowed: list[Prediction]) -> Recommendation:
    def within(share: float, among: list[Prediction]) -> list[Prediction]:
        least = min(prediction.cost_usd for prediction in among)
        return [prediction for prediction in among if prediction.cost_usd <= least * (1 + share)]

    flat = within(_ABOUT_THE_SAME, allowed)
    # At equal cost, fewer compactions lose fewer facts, unless it is the size of the context that does harm.
    best = flat[-1] if "success" in agent.too_low else within(_NO_DEARER, flat)[-1]
    if "success" in agent.too_high:
        best = within(_NO_DEARER, flat)[0]
    low, high = flat[0].trigger_tokens, flat[-1].trigger_tokens
    actual = replay.actual_cost_usd
    saving, extra = actual - best.cost_usd, best.compactions - replay.actual_compactions
    is_clear = saving >= agent.options.alerts.saving_share * actual and best.high < actual
    if not (is_clear or agent.too_high or agent.too_low):
        message = (
            f"Change nothing. The cheapest trigger, {words.tokens(best.trigger_tokens)}, would save about"
            f" {words.percent(saving / actual)}, which is no clear gain."
            if actual and saving >= 0.005 * actual
            else "Change nothing. No other trigger that leaves room to work would be cheaper."
        )
        return Recommendation(
            change=False,
            message=message,
            trigger_tokens=agent.policy.trigger_tokens,
            from_tokens=low,
            to_tokens=high,
        )
    same = f" ({words.tokens(low)} to {words.tokens(high)} costs about the same)" if low < high else ""
    money = f"saved {words.dollars(saving)} of" if saving >= 0 else f"added {words.dollars(-saving)} to"
    return Recommendation(
        change=True,
        message=(
            f"Set it to {words.tokens(best.trigger_tokens)}{same}. That would have {money} {words.dollars(actual)},"
            f" with {words.counted(abs(extra), 'more compaction' if extra >= 0 else 'fewer compaction')}."
        ),
        trigger_tokens=best.trigger_tokens,
        from_tokens=low,
        to_tokens=high,
        setting=_setting(agent, framework, best.trigger_tokens),
        saving_usd=saving,
        extra_compactions=extra,
    )


def _without_replay(agent: Agent, framework: Framework | None, lack: str) -> Recommendation:
    """Room for the compaction call can be given without knowing any cost."""
    policy = agent.policy
    highest = _highest(agent, 0)
    fitting = [trigger for trigger in _ROUND if 1.5 * (policy.floor_tokens or 0) < trigger <= 0.9 * highest]
    if agent.too_high and policy.window_tokens and fitting:
        message = f"Set it to {words.tokens(fitting[-1])} or less, to leave room for the compaction. {lack}"
        setting = _setting(agent, framework, fitting[-1])
        return Recommendation(change=True, message=message, trigger_tokens=fitting[-1], setting=setting)
    advice = "Lower the trigger. " if agent.too_high else "Raise the trigger. " if agent.too_low else ""
    return Recommendation(change=bool(advice), message=advice + lack, trigger_tokens=None)


def _setting(agent: Agent, framework: Framework | None, trigger: int) -> str | None:
    """Where the framework's own count is known to differ from the real one, the setting allows for it."""
    policy = agent.policy
    if policy.trigger_tokens and policy.fires_at and policy.fires_at != policy.trigger_tokens:
        trigger = int(round(trigger * policy.trigger_tokens / policy.fires_at, -3))
    return framework.describe(trigger, policy.window_tokens) if framework else None
