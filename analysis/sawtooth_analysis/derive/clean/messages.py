"""Give each call the messages that were logged within its span, as if the span had carried them."""

from typing import Any

import numpy as np
import polars as pl

from sawtooth_analysis.columns import attach
from sawtooth_analysis.derive.frames import of_kind
from sawtooth_ingest.dialects.content import sample_identifiers
from sawtooth_ingest.schema import IDENTIFIER, PART, Role

_CALL = ("trace", "span_id")
_PROMPT = ("parts", "identifiers", "phrases")
_GATHERED = (*_PROMPT, "content_gap", "requested_tools", "answered_tools", "finish_reason")


def gather_messages(spans: pl.DataFrame) -> pl.DataFrame:
    """The spans without the messages. What a span says itself comes first."""
    messages = of_kind(spans, "message")
    if messages.is_empty():
        return spans
    is_prompt = pl.col("name") != "gen_ai.choice"
    # Only their times keep the messages in order, and some SDKs count in milliseconds.
    is_unordered = pl.col("start_ns").filter(is_prompt).is_duplicated().any()
    gap = pl.coalesce(pl.col("content_gap").drop_nulls().first(), pl.when(is_unordered).then(pl.lit("partial")))
    logged = (
        messages.sort("start_ns", "span_id")
        .group_by("trace", "parent_id")
        .agg(
            pl.col(_PROMPT).drop_nulls(),
            pl.col("requested_tools", "finish_reason").drop_nulls().first(),
            answered_tools=pl.col("answered_tools").filter(pl.col("name") == "gen_ai.assistant.message").last(),
            content_gap=gap,
        )
        .rename({"parent_id": "span_id"})
    )
    whole = logged.filter(pl.col("content_gap").is_null(), pl.col("parts").list.len() > 0)
    prompts = pl.DataFrame(
        [_joined(*row) for row in whole.select(_PROMPT).iter_rows()], spans.select(_PROMPT).schema, orient="row"
    )
    logged = attach(logged.drop(_PROMPT), whole.select(_CALL).hstack(prompts), _CALL)
    spans = attach(
        spans.filter(pl.col("kind") != "message"), logged.rename({n: f"logged_{n}" for n in _GATHERED}), _CALL
    )
    return spans.with_columns(pl.coalesce(name, f"logged_{name}") for name in _GATHERED)[messages.columns]


def _joined(parts: list[bytes], identifiers: list[bytes], phrases: list[list[dict[str, Any]]]) -> tuple[Any, ...]:
    packed = b"".join(parts)
    listed, hashes = np.frombuffer(packed, PART), np.frombuffer(b"".join(identifiers), IDENTIFIER)
    call_ids = (listed["link"][listed["role"] == Role.CALL] >> 1 << 1).tolist()
    present: dict[int, bool] = {}
    for phrase in (phrase for watched in phrases for phrase in watched):
        present[phrase["hash"]] = phrase["present"] or present.get(phrase["hash"], False)
    watched = [{"hash": hashed, "present": is_present} for hashed, is_present in present.items()]
    return packed, sample_identifiers(hashes.tobytes(), b"", call_ids), watched or None
