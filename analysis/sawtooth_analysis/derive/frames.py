"""Between frames and the Python records on which a loop works, and quick ways past a frame with nothing in it."""

from collections.abc import Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import TypeVar, get_args, get_type_hints

import msgspec
import polars as pl

Record = TypeVar("Record", bound=msgspec.Struct)
_DTYPES = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean}


def as_records(frame: pl.DataFrame, record: type[Record]) -> Iterator[Record]:
    """The frame may lack the last fields, where those have defaults."""
    columns = (frame[name] for name in record.__struct_fields__ if name in frame)
    return map(record, *(column.to_list() if column.count() else [None] * len(column) for column in columns))


def as_frame(records: Sequence[msgspec.Struct], record: type, names: tuple[str, ...] | None = None) -> pl.DataFrame:
    """With the fields that `names` lists, or else all."""
    blank = _blank(record, names)
    if not records:
        return blank
    return pl.DataFrame([pl.Series(c.name, list(map(attrgetter(c.name), records)), c.dtype) for c in blank])


def collect(query: pl.LazyFrame) -> pl.DataFrame:
    """The default engine takes milliseconds to start."""
    return query.collect(engine="in-memory")


def with_latest(rows: pl.DataFrame, earlier: pl.DataFrame, by: Sequence[str], *, or_same: bool = True) -> pl.DataFrame:
    """Join each row to the last of the `earlier` ones to start before it, `or_same` time. Ties go by their order."""
    rows, earlier = (frame.sort("start_ns", maintain_order=True) for frame in (rows, earlier))
    return rows.join_asof(earlier, on="start_ns", by=by, allow_exact_matches=or_same, check_sortedness=False)


def has(column: pl.Series, value: object) -> bool:
    """Far quicker than a query, which takes its time even on no rows."""
    return column.count() > 0 and (column == value).any()


def has_repeats(column: pl.Series) -> bool:
    return column.n_unique() - column.has_nulls() < column.count()


def of_kind(spans: pl.DataFrame, kind: str) -> pl.DataFrame:
    return spans.filter(kind=kind) if has(spans["kind"], kind) else spans.clear()


@cache
def _blank(record: type, names: tuple[str, ...] | None) -> pl.DataFrame:
    hints = {name: (*get_args(hint), hint)[0] for name, hint in get_type_hints(record).items()}
    return pl.DataFrame(schema={name: _DTYPES.get(hints[name], pl.String) for name in names or hints})
