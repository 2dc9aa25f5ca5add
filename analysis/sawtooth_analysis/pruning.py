"""Remove old tasks from the store, whole: half a task would give wrong figures."""

from datetime import UTC, datetime, timedelta

import polars as pl

from sawtooth_analysis import source
from sawtooth_analysis.columns import timestamp
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import place_in_tasks
from sawtooth_analysis.words import counted
from sawtooth_ingest.store import Store


def prune(store: Store, options: Options, before: datetime, now: datetime, *, dry_run: bool = False) -> str:
    """Removes the tasks, and the traces that are no task, last active before the time. Says what it did."""
    stored = source.read(store, [options.outcomes.attribute, options.task_by]).spans
    spans, calls, traces = place_in_tasks(stored, options.task_by)
    ended = timestamp("end_ns").max().over("task_id")
    may_be_running = ~pl.col("has_root").all().over("task_id") & (ended > now - timedelta(minutes=options.idle_minutes))
    old = traces.filter(ended < before.astimezone(UTC), ~may_be_running)
    doomed = stored.join(old, on="trace", how="semi").select("trace_id", "span_id")

    when = f"before {before:%Y-%m-%d %H:%M} ({before.tzinfo})"
    if doomed.is_empty():
        return f"Nothing ended {when}, so nothing is removed."
    tasks = pl.concat([calls.select("task_id"), spans.filter(kind="tool").select("task_id")]).unique()
    removed = len(tasks.join(old, on="task_id", how="semi"))
    what = f"{removed:,} of {counted(len(tasks), 'task')}, and {counted(len(doomed), 'span')} in all, that ended {when}"
    if dry_run:
        return f"Would remove {what}."
    size = store.size_bytes()
    store.remove(doomed.to_arrow())
    return f"Removed {what}. The store went from {size / 1e6:,.1f} MB to {store.size_bytes() / 1e6:,.1f} MB."
