"""Between frames and the Python records on which a loop works, and quick ways past a frame with nothing in it."""

from collections.abc import Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import TypeVar, get_args, get_type_hints

import msgspec
import polars as pl

Record = TypeVar("Record", bound=msgspec.Struct)
_DTYPES = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean, str: pl.String}


def as_records(frame: pl.DataFrame, record: type[Record]) -> Iterator[Record]:
    """The frame may lack the last fields, where those have defaults."""
    return map(record, *(frame[name].to_list() for name in record.__struct_fields__ if name in frame))


def as_frame(records: Sequence[Record], record: type[Record]) -> pl.DataFrame:
    return pl.DataFrame(
        [pl.Series(n, list(map(attrgetter(n), records)), dtype) for n, dtype in _schema(record).items()]
    )


def empty(schema: pl.Schema) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, [], dtype) for name, dtype in schema.items()])


def has(column: pl.Series, value: object) -> bool:
    """A query takes a third of a millisecond even on no rows, and this a twentieth of that."""
    return column.count() > 0 and (column == value).any()


def has_repeats(column: pl.Series) -> bool:
    return column.n_unique() - column.has_nulls() < column.count()


def of_kind(spans: pl.DataFrame, kind: str) -> pl.DataFrame:
    return spans.filter(kind=kind) if has(spans["kind"], kind) else spans.clear()


@cache
def _schema(record: type) -> pl.Schema:
    return pl.Schema({name: _DTYPES[(*get_args(hint), hint)[0]] for name, hint in get_type_hints(record).items()})
