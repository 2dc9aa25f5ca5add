"""The tables that every figure is drawn from, and the path from stored spans to them."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo

import polars as pl

from sawtooth_analysis import cache, partitions, source, tools
from sawtooth_analysis.calls import find_calls, whole_input
from sawtooth_analysis.columns import THREAD, detach, lighten, timestamp
from sawtooth_analysis.compactions import find_compactions, with_hindsight
from sawtooth_analysis.content import frames as content
from sawtooth_analysis.content.reading import read_content
from sawtooth_analysis.copies import drop_reexports
from sawtooth_analysis.cost import price
from sawtooth_analysis.grouping import group_traces
from sawtooth_analysis.options import Options
from sawtooth_analysis.outcomes import Stated, find_outcomes, find_stated
from sawtooth_analysis.tasks import name_tasks, summarise_tasks
from sawtooth_analysis.threads import after_steps, assign_threads, with_branch
from sawtooth_analysis.tree import place
from sawtooth_ingest.store import Store

# The columns that users see, in order. The frames in `Tables` have more, which may change.
PUBLIC_COLUMNS = {
    "tasks": """task_id agent version model trace_ids conversation_id started_at ended_at running steps llm_calls
        calls_without_usage input_tokens cache_read_tokens cache_write_tokens output_tokens cached_share cost_usd
        compactions tool_calls repeated_tool_calls subagent_runs overflow_errors peak_context_tokens
        final_context_tokens notes success simulated""",
    "steps": """task_id thread step span_id started_at model context_tokens input_tokens cache_read_tokens
        cache_write_tokens output_tokens cost_usd missed_tokens miss_cost_usd miss_cause""",
    "compactions": """task_id thread after_step next_span_id started_at kind evidence tokens_before tokens_after
        freed_tokens cost_usd summariser_cost_usd rewrite_cost_usd pause_seconds payback_steps instruction_kept
        identifiers_kept_share""",
    "tool_calls": "task_id thread step tool repeated failed arguments result_chars span_id started_at",
    "calls": """task_id thread role step span_id trace_id started_at provider model context_tokens input_tokens
        cache_read_tokens cache_write_tokens output_tokens cost_usd failed error_kind error""",
    "composition": """task_id thread step context_tokens system_tokens tool_definition_tokens user_tokens
        assistant_tokens tool_result_tokens summary_tokens stale_tokens content_gap""",
    "survival": """task_id thread compaction after_step kind identifiers_kept_share compounded_share
        first_identifiers_kept_share""",
    "watched": "task_id thread phrase first_step last_seen_step left_at_step back_at_step",
    "orphaned_results": "task_id thread after_step step span_id results failed",
}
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
)
_BILLED = "input_tokens cache_read_tokens cache_write_tokens output_tokens"
_NOT_IN_REPORTS = {
    "calls": f"step span_id trace_id cost_usd dropped_attributes {_BILLED}",
    "steps": f"span_id started_at model asks_tools {_BILLED}",
    "tool_calls": "span_id started_at arguments",
}
_PARTITIONS_AT_ONCE = 2  # one keeps the cores busy while the other is in Python
_BY_TASK = (
    *("calls", "steps", "compactions", "failed_compactions", "tool_calls", "notes_written"),
    *("composition", "survival", "watched", "orphaned_results"),
)


@dataclass(frozen=True)
class Tables:
    """Every frame but `rates` has a `task_id`, and those of threads are sorted by task, thread and step."""

    tasks: pl.DataFrame
    calls: pl.DataFrame
    steps: pl.DataFrame
    compactions: pl.DataFrame
    failed_compactions: pl.DataFrame
    tool_calls: pl.DataFrame
    notes_written: pl.DataFrame  # by the agent, to its memory
    composition: pl.DataFrame  # this and the next three come from captured content
    survival: pl.DataFrame
    watched: pl.DataFrame
    orphaned_results: pl.DataFrame
    rates: pl.DataFrame
    notes: tuple[str, ...]  # for the user

    def where(self, *conditions: pl.Expr) -> "Tables":
        """The tasks that meet the conditions, whole."""
        tasks = self.tasks.filter(*conditions) if conditions else self.tasks
        if len(tasks) == len(self.tasks):
            return self
        kept = pl.col("task_id").is_in(tasks["task_id"].implode())
        return replace(self, tasks=tasks, **{name: getattr(self, name).filter(kept) for name in _BY_TASK})

    def by_agent(self) -> Iterator[tuple[str, str | None, "Tables"]]:
        """The tasks of each agent and main model. Context sizes and prices do not compare across either."""
        keys = self.tasks.select("task_id", "agent", "model")
        # Only row numbers, so that one agent's copy of the frames is held at a time.
        rows = {
            name: getattr(self, name)
            .select("task_id", row=pl.int_range(pl.len()))
            .join(keys, on="task_id", maintain_order="left")
            .select("agent", "model", "row")
            .partition_by("agent", "model", as_dict=True, include_key=False)
            for name in ("tasks", *_BY_TASK)
        }
        for key in keys.select("agent", "model").unique().sort("agent", "model").iter_rows():
            own = {name: getattr(self, name)[found[key]["row"] if key in found else []] for name, found in rows.items()}
            yield key[0], key[1], replace(self, **own)

    def finished(self) -> "Tables":
        return self.where(~pl.col("running"))

    def for_report(self) -> "Tables":
        """The long frames without the columns that no report reads."""
        narrow = {name: getattr(self, name).drop(unread.split()) for name, unread in _NOT_IN_REPORTS.items()}
        return replace(self, **narrow)

    def public(self, name: str, zone: tzinfo = UTC) -> pl.DataFrame:
        frame: pl.DataFrame = getattr(self, name)
        shown = frame.select(PUBLIC_COLUMNS[name].split())
        return shown.with_columns(pl.selectors.datetime().dt.convert_time_zone(str(zone)))


@dataclass(frozen=True)
class Part:
    """What one partition gives. Its tasks have no `success` yet."""

    tables: Tables
    stated: Stated
    spans: int


def load(
    store: Store,
    options: Options,
    *,
    attributes: Sequence[str] = (),
    now: datetime | None = None,
    period: partitions.Period = (None, None),
    for_report: bool = False,
    partition_spans: int = partitions.PARTITION_SPANS,
) -> Tables:
    """Analyse the store. Each of `attributes` becomes a column of `tasks`, named by `source.label`.

    Tasks that ended outside `period` may be left out.
    """
    now = now or datetime.now(UTC)
    wanted = [*attributes_of(options), *attributes]

    def analyse(partition: pl.DataFrame | None) -> Part:
        part = derive(source.read(store, wanted, partition), options, now)
        return replace(part, tables=part.tables.for_report()) if for_report else part

    if not store.exists() or (not any(period) and source.count_spans(store) <= partition_spans):
        return combine([analyse(None)], options)
    traces = partitions.divide(store, options.task_by, period, partition_spans)
    with ThreadPoolExecutor(_PARTITIONS_AT_ONCE) as pool:
        return combine(pool.map(analyse, traces.partition_by("partition") or [traces]), options)


def attributes_of(options: Options) -> list[str]:
    """The attributes that the analysis itself needs."""
    return [options.outcomes.attribute, *({options.task_by} - {"conversation", "trace"})]


def combine(parts: Iterable[Part], options: Options) -> Tables:
    pieces: dict[str, list[pl.DataFrame]] = {name: [] for name in ("tasks", "rates", *_BY_TASK)}
    said, spans = [], 0
    for part in parts:
        said.append(list(map(detach, part.stated)))
        spans += part.spans
        for name, frames in pieces.items():
            frames.append(lighten(detach(getattr(part.tables, name))))
    stated = Stated(*(pl.concat(frames) for frames in zip(*said, strict=True)))
    outcomes, notes = find_outcomes(stated, options.outcomes, has_spans=spans > 0)
    return Tables(
        tasks=pl.concat(pieces["tasks"]).join(outcomes, on="task_id", how="left").sort("started_at", "task_id"),
        rates=pl.concat(pieces["rates"]).unique().sort("above_tokens", "price_id"),
        notes=tuple(notes),
        **{name: _in_task_order(pieces.pop(name)) for name in _BY_TASK},
    )


def _in_task_order(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Empties the list, and sorts a column at a time, so as not to hold the rows twice."""
    if len(frames) == 1:
        return frames.pop()
    rows = pl.concat(frames, rechunk=False)
    frames.clear()
    order = rows.select(pl.arg_sort_by("task_id", maintain_order=True)).to_series()
    columns = []
    for name in rows.columns:
        columns.append(rows.select(name)[order])
        rows = rows.drop(name)
    return pl.concat(columns, how="horizontal")


def derive(recorded: source.Recorded, options: Options, now: datetime) -> Part:
    spans, calls, traces = place_in_tasks(recorded.spans, options.task_by)
    executed = tools.executed(spans)
    calls = with_hindsight(assign_threads(calls, executed))
    names = name_tasks(spans, calls, traces)
    calls = calls.join(names.rename({"agent": "task_agent"}), on="task_id", maintain_order="left")
    calls, rates = price(calls.with_columns(started_at=timestamp("start_ns"), error="error_preview"), options)

    steps = calls.filter(pl.col("step").is_not_null())
    readings = read_content(steps, options.alerts.stale_steps)
    compactions, failures = find_compactions(calls, spans.filter(pl.col("kind") == "compaction"), readings)
    readings = content.as_the_model_saw(readings, compactions)
    compactions = content.with_losses(compactions, readings, steps)
    steps = cache.with_misses(steps, compactions)
    compactions = cache.with_costs(compactions, steps).with_columns(started_at=timestamp("start_ns"))
    tool_calls = tools.tool_calls(executed, steps)
    written = spans.filter(pl.col("kind") == "note")

    idle_since = now - timedelta(minutes=options.idle_minutes)
    tasks = (
        summarise_tasks(names, traces, calls, compactions, tool_calls, idle_since)
        .join(written.group_by("task_id").len("notes"), on="task_id", how="left", maintain_order="left")
        .with_columns(pl.col("notes").fill_null(0).cast(pl.Int64), model=pl.coalesce("model", "any_model"))
    )
    tables = Tables(
        tasks,
        calls.select(_CALL_COLUMNS),
        steps.select(_STEP_COLUMNS),
        compactions,
        failures,
        tool_calls,
        after_steps(written, steps).select(*THREAD, "after_step").sort(pl.all()),
        content.composition(readings, steps),
        content.survival(compactions),
        content.watched(readings, steps, options.watch),
        content.orphaned_results(calls, readings),
        rates,
        notes=(),
    )
    return Part(tables, find_stated(spans, traces, recorded.outcomes, options.outcomes), len(spans))


def place_in_tasks(spans: pl.DataFrame, task_by: str) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The spans, the calls and the traces, each with its `task_id`."""
    spans, reexports = drop_reexports(whole_input(spans))
    spans = place(spans)
    calls = find_calls(spans)
    traces = group_traces(spans, calls, task_by)
    task_ids = traces.select("trace", "task_id", trace_conversation="conversation_id")
    spans = with_branch(spans.join(task_ids, on="trace", maintain_order="left"), calls)
    calls = calls.join(spans.select("row", "task_id", "branch", "is_announced", "trace_conversation"), on="row")
    calls = calls.with_columns(conversation_id=pl.coalesce("conversation_id", "trace_conversation"))
    copies = reexports.join(traces.rename({"trace": "original"}), on="original").with_columns(
        trace_id="trace", is_twin=True
    )
    return spans, calls, pl.concat([traces, copies.select(traces.columns)])
