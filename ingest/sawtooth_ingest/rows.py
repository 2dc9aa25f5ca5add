"""Spans as rows of the store."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sawtooth_ingest.clocks import in_nanoseconds
from sawtooth_ingest.dialects import values
from sawtooth_ingest.dialects.content import Reducer, reducer
from sawtooth_ingest.dialects.group import SpanGroup
from sawtooth_ingest.dialects.reading import read_spans
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.privacy import COLUMN_RULES, SafeAttributes, safe_evaluations
from sawtooth_ingest.schema import READER_VERSION, SPANS, widen
from sawtooth_ingest.span import Attributes, Span
from sawtooth_ingest.targets import target

# Span events that only carry their span's content or error. There can be hundreds on each span.
_PLAIN_EVENTS = frozenset(
    (
        *(f"gen_ai.{role}.message" for role in ("system", "user", "assistant", "tool")),
        "gen_ai.choice",
        "gen_ai.client.inference.operation.details",
        "exception",
    )
)
_OF_THE_REQUEST = (
    *("signal", "emitter", "version", "release", "conversation_id", "project", "agent", "agent_run", "node"),
    *("provider", "service_tier", "inference_geo", "attributes", "attribute_count"),
)
_TYPES = dict(zip(SPANS.names, SPANS.types, strict=True))
_pack = msgspec.msgpack.Encoder().encode


def to_rows(spans: Iterable[Span], keep: Keep = Keep()) -> pa.Table:
    rows, owners = narrow_rows(list(spans), keep)
    return widen(rows.take(np.argsort(owners, kind="stable")))


def narrow_rows(spans: list[Span], keep: Keep) -> tuple[pa.Table, npt.NDArray[np.int64]]:
    """Only the columns in use, in any order of rows. Also gives the position of the span that each row came from."""
    in_nanoseconds(spans)
    groups = list(read_spans(spans, keep))
    for group in groups:
        group.columns["signal"] = ["log" if span.is_log else "span" for span in group.spans]
    groups += [side for group in groups for side in _side_passes(group)]
    groups += _event_groups(spans, keep)
    content, origins = reducer(keep.watch), _origins(spans, keep)
    for group in groups:
        _add_own_fields(group, origins)
        _reduce_text(group, keep.previews, content)
        _rank(group)
    used = set().union(*(group.columns for group in groups))
    rows = pa.table({name: pa.array(_joined(groups, name), kind) for name, kind in _TYPES.items() if name in used})
    return rows, np.array([at for group in groups for at in group.positions], np.int64)


def _joined(groups: list[SpanGroup], column: str) -> list[Any]:
    cells: list[Any] = []
    for group in groups:
        cells += group.columns.get(column) or [None] * len(group)
    return cells


def _side_passes(group: SpanGroup) -> Iterator[SpanGroup]:
    """A call for each pass that was billed beside a span's own, such as an advisor's, next to that span."""
    for row, span in group.rows(having="side_passes"):
        for number, usage in enumerate(row["side_passes"]):
            side = SpanGroup(
                [msgspec.structs.replace(span, span_id=f"{span.span_id}+{number}")], [group.positions[row.at]]
            )
            side.fill(**{column: row[column] for column in _OF_THE_REQUEST}, **usage, kind="call", role="side")
            side.fill(response_id=row["response_id"] and f"{row['response_id']}+{number}", failed=False)
            yield side
    group.columns.pop("side_passes", None)


def _event_groups(spans: list[Span], keep: Keep) -> Iterator[SpanGroup]:
    """The span events that mean something by themselves."""
    events = [(at, event) for at, span in enumerate(spans) if span.events for event in _events(span)]
    for group in read_spans([event for _, event in events], keep):
        if group.columns["kind"][0] not in ("other", "unlabelled") or "evaluations" in group.columns:
            group.positions = [events[at][0] for at in group.positions]
            group.fill(signal="event")
            yield group


def _events(span: Span) -> Iterator[Span]:
    """Each span event as a child of its span, like the log record that it could have been."""
    for number, event in enumerate(span.events):
        if event.name not in _PLAIN_EVENTS:
            name = values.text(event.attributes.get("event.name")) or event.name
            time_ns = event.time_ns or span.end_ns
            where = (span.trace_id, f"{span.span_id}.{number}", span.span_id, name, time_ns, time_ns)
            yield Span(*where, event.attributes, span.resource, span.scope, span.scope_version, is_log=True)


_Origin = tuple[str | None, str | None, bytes]


def _origins(spans: list[Span], keep: Keep) -> dict[int, _Origin]:
    """The service, version and kept attributes of each resource, by its `id`: many spans share one object."""

    def origin(resource: Attributes) -> _Origin:
        kept, _ = SafeAttributes(resource, keep).keep(resource)
        return values.text(resource.get("service.name")), values.text(resource.get("service.version")), kept

    return {key: origin(resource) for key, resource in {id(span.resource): span.resource for span in spans}.items()}


def _add_own_fields(group: SpanGroup, origins: dict[int, _Origin]) -> None:
    spans, first = group.spans, group.spans[0]
    own = zip(*[origins[id(span.resource)] for span in spans], strict=True)
    for column, cells in zip(("service", "version", "resource"), own, strict=True):
        group.fill_gaps(column, list(cells))
    group.fill(scope=first.scope, scope_version=first.scope_version, reader_version=READER_VERSION)
    group.columns |= {
        "trace_id": [span.trace_id for span in spans],
        "span_id": [span.span_id for span in spans],
        "parent_id": [span.parent_id for span in spans],
        "name": [span.name[: values.MAX_TEXT] for span in spans],
        "start_ns": [_start_of_log(span) if span.is_log else span.start_ns for span in spans],
        "end_ns": [span.end_ns if span.end_ns > span.start_ns else span.start_ns for span in spans],
        "dropped_attributes": values.counts([span.dropped_attributes for span in spans]),
    }


def _start_of_log(log: Span) -> int:
    """A log record is written when its work ends."""
    return log.start_ns - (values.count(log.attributes.get("duration_ms")) or 0) * 1_000_000


def _reduce_text(group: SpanGroup, previews: bool, content: Reducer) -> None:
    columns = group.columns
    if arguments := columns.pop("arguments", None):
        columns["arguments_hash"] = [text and values.fingerprint(text) for text in arguments]
        columns["arguments_preview"] = [text and text[: values.PREVIEW_CHARS] for text in arguments]
        columns["target"] = [text and target(values.structured(text)) for text in arguments]
    for row, _ in group.rows(having="prompt"):
        row.update(content.columns(row["prompt"]))
    columns.pop("prompt", None)
    if not previews:
        group.fill(arguments_preview=None, error_preview=None)
    for column in COLUMN_RULES.keys() & columns.keys():
        safe = {text: text and COLUMN_RULES[column](text) for text in set(columns[column])}
        columns[column] = list(map(safe.get, columns[column]))
    for row, _ in group.rows(having="evaluations"):
        row["evaluations"] = safe_evaluations(row["evaluations"])


def _rank(group: SpanGroup) -> None:
    """Of two copies of a span, the one that says more is kept. Between equals, the digest decides."""
    columns = group.columns
    richness = np.minimum(columns.pop("attribute_count"), 999)
    for row, _ in group.rows(having="parts"):
        richness[row.at] += 1000 + len(row["phrases"] or ())  # above a copy that only says why it has none
    gappy = [cells for cells in columns.values() if not all(cells)]
    richness += 1000 * (len(columns) - len(gappy))
    for cells in filter(any, gappy):
        richness += 1000 * np.fromiter(map(bool, cells), bool)
    richness += 10**6 * np.array([span.revision for span in group.spans])
    whole_rows = zip(*(columns.get(name) or repeat(None) for name in _TYPES), strict=False)
    columns.update(richness=richness.tolist(), digest=list(map(crc32, map(_pack, whole_rows))))
