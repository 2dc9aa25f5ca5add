"""Ids, times and attribute values, from however a format spells them."""

import ast
import base64
import json
import math
import re
import reprlib
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits

TRACE_DIGITS, SPAN_DIGITS = 32, 16
MICROSECOND, SECOND = 10**3, 10**9

_HEX = re.compile(r"[0-9a-fA-F]+")
_BASE64 = {
    TRACE_DIGITS: re.compile(r"[\w+/-]{22}==", re.ASCII),
    SPAN_DIGITS: re.compile(r"[\w+/-]{11}=", re.ASCII),
}
_NUMBER = re.compile(r"\d{1,20}(\.\d{0,20})?([eE][+-]?\d{1,2})?")
_FRACTION = re.compile(r"(?<=:\d\d)[.,](\d+)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PYTHON_TEXT = re.compile(r"""(?<=[\[{:, ])(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")""")
_SURROGATE = re.compile("[\ud800-\udfff]")


def optional_id(value: object, digits: int) -> str | None:
    """Lower-case hex of full width for any form of an OpenTelemetry id. Other ids stay as they are."""
    if isinstance(value, str):
        text = value.strip("\0 ")
        if len(text) == digits and _HEX.fullmatch(text):
            text = text.lower()
        elif text.startswith("0x") and _HEX.fullmatch(text, 2):
            text = text[2:].lower().zfill(digits)
        elif _BASE64[digits].fullmatch(text):
            text = base64.urlsafe_b64decode(text).hex()
    elif isinstance(value, int) and not isinstance(value, bool):
        text = f"{value % 16**digits:0{digits}x}"
    elif value is None:
        return None
    else:
        raise InputError(f"{_quote(value)} is not an id")
    return text if text.strip("0") else None


def required_id(value: object, digits: int) -> str:
    if found := optional_id(value, digits):
        return found
    raise InputError(f"it has no {'trace' if digits == TRACE_DIGITS else 'span'} id")


def padded(value: object) -> object:
    """Marks an id as hex, for the formats that drop its leading zeros."""
    return f"0x{value}" if isinstance(value, str) and _HEX.fullmatch(value) else value


def time_ns(value: object, unit: int | None = None) -> int | None:
    """Nanoseconds from ISO 8601 text (UTC if it has no zone), [seconds, nanoseconds], or a number.

    A number's size gives its unit if that is not known: any date from 1974 to 2262 is unambiguous.
    """
    # A short way for the form that JavaScript writes: 2026-01-31T09:30:00.250Z
    if type(value) is str and len(value) == 24 and value[:2] == "20" and value[19] == "." and value[23] == "Z":
        try:
            return round(datetime.fromisoformat(value).timestamp() * 1000) * 10**6
        except ValueError:
            pass
    match value:
        case None | "" | 0 | "0":
            return None
        case [int(seconds), int(nanoseconds)]:
            found = seconds * SECOND + nanoseconds
        case int() | float() | str() if _NUMBER.fullmatch(text := str(value).strip()):
            number = Decimal(text)
            unit = unit or next((u for u in (SECOND, 10**6, MICROSECOND) if number * u < 10**20), 1)
            found = int(number * unit)
        case str():
            found = _iso_ns(value.strip())
        case _:
            raise InputError(f"{_quote(value)} is not a time")
    if not 0 <= found < 2**63:
        raise InputError(f"the time {_quote(value)} is not between 1970 and 2262")
    return found or None


def _iso_ns(text: str) -> int:
    # The fraction is kept apart because datetime stops at microseconds.
    fraction = _FRACTION.search(text)
    try:
        moment = datetime.fromisoformat(_FRACTION.sub("", text).upper().removesuffix(" UTC"))
    except ValueError:
        raise InputError(f"{_quote(text)} is not a time; write it like 2026-01-31T09:30:00.250Z") from None
    seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)
    return seconds * SECOND + (int(fraction[1][:9].ljust(9, "0")) if fraction else 0)


def start_ns(value: object, unit: int | None = None) -> int:
    if found := time_ns(value, unit):
        return found
    raise InputError("it has no start time")


def end_ns(start: int, duration: object, unit: int) -> int:
    text = str(duration or 0).strip()
    if not _NUMBER.fullmatch(text) or (end := start + int(Decimal(text) * unit)) >= 2**63:
        raise InputError(f"{_quote(duration)} is not a duration")
    return end


def event_ns(value: object, span_start: int, unit: int | None = None) -> int:
    """An event without a usable time is not worth its span."""
    try:
        return time_ns(value, unit) or span_start
    except InputError:
        return span_start


def count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def is_error(status: object) -> bool:
    return str(status).upper().endswith("ERROR") or status in (2, "2")


def plain(value: Any, depth: int = 0) -> Any:
    """The value in the types of JSON, without empty entries in its maps. NaN is None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if depth > limits.MAX_VALUE_DEPTH:
        raise InputError(limits.too_deep())
    if isinstance(value, dict):
        return {
            str(plain(key, depth + 1)): kept
            for key, item in value.items()
            if (kept := plain(item, depth + 1)) is not None
        }
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def parse_json(content: bytes | str) -> Any:
    """Also takes what Python and JavaScript write beyond JSON: NaN, and half a surrogate pair.

    Raises ValueError or RecursionError.
    """
    try:
        return msgspec.json.decode(content)
    except ValueError:
        return well_formed(json.loads(content if isinstance(content, str) else content.decode(errors="replace")))


def well_formed(value: object) -> Any:
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False, default=str)))


def structured(value: Any) -> Any:
    """The map or list that a cell spells as JSON, or as Python and ClickHouse print it; else the cell."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return parse_json(value)
        faults = (ValueError, RecursionError, SyntaxError, TypeError, MemoryError)
        with suppress(*faults), warnings.catch_warnings(action="ignore"):
            # Python's parser needs hundreds of bytes for each item.
            if len(value) < limits.MB or len(_PYTHON_TEXT.sub("", value)) < limits.MB:
                return well_formed(ast.literal_eval(value.strip()))
    return value


def _quote(value: object) -> str:
    return repr(value[:40]) if isinstance(value, str) else reprlib.repr(value)
