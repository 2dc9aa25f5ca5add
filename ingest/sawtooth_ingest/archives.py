"""The files inside zip and tar archives. They are read as streams, so a member's name never reaches the disk."""

import io
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from posixpath import commonpath
from typing import IO, Any, NamedTuple, Self, cast

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.files import Opener, explaining, may_be_traces, path_of, regular_file
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.containers import openclaw
from sawtooth_ingest.formats.containers.source import Source, open_source
from sawtooth_ingest.schema import FILE_NAME

_ZIP = re.compile(rb"PK\x03\x04|PK\x05\x06")
_TAR = re.compile(rb".{257}ustar(?:\x0000|  \x00)", re.DOTALL)
_OFFICE_MARKS = {"[Content_Types].xml", "mimetype"}
_DAMAGED = "the archive is cut off or damaged; download or pack it again"


class _Entry(NamedTuple):
    path: PurePosixPath
    is_folder: bool
    open: Opener | None  # None for a folder, a link or a device


def unpack(name: str, opener: Opener) -> Iterator[tuple[str, Source | InputError]]:
    """The file itself, or each file that it holds, by name. Each must be read before the next is asked for."""
    return _Unpacking().files(name, opener, depth=0)


class _Unpacking:
    """One file. The archives within it share its limits."""

    def __init__(self) -> None:
        self._entries = self._unread_bytes = 0

    def files(self, name: str, opener: Opener, depth: int) -> Iterator[tuple[str, Source | InputError]]:
        try:
            with opener() as stream:
                source = open_source(stream)
                head = source.peek(tarfile.BLOCKSIZE)
                if openclaw.SQLITE.match(head) and name.endswith(openclaw.FILE_NAME):
                    yield from ((f"{name}/{id_}", entries) for id_, entries in openclaw.sessions(path_of(stream)))
                    return
                members = self._of_zip if _ZIP.match(head) else self._of_tar if _TAR.match(head) else None
                if not members:
                    source.on_disk = regular_file(name, stream)
                    yield name, source
                    return
                if depth == limits.MAX_ARCHIVE_LAYERS:
                    raise InputError(f"archives are nested more than {depth} deep here; unpack the outer ones first")
                path = None
                for path, member in members(source):
                    yield from self.files(f"{name}/{path}", member, depth + 1)
                if not path:
                    raise InputError("the archive holds no trace files; pack the folder of traces or transcripts")
        except InputError as error:
            if depth and self._is_over_limit():
                raise
            yield name, error

    def count(self, *, entries: int = 0, unread_bytes: int = 0) -> None:
        self._entries += entries
        self._unread_bytes += unread_bytes
        if self._is_over_limit():
            raise InputError(limits.crowded_archive())

    def _is_over_limit(self) -> bool:
        return self._entries > limits.MAX_ARCHIVE_ENTRIES or self._unread_bytes > limits.MAX_SPOOLED_BYTES

    def _of_zip(self, source: Source) -> Iterator[tuple[PurePosixPath, Opener]]:
        with source.as_file("a zip archive") as file, explaining(_DAMAGED), zipfile.ZipFile(file) as archive:
            self.count(entries=len(archive.infolist()), unread_bytes=source.offset)
            if not _OFFICE_MARKS.isdisjoint(archive.namelist()):
                raise InputError("this looks like a spreadsheet or Office document (save a sheet as CSV)")
            entries = sorted((_zip_entry(archive, info) for info in archive.infolist()), key=lambda entry: entry.path)
            yield from _as_in_a_folder(iter(entries), listing=[entry.path for entry in entries])

    def _of_tar(self, source: Source) -> Iterator[tuple[PurePosixPath, Opener]]:
        return _as_in_a_folder(self._tar_entries(source), listing=[])

    def _tar_entries(self, source: Source) -> Iterator[_Entry]:
        file = cast(IO[bytes], _ForwardFile(source, self))
        with explaining(_DAMAGED), tarfile.TarFile(fileobj=file, tarinfo=_StrictHeader, errors="replace") as archive:
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it would keep every header
                self.count(entries=1, unread_bytes=info.offset_data - info.offset)
                member = partial(_member, partial(archive.extractfile, info))
                yield _Entry(_path(info.name), info.isdir(), member if info.isfile() else None)
            for padding in source.rest():  # a checksum of the compression comes after it
                self.count(unread_bytes=len(padding))
                if padding.strip(b"\0"):
                    raise InputError("the archive goes on after its end mark; give each tar file by itself")


def _as_in_a_folder(
    entries: Iterator[_Entry], listing: Sequence[PurePosixPath]
) -> Iterator[tuple[PurePosixPath, Opener]]:
    """The files that would be read in the folder that was packed. A tar has no listing to look ahead in.

    The way to that folder may be hidden, as in `home/me/.claude/projects/`.
    """
    listing = [path for path in listing if not _is_mac_extra(path)]
    top = PurePosixPath(commonpath(listing)) if listing else None
    stores = {path.parent for path in listing if path.name == FILE_NAME} - {top}
    folders: set[PurePosixPath] = set()
    for path, is_folder, opener in entries:
        if _is_mac_extra(path):
            continue
        holder = path if is_folder else path.parent
        # A folder that is listed without its parents is one that the packer named.
        if top is None or (is_folder and folders.isdisjoint(path.parents) and may_be_traces(PurePosixPath(path.name))):
            top = holder
        top = PurePosixPath(commonpath([top, holder]))
        if is_folder:
            folders.add(path)
        elif opener and may_be_traces(path.relative_to(top)) and stores.isdisjoint(path.parents):
            yield path, opener


def _is_mac_extra(path: PurePosixPath) -> bool:
    return "__MACOSX" in path.parts or path.name.startswith("._")


def _path(name: str) -> PurePosixPath:
    """Some Windows tools write backslashes."""
    if len(parts := re.split(r"[/\\]", name)) > limits.MAX_VALUE_DEPTH:
        raise InputError(f"the archive has folders nested deeper than the limit of {limits.MAX_VALUE_DEPTH} levels")
    return PurePosixPath(*(part for part in parts if part != ".."))


def _zip_entry(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Entry:
    def open_member() -> IO[bytes]:
        # `zipfile` expands bzip2 and LZMA without a bound on memory.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("it is compressed by another method than deflate; unpack the archive first")
        if info.flag_bits & 1:
            raise InputError("it is encrypted; unpack the archive first")
        return archive.open(info)

    is_folder, is_link = info.filename.endswith(("/", "\\")), stat.S_ISLNK(info.external_attr >> 16)
    opener = None if is_folder or is_link else partial(_member, open_member)
    return _Entry(_path(info.filename), is_folder, opener)


@contextmanager
def _member(open_member: Callable[[], Any]) -> Iterator[IO[bytes]]:
    with explaining(_DAMAGED):
        stream = open_member()
    with stream:
        yield cast(IO[bytes], _Member(stream))


class _Member(io.RawIOBase):
    """Cannot seek, as going back means expanding everything again. A fault in it is an InputError."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, size: int = -1) -> bytes:
        with explaining(_DAMAGED):
            return self._stream.read(size)


class _ForwardFile:
    """A source as the file that `tarfile` wants, which it only ever moves forward in."""

    def __init__(self, source: Source, unpacking: _Unpacking) -> None:
        self._source, self._unpacking = source, unpacking

    def tell(self) -> int:
        return self._source.offset

    def seek(self, offset: int) -> None:
        if offset < self.tell():
            raise tarfile.ReadError("an entry has a negative size")
        self._unpacking.count(unread_bytes=offset - self.tell())
        while self._source.take(min(offset - self.tell(), limits.MB)):
            pass

    def read(self, size: int) -> bytes:
        if not 0 <= size <= limits.MB:  # members are read in pieces of that size
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        return self._source.take(size)


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a cut or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(error) from error
