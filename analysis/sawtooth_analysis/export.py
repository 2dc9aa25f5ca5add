"""A table as the bytes of a file."""

import io
from typing import Literal

import msgspec
import polars as pl

Format = Literal["csv", "json", "parquet"]


def encode(table: pl.DataFrame, format: Format) -> bytes:
    if format == "json":
        return msgspec.json.encode(table.to_dicts()) + b"\n"
    buffer = io.BytesIO()
    if format == "parquet":
        table.write_parquet(buffer)
    else:
        flat = table.with_columns(pl.selectors.list().list.join(" "))
        # A spreadsheet would run such a text as a formula. The apostrophe keeps it text.
        safe = flat.with_columns(pl.selectors.string().str.replace(r"^(\s*[=+\-@]|[\t\r])", "'${1}"))
        safe.write_csv(buffer, datetime_format="%Y-%m-%dT%H:%M:%S%.6f%:z")
    return buffer.getvalue()
