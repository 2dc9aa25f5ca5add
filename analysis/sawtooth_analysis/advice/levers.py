"""What each thing that a user could change would have saved, and the few of those that the report advises."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.decision import Decision, is_worth_the_trouble
from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.recommend import recommend
from sawtooth_analysis.advice.replay import changes
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change
from sawtooth_analysis.advice.replay.predict import Assumptions, Prediction, Replay
from sawtooth_analysis.advice.sharing import SharedSetting, add_up
from sawtooth_analysis.columns import IDLE_SECONDS

Kind = Literal[
    "trigger", "keep_tool_results", "summary", "cap_tool_results", "trim_opening", "cache_ttl", "compact_before_pause",
    "delegate",
]  # fmt: skip

_CAPS = (5_000, 10_000, 20_000, 50_000)
_FEW_RESULTS = 0.05  # a cap changes what the agent can know, so it must touch no more than these
_KEPT_RESULTS, _SUMMARY_TOKENS = 3, 2_000
_TRIMMED_SHARE, _LARGE_OPENING_TOKENS = 0.2, 20_000
_WORTH_FIXING = 0.03  # of the bill that the trigger leaves
_MOST_FIXES = 3  # for one agent


class Outsized(msgspec.Struct, frozen=True):
    """The few tool results that a cap would cut."""

    tool: str | None  # that returned the most of them
    results: int
    all_results: int
    share: float  # of all the results' tokens


class Lever(msgspec.Struct, frozen=True, kw_only=True):
    lever: Kind
    value: int | None  # in tokens, but for the cache's seconds, the results to keep and the steps of a run
    saving_usd: float
    low: float
    high: float
    decision: Decision
    framework: Framework | None
    assumptions: Assumptions | None
    after: list[Kind] = []  # the fixes that it is priced on top of
    trigger_tokens: int | None = None  # at which to clear
    outsized: Outsized | None = None


class _Candidate(msgspec.Struct, frozen=True):
    lever: Kind
    value: int | None
    change: dict[str, Any]
    is_safe: bool  # enough for the report to advise it without a trial
    outsized: Outsized | None = None


def find_levers(setting: SharedSetting, decision: Decision) -> list[Lever]:
    """Those that the agent can use, each priced alone against today, the largest saving first."""
    if decision.advice.lack not in (None, "room"):
        return []
    today = _Baseline(setting, decision, None, Change())
    levers = [_trigger(setting, decision), _clearing(setting, decision), *map(today.price, _candidates(setting))]
    return sorted(filter(None, levers), key=lambda lever: -lever.saving_usd)


def find_fixes(setting: SharedSetting, decision: Decision) -> Iterator[Lever]:
    """Each is priced on top of the ones before, so that no dollar is promised twice.

    There are none while success is in question, or a trial would be disturbed.
    """
    advice, made = decision.advice, list[Kind]()
    if decision.action not in ("set_trigger", "keep") or advice.lack or not advice.actual_cost_usd:
        return
    if decision.choice and (trigger := _trigger(setting, decision)):
        made.append("trigger")
        yield from [trigger] * (trigger.saving_usd > 0)
    least_usd = _WORTH_FIXING * (advice.actual_cost_usd - (decision.saving_usd or 0))
    baseline = _Baseline(setting, decision, decision.trigger_tokens if made else None, Change())
    for candidate in _candidates(setting):
        if not (candidate.is_safe and len(made) < _MOST_FIXES and (found := baseline.price(candidate))):
            continue
        is_clear = found.saving_usd >= least_usd and found.low > 0
        if is_clear and (made or is_worth_the_trouble(found.saving_usd, setting, decision)):
            yield msgspec.structs.replace(found, after=list(made))
            made.append(found.lever)
            baseline = _Baseline(setting, decision, baseline.trigger, replace(baseline.change, **candidate.change))


def _candidates(setting: SharedSetting) -> Iterator[_Candidate]:
    """The safest first. A coding agent can use only what it has a setting or a command for."""
    leader, framework = setting.leader, setting.framework
    work, measured = leader.work, leader.measured
    if work is None or measured is None:
        return
    fixed = framework if framework and framework.is_coding_agent else None
    if changes.has_lifetimes(work, leader.tables.rates) and (not fixed or fixed.lifetime):
        is_hour = changes.lifetime_today(work, leader.tables.tasks) == changes.HOUR_SECONDS
        seconds = IDLE_SECONDS if is_hour else changes.HOUR_SECONDS
        yield _Candidate("cache_ttl", seconds, {"cache_seconds": seconds}, True)
    if (not fixed or fixed.cap) and (found := _cap(setting)):
        cap, outsized = found
        yield _Candidate("cap_tool_results", cap, {"cap_tokens": cap}, outsized.share > 0.5, outsized)
    if any(agent.work is not None and agent.work["follows_pause"].any() for agent in setting.current):
        yield _Candidate("compact_before_pause", None, {"before_pause": True}, bool(fixed))
    if trimmed := int(round(_TRIMMED_SHARE * measured.opening_tokens, -3)):
        is_large = measured.opening_tokens >= _LARGE_OPENING_TOKENS
        yield _Candidate("trim_opening", trimmed, {"trim_tokens": trimmed}, is_large)
    if not fixed or fixed.has_subagents:
        yield _Candidate("delegate", changes.LEAST_DELEGATED_STEPS, {"delegate": True}, False)
    if measured.cuts_by and not fixed:
        yield _Candidate("summary", _SUMMARY_TOKENS, {"summary_tokens": _SUMMARY_TOKENS}, False)


def _cap(setting: SharedSetting) -> tuple[int, Outsized] | None:
    results = pl.concat(changes.result_sizes(agent.tool_calls)["tool", "size"] for agent in setting.current)
    sizes = results["size"]
    cap = next((cap for cap in _CAPS if (sizes > cap).sum() <= _FEW_RESULTS * len(results)), None)
    if cap is None or (large := results.filter(sizes > cap)).is_empty():
        return None
    tools = large.group_by("tool").agg(pl.col("size").sum()).sort("size", "tool")
    return cap, Outsized(tools["tool"][-1], len(large), len(results), float(large["size"].sum()) / float(sizes.sum()))


class _Baseline:
    """The current tasks under a trigger, which is today's if None, and a change."""

    def __init__(self, setting: SharedSetting, decision: Decision, trigger: int | None, change: Change) -> None:
        self.setting, self.decision, self.trigger, self.change = setting, decision, trigger, change
        self._replays = [setting.replay(agent, change) for agent in setting.current]

    def price(self, candidate: _Candidate) -> Lever | None:
        """None if it would change nothing."""
        setting, gains, replays = self.setting, list[Prediction](), list[Replay]()
        for agent, before in zip(setting.current, self._replays, strict=True):
            if before and (after := setting.replay(agent, replace(self.change, **candidate.change))):
                trigger = setting.trigger_on(agent, self.trigger) if self.trigger else agent.policy.fires_at
                gains.append(after.gain_over(before, trigger or UNREACHED))
                replays.append(after)
        if not any(abs(gain.saving_usd) > 1e-9 for gain in gains):
            return None
        assumed = max(replays, key=lambda replay: replay.actual_cost_usd).assumptions
        assumed = msgspec.structs.replace(assumed, change=Change(**candidate.change))
        value = candidate.value or assumed.pause_above_tokens
        found = _lever(candidate.lever, value, add_up(0, gains), setting, self.decision, assumed)
        return msgspec.structs.replace(found, outsized=candidate.outsized)


def _trigger(setting: SharedSetting, decision: Decision) -> Lever | None:
    """The decision's own trigger, or the one that it found not worth the change."""
    choice = decision.advice.best if decision.reason in ("small_gain", "small_sum") else decision.choice
    gain = choice.prediction if choice else None
    if gain is None and decision.action != "keep":
        return None
    trigger = choice.trigger_tokens if choice else decision.trigger_tokens
    return _lever("trigger", trigger, gain, setting, decision, decision.advice.assumptions)


def _clearing(setting: SharedSetting, decision: Decision) -> Lever | None:
    measured = setting.leader.measured
    if decision.is_coding_agent or not measured or measured.cuts_by == "clear" or not len(setting.leader.tool_calls):
        return None
    advice = recommend(setting, Change(keep_tool_results=_KEPT_RESULTS))
    if not (advice.best and advice.best.prediction):
        return None
    found = _lever("keep_tool_results", _KEPT_RESULTS, advice.best.prediction, setting, decision, advice.assumptions)
    return msgspec.structs.replace(found, trigger_tokens=advice.best.trigger_tokens)


def _lever(
    kind: Kind,
    value: int | None,
    gain: Prediction | None,
    setting: SharedSetting,
    decision: Decision,
    assumptions: Assumptions | None,
) -> Lever:
    return Lever(
        lever=kind,
        value=value,
        saving_usd=gain.saving_usd if gain else 0.0,
        low=gain.least_saving_usd if gain else 0.0,
        high=gain.most_saving_usd if gain else 0.0,
        decision=decision,
        framework=setting.framework,
        assumptions=assumptions,
    )
