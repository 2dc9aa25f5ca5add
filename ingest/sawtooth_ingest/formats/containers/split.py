"""Splits a file into records, in the way that its first bytes call for."""

from collections.abc import Iterator
from typing import BinaryIO

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import unknown
from sawtooth_ingest.formats.containers import csv_records, json_records, protobuf_records
from sawtooth_ingest.formats.containers.source import Source
from sawtooth_ingest.formats.record import Record
from sawtooth_ingest.span import Problem

HEAD_BYTES = 65536


def split(source: Source, stream: BinaryIO) -> Iterator[Record | Problem]:
    head = bytes(source.peek(HEAD_BYTES))
    if unknown.is_foreign(head):
        return
    if head.startswith(b"PAR1"):
        from sawtooth_ingest.formats.containers import parquet_records

        parts = parquet_records.split(source, stream)
    elif protobuf_records.FRAMED.match(head):
        parts = protobuf_records.split_frames(source)
    elif protobuf_records.BARE.match(head):
        parts = protobuf_records.split_resources(source)
    elif header := csv_records.find_header(head):
        parts = csv_records.split(source, header)
    else:
        parts = json_records.split(source)

    part = None
    try:
        for part in parts:
            yield part
    except InputError as error:
        yield Problem(str(error), f"after {part.place}" if part else "")
        return
    if isinstance(source.fault, InputError):
        yield Problem(str(source.fault))
    elif source.fault and not (isinstance(part, Record) and part.kind in ("cut", "unfinished")):
        yield Record("unfinished", f"after {part.place}") if part else Record("cut", "")
