"""Times that an emitter wrote in a coarser unit than its format asks for."""

import time
from datetime import UTC, datetime

from sawtooth_ingest.span import Span

EARLIEST = datetime(2017, 1, 1, tzinfo=UTC)  # no trace is older, so an earlier time says nothing of its age
_EARLIEST_NS = int(EARLIEST.timestamp()) * 10**9
_YEAR_NS = 366 * 86_400 * 10**9


def in_nanoseconds(spans: list[Span]) -> None:
    """Corrects the spans whose times are recent ones in microseconds, milliseconds or seconds."""
    latest = time.time_ns() + _YEAR_NS

    def corrected(stated: int) -> int:
        return next(
            (stated * unit for unit in (10**3, 10**6, 10**9) if _EARLIEST_NS <= stated * unit <= latest), stated
        )

    for span in spans:
        if span.start_ns < _EARLIEST_NS or span.end_ns < _EARLIEST_NS:
            span.start_ns, span.end_ns = corrected(span.start_ns), corrected(span.end_ns)
            for event in span.events:
                event.time_ns = corrected(event.time_ns)
