"""Expressions that many tables share."""

from collections.abc import Sequence
from typing import cast

import polars as pl

from sawtooth_ingest.schema import TRANSCRIPT_SCOPE

SIMULATED = "sawtooth.simulated"
IDLE_SECONDS = 300  # the shortest lifetime that providers give a cached prefix
FEW_ROWS = 1_000  # a literal takes longer to make than these take to copy
THREAD = ("task_id", "thread")
STEP = (*THREAD, "step")
# For `over`, where each thread's rows stand together. It is several times quicker than the two names.
EACH_THREAD = pl.struct(THREAD).rle_id()
IS_MAIN = pl.col("thread") == "main"
# Of a task. Unlike `running`, it holds whatever the outcome, which some agents state after each turn.
MAY_GO_ON = pl.col("running") | pl.col("between_turns")
FROM_TRANSCRIPT = pl.col("scope").str.starts_with(TRANSCRIPT_SCOPE).fill_null(False)
MIN_TOOL_CALL_TOKENS = 5
# Some emitters record the count with which a stream opens, in place of the reply's.
IS_UNDERCOUNTED = pl.col("asks_tools") & (pl.col("output_tokens") < MIN_TOOL_CALL_TOKENS)


def label(attribute: str) -> str:
    # In hex, because Polars reads some column names as patterns.
    return f"label_{attribute.encode().hex()}"


def timestamp(column: str) -> pl.Expr:
    return pl.col(column).floordiv(1000).cast(pl.Datetime("us", "UTC"))


def with_constants_folded(frame: pl.DataFrame) -> pl.DataFrame:
    """Hold each column that has a single value as a literal, which takes no room and no time to sort or join."""
    if len(frame) < FEW_ROWS:
        return frame
    flat = (pl.col(name) for name, dtype in frame.schema.items() if not dtype.is_nested())
    is_constant = frame.select(column.eq_missing(column.first()).all() for column in flat).row(0, named=True)
    constants = (name for name in is_constant if is_constant[name])
    return frame.with_columns(pl.lit(frame[0, name], frame.schema[name]).alias(name) for name in constants)


def attach(
    rows: pl.DataFrame, more: pl.DataFrame, on: str | Sequence[str], *, nulls_equal: bool = False
) -> pl.DataFrame:
    """A left join with at most one match for each row. Unlike other joins, it copies none of the rows' columns."""
    if more.is_empty():
        keys = [on] if isinstance(on, str) else on
        return rows.with_columns(
            pl.lit(None, added.dtype).alias(added.name) for added in more if added.name not in keys
        )
    return rows.join(more, on=on, how="left", maintain_order="left", nulls_equal=nulls_equal)


def with_texts_copied(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy the texts, once for each run. Otherwise one id keeps alive those of every span that was read with it."""
    texts = (pl.col(name) for name, dtype in frame.schema.items() if dtype == pl.String)
    return frame.with_columns(
        *((text.filter(text.rle_id().is_first_distinct()) + "").gather(text.rle_id()) for text in texts),
        pl.col(pl.List(pl.String)).list.eval(pl.element() + ""),
    )


def known_sum(column: str) -> pl.Expr:
    """Unknown is null, never zero."""
    return pl.when(pl.col(column).is_not_null().any()).then(pl.col(column).sum()).alias(column)


def known_total(values: pl.Series) -> float | None:
    """As `known_sum`, of a series."""
    return float(values.sum()) if values.count() else None


def largest(counts: pl.Series) -> int | None:
    """This and `mean` only narrow the types that Polars declares."""
    return cast(int | None, counts.max())


def mean(values: pl.Series) -> float | None:
    return cast(float | None, values.mean())
