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
    batches = (
        decode(part) if isinstance(part, Record) else Batch(problems=[part]) for part in split(source, stream)
    )
    yield from _judge(_until_barren(batches, source), head)


def _until_barren(batches: Iterable[Batch], source: Source) -> Iterator[Batch]:
    """Stops where spans have long ceased to come, as in a compression bomb."""
    records, offset = 0, 0
    for batch in batches:
        yield batch
        records, offset = (0, source.offset) if batch.spans else (records + 1, offset)
        if records > limits.MAX_BARREN_RECORDS or source.offset - offset > limits.MAX_BARREN_BYTES:
            message = (
                f"reading stopped here, after {limits.MAX_BARREN_RECORDS:,} records or "
                f"{limits.MAX_BARREN_BYTES // limits.MB} MB without a span; filter the other content out first"
            )
            yield Batch(problems=[Problem(message, batch.place)])
            return


def _judge(batches: Iterable[Batch], head: bytes) -> Iterator[list[Span] | Problem]:
    """Content that is no span is damage in a trace file, normal on a console, and else another kind of file."""
    is_recognised = is_console = False
    held: list[Batch] = []
    for batch in batches:
        is_recognised |= batch.is_recognised
        is_console |= batch.is_console
        held.append(batch)
        if is_recognised:
            for ready in held:
                if ready.spans:
                    yield ready.spans
                yield from ready.problems
                yield from () if is_console else ready.strays
            held.clear()
    if not is_recognised:
        yield from [problem for batch in held for problem in batch.problems] or [
            Problem(unknown.describe(head))
        ]
