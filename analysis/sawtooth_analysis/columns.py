"""Expressions that many tables share."""

import polars as pl

THREAD = ("task_id", "thread")
IS_MAIN = pl.col("thread") == "main"


def timestamp(column: str) -> pl.Expr:
    return pl.col(column).floordiv(1000).cast(pl.Datetime("us", "UTC"))


def known_sum(column: str) -> pl.Expr:
    """Unknown is null, never zero."""
    return pl.when(pl.col(column).is_not_null().any()).then(pl.col(column).sum()).alias(column)
