"""Phoenix's span dataframe, however it was saved, and its REST API."""

import re
from typing import Any

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import flat
from sawtooth_ingest.formats.layouts.nesting import WHOLE, flatten, pop_group
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.formats.values import plain, structured
from sawtooth_ingest.span import Span

_KIND = "openinference.span.kind"
_PREFIX = "attributes."
# In CSV, what was nested is text in Python's notation. JSON text is an attribute's own value, except in
# the columns that users encode to make them fit in Parquet.
_PYTHON_NOTATION = re.compile(r"\[?\{'|\['")
_NESTED_COLUMNS = ("gen_ai", "llm", "llm.input_messages", "llm.output_messages", "llm.tools")
_COUNT = re.compile(r"\s*(\d{1,15})(?:[.,]00?)?\s*")  # pandas writes 1200.0; but 1.200 is ambiguous


def matches(row: Fields) -> bool:
    if row.has("context.span_id", "context.trace_id"):
        return True
    is_rest = row.has("span_kind") and row.has("context")
    is_rest_otlp = row.has("start_time_unix_nano") and any(
        pair.text("key") == _KIND for pair in row.children("attributes")
    )
    return (is_rest or is_rest_otlp) and flat.is_span(row)


def read(row: Fields, batch: Batch) -> None:
    if isinstance(index := row.get("context.trace_id"), dict):  # pandas' default JSON, column by column
        columns = {name: cells for name, cells in row.original.items() if isinstance(cells, dict)}
        rows = ({"context.span_id": key} | {name: cells.get(key) for name, cells in columns.items()} for key in index)
        batch.add(_span, map(Fields, rows))
    else:
        batch.add(_span, [row])


def _span(row: Fields) -> Span:
    ids = {name: found for name in ("trace_id", "span_id") if (found := row.get(f"context.{name}"))}
    span = flat.span(Fields(row.original | ids))
    for column, cell in row.original.items():
        if column.lower().startswith(_PREFIX) and cell not in ("", "NaN", "nan"):
            # Names are case-sensitive, unless the header has been restyled.
            name = (column if column.startswith(_PREFIX) else column.lower().replace(" ", "_"))[len(_PREFIX) :]
            span.attributes[name] = plain(_uncoded(name, cell))
    span.attributes = flatten(span.attributes)
    for name in WHOLE:
        if group := pop_group(span.attributes, name):
            span.attributes.setdefault(name, group)
    if (kind := row.text("span_kind").upper()) not in ("", "UNKNOWN"):
        span.attributes.setdefault(_KIND, kind)
    for event in span.events:
        event.attributes = flatten(event.attributes)
    return span


def _uncoded(name: str, cell: Any) -> Any:
    if not isinstance(cell, str) or name.endswith(".value"):
        return cell
    if name in _NESTED_COLUMNS and isinstance(structured(cell), str):
        raise InputError(f"its {_PREFIX}{name} cannot be parsed; save the dataframe as JSON lines or Parquet")
    if name in _NESTED_COLUMNS or _PYTHON_NOTATION.match(cell):
        return structured(cell)
    if name.startswith("llm.token_count."):
        if not (count := _COUNT.fullmatch(cell)):
            raise InputError(f"its {name} is {cell[:40]!r}; save counts as plain digits")
        return int(count[1])
    return cell
