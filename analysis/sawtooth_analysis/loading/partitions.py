"""Divide the traces into partitions that can each be analysed alone, with the same result as all at once.

Traces are tied wherever the analysis could look from one to the other. A tie too many only makes a partition
larger, so the rules here are looser than those that they guard, and hashes may stand in for ids.
"""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from duckdb import DuckDBPyConnection

from sawtooth_analysis.derive.calls import TWIN_END_NS
from sawtooth_analysis.derive.copies import LOG_SLACK_NS
from sawtooth_analysis.loading import source
from sawtooth_ingest.store import Store

PARTITION_SPANS = 100_000
_NEVER = 2**63
_FIRST_MARGIN_NS = 3600 * 10**9
_NEARBY_NS = 60 * 10**9  # further apart than this, calls are not tied by time
Period = tuple[datetime | None, datetime | None]

# All that `divide` reads, but for the attribute that names a task.
COLUMNS = (
    *("trace_id", "span_id", "conversation_id", "response_id", "start_ns", "end_ns", "kind", "failed"),
    *("service", "signal", "scope", "emitter", "name", "input_tokens", "uncached_input_tokens", "output_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "finish_reason"),
)
_TRACES = f"""
    SELECT {source.TRACE} AS trace, hash(trace) AS node, count(*) AS spans,
           min(start_ns) AS start_ns, max(end_ns) AS end_ns, max(start_ns) AS last_start_ns
    FROM spans GROUP BY trace
"""
_NODES = f"(SELECT hash({source.TRACE}) AS node, * FROM spans)"
_CALLS = f"""(
    SELECT *, coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0) AS cached FROM {_NODES}
    WHERE kind IN ('call', 'pass')
       OR (kind IN ('unlabelled', 'agent', 'compaction') AND coalesce(input_tokens, uncached_input_tokens) IS NOT NULL)
       OR (kind = 'unlabelled' AND (failed OR finish_reason = 'error'))
)"""
# Copies of a call, and the evaluations that name it.
_SAME_RESPONSE = f"""
    WITH shared AS (
        SELECT hash(response_id) AS tie FROM spans WHERE response_id IS NOT NULL GROUP BY tie HAVING count(*) > 1
    )
    SELECT DISTINCT node, tie FROM {_NODES} JOIN shared ON hash(response_id) = tie
"""
# Calls with the same counts that overlap in time, whether or not their input includes the cache.
_SAME_USAGE = f"""
    WITH readings AS NOT MATERIALIZED (
        SELECT node, start_ns - {2 * LOG_SLACK_NS} AS start_ns, end_ns + 1 AS end_ns,
               hash(input, output_tokens) AS usage
        FROM (
            SELECT *, unnest([input_tokens, coalesce(input_tokens, uncached_input_tokens) + cached]) AS input
            FROM {_CALLS}
        )
        WHERE input > 0 AND output_tokens IS NOT NULL
    ), shared AS (
        SELECT usage FROM readings GROUP BY usage HAVING min(node) < max(node)
    )
    SELECT node, arg_max(node, end_ns) OVER earlier AS tie FROM readings SEMI JOIN shared USING (usage)
    WINDOW earlier AS (PARTITION BY usage ORDER BY start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    QUALIFY start_ns <= max(end_ns) OVER earlier
"""
# What ends around a call without counts. Two close times share a slot on one of two staggered grids.
_SAME_MOMENT = f"""
    WITH slots AS NOT MATERIALIZED (
        SELECT *, hash(service, shift, (end_ns // {TWIN_END_NS} + shift) // 2) AS tie
        FROM (SELECT *, unnest([0, 1]) AS shift FROM {_CALLS})
    )
    SELECT node, tie FROM slots
    WHERE tie IN (SELECT tie FROM slots WHERE coalesce(input_tokens, uncached_input_tokens, 0) = 0)
    QUALIFY count(DISTINCT hash(signal, scope, emitter, name)) OVER (PARTITION BY tie) > 1
"""


def divide(store: Store, task_by: str, period: Period = (None, None), size: int = PARTITION_SPANS) -> pl.DataFrame:
    """A `partition` for each `trace` that bears on the tasks that ended in the period.

    Partitions hold about `size` spans, and follow each other in time.
    """
    key = {"conversation": "conversation_id", "trace": "NULL::TEXT"}.get(task_by) or source.attribute(task_by)
    since, until = (_as_ns(time) if time else end for time, end in zip(period, (-_NEVER, _NEVER), strict=True))
    first, last, margin = since, until, _FIRST_MARGIN_NS
    with store.connect() as connection:
        # Look ever further around the period, until nothing that is tied to it lies beyond.
        while True:
            window = first - margin, last + margin
            traces = _grouped(connection, key, *window)
            ended = pl.col("end_ns").cast(pl.Int128)
            traces = traces.filter(ended.is_between(since, until, closed="left").any().over("group"))
            if traces.is_empty() or not any(period):
                break
            start, end = _reach(connection, key, traces)
            if window[0] + _NEARBY_NS <= start and end + _NEARBY_NS <= window[1]:
                break
            first, last, margin = min(first, start), max(last, end), 2 * margin
    groups = (
        traces.group_by("group")
        .agg(pl.col("spans").sum(), pl.col("start_ns", "trace").min())
        .sort("start_ns", "trace")
        .select("group", partition=(pl.col("spans").cum_sum() - pl.col("spans")) // size)
    )
    return traces.join(groups, on="group").select("trace", "partition", "start_ns", "last_start_ns")


def _as_ns(time: datetime) -> int:
    return int((time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)) * 1000


def _grouped(connection: DuckDBPyConnection, key: str, first: int, last: int) -> pl.DataFrame:
    """The traces, as far as they lie between two times, with a `group` for those that are tied."""
    near = f"WITH spans AS NOT MATERIALIZED (FROM main.spans WHERE end_ns >= {first} AND start_ns <= {last})"
    # A task's id is hashed as a trace's is, since a trace with no key has its own id for one.
    same_task = f"SELECT DISTINCT node, hash({key}) AS tie FROM {_NODES} WHERE {key} IS NOT NULL"
    queries = (_TRACES, same_task, _SAME_RESPONSE, _SAME_USAGE, _SAME_MOMENT)
    traces, *ties = (pl.DataFrame(connection.sql(f"{near} FROM ({query})").to_arrow_table()) for query in queries)
    reexports = traces.select("node", tie=pl.struct("start_ns", "end_ns").hash())
    return traces.with_columns(group=_connected(pl.concat([reexports, *ties]))[: len(traces)])


def _reach(connection: DuckDBPyConnection, key: str, traces: pl.DataFrame) -> tuple[int, int]:
    """When the spans that share an id with these traces begin and end, in the whole store."""
    connection.register("wanted", traces.select("trace").to_arrow())
    first, last = traces.select(pl.col("start_ns").min(), pl.col("last_start_ns").max()).row(0)
    query = f"""
        WITH own AS (
            SELECT {source.TRACE} AS trace, {key} AS key, response_id FROM spans
            WHERE start_ns BETWEEN {first} AND {last} AND trace IN (FROM wanted)
        ), names AS (SELECT trace FROM own UNION SELECT key FROM own)
        SELECT min(start_ns), max(end_ns) FROM spans
        WHERE {source.TRACE} IN (FROM names) OR {key} IN (FROM names) OR response_id IN (SELECT response_id FROM own)
    """
    [(start, end)] = connection.execute(query).fetchall()
    return start, end


def _connected(ties: pl.DataFrame) -> pl.Series:
    """For each row, a number that it shares with all the rows that any chain of ties leads to."""
    names, ends = np.unique(np.concatenate([ties["node"], ties["tie"]]), return_inverse=True)
    left, right = ends.reshape(2, -1)
    group = np.arange(len(names))
    while (group[left] != group[right]).any():
        pair = group[left], group[right]
        np.minimum.at(group, np.maximum(*pair), np.minimum(*pair))
        while (group != group[group]).any():
            group = group[group]
    return pl.Series(group[left])
