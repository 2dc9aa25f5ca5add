"""Did the change of trigger help? The tasks since are replayed under the old one, so the mix of tasks cannot matter."""

from datetime import datetime

import msgspec

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.comparison.metrics import Comparison, Verdict, compare_metrics
from sawtooth_analysis.advice.recommend import MIN_TASKS
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change
from sawtooth_analysis.advice.replay.predict import Prediction
from sawtooth_analysis.advice.sharing import replay_of
from sawtooth_analysis.advice.success import long_from

_MATTERS = 0.2  # of the bill. A range that reaches so far cannot say that nothing changed.


class FollowUp(msgspec.Struct, frozen=True, kw_only=True):
    """The verdict is on the saving alone."""

    changed_at: datetime
    from_tokens: int | None
    to_tokens: int | None
    tasks: int
    cost_usd: float | None = None
    saving_usd: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict = "too_few"
    predicted_saving_usd: float | None = None  # on the same tasks, at the share that the earlier ones foretold
    success: Comparison
    rework: Comparison


def follow_up(agent: Agent) -> FollowUp | None:
    policy, since, earlier = agent.policy, agent.current, agent.earlier
    if policy.trigger_changed_at is None or earlier is None:
        return None
    tasks = earlier.tables.tasks, since.tables.tasks
    changes = {change.name: change for change in compare_metrics(*tasks, long_from(agent.tables.tasks))}
    found = FollowUp(
        changed_at=policy.trigger_changed_at,
        from_tokens=policy.previous_trigger_tokens,
        to_tokens=policy.fires_at,
        tasks=len(since.tables.tasks),
        success=changes["success_rate"],
        rework=changes["repeated_call_rate"],
    )
    if not (undone := _at(since, found.from_tokens, earlier)):
        return found
    low, high = -undone.most_saving_usd, -undone.least_saving_usd
    verdict: Verdict = "better" if low > 0 else "worse" if high < 0 else "no_change"
    if found.tasks < MIN_TASKS or (verdict == "no_change" and max(-low, high) > _MATTERS * undone.cost_usd):
        verdict = "too_few"
    foretold = _at(earlier, found.to_tokens)
    return msgspec.structs.replace(
        found,
        cost_usd=undone.cost_usd + undone.saving_usd,
        saving_usd=-undone.saving_usd,
        low=low,
        high=high,
        verdict=verdict,
        predicted_saving_usd=foretold
        and undone.cost_usd * foretold.saving_usd / (foretold.cost_usd + foretold.saving_usd),
    )


def _at(agent: Agent, trigger: int | None, *lenders: Agent) -> Prediction | None:
    """Without a trigger, the context could still not have passed the window."""
    replay = replay_of(agent, lenders, Change())
    if not (replay and replay.actual_cost_usd):
        return None
    return replay.predict([trigger or agent.policy.stock_tokens or agent.policy.window_tokens or UNREACHED])[0][0]
