"""The tables of the store, its format version, and the way up from each older format."""

from duckdb import DuckDBPyConnection

from sawtooth_ingest.schema import PRUNED, SPANS, STORED_OUTCOMES
from sawtooth_ingest.store import evidence

# The SQL that takes format 1 to 2, then 2 to 3, and so on. Append one whenever a table changes.
# Each is plain text that never changes once released, so that an old store comes out the same in every release.
MIGRATIONS: list[str] = [
    """
    CREATE TABLE cache_evidence (
        service TEXT, scope TEXT, scope_version TEXT, provider TEXT, calls BIGINT, proofs BIGINT, against BIGINT
    );
    INSERT INTO cache_evidence
    SELECT coalesce(service, ''), coalesce(scope, ''), coalesce(scope_version, ''), coalesce(provider, model, ''),
           count(*), count_if(cached > input_tokens), count_if(cached BETWEEN 0.8 * input_tokens AND input_tokens)
    FROM (SELECT *, coalesce(cache_read_tokens, 0)::DOUBLE + coalesce(cache_write_tokens, 0) AS cached FROM spans)
    WHERE kind = 'call' AND input_tokens >= 0 AND cached BETWEEN 1 AND 12000000 GROUP BY ALL;
    INSERT INTO cache_evidence SELECT *, 1, 1, 0 FROM (
        FROM cache_exclusive_emitters
        EXCEPT SELECT service, scope, scope_version, provider FROM cache_evidence WHERE proofs > 0
    );
    DROP TABLE cache_exclusive_emitters;
    CREATE VIEW cache_exclusive_emitters AS
    SELECT service, scope, scope_version, provider FROM cache_evidence GROUP BY ALL
    HAVING sum(proofs) * least(sum(proofs), 10) >= greatest(1, sum(against)) AND 10 * sum(proofs) ** 2 >= sum(calls);
    ALTER TABLE spans ADD total_tokens BIGINT;
    ALTER TABLE spans ADD stated_cost_usd DOUBLE;
    ALTER TABLE spans ADD project TEXT;
    ALTER TABLE spans ADD previous_response_id TEXT;
    ALTER TABLE spans ADD miss_reason TEXT;
    ALTER TABLE spans ADD reasoning_tokens BIGINT;
    ALTER TABLE spans ADD answered_tools STRUCT(tool_call_id TEXT, tool TEXT, arguments_hash BIGINT)[];
    ALTER TABLE outcomes ADD file_number BIGINT;
    """,
    """
    DROP VIEW cache_exclusive_emitters;
    ALTER TABLE spans ADD release TEXT;
    ALTER TABLE spans ADD git_branch TEXT;
    ALTER TABLE spans ADD title TEXT;
    ALTER TABLE spans ADD inference_geo TEXT;
    ALTER TABLE spans ADD other_usage STRUCT(name TEXT, count BIGINT)[];
    ALTER TABLE spans ADD reply_chars BIGINT;
    ALTER TABLE spans ADD target TEXT;
    CREATE TABLE pruned (
        trace_id TEXT, span_id TEXT, input_tokens BIGINT, uncached_input_tokens BIGINT, arguments_hash BIGINT
    );
    """,
]

_TABLES = {"spans": SPANS, "outcomes": STORED_OUTCOMES, "cache_evidence": evidence.TALLIES, "pruned": PRUNED}


def current_format() -> int:
    return len(MIGRATIONS) + 1


def stored_format(connection: DuckDBPyConnection) -> int:
    [(version,)] = connection.execute("SELECT version FROM store_format").fetchall()
    return int(version)


def create_tables(connection: DuckDBPyConnection) -> None:
    for name, schema in _TABLES.items():
        connection.from_arrow(schema.empty_table()).create(name)
    connection.execute(f"CREATE TABLE store_format AS SELECT {current_format()} AS version")


def migrate(connection: DuckDBPyConnection, version: int) -> None:
    """Brings a store of the given format up to date, wholly or not at all."""
    connection.begin()
    for statements in MIGRATIONS[version - 1 :]:
        connection.execute(statements)
    connection.execute("UPDATE store_format SET version = ?", [current_format()])
    connection.commit()
