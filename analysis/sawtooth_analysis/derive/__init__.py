"""From the spans of one partition to its tables.

The result is cached under a digest of the arguments. So nothing here looks at the clock or at files of outcomes, which
`loading.combine` applies afterwards.
"""

from dataclasses import dataclass

import polars as pl

from sawtooth_analysis.columns import THREAD, attach, timestamp, with_constants_folded
from sawtooth_analysis.derive import bill, cache, shortfall, tools
from sawtooth_analysis.derive.calls import find_calls, whole_input
from sawtooth_analysis.derive.compactions import find_compactions, with_hindsight
from sawtooth_analysis.derive.content import frames as content
from sawtooth_analysis.derive.content.reading import read_content
from sawtooth_analysis.derive.copies import drop_doubles, drop_reexports, drop_replays, reconcile_transcripts
from sawtooth_analysis.derive.cost import price
from sawtooth_analysis.derive.grouping import group_traces
from sawtooth_analysis.derive.messages import gather_messages
from sawtooth_analysis.derive.outcomes import Stated, find_stated
from sawtooth_analysis.derive.plausibility import believe
from sawtooth_analysis.derive.tasks import name_tasks, summarise_tasks, with_main_model
from sawtooth_analysis.derive.threads import after_steps, assign_threads, with_branch
from sawtooth_analysis.derive.tree import place
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import PUBLIC_COLUMNS, Tables

_CALL_COLUMNS = (
    *PUBLIC_COLUMNS["calls"].split(),
    *("after_step", "emitter", "scope", "dropped_attributes", "window_tokens", "trigger_tokens"),
)
_STEP_COLUMNS = (
    *PUBLIC_COLUMNS["steps"].split(),
    *(
        "context_read_tokens",
        "context_write_tokens",
        "cache_write_1h_tokens",
        "reply_tokens",
        "compaction_cost_usd",
    ),
    *("price_id", "input_rate", "cache_read_rate", "idle_seconds", "follows_compaction", "asks_tools"),
    "extends_step",
)


@dataclass(frozen=True)
class Part:
    """What one partition gives. Its tasks have no `success` or `running` yet, and its phrases are hashes."""

    tables: Tables
    stated: Stated
    spans: int


def attributes_of(options: Options) -> list[str]:
    """The attributes that the analysis itself needs."""
    return [options.outcomes.attribute, *({options.task_by} - {"conversation", "trace"})]


def derive(stored: pl.DataFrame, usual: pl.DataFrame, options: Options) -> Part:
    """Each attribute that was asked for is a text column of the `stored` spans, named by `label`."""
    spans, calls, traces = place_in_tasks(stored, options.task_by)
    executed = tools.executed(spans)
    calls = with_hindsight(assign_threads(_with_settings(bill.settle_counts(calls, spans), spans), executed))
    names = name_tasks(spans, calls, traces)
    calls = attach(calls, names.select("task_id", task_agent="agent"), "task_id").drop_nulls("task_agent")
    calls, rates = price(calls.with_columns(started_at=timestamp("start_ns"), error="error_preview"), options)
    calls = with_constants_folded(bill.settle_costs(calls))

    readings = read_content(calls.filter(pl.col("step").is_not_null()), options.alerts.stale_steps)
    compactions, failures, steps = find_compactions(calls, spans, readings, usual)
    calls = calls.update(steps.select("row", "context_tokens"), on="row", include_nulls=True)
    readings = content.as_the_model_saw(readings, compactions)
    compactions = content.with_losses(compactions, readings, steps)
    steps = cache.with_misses(steps, compactions)
    compactions = cache.with_costs(compactions, steps).with_columns(started_at=timestamp("start_ns"))
    tool_calls = tools.weigh(tools.tool_calls(executed, steps), steps)
    written = spans.filter(pl.col("kind") == "note")
    doubts = bill.find_doubts(spans, calls, steps, traces).join(names, on="task_id", how="semi", maintain_order="left")

    tasks = (
        summarise_tasks(names, traces, calls, compactions, tool_calls)
        .pipe(shortfall.with_costs, spans, calls, compactions, doubts, options)
        .join(written.group_by("task_id").len("notes"), on="task_id", how="left", maintain_order="left")
        .with_columns(pl.col("notes").fill_null(0).cast(pl.Int64), model=pl.coalesce("model", "any_model"))
    )
    tables = Tables(
        tasks,
        with_main_model(calls.select(_CALL_COLUMNS), tasks),
        tools.with_results(steps.select(_STEP_COLUMNS), tool_calls),
        compactions,
        failures,
        tool_calls,
        after_steps(written, steps).select(*THREAD, "after_step").sort(pl.all()),
        content.composition(readings, steps),
        content.survival(compactions),
        content.watched(readings, steps),
        content.orphaned_results(calls, readings),
        doubts,
        rates,
        notes=(),
    )
    return Part(tables, find_stated(spans, traces, options.outcomes), len(spans))


def _with_settings(calls: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """What an agent states as it starts a conversation holds until it starts that conversation again."""
    by, columns = ("task_id", "conversation_id"), ("trigger_tokens", "window_tokens")
    settings = spans.filter(kind="settings").sort("start_ns", "row").select(*by, "start_ns", *columns)
    if settings.is_empty():
        return calls
    starts = calls.select(*by, "start_ns", "row").sort("start_ns")
    stated = starts.join_asof(settings, on="start_ns", by=by, check_sortedness=False)
    return calls.update(stated.select("row", *columns), on="row")


def place_in_tasks(spans: pl.DataFrame, task_by: str) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The spans, the calls and the traces, each with its `task_id`."""
    spans, reexports = drop_reexports(reconcile_transcripts(whole_input(believe(spans))))
    spans = with_constants_folded(place(gather_messages(drop_replays(drop_doubles(spans)))))
    calls = find_calls(spans)
    traces = group_traces(spans, calls, task_by)
    task_ids = traces.select("trace", "task_id", trace_conversation="conversation_id")
    spans = with_branch(attach(spans, task_ids, "trace"), calls)
    calls = attach(calls, spans.select("row", "task_id", "branch", "is_announced", "trace_conversation"), "row")
    calls = calls.with_columns(conversation_id=pl.coalesce("conversation_id", "trace_conversation"))
    copies = reexports.join(traces.rename({"trace": "original"}), on="original").with_columns(
        trace_id="trace", is_twin=True
    )
    return spans, calls, pl.concat([traces, copies.select(traces.columns)])
