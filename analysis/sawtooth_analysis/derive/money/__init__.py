"""What the calls, the cache misses, the compactions and the tasks cost, and what disputes that."""

from dataclasses import dataclass

import polars as pl

from sawtooth_analysis.columns import attach, timestamp, with_constants_folded
from sawtooth_analysis.derive.lineage import Lineage
from sawtooth_analysis.derive.money.cache import with_misses
from sawtooth_analysis.derive.money.compactions import with_costs
from sawtooth_analysis.derive.money.cost import price, with_hour_cache
from sawtooth_analysis.derive.money.doubts import find_doubts
from sawtooth_analysis.derive.money.ledger import find_ledger
from sawtooth_analysis.derive.money.shortfall import task_bills
from sawtooth_analysis.derive.requests import Requests
from sawtooth_analysis.options import Options


@dataclass(frozen=True)
class Money:
    calls: pl.DataFrame  # with their rates and costs
    steps: pl.DataFrame  # those of the calls that are steps, with their cache misses and what each added
    tools: pl.DataFrame  # with what their results cost
    ledger: pl.DataFrame
    compactions: pl.DataFrame
    tasks: pl.DataFrame  # with their bills
    doubts: pl.DataFrame
    rates: pl.DataFrame


def count_money(
    requests: Requests, lineage: Lineage, tools: pl.DataFrame, names: pl.DataFrame, options: Options
) -> Money:
    """`names` has each task's `agent`, on which its prices may depend."""
    calls = attach(lineage.calls, names.select("task_id", task_agent="agent"), "task_id")
    calls, rates = price(calls.with_columns(started_at=timestamp("start_ns")), options)
    calls = with_constants_folded(with_hour_cache(calls))
    steps = with_misses(calls.drop_nulls("step") if calls["step"].has_nulls() else calls)
    compactions = with_costs(lineage.cuts, calls, steps)
    doubts = find_doubts(requests, calls, steps)
    if len(doubts):  # an odd span may be in a trace that is no task
        doubts = doubts.join(names, on="task_id", how="semi", maintain_order="left")
    tasks = task_bills(names, requests.stated_runs, calls, compactions, doubts, options)
    ledger, steps, tools = find_ledger(calls, steps, tools)
    return Money(calls, steps, tools, ledger, compactions, tasks, doubts, rates)
