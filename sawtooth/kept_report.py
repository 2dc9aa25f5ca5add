"""The report as text or JSON, drawn only once for as long as neither the data nor the clock can move it.

A report that was kept needs none of the libraries of the analysis, so those are imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING

import msgspec

import sawtooth
import sawtooth_analysis
import sawtooth_ingest
import sawtooth_reports
from sawtooth.local import cache
from sawtooth.settings import Severity
from sawtooth_analysis import price_list
from sawtooth_ingest.version import code_version, digest

if TYPE_CHECKING:
    from sawtooth.query import Query
    from sawtooth_analysis.loading.cache import Cache
    from sawtooth_analysis.tables import Tables


class Printed(msgspec.Struct, frozen=True):
    """A report in each form that needs no tables."""

    drawn_at: datetime
    expires_at: datetime | None
    short: str
    detailed: str
    json: dict[str, object]
    severity: Severity | None
    is_whole: bool

    @classmethod
    def of(cls, tables: Tables, query: Query, unread_files: int = 0, cache: Cache | None = None) -> Printed:
        from sawtooth_analysis import kept
        from sawtooth_analysis.advice import health
        from sawtooth_reports import outline, text
        from sawtooth_reports.wording.json import plain

        selection, settings = query.selection, query.settings
        with kept.conclusions(cache, selection, settings) if cache else nullcontext() as known:
            report = health.report(tables, selection, settings, query.now, unread_files, titles=True, kept=known)
        expires_at = _expiry(tables, query) if report.is_whole else query.now
        texts = text.report(report), text.report(report, detail=True)
        return cls(query.now, expires_at, *texts, plain(report), outline.worst(report.alerts), report.is_whole)

    def at(self, now: datetime, zone: tzinfo) -> Printed | None:
        """As it would be drawn now, unless the clock has moved it."""
        if now < self.drawn_at or (self.expires_at and now >= self.expires_at):
            return None
        stamp = {"generated_at": msgspec.to_builtins(now.astimezone(zone))}
        return msgspec.structs.replace(self, json=self.json | stamp)

    def as_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.json)) + b"\n"


def _is_over(query: Query) -> bool:
    return query.selection.until <= query.now if query.selection.until else query.selection.since is None


def _expiry(tables: Tables, query: Query) -> datetime | None:
    """When the first running task will have fallen idle."""
    ended = tables.tasks["ended_at"]
    if not _is_over(query) or (ended > query.now).any():
        return query.now
    running = ended.filter(tables.tasks["running"] | tables.tasks["between_turns"]).sort()
    return running[0] + timedelta(minutes=query.settings.idle_minutes) if len(running) else None


def kept_report(query: Query, load: Callable[[], Tables]) -> Printed:
    """On a store. `load` reads that anew, and is not called if the report was kept."""
    from sawtooth_analysis.loading import source
    from sawtooth_analysis.loading.cache import Cache, is_worthwhile

    store = query.store
    if not (_is_over(query) and store.exists() and is_worthwhile(source.count_spans(store))):
        return Printed.of(load(), query)
    words = code_version(sawtooth, sawtooth_reports)

    def key() -> object:
        return "report", words, source.store_digest(store), repr(query.selection), query.settings

    with Cache(store) as kept:
        asked = key()
        encoded = kept.recall(asked).get("report")
        if encoded and (printed := msgspec.json.decode(encoded, type=Printed).at(query.now, query.selection.zone)):
            return printed
        tables = load()
        is_settled = key() == asked
        printed = Printed.of(tables, query, cache=kept)
        if is_settled:
            kept.keep(asked, [("report", msgspec.json.encode(printed))])
    return printed


class _OfTranscripts(msgspec.Struct):
    key: str
    printed: Printed
    reading: cache.Reading


def kept_local_report(
    asked: object, now: datetime, zone: tzinfo, draw: Callable[[], tuple[Printed, cache.Reading]]
) -> tuple[Printed, cache.Reading]:
    """On the transcripts, of which only the latest is kept. `asked` is their states, the settings and the flags."""
    code = code_version(sawtooth, sawtooth_reports, sawtooth_analysis, sawtooth_ingest)
    key, path = digest([code, price_list.version(), asked]), cache.folder() / "report"
    kept = cache.read(path, _OfTranscripts)
    if kept and kept.key == key and kept.reading.holds() and (printed := kept.printed.at(now, zone)):
        return printed, kept.reading
    printed, reading = draw()
    with suppress(OSError):
        cache.write(path, _OfTranscripts(key, printed, reading))
    return printed, reading
