"""What passes from splitting a file to decoding it, and what comes back. Both can be pickled."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits
from sawtooth_ingest.span import Problem, Span

T = TypeVar("T")

ROWS_PER_RECORD = 512
_SPAN_BYTES = 256


class Sessions(msgspec.Struct):
    """What a transcript held."""

    span_ids: dict[str, list[str]]  # by trace id
    projects: dict[str, str | None]  # by working folder, where that was looked up on this disk

    @classmethod
    def of(cls, spans: list[Span], projects: dict[str, str | None]) -> "Sessions":
        span_ids: dict[str, list[str]] = {}
        for span in spans:
            span_ids.setdefault(span.trace_id, []).append(span.span_id)
        return cls(span_ids, projects)


class File(msgspec.Struct):
    name: str  # as it is shown
    path: Path
    size: int


class Record(msgspec.Struct):
    """A part of a file that can be decoded without the rest.

    `text` lay between JSON values. `unfinished` is the end of a file that is still being written,
    and `cut` the end of a document that will never be whole. `spanless` is the rest of a file, which was only
    searched. A `transcript` is decoded as it is split, unless it is a `file` that any process can read for itself.
    """

    kind: Literal["json", "protobuf", "rows", "text", "unfinished", "cut", "spanless", "transcript", "file"]
    place: str
    content: bytes = b""
    rows: list[tuple[str, dict[str, Any]]] = []  # each with its own place
    spans: list[Span] = []
    sessions: Sessions | None = None
    file: File | None = None

    def size(self) -> int:
        """Roughly, in bytes."""
        cells = (cell for _, row in self.rows for cell in row.values())
        in_rows = sum(len(cell) if isinstance(cell, str | bytes) else 64 for cell in cells)
        return len(self.content) + in_rows + _SPAN_BYTES * len(self.spans)


class Batch(msgspec.Struct):
    """What one record held."""

    place: str = ""
    spans: list[Span] = []
    problems: list[Problem] = []
    # Content that is no span. Whether that is a problem depends on the rest of the file.
    strays: list[Problem] = []
    is_recognised: bool = False
    is_console: bool = False  # of a format that is printed amid a program's other output
    sessions: Sessions | None = None

    def add(self, decode: Callable[[T], Span], items: Iterable[T], noun: str = "span") -> None:
        """Decodes each item by itself, so that a bad one does not take its neighbours with it."""
        for item in items:
            try:
                self.spans.append(decode(item))
            except InputError as error:
                self.reject(f"one {noun} was skipped: {error}")

    def reject(self, message: str) -> None:
        if len(self.problems) >= limits.MAX_RECORD_PROBLEMS:
            raise InputError(f"more than {limits.MAX_RECORD_PROBLEMS:,} spans of one record cannot be read")
        self.problems.append(Problem(message, self.place))
