"""The tables of one partition: from the cache if its spans are unchanged, else derived and kept there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from io import BytesIO
from typing import Any

import polars as pl

from sawtooth_analysis.columns import with_texts_copied
from sawtooth_analysis.derive import Part, derive
from sawtooth_analysis.derive.outcomes import Stated
from sawtooth_analysis.loading import source
from sawtooth_analysis.loading.cache import Cache
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import BY_TASK, NOT_IN_REPORTS, Tables
from sawtooth_ingest.store import Store

_FEW_SPANS = 10_000  # too few to be worth saving memory on
_FRAMES = {"tables": [field.name for field in fields(Tables) if field.type is pl.DataFrame], "stated": Stated._fields}


@dataclass(frozen=True)
class Parts:
    store: Store
    cache: Cache | None
    attributes: Sequence[str]
    usual: pl.DataFrame
    options: Options
    for_report: bool

    def of(self, partition: pl.DataFrame | None) -> Part:
        if self.cache is None:
            return self._lean(self._derive(partition, self.usual))
        held = source.contents(self.store, partition)
        usual = _concerning(held, self.usual)
        key = held.digest, sorted(map(repr, usual.rows())), self.attributes, self.options
        if part := _unpack(self.cache.recall(key), NOT_IN_REPORTS if self.for_report else {}):
            return part
        part = self._derive(partition, usual)
        if source.contents(self.store, partition) == held:  # or spans came meanwhile, and the key is not theirs
            self.cache.keep(key, _pack(part))
        return self._lean(part)

    def _derive(self, partition: pl.DataFrame | None, usual: pl.DataFrame) -> Part:
        return derive(source.read(self.store, self.attributes, partition), usual, self.options)

    def _lean(self, part: Part) -> Part:
        """The same, without keeping the spans' texts alive."""
        tables, stated = part.tables.for_report() if self.for_report else part.tables, part.stated
        if part.spans >= _FEW_SPANS:
            frames: dict[str, Any] = {name: with_texts_copied(getattr(tables, name)) for name in ("tasks", *BY_TASK)}
            tables, stated = replace(tables, **frames), Stated(*map(with_texts_copied, stated))
        return Part(tables, stated, part.spans)


def _concerning(held: source.Contents, usual: pl.DataFrame) -> pl.DataFrame:
    """Without the agents that these spans do not name, so that a new agent leaves their entry valid."""
    named = {"service": held.services, "outer_agent": held.agents}
    return usual.filter(pl.col(key).is_in(names).fill_null(True) for key, names in named.items())


def _pack(part: Part) -> Iterator[tuple[str, bytes]]:
    yield "spans", b"%d" % part.spans
    for folder, names in _FRAMES.items():
        for name in names:
            packed = BytesIO()
            getattr(getattr(part, folder), name).write_parquet(packed, compression_level=1, statistics=False)
            yield f"{folder}/{name}.parquet", packed.getvalue()


def _unpack(members: dict[str, bytes], unread: dict[str, str]) -> Part | None:
    def read(folder: str, name: str) -> pl.DataFrame:
        frame = pl.scan_parquet(members[f"{folder}/{name}.parquet"])
        return frame.drop(unread.get(name, "").split()).collect()

    try:
        tables, stated = ({name: read(folder, name) for name in names} for folder, names in _FRAMES.items())
        return Part(Tables(**tables, notes=()), Stated(**stated), int(members["spans"]))
    except KeyError:
        return None
