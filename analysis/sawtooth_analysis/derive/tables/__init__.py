"""The tables that every figure is drawn from, put together from what the stages before have found."""

import polars as pl

from sawtooth_analysis.derive.lineage import Lineage
from sawtooth_analysis.derive.money import Money
from sawtooth_analysis.derive.tables.content import content_tables
from sawtooth_analysis.derive.tables.tasks import summarise_tasks, with_main_model
from sawtooth_analysis.tables import ADDED, PUBLIC_COLUMNS, Tables

_CALLS = f"""{PUBLIC_COLUMNS["calls"]} after_step emitter scope dropped_attributes window_tokens trigger_tokens
    is_set_aside""".split()
_STEPS = f"""{PUBLIC_COLUMNS["steps"]} context_read_tokens context_write_tokens cache_write_1h_tokens reply_tokens
    compaction_cost_usd price_id input_rate cache_read_rate idle_seconds follows_compaction asks_tools extends_step
    relation uses_cache results repeats opening_tokens kept {" ".join(ADDED)}""".split()


def make_tables(lineage: Lineage, money: Money) -> Tables:
    tasks = summarise_tasks(money.tasks, money.calls, money.compactions, money.tools, lineage.notes)
    return Tables(
        tasks=tasks,
        calls=with_main_model(money.calls.with_columns(error=pl.col("error_preview"))[_CALLS], tasks),
        steps=money.steps[_STEPS],
        failed_compactions=lineage.failures,
        tool_calls=money.tools,
        ledger=money.ledger,
        notes_written=lineage.notes,
        doubts=money.doubts,
        rates=money.rates,
        notes=(),
        **content_tables(lineage.readings, money.calls, money.steps, money.compactions),
    )
