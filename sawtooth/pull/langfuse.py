"""Langfuse lists observations by when they started or ended, and scores apart."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sawtooth.pull.api import Cursors, basic
from sawtooth.pull.backend import OVERLAP, Sweep, score, spans_of, stamp
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import values
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import evaluations
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.span import Span

VARIABLES = "LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY"
PAGE_SPANS = 250  # each may hold a whole prompt
_OBSERVATIONS, _SCORES = "/api/public/v2/observations", "/api/public/v3/scores"
_WHOLE = {
    "fields": "core,basic,io,metadata,model,usage,trace_context",
    "expandMetadata": "attributes,resourceAttributes,scope",
}


def credentials() -> str | None:
    return basic("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")


def pages(sweep: Sweep) -> Iterator[Batch]:
    since = min([sweep.since, *_late_ends(sweep)]) if sweep.since else None
    if since and sweep.mark.reached:  # long observations, which began before
        ended = [{"type": "datetime", "column": "endTime", "operator": ">=", "value": stamp(since)}]
        long = {"fromStartTime": stamp(sweep.first), "toStartTime": stamp(since), "filter": json.dumps(ended)}
        yield from (spans_of(rows, _name) for rows, _ in _list(sweep, _OBSERVATIONS, PAGE_SPANS, **_WHOLE, **long))
    query = {"fromStartTime": stamp(since), "cursor": sweep.mark.cursor}
    for rows, cursor in _list(sweep, _OBSERVATIONS, PAGE_SPANS, **_WHOLE, **query):
        batch, sweep.mark.cursor = spans_of(rows, _name), cursor
        yield batch
    for rows, _ in _list(sweep, _SCORES, 100, fields="subject", fromTimestamp=stamp(sweep.recheck_since or since)):
        batch = Batch("scores")
        batch.add(_score, filter(_result, rows), "score")
        yield batch


def _list(sweep: Sweep, path: str, limit: int, **query: Any) -> Iterator[tuple[list[Fields], str | None]]:
    """Each page, with the cursor of the next. A page may be short, or empty, before the end."""
    cursors = Cursors()
    while True:
        page = sweep.api.ask(path, "data", limit=limit, **query)
        query["cursor"] = cursors.follow(page.child("meta").text("cursor"))
        yield page.children("data"), query["cursor"]
        if not query["cursor"]:
            return


def _late_ends(sweep: Sweep) -> Iterator[datetime]:
    """Of the earlier observations that were written since the last look back. Only their times are fetched."""
    if not (sweep.recheck_since and sweep.mark.rechecked_at):
        return
    known_ns = (sweep.mark.rechecked_at - OVERLAP).timestamp() * 1e9
    period = {"fromStartTime": stamp(sweep.recheck_since), "toStartTime": stamp(sweep.since)}
    for rows, _ in _list(sweep, _OBSERVATIONS, 1_000, fields="core,time", **period):
        for row in rows:
            with suppress(InputError):
                if (values.time_ns(row.get("updated_at", "created_at")) or known_ns) >= known_ns:
                    yield datetime.fromtimestamp(values.start_ns(row.get("end_time", "start_time")) // 10**9, UTC)


def _name(row: Fields) -> str:
    return f"observation {row.text('id')}"


def _result(row: Fields) -> dict[str, object]:
    is_verdict = row.text("data_type") not in ("TEXT", "CORRECTION")
    is_on_task = row.child("subject").text("kind") in ("trace", "observation", "session")
    return evaluations.result(row.text("name"), row.get("value")) if is_verdict and is_on_task else {}


def _score(row: Fields) -> Span:
    subject, time = row.child("subject"), row.get("updated_at", "timestamp")
    if (kind := subject.text("kind")) == "session":
        return score(_result(row), time, session=subject.text("id"))
    return score(_result(row), time, trace_id=subject.text("id" if kind == "trace" else "trace_id"))
