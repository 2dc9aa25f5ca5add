"""Did the change of trigger help? The tasks since are replayed under the old one, so the mix of tasks cannot matter."""

from collections.abc import Sequence

import msgspec

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.comparison.metrics import METRICS, Verdict
from sawtooth_analysis.advice.comparison.trials import Versus
from sawtooth_analysis.advice.recommend import MIN_TASKS
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change
from sawtooth_analysis.advice.replay.predict import Prediction
from sawtooth_analysis.advice.setups import RECENT
from sawtooth_analysis.advice.sharing import SharedSetting, add_up


class FollowUp(msgspec.Struct, frozen=True, kw_only=True):
    """Its dollars are over the current tasks."""

    change: Versus
    tasks: int
    is_recent: bool
    cost_usd: float | None = None
    saving_usd: float | None = None
    low: float | None = None
    high: float | None = None
    on_saving: Verdict = "too_few"
    predicted_saving_usd: float | None = None  # at the share that the earlier tasks predicted

    @property
    def verdict(self) -> Verdict:
        """A saving that costs success is no saving."""
        success = self.change.judged.success
        return success.verdict if success.is_clear else self.on_saving


def follow_up(setting: SharedSetting) -> FollowUp | None:
    if not (change := setting.set_ups.trigger_change):
        return None
    is_recent = setting.dates[1] - change.started_at <= RECENT
    found = FollowUp(change=change, tasks=len(setting.tasks), is_recent=is_recent)
    if not (undone := _at(setting, setting.current, change.before.trigger_tokens)):
        return found
    low, high = -undone.most_saving_usd, -undone.least_saving_usd
    verdict: Verdict = "better" if low > 0 else "worse" if high < 0 else "no_change"
    is_vague = verdict == "no_change" and max(-low, high) > METRICS["cost_per_task"].matters(undone.cost_usd)
    predicted = _at(setting, setting.earlier, change.after.trigger_tokens, borrows=False)
    return msgspec.structs.replace(
        found,
        cost_usd=undone.cost_usd + undone.saving_usd,
        saving_usd=-undone.saving_usd,
        low=low,
        high=high,
        on_saving="too_few" if is_vague or found.tasks < MIN_TASKS else verdict,
        predicted_saving_usd=predicted
        and undone.cost_usd * predicted.saving_usd / (predicted.cost_usd + predicted.saving_usd),
    )


def _at(
    setting: SharedSetting, models: Sequence[Agent], trigger: int | None, *, borrows: bool = True
) -> Prediction | None:
    """Without a trigger, the context could still not have passed the window."""
    found = []
    for agent in models:
        if (replay := setting.replay(agent, Change(), borrows=borrows)) and replay.actual_cost_usd:
            most = agent.policy.highest_tokens or agent.policy.window_tokens or UNREACHED
            found.append(replay.predict([min(trigger or most, most)])[0][0])
    return add_up(trigger or UNREACHED, found) if found else None
