"""From a store to its tables, a partition at a time."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain

import polars as pl

from sawtooth_analysis.columns import label, with_constants_folded
from sawtooth_analysis.derive import Part, attributes_of
from sawtooth_analysis.derive.outcomes import Stated, are_clear, find_outcomes
from sawtooth_analysis.derive.tables.content import with_phrases
from sawtooth_analysis.derive.tables.tasks import with_running
from sawtooth_analysis.loading import partitions, source
from sawtooth_analysis.loading.cache import Cache, is_worthwhile
from sawtooth_analysis.loading.hashed_ids import as_stored
from sawtooth_analysis.loading.parts import Parts
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import BY_TASK, Tables, UnknownTaskKey
from sawtooth_ingest.store import Store

_PARTITIONS_AT_ONCE = 2  # one keeps the cores busy while the other is in Python


def load(
    store: Store,
    options: Options,
    *,
    attributes: Sequence[str] = (),
    now: datetime | None = None,
    period: partitions.Period = (None, None),
    for_report: bool = False,
    cached: bool = True,
    partition_spans: int = partitions.PARTITION_SPANS,
) -> Tables:
    """Analyse the store. Each of `attributes` becomes a column of `tasks`, named by `columns.label`.

    Tasks that ended outside `period` may be left out.
    """
    now = now or datetime.now(UTC)
    wanted = [*attributes_of(options), *attributes]

    spans = source.count_spans(store) if store.exists() else 0
    with Cache(store) if cached and is_worthwhile(spans) else nullcontext() as cache:
        parts = Parts(store, cache, wanted, source.usual_sizes(store), options.for_tables(), for_report)
        from_files = source.stored_outcomes(store)
        needs_partitions = cache or any(period) or spans > partition_spans
        if not (spans and needs_partitions):
            tables = combine(parts.of(None), from_files, options, now)
        else:
            traces = parts.with_versions(partitions.divide(store, options.task_by, period, partition_spans))
            # The latest is the likeliest to have changed, and is derived while the others are read back.
            latest_first = traces.sort("partition", descending=True).partition_by("partition") or [traces]
            with ThreadPoolExecutor(_PARTITIONS_AT_ONCE) as pool:
                tables = combine(chain.from_iterable(pool.map(parts.of, latest_first)), from_files, options, now)
        if cached:  # a small store caches no tables, but still has conclusions to trim
            (cache or Cache(store)).trim()
    return tables


def load_selected(
    store: Store,
    selection: Selection,
    options: Options,
    now: datetime,
    *,
    attributes: Sequence[str] = (),
    for_report: bool = False,
    cached: bool = True,
) -> Tables:
    """At least the tasks of the selected period and the one before.

    The messages about an empty selection and about unclear outcomes speak of the whole store, and need it all.
    """
    analyse = partial(load, store, options, attributes=attributes, now=now, for_report=for_report, cached=cached)
    if (selection.since or selection.until) and store.exists():
        values = source.outcome_values(store, options.outcomes.attribute, options.outcomes.evaluation)
        if all(are_clear(own, options.outcomes.pass_mark) for own in values):
            tables = analyse(period=((selection.before(now) or selection).since, selection.until))
            if len(selection.apply(tables).tasks) and not tables.notes:
                return tables
    return analyse()


def combine(parts: Iterable[Part], from_files: pl.DataFrame, options: Options, now: datetime) -> Tables:
    """Join the parts, and apply what `derive` leaves out: outcomes, the clock and the text of watched phrases."""
    pieces: dict[str, list[pl.DataFrame]] = {name: [] for name in ("tasks", "rates", *BY_TASK)}
    said, has_spans = [], False
    for part in parts:
        said.append(part.stated)
        has_spans |= len(part.traces) > 0
        for name, frames in pieces.items():
            frames.append(with_constants_folded(getattr(part.tables, name)))
    stated = Stated(*(pl.concat(frames) for frames in zip(*said, strict=True)))
    outcomes, notes = find_outcomes(stated, as_stored(from_files, stated.ids), options.outcomes, has_spans=has_spans)
    tasks = pl.concat(pieces["tasks"]).join(outcomes, on="task_id", how="left")
    if (key := label(options.task_by)) in tasks and options.task_by in attributes_of(options) and len(tasks):
        notes += [] if tasks[key].count() else [UnknownTaskKey(options.task_by)]
    pieces["watched"] = [with_phrases(pl.concat(pieces["watched"]), options.watch)]
    rows = {name: _in_task_order(pieces.pop(name)) for name in BY_TASK}
    in_use = pl.concat([rows["steps"]["price_id"].unique(), rows["compactions"]["summariser_price_id"]])
    rates = pl.concat(pieces["rates"]).filter(pl.col("price_id").is_in(in_use.implode()))
    return Tables(
        tasks=with_running(tasks, now - timedelta(minutes=options.idle_minutes)).sort("started_at", "task_id"),
        rates=rates.unique().sort("above_tokens", "price_id"),
        notes=tuple(notes),
        **rows,
    )


def _in_task_order(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Empties the list, and sorts a column at a time, so as not to hold the rows twice."""
    if len(frames) == 1 or not any(map(len, frames)):
        return frames.pop()
    rows = pl.concat(frames, rechunk=False)
    frames.clear()
    runs = rows["task_id"].rle().struct.unnest().with_columns(end=pl.col("len").cum_sum()).sort("value", "end")
    order = runs.select(pl.int_ranges(pl.col("end") - pl.col("len"), "end", dtype=pl.UInt32).explode()).to_series()
    columns = []
    for name in rows.columns:
        columns.append(rows.select(name).rechunk()[order])
        rows = rows.drop(name)
    return pl.concat(columns, how="horizontal")
