"""A task's id may be stored as its hash, while a file of outcomes names the task by the id itself."""

import polars as pl

from sawtooth_ingest.privacy import HASHED, hashed


def as_stored(from_files: pl.DataFrame, ids: pl.DataFrame) -> pl.DataFrame:
    """The outcomes, each under the hash of its `id` if that is among the tasks' `ids`."""
    if from_files.is_empty() or not ids["id"].str.starts_with(HASHED).any():
        return from_files
    hashes = pl.lit(pl.Series([hashed(id_) for id_ in from_files["id"]], dtype=pl.String))
    return from_files.with_columns(id=pl.when(hashes.is_in(ids["id"].implode())).then(hashes).otherwise("id"))
