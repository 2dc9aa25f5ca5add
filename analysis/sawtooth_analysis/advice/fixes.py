"""What to change to pay less. Each fix is priced on top of the ones before, so that no dollar is promised twice."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.decision import Decision, is_worth_the_trouble
from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.replay.changes import HOUR_SECONDS, has_lifetimes, lifetime_today, result_sizes
from sawtooth_analysis.advice.replay.engine import UNREACHED, Change
from sawtooth_analysis.advice.replay.predict import Prediction
from sawtooth_analysis.advice.sharing import SharedSetting
from sawtooth_analysis.columns import IDLE_SECONDS

Kind = Literal["trigger", "cache_ttl", "cap_tool_results"]

_CAPS = (5_000, 10_000, 20_000, 50_000)
_FEW_RESULTS = 0.05
_WORTH_FIXING = 0.03  # of the bill that the trigger leaves


class Outsized(msgspec.Struct, frozen=True):
    """The few tool results that make up most of the tokens, and so of what results cost to send and carry."""

    cap_tokens: int
    tool: str | None  # that returned the most of them
    results: int
    all_results: int
    share: float
    are_sizes_inferred: bool


class Fix(msgspec.Struct, frozen=True, kw_only=True):
    fix: Kind
    agent: str
    saving_usd: float
    low: float
    high: float
    usd_per_month: float | None
    decision: Decision
    framework: Framework | None
    after: list[Kind]  # the fixes that it is priced on top of
    cache_seconds: int | None = None
    outsized: Outsized | None = None


def find_fixes(setting: SharedSetting, decision: Decision) -> Iterator[Fix]:
    """There are none while success is in question, or a trial would be disturbed."""
    advice = decision.advice
    if decision.action not in ("set_trigger", "keep") or advice.lack or not advice.actual_cost_usd:
        return
    leader, made = setting.leader, list[Kind]()

    def fix(kind: Kind, gains: list[Prediction], **what: object) -> Fix:
        saving = sum(gain.saving_usd for gain in gains)
        found = Fix(
            fix=kind,
            agent=leader.name,
            saving_usd=saving,
            low=sum(gain.least_saving_usd for gain in gains),
            high=sum(gain.most_saving_usd for gain in gains),
            usd_per_month=decision.per_month(saving),
            decision=decision,
            framework=leader.framework,
            after=list(made),
        )
        return msgspec.structs.replace(found, **what)

    trigger, change = leader.policy.fires_at, Change()
    if (choice := decision.choice) and choice.prediction:
        trigger = choice.trigger_tokens
        if choice.prediction.saving_usd > 0:
            yield fix("trigger", [choice.prediction])
        made.append("trigger")

    def gains(changed: Change) -> list[Prediction]:
        pairs = ((agent, setting.replay(agent, change), setting.replay(agent, changed)) for agent in setting.current)
        return [
            after.gain_over(
                before, setting.trigger_on(agent, trigger) if trigger else agent.policy.fires_at or UNREACHED
            )
            for agent, before, after in pairs
            if before and after
        ]

    least_usd = _WORTH_FIXING * (advice.actual_cost_usd - (decision.saving_usd or 0))

    def pays(found: Fix) -> bool:
        is_clear = found.saving_usd >= least_usd and found.low > 0
        return is_clear and is_worth_the_trouble(found.saving_usd, setting, decision)

    if leader.work is not None and has_lifetimes(leader.work, leader.tables.rates):
        other = IDLE_SECONDS if lifetime_today(leader.work, leader.tables.tasks) == HOUR_SECONDS else HOUR_SECONDS
        found = fix("cache_ttl", gains(Change(cache_seconds=other)), cache_seconds=other)
        if pays(found):
            yield found
            change = Change(cache_seconds=other)
            made.append("cache_ttl")
    if outsized := _outsized(pl.concat(result_sizes(agent.tool_calls) for agent in setting.current)):
        found = fix("cap_tool_results", gains(replace(change, cap_tokens=outsized.cap_tokens)), outsized=outsized)
        if pays(found):
            yield found


def _outsized(results: pl.DataFrame) -> Outsized | None:
    """A cap changes what the agent can know, so it is offered only where it would touch few results."""
    cap = next((cap for cap in _CAPS if (results["size"] > cap).sum() <= _FEW_RESULTS * len(results)), None)
    large = results.filter(pl.col("size") > (cap or float("inf")))
    size, total = (float(rows["size"].sum()) for rows in (large, results))
    if cap is None or size <= total / 2:
        return None
    tools = large.group_by("tool").agg(pl.col("size").sum()).sort("size", "tool")
    return Outsized(cap, tools["tool"][-1], len(large), len(results), size / total, large["result_chars"].has_nulls())
