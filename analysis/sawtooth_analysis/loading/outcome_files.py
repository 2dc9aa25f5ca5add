"""Store a file of outcomes, and count how many of them match a task."""

from typing import BinaryIO

import msgspec
import polars as pl

from sawtooth_analysis.derive.outcomes import count_unmatched
from sawtooth_analysis.loading import load
from sawtooth_analysis.options import Options
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.outcomes import read_outcomes
from sawtooth_ingest.store import Store


class StoredOutcomes(msgspec.Struct, frozen=True):
    rows: int
    passed: int
    unmatched: int
    skipped_rows: list[str]  # where each row without an outcome is


def file_outcomes(
    store: Store,
    options: Options,
    name: str,
    stream: BinaryIO,
    *,
    column: str = "success",
    pass_mark: float | None = None,
) -> StoredOutcomes:
    """Rows that match no task are kept, since their traces may still come."""
    try:
        read = read_outcomes(stream, column=column, pass_mark=pass_mark)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    store.add_outcomes(read.table)
    filed = pl.DataFrame(read.table)
    unmatched = count_unmatched(filed, load(store, options).tasks)
    return StoredOutcomes(len(filed), int(filed["success"].sum()), unmatched, read.skipped_rows)
