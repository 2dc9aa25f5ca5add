"""Splits a file into records, in the way that its first bytes call for."""

from collections.abc import Iterator

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import transcripts, unknown
from sawtooth_ingest.formats.containers import csv, json, protobuf
from sawtooth_ingest.formats.containers.source import Source
from sawtooth_ingest.formats.record import Record
from sawtooth_ingest.span import Problem

HEAD_BYTES = 65536


def split(source: Source, name: str) -> Iterator[Record | Problem]:
    head = bytes(source.peek(HEAD_BYTES))
    if unknown.is_foreign(head):
        return
    parts: Iterator[Record | Problem]
    if head.startswith(b"PAR1"):
        from sawtooth_ingest.formats.containers import parquet

        parts = parquet.split(source)
    elif protobuf.FRAMED.match(head):
        parts = protobuf.split_frames(source)
    elif protobuf.BARE.match(head):
        parts = protobuf.split_resources(source)
    elif header := csv.find_header(head):
        parts = csv.split(source, header)
    elif transcripts.SIGN.search(head):
        parts = transcripts.read(json.split(source), name)
    else:
        parts = json.split(source)

    part = None
    try:
        for part in parts:
            yield part
    except InputError as error:
        yield Problem(str(error), f"after {part.place}" if part and part.place else "")
        return
    if isinstance(source.fault, InputError):
        yield Problem(str(source.fault))
    elif source.fault and not (isinstance(part, Record) and part.kind in ("cut", "unfinished")):
        yield Record("unfinished", part.place and f"after {part.place}") if part else Record("cut", "")
