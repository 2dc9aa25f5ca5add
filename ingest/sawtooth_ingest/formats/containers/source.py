"""The bytes of a file, decompressed, with as much look-ahead as one record needs."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import IO, Any

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.record import File

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD = b"\x28\xb5\x2f\xfd"
_CHUNK_BYTES = 128 << 10  # small enough to stay in the processor's cache
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    re.escape(ZSTD) + rb"|[\x50-\x5f]\x2a\x4d\x18": zstd.open,  # pzstd starts with a frame to skip
    rb"\xfd7zXZ": lzma.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
}


class Source:
    """Reads from chunks. If they end in a fault, what came before it is still read."""

    def __init__(self, chunks: Iterator[bytes], file: IO[bytes] | None = None) -> None:
        self._file = file  # of which these are the very bytes
        self.on_disk: File | None = None  # where any process can open it again
        self.offset = 0
        self.fault: EOFError | InputError | None = None  # EOFError: the compressed stream is unfinished
        self._chunks = chunks
        self._data = b""
        self._at = 0

    @property
    def expanded_bytes(self) -> int:
        """How many have been taken or looked at."""
        return self.offset + len(self._data) - self._at

    def peek(self, size: int) -> memoryview:
        """The next `size` bytes, or fewer at the end."""
        if len(self._data) - self._at < size:
            self._fill(size)
        return memoryview(self._data)[self._at : self._at + size]

    def windows(self) -> Iterator[memoryview]:
        """Ever longer looks ahead. They grow by a factor, so scanning each in turn takes linear time."""
        size = 4096
        while True:
            window = self.peek(size)
            yield window
            if len(window) < size:
                return
            if size > limits.MAX_RECORD_BYTES:
                raise InputError(limits.too_large())
            size = min(4 * size, limits.MAX_RECORD_BYTES + 1)

    def distance_to(self, pattern: re.Pattern[bytes]) -> int:
        """The number of bytes before the next match, or before the end."""
        for window in self.windows():
            if match := pattern.search(window):
                return match.start()
        return len(window)

    def line_length(self, most: int) -> int:
        """The length of the next line with its newline, or 0 if no newline comes within `most` bytes."""
        while not (end := self._data.find(b"\n", self._at, self._at + most) + 1):
            held = len(self._data) - self._at
            if held >= most or len(self.peek(2 * held + 1)) == held:
                return 0
        return end - self._at

    def take_line(self, start: bytes, end: bytes, most: int) -> bytes:
        """The next line, if it is at hand and starts and ends so. Else nothing."""
        data, at = self._data, self._at
        after = data.startswith(start, at) and data.find(b"\n", at, at + most) + 1
        if not data.endswith(end, at, after):
            return b""
        self._at, self.offset = after, self.offset + after - at
        return data[at:after]

    def take(self, size: int) -> bytes:
        taken = bytes(self.peek(size))
        self._at += len(taken)
        self.offset += len(taken)
        if self._at > len(self._data) // 2:
            self._data, self._at = self._data[self._at :], 0
        return taken

    def rest(self) -> Iterator[bytes]:
        while chunk := self.take(limits.MB):
            yield chunk
        if self.fault:
            raise self.fault

    @contextmanager
    def as_file(self, what: str) -> Iterator[IO[bytes]]:
        """For a format that is read from its end."""
        if self._file and self._file.seekable():
            yield self._file
            return
        with tempfile.TemporaryFile() as copy:
            while chunk := self.take(limits.MB):
                copy.write(chunk)
                if self.offset > limits.MAX_SPOOLED_BYTES:
                    raise InputError(
                        f"{what} that is piped, compressed or in an archive is limited to "
                        f"{limits.MAX_SPOOLED_BYTES // limits.MB} MB; give the path of the file itself"
                    )
            yield copy

    def _fill(self, size: int) -> None:
        buffer = io.BytesIO()
        try:
            for chunk in self._chunks:
                if not buffer.tell():
                    buffer.write(memoryview(self._data)[self._at :])
                buffer.write(chunk)
                if buffer.tell() >= size:
                    break
        except (EOFError, InputError) as fault:
            self.fault = fault
        if buffer.tell():
            self._data, self._at = buffer.getvalue(), 0


def open_source(stream: IO[bytes]) -> Source:
    return unwrapped(Source(iter(partial(stream.read, _CHUNK_BYTES), b""), stream))


def unwrapped(source: Source) -> Source:
    """The content under any layers of compression, with text in UTF-8."""
    for _ in range(limits.MAX_COMPRESSION_LAYERS + 1):
        head = bytes(source.peek(8))
        if opener := next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, head)), None):
            source = Source(_decompress(source, opener))
        elif head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = codecs.iterdecode(source.rest(), json.detect_encoding(head), "replace")
            return Source(part.encode() for part in text)
        else:
            return source
    raise InputError(f"it is compressed more than {limits.MAX_COMPRESSION_LAYERS} times over; unpack it first")


def _decompress(source: Source, opener: Callable[[Any], Any]) -> Iterator[bytes]:
    """`read1` gives all that came before a fault. An unfinished stream raises EOFError."""
    is_drained = False

    def read(size: int) -> bytes:
        nonlocal is_drained
        is_drained = not source.peek(1)
        return source.take(size)

    try:
        with opener(SimpleNamespace(read=read)) as file:
            yield from iter(partial(file.read1, limits.MB), b"")
    except EOFError as unfinished:
        raise source.fault or unfinished from None
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InputError(f"the compressed data is damaged, so reading stopped ({error})") from error
    if source.fault:
        raise source.fault
    if not is_drained:  # lzma and bz2 stop without a word at a later stream that they cannot read
        raise InputError("the compressed data is damaged, so reading stopped (other bytes follow it)")
