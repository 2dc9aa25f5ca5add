"""Divide the traces into partitions that can each be analysed alone, with the same result as all at once.

Traces are tied wherever the analysis could look from one to the other. A tie too many only makes a partition
larger, so `source.ties` is looser than the rules that it guards, and hashes may stand in for ids.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from sawtooth_analysis.loading import source
from sawtooth_ingest.store import Store

PARTITION_SPANS = 100_000
_NEVER = 2**63
_FIRST_MARGIN_NS = 3600 * 10**9
_NEARBY_NS = 60 * 10**9  # further apart than this, calls are not tied by time
Period = tuple[datetime | None, datetime | None]


def divide(store: Store, task_by: str, period: Period = (None, None), size: int = PARTITION_SPANS) -> pl.DataFrame:
    """A `partition` for each `trace` that bears on the tasks that ended in the period, and its `group` of tied ones.

    Partitions hold at most `size` spans, unless more are tied together, and follow each other in time.
    """
    since, until = (_as_ns(time) if time else end for time, end in zip(period, (-_NEVER, _NEVER), strict=True))
    first, last, margin = since, until, _FIRST_MARGIN_NS
    # Look ever further around the period, until nothing that is tied to it lies beyond.
    while True:
        window = first - margin, last + margin
        traces, ties = source.ties(store, task_by, *window)
        reexports = traces.select("node", tie=pl.struct("start_ns", "end_ns").hash())
        traces = traces.with_columns(group=_connected(pl.concat([reexports, ties]))[: len(traces)])
        # Its last time may not be believed, so a trace may have ended at any time that it covers.
        began, ended = (pl.col(time).cast(pl.Int128) for time in ("start_ns", "end_ns"))
        traces = traces.filter(((ended >= since) & (began < until)).any().over("group"))
        if traces.is_empty() or not any(period):
            break
        start, end = source.reach(store, task_by, traces)
        if window[0] + _NEARBY_NS <= start and end + _NEARBY_NS <= window[1]:
            break
        first, last, margin = min(first, start), max(last, end), 2 * margin
    groups = (
        traces.group_by("group").agg(pl.col("spans").sum(), pl.col("start_ns", "node").min()).sort("start_ns", "node")
    )
    places = [(start + _NEVER) << 64 | node for start, node in groups.select("start_ns", "node").iter_rows()]
    firsts = list(_halve(places, [0, *groups["spans"].cum_sum()], 0, len(groups), size))
    groups = groups.select("group", partition=np.searchsorted(firsts, np.arange(len(groups)), side="right") - 1)
    return traces.join(groups, on="group").select("trace", "group", "partition", "spans", "start_ns", "last_start_ns")


def _halve(places: list[int], spans_before: list[int], first: int, end: int, size: int) -> Iterator[int]:
    """Where partitions begin. Time is halved at fixed points, so new spans move no border of another partition."""
    if spans_before[end] - spans_before[first] <= size or places[first] == places[end - 1]:
        yield first
        return
    bit = (places[first] ^ places[end - 1]).bit_length() - 1
    middle = bisect_left(places, places[end - 1] >> bit << bit, first, end)
    yield from _halve(places, spans_before, first, middle, size)
    yield from _halve(places, spans_before, middle, end, size)


def _as_ns(time: datetime) -> int:
    return int((time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)) * 1000


def _connected(ties: pl.DataFrame) -> pl.Series:
    """For each row, a number that it shares with all the rows that any chain of ties leads to."""
    names, ends = np.unique(np.concatenate([ties["node"], ties["tie"]]), return_inverse=True)
    left, right = ends.reshape(2, -1)
    links = ties.filter(pl.col("node") != pl.col("tie")).unique()
    if links["tie"].is_unique().all() and not links["tie"].is_in(ties["node"].implode()).any():
        return pl.Series(left)
    from scipy.sparse import coo_array, csgraph  # slow to import, and often nothing is tied

    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(len(names), len(names)))
    return pl.Series(csgraph.connected_components(graph, directed=False)[1][left])
