"""Bytes to spans. The format is told from the content.

A file is unpacked (`source`), split into records (`split`), and each record is decoded by itself
(`decode`), as one of the formats in `catalog`.
"""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits, unknown
from sawtooth_ingest.formats.decode import decode
from sawtooth_ingest.formats.record import Batch, Record
from sawtooth_ingest.formats.source import Source, open_source
from sawtooth_ingest.formats.split import HEAD_BYTES, split
from sawtooth_ingest.span import Problem, Span

__all__ = ["read"]


def read(stream: BinaryIO) -> Iterator[list[Span] | Problem]:
    """The spans of each record, and a problem for whatever was not read. Bad content never raises."""
    try:
        source = open_source(stream)
    except InputError as error:
        yield Problem(str(error))
        return
    head = bytes(source.peek(HEAD_BYTES))
    parts = split(source, stream)
    batches = (decode(part) if isinstance(part, Record) else Batch(problems=[part]) for part in parts)
    yield from _judge(batches, source, head)


def _judge(batches: Iterable[Batch], source: Source, head: bytes) -> Iterator[list[Span] | Problem]:
    """Content that is no span is damage in a trace file, and normal on a console.

    Until some record is recognised, the file may be of another kind altogether, so problems are held back.
    """
    is_recognised = is_console = False
    held: list[Batch] = []
    barren_records = last_span_offset = 0
    for batch in batches:
        is_recognised |= batch.is_recognised
        is_console |= batch.is_console
        held.append(batch)
        if is_recognised:
            for ready in held:
                yield from [ready.spans] if ready.spans else []
                yield from ready.problems + ([] if is_console else ready.strays)
            held.clear()

        barren_records += max(1, len(batch.strays) + len(batch.problems))
        if batch.spans:
            barren_records, last_span_offset = 0, source.offset
        if barren_records > limits.MAX_BARREN_RECORDS or source.offset - last_span_offset > limits.MAX_BARREN_BYTES:
            yield from [Problem(limits.barren(), batch.place)] if is_recognised else []
            break
    if not is_recognised:
        problems = [problem for batch in held for problem in batch.problems]
        if any(batch.strays for batch in held):  # that such a file is unfinished is beside the point
            problems = [problem for problem in problems if not problem.is_warning]
        yield from problems or [Problem(unknown.describe(head))]
