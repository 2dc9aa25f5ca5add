"""Keep what `derive` gave beside the store, under a digest of all that it was given, so nothing is ever invalidated.

An entry is a zip archive of Parquet files. It takes its name only once it is whole, and its checksums show damage.
"""

import os
import shutil
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from hashlib import blake2b
from io import BytesIO
from pathlib import Path
from uuid import uuid4

import msgspec
import polars as pl

import sawtooth_analysis
import sawtooth_ingest
from sawtooth_analysis import prices
from sawtooth_analysis.derive import Part
from sawtooth_analysis.derive.outcomes import Stated
from sawtooth_analysis.tables import Tables
from sawtooth_ingest.store import Store

FOLDER = "store.cache"
_TIMES_THE_STORE = 2  # room for the entries of other settings and periods
_ABANDONED_SECONDS = 86_400
_TABLES = [field.name for field in fields(Tables) if field.type is pl.DataFrame]


def _digest(value: object) -> str:
    return blake2b(repr(msgspec.to_builtins(value, enc_hook=_summary)).encode(), digest_size=16).hexdigest()


def _summary(frame: pl.DataFrame) -> tuple[str, str]:
    """The order of the rows is left out: the store promises none, and `derive` depends on none."""
    return str(frame.schema), blake2b(frame.hash_rows().sort().to_numpy().tobytes()).hexdigest()


def code_version() -> str:
    """The source itself, since an editable install keeps its number, and the version of every library."""
    packages = (Path(package.__path__[0]) for package in (sawtooth_analysis, sawtooth_ingest))
    sources = [blake2b(path.read_bytes()).hexdigest() for folder in packages for path in sorted(folder.rglob("*.py"))]
    libraries = dict.fromkeys(name for folder in sys.path for name in sorted(Path(folder).glob("*.dist-info")))
    return _digest([sys.version, sources, [path.name for path in libraries]])


# Taken now, because a server goes on running the code that it imported.
_CODE_VERSION = code_version()


class Cache:
    """For one analysis of the store. Whatever goes wrong with its files only costs time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._drafts = folder / f"{uuid4().hex}.drafts"
        self._version = _CODE_VERSION, _digest(prices.price_list())
        self._used: set[Path] = set()

    @classmethod
    @contextmanager
    def of(cls, store: Store) -> Iterator["Cache"]:
        """Enter it before reading any span: `clear` takes the drafts' folder too, so pruned tasks cannot come back."""
        cache = cls(store.folder / FOLDER)
        with suppress(OSError):
            cache._drafts.mkdir(parents=True)
        try:
            yield cache
            with suppress(OSError):
                cache._trim(_TIMES_THE_STORE * store.size_bytes())
        finally:
            shutil.rmtree(cache._drafts, ignore_errors=True)

    def call(self, derive: Callable[..., Part], *arguments: object) -> Part:
        """The arguments are frames, plain values, or structs and dataclasses of those."""
        entry = self._folder / f"{_digest([self._version, arguments])}.zip"
        self._used.add(entry)
        if part := _read(entry):
            with suppress(OSError):
                os.utime(entry)
            return part
        part = derive(*arguments)
        with suppress(OSError):
            draft = self._drafts / entry.name
            _write(part, draft)
            draft.replace(entry)
        return part

    def _trim(self, room: int) -> None:
        """The entries that have gone unused for longest go first, and none that this analysis used."""
        states = {path: path.stat() for path in self._folder.iterdir()}
        for path in sorted(states, key=lambda path: -states[path].st_mtime_ns):
            if path.is_dir():
                if states[path].st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(path)
            elif (room := room - states[path].st_size) < 0 and path not in self._used:
                path.unlink()


def clear(store: Store) -> None:
    shutil.rmtree(store.folder / FOLDER, ignore_errors=True)


def _write(part: Part, path: Path) -> None:
    frames = {f"tables/{name}": getattr(part.tables, name) for name in _TABLES}
    frames |= {f"stated/{name}": frame for name, frame in part.stated._asdict().items()}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("spans", str(part.spans))
        for name, frame in frames.items():
            packed = BytesIO()
            frame.write_parquet(packed, compression_level=1, statistics=False)
            archive.writestr(f"{name}.parquet", packed.getvalue())


def _read(path: Path) -> Part | None:
    try:
        with zipfile.ZipFile(path) as archive:
            tables, stated = (
                {name: pl.read_parquet(archive.read(f"{folder}/{name}.parquet")) for name in names}
                for folder, names in (("tables", _TABLES), ("stated", Stated._fields))
            )
            return Part(Tables(**tables, notes=()), Stated(**stated), int(archive.read("spans")))
    except Exception:  # a damaged archive raises errors of many kinds
        return None
