"""What each row of a file of outcomes says: which task, and whether it passed."""

import math
import re
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.outcomes.rows import KEYS, quote, read_rows
from sawtooth_ingest.schema import OUTCOMES

# The last three of each are how spreadsheets in German, French and Spanish save TRUE and FALSE.
_PASS = "true|t|yes|y|pass|passed|success|succeeded|successful|correct|ok|wahr|vrai|verdadero"
_FAIL = "false|f|no|n|fail|failed|incorrect|failure|unsuccessful|falsch|faux|falso"
WORDS = dict.fromkeys(_PASS.split("|"), True) | dict.fromkeys(_FAIL.split("|"), False)
_BLANKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}

_SCORE = re.compile(r"(?P<digits>[+-]?(\d+([.,]\d*)?|[.,]\d+))(e[+-]?\d+|\s?(?P<percent>%))?")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
# Without a decimal mark or a sign, as in 1e31, it could be hex.
_ROUNDED_ID = re.compile(r"\d([.,]\d+e\+?|e\+)\d+")
_TOTALS = re.compile(r"((grand |sub)?totals?|sum(me|a)?|somme|gesamt|count|average|avg|mean)\s?:?")


@dataclass(frozen=True)
class Outcomes:
    table: pa.Table  # in schema.OUTCOMES, each id once
    skipped_rows: list[str]  # the place, such as "line 3", of each row with a blank outcome or a total


def read_outcomes(stream: BinaryIO, *, column: str = "success", pass_mark: float | None = None) -> Outcomes:
    """Read the whole file, or raise InputError. A score passes if it is at or above `pass_mark`."""
    if pass_mark is not None and not math.isfinite(pass_mark):
        raise InputError(f"The pass mark is {pass_mark}. Give the lowest score that passes, such as 0.8.")
    found: dict[tuple[str, str], tuple[bool, str]] = {}
    skipped_rows, passes = [], 0
    for place, row in read_rows(stream, column, pass_mark is not None):
        identity = _identity(place, row)
        said = _text(row.get(column))
        if not identity and said in _BLANKS:
            continue
        # A sheet's sum row has a label for an id, or else no id and the number of passes above it.
        is_labelled = identity and _TOTALS.fullmatch(identity[1]) and said not in WORDS
        is_total = is_labelled if identity else passes > 1 and said == str(passes)
        if not (identity or is_total):
            raise InputError(
                f"{place}: the outcome {quote(row[column])} has no id. "
                f"Fill in one of {', '.join(KEYS)}, or remove the row."
            )
        if is_total or not identity or (success := _success(place, row.get(column), column, pass_mark)) is None:
            skipped_rows.append(place)
            continue
        passes += success
        first_success, first_place = found.setdefault(identity, (success, place))
        if success != first_success:
            raise InputError(
                f"{place}: {identity[0]} {quote(identity[1])} {'passes' if success else 'fails'} here, "
                f"but not at {first_place}. Keep one of the two rows."
            )
    if not found and not skipped_rows:
        raise InputError("The file has a header but no rows. Add a row for each task, with its id and outcome.")
    columns = [[key for key, _ in found], [id_ for _, id_ in found], [each for each, _ in found.values()]]
    return Outcomes(pa.table(columns, schema=OUTCOMES), skipped_rows)


def _identity(place: str, row: dict[str, object]) -> tuple[str, str] | None:
    for key in KEYS:
        value = row.get(key)
        if key == "trace_id" and isinstance(value, bytes) and len(value) == 16:
            value = value.hex()
        text = _text(value)
        if text in _BLANKS:
            continue
        if isinstance(value, bool | list | dict):
            raise InputError(f"{place}: {key} is {quote(value)}. Give one id, as text.")
        if "\ufffd" in text or not text.isprintable():
            raise InputError(
                f"{place}: {key} {quote(value)} has a character that cannot be read. "
                "Correct it, or save the file as UTF-8."
            )
        if _ROUNDED_ID.fullmatch(text):
            raise InputError(
                f"{place}: {key} {quote(value)} was turned into a number, as spreadsheets do, and has lost "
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
    if not (number := _SCORE.fullmatch(text)):
        raise InputError(
            f"{place}: {column} is {quote(value)}, which is not an outcome. Use true or false, "
            "pass or fail, yes or no, 1 or 0, or a score with a pass mark. "
            "If it is the wrong column, name the right one as the outcome column."
        )
    if number["percent"]:  # on the scale of the pass mark: 85% passes at 0.8, and at 80
        text = number["digits"] + ("" if pass_mark and pass_mark > 1 else "e-2")
    score = float(text.replace(",", "."))
    if pass_mark is None:
        if score not in (0, 1):
            raise InputError(
                f"{place}: {column} is {quote(value)}, which is a score. "
                "Give the lowest score that passes as the pass mark. Or if this row adds up the others, remove it."
            )
        return score == 1
    # Scores run into the thousands only on a scale whose pass mark is high too.
    if pass_mark > 100 and _MAYBE_THOUSANDS.fullmatch(text):
        raise InputError(
            f"{place}: {column} {quote(value)} could be {score:g} or {text.replace(',', '')}. "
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
