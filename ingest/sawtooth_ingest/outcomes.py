"""A file of outcomes, as people save it: CSV, JSON or Parquet, with an id and a pass or fail in each row."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.schema import OUTCOMES

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000

_KEYS = ("task_id", "trace_id", "conversation_id")  # in order of preference
_HEADER_WITHIN_LINES = 100

# The last three of each are how spreadsheets in German, French and Spanish save TRUE and FALSE.
_PASS = "true|t|yes|y|pass|passed|success|succeeded|successful|ok|wahr|vrai|verdadero"
_FAIL = "false|f|no|n|fail|failed|failure|unsuccessful|falsch|faux|falso"
WORDS = dict.fromkeys(_PASS.split("|"), True) | dict.fromkeys(_FAIL.split("|"), False)
_BLANKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}

_SCORE = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
# Without a decimal mark or a sign, as in 1e31, it could be hex.
_ROUNDED_ID = re.compile(r"\d([.,]\d+e\+?|e\+)\d+")
_TOTALS = {"total", "totals", "grand total", "average"}
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff]|(?:#|//).*)*+")
_JSON_START = re.compile(_BETWEEN_OBJECTS.pattern + r"\{")

# Where it is, such as "line 3", and its ids and outcome, under _KEYS and the outcome column's name.
_Row = tuple[str, dict[str, object]]


@dataclass(frozen=True)
class Outcomes:
    table: pa.Table  # in schema.OUTCOMES, each id once
    skipped_rows: list[str]  # the place, such as "line 3", of each row with a blank outcome or a total


def read_outcomes(stream: BinaryIO, *, column: str = "success", pass_mark: float | None = None) -> Outcomes:
    """Read the whole file, or raise InputError. A score passes if it is at or above `pass_mark`."""
    if pass_mark is not None and not math.isfinite(pass_mark):
        raise InputError(f"--pass-mark is {pass_mark}. Give the lowest score that passes, such as 0.8.")
    found: dict[tuple[str, str], tuple[bool, str]] = {}
    skipped_rows = []
    for count, (place, row) in enumerate(_rows(stream, column, pass_mark is not None), 1):
        _check_size(rows=count)
        identity = _identity(place, row)
        is_total = identity is not None and identity[1] in _TOTALS
        success = None if is_total else _success(place, row.get(column), column, pass_mark)
        if success is None:
            if identity:
                skipped_rows.append(place)
            continue
        if not identity:
            raise InputError(
                f"{place}: the outcome {_quote(row[column])} has no id. "
                f"Fill in one of {', '.join(_KEYS)}, or remove the row."
            )
        first_success, first_place = found.setdefault(identity, (success, place))
        if success != first_success:
            raise InputError(
                f"{place}: {identity[0]} {_quote(identity[1])} {'passes' if success else 'fails'} here, "
                f"but not at {first_place}. Keep one of the two rows."
            )
    if not found and not skipped_rows:
        raise InputError("The file has a header but no rows. Add a row for each task, with its id and outcome.")
    columns = [[key for key, _ in found], [id_ for _, id_ in found], [each for each, _ in found.values()]]
    return Outcomes(pa.table(columns, schema=OUTCOMES), skipped_rows)


def _identity(place: str, row: dict[str, object]) -> tuple[str, str] | None:
    for key in _KEYS:
        value = row.get(key)
        if key == "trace_id" and isinstance(value, bytes) and len(value) == 16:
            value = value.hex()
        text = _text(value)
        if text in _BLANKS:
            continue
        if isinstance(value, bool | list | dict):
            raise InputError(f"{place}: {key} is {_quote(value)}. Give one id, as text.")
        if "\ufffd" in text or not text.isprintable():
            raise InputError(
                f"{place}: {key} {_quote(value)} has a character that cannot be read. "
                "Correct it, or save the file as UTF-8."
            )
        if _ROUNDED_ID.fullmatch(text):
            raise InputError(
                f"{place}: {key} {_quote(value)} was turned into a number, as spreadsheets do, and has lost "
                "digits. Format the column as text, then fill in the ids again."
            )
        return key, text.removeprefix("0x") if key == "trace_id" else text
    return None


def _success(place: str, value: object, column: str, pass_mark: float | None) -> bool | None:
    text = _text(value)
    if text in _BLANKS:
        return None
    if text in WORDS:
        return WORDS[text]
    if not _SCORE.fullmatch(text):
        raise InputError(
            f"{place}: {column} is {_quote(value)}, which is not an outcome. Use true or false, "
            "pass or fail, yes or no, 1 or 0, or a plain number with --pass-mark. "
            "If it is the wrong column, name the right one with --column."
        )
    score = float(text.replace(",", "."))
    if pass_mark is None:
        if score not in (0, 1):
            raise InputError(
                f"{place}: {column} is {_quote(value)}, which is a score. "
                "Give the lowest score that passes with --pass-mark."
            )
        return score == 1
    # Scores run into the thousands only on a scale whose pass mark is high too.
    if pass_mark > 100 and _MAYBE_THOUSANDS.fullmatch(text):
        raise InputError(
            f"{place}: {column} {_quote(value)} could be {score:g} or {text.replace(',', '')}. "
            "Write scores with a decimal point and no thousands separator."
        )
    return score >= pass_mark


def _text(value: object) -> str:
    """A value of any type, as a tidy CSV file would hold it."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, float) and value.is_integer():
        # From 2**53 on, a float has lost digits.
        value = int(value) if abs(value) < 2**53 else f"{value:e}"
    return str(value).strip().lower()


def _quote(value: object) -> str:
    text = str(value).strip()
    return repr(text if len(text) <= 60 else f"{text[:60]}...")


def _check_size(*, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise InputError(
            f"The file holds more than {MAX_BYTES // 10**6} MB or {MAX_ROWS:,} rows. "
            "Keep only the id and outcome columns, or split it."
        )


def _rows(stream: BinaryIO, column: str, has_scores: bool) -> Iterator[_Row]:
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
        raise InputError(f"The file is empty. It needs the columns {_KEYS[0]} and {column}.")
    return _json_rows(text, column) if _JSON_START.match(text) else _csv_rows(text, column, has_scores)


@lru_cache(maxsize=1_024)
def _fold(name: str) -> str:
    """One spelling for "Trace ID", traceId and trace_id."""
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def _locate(place: str, names: Iterable[str], column: str) -> dict[str, int]:
    """The positions of those id and outcome columns that are among the names."""
    wanted = {_fold(name): name for name in (*_KEYS, column)}
    positions: dict[str, int] = {}
    for position, name in enumerate(names):
        if (known := wanted.get(_fold(name))) and positions.setdefault(known, position) != position:
            raise InputError(f"{place}: two columns are named {_quote(name)}, or much like it. Rename one.")
    return positions


def _require_columns(place: str, names: list[str], column: str) -> None:
    folded = {_fold(name) for name in names}
    listed = ", ".join(_quote(name) for name in names[:20])
    if folded.isdisjoint(map(_fold, _KEYS)):
        raise InputError(f"{place}: there is no id column among {listed}. Name it one of {', '.join(_KEYS)}.")
    if _fold(column) not in folded:
        raise InputError(
            f"{place}: there is no column {_quote(column)} among {listed}. Name the right one with --column."
        )


def _csv_rows(text: str, column: str, has_scores: bool) -> Iterator[_Row]:
    csv.field_size_limit(MAX_BYTES)  # a cell may hold a whole transcript
    lines = io.StringIO(text)
    first_lines = list(islice(lines, _HEADER_WITHIN_LINES))
    skipped, separator, header = _find_header(first_lines, column)
    place = f"line {skipped + 1}"
    _require_columns(place, header, column)
    positions = _locate(place, header, column)
    reader = csv.reader(chain(first_lines[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            # An unquoted 0,75 adds a cell, and if the last column is empty that is all there is to see.
            surplus = cells[len(header) :]
            if "".join(surplus).strip() or (surplus and has_scores and separator == ","):
                raise InputError(
                    f"{place}: {_quote(separator.join(cells))} has {len(cells)} cells, but the header has "
                    f"{len(header)}. Put double quotes around any value that holds {separator!r}."
                )
            row = {name: cells[position] for name, position in positions.items() if position < len(cells)}
            # The header comes first, and again wherever files were joined end to end.
            if _fold(row.get(column, "")) != _fold(column) or not _locate(place, cells, column).keys() & _KEYS:
                yield place, dict(row)
            place = f"line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(
            f"{place}: a double quote is out of place ({error}). Close it, or double it within a value."
        ) from error


def _find_header(lines: list[str], column: str) -> tuple[int, str, list[str]]:
    """Of the line most like a header: the number of lines above it, its separator and its names."""
    readings = (
        (skipped, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for skipped, line in enumerate(lines)
        if line.strip()
        for separator in ",;\t|"
    )

    def likeness(reading: tuple[int, str, list[str]]) -> tuple[int, bool]:
        names = {_fold(name) for name in reading[2]} - {""}
        return (not names.isdisjoint(map(_fold, _KEYS))) + (_fold(column) in names), len(names) > 1

    return max(readings, key=likeness, default=(0, ",", [""]))


def _json_rows(text: str, column: str) -> Iterator[_Row]:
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
            raise InputError(f"line {line}: {_quote(record)} is not a JSON object. Give one for each task.")
        yield f"line {line}", record
    if text.lstrip().startswith("[") and "]" not in text[end:]:
        raise InputError(f"line {line}: the JSON array is not closed, so rows may be missing. Save it again.")


def _parquet_rows(data: bytes, column: str) -> Iterator[_Row]:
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
