"""Attribute values as emitters write them, turned into typed values. What cannot be read is None."""

import ast
import math
import re
import warnings
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import msgspec

from sawtooth_ingest.formats.values import parse_json, well_formed

MAX_COUNT = 10**10  # far above any real count, and small enough that sums cannot overflow
MAX_TEXT = 256
MAX_REPR = 100_000
PREVIEW_CHARS = 120

_HIDDEN = re.compile(
    r"[\[<(]\s?(redacted|truncated|scrubbed)\b|[\[<](omitted|masked|hidden|filtered)[\]>]"
    r"|__REDACTED__|^(redacted|\*{3,})$"
    r"|(\.\.\.|…)\s?[\[(<][^\])>]{0,30}(truncated|chars|characters|bytes)|^[^{\[].*(\.\.\.|…)$",
    re.IGNORECASE,
)
# Exporters cut long values without a mark. JSON shows it by not parsing; plain text only by its length.
LIMITS = {128, 256, 512, 1000, 1024, 2048, 4095, 4096, 8192, 10_000, 16_384}
_FLAGS = dict.fromkeys(("true", "1", "1.0", "yes"), True) | dict.fromkeys(("false", "0", "0.0", "no"), False)


def number(value: Any) -> float | None:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return result if math.isfinite(result) else None


def count(value: Any) -> int | None:
    if type(value) is int:
        return value if 0 <= value <= MAX_COUNT else None
    value = None if value is None or isinstance(value, bool) else number(value)
    return round(value) if value is not None and 0 <= value <= MAX_COUNT else None


def counts_by_column(usage: dict[str, Any], **names: str) -> dict[str, Any]:
    """The counts that are stated, of those named."""
    return {column: found for column, name in names.items() if (found := count(usage.get(name))) is not None}


def flag(value: Any) -> bool | None:
    return _FLAGS.get(str(value).lower())


def text(value: Any) -> str | None:
    if type(value) is str:
        return value[:MAX_TEXT].strip('"') or None  # MLflow encodes every value as JSON, so texts keep quotes
    return str(value) if type(value) is int else None


def each(convert: Callable[[Any], Any]) -> Callable[[list[Any]], list[Any]]:
    return lambda column: [None if value is None else convert(value) for value in column]


def counts(column: list[Any]) -> list[int | None]:
    is_sound = set(map(type, column)) == {int} and min(column) >= 0 and max(column) <= MAX_COUNT
    return column if is_sound else each(count)(column)


def tokens(column: list[Any]) -> list[int | None]:
    """Any number is kept, cut to what sums can hold, so that the analysis can say which it does not believe."""
    if set(map(type, column)) == {int} and min(column) >= 0 and max(column) <= MAX_COUNT:
        return column
    numbers = (None if value is None or isinstance(value, bool) else number(value) for value in column)
    return [None if found is None else round(max(-MAX_COUNT, min(found, MAX_COUNT))) for found in numbers]


def texts(column: list[Any]) -> list[str | None]:
    is_sound = set(map(type, column)) == {str} and all(text(value) == value for value in set(column))
    return column if is_sound else each(text)(column)


def first_words(column: list[Any]) -> list[str | None]:
    """Finish reasons, which come alone, in a list, or in a list written as text."""
    listed = (value if type(value) is list else structured(value) for value in column)
    return texts([value[0] if type(value) is list and value else value for value in listed])


def structured(value: Any) -> Any:
    """The list or dict that a text spells, as JSON or as a Python repr. Any other value is returned as it is."""
    if not (isinstance(value, str) and value.lstrip()[:1] in ("{", "[")):
        return value
    try:
        return parse_json(value)
    except (ValueError, RecursionError):
        if len(value) > MAX_REPR:
            return value
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = ast.literal_eval(value)
        return well_formed(parsed) if "\\ud" in value.lower() else parsed
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return value


def as_text(value: Any) -> str:
    """One spelling for equal values, whatever their key order and spacing."""
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value, order="sorted", enc_hook=repr).decode()
    except (TypeError, ValueError, RecursionError):
        return ""


def arguments(value: Any) -> str | None:
    """A tool call's arguments in one spelling, or None if they were redacted or cut: unknown is not equal."""
    value = structured(value)
    if isinstance(value, str) and (value.lstrip()[:1] in ("{", "[") or len(value) in LIMITS):
        return None
    spelled = "" if value is None else as_text(value)
    return spelled if spelled and not _HIDDEN.search(spelled) else None


def size(value: Any) -> int | None:
    """The length of a tool result, which some emitters give in place of the result."""
    if type(value) is int:
        return count(value)
    spelled = as_text(value)
    return None if len(spelled) < 40 and _HIDDEN.search(spelled) else len(spelled)


def hashed(value: Any) -> int | None:
    """A `fingerprint` that was taken already."""
    return value if type(value) is int and -(2**63) <= value < 2**63 else None


def fingerprint(spelled: str) -> int:
    return int.from_bytes(blake2b(spelled.encode(errors="replace"), digest_size=8).digest(), signed=True)
