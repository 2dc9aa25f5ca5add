"""The rows of a Parquet file."""

import warnings
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.containers.source import Source
from sawtooth_ingest.formats.record import ROWS_PER_RECORD, Record
from sawtooth_ingest.span import Problem

_FAULTS = (pa.ArrowException, OSError, ValueError, OverflowError)


def split(source: Source) -> Iterator[Record | Problem]:
    with source.as_file("Parquet") as file:
        yield from _records(file)


def _records(stream: IO[bytes]) -> Iterator[Record | Problem]:
    try:
        file = pq.ParquetFile(stream, buffer_size=limits.MB, pre_buffer=False)
    except _FAULTS as error:
        raise InputError(f"the Parquet file is cut off or damaged; export or copy it again ({error})") from error
    end = 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        done, end = end, end + group.num_rows
        try:
            if group.total_byte_size > limits.MAX_RECORD_BYTES * max(group.num_rows, 1):
                raise InputError(f"each is larger than the limit of {limits.MAX_RECORD_BYTES // limits.MB} MB")
            # Dictionary encoding can repeat one value, nearly as large as the group, in every row.
            size = max(1, min(ROWS_PER_RECORD, 4 * limits.MAX_RECORD_BYTES // max(group.total_byte_size, 1)))
            for batch in file.iter_batches(size, row_groups=[index], use_threads=False):
                rows = [(f"row {number}", row) for number, row in enumerate(_rows(batch), done + 1)]
                done += len(rows)
                yield Record("rows", f"row {done}", rows=rows)
        except _FAULTS as error:
            yield Problem(f"these rows were skipped: {error}", f"rows {done + 1} to {end}")


def _rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    schema = pa.schema([field.with_type(_portable(field.type)) for field in batch.schema])
    with warnings.catch_warnings(action="ignore"):  # of a key that a map repeats
        return list(batch.cast(schema).to_pylist(maps_as_pydicts="lossy"))


def _portable(kind: pa.DataType) -> pa.DataType:
    """Times as integers, since datetime has no nanoseconds, and text as bytes, since it may not be UTF-8."""
    if pa.types.is_timestamp(kind):
        return pa.int64()
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pa.large_binary()
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _portable(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_portable(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_portable(field.type)) for field in kind])
    return kind
