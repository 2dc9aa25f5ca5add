"""Remove old tasks from the store, whole: half a task would give wrong figures."""

from datetime import UTC, datetime, timedelta

import msgspec
import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT, timestamp, with_texts_copied
from sawtooth_analysis.derive import attributes_of, place_in_tasks
from sawtooth_analysis.loading import cache, partitions, source
from sawtooth_analysis.options import Options
from sawtooth_ingest.clocks import EARLIEST
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.store import Store

_IDS = ("trace_id", "span_id")


class Pruned(msgspec.Struct, frozen=True):
    before: datetime
    spans: int = 0
    tasks: int = 0
    of_tasks: int = 0
    store_bytes: tuple[int, int] | None = None  # before and after; None in a dry run
    undated: int = 0  # tasks that were kept because their clock was wrong


def prune(
    store: Store,
    options: Options,
    before: datetime,
    now: datetime,
    *,
    dry_run: bool = False,
    partition_spans: int = partitions.PARTITION_SPANS,
) -> Pruned:
    """Removes the tasks, and the traces that are no task, last active before the time."""
    if before >= now:
        raise InputError(
            f"{before:%Y-%m-%d %H:%M} is not in the past, so every task would go. Nothing was removed. "
            "Check the date, or to start afresh delete the store's folder."
        )
    traces = partitions.divide(store, options.task_by, size=partition_spans)
    stored = (source.read(store, attributes_of(options), part) for part in traces.partition_by("partition"))
    found = [_find_old(spans, options, before, now) for spans in stored]
    if not found:
        return Pruned(before)
    doomed, tasks = (pl.concat(frames) for frames in zip(*found, strict=True))
    size = store.size_bytes()
    if not dry_run and len(doomed):
        with cache.cleared(store):
            store.remove(doomed.drop("is_original").to_arrow(), doomed.filter("is_original").to_arrow())
    sizes = None if dry_run else (size, store.size_bytes())
    return Pruned(before, len(doomed), int(tasks["is_old"].sum()), len(tasks), sizes, int(tasks["is_undated"].sum()))


def _find_old(
    stored: pl.DataFrame, options: Options, before: datetime, now: datetime
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ids of the spans to remove, and for each task whether it `is_old` or `is_undated`.

    A span `is_original` if a resumed session could repeat it.
    """
    spans, calls, traces = place_in_tasks(stored, options.task_by)
    ended = timestamp("end_ns").max().over("task_id")
    may_go_on = (~pl.col("has_root").all() | (pl.len() > 1)).over("task_id")
    may_be_running = may_go_on & (ended > now - timedelta(minutes=options.idle_minutes))
    is_undated = (ended < EARLIEST) & (before.date() > EARLIEST.date())
    old = traces.filter(ended < before.astimezone(UTC), ~may_be_running, ~is_undated)
    is_old = pl.col("trace").is_in(old["trace"].implode())
    originals = spans.filter(is_old, FROM_TRANSCRIPT).select(_IDS).with_columns(is_original=True)
    doomed = stored.filter(is_old).select(_IDS)
    if len(doomed):
        doomed = pl.concat([doomed, _copies_of_the_old(stored.filter(~is_old), spans, options)])
    tasks = pl.concat([calls.select("task_id"), spans.filter(kind="tool").select("task_id")]).unique()
    return (
        with_texts_copied(
            doomed.join(originals, on=_IDS, how="left").with_columns(pl.col("is_original").fill_null(False))
        ),
        tasks.select(
            is_old=pl.col("task_id").is_in(old["task_id"].implode()),
            is_undated=pl.col("task_id").is_in(traces.filter(is_undated)["task_id"].implode()),
        ),
    )


def _copies_of_the_old(kept: pl.DataFrame, counted: pl.DataFrame, options: Options) -> pl.DataFrame:
    """The spans that would begin to count once the old ones were gone, as in a session resumed under a new id."""
    copies = kept.select(_IDS).clear()
    # Of several copies of a span, only one counts at a time.
    while len(kept.join(counted.select(_IDS), on=_IDS, how="anti")):
        revealed = place_in_tasks(kept, options.task_by)[0].select(_IDS).join(counted.select(_IDS), on=_IDS, how="anti")
        if revealed.is_empty():
            break
        copies, kept = pl.concat([copies, revealed]), kept.join(revealed, on=_IDS, how="anti")
    return copies
