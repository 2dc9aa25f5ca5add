"""The tables of one partition. Those of tasks whose spans are unchanged come from the cache; the rest are derived."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from io import BytesIO
from typing import Any

import polars as pl

from sawtooth_analysis.columns import attach, with_texts_copied
from sawtooth_analysis.derive import Part, derive
from sawtooth_analysis.loading import source
from sawtooth_analysis.loading.cache import Cache
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import BY_TASK, NOT_IN_REPORTS, Tables
from sawtooth_ingest.store import Store

_FEW_CALLS = 5_000  # too few to be worth saving memory on
_MOST_CHANGED = 0.25  # of the spans, beyond which an entry is made anew
_TABLES = [field.name for field in fields(Tables) if field.type is pl.DataFrame]


@dataclass(frozen=True)
class Parts:
    store: Store
    cache: Cache | None
    attributes: Sequence[str]
    usual: pl.DataFrame
    options: Options
    for_report: bool

    def with_versions(self, traces: pl.DataFrame) -> pl.DataFrame:
        """Add a `version` to the rows of `partitions.divide`: one for each group, which changes if its tables would."""
        if self.cache is None:
            return traces
        traces = attach(traces, source.trace_digests(self.store, traces, self.usual), "trace")
        return traces.with_columns(version=pl.col("digest").bitwise_xor().over("group")).drop("digest")

    def of(self, partition: pl.DataFrame | None) -> list[Part]:
        """`partition` holds rows of `with_versions`. Without it, all spans are derived."""
        if self.cache is None or partition is None or partition.is_empty():
            return [self._lean(self._derive(partition))]
        first = partition.sort("start_ns", "trace")["trace"][0]
        return self._through(self.cache, partition, (first, self.attributes, self.options))

    def _through(self, cache: Cache, traces: pl.DataFrame, key: object) -> list[Part]:
        """The tables of these traces, as far as possible from the entry under this key.

        Where little has changed, the entry stays as it is, and the changed traces go through a second, smaller one.
        """
        if kept := _unpack(cache.recall(key), NOT_IN_REPORTS if self.for_report else {}):
            changed = traces.join(kept.traces, on="version", how="anti")
            if changed["spans"].sum() <= _MOST_CHANGED * float(traces["spans"].sum()):
                outdated = kept.traces.join(traces, on="version", how="anti")["task_id"]
                newer = self._through(cache, changed, (key, "changed")) if len(changed) else []
                return [_without(kept, outdated), *newer]
        part = self._derive(traces)
        # A trace that got spans while it was read is kept without a version, so that its rows are never used.
        settled = traces.join(self.with_versions(traces), on="version", how="semi")["trace", "version"]
        owners = attach(traces.select("trace"), part.traces, "trace")
        cache.keep(key, _pack(replace(part, traces=attach(owners, settled, "trace"))))
        return [self._lean(part)]

    def _derive(self, partition: pl.DataFrame | None) -> Part:
        return derive(source.read(self.store, self.attributes, partition), self.usual, self.options)

    def _lean(self, part: Part) -> Part:
        """The same, without keeping the spans' texts alive."""
        if self.for_report:
            part = replace(part, tables=part.tables.for_report())
        return _map_frames(part, with_texts_copied) if len(part.tables.calls) >= _FEW_CALLS else part


def _without(part: Part, task_ids: pl.Series) -> Part:
    is_kept = ~pl.col("task_id").is_in(task_ids.implode())
    return _map_frames(part, lambda frame: frame.filter(is_kept)) if len(task_ids) else part


def _map_frames(part: Part, change: Callable[[pl.DataFrame], pl.DataFrame]) -> Part:
    """Change each frame that has a `task_id`, which is all but the rates."""
    frames: dict[str, Any] = {name: change(getattr(part.tables, name)) for name in ("tasks", *BY_TASK)}
    return Part(replace(part.tables, **frames), change(part.stated), change(part.traces))


def _pack(part: Part) -> Iterator[tuple[str, bytes]]:
    frames = {name: getattr(part.tables, name) for name in _TABLES} | {"stated": part.stated, "traces": part.traces}
    for name, frame in frames.items():
        frame.write_parquet(packed := BytesIO(), compression_level=1, statistics=False)
        yield f"{name}.parquet", packed.getvalue()


def _unpack(members: dict[str, bytes], unread: dict[str, str]) -> Part | None:
    def read(name: str) -> pl.DataFrame:
        return pl.scan_parquet(members[f"{name}.parquet"]).drop(unread.get(name, "").split()).collect()

    try:
        tables = Tables(**{name: read(name) for name in _TABLES}, notes=())
        return Part(tables, read("stated"), read("traces"))
    except KeyError:
        return None
