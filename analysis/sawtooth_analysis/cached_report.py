"""The health report on a store, which is drawn only once for as long as neither the data nor the clock can move it."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from sawtooth_analysis.advice import health, packing
from sawtooth_analysis.loading import source
from sawtooth_analysis.loading.cache import Cache, is_worthwhile
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables, Unconcluded
from sawtooth_ingest.store import Store


def report(
    store: Store, load: Callable[[], Tables], selection: Selection, options: Options, now: datetime
) -> health.Report:
    """`load` reads the store anew. It is not called if the report was kept."""
    is_over = selection.until <= now if selection.until else selection.since is None
    if not (is_over and store.exists() and is_worthwhile(source.count_spans(store))):
        return health.report(load(), selection, options, now)

    def key() -> object:
        return "report", source.contents(store).digest, source.outcomes_digest(store), repr(selection), options

    with Cache(store) as cache:
        asked = key()
        if packed := cache.recall(asked).get("report"):
            kept = packing.unpack(packed)
            if kept.generated_at <= now:  # before it, tasks may have been running
                return replace(kept, generated_at=now.astimezone(selection.zone))
        tables = load()
        is_settled = key() == asked and not tables.tasks["running"].any()
        found = health.report(tables, selection, options, now)
        if is_settled and not any(isinstance(note, Unconcluded) for note in found.notes):
            cache.keep(asked, [("report", packing.pack(found))])
    return found
