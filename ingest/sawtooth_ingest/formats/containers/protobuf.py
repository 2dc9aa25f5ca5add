"""Finds the messages in the Collector's framed files and in bare OTLP protobuf."""

import re
from collections.abc import Iterator
from itertools import count

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits, wire
from sawtooth_ingest.formats.containers.source import ZSTD, Source, unwrapped
from sawtooth_ingest.formats.record import Record
from sawtooth_ingest.span import Problem

# A big-endian length whose first byte is not text, then protobuf, JSON or zstd.
FRAMED = re.compile(rb"[\x00-\x08]...(?:\n|\{|%s)" % re.escape(ZSTD), re.DOTALL)
# Field 1 is spelt like a newline, but text has no 0x12, which is field 2.
BARE = re.compile(rb"\n[^\x12]{0,1024}\x12")
_RESOURCE_FIELD = re.compile(rb"\n[\x80-\xff]{0,9}[\x00-\x7f]")


def split_frames(source: Source) -> Iterator[Record | Problem]:
    for number in count(1):
        place = f"frame {number}"
        if not (prefix := source.take(4)):
            return
        size = int.from_bytes(prefix, "big")
        if size > limits.MAX_RECORD_BYTES:
            yield Problem(f"its length is damaged, or {limits.too_large()}", place)
            return
        content = source.take(size)
        if len(prefix) < 4 or len(content) < size:
            yield Record("unfinished", place)
            return
        try:
            content = _decompressed(content)
        except InputError as error:
            yield Problem(str(error), place)
        else:
            yield Record("json" if content.startswith(b"{") else "protobuf", place, content)


def _decompressed(frame: bytes) -> bytes:
    source = unwrapped(Source(iter([frame])))
    if len(source.peek(limits.MAX_RECORD_BYTES + 1)) > limits.MAX_RECORD_BYTES:
        raise InputError(limits.too_large())
    if source.fault:
        raise InputError("the compressed data is damaged")
    return source.take(limits.MAX_RECORD_BYTES)


def split_resources(source: Source) -> Iterator[Record | Problem]:
    """A request is its resources one after another, and each is a valid request by itself."""
    while head := source.peek(11):
        place = f"byte {source.offset}"
        if not _RESOURCE_FIELD.match(head):
            yield Problem("this is not OTLP protobuf, so reading stopped here", place)
            return
        size = sum(wire.varint(head, 1))
        if size > limits.MAX_RECORD_BYTES:
            yield Problem(limits.too_large(), place)
            return
        content = source.take(size)
        yield Record("protobuf", place, content) if len(content) == size else Record("cut", place)
