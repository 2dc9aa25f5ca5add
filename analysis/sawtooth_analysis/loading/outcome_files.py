"""Store a file of outcomes, and say how it met the tasks."""

from typing import BinaryIO

import polars as pl

from sawtooth_analysis.derive.outcomes import count_unmatched
from sawtooth_analysis.loading import load
from sawtooth_analysis.options import Options
from sawtooth_analysis.words import counted
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.outcomes import read_outcomes
from sawtooth_ingest.store import Store


def file_outcomes(
    store: Store,
    options: Options,
    name: str,
    stream: BinaryIO,
    *,
    column: str = "success",
    pass_mark: float | None = None,
) -> str:
    """Rows that match no task are kept, since their traces may still come."""
    try:
        read = read_outcomes(stream, column=column, pass_mark=pass_mark)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    store.add_outcomes(read.table)
    filed = pl.DataFrame(read.table)
    unmatched = count_unmatched(filed, load(store, options).tasks)
    summary = (
        f"Stored {counted(len(filed), 'outcome')} ({filed['success'].sum():,} passed):"
        f" {len(filed) - unmatched:,} matched a task, and {unmatched:,} matched no task."
    )
    if unmatched:
        summary += " Those are kept, and count once their traces are loaded."
    if read.skipped_rows:
        summary += (
            f" Skipped {counted(len(read.skipped_rows), 'row')} with no outcome, the first at {read.skipped_rows[0]}."
        )
    return summary
