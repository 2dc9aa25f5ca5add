"""What every format is decoded to, before any attribute is given a meaning."""

from sqlite3 import OperationalError
from typing import Any

import msgspec

# Values are plain Python: str, int, float, bool, None, and lists and dicts of them.
Attributes = dict[str, Any]


class Event(msgspec.Struct, gc=False):
    name: str
    time_ns: int
    attributes: Attributes


class Span(msgspec.Struct, gc=False):
    """A span, or a log record.

    A log record is named after its event, starts and ends at its time, has the span that it was
    logged in as its parent, and a hash of its content as its id. Its `trace_id` may be empty.
    """

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int
    attributes: Attributes
    resource: Attributes = {}
    scope: str = ""
    scope_version: str = ""
    events: list[Event] = []
    failed: bool = False
    status_message: str = ""
    dropped_attributes: int = 0
    is_log: bool = False
    revision: int = 0  # of two copies, the higher wins: a transcript says more of a call as it grows


class Problem(msgspec.Struct, frozen=True):
    """A part of the input that was not read. A warning lost nothing that was complete."""

    message: str
    place: str = ""  # such as "line 212"; empty for the whole file
    is_warning: bool = False
    may_pass: bool = False  # the system or a busy database caused it, and not the content

    @classmethod
    def of(cls, error: Exception, place: str = "") -> "Problem":
        cause = error.__cause__
        may_pass = bool(getattr(cause, "errno", None)) or isinstance(cause, OperationalError)
        return cls(str(error), place, may_pass=may_pass)
