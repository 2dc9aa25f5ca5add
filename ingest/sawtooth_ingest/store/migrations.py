"""The tables of the store, its format version, and the way up from each older format."""

from duckdb import DuckDBPyConnection

from sawtooth_ingest.schema import SPANS, STORED_OUTCOMES
from sawtooth_ingest.store import evidence

# The SQL that takes format 1 to 2, then 2 to 3, and so on. Append one whenever a table changes.
MIGRATIONS: list[str] = [
    f"""
    CREATE TABLE cache_evidence (
        service TEXT, scope TEXT, scope_version TEXT, provider TEXT, calls BIGINT, proofs BIGINT, against BIGINT
    );
    {evidence.tally("spans")};
    INSERT INTO cache_evidence SELECT *, 1, 1, 0 FROM (
        FROM cache_exclusive_emitters
        EXCEPT SELECT service, scope, scope_version, provider FROM cache_evidence WHERE proofs > 0
    );
    DROP TABLE cache_exclusive_emitters;
    {evidence.VERDICT};
    ALTER TABLE spans ADD total_tokens BIGINT;
    ALTER TABLE spans ADD stated_cost_usd DOUBLE;
    ALTER TABLE spans ADD project TEXT;
    ALTER TABLE spans ADD previous_response_id TEXT;
    ALTER TABLE spans ADD miss_reason TEXT;
    ALTER TABLE spans ADD reasoning_tokens BIGINT;
    ALTER TABLE spans ADD answered_tools STRUCT(tool_call_id TEXT, tool TEXT, arguments_hash BIGINT)[];
    ALTER TABLE outcomes ADD file_number BIGINT;
    """,
]

_TABLES = {"spans": SPANS, "outcomes": STORED_OUTCOMES, "cache_evidence": evidence.TALLIES}


def current_format() -> int:
    return len(MIGRATIONS) + 1


def stored_format(connection: DuckDBPyConnection) -> int:
    [(version,)] = connection.execute("SELECT version FROM store_format").fetchall()
    return int(version)


def create_tables(connection: DuckDBPyConnection) -> None:
    for name, schema in _TABLES.items():
        connection.from_arrow(schema.empty_table()).create(name)
    connection.execute(evidence.VERDICT)
    connection.execute(f"CREATE TABLE store_format AS SELECT {current_format()} AS version")


def migrate(connection: DuckDBPyConnection, version: int) -> None:
    """Brings a store of the given format up to date, wholly or not at all."""
    connection.begin()
    for statements in MIGRATIONS[version - 1 :]:
        connection.execute(statements)
    connection.execute("UPDATE store_format SET version = ?", [current_format()])
    connection.commit()
