"""An agent's window, trigger and floor: as stated, or as its compactions show them."""

from datetime import datetime
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.policy.history import Beside, History
from sawtooth_analysis.advice.policy.window import WindowSource, find_limits, last_stated
from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN, largest, mean
from sawtooth_analysis.options import Options, parse_tokens
from sawtooth_analysis.tables import Tables

# "irregular": compactions happen, but at no one size, as by hand or under a policy that counts messages.
TriggerSource = Literal["stated", "traces", "observed", "irregular", "none"]

_SAME_TRIGGER = 0.03


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """The policy now in force: since `trigger_changed_at`, if it changed."""

    window_tokens: int | None
    window_source: WindowSource
    trigger_tokens: int | None  # as stated, else as observed
    trigger_source: TriggerSource
    observed_trigger_tokens: int | None
    fires_at: int | None  # what is judged and replayed. A stated trigger may fire elsewhere, or not at all.
    fires_late: bool  # after a step has passed the trigger, rather than before one would
    floor_tokens: int | None  # the mean context after the compactions that it set off
    peak_context_tokens: int | None
    trigger_changed_at: datetime | None
    previous_trigger_tokens: int | None
    beside: list[Beside]
    stock_tokens: int | None  # where the framework fires when nothing is set
    highest_tokens: int | None  # the highest trigger that the framework allows
    provider: str | None
    is_set_as_expected: bool  # what was stated, if anything, gives the trigger that the framework should make of it
    other_tasks: dict[str, int | None]  # by id, those that ran under another policy, each with its trigger
    runaway_tasks: list[str] = []  # by id. They say nothing about any policy.

    def in_force(self, tables: Tables) -> Tables:
        return tables.without([*self.other_tasks, *self.runaway_tasks])


def find_policy(
    agent: str, model: str | None, tables: Tables, options: Options, history: History, framework: Framework | None
) -> Policy:
    current, observed = tables.without(history.other_tasks), history.observed_tokens
    peak = largest(current.tasks["peak_context_tokens"])
    limits = find_limits(model, tables, framework, observed, options.window_for(agent, model))
    window = limits.window_tokens

    stated = options.trigger_for(agent)
    told = last_stated(history.fired, "trigger_tokens") or last_stated(current.calls, "trigger_tokens")
    candidates: list[tuple[int | None, TriggerSource]] = [
        (parse_tokens(stated, window) if stated else None, "stated"),
        (told and told[1], "traces"),
        (observed, "observed"),
    ]
    missing: tuple[None, TriggerSource] = None, "irregular" if current.tasks["compactions"].sum() else "none"
    trigger, trigger_source = next((found for found in candidates if found[0]), missing)

    # Users state the trigger as often as what they typed to get it.
    offset = (framework and framework.offset_tokens) or 0
    is_told = trigger_source != "observed"
    meanings = [min(trigger - offset, limits.highest_tokens or trigger), trigger] if trigger and is_told else []
    slack = _slack(current, observed or trigger or 0) if meanings else 0
    fitting = [size for size in meanings if (abs(size - observed) if observed else (peak or 0) - size) <= slack]
    floor = mean(history.fired["tokens_after"])
    return Policy(
        **limits._asdict(),
        trigger_tokens=trigger,
        trigger_source=trigger_source,
        observed_trigger_tokens=observed,
        fires_at=next((size for size in fitting if size > 0), observed),
        fires_late=history.fires_late,
        floor_tokens=None if floor is None else round(floor),
        peak_context_tokens=peak,
        trigger_changed_at=history.changed_at,
        previous_trigger_tokens=history.previous_tokens,
        beside=history.beside,
        is_set_as_expected=bool(fitting or not meanings),
        other_tasks=history.other_tasks,
    )


def _slack(tables: Tables, trigger: int) -> float:
    """No step shows the size that set a compaction off, so an observed trigger may be a step or two out."""
    growth = tables.steps.filter(IS_MAIN).select(growth=pl.col("context_tokens").diff().over(EACH_THREAD))
    usual: float = growth.filter(pl.col("growth") > 0).select(pl.col("growth").mean()).item() or 0
    return max(_SAME_TRIGGER * trigger, min(2 * usual, 0.2 * trigger))
