"""Finds and opens trace files: on disk, on standard input, or at a URL that fsspec knows."""

import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import filterfalse
from os import PathLike, fspath
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, BinaryIO, cast

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.record import File
from sawtooth_ingest.schema import FILE_NAME

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

STANDARD_INPUT = "-"
_URL = re.compile(r"[a-z][a-z0-9+.-]+://")
# A folder of traces often holds notes or a store too. A file named by the user is always read.
_NOT_TRACES = frozenset(
    (".md", ".toml", ".yaml", ".yml", ".py", ".pyc", ".png", ".html", ".duckdb", ".lock", ".sqlite-wal", ".sqlite-shm")
)
# Where coding agents save long tool results, which may quote a trace.
_TOOL_OUTPUT = frozenset(("tool-results", "tool-outputs"))


def find_files(places: Iterable[str | PathLike[str]]) -> dict[str, int]:
    """The name and size of each file at these paths or URLs, with folders searched at every depth."""
    found: dict[str, int] = {}
    for place in (fspath(place) for place in places):
        files = _remote_files(place) if _URL.match(place) else _local_files(Path(place))
        if not files:
            raise InputError(f"The folder {place} holds no trace files.")
        found |= files
    return found


def shown(place: str | PathLike[str]) -> str:
    return "standard input" if place == STANDARD_INPUT else fspath(place)


def named(names: Iterable[str], advance: Callable[[int], object] = lambda size: None) -> list[tuple[str, Opener]]:
    """Names from `find_files`, each as it is shown and with a way to open it."""
    return [(shown(name), partial(open_file, name, advance)) for name in names]


@contextmanager
def open_file(name: str, advance: Callable[[int], object] = lambda size: None) -> Iterator[BinaryIO]:
    """Opens a name from `find_files`, or raises InputError with a message to follow that name.

    `advance` is told how many bytes each read brought.
    """
    on_disk = None
    with ExitStack() as stack:
        if name == STANDARD_INPUT:
            file = sys.stdin.buffer
        elif _URL.match(name):
            system, path = _locate(name)
            with explaining("cannot be opened"):
                file = stack.enter_context(system.open(path, "rb"))
        else:
            on_disk = Path(name)
            try:
                file = stack.enter_context(on_disk.open("rb"))
            except OSError as error:
                raise InputError(f"cannot be opened: {error.strerror}.") from error
        yield cast(BinaryIO, _Watched(file, advance, on_disk))
        if on_disk and file.seekable():  # what was left unread is done with too
            advance(max(0, os.fstat(file.fileno()).st_size - file.tell()))


def path_of(stream: IO[bytes]) -> Path | None:
    """Where a stream from `open_file` lies on this machine's disk, if it does."""
    return stream.path if isinstance(stream, _Watched) else None


def regular_file(name: str, stream: IO[bytes]) -> File | None:
    """The file behind a stream, if another process can open it too and get the same bytes."""
    with suppress(OSError):
        if (given := path_of(stream)) and (path := given.resolve()).is_file() and not path.is_relative_to("/dev/fd"):
            return File(name, path, path.stat().st_size)
    return None


def may_be_traces(inside_folder: PurePath) -> bool:
    return not any(map(_is_hidden, inside_folder.parts)) and inside_folder.suffix.lower() not in _NOT_TRACES


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _TOOL_OUTPUT


def _local_files(path: Path) -> dict[str, int]:
    if path.is_dir():
        return {str(file): size for file, size in sorted(_walk(path))}
    if str(path) != STANDARD_INPUT and not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    return {str(path): path.stat().st_size if path.is_file() else 0}


def _walk(top: Path) -> Iterator[tuple[Path, int]]:
    """Follows links. A broken link or a closed folder is given too, so that the attempt to open it is reported."""
    closed: list[OSError] = []
    seen: set[Path] = set()
    for name, folders, files in os.walk(top, onerror=closed.append, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen or (FILE_NAME in files and folder != top):
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(filterfalse(_is_hidden, folders))
        for path in (folder / file for file in files if may_be_traces(PurePath(file))):
            try:
                status = path.stat()
            except OSError:
                yield path, 0
            else:
                if stat.S_ISREG(status.st_mode):
                    yield path, status.st_size
    yield from ((Path(error.filename), 0) for error in closed)


def _remote_files(url: str) -> dict[str, int]:
    system, root = _locate(url)
    with explaining(f"{url} cannot be listed"):
        system.invalidate_cache(root)
        try:
            entry = system.info(root)
        except FileNotFoundError:
            raise InputError(f"There is no file or folder {url}.") from None
        if entry["type"] == "file":
            return {url: entry["size"] or 0}
        entries = system.find(root, detail=True)
    return {
        system.unstrip_protocol(path): entry["size"] or 0
        for path, entry in sorted(entries.items(), key=lambda item: item[0].split("/"))
        if not path.endswith("/") and may_be_traces(PurePosixPath(path.removeprefix(root)))
    }


def _locate(url: str) -> tuple[Any, str]:
    try:
        from fsspec.core import url_to_fs  # type: ignore[import-untyped,unused-ignore]

        system, path = url_to_fs(url)
    except ImportError as error:
        raise InputError(
            f'{url} is a URL. In Sawtooth\'s folder, run: pip install ".[buckets]". That reads s3://; '
            f"add gcsfs for gs://, or adlfs for az://. ({error})"
        ) from error
    except ValueError as error:
        raise InputError(f"{url} cannot be used: {error}.") from error
    return system, path


@contextmanager
def explaining(failure: str) -> Iterator[None]:
    """Each storage library has exceptions of its own for refused keys and lost connections."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{failure} ({type(error).__name__}: {error}).") from error


class _Watched(io.BufferedIOBase):
    """Reports progress, and turns a failed read into an InputError, so that what came before it is kept."""

    def __init__(self, file: BinaryIO, advance: Callable[[int], object], path: Path | None) -> None:
        self._file, self._advance, self.path = file, advance, path

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        with explaining("reading broke off"):
            data = self._file.read(-1 if size is None else size)
        self._advance(len(data))
        return data
