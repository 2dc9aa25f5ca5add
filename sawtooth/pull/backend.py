"""What the backends have in common.

Each is a module with `VARIABLES`, `credentials()` and `pages(sweep)`. That yields batches, and moves the bookmark past
each just before it is yielded.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec

from sawtooth.pull.api import Api
from sawtooth_ingest.formats import values
from sawtooth_ingest.formats.decode import decode
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import evaluations
from sawtooth_ingest.formats.logs import log_record
from sawtooth_ingest.formats.record import Batch, Record
from sawtooth_ingest.span import Attributes, Span
from sawtooth_ingest.store import Store

OVERLAP = timedelta(minutes=15)  # for exporters' batches, and for Langfuse, which may list a score ten minutes late


class Bookmark(msgspec.Struct):
    """How far a source has been read."""

    source: list[str | None]
    pulled_at: datetime | None = None  # when the last whole sweep began
    reached: datetime | None = None  # the latest end of a span by then
    rechecked_at: datetime | None = None  # these two likewise, of the last sweep that looked back
    rechecked: datetime | None = None
    newest_ns: int = 0
    began_at: datetime | None = None  # of a sweep that is not finished
    cursor: str | None = None
    last_span: str | None = None  # Phoenix's newest at the last whole sweep
    first_span: str | None = None  # and at the unfinished one
    traces: dict[str, int] = {}  # a digest of each of MLflow's recent ones


@dataclass(frozen=True)
class Sweep:
    api: Api
    store: Store
    project: str | None
    mark: Bookmark
    first: datetime | None  # nothing earlier is wanted
    since: datetime | None  # what ended from then on may be new
    recheck_since: datetime | None  # if this sweep looks back for what came late


def spans_of(rows: Iterable[Fields], place: Callable[[Fields], str]) -> Batch:
    """Reads them as it would in a file."""
    batch = decode(Record("rows", "", rows=[(place(row), row.original) for row in rows]))
    batch.problems += batch.strays
    return batch


def score(result: Attributes, time: object, *, trace_id: str = "", session: str = "") -> Span:
    """A record of its own, dated by its last change, so that a corrected score overrules the one that is stored."""
    return log_record(
        time_ns=values.time_ns(time),
        attributes=result | ({"session.id": session} if session else {}),
        trace_id=trace_id,
        parent_id=None,
        event_name=evaluations.EVENT,
        resource={},
    )


def stamp(time: datetime | None) -> str | None:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z") if time else None
