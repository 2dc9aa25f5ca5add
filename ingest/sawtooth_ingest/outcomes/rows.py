"""The rows of a file of outcomes, as people save it: CSV, JSON or Parquet.

Not with DuckDB, whose CSV reader guesses its way past an open quote or a surplus cell, which we must refuse.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.containers.header import WITHIN_LINES, likeliest_header

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000

KEYS = ("task_id", "trace_id", "conversation_id")  # in order of preference
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff]|(?:#|//).*)*+")
_JSON_START = re.compile(_BETWEEN_OBJECTS.pattern + r"\{")

# Where it is, such as "line 3", and its ids and outcome, under KEYS and the outcome column's name.
Row = tuple[str, dict[str, object]]


def quote(value: object) -> str:
    text = str(value).strip()
    return repr(text if len(text) <= 60 else f"{text[:60]}...")


def _check_size(*, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise InputError(
            f"The file holds more than {MAX_BYTES // 10**6} MB or {MAX_ROWS:,} rows. "
            "Keep only the id and outcome columns, or split it."
        )


def read_rows(stream: BinaryIO, column: str, has_scores: bool) -> Iterator[Row]:
    for count, row in enumerate(_file_rows(stream, column, has_scores), 1):
        _check_size(rows=count)
        yield row


def _file_rows(stream: BinaryIO, column: str, has_scores: bool) -> Iterator[Row]:
    data = stream.read(MAX_BYTES + 1)
    _check_size(size=len(data))
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("The file is a workbook (xlsx, xls or ods) or a zip archive. Save the sheet as CSV.")
    if data.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        raise InputError("The file is compressed. Unpack it first.")
    if data.startswith(b"PAR1"):
        return _parquet_rows(data, column)
    # A byte that does not decode matters only in an id or an outcome, and is refused there.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()
    text = _CODE_FENCE.sub("", text)
    if text.strip() in ("", "[]"):
        raise InputError(f"The file is empty. It needs the columns {KEYS[0]} and {column}.")
    return _json_rows(text, column) if _JSON_START.match(text) else _csv_rows(text, column, has_scores)


@lru_cache(maxsize=1_024)
def _fold(name: str) -> str:
    """One spelling for "Trace ID", traceId and trace_id."""
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def _locate(place: str, names: Iterable[str], column: str) -> dict[str, int]:
    """The positions of those id and outcome columns that are among the names."""
    wanted = {_fold(name): name for name in (*KEYS, column)}
    positions: dict[str, int] = {}
    for position, name in enumerate(names):
        if (known := wanted.get(_fold(name))) and positions.setdefault(known, position) != position:
            raise InputError(f"{place}: two columns are named {quote(name)}, or much like it. Rename one.")
    return positions


def _require_columns(place: str, names: list[str], column: str) -> None:
    folded = {_fold(name) for name in names}
    listed = ", ".join(quote(name) for name in names[:20])
    if folded.isdisjoint(map(_fold, KEYS)):
        raise InputError(f"{place}: there is no id column among {listed}. Name it one of {', '.join(KEYS)}.")
    if _fold(column) not in folded:
        raise InputError(
            f"{place}: there is no column {quote(column)} among {listed}. Name the right one as the outcome column."
        )


def _csv_rows(text: str, column: str, has_scores: bool) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)  # a cell may hold a whole transcript
    lines = io.StringIO(text)
    first_lines = list(islice(lines, WITHIN_LINES))
    line, separator, header = likeliest_header(first_lines, partial(_likeness, column))
    skipped, place = line - 1, f"line {line}"
    _require_columns(place, header, column)
    positions = _locate(place, header, column)
    reader = csv.reader(chain(first_lines[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            # An unquoted 0,75 adds a cell, and if the last column is empty that is all there is to see.
            surplus = cells[len(header) :]
            if "".join(surplus).strip() or (surplus and has_scores and separator == ","):
                raise InputError(
                    f"{place}: {quote(separator.join(cells))} has {len(cells)} cells, but the header has "
                    f"{len(header)}. Put double quotes around any value that holds {separator!r}."
                )
            row = {name: cells[position] for name, position in positions.items() if position < len(cells)}
            # The header comes first, and again wherever files were joined end to end.
            if _fold(row.get(column, "")) != _fold(column) or not _locate(place, cells, column).keys() & KEYS:
                yield place, dict(row)
            place = f"line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(
            f"{place}: a double quote is out of place ({error}). Close it, or double it within a value."
        ) from error


def _likeness(column: str, names: list[str]) -> int:
    folded = set(map(_fold, names)) - {""}
    return (not folded.isdisjoint(map(_fold, KEYS))) + (_fold(column) in folded)


def _json_rows(text: str, column: str) -> Iterator[Row]:
    names: dict[str, None] = {}
    rows = []
    for place, record in _json_objects(text):
        names |= dict.fromkeys(record)
        values = list(record.values())
        rows.append((place, {name: values[at] for name, at in _locate(place, record, column).items()}))
        _check_size(rows=len(rows))
    _require_columns(rows[0][0], list(names), column)
    return iter(rows)


def _json_objects(text: str) -> Iterator[tuple[str, dict[str, object]]]:
    """Objects one by one, be they lines or items of an array, so that each has a line number."""
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            record, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {line}: the JSON cannot be read ({error}). Correct or remove the row.") from error
        if not isinstance(record, dict):
            raise InputError(f"line {line}: {quote(record)} is not a JSON object. Give one for each task.")
        yield f"line {line}", record
    if text.lstrip().startswith("[") and "]" not in text[end:]:
        raise InputError(f"line {line}: the JSON array is not closed, so rows may be missing. Save it again.")


def _parquet_rows(data: bytes, column: str) -> Iterator[Row]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        names = file.schema_arrow.names
        _require_columns("the Parquet schema", names, column)
        _check_size(rows=file.metadata.num_rows)
        wanted = {name: names[at] for name, at in _locate("the Parquet schema", names, column).items()}
        batches = file.iter_batches(batch_size=1_024, columns=list(wanted.values()))
        size = number = 0
        for batch in batches:
            size += batch.nbytes
            _check_size(size=size)
            for record in batch.to_pylist():
                number += 1
                yield f"row {number}", {name: record[stored] for name, stored in wanted.items()}
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"The Parquet file cannot be read ({error}). Save it again.") from error
