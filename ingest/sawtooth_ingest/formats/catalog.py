"""The formats of JSON objects and table rows. To add one, write its module and list it here."""

from collections.abc import Callable
from typing import NamedTuple

from sawtooth_ingest.formats import flat, otlp
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.record import Batch


class Format(NamedTuple):
    name: str
    matches: Callable[[Fields], bool]
    read: Callable[[Fields, Batch], None]
    is_console: bool = False


# The first that matches is used, so the loosest come last.
FORMATS = (
    Format("OTLP", otlp.is_request, otlp.read),
    Format("the SDKs' console output", flat.is_span, flat.read_span, is_console=True),
    Format("the SDKs' console output", flat.is_log, flat.read_log, is_console=True),
)


def format_of(row: Fields) -> Format | None:
    return next((known for known in FORMATS if known.matches(row)), None)
