"""Remove old tasks from the store, whole: half a task would give wrong figures."""

from datetime import UTC, datetime, timedelta

import msgspec
import polars as pl

from sawtooth_analysis.columns import timestamp, with_texts_copied
from sawtooth_analysis.derive import attributes_of, place_in_tasks
from sawtooth_analysis.loading import cache, partitions, source
from sawtooth_analysis.options import Options
from sawtooth_ingest.store import Store


class Pruned(msgspec.Struct, frozen=True):
    before: datetime
    spans: int = 0
    tasks: int = 0
    of_tasks: int = 0
    store_bytes: tuple[int, int] | None = None  # before and after; None in a dry run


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
    traces = partitions.divide(store, options.task_by, size=partition_spans)
    stored = (source.read(store, attributes_of(options), part) for part in traces.partition_by("partition"))
    found = [_find_old(spans, options, before, now) for spans in stored]
    if all(spans.is_empty() for spans, _ in found):
        return Pruned(before)
    doomed, tasks = (pl.concat(frames) for frames in zip(*found, strict=True))
    size = store.size_bytes()
    if not dry_run:
        with cache.cleared(store):
            store.remove(doomed.to_arrow())
    sizes = None if dry_run else (size, store.size_bytes())
    return Pruned(before, len(doomed), int(tasks["is_old"].sum()), len(tasks), sizes)


def _find_old(
    stored: pl.DataFrame, options: Options, before: datetime, now: datetime
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ids of the spans to remove, and for each task whether it `is_old`."""
    spans, calls, traces = place_in_tasks(stored, options.task_by)
    ended = timestamp("end_ns").max().over("task_id")
    may_be_running = ~pl.col("has_root").all().over("task_id") & (ended > now - timedelta(minutes=options.idle_minutes))
    old = traces.filter(ended < before.astimezone(UTC), ~may_be_running)
    tasks = pl.concat([calls.select("task_id"), spans.filter(kind="tool").select("task_id")]).unique()
    return (
        with_texts_copied(stored.join(old, on="trace", how="semi").select("trace_id", "span_id")),
        tasks.select(is_old=pl.col("task_id").is_in(old["task_id"].implode())),
    )
