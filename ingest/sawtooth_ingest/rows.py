"""Spans as rows of the store."""

from collections.abc import Iterable, Iterator, Sequence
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
_COLUMNS = list(SPANS)
_encode = msgspec.json.Encoder().encode


def to_rows(spans: Iterable[Span], *, previews: bool = True, watch: Sequence[str] = ()) -> pa.Table:
    """`previews` says whether to keep the first characters of tool arguments and error messages.

    Each captured prompt is searched for the phrases in `watch`.
    """
    rows = Rows(previews, watch)
    rows.add(spans)
    return rows.table()


class Rows:
    """Gathers the rows of several records, since each table has a fixed cost."""

    def __init__(self, previews: bool, watch: Sequence[str]) -> None:
        self._previews, self._content = previews, reducer(tuple(watch))
        self._rows: list[Row] = []

    def add(self, spans: Iterable[Span]) -> int:
        """Returns how many rows they made."""
        before = len(self._rows)
        self._rows += _rows(spans, self._previews, self._content)
        return len(self._rows) - before

    def table(self) -> pa.Table:
        names: set[str] = set().union(*self._rows)
        kind = pa.struct([column for column in _COLUMNS if column.name in names])
        filled = pa.Table.from_struct_array(pa.array(self._rows, kind))
        columns = [filled[c.name] if c.name in names else pa.nulls(len(self._rows), c.type) for c in _COLUMNS]
        return pa.table(columns, schema=SPANS)


def _rows(spans: Iterable[Span], previews: bool, content: Reducer) -> Iterator[Row]:
    resource: Attributes | None = None
    origin: Row = {}
    for span in spans:
        if span.resource is not resource:
            resource, origin = span.resource, _origin(span.resource)
        yield _row(span, read_span(span), origin, "log" if span.is_log else "span", previews, content)
        for event in _events(span) if span.events else ():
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
    start_ns, end_ns = span.start_ns, span.end_ns
    # A log record is written when its work ends.
    duration_ms = values.count(span.attributes.get("duration_ms")) if span.is_log else None
    row = origin | said
    row["trace_id"] = span.trace_id
    row["span_id"] = span.span_id
    row["parent_id"] = span.parent_id
    row["name"] = span.name[: values.MAX_TEXT]
    row["start_ns"] = start_ns - duration_ms * 1_000_000 if duration_ms else start_ns
    row["end_ns"] = end_ns if end_ns > start_ns else start_ns
    row["signal"] = signal
    row["scope"] = span.scope
    row["scope_version"] = span.scope_version
    row["dropped_attributes"] = span.dropped_attributes and values.count(span.dropped_attributes)
    row["attributes"] = _encode(said["attributes"])
    row["reader_version"] = READER_VERSION
    if (arguments := row.pop("arguments", None)) is not None:
        row["arguments_hash"] = values.fingerprint(arguments)
        row["arguments_preview"] = arguments[: values.PREVIEW_CHARS]
    depth = min(len(said["attributes"]), 999)
    if prompt := row.pop("prompt", None):
        row.update(content.columns(prompt))
        depth += 1000 + len(row["phrases"] or ())  # above a copy that only says why it has none
    if not previews:
        row.update(arguments_preview=None, error_preview=None)
    row["richness"] = len([*filter(None, row.values())]) * 1000 + depth
    row["digest"] = crc32(_encode(row))
    return row
