"""Applies today's rules on text to what an earlier release, or other settings, have stored."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyConnection
from duckdb.func import FunctionNullHandling, PythonUDFType

from sawtooth_ingest.dialects.values import structured
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.privacy import COLUMN_RULES, SafeAttributes, as_label, as_name
from sawtooth_ingest.targets import target


def scrub(connection: DuckDBPyConnection, keep: Keep) -> int:
    """Returns how many spans changed. Previews go whatever `keep` says, and leave their targets."""
    rules: dict[str, Callable[[str], str | None]] = {
        **COLUMN_RULES,
        **dict.fromkeys(("attributes", "resource"), partial(_safe_object, keep)),
        "target": lambda preview: target(structured(preview)),
        "label": as_label,
        "evaluation": as_name,
    }
    for name, rule in rules.items():
        connection.create_function(
            f"safe_{name}",
            _over_column(rule),
            ["VARCHAR"],
            "VARCHAR",
            type=PythonUDFType.ARROW,
            null_handling=FunctionNullHandling.SPECIAL,
        )
    safe = {column: f"safe_{column}({column})" for column in (*COLUMN_RULES, "attributes", "resource")} | {
        "target": "coalesce(target, safe_target(arguments_preview))",
        "tool": "CASE WHEN tool = name THEN safe_label(tool) ELSE safe_tool(tool) END",
        "arguments_preview": "NULL",
        "error_preview": "NULL",
        "evaluations": "[{name: safe_evaluation(e.name), score: e.score, label: safe_label(e.label)}"
        " FOR e IN evaluations]",
    }
    assignments = ", ".join(f"{column} = {value}" for column, value in safe.items())
    differs = " OR ".join(f"{column} IS DISTINCT FROM {value}" for column, value in safe.items())
    # The cache knows a span by its digest. Raising that also keeps the copy with the text from winning again.
    update = f"UPDATE spans SET {assignments}, digest = digest + {2**32} WHERE {differs}"
    [(changed,)] = connection.execute(update).fetchall()
    connection.execute("UPDATE cache_evidence SET service = safe_service(service), provider = safe_provider(provider)")
    connection.execute("UPDATE outcomes SET id = safe_conversation_id(id)")
    return int(changed)


def _over_column(rule: Callable[[str], str | None]) -> Callable[[Any], Any]:
    remembered = lru_cache(maxsize=4_096)(rule)
    return lambda texts: pa.array([text and remembered(text) for text in texts.to_pylist()], pa.string())


def _safe_object(keep: Keep, stored: str) -> str:
    attributes = msgspec.json.decode(stored)
    kept, _ = SafeAttributes(attributes, keep).keep(attributes)
    return kept.decode()
