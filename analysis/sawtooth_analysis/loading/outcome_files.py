"""Store a file of outcomes and count the tasks that it names, or take outcomes out again."""

from collections.abc import Sequence
from typing import BinaryIO

import msgspec
import polars as pl

from sawtooth_analysis.loading import load, source
from sawtooth_analysis.loading.outcomes import as_stored, ids_of
from sawtooth_analysis.options import Options
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.outcomes import read_outcomes
from sawtooth_ingest.privacy import as_id
from sawtooth_ingest.store import Store


class StoredOutcomes(msgspec.Struct, frozen=True):
    rows: int
    unmatched: int
    tasks: int  # that the other rows name
    passed: int  # of those tasks
    pass_mark: float | None
    skipped_rows: list[str]  # where each row without an outcome is


def store_outcomes(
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
    rows = pl.DataFrame(read.table)
    rows = rows.with_columns(id=pl.Series([as_id(id_) for id_ in rows["id"]], dtype=pl.String))
    store.add_outcomes(rows.to_arrow())
    tasks = load(store, options).tasks
    ids = ids_of(tasks)
    from_files = as_stored(rows, ids)
    unmatched = from_files.join(ids, on=("key", "id"), how="anti")
    named = tasks.join(ids.join(from_files, on=("key", "id")), on="task_id", how="semi")
    passed = int(named["success"].sum())
    return StoredOutcomes(len(from_files), len(unmatched), len(named), passed, pass_mark, read.skipped_rows)


def remove_outcomes(store: Store, options: Options, names: Sequence[str]) -> int:
    """Of the tasks with these ids, under whichever id they were stored. The one name "all" removes every outcome."""
    wanted = [name.strip().lower() for name in names]
    if not store.exists():
        return 0
    if wanted == ["all"]:
        return store.remove_outcomes(None)
    ids = ids_of(load(store, options).tasks)
    stored = as_stored(pl.DataFrame({"id": wanted}), ids)["id"].implode()
    aliases = [*wanted, *ids.filter(pl.col("id").is_in(stored).any().over("task_id"))["id"]]
    filed = source.stored_outcomes(store)
    return store.remove_outcomes([*aliases, *as_stored(pl.DataFrame({"id": aliases}), filed)["id"]])
