"""Analyse trace files on a Dask cluster, with the functions that analyse a store.

Workers decode the files, one of them divides the traces into partitions, and the spans of each partition meet on
one worker. Every step depends only on its arguments, so Dask can repeat what a lost worker held.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import accumulate, chain, groupby
from operator import getitem
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import pyarrow as pa

from sawtooth.settings import Settings
from sawtooth_analysis import derive, tables
from sawtooth_analysis.loading import partitions, source
from sawtooth_analysis.loading.combining import combine
from sawtooth_analysis.selection import Selection
from sawtooth_ingest.decoding import FileResult, decode_files
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.files import STANDARD_INPUT, find_files, named
from sawtooth_ingest.load import sift
from sawtooth_ingest.schema import RANK, SPANS, widen
from sawtooth_ingest.store import Store

SHARE_BYTES = 32 << 20  # of files, for one worker to decode at a time
_CONNECT_SECONDS = 10
# What the store needs to choose among the copies of a span, and to learn whose input leaves the cache out.
_STORE_COLUMNS = ("arguments_hash", *RANK, "scope_version", "provider")

Client = Any  # Dask is optional


@dataclass(frozen=True)
class _Plan:
    traces: pl.DataFrame  # from `partitions.divide`
    cache_evidence: pa.Table
    usual_sizes: pl.DataFrame


@contextmanager
def connect(address: str) -> Iterator[Client]:
    try:
        import distributed
    except ImportError:
        raise InputError('--cluster needs Dask. In Sawtooth\'s folder, run: pip install ".[cluster]"') from None
    open_client: Any = distributed.Client
    try:
        client = open_client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give its address, such as tcp://10.0.0.5:8786."
        ) from error
    with client:
        if not client.nthreads():
            raise InputError(f"The cluster at {address} has no workers. Start some with: dask worker {address}")
        try:
            client.run(_is_installed)
        except Exception as error:
            raise InputError(f"The workers at {address} cannot run Sawtooth. Install this release on each.") from error
        try:
            yield client
        except distributed.KilledWorker as error:
            raise InputError(
                f"Workers at {address} keep dying on one piece of the work. Give each more memory, and see their logs."
            ) from error


def analyse(
    client: Client,
    places: Sequence[str],
    settings: Settings,
    selection: Selection,
    now: datetime,
    *,
    share_bytes: int = SHARE_BYTES,
    partition_spans: int = partitions.PARTITION_SPANS,
) -> tuple[tables.Tables, list[FileResult]]:
    """Every task, with what a report needs of the selected ones. Also returns the files that had problems."""
    if STANDARD_INPUT in places:
        raise InputError("A cluster cannot read standard input. Name files that its workers can reach.")
    given = [place if "://" in place else str(Path(place).absolute()) for place in places]
    files = find_files(given)
    submit = partial(client.submit, pure=False)
    decoded = [submit(_decode, names, settings) for names in _shares(files, share_bytes)]
    narrowed = [submit(_for_planning, share, settings.task_by) for share in decoded]
    plan = submit(_plan, narrowed, settings.task_by, partition_spans)
    divided = [submit(_by_partition, share, plan) for share in decoded]
    results = [submit(getitem, share, 1) for share in decoded]
    evidence = submit(getattr, plan, "cache_evidence")
    usual = submit(getattr, plan, "usual_sizes")
    del decoded, narrowed, plan  # Dask keeps a result for as long as we refer to it

    pieces: dict[int, list[Any]] = {}
    for share, numbers in zip(divided, client.gather([submit(list, share) for share in divided]), strict=True):
        for number in numbers:
            pieces.setdefault(number, []).append(submit(getitem, share, number))
    parts = [submit(_derive, own, evidence, usual, settings, selection) for own in pieces.values() or [[]]]
    del divided, pieces
    found = combine((part.result() for part in parts), source.stored_outcomes(None), settings, now)
    sifted = sift(chain.from_iterable(client.gather(results)), given)
    return found, [file for file, is_stray in sifted if file.problems and not is_stray]


def _is_installed() -> None:
    """A worker has to import this module to call this."""


def _shares(files: dict[str, int], share_bytes: int) -> list[list[str]]:
    starts = zip(files, accumulate(files.values(), initial=0), strict=False)
    return [[name for name, _ in share] for _, share in groupby(starts, key=lambda file: file[1] // share_bytes)]


def _decode(names: list[str], settings: Settings) -> tuple[pa.Table, list[FileResult]]:
    batches, results = [], []
    for rows, ended in decode_files(named(names), settings.keep, processes=0):
        batches.append(widen(rows))
        results += [result for result in ended if result.problems or result.is_transcript]
    return pa.concat_tables(batches), results


def _for_planning(decoded: tuple[pa.Table, list[FileResult]], task_by: str) -> pa.Table:
    attributes = () if task_by in ("conversation", "trace") else ("attributes", "resource")
    return decoded[0].select([*source.PLANNING_COLUMNS, *_STORE_COLUMNS, *attributes])


def _plan(narrowed: list[pa.Table], task_by: str, partition_spans: int) -> _Plan:
    with _store_of(narrowed) as store:
        traces = partitions.divide(store, task_by, size=partition_spans)
        return _Plan(traces, store.cache_evidence(), source.usual_sizes(store))


def _by_partition(decoded: tuple[pa.Table, list[FileResult]], plan: _Plan) -> dict[int, pa.Table]:
    """A copy that lost to a richer one may be in no partition."""
    rows = decoded[0]
    ids = pl.DataFrame(rows.select(["trace_id", "conversation_id", "span_id"]))
    placed = ids.select(trace=pl.sql_expr(source.TRACE)).with_row_index().join(plan.traces, on="trace")
    positions = placed.group_by("partition").agg("index")
    return {number: rows.take(own) for number, own in positions.iter_rows()}


def _derive(
    pieces: list[pa.Table],
    evidence: pa.Table,
    usual: pl.DataFrame,
    settings: Settings,
    selection: Selection,
) -> derive.Part:
    with _store_of([pa.concat_tables([SPANS.empty_table(), *pieces])]) as store:
        store.replace_cache_evidence(evidence)
        part = derive.derive(source.read(store, derive.attributes_of(settings)), usual, settings)
    return replace(part, tables=replace(selection.apply(part.tables).for_report(), tasks=part.tables.tasks))


@contextmanager
def _store_of(batches: Iterable[pa.Table]) -> Iterator[Store]:
    """A store keeps the richest copy of each span, as it does on one machine."""
    with TemporaryDirectory() as folder, Store(Path(folder)) as store:
        for rows in batches:
            store.add(rows)
        yield store
