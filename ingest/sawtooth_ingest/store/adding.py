"""Add a batch of spans, so that the store holds the best copy of each."""

import pyarrow as pa
from duckdb import DuckDBPyConnection

from sawtooth_ingest.schema import PRUNED, RANK
from sawtooth_ingest.store import evidence

# Two copies of a span need not agree on its start. Searching all of a large store would slow every batch, so there
# the search covers rounded times, and the analysis chooses between copies that are further apart.
_START_MARGIN_NS = 60 * 10**9
SEARCHED_WHOLE_SPANS = 250_000

# The rows of a batch worth writing: those that are new or better, and no copy of a pruned session's.
# A stored copy has no position, and wins a tie.
_WINNERS = """
    WITH copies AS (
        SELECT trace_id, span_id, reader_version, richness, digest, position FROM batch ANTI JOIN pruned
          ON batch.span_id = pruned.span_id AND batch.trace_id <> pruned.trace_id
         AND (batch.input_tokens, batch.uncached_input_tokens, batch.arguments_hash)
             IS NOT DISTINCT FROM (pruned.input_tokens, pruned.uncached_input_tokens, pruned.arguments_hash)
        UNION ALL
        SELECT trace_id, span_id, reader_version, richness, digest, NULL
        FROM spans SEMI JOIN batch USING (trace_id, span_id) WHERE {near}
    )
    SELECT trace_id, span_id, bool_or(position IS NULL) AS replaces,
           arg_max_null(position, (reader_version, richness, digest, position IS NULL)) AS best
    FROM copies GROUP BY ALL HAVING best IS NOT NULL
"""
# Most batches hold no id that the store knows, and finding that out is much quicker than ranking.
_KNOWN_ID = """
    SELECT 1 FROM (SELECT span_id FROM spans WHERE {near} UNION ALL SELECT span_id FROM pruned)
    SEMI JOIN batch USING (span_id) LIMIT 1
"""


def add_spans(connection: DuckDBPyConnection, rows: pa.Table) -> int:
    """Returns how many spans were new."""
    near, replaced = _near(connection, rows), 0
    connection.register("batch", numbered(rows.select([*PRUNED.names, *RANK])))
    if len(rows["span_id"].unique()) < len(rows) or connection.execute(_KNOWN_ID.format(near=near)).fetchall():
        winners = connection.sql(_WINNERS.format(near=near)).to_arrow_table()
        replaced = _delete(connection, winners.filter(winners["replaces"]), near)
        rows = rows if len(winners) == len(rows) else rows.take(winners["best"].sort())
    if len(rows):
        connection.register("winners", rows)
        connection.execute("INSERT INTO spans BY NAME FROM winners")
        if evidence.counts_cache(rows):
            connection.execute(evidence.tally("winners"))
    return len(rows) - replaced


def numbered(rows: pa.Table) -> pa.Table:
    return rows.append_column("position", pa.arange(0, len(rows)))


def _near(connection: DuckDBPyConnection, rows: pa.Table) -> str:
    """SQL for the stored spans that may be copies of these. A bound on start_ns lets DuckDB skip the rest."""
    [(stored,)] = connection.execute("SELECT count(*) FROM spans").fetchall()
    if stored <= SEARCHED_WHOLE_SPANS:
        return "true"
    starts = rows["start_ns"].to_numpy()
    earliest, latest = int(starts.min()) - _START_MARGIN_NS, int(starts.max()) + _START_MARGIN_NS
    return f"start_ns BETWEEN {max(earliest, -(2**63))} AND {min(latest, 2**63 - 1)}"


def _delete(connection: DuckDBPyConnection, replaced: pa.Table, near: str) -> int:
    if len(replaced):
        connection.register("replaced", replaced)
        is_same = "spans.trace_id = replaced.trace_id AND spans.span_id = replaced.span_id"
        connection.execute(evidence.tally(f"(FROM spans SEMI JOIN replaced ON {is_same} WHERE {near})", -1))
        connection.execute(f"DELETE FROM spans USING replaced WHERE {is_same} AND {near}")
    return len(replaced)
