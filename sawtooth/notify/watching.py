"""The server's look-out for runaway tasks, which cannot wait for the next report."""

import time
from collections.abc import Hashable, Sequence
from datetime import datetime, timedelta

import polars as pl

from sawtooth.notify.delivery import Recipients
from sawtooth.notify.publishing import PublishingError
from sawtooth_analysis.advice.runaways import Runaway, find_runaways
from sawtooth_analysis.columns import MAY_GO_ON
from sawtooth_analysis.loading import load, source
from sawtooth_analysis.options import Options
from sawtooth_ingest.store import Store

_RECENT = timedelta(days=1)  # a task that ended before that is left to the reports
_USUAL = timedelta(days=7)  # of a large store, the part that shows what is usual
_SMALL_STORE_SPANS = 200_000
_LATE_SPANS = timedelta(minutes=10)
# Times as long as the last of each took.
_REST_AFTER_ALL, _REST_AFTER_RECENT = 100, 10


class Watch:
    """It keeps a row for each task and compaction, and mostly reads again only the tasks that were active of late."""

    def __init__(self, store: Store, options: Options, audiences: Sequence[tuple[str | None, Recipients]]) -> None:
        """Each audience hears of one agent, or of all."""
        self._store, self._options, self._audiences = store, options, audiences
        self._tasks = self._compactions = pl.DataFrame()
        self._found: list[Runaway] = []
        self._looked_at: datetime | None = None
        self._seen: Hashable = None  # the store's revision at the last look
        self._all_seen: Hashable = None
        self._rested_at = self._all_rested_at = 0.0

    def run(self, now: datetime) -> str:
        """Says what it told, if anything."""
        self._look(now)
        told, failures = set[str](), list[str]()
        for agent, recipients in self._audiences:
            sent, failed = recipients.tell([task for task in self._found if agent in (None, task.agent)])
            told, failures = told | sent, failures + failed
        if failures:
            raise PublishingError("\n".join(failures))
        return f"Told of runaway tasks: {', '.join(sorted(told))}." if told else ""

    def _look(self, now: datetime) -> None:
        revision, started = self._store.revision(), time.monotonic()
        if revision != self._all_seen and started >= self._all_rested_at:
            is_small = source.count_spans(self._store) <= _SMALL_STORE_SPANS
            self._tasks, self._compactions = self._read(None if is_small else now - _USUAL, now)
            self._all_seen, self._all_rested_at = revision, _rested_at(started, _REST_AFTER_ALL)
        elif self._looked_at and revision != self._seen and started >= self._rested_at:
            # Far enough back to take in every task that was running then.
            since = self._looked_at - _LATE_SPANS - timedelta(minutes=self._options.idle_minutes)
            tasks, compactions = self._read(since, now)
            names = pl.concat([tasks["task_id"], tasks["trace_ids"].explode().drop_nulls()]).implode()
            self._tasks, self._compactions = (
                pl.concat([kept.filter(~pl.col("task_id").is_in(names)), new], how="diagonal_relaxed")
                for kept, new in ((self._tasks, tasks), (self._compactions, compactions))
            )
            self._rested_at = _rested_at(started, _REST_AFTER_RECENT)
        else:
            return
        self._seen, self._looked_at = revision, now
        recent = self._tasks.filter(pl.col("ended_at") > now - _RECENT)["task_id"]
        found = find_runaways(self._tasks, self._compactions, self._options.alerts)
        self._found = [task for task in found if task.task_id in recent]

    def _read(self, since: datetime | None, now: datetime) -> tuple[pl.DataFrame, pl.DataFrame]:
        tables = load(self._store, self._options, now=now, period=(since, None), for_report=True)
        return tables.tasks.with_columns(running=MAY_GO_ON), tables.compactions


def _rested_at(started: float, times: float) -> float:
    return started + times * (time.monotonic() - started)
