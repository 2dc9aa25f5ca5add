"""Spans as rows of the store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from zlib import crc32

import msgspec
import pyarrow as pa

from sawtooth_ingest.content import Reducer, reducer
from sawtooth_ingest.dialects import values
from sawtooth_ingest.dialects.declare import Row
from sawtooth_ingest.dialects.reading import read_span, short_scalars
from sawtooth_ingest.schema import READER_VERSION, SPANS
from sawtooth_ingest.span import Attributes, Span

# Span events that only carry their span's content or error. There can be hundreds on each span.
_PLAIN_EVENTS = frozenset(
    (
        *(f"gen_ai.{role}.message" for role in ("system", "user", "assistant", "tool")),
        "gen_ai.choice",
        "gen_ai.client.inference.operation.details",
        "exception",
    )
)
_encode = msgspec.json.Encoder().encode


def to_rows(spans: Iterable[Span], *, previews: bool = True, watch: Sequence[str] = ()) -> pa.Table:
    """`previews` says whether to keep the first characters of tool arguments and error messages.

    Each captured prompt is searched for the phrases in `watch`.
    """
    rows = list(_rows(spans, previews, reducer(tuple(watch))))
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))
    for position, row in enumerate(rows):
        for column, value in row.items():
            columns[column][position] = value
    return pa.table(
        [pa.array(columns[c.name], c.type) if c.name in columns else pa.nulls(len(rows), c.type) for c in SPANS],
        schema=SPANS,
    )


def _rows(spans: Iterable[Span], previews: bool, content: Reducer) -> Iterator[Row]:
    resource: Attributes | None = None
    origin: Row = {}
    for span in spans:
        if span.resource is not resource:
            resource, origin = span.resource, _origin(span.resource)
        yield _row(span, read_span(span), origin, "log" if span.is_log else "span", previews, content)
        for event in _events(span):
            said = read_span(event)
            if said["kind"] not in ("other", "unlabelled") or "evaluations" in said:
                yield _row(event, said, origin, "event", previews, content)


def _origin(resource: Attributes) -> Row:
    return {
        "service": values.text(resource.get("service.name")),
        "version": values.text(resource.get("service.version")),
        "resource": _encode(short_scalars(resource)),
    }


def _events(span: Span) -> Iterator[Span]:
    """Each span event as a child of its span, like the log record that it could have been."""
    for number, event in enumerate(span.events):
        if event.name not in _PLAIN_EVENTS:
            name = values.text(event.attributes.get("event.name")) or event.name
            time_ns = event.time_ns or span.end_ns
            where = (span.trace_id, f"{span.span_id}.{number}", span.span_id, name, time_ns, time_ns)
            yield Span(*where, event.attributes, span.resource, span.scope, span.scope_version, is_log=True)


def _row(span: Span, said: Row, origin: Row, signal: str, previews: bool, content: Reducer) -> Row:
    row = origin | said
    # A log record is written when its work ends.
    duration_ms = values.count(span.attributes.get("duration_ms")) if span.is_log else None
    row.update(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_id=span.parent_id,
        name=span.name[: values.MAX_TEXT],
        start_ns=span.start_ns - (duration_ms or 0) * 1_000_000,
        end_ns=max(span.start_ns, span.end_ns),
        signal=signal,
        scope=span.scope,
        scope_version=span.scope_version,
        dropped_attributes=values.count(span.dropped_attributes),
        attributes=_encode(row["attributes"]),
        reader_version=READER_VERSION,
    )
    if (arguments := row.pop("arguments", None)) is not None:
        row["arguments_hash"] = values.fingerprint(arguments)
        row["arguments_preview"] = arguments[: values.PREVIEW_CHARS]
    depth = min(len(said["attributes"]), 999)
    if prompt := row.pop("prompt", None):
        row.update(content.columns(prompt))
        depth += 1000 + len(row["phrases"] or ())  # above a copy that only says why it has none
    if not previews:
        row.update(arguments_preview=None, error_preview=None)
    row["richness"] = sum(map(bool, row.values())) * 1000 + depth
    row["digest"] = crc32(_encode(row))
    return row
