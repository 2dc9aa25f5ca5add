"""Splits a file into records, in the way that its first bytes call for."""

from collections.abc import Iterator
from itertools import chain

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits, transcripts, unknown
from sawtooth_ingest.formats.containers import csv, json, protobuf
from sawtooth_ingest.formats.containers.source import Source
from sawtooth_ingest.formats.record import Record
from sawtooth_ingest.span import Problem

HEAD_BYTES = 65536
# Any record of any JSON format has one of these in a field's name, as `Fields` folds it.
_SIGNS = b"""spans traceid spanid spanattributes attributesstring batches observations release
    resourcelogs scopelogs librarylogs logattributes hrtime observedtime resourcemetrics scopemetrics resourceprofiles
""".split()
_RECORDS_BEFORE_LOOKING = 100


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
    else:
        parts = _split_json(source, name, head)

    part = None
    try:
        for part in parts:
            yield part
    except InputError as error:
        yield Problem.of(error, f"after {part.place}" if part and part.place else "")
        return
    if isinstance(part, Record) and part.kind == "file":
        return  # whoever reads it will meet its faults
    if isinstance(source.fault, InputError):
        yield Problem.of(source.fault)
    elif source.fault and not (isinstance(part, Record) and part.kind in ("cut", "unfinished")):
        yield Record("unfinished", part.place and f"after {part.place}") if part else Record("cut", "")


def _split_json(source: Source, name: str, head: bytes) -> Iterator[Record | Problem]:
    records = json.split(source)
    agent, opening = transcripts.recognise(records) if transcripts.SIGN.search(head) else (None, [])
    if agent is None:
        yield from _while_promising(chain(opening, records), source)
    elif source.on_disk:
        yield Record("file", "", file=source.on_disk)
    else:
        yield from transcripts.read(agent(name), chain(opening, records))


def _while_promising(records: Iterator[Record], source: Source) -> Iterator[Record]:
    """After a run of records with no sign of a span, look ahead for one. That is far quicker than decoding them all."""
    unpromising = sign_at = 0
    for record in records:
        yield record
        if source.offset <= sign_at:
            continue
        unpromising = 0 if _has_sign(record.content[:1024]) else unpromising + 1
        if unpromising >= _RECORDS_BEFORE_LOOKING:
            unpromising = 0
            for window in source.windows():
                if _has_sign(bytes(window)):
                    sign_at = source.offset + len(window)
                    break
                if len(window) >= min(limits.MAX_SIGNLESS_BYTES, limits.MAX_RECORD_BYTES):
                    raise InputError(limits.signless())
            else:
                yield Record("spanless", f"after {record.place}")
                return


def _has_sign(content: bytes) -> bool:
    return any(map(content.lower().translate(None, b"_ ").__contains__, _SIGNS))
