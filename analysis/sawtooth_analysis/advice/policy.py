"""An agent's window, trigger and floor: as stated, or as its compactions show them."""

from datetime import datetime
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.triggers import last_change, last_release_with_change, observe, set_off
from sawtooth_analysis.columns import IS_MAIN
from sawtooth_analysis.options import Options, parse_tokens
from sawtooth_analysis.prices import listed_window
from sawtooth_analysis.tables import Tables

WindowSource = Literal["stated", "traces", "price list", "disproved", "unknown"]
# "irregular": compactions happen, but at no one size, as under a policy that counts messages.
TriggerSource = Literal["stated", "traces", "observed", "irregular", "none"]

_SAME_TRIGGER = 0.1


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """The policy now in force: since `trigger_changed_at`, if it changed."""

    window_tokens: int | None
    window_source: WindowSource
    trigger_tokens: int | None
    trigger_source: TriggerSource
    observed_trigger_tokens: int | None
    fires_at: int | None  # the trigger, or the observed one where a framework's own count of tokens is far off
    fires_late: bool  # after a step has passed the trigger, rather than before one would
    floor_tokens: int | None
    peak_context_tokens: int | None
    trigger_changed_at: datetime | None
    previous_trigger_tokens: int | None

    def in_force(self, tables: Tables) -> Tables:
        return _since(tables, self.trigger_changed_at)


def find_policy(agent: str, model: str | None, tables: Tables, options: Options) -> Policy:
    changed_at, previous = last_change(tables)
    if released := last_release_with_change(_since(tables, changed_at)):
        changed_at, previous = released
    current = _since(tables, changed_at)
    window, window_source = _window(agent, model, tables, options)
    fired = set_off(current)
    observed, fires_late = observe(fired)
    stated = options.trigger_for(agent)
    telling = current.calls.drop_nulls("trigger_tokens").filter(IS_MAIN).sort("started_at")
    told = [frame["trigger_tokens"].drop_nulls() for frame in (fired, telling)]
    candidates: list[tuple[int | None, TriggerSource]] = [
        (parse_tokens(stated, window) if stated else None, "stated"),
        (next((values[-1] for values in told if len(values)), None), "traces"),
        (observed, "observed"),
    ]
    missing: tuple[None, TriggerSource] = None, "irregular" if len(fired) else "none"
    trigger, trigger_source = next((found for found in candidates if found[0]), missing)
    floor = fired.select(pl.col("tokens_after").median()).item()
    return Policy(
        window_tokens=window,
        window_source=window_source,
        trigger_tokens=trigger,
        trigger_source=trigger_source,
        observed_trigger_tokens=observed,
        fires_at=observed if observed and not _agree(trigger, observed, current) else trigger,
        fires_late=fires_late,
        floor_tokens=floor and round(floor),
        peak_context_tokens=current.tasks.select(pl.col("peak_context_tokens").max()).item(),
        trigger_changed_at=changed_at,
        previous_trigger_tokens=previous,
    )


def _agree(trigger: int | None, observed: int, tables: Tables) -> bool:
    """No step shows the size that set a compaction off, so an observed trigger may be a step or two out."""
    growth = tables.steps.filter(IS_MAIN).select(pl.col("context_tokens").diff().over("task_id").alias("growth"))
    usual = growth.filter(pl.col("growth") > 0).select(pl.col("growth").mean()).item() or 0
    return trigger is not None and abs(observed - trigger) <= max(_SAME_TRIGGER * trigger, 2 * usual)


def _since(tables: Tables, time: datetime | None) -> Tables:
    return tables.where(pl.col("started_at") >= time) if time else tables


def _window(agent: str, model: str | None, tables: Tables, options: Options) -> tuple[int | None, WindowSource]:
    if stated := options.window_for(agent, model):
        return stated, "stated"
    own = pl.col("model").eq_missing(model)
    # A failed call names only the model that was asked for, which may be spelt otherwise.
    calls = tables.calls.filter(IS_MAIN, own | ((pl.col("role") == "step") & pl.col("failed"))).sort("started_at")
    told = pl.concat(
        frame.select("started_at", "window_tokens") for frame in (calls, tables.compactions.filter(IS_MAIN))
    )
    told = told.drop_nulls().sort("started_at")
    passed = calls.filter(~pl.col("failed"))
    if len(told):
        since, window = told.row(-1)
        if not (passed.filter(pl.col("started_at") > since)["context_tokens"] > window).any():
            return window, "traces"
    listed = listed_window(calls.select(pl.col("provider").drop_nulls().last()).item(), model)
    if listed is None:
        return None, "unknown"
    return (None, "disproved") if (passed["context_tokens"] > listed).any() else (listed, "price list")
