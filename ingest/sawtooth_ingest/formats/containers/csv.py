"""The rows of a CSV file whose header is that of a format we read."""

import csv
import re
from collections.abc import Iterator
from itertools import takewhile

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.containers.header import Header, likeliest_header
from sawtooth_ingest.formats.containers.source import Source
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts.catalog import format_of
from sawtooth_ingest.formats.record import ROWS_PER_RECORD, Record
from sawtooth_ingest.span import Problem

_LINE_END = re.compile(rb"[\r\n]")
_NULLS = ("", "\\N")  # the second is ClickHouse's

_Row = tuple[str, dict[str, str | None]]

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CSV_ROW_BYTES))


def find_header(head: bytes) -> Header | None:
    before_json = takewhile(lambda line: not line.lstrip().startswith((b"{", b"[")), head.splitlines())
    header = likeliest_header((line.decode(errors="replace") for line in before_json), _is_known)
    return header if _is_known(header.names) else None


def _is_known(names: list[str]) -> bool:
    return len(names) > 2 and format_of(Fields(dict.fromkeys(names))) is not None


class _Lines:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.number = 0
        self.row_offset = 0
        self.is_unfinished = False

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        size = self.source.distance_to(_LINE_END)
        if self.source.offset + size - self.row_offset > limits.MAX_CSV_ROW_BYTES:
            raise InputError(
                f"a row is larger than the limit of {limits.MAX_CSV_ROW_BYTES // limits.MB} MB, or a quote "
                "is not closed, so reading stopped here. Export JSON lines or Parquet instead"
            )
        ending = bytes(self.source.peek(size + 2)[size:])
        line = self.source.take(size + (2 if ending == b"\r\n" else 1))
        if not line:
            raise StopIteration
        self.number, self.is_unfinished = self.number + 1, len(line) == size
        return line.decode(errors="replace")


def split(source: Source, header: Header) -> Iterator[Record | Problem]:
    rows: list[_Row] = []
    offset, part = 0, None
    for part in _rows(source, header):
        if isinstance(part, tuple):
            rows.append(part)
            if len(rows) < ROWS_PER_RECORD and source.offset - offset < 8 * limits.MB:
                continue
        if rows:
            yield Record("rows", rows[-1][0], rows=rows)
            rows, offset = [], source.offset
        if not isinstance(part, tuple):
            yield part
    if rows:
        yield Record("rows", rows[-1][0], rows=rows)
    if part is None:
        yield Problem("the table has a header, but no rows", is_warning=True)


def _rows(source: Source, header: Header) -> Iterator[_Row | Record | Problem]:
    lines = _Lines(source)
    for _ in range(header.line - 1):
        next(lines)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    names: list[str] = []
    while True:
        place, lines.row_offset = f"line {lines.number + 1}", source.offset
        try:
            cells = next(reader)
        except StopIteration:
            return
        except InputError as error:
            yield Problem(str(error), place)
            return
        except csv.Error as error:
            fault = f"its quotes do not match ({error})"
        else:
            # Exports that were joined repeat the header, and need not have the same columns.
            if not names or len(set(names).intersection(cells) - {""}) > 2:
                names = [name.strip() for name in cells]
                continue
            if not any(cell.strip() for cell in cells):
                yield Record("rows", place)  # so that endless empty rows are noticed
                continue
            if len(cells) >= len(names) and not any(cells[len(names) :]):
                yield (
                    place,
                    {name: None if cell in _NULLS else cell for name, cell in zip(names, cells, strict=False)},
                )
                continue
            fault = f"it has {len(cells)} cells, and the header has {len(names)}"
        yield (Record("unfinished", place) if lines.is_unfinished else Problem(f"the row was skipped: {fault}", place))
