"""The one thing to do about an agent's setting. Every headline, card, fix, alert and message words this."""

from datetime import datetime, timedelta
from typing import Literal

import msgspec
from msgspec.structs import replace

from sawtooth_analysis.advice.agent import Fault, mostly_fail
from sawtooth_analysis.advice.comparison.metrics import MIN_TASKS
from sawtooth_analysis.advice.comparison.trials import SetUp, Trial, Versus
from sawtooth_analysis.advice.follow_up import FollowUp, follow_up
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.triggers import same_trigger
from sawtooth_analysis.advice.recommend import Choice, Recommendation, recommend
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.sharing import SharedSetting
from sawtooth_analysis.advice.spend import Ledger, find_ledger, per_month
from sawtooth_analysis.advice.trouble import Trouble
from sawtooth_analysis.columns import known_total, largest

Action = Literal["undo", "end_trial", "set_trigger", "investigate", "wait", "keep"]
Severity = Literal["info", "warning", "critical"]
LEAST_USD_PER_MONTH = 10  # that a change must bring, to be worth anyone's time


class Failing(msgspec.Struct, frozen=True):
    model: str | None
    successes: int
    outcomes: int


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    """Its figures cover the current tasks: `tasks` of them, from `since` to `until`."""

    agent: str
    models: list[str | None]  # that share the setting, the most used first
    action: Action
    reason: str
    severity: Severity | None = None  # None where nothing is to be done
    choice: Choice | None = None  # the trigger to move to
    versus: Versus | None = None  # the comparison that decided it
    fault: Fault | None = None  # or else the fault
    failing: Failing | None = None  # or the model whose tasks fail

    policy: Policy  # of the first model, with the peak of them all
    today_tokens: int | None  # where it compacts, or by the framework's default would
    tasks: int
    cost_usd: float | None
    cost_is_partial: bool
    outcomes: int
    since: datetime
    until: datetime
    is_simulated: bool
    is_coding_agent: bool
    advice: Recommendation
    follow_up: FollowUp | None
    trial: Trial | None
    trouble: Trouble
    ledger: Ledger | None

    @property
    def moves_trigger(self) -> bool:
        if self.versus:
            return self.action != "investigate" and not same_trigger(self.trigger_tokens, self.today_tokens)
        return self.action == "set_trigger"

    @property
    def trigger_tokens(self) -> int | None:
        """The one to have."""
        if self.versus and self.action != "investigate":
            return self.choice.trigger_tokens if self.choice else self.versus.winner.trigger_tokens
        return self.choice.trigger_tokens if self.choice else None if self.fault else self.today_tokens

    @property
    def saving_usd(self) -> float | None:
        return self.choice.prediction.saving_usd if self.choice and self.choice.prediction else None

    def per_month(self, usd: float | None) -> float | None:
        return None if usd is None else per_month(usd, self.until - self.since)

    @property
    def needs_trial(self) -> bool:
        """Whether to try the new trigger on part of the traffic first. One person's sessions cannot be split."""
        choice, advice = self.choice, self.advice
        if self.action != "set_trigger" or self.is_coding_agent or self.trial or not (choice and choice.prediction):
            return False
        adds_risk = self.outcomes > 0 and (choice.extra_compactions or 0) > 0
        return advice.basis == "assumed" or adds_risk or bool(self.fault and self.fault.harm)


def decide(setting: SharedSetting, change: Change, *, titles: bool = False) -> Decision:
    tasks, leader = setting.tasks, setting.leader
    known = Decision(
        agent=setting.name,
        models=[agent.model for agent in setting.current],
        action="keep",
        reason="",
        policy=replace(leader.policy, peak_context_tokens=largest(tasks["peak_context_tokens"])),
        today_tokens=setting.today_tokens,
        tasks=len(tasks),
        cost_usd=known_total(tasks["cost_usd"]),
        cost_is_partial=bool(tasks["cost_is_partial"].any()),
        outcomes=tasks["success"].count(),
        since=setting.dates[0],
        until=setting.dates[1],
        is_simulated=tasks["simulated"].any(),
        is_coding_agent=setting.set_ups.is_coding_agent,
        advice=recommend(setting, change),
        follow_up=follow_up(setting),
        trial=setting.set_ups.trial,
        trouble=setting.trouble,
        ledger=find_ledger([agent.tables for agent in setting.current], titles=titles),
    )
    rules = (_undo, _end_trial, _mend, _investigate, _await_trial, _save)
    return next(found for rule in rules if (found := rule(setting, known)))


def _undo(setting: SharedSetting, known: Decision) -> Decision | None:
    harms = [change for change in setting.set_ups.changes if change.judged.success.verdict == "worse"]
    trial = known.trial
    if trial and trial.is_over and _is_todays(setting, trial.loser, trial):
        harms.append(trial)
    if not harms:
        return None
    choice = _move_to(setting, harms[0])
    return replace(known, action="undo", reason="success", severity="critical", versus=harms[0], choice=choice)


def _is_todays(setting: SharedSetting, arm: SetUp, trial: Trial) -> bool:
    if trial.moves_trigger:
        return same_trigger(arm.trigger_tokens, setting.leader.policy.fires_at)
    return bool(arm.version == setting.tasks["version"][-1])


def _end_trial(setting: SharedSetting, known: Decision) -> Decision | None:
    trial = known.trial
    if not trial or trial.is_over or trial.judged.verdict == "too_few":
        return None
    reason = (
        "success" if trial.judged.success.is_clear else "cost" if trial.judged.deciding.is_clear else "no_difference"
    )
    # Cost is no reason to move all the traffic to a trigger that has a fault.
    if reason != "success" and _is_todays(setting, trial.winner, trial) and _faults(setting):
        return None
    severity: Severity = "critical" if reason == "success" else "info"
    choice = _move_to(setting, trial)
    return replace(known, action="end_trial", reason=reason, severity=severity, versus=trial, choice=choice)


def _move_to(setting: SharedSetting, versus: Versus) -> Choice | None:
    if not (versus.moves_trigger and (trigger := versus.winner.trigger_tokens)):
        return None
    trigger = int(round(trigger, -3))  # an observed trigger is known no better
    return Choice(trigger, setting.to_type(trigger))


def _faults(setting: SharedSetting) -> list[Fault]:
    faults = [fault for agent in setting.current for fault in (agent.too_high, agent.too_low) if fault]
    return sorted(faults, key=lambda fault: (fault.trigger_is == "low", not fault.is_critical))


def _mend(setting: SharedSetting, known: Decision) -> Decision | None:
    if faults := _faults(setting):
        fault, reason, choice = faults[0], faults[0].reasons[0], known.advice.best
    elif second := next((agent.too_high for agent in setting.beside if agent.too_high), None):
        today = known.today_tokens and int(round(known.today_tokens, -3))
        fault, reason, choice = second, "second_trigger", Choice(today, setting.to_type(today)) if today else None
    else:
        return None
    severity: Severity = "critical" if fault.is_critical else "warning"
    return replace(known, action="set_trigger", reason=reason, severity=severity, fault=fault, choice=choice)


def _investigate(setting: SharedSetting, known: Decision) -> Decision | None:
    """This comes before any saving, which is no use to an agent that fails."""
    if (periods := setting.over_time) and periods.judged.success.verdict == "worse":
        return replace(known, action="investigate", reason="success_fell", severity="critical", versus=periods)
    for agent in setting.current:
        outcomes = agent.tables.tasks["success"]
        if mostly_fail(outcomes) and (agent is setting.leader or outcomes.count() >= MIN_TASKS):
            failing = Failing(agent.model, int(outcomes.sum()), outcomes.count())
            return replace(known, action="investigate", reason="failing", severity="warning", failing=failing)
    return None


def _await_trial(setting: SharedSetting, known: Decision) -> Decision | None:
    return replace(known, action="wait", reason="trial") if known.trial and not known.trial.is_over else None


def _save(setting: SharedSetting, known: Decision) -> Decision:
    advice, best = known.advice, known.advice.best
    if advice.lack or not (best and best.prediction):
        return replace(known, action="keep" if advice.lack == "room" else "wait", reason=advice.lack or "prices")
    penalties = (advice.penalty_usd or 0) * (best.extra_compactions or 0)
    saving, spared = best.prediction.saving_usd, max(-penalties, 0)
    if saving <= penalties or same_trigger(best.trigger_tokens, known.today_tokens):
        return replace(known, reason="best")
    least_usd = setting.options.alerts.saving_share * (advice.actual_cost_usd or 0)
    if saving + spared < least_usd or best.prediction.least_saving_usd + spared <= 0:
        return replace(known, reason="small_gain")
    if not is_worth_the_trouble(saving + spared, setting, known):
        return replace(known, reason="small_sum")
    return replace(known, action="set_trigger", reason="cost" if saving > 0 else "waits", severity="info", choice=best)


def is_worth_the_trouble(usd: float, setting: SharedSetting, known: Decision) -> bool:
    """A few days of tasks may be a sample of many more, unless they are all that a chosen period holds."""
    chosen = setting.selection
    period = chosen.until - chosen.since if chosen.since and chosen.until else timedelta(0)
    monthly = per_month(usd, max(known.until - known.since, period))
    return monthly is None or monthly >= LEAST_USD_PER_MONTH
