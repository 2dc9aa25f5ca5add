"""From a store to its tables, a partition at a time."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from sawtooth_analysis.derive import attributes_of
from sawtooth_analysis.loading import partitions, source
from sawtooth_analysis.loading.cache import Cache, is_worthwhile
from sawtooth_analysis.loading.combining import combine
from sawtooth_analysis.loading.outcomes import are_clear
from sawtooth_analysis.loading.parts import Parts
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables
from sawtooth_ingest.store import Store

_PARTITIONS_AT_ONCE = 2  # one keeps the cores busy while the other is in Python


def load(
    store: Store,
    options: Options,
    *,
    attributes: Sequence[str] = (),
    now: datetime | None = None,
    period: partitions.Period = (None, None),
    for_report: bool = False,
    cached: bool = True,
    partition_spans: int = partitions.PARTITION_SPANS,
) -> Tables:
    """Analyse the store. Each of `attributes` becomes a column of `tasks`, named by `columns.label`.

    Tasks that ended outside `period` may be left out.
    """
    now = now or datetime.now(UTC)
    wanted = [*attributes_of(options), *attributes]

    spans = source.count_spans(store) if store.exists() else 0
    with Cache(store) if cached and is_worthwhile(spans) else nullcontext() as cache:
        parts = Parts(store, cache, wanted, source.usual_sizes(store), options.for_tables(), for_report)
        from_files = source.stored_outcomes(store)
        needs_partitions = cache or any(period) or spans > partition_spans
        if not (spans and needs_partitions):
            tables = combine(parts.of(None), from_files, options, now)
        else:
            traces = parts.with_versions(partitions.divide(store, options.task_by, period, partition_spans))
            # The latest is the likeliest to have changed, and is derived while the others are read back.
            latest_first = traces.sort("partition", descending=True).partition_by("partition") or [traces]
            with ThreadPoolExecutor(_PARTITIONS_AT_ONCE) as pool:
                tables = combine(chain.from_iterable(pool.map(parts.of, latest_first)), from_files, options, now)
        if cached:  # a small store caches no tables, but still has conclusions to trim
            (cache or Cache(store)).trim()
    return tables


def load_selected(
    store: Store,
    selection: Selection,
    options: Options,
    now: datetime,
    *,
    attributes: Sequence[str] = (),
    for_report: bool = False,
    cached: bool = True,
) -> Tables:
    """At least the tasks of the selected period and the one before.

    The messages about an empty selection and about unclear outcomes speak of the whole store, and need it all.
    """
    analyse = partial(load, store, options, attributes=attributes, now=now, for_report=for_report, cached=cached)
    if (selection.since or selection.until) and store.exists():
        values = source.outcome_values(store, options.outcomes.attribute, options.outcomes.evaluation)
        if all(are_clear(own, options.outcomes.pass_mark) for own in values):
            tables = analyse(period=((selection.before(now) or selection).since, selection.until))
            if len(selection.apply(tables).tasks) and not tables.notes:
                return tables
    return analyse()
