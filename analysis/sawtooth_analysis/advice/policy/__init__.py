"""An agent's window, trigger and floor: as stated, or as its compactions show them."""

from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.policy.triggers import same_trigger
from sawtooth_analysis.advice.policy.window import WindowSource, find_limits, last_stated
from sawtooth_analysis.columns import largest, mean
from sawtooth_analysis.options import Options, parse_tokens
from sawtooth_analysis.tables import Tables

# "irregular": compactions happen, but at no one size, as by hand or under a policy that counts messages.
TriggerSource = Literal["stated", "traces", "observed", "irregular", "none"]


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    window_tokens: int | None
    window_source: WindowSource
    trigger_tokens: int | None  # as stated, else as observed
    trigger_source: TriggerSource
    observed_trigger_tokens: int | None
    fires_at: int | None  # what is judged and replayed. A stated trigger may fire elsewhere, or not at all.
    fires_late: bool  # after a step has passed the trigger, rather than before one would
    floor_tokens: int | None  # the mean context after the compactions that it set off
    peak_context_tokens: int | None
    stock_tokens: int | None  # where the framework fires when nothing is set
    highest_tokens: int | None  # the highest trigger that the framework allows
    provider: str | None
    is_set_as_expected: bool  # what was stated, if anything, gives the trigger that the framework should make of it


def find_policy(
    tables: Tables,
    of_model: Tables,
    fitted: tuple[int | None, bool],
    fired: pl.DataFrame,
    options: Options,
    framework: Framework | None,
) -> Policy:
    """Of tasks on one model under one trigger: as `fitted` by `Triggers.size`, with the compactions that it `fired`.

    All the tasks `of_model` are evidence of its window.
    """
    agent, model = tables.tasks["agent", "model"].row(0)
    (observed, fires_late), peak = fitted, largest(tables.tasks["peak_context_tokens"])
    limits = find_limits(model, of_model, framework, observed, options.window_for(agent, model))
    if fired.is_empty() and observed and same_trigger(observed, limits.stock_tokens):
        observed = limits.stock_tokens  # it was seen on another model, or under an older release

    stated = options.trigger_for(agent)
    told = last_stated(fired, "trigger_tokens") or last_stated(tables.calls, "trigger_tokens")
    candidates: list[tuple[int | None, TriggerSource]] = [
        (parse_tokens(stated, limits.window_tokens) if stated else None, "stated"),
        (told and told[1], "traces"),
        (observed, "observed"),
    ]
    missing: tuple[None, TriggerSource] = None, "irregular" if tables.tasks["compactions"].sum() else "none"
    trigger, trigger_source = next((found for found in candidates if found[0]), missing)

    # Users state the trigger as often as what they typed to get it.
    offset = (framework and framework.offset_tokens) or 0
    is_told = trigger_source != "observed"
    meanings = [min(trigger - offset, limits.highest_tokens or trigger), trigger] if trigger and is_told else []
    fitting = [size for size in meanings if size > 0 and same_trigger(size, observed or max(size, peak or 0))]
    floor = mean(fired["tokens_after"])
    return Policy(
        **limits._asdict(),
        trigger_tokens=trigger,
        trigger_source=trigger_source,
        observed_trigger_tokens=observed,
        fires_at=min(fitting, key=lambda size: abs(size - (observed or 0)), default=observed),
        fires_late=fires_late,
        floor_tokens=None if floor is None else round(floor),
        peak_context_tokens=peak,
        is_set_as_expected=bool(fitting or not meanings),
    )
