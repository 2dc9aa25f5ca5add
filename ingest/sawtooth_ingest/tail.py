"""A transcript that is still growing, read on from where the last reading stopped."""

from collections.abc import Iterator
from itertools import chain
from zlib import crc32

from sawtooth_ingest.decoding import FileResult
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.files import open_file
from sawtooth_ingest.formats import limits, transcripts
from sawtooth_ingest.formats.containers import json
from sawtooth_ingest.formats.containers.source import Source, open_source
from sawtooth_ingest.formats.record import Record, Sessions
from sawtooth_ingest.formats.transcripts.transcript import Transcript
from sawtooth_ingest.span import Span


class Tail:
    def __init__(self, name: str) -> None:
        self._name = name
        self._start_over()

    def _start_over(self) -> None:
        self._transcript: Transcript | None = None
        self._given: set[tuple[object, ...]] = set()
        self._size = self._checksum = self._lines = 0  # of what has been read

    def read(self) -> tuple[list[Span], FileResult] | None:
        """The spans that are new or have changed. None if the file is no transcript now, or cannot be read."""
        try:
            with open_file(self._name) as stream:
                source = open_source(stream)
                if _checksum(source, self._size) != self._checksum or source.offset < self._size:
                    self._start_over()
                    stream.seek(0)
                    source = open_source(stream)
                return self._read_on(source)
        except InputError:
            return None

    def _read_on(self, source: Source) -> tuple[list[Span], FileResult] | None:
        records = self._whole_records(source)
        if self._transcript is None:
            agent, opening = transcripts.recognise(records)
            if agent is None:
                return None
            self._transcript, records = agent(self._name), chain(opening, records)
        problems = transcripts.read_on(self._transcript, records)
        spans = self._transcript.finish()
        result = FileResult(self._name, self._name, sessions=Sessions.of(spans, self._transcript.looked_up))
        result.note(transcripts.unreadable_versions(self._transcript) + problems)
        states = {(s.trace_id, s.span_id, s.revision, s.end_ns, s.failed, s.scope): s for s in spans}
        changed = [span for state, span in states.items() if state not in self._given]
        self._given = set(states)
        return None if source.fault else (changed, result)

    def _whole_records(self, rest: Source) -> Iterator[Record]:
        """Leaves a last one that may still be being written for the next reading."""
        passed = bytearray()  # from the end of the latest whole record on

        def chunks() -> Iterator[bytes]:
            while chunk := rest.take(limits.MB):
                passed.extend(chunk)
                yield chunk

        source, taken = Source(chunks()), 0
        for record in json.split(source, self._lines + 1):
            if record.kind != "json" and not source.peek(1):
                return
            read, taken = passed[: source.offset - taken], source.offset
            del passed[: len(read)]
            self._size += len(read)
            self._checksum = crc32(read, self._checksum)
            self._lines += read.count(b"\n")
            yield record


def _checksum(source: Source, size: int) -> int:
    """Of the first bytes, which it takes."""
    checksum = 0
    while chunk := source.take(min(size - source.offset, limits.MB)):
        checksum = crc32(chunk, checksum)
    return checksum
