"""The report on a store as text or JSON, drawn only once for as long as neither the data nor the clock can move it."""

from collections.abc import Callable
from datetime import datetime
from hashlib import blake2b
from pathlib import Path

import msgspec

import sawtooth_reports
from sawtooth.query import Query
from sawtooth_analysis.advice import health
from sawtooth_analysis.advice.alerts import Severity
from sawtooth_analysis.loading import source
from sawtooth_analysis.loading.cache import Cache, is_worthwhile
from sawtooth_analysis.tables import Tables
from sawtooth_reports import outline, text
from sawtooth_reports.wording.json import plain


class Printed(msgspec.Struct, frozen=True):
    """A report in each form that needs no tables."""

    drawn_at: datetime
    short: str
    detailed: str
    json: dict[str, object]
    severity: Severity | None
    is_whole: bool

    @classmethod
    def of(cls, report: health.Report) -> "Printed":
        texts = text.report(report), text.report(report, detail=True)
        return cls(report.generated_at, *texts, plain(report), outline.worst(report.alerts), report.is_whole)


def kept_report(query: Query, load: Callable[[], Tables]) -> Printed:
    """`load` reads the store anew. It is not called if the report was kept."""
    store, selection, now = query.store, query.selection, query.now
    is_over = selection.until <= now if selection.until else selection.since is None
    if not (is_over and store.exists() and is_worthwhile(source.count_spans(store))):
        return Printed.of(health.report(load(), selection, query.settings, now, titles=True))
    words = blake2b(b"".join(map(Path.read_bytes, sorted(Path(sawtooth_reports.__path__[0]).rglob("*.py")))))

    def key() -> object:
        contents = source.contents(store).digest, source.outcomes_digest(store)
        return "report", words.hexdigest(), contents, repr(selection), query.settings

    with Cache(store) as cache:
        asked = key()
        if encoded := cache.recall(asked).get("report"):
            kept = msgspec.json.decode(encoded, type=Printed)
            if kept.drawn_at <= now:  # before then, tasks may have been running
                kept.json["generated_at"] = plain(now.astimezone(selection.zone))
                return kept
        tables = load()
        is_settled = key() == asked and not tables.tasks["running"].any()
        printed = Printed.of(health.report(tables, selection, query.settings, now, titles=True))
        if is_settled and printed.is_whole:
            cache.keep(asked, [("report", msgspec.json.encode(printed))])
    return printed
