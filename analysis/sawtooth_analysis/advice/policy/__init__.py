"""An agent's window, trigger and floor: as stated, or as its compactions show them."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.policy.history import Beside, History
from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN
from sawtooth_analysis.options import Options, parse_tokens
from sawtooth_analysis.prices import listed_window
from sawtooth_analysis.tables import Tables

WindowSource = Literal["stated", "traces", "framework", "price list", "disproved", "unknown"]
# "irregular": compactions happen, but at no one size, as by hand or under a policy that counts messages.
TriggerSource = Literal["stated", "traces", "observed", "irregular", "none"]

_SAME_TRIGGER = 0.03
_INPUT_LIMITS = {400_000: 272_000}  # OpenAI lists this window with the room for output in it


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
    stock_tokens: int | None  # the framework's own trigger, which no setting raises
    is_set_as_expected: bool  # what was stated, if anything, gives the trigger that the framework should make of it
    other_tasks: dict[str, int | None]  # by id, those that ran under another policy, each with its trigger
    runaway_tasks: list[str] = []  # by id. They say nothing about any policy.

    def in_force(self, tables: Tables) -> Tables:
        return _without(tables, [*self.other_tasks, *self.runaway_tasks])


def find_policy(
    agent: str, model: str | None, tables: Tables, options: Options, history: History, framework: Framework | None
) -> Policy:
    current, observed = _without(tables, history.other_tasks), history.observed_tokens
    peak = current.tasks.select(pl.col("peak_context_tokens").max()).item()
    stated_window = options.window_for(agent, model)
    window, window_source = (stated_window, "stated") if stated_window else _window(model, tables, framework, observed)
    stock = round(framework.stock(window)) if framework and framework.stock and window else None

    stated = options.trigger_for(agent)
    telling = current.calls.drop_nulls("trigger_tokens").filter(IS_MAIN).sort("started_at")
    told = [frame["trigger_tokens"].drop_nulls() for frame in (history.fired.sort("started_at"), telling)]
    candidates: list[tuple[int | None, TriggerSource]] = [
        (parse_tokens(stated, window) if stated else None, "stated"),
        (next((values[-1] for values in told if len(values)), None), "traces"),
        (observed, "observed"),
    ]
    missing: tuple[None, TriggerSource] = None, "irregular" if len(current.compactions.filter(IS_MAIN)) else "none"
    trigger, trigger_source = next((found for found in candidates if found[0]), missing)

    # Users state the trigger as often as what they typed to get it.
    offset = (framework and framework.offset_tokens) or 0
    meanings = [min(trigger - offset, stock or trigger), trigger] if trigger and trigger_source != "observed" else []
    slack = _slack(current, observed or trigger or 0) if meanings else 0
    fitting = [size for size in meanings if (abs(size - observed) if observed else (peak or 0) - size) <= slack]
    floor = history.fired.select(pl.col("tokens_after").mean()).item()
    return Policy(
        window_tokens=window,
        window_source=window_source,
        trigger_tokens=trigger,
        trigger_source=trigger_source,
        observed_trigger_tokens=observed,
        fires_at=next((size for size in fitting if size > 0), observed),
        fires_late=history.fires_late,
        floor_tokens=floor and round(floor),
        peak_context_tokens=peak,
        trigger_changed_at=history.changed_at,
        previous_trigger_tokens=history.previous_tokens,
        beside=history.beside,
        stock_tokens=stock,
        is_set_as_expected=bool(fitting or not meanings),
        other_tasks=history.other_tasks,
    )


def _slack(tables: Tables, trigger: int) -> float:
    """No step shows the size that set a compaction off, so an observed trigger may be a step or two out."""
    growth = tables.steps.filter(IS_MAIN).select(growth=pl.col("context_tokens").diff().over(EACH_THREAD))
    usual: float = growth.filter(pl.col("growth") > 0).select(pl.col("growth").mean()).item() or 0
    return max(_SAME_TRIGGER * trigger, min(2 * usual, 0.2 * trigger))


def _without(tables: Tables, task_ids: Collection[str]) -> Tables:
    return tables.where(~pl.col("task_id").is_in(list(task_ids))) if task_ids else tables


def _window(
    model: str | None, tables: Tables, framework: Framework | None, trigger: int | None
) -> tuple[int | None, WindowSource]:
    """The first that no context disproves: the one that the traces state, the framework's, the model's input limit."""
    # A failed call names only the model that was asked for, which may lack the date. A fallback is another model.
    is_own = pl.col("model").eq_missing(model) | (
        pl.col("failed") & pl.lit(model, pl.String).str.starts_with(pl.col("model")).fill_null(True)
    )
    calls = tables.calls.filter(IS_MAIN, is_own).sort("started_at")
    passed = calls.filter(~pl.col("failed"))
    told = pl.concat(
        frame.select("started_at", "window_tokens") for frame in (calls, tables.compactions.filter(IS_MAIN))
    )
    if len(told := told.drop_nulls().sort("started_at")):
        since, window = told.row(-1)
        if not (passed.filter(pl.col("started_at") > since)["context_tokens"] > window).any():
            return window, "traces"

    peak = passed.select(pl.col("context_tokens").max()).item() or 0
    listed = listed_window(calls.select(pl.col("provider").drop_nulls().last()).item(), model)
    listed = listed and _INPUT_LIMITS.get(listed, listed)
    own = framework.window(model, listed, trigger) if framework else None
    if own and peak <= own:
        return own, "framework"
    if listed is None:
        return None, "unknown"
    return (listed, "price list") if peak <= listed else (None, "disproved")
