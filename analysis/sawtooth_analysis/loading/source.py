"""Every query that the analysis runs on the store. The answers are frames."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
import polars as pl
import pyarrow as pa
from duckdb import ConstantExpression, DuckDBPyConnection

from sawtooth_analysis.columns import FEW_ROWS, FROM_TRANSCRIPT, SIMULATED, label, with_constants_folded
from sawtooth_analysis.derive.requests.calls import TWIN_END_NS
from sawtooth_analysis.derive.requests.merging import LOG_SLACK_NS
from sawtooth_ingest.schema import MAX_CALL_TOKENS, RANK, SPANS, STORED_OUTCOMES
from sawtooth_ingest.store import Store
from sawtooth_ingest.store.evidence import EMITTER, EXCLUSIVE_EMITTERS

# The trace id, or for a log record outside any trace something that can stand in for it.
TRACE = "coalesce(nullif(trace_id, ''), conversation_id, span_id)"
# All that `ties`, `reach` and `usual_sizes` read, but for the attribute that names a task.
PLANNING_COLUMNS = (
    *("trace_id", "span_id", "conversation_id", "response_id", "start_ns", "end_ns", "kind", "failed"),
    *("service", "signal", "scope", "emitter", "name", "input_tokens", "uncached_input_tokens", "output_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "finish_reason", "parent_id", "agent", "role", "model"),
)
_UNUSED = ("attributes", "resource")
_LEAST_TASKS = 3  # for anything to be usual
_USUAL = pl.Schema(
    dict.fromkeys(("service", "outer_agent", "model"), pl.String)
    | dict.fromkeys(("usual_opening", "usual_peak"), pl.Int64)
)
# A span's own digest covers all its columns, and only a copy of a higher rank can take its place.
_SPAN_DIGEST = "hash(start_ns, reader_version, richness, spans.digest)"

_TRACES = f"""
    SELECT {TRACE} AS trace, hash(trace) AS node, count(*) AS spans,
           min(start_ns) AS start_ns, max(end_ns) AS end_ns, max(start_ns) AS last_start_ns
    FROM spans GROUP BY trace
"""
_NODES = f"(SELECT hash({TRACE}) AS node, * FROM spans)"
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
    WHERE tie IN (SELECT tie FROM slots WHERE coalesce(input_tokens, uncached_input_tokens, 0) <= 0
                                           OR greatest(input_tokens, uncached_input_tokens, cached) > {MAX_CALL_TOKENS})
    QUALIFY count(DISTINCT hash(signal, scope, emitter, name)) OVER (PARTITION BY tie) > 1
"""


def attribute(name: str) -> str:
    """SQL for an attribute of a span, or else of its resource."""
    pointer = ConstantExpression("/" + name.replace("~", "~0").replace("/", "~1"))
    # Searching for the name is far quicker than parsing.
    quoted = ConstantExpression(msgspec.json.encode(name).decode())
    own, inherited = (
        f"CASE WHEN contains({column}, {quoted}) THEN json_extract_string({column}, {pointer}) END"
        for column in ("attributes", "resource")
    )
    return f"coalesce({own}, {inherited})"


def count_spans(store: Store) -> int:
    with store.connect() as connection:
        [(count,)] = connection.execute("SELECT count(*) FROM spans").fetchall()
    return int(count)


def _task_key(task_by: str) -> str:
    return {"conversation": "conversation_id", "trace": "NULL::TEXT"}.get(task_by) or attribute(task_by)


def ties(store: Store, task_by: str, first: int, last: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The traces, as far as they lie between two times, and for each one's `node` every `tie` that it may share."""
    key = _task_key(task_by)
    near = f"WITH spans AS NOT MATERIALIZED (FROM main.spans WHERE end_ns >= {first} AND start_ns <= {last})"
    # A task's id is hashed as a trace's is, since a trace with no key has its own id for one.
    same_task = f"SELECT DISTINCT node, hash({key}) AS tie FROM {_NODES} WHERE {key} IS NOT NULL"
    queries = (_TRACES, same_task, _SAME_RESPONSE, _SAME_USAGE, _SAME_MOMENT)
    with store.connect() as connection:
        traces, *found = (pl.DataFrame(connection.sql(f"{near} FROM ({query})").to_arrow_table()) for query in queries)
    return traces, pl.concat(found)


def reach(store: Store, task_by: str, traces: pl.DataFrame) -> tuple[int, int]:
    """When the spans that share an id with these traces begin and end, in the whole store."""
    key = _task_key(task_by)
    first, last = traces.select(pl.col("start_ns").min(), pl.col("last_start_ns").max()).row(0)
    query = f"""
        WITH own AS (
            SELECT {TRACE} AS trace, {key} AS key, response_id FROM spans
            WHERE start_ns BETWEEN {first} AND {last} AND trace IN (FROM wanted)
        ), names AS (SELECT trace FROM own UNION SELECT key FROM own)
        SELECT min(start_ns), max(end_ns) FROM spans
        WHERE {TRACE} IN (FROM names) OR {key} IN (FROM names) OR response_id IN (SELECT response_id FROM own)
    """
    with store.connect() as connection:
        connection.register("wanted", traces.select("trace").to_arrow())
        [(start, end)] = connection.execute(query).fetchall()
    return start, end


def usual_sizes(store: Store) -> pl.DataFrame:
    """Each agent's usual first prompt, and the size from which its tasks fall, where that is always about the same.

    They come from the whole store, so that no figure depends on the partition or the period, and so are rough.
    Of many tasks only the first 64, 128, 256... count, or each new one would move them and void the cache.
    """
    query = f"""
        WITH sized AS (
            SELECT *, coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0) AS cached,
                   CASE WHEN input_tokens >= cached THEN input_tokens
                        ELSE coalesce(input_tokens, uncached_input_tokens) + cached END AS whole,
                   CASE WHEN kind IN ('call', 'unlabelled') AND role IS NULL AND whole BETWEEN 500 AND {MAX_CALL_TOKENS}
                        THEN whole END AS size
            FROM spans WHERE kind NOT IN ('tool', 'other') OR parent_id IS NULL
        ), traces AS (
            SELECT {TRACE} AS trace, min(conversation_id) AS conversation, min(service) AS service,
                   min(start_ns) AS began, arg_min(agent, start_ns) AS agent, arg_max(model, size) AS model,
                   arg_min(size, start_ns) AS opening, max(size) AS peak, arg_max(size, start_ns) AS final
            FROM sized GROUP BY trace
        ), tasks AS (
            SELECT min(service) AS service, arg_min(agent, began) AS outer_agent, arg_max(model, peak) AS model,
                   arg_min(opening, began) AS opening, min(began) AS first_ns, min(trace) AS first_trace,
                   CASE WHEN arg_max(final, began) < 0.85 * max(peak) THEN max(peak) END AS fell_from
            FROM traces GROUP BY coalesce(conversation, trace)
        ), counted AS (
            FROM tasks WINDOW own AS (PARTITION BY service, outer_agent, model)
            QUALIFY row_number() OVER (own ORDER BY first_ns, first_trace)
                 <= greatest(64, 2 ** floor(log2(count(*) OVER own)))
        )
        SELECT service, outer_agent, model, quantile_disc(opening, 0.5) AS usual_opening,
               CASE WHEN count(fell_from) >= {_LEAST_TASKS} AND mad(fell_from) <= 0.025 * median(fell_from)
                    THEN quantile_disc(fell_from, 0.5) END AS usual_peak
        FROM counted GROUP BY service, outer_agent, model HAVING count(opening) >= {_LEAST_TASKS}
    """
    if not store.exists():
        return _USUAL.to_frame()
    with store.connect() as connection:
        some_traces = connection.execute(f"SELECT DISTINCT {TRACE} FROM spans LIMIT {_LEAST_TASKS}").fetchall()
        rows = connection.execute(query).fetchall() if len(some_traces) == _LEAST_TASKS else []
    return pl.DataFrame(rows, _USUAL, orient="row")


def read(store: Store, attributes: Iterable[str], partition: pl.DataFrame | None = None) -> pl.DataFrame:
    """`partition` holds rows of `partitions.divide`. Without it, everything is read."""
    names = list(dict.fromkeys((*attributes, SIMULATED)))
    if not store.exists():
        extra = {"excludes_cache": pl.Boolean} | dict.fromkeys(("trace", *map(label, names)), pl.String)
        return _empty(SPANS).drop(*_UNUSED, *RANK).with_columns(pl.lit(None, t).alias(n) for n, t in extra.items())
    labels = ", ".join(f"{attribute(name)} AS {label(name)}" for name in names)
    query = f"""
        SELECT * EXCLUDE ({", ".join(_UNUSED)}), {TRACE} AS trace, {labels},
               ({EMITTER}) IN {EXCLUSIVE_EMITTERS} AS excludes_cache
        FROM spans
    """
    with store.connect() as connection:
        spans = connection.sql(query + _within(partition, connection)).to_arrow_table()
    return _best_copies(_as_frame(spans))


def trace_digests(store: Store, partition: pl.DataFrame, usual: pl.DataFrame) -> pl.DataFrame:
    """For each `trace`, a `digest` of what `read` would give, and of the usual sizes that may concern it."""
    query = f"""
        WITH of_agents AS (SELECT outer_agent AS agent, sum(hash(usual)) AS named FROM usual GROUP BY ALL),
             of_models AS (SELECT model, sum(hash(usual)) AS unnamed FROM usual WHERE outer_agent IS NULL GROUP BY ALL)
        SELECT {TRACE} AS trace,
               hash(sum(hash({_SPAN_DIGEST}, named, unnamed)), {_digest(EXCLUSIVE_EMITTERS)}) AS digest
        FROM spans LEFT JOIN of_agents USING (agent)
                   LEFT JOIN of_models ON spans.model IS NOT DISTINCT FROM of_models.model
    """
    with store.connect() as connection:
        connection.register("usual", usual.to_arrow())
        return pl.DataFrame(connection.sql(f"{query} {_within(partition, connection)} GROUP BY 1").to_arrow_table())


def store_digest(store: Store) -> str:
    """It changes with any span or outcome."""
    parts = f"count(*), sum(hash({_SPAN_DIGEST})), {_digest(EXCLUSIVE_EMITTERS)}, {_digest('outcomes')}"
    with store.connect() as connection:
        return str(connection.execute(f"SELECT {parts} FROM spans").fetchall())


def _digest(table: str) -> str:
    return f"(SELECT sum(hash(own::TEXT)) FROM {table} AS own)"


def _within(partition: pl.DataFrame | None, connection: DuckDBPyConnection) -> str:
    if partition is None:
        return ""
    connection.register("wanted", partition.select("trace").to_arrow())
    # The bound on start_ns lets DuckDB skip the rest of the store.
    first, last = partition.select(pl.col("start_ns").min(), pl.col("last_start_ns").max()).fill_null(0).row(0)
    return f"WHERE start_ns BETWEEN {first} AND {last} AND {TRACE} IN (FROM wanted)"


def stored_outcomes(store: Store | None) -> pl.DataFrame:
    if store is None or not store.exists():
        return _empty(STORED_OUTCOMES)
    with store.connect() as connection:
        return pl.DataFrame(connection.sql("FROM outcomes").to_arrow_table())


def _best_copies(spans: pl.DataFrame) -> pl.DataFrame:
    """A large store may hold two copies of a span that disagree on its start."""
    ids = pl.struct("trace_id", "span_id")
    if spans.select(ids.hash().n_unique()).item() < len(spans):
        spans = spans.sort(RANK, descending=True).filter(ids.is_first_distinct())
    return spans.drop(RANK)


def _as_frame(spans: pa.Table) -> pl.DataFrame:
    """Most columns are empty, and converting many rows of those would take longer than the query."""
    if len(spans) < FEW_ROWS:
        return pl.DataFrame(spans)
    schema = pl.Schema(spans.schema)
    empty = [name for name in schema if spans[name].null_count == len(spans)]
    filled = with_constants_folded(pl.DataFrame(spans.drop_columns(empty).combine_chunks()))
    return filled.with_columns(pl.lit(None, schema[name]).alias(name) for name in empty).select(schema.names())


def outcome_values(store: Store, name: str, evaluation: str | None) -> list[pl.DataFrame]:
    """Each `value` and `word` that the attribute, and the evaluation, has anywhere in the store."""
    of_attribute = f"SELECT DISTINCT {attribute(name)} AS value, value AS word FROM spans WHERE value IS NOT NULL"
    of_evaluation = """
        SELECT DISTINCT e.score::TEXT AS value, e.label AS word
        FROM (SELECT unnest(evaluations) AS e FROM spans) WHERE e.name = $1
    """
    with store.connect() as connection:
        values = [connection.sql(of_attribute).pl()]
        return values if evaluation is None else [*values, connection.sql(of_evaluation, params=[evaluation]).pl()]


def _empty(schema: pa.Schema) -> pl.DataFrame:
    return pl.DataFrame(schema=pl.Schema(schema))


def span_ids(store: Store, since: datetime) -> pl.DataFrame:
    """The `span_id`, `trace_id` and `conversation_id` of the spans that ended from then on, but for transcripts'."""
    query = "SELECT span_id, trace_id, conversation_id, scope FROM spans WHERE signal = 'span' AND end_ns >= $1"
    with store.connect() as connection:
        spans = pl.DataFrame(connection.sql(query, params=[int(since.timestamp()) * 10**9]).to_arrow_table())
    return spans.filter(~FROM_TRANSCRIPT).drop("scope").sort("trace_id", "span_id")
