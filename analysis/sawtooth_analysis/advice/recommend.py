"""One trigger for a setting: cheap even if the doubts go against it, with room to compact, and clear of harm."""

from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.replay.predict import Assumptions, Prediction
from sawtooth_analysis.advice.replay.work import GROWN, can_be_replayed
from sawtooth_analysis.advice.setting import Setting, can_be_set, setting_for
from sawtooth_analysis.advice.sharing import SharedSetting

Lack = Literal["prices", "steps", "tasks", "room"]

_ROUND = [
    round(step * 10**power)
    for power in range(3, 7)
    for step in (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
]
_ABOUT_THE_SAME = 0.03
_NO_DEARER = 0.01
_MOST_OF_THE_SAVING = 0.6
MIN_STEPS, MIN_TASKS = 50, 3
_SUMMARY_ROOM = 4_000
_MAX_RAISE = 4  # the traces say little about contexts far beyond their own


class Choice(msgspec.Struct, frozen=True):
    """A trigger to set, with what the replay makes of it, if there is one."""

    trigger_tokens: int
    setting: Setting
    prediction: Prediction | None = None
    extra_compactions: int | None = None


class Recommendation(msgspec.Struct, frozen=True, kw_only=True):
    """Dollars and compactions are over the tasks that ran under today's policy, on all of `models`."""

    change: bool
    models: list[str | None]
    today_tokens: int | None
    best: Choice | None = None  # also where it is no clear gain
    cautious: Choice | None = None  # most of the saving, with fewer compactions
    direction: Literal["lower", "raise"] | None = None  # that a fault calls for
    lack: Lack | None = None  # why the cheapest trigger cannot be named
    from_tokens: int | None = None  # the range that costs about the same
    to_tokens: int | None = None
    basis: Literal["measured", "assumed"] | None = None
    actual_cost_usd: float | None = None
    actual_compactions: int = 0
    modelling_error: float | None = None
    assumptions: Assumptions | None = None
    sweep: list[Prediction] = []
    needs_trial: bool = False  # before the change is made everywhere
    awaits_trial: bool = False  # one runs, and has not yet cleared or blamed either arm

    @property
    def trigger_tokens(self) -> int | None:
        """Today's, where the advice is to change nothing."""
        if not self.change:
            return None if self.lack else self.today_tokens
        return self.best.trigger_tokens if self.best else None

    @property
    def saving_usd(self) -> float | None:
        return self.best.prediction.saving_usd if self.change and self.best and self.best.prediction else None


def recommend(setting: SharedSetting, change: Change) -> Recommendation:
    models, leader = setting.current, setting.leader
    too_high, too_low = (any(getattr(agent, fault) for agent in models) for fault in ("too_high", "too_low"))
    advice = Recommendation(
        change=too_high or too_low,
        models=[agent.model for agent in models],
        today_tokens=leader.policy.fires_at,
        direction="lower" if too_high else "raise" if too_low else None,
    )
    if sum(len(agent.tables.steps) for agent in models) < MIN_STEPS:  # spares thousands of small agents their work
        return _without_replay(setting, advice, "steps" if any(can_be_replayed(a.tables) for a in models) else "prices")
    replays = {agent.model: replay for agent in models if (replay := setting.replay(agent, change))}
    if not replays or sum(len(replay.work) for replay in replays.values()) < MIN_STEPS:
        return _without_replay(setting, advice, "steps" if replays else "prices")

    dearest = max(replays.values(), key=lambda replay: replay.actual_cost_usd)
    growth = pl.concat(replay.work.select(GROWN) for replay in replays.values())
    usual, large = growth.select(pl.first().mean(), large=pl.first().quantile(0.99)).fill_null(0).row(0)
    refilled = dearest.compaction.floor.tokens + dearest.compaction.refill_tokens
    top = max(map(_top, models))
    triggers = [trigger for trigger in _ROUND if refilled + 2 * usual < trigger <= top]
    sweep, error = setting.predict(replays, sorted({*triggers, *filter(None, [advice.today_tokens])}))
    actual = sum(replay.actual_cost_usd for replay in replays.values())
    measured = sum(replay.actual_cost_usd for replay in replays.values() if replay.compaction.is_measured)
    advice = msgspec.structs.replace(
        advice,
        basis="measured" if measured > actual / 2 else "assumed",
        actual_cost_usd=actual,
        actual_compactions=sum(replay.actual_compactions for replay in replays.values()),
        modelling_error=error,
        assumptions=dearest.assumptions,
        sweep=sweep,
    )
    if sum(replay.tasks for replay in replays.values()) < MIN_TASKS:
        return _without_replay(setting, advice, "tasks")

    lowest = refilled + 2 * leader.options.alerts.thrashing_steps * usual
    if too_low:
        lowest = max(lowest, 1.2 * (advice.today_tokens or 0))
    lowest = max([lowest, *(agent.trial.allows()[0] for agent in models if agent.trial)])
    safe = [p for p in sweep if p.trigger_tokens in triggers and _is_safe(setting, p.trigger_tokens, large)]
    allowed = [prediction for prediction in safe if prediction.trigger_tokens >= lowest] or safe[-1:]
    if not allowed:
        return _without_replay(setting, advice, "room")
    return _choose(setting, advice, allowed)


def _setting(agent: Agent, trigger: int) -> Setting:
    return setting_for(agent.framework, agent.policy, agent.model, trigger)


def _top(agent: Agent) -> float:
    """The highest trigger that is worth replaying."""
    policy = agent.policy
    reach: int = agent.tables.tasks.select(pl.col("growth_tokens").max()).item() or 0
    limit = policy.highest_tokens or policy.window_tokens or policy.peak_context_tokens or 0
    return min(limit, 1.25 * reach, _MAX_RAISE * (policy.fires_at or reach))


def _is_safe(setting: SharedSetting, trigger: int, large_growth: float) -> bool:
    # The setting may pass the leader's stock trigger for the sake of a model with a larger window.
    widest = max(setting.current, key=lambda agent: agent.policy.highest_tokens or 0)
    return can_be_set(widest.framework, widest.policy, trigger) and all(
        setting.trigger_on(agent, trigger) <= _highest(agent, large_growth) for agent in setting.current
    )


def _highest(agent: Agent, large_growth: float) -> float:
    """The summariser must still fit after a large step, or two where the policy fires late."""
    policy = agent.policy
    limits = [agent.trial.allows()[1] if agent.trial else float("inf")]
    if policy.window_tokens and not policy.highest_tokens:
        room = large_growth * (1 + policy.fires_late) + _SUMMARY_ROOM
        usable = agent.options.alerts.headroom_share * policy.window_tokens
        limits.append(max(min(usable, policy.window_tokens - room), usable / 2))
    if agent.too_high and (reached := policy.fires_at or policy.peak_context_tokens):
        limits.append(0.9 * min(reached, policy.highest_tokens or reached))
    if "success" in agent.too_high and agent.success_test.split_tokens:
        limits.append(agent.success_test.split_tokens)
    return min(limits)


def _choose(setting: SharedSetting, advice: Recommendation, allowed: list[Prediction]) -> Recommendation:
    def wary_cost(prediction: Prediction) -> float:
        # The cost is a cliff on the low side and a slope on the high side, so this pushes the choice upwards.
        return prediction.cost_usd + (prediction.saving_usd - prediction.least_saving_usd) / 3

    def within(share: float) -> list[Prediction]:
        least = min(map(wary_cost, allowed))
        return [prediction for prediction in allowed if wary_cost(prediction) <= least * (1 + share)]

    def choice(prediction: Prediction) -> Choice:
        extra = prediction.compactions - advice.actual_compactions
        trigger = prediction.trigger_tokens
        return Choice(trigger, _setting(setting.leader, trigger), prediction, extra)

    least_saving = setting.leader.options.alerts.saving_share * (advice.actual_cost_usd or 0)
    clear = [p for p in allowed if p.saving_usd >= least_saving and p.least_saving_usd > 0]
    allowed = allowed if advice.change else clear or allowed
    flat = within(_ABOUT_THE_SAME)
    # At equal cost, fewer compactions lose fewer facts, unless it is the size of the context that does harm.
    best = flat[-1] if any("success" in agent.too_low for agent in setting.current) else within(_NO_DEARER)[-1]
    if any("success" in agent.too_high for agent in setting.current):
        best = within(_NO_DEARER)[0]
    is_change = advice.change or bool(clear)
    today = advice.today_tokens or float("inf")
    milder = [
        prediction
        for prediction in allowed
        if best.trigger_tokens < prediction.trigger_tokens < today
        and prediction.saving_usd >= _MOST_OF_THE_SAVING * best.saving_usd > 0
    ]
    return msgspec.structs.replace(
        advice,
        change=is_change,
        needs_trial=is_change and _needs_trial(setting, advice, best),
        awaits_trial=is_change and any(own.trial and own.trial.verdict == "too_few" for own in setting.current),
        best=choice(best),
        cautious=choice([best, *milder][-1]) if is_change else None,
        from_tokens=flat[0].trigger_tokens,
        to_tokens=flat[-1].trigger_tokens,
    )


def _needs_trial(setting: SharedSetting, advice: Recommendation, best: Prediction) -> bool:
    """Where the price of a compaction is assumed or outcomes are at stake, unless a trial runs or has decided."""
    if any(
        agent.trial and (not agent.trial.is_over or "trial" in agent.too_low + agent.too_high)
        for agent in setting.current
    ):
        return False
    is_blamed = any("success" in agent.too_low + agent.too_high for agent in setting.current)
    has_outcomes = any(agent.tables.tasks["success"].count() for agent in setting.current)
    return advice.basis == "assumed" or is_blamed or (has_outcomes and best.compactions > advice.actual_compactions)


def _without_replay(setting: SharedSetting, advice: Recommendation, lack: Lack) -> Recommendation:
    """Room for the compaction call can be given without knowing any cost."""
    policy = setting.leader.policy
    fitting = [
        trigger
        for trigger in _ROUND
        if advice.direction == "lower"
        and policy.window_tokens
        and trigger > 1.5 * (policy.floor_tokens or 0)
        and can_be_set(setting.leader.framework, policy, trigger)
        and _is_safe(setting, round(trigger / 0.9), 0)
    ]
    best = Choice(fitting[-1], _setting(setting.leader, fitting[-1])) if fitting else None
    return msgspec.structs.replace(advice, best=best, lack=lack)
