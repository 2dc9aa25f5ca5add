"""A task's id may be stored as its hash, and so may the id by which a file of outcomes names the task."""

import polars as pl

from sawtooth_ingest.privacy import HASHED, hashed


def as_stored(named: pl.DataFrame, ids: pl.DataFrame) -> pl.DataFrame:
    """The rows, each with its `id` in the form that it has among the tasks' `ids`."""
    if named.is_empty() or not any(frame["id"].str.starts_with(HASHED).any() for frame in (named, ids)):
        return named
    known = set(ids["id"])
    by_hash = {hashed(id_): id_ for id_ in known}
    stored = [id_ if id_ in known else by_hash.get(hashed(id_), id_) for id_ in named["id"]]
    return named.with_columns(id=pl.Series(stored))
